#include "products/harness.h"

#include <gtest/gtest.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cpu/products/tiling.h"
#include "kernels/cpu/x86/code.h"
#include "kernels/reference/evaluate.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr size_t kPage = 4096;
constexpr int64_t kMost = int64_t{1} << 40;

// The lowest and the highest offset of an element.
std::pair<int64_t, int64_t> reach(const Layout& layout) {
  if (product_of(layout.shape) == 0) return {0, -1};
  int64_t lowest = 0, highest = 0;
  for (size_t a = 0; a < layout.shape.size(); ++a) {
    (layout.strides[a] < 0 ? lowest : highest) += layout.strides[a] * (layout.shape[a] - 1);
  }
  return {lowest, highest};
}

// An epilogue that copies each block to its place and counts the elements.
struct Collector {
  static void collect(void* const* buffers, const Block* block) {
    auto& self = *static_cast<Collector*>(buffers[0]);
    ASSERT_LT(block->batch, self.shape[0]);
    ASSERT_LE(block->first_row + block->rows, self.shape[1]);
    ASSERT_LE(block->first_column + block->columns, self.shape[2]);
    const size_t size = item_size(self.result.dtype());
    for (int64_t r = 0; r < block->rows; ++r) {
      const int64_t row = block->batch * self.shape[1] + block->first_row + r;
      std::memcpy(static_cast<std::byte*>(self.result.first()) +
                      (row * self.shape[2] + block->first_column) * size,
                  static_cast<const std::byte*>(block->values) + r * block->row_stride * size,
                  block->columns * size);
    }
    self.count += block->rows * block->columns;
  }

  const Array& result;
  const Numbers& shape;
  std::atomic<int64_t> count = 0;
};

Array reference_result(const Case& test) {
  graph::Graph graph;
  std::vector<graph::Value> inputs;
  std::vector<void*> buffers;
  for (const Array& array : test.operands) {
    inputs.push_back(array.as_input(graph));
    buffers.push_back(array.memory());
  }
  const graph::Value value = test.meaning(inputs);
  graph.outputs = {{value.id}};
  Array result(value.dtype(), dense(to_numbers(value.shape())));
  buffers.push_back(result.first());
  EXPECT_TRUE(reference::evaluate(graph, buffers.data()));
  return result;
}

x86::Code small_code(Isa isa, const Problem& problem) {
  fusion::ProductCall call{problem.op, problem.dtype};
  for (const Layout& operand : problem.operands) {
    call.operands.push_back({{}, 0, to_shape(operand.shape), to_shape(operand.strides)});
  }
  const std::optional<loop::Function> function = small_product(call, isa);
  return function ? x86::generate(*function) : x86::Code();
}

void expect_near(const Array& actual, const Array& expected, double tolerance) {
  tolerance *= expected.dtype() == DType::Float32 ? FLT_EPSILON : DBL_EPSILON;
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double x = actual.get(i), y = expected.get(i);
    if (x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= tolerance) continue;
    FAIL() << "element " << i << " is " << x << ", not " << y << " within " << tolerance;
  }
}

}  // namespace

Numbers to_numbers(std::span<const graph::Size> shape) {
  Numbers numbers(shape.size());
  std::ranges::transform(shape, numbers.begin(), &graph::Size::hint);
  return numbers;
}

graph::ConvOptions to_options(const ConvSteps& steps) {
  return {to_shape(steps.stride), to_shape(steps.padding), to_shape(steps.dilation), steps.groups};
}

std::vector<Isa> isas() {
  const std::optional<Isa> widest = widest_isa();
  if (widest == Isa::Avx512) return {Isa::Avx2, Isa::Avx512};
  return widest ? std::vector{*widest} : std::vector<Isa>{};
}

