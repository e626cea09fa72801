#include "kernels/cpu/products/kernel.h"

namespace dy2st::kernels::cpu {

using graph::DType;
using loop::Value;

namespace {
thread_local KeptCode* keeper = nullptr;
}  // namespace

KeptCode::Use::Use(KeptCode& kept) { keeper = &kept; }
KeptCode::Use::~Use() { keeper = nullptr; }

void KeptCode::keep(const std::shared_ptr<const x86::Code>& code) {
  // A convolution has code for each shape of filter, so the set has no end of its own.
  constexpr size_t kMost = 1024;
  if (keeper == nullptr) return;
  if (keeper->codes_.size() == kMost) keeper->codes_.clear();
  keeper->codes_.insert(code);
}

Value read(loop::Builder& b, const Number& number) {
  if (!number.is_open) return b.int64(number.value);
  const std::span<const std::byte> spec = static_cast<SpecBuilder&>(b).spec;
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(&number.value) - reinterpret_cast<uintptr_t>(spec.data());
  if (offset >= spec.size()) throw graph::InternalError("an open number is not in the spec");
  return b.load(DType::Int64, {b.parameter(1), offset / sizeof(int64_t), true});
}

Value load_strided(loop::Type type, const loop::Address& address, Value stride, Value mask) {
  loop::Builder& b = stride.builder();
  if (const auto known = stride.as_int()) return b.load_strided(type, address, *known, mask);
  const Value start = loop::pointer_to(type.dtype, address);
  return b.gather(type.dtype, {start, b.iota(type.with(DType::Int64)) * stride}, mask);
}

Value Extent::mask(int first, int lanes) const {
  const bool is_last = first + lanes >= most;
  return is_last ? count.builder().first_lanes(count - first, lanes) : Value();
}

void for_extents(Value count, Tiling tiling, const std::function<void(Value, Extent)>& body) {
  loop::Builder& b = count.builder();
  const Extent whole{tiling.tile, b.int64(tiling.tile)};
  const Value end = count - (tiling.tile - 1);
  if (tiling.rest == 0 || count.as_int()) {
    b.for_range(0, end, tiling.tile, [&](Value start) { body(start, whole); });
    if (tiling.rest == 0) return;
    const Value rest = count % tiling.tile;
    return b.if_then(rest != 0, [&] { body(count - rest, {tiling.rest, rest}); });
  }
  const loop::Variable done = b.variable(b.int64(0));
  b.for_range(0, end, tiling.tile, [&](Value start) {
    body(start, whole);
    done.set(start + tiling.tile);
  });
  b.if_then(done.get() < count, [&] {
    const Value rest = tiling.is_ragged ? count - done.get() : b.int64(tiling.rest);
    body(count - rest, {tiling.rest, rest});
  });
}

void for_tiles(Value count, Tiling tiling, const std::function<void(Value, int)>& body) {
  for_extents(count, tiling, [&](Value start, Extent extent) { body(start, extent.most); });
}

}  // namespace dy2st::kernels::cpu
