#include "kernels/cpu/cursor.h"

#include <algorithm>
#include <set>

#include "kernels/cpu/schedule.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {

using namespace fusion;
using loop::Value;

Cursor::Cursor(const Kernel& kernel, loop::Builder& builder)
    : counters(kernel.extents.size()), kernel_(kernel), b_(builder) {
  for (size_t slot = 0; slot < kernel.buffers.size(); ++slot) pointers.push_back(word(0, slot));
}

Value Cursor::word(int parameter, size_t place) {
  return b_.load(DType::Int64, {b_.parameter(parameter), place, true});
}

// Sums and multiples stay in view, so that they fold into addresses.
Value Cursor::value_of(Size size) {
  if (size.is_constant()) return b_.int64(size.pin());
  const auto [form, symbol, left, right] = formula_of(size);
  if (form == graph::Formula::Form::Sum) return value_of(left) + value_of(right);
  if (form == graph::Formula::Form::Product && (left.is_constant() || right.is_constant())) {
    return value_of(left) * value_of(right);
  }
  const size_t place = std::ranges::find(sizes_, size.bits(), &Size::bits) - sizes_.begin();
  if (place == sizes_.size()) sizes_.push_back(size);
  return word(0, kernel_.buffers.size() + place);
}

Value Cursor::mask() {
  return vector.active ? b_.first_lanes(vector.active, vector.lanes) : Value();
}

Value Cursor::position(const Affine& affine) {
  Value sum = value_of(affine.offset);
  for (const auto& [axis, step] : affine.parts) sum = sum + counters[axis] * value_of(step);
  return sum;
}

Value Cursor::lane_offsets(Size step, DType dtype) {
  return b_.iota({dtype, vector.lanes}) * cast(value_of(step), dtype);
}

Value Cursor::lane_positions(const Affine& affine, DType dtype) {
  const Size step = affine.step(vector.axis);
  const Value first = cast(position(affine), dtype);
  return identical(step, 0) ? first : lane_offsets(step, dtype) + first;
}

Value Cursor::mask_with(Value guard) {
  return guard && mask() ? guard & mask() : guard ? guard : mask();
}

Value Cursor::read(DType dtype, const loop::Address& address, Size step, Value guard) {
  if (identical(step, 0)) return b_.load(dtype, address, guard);
  if (step.is_constant()) {
    return b_.load_strided({dtype, vector.lanes}, address, step.pin(), mask_with(guard));
  }
  return b_.gather(dtype, {loop::pointer_to(dtype, address), lane_offsets(step), address.read_only},
                   mask_with(guard));
}

void Cursor::write(const loop::Address& address, Size step, Value value) {
  value = loop::broadcast(value, vector.lanes);
  // A masked store is many times slower on some machines, even if every lane is on.
  if (identical(step, 1) && vector.active && !vector.active.as_int()) {
    return b_.if_then(
        vector.active >= vector.lanes, [&] { b_.store(address, value); },
        [&] { b_.store(address, value, mask()); });
  }
  if (step.is_constant()) return b_.store_strided(address, step.pin(), value, mask());
  b_.scatter({loop::pointer_to(value.dtype(), address), lane_offsets(step)}, value, mask());
}

Value Cursor::active_lanes() { return vector.active ? vector.active : b_.int64(vector.lanes); }

// Reads whole vectors and picks out the term's elements. Its neighbours, such as the other
// columns of an [n, 4] array, ask for the same vectors, so that they are read once.
Value Cursor::load_interleaved(const Term& term, int64_t step) {
  std::set<int64_t> offsets;  // From the term's own.
  for (const Term& other : kernel_.terms) {
    if (other.slot != term.slot || other.address.parts != term.address.parts) continue;
    const Size offset = other.address.offset - term.address.offset;
    if (other.operands.empty() && offset.is_constant()) offsets.insert(offset.pin());
  }
  int64_t first = *offsets.begin();
  while (first + step <= 0) first = *offsets.lower_bound(first + step);
  const int64_t last = *std::prev(offsets.lower_bound(first + step));

  const Value start = position({term.address.offset + first, term.address.parts});
  const Value needed = (active_lanes() - 1) * step + (last - first + 1);
  std::vector<Value> packed;
  for (int64_t done = 0; done < step * vector.lanes; done += vector.lanes) {
    // Masking small elements is slow, so a vector that would run past the end starts early.
    const int64_t early = item_size(term.dtype) < 4 && !vector.active
                              ? std::max<int64_t>(done + vector.lanes - needed.as_int().value(), 0)
                              : 0;
    const loop::Address address{pointers[term.slot], start + (done - early),
                                !kernel_.writes(term.slot)};
    const Value loaded = b_.load({term.dtype, vector.lanes}, address,
                                 b_.first_lanes(needed - (done - early), vector.lanes));
    std::vector<int> picks(vector.lanes, -1);
    for (int64_t i = early; i < vector.lanes; ++i) picks[i - early] = static_cast<int>(i);
    packed.push_back(early == 0 ? loaded : loop::shuffle(loaded, loaded, picks));
  }
  return loop::deinterleave(packed)[-first];
}

Value Cursor::load(const Term& term, std::span<const Value> operands) {
  const Value base = pointers[term.slot];
  const Size step = term.address.step(vector.axis);
  if (term.slot == kernel_.product_slot) {
    return read(term.dtype, {base, counters.back()}, step);
  }
  const bool read_only = !kernel_.writes(term.slot);
  if (term.operands.empty()) {
    if (shuffled_stride(step) != 0) return load_interleaved(term, step.pin());
    return read(term.dtype, {base, position(term.address), read_only}, step);
  }
  const Value moved = operands[0];
  const Value guard = operands.size() > 1 ? operands[1] : Value();
  if (moved.lanes() == 1) {
    return read(term.dtype, {base, position(term.address) + moved, read_only}, step, guard);
  }
  return b_.gather(term.dtype,
                   {base, lane_positions(term.address, DType::Int64) + moved, read_only},
                   mask_with(guard));
}

Tiles Cursor::tiles(DType dtype, int slot, const Affine& address, Value columns, Value buffer) {
  return {loop::pointer_to(dtype, {pointers[slot], position(address)}),
          dtype,
          value_of(address.step(vector.axis)),
          active_lanes(),
          columns,
          buffer,
          vector.lanes};
}

void Cursor::store(const Store& first, std::span<const Value> values) {
  const Value base = pointers[first.slot], start = position(first.address);
  if (values.size() == 1) return write({base, start}, first.address.step(vector.axis), values[0]);
  std::vector<Value> columns;
  columns.reserve(values.size());
  for (const Value value : values) columns.push_back(loop::broadcast(value, vector.lanes));
  const Value total = active_lanes() * values.size();
  int done = 0;
  for (const Value packed : loop::interleave(columns)) {
    b_.store({base, start + done}, packed, b_.first_lanes(total - done, vector.lanes));
    done += vector.lanes;
  }
}

}  // namespace dy2st::kernels::cpu
