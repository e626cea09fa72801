#include "kernels/cpu/products/onednn.h"

#ifdef DY2ST_ONEDNN

#include <omp.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

using dnnl::memory;

constexpr auto kFloat = memory::data_type::f32, kBFloat16 = memory::data_type::bf16;

const dnnl::engine& engine() {
  static const dnnl::engine cpu = [] {
    // oneDNN takes a cap only before its first use.
    if (widest_isa() != Isa::Avx512) dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

// oneDNN asks OpenMP how many threads to plan for and to start. With one, it opens no region.
class ScopedThreadCount {
 public:
  explicit ScopedThreadCount(int count) { omp_set_num_threads(count); }
  ScopedThreadCount(const ScopedThreadCount&) = delete;
  ~ScopedThreadCount() { omp_set_num_threads(saved_); }

 private:
  int saved_ = omp_get_max_threads();
};

struct Layouts {
  memory::desc input, weight, result;
};

memory::desc row_major(const Numbers& shape, memory::data_type type = kFloat) {
  return {shape, type, dense_strides(shape)};
}

// Channels in blocks of one vector. Left to choose, oneDNN puts them last, and its kernel for that
// keeps one running sum for a whole filter, which has up to seven times eager's error.
memory::desc blocked(Isa isa, const memory::desc& like) {
  using enum memory::format_tag;
  const std::array tags = isa == Isa::Avx512 ? std::array{nCw16c, nChw16c, nCdhw16c}
                                             : std::array{nCw8c, nChw8c, nCdhw8c};
  return {like.get_dims(), kFloat, tags.at(like.get_ndims() - 3)};
}

// Without this a primitive owns its scratch memory, and two threads could not run it at once.
dnnl::primitive_attr with_own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

struct Step {
  explicit Step(const dnnl::primitive_desc& plan)
      : primitive(plan), scratch(plan.scratchpad_desc()) {}
  Step(const memory::desc& from, const memory::desc& to) {
    const dnnl::reorder::primitive_desc plan(engine(), from, engine(), to, with_own_scratch());
    primitive = dnnl::reorder(plan);
    scratch = plan.scratchpad_desc();
  }

  void run(const dnnl::stream& stream, std::unordered_map<int, memory> arguments) const {
    arguments.emplace(DNNL_ARG_SCRATCHPAD, memory(scratch, engine()));
    primitive.execute(stream, arguments);
  }

  dnnl::primitive primitive;
  memory::desc scratch;
};

struct Task {
  Layouts ours, wanted;
  std::function<dnnl::primitive_desc(const Layouts&)> describe;
  int64_t rows;  // Of the result, counted through the whole batch.
  Gemm gemm;     // Only to hand those to the epilogue.
};

class OneDnnProduct final : public Product {
 public:
  explicit OneDnnProduct(Task task) : task_(std::move(task)) {
    const dnnl::primitive_desc plan = task_.describe(task_.wanted);
    const std::string_view method = plan.impl_info_str();
    if (!method.starts_with("jit") && !method.starts_with("brg")) {
      throw dnnl::error(dnnl_unimplemented, "oneDNN has only its slow general code for this");
    }
    theirs_ = {plan.src_desc(0), plan.weights_desc(0), plan.dst_desc(0)};
    steps_for(omp_get_max_threads());
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    const ScopedThreadCount threads(worker.count);
    const Steps& steps = steps_for(worker.count);
    const Layouts& ours = task_.ours;
    dnnl::stream stream(engine());
    std::byte* next = worker.shared;
    const auto in_scratch = [&](const memory::desc& layout) {
      return memory(layout, engine(), std::exchange(next, next + room_for(layout)));
    };
    const auto reordered = [&](const std::optional<Step>& step, const memory::desc& from,
                               const memory::desc& to, const void* data) {
      memory given(from, engine(), const_cast<void*>(data));
      if (!step) return given;
      memory copy = in_scratch(to);
      step->run(stream, {{DNNL_ARG_FROM, given}, {DNNL_ARG_TO, copy}});
      return copy;
    };
    const memory input = reordered(steps.input, ours.input, theirs_.input, operands[0]);
    const memory weight = reordered(steps.weight, ours.weight, theirs_.weight, operands[1]);
    const memory whole = epilogue.function != nullptr ? in_scratch(ours.result)
                                                      : memory(ours.result, engine(), result);
    const memory sums = steps.result ? in_scratch(theirs_.result) : whole;
    steps.multiply.run(stream,
                       {{DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, weight}, {DNNL_ARG_DST, sums}});
    if (steps.result) steps.result->run(stream, {{DNNL_ARG_FROM, sums}, {DNNL_ARG_TO, whole}});
    stream.wait();
    if (epilogue.function == nullptr) return;
    const auto* const values = static_cast<const std::byte*>(whole.get_data_handle());
    const int64_t row_length = product_of(ours.result.get_dims()) / task_.rows;
#pragma omp parallel num_threads(worker.count)
    {
      const Range mine = share(task_.rows, {omp_get_thread_num(), omp_get_num_threads()});
      task_.gemm.finish(epilogue, values + mine.begin * row_length * sizeof(float), row_length,
                        mine, {0, row_length});
    }
  }

  size_t shared_bytes() const override {
    size_t bytes = room_for(task_.ours.result);
    for (const auto part : {&Layouts::input, &Layouts::weight, &Layouts::result}) {
      if (task_.ours.*part != theirs_.*part) bytes += room_for(theirs_.*part);
    }
    return bytes;
  }
  size_t own_bytes() const override { return 0; }
  bool starts_threads() const override { return true; }

 private:
  struct Steps {
    std::optional<Step> input, weight, result;
    Step multiply;
  };

  static size_t room_for(const memory::desc& layout) {
    return round_up(layout.get_size(), kCacheLine);
  }

  static std::optional<Step> reorder(const memory::desc& from, const memory::desc& to) {
    return from == to ? std::nullopt : std::optional(Step(from, to));
  }

  // A primitive always starts as many threads as it was made for.
  const Steps& steps_for(int threads) const {
    const std::lock_guard lock(mutex_);
    if (const auto found = steps_.find(threads); found != steps_.end()) return found->second;
    const Layouts& ours = task_.ours;
    Steps steps{reorder(ours.input, theirs_.input), reorder(ours.weight, theirs_.weight),
                reorder(theirs_.result, ours.result), Step(task_.describe(theirs_))};
    return steps_.emplace(threads, std::move(steps)).first->second;
  }

  Task task_;
  Layouts theirs_;
  mutable std::mutex mutex_;
  mutable std::map<int, Steps> steps_;
};

// Elsewhere oneDNN would widen them, as our own kernels do.
bool multiplies_bfloat16(Isa isa) { return isa == Isa::Avx512 && has_bfloat16_products(); }

// The stride of an axis of one element may be anything.
memory::desc strided(const Layout& layout, memory::data_type type) {
  Numbers strides = layout.strides;
  for (size_t a = strides.size(); a-- > 0;) {
    if (layout.shape[a] != 1) continue;
    strides[a] = a + 1 < strides.size() ? strides[a + 1] * layout.shape[a + 1] : 1;
  }
  if (std::ranges::min(strides) <= 0)
    throw dnnl::error(dnnl_unimplemented, "an operand is broadcast or reversed");
  return {layout.shape, type, strides};
}

memory::desc any_layout(const memory::desc& like, memory::data_type type) {
  return {like.get_dims(), type, memory::format_tag::any};
}

}  // namespace

std::unique_ptr<Product> make_onednn_conv(Isa isa, const Layout& input, const Layout& weight,
                                          const Numbers& result, const ConvSteps& options,
                                          bool in_bfloat16) try {
  if (in_bfloat16 && !multiplies_bfloat16(isa)) return nullptr;
  Layout filters = weight;
  if (options.groups > 1) {
    filters.shape[0] /= options.groups;
    filters.strides.insert(filters.strides.begin(), filters.shape[0] * filters.strides[0]);
    filters.shape.insert(filters.shape.begin(), options.groups);
  }
  const Layouts ours{strided(input, kFloat), strided(filters, kFloat), row_major(result)};
  const Layouts wanted =
      in_bfloat16 ? Layouts{any_layout(ours.input, kBFloat16), any_layout(ours.weight, kBFloat16),
                            any_layout(ours.result, kFloat)}
                  : Layouts{blocked(isa, ours.input), any_layout(ours.weight, kFloat),
                            blocked(isa, ours.result)};
  Numbers gaps = options.dilation;
  for (int64_t& gap : gaps) --gap;
  const auto describe = [=](const Layouts& layouts) -> dnnl::primitive_desc {
    return dnnl::convolution_forward::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        layouts.input, layouts.weight, layouts.result, options.stride, gaps, options.padding,
        options.padding, with_own_scratch());
  };
  const Gemm as_rows{{isa, graph::DType::Float32}, {}, {}, result[1]};
  return std::make_unique<OneDnnProduct>(
      Task{ours, wanted, describe, result[0] * result[1], as_rows});
} catch (const dnnl::error&) {
  return nullptr;
}

