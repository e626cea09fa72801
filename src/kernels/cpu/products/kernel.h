// What the generators of this folder have in common.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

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
  Format(Isa isa, graph::DType dtype) : isa(isa), dtype(dtype), lanes_(machine().lanes(dtype)) {}
  auto operator<=>(const Format&) const = default;

  loop::Machine machine() const { return x86::machine(isa); }
  int lanes() const { return lanes_; }
  loop::Type vector() const { return {dtype, lanes_}; }
  int64_t bytes(int64_t count) const { return count * static_cast<int64_t>(item_size(dtype)); }

  // A quarter of the registers is left for the operands.
  int accumulators() const { return machine().vector_registers * 3 / 4; }

  Isa isa;
  graph::DType dtype;

 private:
  int lanes_;
};

// Holds on to the code of every Kernel that is made while it is in use, so that a family of
// products generates each of its kernels once.
class KeptCode {
 public:
  class Use {
   public:
    explicit Use(KeptCode& kept) { current_ = &kept; }
    Use(const Use&) = delete;
    ~Use() { current_ = nullptr; }
  };

  static void keep(const std::shared_ptr<const x86::Code>& code) {
    if (current_ == nullptr) return;
    // Convolutions have code for each shape of filter, so the set has no end of its own.
    if (current_->codes_.size() == kMost) current_->codes_.clear();
    current_->codes_.insert(code);
  }

 private:
  static constexpr size_t kMost = 1024;
  static inline thread_local KeptCode* current_ = nullptr;

  std::set<std::shared_ptr<const x86::Code>> codes_;
};

// A generated function of one argument, a `Spec::Call`. Equal specs share their code while it is
// in use, since a model repeats a few shapes many times. `Spec::emit` writes the function.
template <class Spec>
class Kernel {
 public:
  using Call = Spec::Call;

  Kernel() = default;
  explicit Kernel(const Spec& spec) : code_(share(spec)), entry_(code_->as<void(Call*)>()) {
    KeptCode::keep(code_);
  }

  explicit operator bool() const { return entry_ != nullptr; }
  void operator()(Call& call) const { entry_(&call); }
  void operator()(Call&& call) const { entry_(&call); }

 private:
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
    loop::Builder builder(spec.format.machine(), Spec::kName);
    spec.emit(builder);
    auto code = std::make_shared<const x86::Code>(x86::generate(builder.finish()));
    entry = code;
    return code;
  }

  std::shared_ptr<const x86::Code> code_;
  void (*entry_)(Call*) = nullptr;
};

// A member of the function's Call, given its offsetof. Every member is a pointer or an int64_t.
inline loop::Address call_member(loop::Builder& b, size_t offset) {
  const size_t word = offset / sizeof(int64_t);
  return {b.parameter(0), word};
}
inline loop::Value argument(loop::Builder& b, size_t offset) {
  return b.load(graph::DType::Int64, call_member(b, offset));
}

// Emits `body(start, size)` for each tile of the first `count` elements of an axis.
inline void for_tiles(loop::Value count, Tiling tiling,
                      const std::function<void(loop::Value, int)>& body) {
  loop::Builder& b = count.builder();
  const loop::Variable done = b.variable(b.int64(0));
  b.for_range(0, count - (tiling.tile - 1), tiling.tile, [&](loop::Value start) {
    body(start, tiling.tile);
    done.set(start + tiling.tile);
  });
  if (tiling.rest == 0) return;
  b.if_then(done.get() < count, [&] { body(count - tiling.rest, tiling.rest); });
}

}  // namespace dy2st::kernels::cpu
