// What the tests of the loop IR share: the machines to run on, and arrays of any dtype.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "graph/elements.h"
#include "kernels/cpu/x86/code.h"
#include "kernels/loop/builder.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {

namespace x86 = cpu::x86;
using graph::Op;
using graph::Scalar;

constexpr DType kDTypes[] = {DType::Bool, DType::Int32, DType::Int64, DType::Float32,
                             DType::Float64};

constexpr DType kNarrowDTypes[] = {DType::Int8,   DType::Int16,  DType::UInt8,   DType::UInt16,
                                   DType::UInt32, DType::UInt64, DType::Float16, DType::BFloat16};

// A machine that this CPU can run, and a lane count on it.
struct Width {
  Machine machine;
  int lanes;
};

inline std::ostream& operator<<(std::ostream& out, const Width& width) {
  return out << width.lanes << " lanes in " << width.machine.vector_bytes << " bytes";
}

inline std::vector<Machine> machines() {
  std::vector<Machine> all;
  for (const Isa isa : {Isa::Avx2, Isa::Avx512}) {
    if (isa <= widest_isa()) all.push_back(x86::machine(isa));
  }
  return all;
}

// Scalars, then half, one and two registers of Float32.
inline std::vector<Width> widths() {
  std::vector<Width> all;
  for (const Machine& machine : machines()) {
    const int full = machine.lanes(DType::Float32);
    for (const int lanes : {1, full / 2, full, 2 * full}) all.push_back({machine, lanes});
  }
  return all;
}

// Zeroed elements that end at a page which faults when touched.
class Array {
 public:
  Array(DType dtype, int64_t size)
      : dtype_(dtype), size_(size), mapped_((bytes() / kPage + 2) * kPage) {
    pages_ = static_cast<char*>(
        mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages_ + mapped_ - kPage, kPage, PROT_NONE);
  }
  Array(DType dtype, const std::vector<Scalar>& elements) : Array(dtype, std::ssize(elements)) {
    for (int64_t i = 0; i < size_; ++i) set(i, elements[i]);
  }
  Array(const Array&) = delete;
  ~Array() { munmap(pages_, mapped_); }

  int64_t size() const { return size_; }
  char* data() const { return pages_ + mapped_ - kPage - bytes(); }

  Scalar operator[](int64_t i) const {
    return graph::load_element(dtype_, data() + i * item_size(dtype_));
  }
  void set(int64_t i, Scalar x) {
    graph::store_element(graph::convert(x, dtype_), data() + i * item_size(dtype_));
  }

 private:
  static constexpr size_t kPage = 4096;
  size_t bytes() const { return size_ * item_size(dtype_); }

  DType dtype_;
  int64_t size_;
  size_t mapped_;
  char* pages_;
};

// Equal bits, or both NaN.
inline testing::AssertionResult same(Scalar actual, Scalar expected) {
  if (!is_float(actual.dtype)) {
    if (actual.bits == expected.bits) return testing::AssertionSuccess();
    return testing::AssertionFailure() << actual.bits << " is not " << expected.bits;
  }
  const double a = actual.as_float(), b = expected.as_float();
  if (std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b) || (std::isnan(a) && std::isnan(b))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << a << " is not " << b;
}

inline std::vector<Scalar> random_elements(DType dtype, int64_t count, std::mt19937_64& random) {
  std::vector<Scalar> elements(count);
  for (Scalar& element : elements) {
    const auto number = static_cast<int64_t>(random() % 2001) - 1000;
    element = Scalar::of_int(dtype, dtype == DType::Bool ? number & 1 : number);
  }
  return elements;
}

// Compiles the function and calls it, with pointers and integers for its parameters.
template <typename... Arguments>
int64_t run(Builder& b, Value result, Arguments... arguments) {
  return x86::generate(b.finish(result)).as<int64_t(Arguments...)>()(arguments...);
}

inline Value apply_to(Op op, Value x, Value y) {
  return graph::info(op).arity == 1 ? apply(op, {x}) : apply(op, {x, y});
}

// out[i] = body(i, load), where load(dtype, k) is element i of input k. Its parameters are out, the
// count, and the inputs.
using Load = std::function<Value(DType, int)>;
inline x86::Code compile_map(const Width& width,
                             const std::function<Value(Builder&, const Load&)>& body) {
  Builder b(width.machine);
  const Value count = b.parameter(1), whole = count & -width.lanes;
  const auto step = [&](Value i, Value mask) {
    const Value result = body(b, [&](DType dtype, int k) {
      return b.load({dtype, width.lanes}, {b.parameter(2 + k), i}, mask);
    });
    b.store({b.parameter(0), i}, broadcast(result, width.lanes), mask);
  };
  b.for_range(0, whole, width.lanes, [&](Value i) { step(i, {}); });
  b.if_then(whole < count, [&] { step(whole, b.first_lanes(count - whole, width.lanes)); });
  return x86::generate(b.finish());
}

inline void run_map(const x86::Code& code, const Array& out, const Array& x, const Array& y) {
  code.as<void(void*, int64_t, void*, void*)>()(out.data(), out.size(), x.data(), y.data());
}

}  // namespace dy2st::kernels::loop
