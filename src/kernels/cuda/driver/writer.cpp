// Only the first thread stores, with a barrier on each side.
#include "kernels/cuda/driver/writer.h"

#include <algorithm>

#include "kernels/cuda/print.h"

namespace dy2st::kernels::cuda {
namespace {

using driver::Field;
using graph::DType;
using loop::Value;

// A driver has no clock, which its threads would have to agree on. This many are about 0.1 s.
constexpr int64_t kCyclesToPause = 100'000'000;
constexpr int64_t kCyclesOfASuspension = 20'000;
constexpr int64_t kLeastCapacity = 1024;

}  // namespace

Writer::Writer(Driver& driver, const flow::Script& script, const Residence& residence)
    : driver::Writer(script, kMachine, kCyclesToPause),
      driver_(driver),
      residence_(residence),
      heap_top_(b_.variable(start_of(Driver::kHeap))) {
  const graph::Graph& graph = outline().graph();
  for (int i = 0; i < std::ssize(graph.parameters); ++i) {
    if (residence.parameters.has(i))
      driver.host_parameters[i] = item_size(graph.dtype(graph.parameters[i]));
  }
  const auto has_buffer = [](const graph::Output& output) {
    return output.overwrites < 0 && !output.is_handed;
  };
  driver.buffer_count = graph.parameters.size() + std::ranges::count_if(graph.outputs, has_buffer);

  Extent extent;
  for (int c = 0; c < std::ssize(script.cells); ++c) {
    const flow::CellFacts& cell = script.cells[c];
    offsets_.push_back(extent.take(cell.output ? 0 : cell.bytes.value_or(0)));
    add_cell(first_memory(c), size(cell.output ? cell.output->bytes : cell.bytes.value_or(0)));
  }
  add_cell(b_.int64(0), b_.int64(0));
  driver.cell_bytes = extent.size();

  for (const flow::Statement& statement : script.statements) {
    if (statement.kind != flow::Statement::Kind::Compute ||
        graph.op(statement.node) != graph::Op::Result)
      continue;
    const auto key = std::pair(graph.inputs(statement.node)[0], graph.attrs(statement.node)[0]);
    if (result_words_.try_emplace(key, driver.mail_words).second) ++driver.mail_words;
  }
}

void Writer::add_cell(Value memory, Value bytes) {
  fields_.push_back(
      {b_.variable(memory), b_.variable(memory), b_.variable(bytes), b_.variable(bytes)});
}

std::optional<Driver::Steady> Writer::steady_place(NodeId id) const {
  const auto [kind, position] = script().places[index(id)];
  if (kind == flow::Place::Kind::Buffer) return Driver::Steady{position};
  if (kind == flow::Place::Kind::Register) return std::nullopt;
  const flow::CellFacts& cell = script().cells[position];
  if (!cell.bytes || !cell.is_still) return std::nullopt;
  return cell.output ? Driver::Steady{cell.output->buffer} : Driver::Steady{{}, offsets_[position]};
}

Value Writer::start_of(Driver::Word region) { return word(b_, region); }
Value Writer::buffer(int64_t position) { return word(b_, Driver::kBuffers + position); }

Value Writer::entry_size(Size size) {
  return word(b_, Driver::kBuffers + driver_.buffer_count + driver_.shared.sizes.add(size));
}

Value Writer::spare_word() {
  return start_of(Driver::kMail) + sizeof(int64_t) * driver_.mail_words++;
}

// It is asked afresh each time, since all threads resume with the values that the first has kept.
Value Writer::is_leader() { return cuda::call(b_, "thread_index", DType::Int64) == 0; }

void Writer::barrier() { cuda::call(b_, "barrier", DType::Int64); }

void Writer::store(const loop::Address& address, Value value) {
  barrier();
  b_.store(address, value, is_leader());
  barrier();
}

void Writer::request(std::span<const Value> words) {
  driver_.request_words = std::max(driver_.request_words, words.size());
  b_.if_then(is_leader(), [&] {
    for (size_t i = 0; i < words.size(); ++i) b_.store({start_of(Driver::kRequest), i}, words[i]);
  });
}

void Writer::suspend_for(int64_t outcome) {
  suspend(b_, outcome);
  spend(kCyclesOfASuspension);
}

void Writer::report_heap() {
  b_.store({start_of(Driver::kMail), int{Driver::kHeapTop}}, heap_top_.get(), is_leader());
}

Value Writer::first_memory(int cell) {
  const std::optional<flow::CellFacts::Output>& output = script().cells[cell].output;
  return output ? buffer(output->buffer) : start_of(Driver::kCells) + offsets_[cell];
}

Value Writer::get(int cell, Field field) {
  return field == Field::Saved ? b_.int64(0) : fields_[cell][static_cast<size_t>(field)].get();
}

void Writer::set(int cell, Field field, Value value) {
  fields_[cell][static_cast<size_t>(field)].set(value);
}

void Writer::claim(int cell, Value kept, Value bytes) {
  if (cell == std::ssize(script().cells) || !script().cells[cell].bytes) {
    driver_.heap_bytes = kLeastHeap;
    b_.if_rarely(bytes > get(cell, Field::Capacity), [&] {
      const Value wanted = greater(greater(bytes, 2 * get(cell, Field::Capacity)), kLeastCapacity);
      const Value capacity = (wanted + (Queue::kAlignment - 1)) & -Queue::kAlignment;
      set(cell, Field::Own, heap_top_.get());
      set(cell, Field::Capacity, capacity);
      heap_top_.set(heap_top_.get() + capacity);
      b_.if_rarely(heap_top_.get() > start_of(Driver::kHeapEnd), [&] {
        report_heap();
        b_.leave(b_.int64(Driver::kNoMemory));
      });
    });
  }
  const Value own = get(cell, Field::Own), data = get(cell, Field::Data);
  b_.if_then((kept > 0) & (own != data),
             [&] { cuda::call(b_, "copy_bytes", DType::Int64, {own, data, kept}); });
  set(cell, Field::Data, own);
}

// No input changes before the end, so that a run which fails has nothing to undo.
void Writer::claim_to_change(int cell, Value bytes, size_t /*item_bytes*/,
                             std::span<const graph::Layout> /*changes*/) {
  claim(cell, bytes, bytes);
}

Value Writer::temporaries(Value bytes) {
  const int cell = static_cast<int>(script().cells.size());
  claim(cell, b_.int64(0), bytes);
  return get(cell, Field::Own);
}

void Writer::call(NodeId call, std::span<const Value> operands) {
  const int64_t outcome = next_outcome_for_host(), number = outline().graph().attrs(call)[0];
  Driver::Call& made = driver_.calls[outcome] = {static_cast<size_t>(number)};
  std::vector<Value> words;
  for (size_t i = 0; i < operands.size(); ++i) {
    made.operands.push_back({residence_.operands(number).has(i)});
    words.insert(words.end(), {operands[i], size(outline().bytes(outline().operands(call)[i]))});
  }
  for (const auto& [key, place] : result_words_) {
    if (key.first == call) made.results[key.second] = place;
  }
  request(words);
  suspend_for(outcome);
}

Value Writer::result(NodeId result) {
  const graph::Graph& graph = outline().graph();
  return b_.load(DType::Int64,
                 {start_of(Driver::kMail),
                  result_words_.at({graph.inputs(result)[0], graph.attrs(result)[0]})});
}

}  // namespace dy2st::kernels::cuda