std::unique_ptr<Product> make_onednn_bfloat16_gemm(const Gemm& gemm) try {
  if (!multiplies_bfloat16(gemm.format.isa)) return nullptr;
  const auto matrix = [](const Matrices& x, memory::data_type type) {
    return strided({{x.rows, x.columns}, {x.strides.row, x.strides.column}}, type);
  };
  const int64_t rows = gemm.a.rows, columns = gemm.b.columns;
  const Layouts ours{matrix(gemm.a, kFloat),
                     matrix(gemm.b, gemm.format.widens_b() ? kBFloat16 : kFloat),
                     row_major({rows, columns})};
  const Layouts wanted{row_major(ours.input.get_dims(), kBFloat16), matrix(gemm.b, kBFloat16),
                       ours.result};
  const auto describe = [](const Layouts& layouts) -> dnnl::primitive_desc {
    return dnnl::matmul::primitive_desc(engine(), layouts.input, layouts.weight, layouts.result,
                                        with_own_scratch());
  };
  return std::make_unique<OneDnnProduct>(Task{ours, wanted, describe, rows, gemm});
} catch (const dnnl::error&) {
  return nullptr;
}

}  // namespace dy2st::kernels::cpu

#else

namespace dy2st::kernels::cpu {

std::unique_ptr<Product> make_onednn_conv(Isa, const Layout&, const Layout&, const Numbers&,
                                          const ConvSteps&, bool) {
  return nullptr;
}
std::unique_ptr<Product> make_onednn_bfloat16_gemm(const Gemm&) { return nullptr; }

}  // namespace dy2st::kernels::cpu

#endif
