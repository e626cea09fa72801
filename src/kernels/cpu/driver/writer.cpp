#include "kernels/cpu/driver/writer.h"

#include "kernels/cpu/driver/session.h"

namespace dy2st::kernels::cpu {

using graph::DType;
using loop::Value;

Writer::Writer(Driver& driver, const flow::Script& script, const loop::Machine& machine)
    : driver::Writer(script, machine, Session::kPollCycles), driver_(driver) {
  // Read outside all branches, they can leave any loop. Those that nothing uses are dropped.
  const graph::Graph& graph = script.outline.graph();
  for (size_t i = 0; i < graph.parameters.size(); ++i) buffer(static_cast<int64_t>(i));

  reserve(script.cells.size() * sizeof(Cell));
  for (const auto& [bytes, output, is_still, may_hold_input] : script.cells) {
    Driver::CellStart& start = driver.cells.emplace_back();
    if (output) {
      start.buffer = {output->buffer, driver.sizes.add(output->bytes)};
    } else if (bytes) {
      start = {reserve(*bytes, kAlignment), *bytes};
    }
  }
  for (const int input : script.changeable_inputs) {
    driver.changeable_inputs.push_back(buffer_of(input, graph.parameters[input]));
  }
}

Driver::Buffer Writer::buffer_of(int position, NodeId id) {
  return {position, driver_.sizes.add(outline().bytes(id))};
}

size_t Writer::reserve(size_t bytes, size_t alignment) {
  const size_t offset = (driver_.frame_bytes + alignment - 1) / alignment * alignment;
  driver_.frame_bytes = offset + bytes;
  return offset;
}

size_t Writer::store_words(std::span<const Value> words) {
  const size_t offset = reserve(words.size() * sizeof(int64_t));
  for (size_t i = 0; i < words.size(); ++i) b_.store({in_frame(offset), i}, words[i]);
  return offset;
}

Value Writer::buffer(int64_t position) {
  return b_.load(DType::Int64, {b_.parameter(2), position, true});
}

void Writer::ask(const void* function, Value first, Value second, Value third) {
  const Value session = b_.parameter(1);
  const Value cycles = third ? b_.call(function, {session, first, second, third})
                             : b_.call(function, {session, first, second});
  fail_if(cycles < 0);
  spend(cycles);
}

Value Writer::first_memory(int cell) {
  const Driver::CellStart& start = driver_.cells[cell];
  return start.buffer ? buffer(start.buffer->position) : in_frame(start.offset);
}

Value Writer::get(int cell, driver::Field field) {
  return b_.load(DType::Int64, {address_of(cell), static_cast<int>(field)});
}

void Writer::set(int cell, driver::Field field, Value value) {
  b_.store({address_of(cell), static_cast<int>(field)}, value);
}

void Writer::claim(int cell, Value kept, Value bytes) {
  ask(reinterpret_cast<const void*>(&Session::claim), address_of(cell), kept, bytes);
}

void Writer::claim_to_change(int cell, Value bytes, size_t item_bytes,
                             std::span<const graph::Layout> changes) {
  graph::Shape sizes = {item_bytes, changes.size()};
  for (const auto& [shape, strides, offset] : changes) {
    sizes.insert(sizes.end(), {offset * item_bytes, shape.size()});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      sizes.insert(sizes.end(), {shape[axis], strides[axis] * item_bytes});
    }
  }
  std::vector<Value> words;
  for (const Size one : sizes) words.push_back(size(one));
  ask(reinterpret_cast<const void*>(&Session::claim_to_change), address_of(cell), bytes,
      in_frame(store_words(words)));
}

void Writer::call(NodeId call, std::span<const Value> operands) {
  ask(reinterpret_cast<const void*>(&Session::call), b_.int64(outline().graph().attrs(call)[0]),
      in_frame(store_words(operands)), b_.int64(std::ssize(operands)));
}

Value Writer::result(NodeId result) {
  const graph::Graph& graph = outline().graph();
  const Value number = b_.int64(graph.attrs(graph.inputs(result)[0])[0]);
  return b_.call(reinterpret_cast<const void*>(&Session::result),
                 {b_.parameter(1), number, b_.int64(graph.attrs(result)[0])});
}

Value Writer::entry_size(Size size) {
  return b_.load(DType::Int64, {b_.parameter(3), driver_.sizes.add(size), true});
}

Value Writer::next_poll() {
  return b_.call(reinterpret_cast<const void*>(&Session::poll), {b_.parameter(1)});
}

}  // namespace dy2st::kernels::cpu
