#include "kernels/cpu/products/onednn_conv.h"

#ifdef DY2ST_ONEDNN

#include <omp.h>

#include <array>
#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

#include "kernels/cpu/products/kernel.h"

namespace dy2st::kernels::cpu {
namespace {

using dnnl::memory;

constexpr auto kFloat = memory::data_type::f32;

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

memory::desc row_major(const Numbers& shape) { return {shape, kFloat, dense_strides(shape)}; }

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

class OneDnnConv final : public Product {
 public:
  OneDnnConv(Isa isa, Layouts ours, ConvSteps options)
      : ours_(std::move(ours)), options_(std::move(options)) {
    for (int64_t& dilation : options_.dilation) --dilation;  // oneDNN counts the gaps.
    const memory::desc any_weight(ours_.weight.get_dims(), kFloat, memory::format_tag::any);
    const auto plan = describe({blocked(isa, ours_.input), any_weight, blocked(isa, ours_.result)});
    if (!std::string_view(plan.impl_info_str()).starts_with("jit")) {
      throw dnnl::error(dnnl_unimplemented, "oneDNN has only its slow general code for this");
    }
    theirs_ = {plan.src_desc(), plan.weights_desc(), plan.dst_desc()};
    steps_for(omp_get_max_threads());
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    const ScopedThreadCount threads(worker.count);
    const Steps& steps = steps_for(worker.count);
    std::byte* next = worker.shared;
    const auto in_scratch = [&](const memory::desc& layout) {
      return memory(layout, engine(), std::exchange(next, next + room_for(layout)));
    };
    const auto given = [](const memory::desc& layout, const void* data) {
      return memory(layout, engine(), const_cast<void*>(data));
    };
    const memory input = in_scratch(theirs_.input), weight = in_scratch(theirs_.weight);
    const memory sums = in_scratch(theirs_.result);
    if (epilogue.function != nullptr) result = next;

    dnnl::stream stream(engine());
    steps.input.run(stream,
                    {{DNNL_ARG_FROM, given(ours_.input, operands[0])}, {DNNL_ARG_TO, input}});
    steps.weight.run(stream,
                     {{DNNL_ARG_FROM, given(ours_.weight, operands[1])}, {DNNL_ARG_TO, weight}});
    steps.convolve.run(stream,
                       {{DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, weight}, {DNNL_ARG_DST, sums}});
    steps.result.run(stream, {{DNNL_ARG_FROM, sums}, {DNNL_ARG_TO, given(ours_.result, result)}});
    stream.wait();
    if (epilogue.function != nullptr) finish(epilogue, static_cast<float*>(result), worker.count);
  }

  size_t shared_bytes() const override {
    return room_for(theirs_.input) + room_for(theirs_.weight) + room_for(theirs_.result) +
           room_for(ours_.result);
  }
  size_t own_bytes() const override { return 0; }
  bool starts_threads() const override { return true; }

 private:
  struct Steps {
    Step input, weight, convolve, result;
  };

  static size_t room_for(const memory::desc& layout) {
    return round_up(layout.get_size(), kCacheLine);
  }

  dnnl::convolution_forward::primitive_desc describe(const Layouts& layouts) const {
    return {engine(),
            dnnl::prop_kind::forward_inference,
            dnnl::algorithm::convolution_direct,
            layouts.input,
            layouts.weight,
            layouts.result,
            options_.stride,
            options_.dilation,
            options_.padding,
            options_.padding,
            with_own_scratch()};
  }

  // A primitive always starts as many threads as it was made for.
  const Steps& steps_for(int threads) const {
    const std::lock_guard lock(mutex_);
    if (const auto found = steps_.find(threads); found != steps_.end()) return found->second;
    Steps steps{{ours_.input, theirs_.input},
                {ours_.weight, theirs_.weight},
                Step(describe(theirs_)),
                {theirs_.result, ours_.result}};
    return steps_.emplace(threads, std::move(steps)).first->second;
  }

  void finish(const Epilogue& epilogue, const float* values, int threads) const {
    const Numbers shape = ours_.result.get_dims();
    const int64_t positions = product_of(std::span(shape).subspan(2));
#pragma omp parallel for num_threads(threads)
    for (int64_t image = 0; image < shape[0]; ++image) {
      const Block block{
          values + image * shape[1] * positions, positions, image, 0, shape[1], 0, positions};
      epilogue.function(epilogue.buffers, &block);
    }
  }

  Layouts ours_, theirs_;
  ConvSteps options_;
  mutable std::mutex mutex_;
  mutable std::map<int, Steps> steps_;
};

}  // namespace

std::unique_ptr<Product> make_onednn_conv(Isa isa, const Numbers& input, const Numbers& weight,
                                          const Numbers& result, const ConvSteps& options) {
  Numbers filters = weight;
  if (options.groups > 1) {
    filters[0] /= options.groups;
    filters.insert(filters.begin(), options.groups);
  }
  try {
    return std::make_unique<OneDnnConv>(
        isa, Layouts{row_major(input), row_major(filters), row_major(result)}, options);
  } catch (const dnnl::error&) {
    return nullptr;
  }
}

}  // namespace dy2st::kernels::cpu

#else

namespace dy2st::kernels::cpu {

std::unique_ptr<Product> make_onednn_conv(Isa, const Numbers&, const Numbers&, const Numbers&,
                                          const ConvSteps&) {
  return nullptr;
}

}  // namespace dy2st::kernels::cpu

#endif
