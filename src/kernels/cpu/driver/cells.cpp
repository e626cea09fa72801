#include "kernels/cpu/driver/cells.h"

#include <bit>
#include <cstddef>

#include "kernels/cpu/driver/session.h"

namespace dy2st::kernels::cpu {
namespace {

using flow::Place;
using graph::DType;
using loop::Value;

constexpr size_t kData = offsetof(Cell, data), kOwn = offsetof(Cell, own);
constexpr size_t kCapacity = offsetof(Cell, capacity), kBytes = offsetof(Cell, bytes);
constexpr size_t kSaved = offsetof(Cell, saved);

}  // namespace

Cells::Cells(Writer& writer)
    : writer_(writer),
      script_(writer.script()),
      outline_(script_.outline),
      b_(writer.builder()),
      held_(script_.cells.size()) {
  writer.reserve(script_.cells.size() * sizeof(Cell));
  for (size_t c = 0; c < script_.cells.size(); ++c) {
    const auto& [bytes, output, is_still, may_hold_input] = script_.cells[c];
    Driver::CellStart& start = writer.driver().cells.emplace_back();
    if (output) {
      start.buffer = {output->buffer, writer.driver().sizes.add(output->bytes)};
      if (bytes && is_still) held_[c].data = writer.buffer(output->buffer);
    } else if (bytes) {
      start = {writer.reserve(*bytes, kAlignment), *bytes};
      if (is_still) held_[c].data = writer.in_frame(start.offset);
    }
  }
}

Value Cells::pointer(NodeId id) {
  const auto [kind, position] = place(id);
  switch (kind) {
    case Place::Kind::Buffer: return writer_.buffer(position);
    case Place::Kind::Cell: return held_[position].data ? held_[position].data : get(id, kData);
    case Place::Kind::Register: break;
  }
  const Value where = writer_.in_frame(writer_.reserve(sizeof(int64_t)));
  b_.store({where}, writer_.scalar(id));
  return where;
}

Value Cells::readable_bytes(NodeId id) {
  const bool is_noted = place(id).kind == Place::Kind::Cell && !is_fixed(id);
  return is_noted ? get(id, kBytes) : writer_.size(outline_.bytes(id));
}

Value Cells::element(NodeId id, Value position) {
  const DType dtype = outline_.graph().dtype(id);
  const Value count = shift_signed(readable_bytes(id), std::countr_zero(item_size(dtype)));
  return b_.load(dtype, {pointer(id), position}, below(position, count));
}

Value Cells::first_element(NodeId id) {
  return outline_.is_scalar(id) ? writer_.scalar(id) : element(id, b_.int64(0));
}

Value Cells::is_borrowed(NodeId id) { return get(id, kData) != get(id, kOwn); }
Value Cells::is_unsaved(NodeId id) { return get(id, kData) != get(id, kSaved); }
bool Cells::may_hold_input(NodeId id) const {
  return script_.cells[place(id).index].may_hold_input;
}

void Cells::claim(NodeId id, Value kept, Value bytes) {
  writer_.call(reinterpret_cast<const void*>(&Session::claim), cell(id), kept, bytes);
}

void Cells::claim_to_change(NodeId id, Value bytes, std::span<const graph::Layout> changes) {
  if (!may_hold_input(id)) return claim(id, bytes, bytes);
  const size_t item = item_size(outline_.graph().dtype(id));
  graph::Shape sizes = {item, changes.size()};
  for (const auto& [shape, strides, offset] : changes) {
    sizes.insert(sizes.end(), {offset * item, shape.size()});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      sizes.insert(sizes.end(), {shape[axis], strides[axis] * item});
    }
  }
  std::vector<Value> words;
  for (const Size size : sizes) words.push_back(writer_.size(size));
  writer_.call(reinterpret_cast<const void*>(&Session::claim_to_change), cell(id), bytes,
               writer_.in_frame(writer_.store_words(words)));
}

Value Cells::make_room(NodeId id, std::optional<Size> kept) {
  if (place(id).kind == Place::Kind::Register) {
    return writer_.in_frame(writer_.reserve(sizeof(int64_t)));
  }
  if (place(id).kind == Place::Kind::Buffer || held_[place(id).index].data) return pointer(id);
  if (!is_fixed(id)) {
    const Value bytes = writer_.allocation(outline_.bytes(id));
    Value lacks_room = get(id, kCapacity) < bytes;
    if (kept) lacks_room = lacks_room | is_borrowed(id);
    b_.if_rarely(lacks_room, [&] { claim(id, writer_.size(kept.value_or(0)), bytes); });
    set(id, kBytes, bytes);
  }
  const Value own = get(id, kOwn);
  if (!kept) set(id, kData, own);
  return own;
}

Value Cells::make_changeable(NodeId id, std::span<const graph::Layout> changes) {
  const Held& held = held_[place(id).index];
  if (held.is_logged) {
    b_.if_rarely(held.is_logged->get(), [&] {
      claim_to_change(id, readable_bytes(id), changes);
      held.is_logged->set(is_unsaved(id));
    });
  }
  if (held.data) return held.data;
  const Value bytes = writer_.size(outline_.bytes(id));
  if (!is_fixed(id)) set(id, kBytes, bytes);
  b_.if_rarely(is_borrowed(id), [&] {
    const Value is_needed = may_hold_input(id) ? is_unsaved(id) : b_.constant(DType::Bool, 1);
    b_.if_then(is_needed, [&] { claim_to_change(id, bytes, changes); });
  });
  return get(id, kData);
}

bool Cells::is_free(const flow::Transfer& transfer) const {
  return transfer.how == flow::Transfer::How::Swap &&
         place(transfer.to).index == place(transfer.from).index;
}

void Cells::transfer(const flow::Transfer& transfer) {
  const auto [to, from, how] = transfer;
  if (is_free(transfer)) return;
  if (how != flow::Transfer::How::Swap) {
    const Value bytes = readable_bytes(from);
    return point_to(to, pointer(from), bytes, how == flow::Transfer::How::Copy);
  }
  for (const size_t field : {kData, kOwn, kCapacity, kBytes}) {
    if (field == kCapacity && is_fixed(to)) return;
    const Value first = get(to, field), second = get(from, field);
    set(to, field, second);
    set(from, field, first);
  }
}

void Cells::point_to(NodeId id, Value data, Value bytes, bool copies) {
  set(id, kData, data);
  if (!is_fixed(id)) set(id, kBytes, bytes);
  if (copies) claim(id, bytes, bytes);
}

std::vector<int> Cells::hold(std::span<const flow::LoopFacts::Steady> values) {
  std::vector<int> cells;
  for (const auto& [id, is_changed] : values) {
    Held& held = held_[place(id).index];
    if (held.data) continue;
    if (is_changed) {
      b_.if_rarely(is_borrowed(id), [&, id = id] { claim_to_change(id, readable_bytes(id), {}); });
      if (may_hold_input(id)) held.is_logged = b_.variable(is_borrowed(id) & is_unsaved(id));
    }
    held.data = get(id, kData);
    cells.push_back(place(id).index);
  }
  return cells;
}

void Cells::release(std::span<const int> cells) {
  for (const int cell : cells) held_[cell] = {};
}

}  // namespace dy2st::kernels::cpu
