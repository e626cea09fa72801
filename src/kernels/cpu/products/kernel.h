// What the generators of this folder have in common.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>

#include "graph/graph.h"
#include "kernels/cpu/products/tiling.h"
#include "kernels/cpu/x86/code.h"
#include "kernels/loop/builder.h"
#include "kernels/target.h"

namespace dy2st::kernels::cpu {

constexpr int64_t kCacheLine = 64;

// A stride that keeps rows of either float aligned.
constexpr int64_t in_whole_lines(int64_t count) {
  return round_up(count, kCacheLine / sizeof(float));
}

// Rounding error grows with the length of a running sum, and eager's convolutions keep theirs to
// as few as 32 terms. This many stays within four times their error.
constexpr int64_t kLongestSum = 128;

// The floats that a kernel works on.
class Format {
 public:
  Format(Isa isa, graph::DType dtype)
      : isa(isa), dtype(dtype), b_dtype(dtype), lanes_(machine().lanes(dtype)) {}
  auto operator<=>(const Format&) const = default;

  loop::Machine machine() const { return x86::machine(isa); }
  int lanes() const { return lanes_; }
  int fewest_lanes() const { return machine().lanes(graph::DType::Float64); }
  loop::Type vector() const { return {dtype, lanes_}; }
  int64_t bytes(int64_t count) const { return count * static_cast<int64_t>(item_size(dtype)); }

  // For a matrix product whose right operand lies in memory as halves.
  Format with_b(graph::DType stored) const {
    Format format = *this;
    format.b_dtype = stored;
    return format;
  }
  bool widens_b() const { return b_dtype != dtype; }
  int64_t b_bytes(int64_t count) const { return count * static_cast<int64_t>(item_size(b_dtype)); }

  // A quarter of the registers is left for the operands.
  int accumulators() const { return machine().vector_registers * 3 / 4; }

  Isa isa;
  graph::DType dtype, b_dtype;

 private:
  int lanes_;
};

// Holds on to the code of every Kernel that this thread makes while it is in use, so that a family
// of products generates each of its kernels once.
class KeptCode {
 public:
  class Use {
   public:
    explicit Use(KeptCode& kept);
    Use(const Use&) = delete;
    ~Use();
  };

  static void keep(const std::shared_ptr<const x86::Code>& code);
  size_t size() const { return codes_.size(); }

 private:
  std::set<std::shared_ptr<const x86::Code>> codes_;
};

// What a spec is given to write its function with.
struct SpecBuilder : loop::Builder {
  using Builder::Builder;
  std::span<const std::byte> spec;
};

// A constant, or if the number is open, a load from the spec. It must be the spec's own member.
loop::Value read(loop::Builder& b, const Number& number);

// A generated function of a `Spec::Call` and the spec, which `Spec::emit` writes. Equal specs share
// their code while it is in use, since a model repeats a few shapes many times.
template <class Spec>
class Kernel {
 public:
  using Call = Spec::Call;

  Kernel() = default;
  explicit Kernel(const Spec& spec) : spec_(spec), code_(share(spec)), entry_(code_->as<Entry>()) {
    KeptCode::keep(code_);
  }

  explicit operator bool() const { return entry_ != nullptr; }
  void operator()(Call& call) const { entry_(&call, &*spec_); }
  void operator()(Call&& call) const { (*this)(call); }

  // A copy of its spec may be given other values for the open numbers.
  const Spec& spec() const { return *spec_; }
  void operator()(Call& call, const Spec& copy) const { entry_(&call, &copy); }

 private:
  using Entry = void(Call*, const Spec*);

  static std::shared_ptr<const x86::Code> share(const Spec& spec) {
    static std::mutex mutex;
    static std::map<Spec, std::weak_ptr<const x86::Code>> known;
    static size_t sweep_at = 0;
    const std::lock_guard lock(mutex);
    if (known.size() > sweep_at) {
      std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
      sweep_at = 2 * known.size();
    }
    auto& entry = known[spec];
    if (auto code = entry.lock()) return code;
    SpecBuilder builder(spec.format.machine(), Spec::kName);
    builder.spec = std::as_bytes(std::span(&spec, 1));
    spec.emit(builder);
    auto code = std::make_shared<const x86::Code>(x86::generate(builder.finish()));
    entry = code;
    return code;
  }

  std::optional<Spec> spec_;
  std::shared_ptr<const x86::Code> code_;
  Entry* entry_ = nullptr;
};

// A member of the function's Call, given its offsetof. Every member is a pointer or an int64_t.
inline loop::Address call_member(loop::Builder& b, size_t offset) {
  const size_t word = offset / sizeof(int64_t);
  return {b.parameter(0), word};
}
inline loop::Value argument(loop::Builder& b, size_t offset) {
  return b.load(graph::DType::Int64, call_member(b, offset));
}

// As Builder::load_strided, for a stride that need not be constant.
loop::Value load_strided(loop::Type type, const loop::Address& address, loop::Value stride,
                         loop::Value mask);

// The size of a tile. Only in a ragged one is `count` not the constant `most`.
struct Extent {
  int most;
  loop::Value count;

  // For the vector that starts at `first`. None if it is sure to be whole.
  loop::Value mask(int first, int lanes) const;
};

// Both emit `body(start, size)` for each tile of the first `count` elements of an axis.
void for_extents(loop::Value count, Tiling tiling,
                 const std::function<void(loop::Value, Extent)>& body);
void for_tiles(loop::Value count, Tiling tiling, const std::function<void(loop::Value, int)>& body);

}  // namespace dy2st::kernels::cpu
