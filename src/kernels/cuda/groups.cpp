#include "kernels/cuda/groups.h"

#include <algorithm>

#include "kernels/cuda/print.h"
#include "kernels/cuda/schedule.h"

namespace dy2st::kernels::cuda {

using graph::Combine;
using graph::Op;
using loop::Value;

Value reduce_group(Op op, Value value, int group) {
  loop::Builder& b = value.builder();
  for (int distance = 1; distance < std::min(group, kWarp); distance *= 2) {
    value = loop::apply(
        op, {value, call(b, "from_partner", value.dtype(), {value, b.int64(distance)})});
  }
  if (group <= kWarp) return value;
  const int warps = group / kWarp;
  return reduce_group(op, call(b, "from_warps", value.dtype(), {value, b.int64(warps)}), warps);
}

Value scan_group(Op op, Value value, Value lane, int group) {
  loop::Builder& b = value.builder();
  for (int distance = 1; distance < group; distance *= 2) {
    const Value earlier =
        call(b, "from_below", value.dtype(), {value, b.int64(distance), b.int64(group)});
    value = select(lane >= distance, loop::apply(op, {earlier, value}), value);
  }
  return value;
}

Value last_of_group(Value value, int group) {
  loop::Builder& b = value.builder();
  return group == 1 ? value : call(b, "from_last", value.dtype(), {value, b.int64(group)});
}

void combine_at(const loop::Address& address, Value value, Combine combine) {
  loop::Builder& b = value.builder();
  if (combine == Combine::Replace) return b.store(address, value);
  const graph::DType dtype = value.dtype(), bits = loop::bits_dtype(dtype);
  const Value pointer = loop::pointer_to(dtype, address);
  if (combine == Combine::Add) {
    call(b, "add_at", dtype, {pointer, value});
    return;
  }
  const Op op = combine == Combine::Mul ? Op::Mul : combine == Combine::Min ? Op::Min : Op::Max;
  const loop::Variable seen = b.variable(b.load(bits, address));
  const auto is_outrun = [&] {
    const Value old = seen.get(), combined = loop::apply(op, {bitcast(old, dtype), value});
    seen.set(call(b, "swap_if", bits, {pointer, old, bitcast(combined, bits)}));
    return seen.get() != old;
  };
  b.while_loop(is_outrun, [] {});
}

}  // namespace dy2st::kernels::cuda