GuardedBuffer::GuardedBuffer(size_t bytes, size_t alignment) {
  const size_t usable = round_up(bytes, kPage);
  auto* const start = static_cast<std::byte*>(
      mmap(nullptr, usable + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  pages_ = {start, [usable](void* pages) { munmap(pages, usable + kPage); }};
  mprotect(start + usable, kPage, PROT_NONE);
  std::memset(start, 0xff, usable);
  data_ = start + usable - round_up(bytes, alignment);
}

Array::Array(DType dtype, const Layout& layout)
    : dtype_(dtype),
      layout_(layout),
      start_(-reach(layout).first),
      span_(start_ + reach(layout).second + 1),
      memory_(span_ * item_size(dtype)) {}

double Array::get(int64_t i) const {
  const int64_t at = layout_.offset_of(i);
  if (dtype_ == DType::Float32) return static_cast<const float*>(first())[at];
  return static_cast<const double*>(first())[at];
}

void Array::set(int64_t i, double value) {
  const int64_t at = layout_.offset_of(i);
  if (dtype_ == DType::Float32) {
    static_cast<float*>(first())[at] = value;
  } else {
    static_cast<double*>(first())[at] = value;
  }
}

graph::Value Array::as_input(graph::Graph& graph) const {
  if (count() == 0) return input(graph, dtype_, to_shape(layout_.shape));
  return read_strided(input(graph, dtype_, {span_}),
                      {to_shape(layout_.shape), to_shape(layout_.strides), start_});
}

int64_t Random::size_up_to(int64_t limit) {
  return std::exp(std::uniform_real_distribution(0.0, std::log(limit + 1.0))(engine_));
}

Layout Random::layout(const Numbers& shape) {
  std::vector<size_t> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (one_in(2)) std::swap(inner_first[0], inner_first[1]);
  const bool odd = one_in(3);
  if (odd && one_in(2)) std::ranges::shuffle(inner_first, engine_);
  Layout result{shape, Numbers(shape.size())};
  int64_t stride = 1;
  for (const size_t a : inner_first) {
    if (odd && one_in(8)) continue;
    if (odd && one_in(3)) stride += between(1, 3);
    result.strides[a] = odd && one_in(6) ? -stride : stride;
    stride *= shape[a];
  }
  return result;
}

Array Random::normal(DType dtype, const Layout& layout) {
  Array array(dtype, layout);
  std::normal_distribution<double> normal;
  for (int64_t i = 0; i < array.count(); ++i) array.set(i, normal(engine_));
  return array;
}

std::shared_ptr<const Product> Families::product(Isa isa, const Problem& problem) {
  const graph::Symbols::Use use(symbols_);
  std::map<int64_t, int64_t> values;  // By the bits of their symbols.
  const auto sizes = [&](const Numbers& numbers) {
    graph::Shape shape = to_shape(numbers);
    for (graph::Size& size : shape) {
      if (!is_open_()) continue;
      if (values.size() == pool_.size()) pool_.push_back(symbols_->add_entry(7, -kMost, kMost));
      const int64_t value = std::exchange(size, pool_[values.size()]).hint();
      values[size.bits()] = value;
    }
    return shape;
  };
  const auto tensor = [&](const Layout& layout) {
    return fusion::Tensor{{}, 0, sizes(layout.shape), sizes(layout.strides)};
  };
  fusion::ProductCall call{problem.op,        problem.dtype,           {}, tensor(problem.result),
                           problem.attention, to_options(problem.conv)};
  for (const Layout& operand : problem.operands) call.operands.push_back(tensor(operand));
  const ProductFamily& family =
      families_.try_emplace({isa, product_key(call)}, call, isa).first->second;
  EXPECT_TRUE(symbols_->assumptions().empty());
  Numbers wanted;
  for (const graph::Size size : family.sizes()) wanted.push_back(values.at(size.bits()));
  return family.at(wanted.data());
}

size_t Families::kernel_count() const {
  size_t count = 0;
  for (const auto& [key, family] : families_) count += family.kernel_count();
  return count;
}

void run(const Product& product, const std::vector<const void*>& operands, void* result,
         const Epilogue& epilogue, int workers) {
  const GuardedBuffer shared(product.shared_bytes(), 64);
  const auto work = [&](int index) {
    const GuardedBuffer own(product.own_bytes(), 64);
    product.run(operands.data(), result, epilogue, {index, workers, shared.data(), own.data()});
  };
  if (product.starts_threads()) return work(0);
  if (workers == 1 || product.shared_bytes() == 0) {
    // Workers that share nothing never wait for each other, and a region is slow on a busy machine.
    for (int index = workers; index-- > 0;) work(index);
    return;
  }
#pragma omp parallel num_threads(workers)
  work(omp_get_thread_num());
}

void expect_matches_reference(const Case& test, Families* families, int most_workers) {
  std::string operands;
  for (const Array& array : test.operands) {
    operands += graph::print_type(array.dtype(), to_shape(array.layout().shape)) + " strides " +
                testing::PrintToString(array.layout().strides) + " ";
  }
  const Array expected = reference_result(test);
  Layout layout = expected.layout();
  if (!test.result_strides.empty()) layout.strides = test.result_strides;
  Problem problem = test.problem;
  problem.result = layout;
  std::vector<const void*> pointers;
  for (const Array& array : test.operands) {
    problem.operands.push_back(array.layout());
    pointers.push_back(array.first());
  }
  for (const Isa isa : isas()) {
    const std::shared_ptr<const Product> product =
        families != nullptr ? families->product(isa, problem) : make_product(isa, problem);
    if (const x86::Code code = families == nullptr ? small_code(isa, problem) : x86::Code()) {
      SCOPED_TRACE(operands + std::string(name(isa)) + " as one function");
      const Array stored(expected.dtype(), layout);
      code.as<void(const void*, const void*, void*)>()(pointers[0], pointers[1], stored.first());
      expect_near(stored, expected, test.tolerance);
    }
    for (int workers = 1; workers <= most_workers; ++workers) {
      SCOPED_TRACE(operands + std::string(name(isa)) + " workers " + std::to_string(workers));
      const Array stored(expected.dtype(), layout);
      run(*product, pointers, stored.first(), {}, workers);
      expect_near(stored, expected, test.tolerance);
      if (test.epilogue_shape.empty()) continue;

      const Array collected(expected.dtype(), layout);
      Collector collector{collected, test.epilogue_shape};
      void* const buffers[] = {&collector};
      run(*product, pointers, nullptr, {Collector::collect, buffers}, workers);
      EXPECT_EQ(collector.count, expected.count());
      expect_near(collected, expected, test.tolerance);
    }
  }
}

}  // namespace dy2st::kernels::cpu
