#include "kernels/driver/cells.h"

#include <bit>

namespace dy2st::kernels::driver {

using flow::Place;
using graph::DType;
using loop::Value;

Cells::Cells(Writer& writer)
    : writer_(writer),
      script_(writer.script()),
      outline_(script_.outline),
      b_(writer.builder()),
      held_(script_.cells.size()) {
  for (int c = 0; c < std::ssize(script_.cells); ++c) {
    const flow::CellFacts& cell = script_.cells[c];
    if (cell.bytes && cell.is_still) held_[c].data = writer.first_memory(c);
  }
}

Value Cells::pointer(NodeId id) {
  const auto [kind, position] = place(id);
  switch (kind) {
    case Place::Kind::Buffer: return writer_.buffer(position);
    case Place::Kind::Cell:
      return held_[position].data ? held_[position].data : get(id, Field::Data);
    case Place::Kind::Register: break;
  }
  const Value where = writer_.spare_word();
  writer_.store({where}, writer_.scalar(id));
  return where;
}

Value Cells::readable_bytes(NodeId id) {
  const bool is_noted = place(id).kind == Place::Kind::Cell && !is_fixed(id);
  return is_noted ? get(id, Field::Bytes) : writer_.size(outline_.bytes(id));
}

Value Cells::element(NodeId id, Value position) {
  const DType dtype = outline_.graph().dtype(id);
  const Value count = shift_signed(readable_bytes(id), std::countr_zero(item_size(dtype)));
  return b_.load(dtype, {pointer(id), position}, below(position, count));
}

Value Cells::first_element(NodeId id) {
  return outline_.is_scalar(id) ? writer_.scalar(id) : element(id, b_.int64(0));
}

Value Cells::is_borrowed(NodeId id) { return get(id, Field::Data) != get(id, Field::Own); }
Value Cells::is_unsaved(NodeId id) { return get(id, Field::Data) != get(id, Field::Saved); }
bool Cells::may_hold_input(NodeId id) const {
  return script_.cells[place(id).index].may_hold_input;
}

void Cells::claim_to_change(NodeId id, Value bytes, std::span<const graph::Layout> changes) {
  if (!may_hold_input(id)) return claim(id, bytes, bytes);
  writer_.claim_to_change(place(id).index, bytes, item_size(outline_.graph().dtype(id)), changes);
}

Value Cells::make_room(NodeId id, std::optional<Size> kept) {
  if (place(id).kind == Place::Kind::Register) {
    return writer_.spare_word();
  }
  if (place(id).kind == Place::Kind::Buffer || held_[place(id).index].data) return pointer(id);
  if (!is_fixed(id)) {
    const Value bytes = writer_.allocation(outline_.bytes(id));
    Value lacks_room = get(id, Field::Capacity) < bytes;
    if (kept) lacks_room = lacks_room | is_borrowed(id);
    b_.if_rarely(lacks_room, [&] { claim(id, writer_.size(kept.value_or(0)), bytes); });
    set(id, Field::Bytes, bytes);
  }
  const Value own = get(id, Field::Own);
  if (!kept) set(id, Field::Data, own);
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
  if (!is_fixed(id)) set(id, Field::Bytes, bytes);
  b_.if_rarely(is_borrowed(id), [&] {
    const Value is_needed = may_hold_input(id) ? is_unsaved(id) : b_.constant(DType::Bool, 1);
    b_.if_then(is_needed, [&] { claim_to_change(id, bytes, changes); });
  });
  return get(id, Field::Data);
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
  for (const Field field : {Field::Data, Field::Own, Field::Capacity, Field::Bytes}) {
    if (field == Field::Capacity && is_fixed(to)) return;
    const Value first = get(to, field), second = get(from, field);
    set(to, field, second);
    set(from, field, first);
  }
}

void Cells::point_to(NodeId id, Value data, Value bytes, bool copies) {
  set(id, Field::Data, data);
  if (!is_fixed(id)) set(id, Field::Bytes, bytes);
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
    held.data = get(id, Field::Data);
    cells.push_back(place(id).index);
  }
  return cells;
}

void Cells::release(std::span<const int> cells) {
  for (const int cell : cells) held_[cell] = {};
}

}  // namespace dy2st::kernels::driver
