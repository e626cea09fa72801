// A convolution's gradient for its input. Along each axis, the positions that are a stride apart
// form a phase, and met the same taps. So a phase is a convolution of the result's gradient, with
// stride 1, by those taps in reverse. No work is spent on the zeros between strides.
#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <utility>

#include "kernels/cpu/products/kernel.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kChannelsCopiedTogether = 16;  // A line of each row, if they have one tap.

// Phases of one axis that differ only in their weights, and so are filters of one convolution.
struct AxisPhases {
  int64_t taps, padding, count;
  Numbers firsts;  // The first position of each.
  std::vector<Numbers> kernels;
};

std::vector<AxisPhases> phases_of(int64_t size, int64_t taps, const ConvSteps& options, size_t a) {
  const int64_t stride = options.stride[a];
  std::vector<AxisPhases> all;
  for (int64_t first = 0; first < std::min(stride, size); ++first) {
    const auto output = [&](int64_t tap) {
      return first + options.padding[a] - tap * options.dilation[a];
    };
    Numbers kernel;
    for (int64_t tap = taps; tap-- > 0;) {
      if (output(tap) % stride == 0) kernel.push_back(tap);
    }
    if (kernel.empty()) continue;
    const AxisPhases shape{std::ssize(kernel), -output(kernel[0]) / stride,
                           ceil_div(size - first, stride)};
    const auto key = [](const AxisPhases& p) { return std::tuple(p.taps, p.padding, p.count); };
    auto same = std::ranges::find(all, key(shape), key);
    if (same == all.end()) same = all.insert(same, shape);
    same->firsts.push_back(first);
    same->kernels.push_back(std::move(kernel));
  }
  return all;
}

// The same for all axes. Each channel of the input has a filter for each phase.
struct Phases {
  Phases with(const AxisPhases& axis, int64_t result_stride, int64_t weight_stride) const {
    Phases all{steps, kernel, counts, {}, {}};
    all.steps.padding.push_back(axis.padding);
    all.kernel.push_back(axis.taps);
    all.counts.push_back(axis.count);
    for (size_t p = 0; p < firsts.size(); ++p) {
      for (size_t i = 0; i < axis.firsts.size(); ++i) {
        all.firsts.push_back(firsts[p] + axis.firsts[i] * result_stride);
        Numbers& offsets = all.taps.emplace_back();
        for (const int64_t outer : taps[p]) {
          for (const int64_t tap : axis.kernels[i]) offsets.push_back(outer + tap * weight_stride);
        }
      }
    }
    return all;
  }

  ConvSteps steps;
  Numbers kernel, counts;
  Numbers firsts = {0};               // For each phase, where it starts in a plane of the result,
  std::vector<Numbers> taps = {{0}};  // and where its taps are in the weight.
  std::shared_ptr<const Product> conv;
  int64_t filters_offset = 0;  // In the shared floats.
};

class ConvInputs final : public Product {
 public:
  ConvInputs(Isa isa, const Layout& g, const Layout& weight, const Numbers& result,
             const ConvSteps& options)
      : weight_(weight),
        images_(result[0]),
        channels_(result[1]),
        positions_(product_of(std::span(result).subspan(2))),
        depth_(weight.shape[0] / options.groups),
        is_strided_(product_of(options.stride) > 1) {
    const size_t rank = options.stride.size();
    const Numbers result_strides = dense_strides(result);
    ConvSteps plain{Numbers(rank, 1), {}, {}, options.groups};
    for (size_t a = 0; a < rank; ++a) {
      const int64_t dilation = options.dilation[a];
      plain.dilation.push_back(dilation / std::gcd(dilation, options.stride[a]));
      steps_.push_back(options.stride[a] * result_strides[2 + a]);
    }
    all_ = {{plain}};
    for (size_t a = 0; a < rank; ++a) {
      const std::vector<Phases> outer = std::exchange(all_, {});
      for (const AxisPhases& axis : phases_of(result[2 + a], weight.shape[2 + a], options, a)) {
        for (const Phases& phases : outer) {
          all_.push_back(phases.with(axis, result_strides[2 + a], weight.strides[2 + a]));
        }
      }
    }
    for (Phases& phases : all_) add_conv(isa, g, phases);
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    auto* const shared = reinterpret_cast<float*>(worker.shared);
    float* const whole = result != nullptr ? static_cast<float*>(result) : shared + filter_floats_;
    const Range planes = share(images_ * channels_, worker);
    if (positions_met_ < positions_) {
      std::fill(whole + planes.begin * positions_, whole + planes.end * positions_, 0.0F);
    }
    for (const Phases& phases : all_) {
      copy_filters(phases, static_cast<const float*>(operands[1]), shared, worker);
    }
    worker.barrier();
    for (const Phases& phases : all_) {
      const void* const inner[] = {operands[0], shared + phases.filters_offset};
      if (!is_strided_) return phases.conv->run(inner, result, epilogue, worker);
      Target target{*this, phases, whole};
      void* const buffers[] = {&target};
      phases.conv->run(inner, nullptr, {interleave, buffers}, worker);
    }
    if (result != nullptr) return;
    worker.barrier();
    for (int64_t plane = planes.begin; plane < planes.end;) {
      const int64_t row = plane % channels_, rows = std::min(channels_ - row, planes.end - plane);
      const Block block{
          whole + plane * positions_, positions_, plane / channels_, row, rows, 0, positions_};
      epilogue.function(epilogue.buffers, &block);
      plane += rows;
    }
  }

  size_t shared_bytes() const override {
    return (filter_floats_ + (is_strided_ ? images_ * channels_ * positions_ : 0)) * sizeof(float);
  }
  size_t own_bytes() const override { return own_bytes_; }

 private:
  struct Target {
    const ConvInputs& self;
    const Phases& phases;
    float* values;
  };

  void add_conv(Isa isa, const Layout& g, Phases& phases) {
    ConvSteps& steps = phases.steps;
    for (size_t a = 0; a < phases.counts.size(); ++a) {
      const int64_t reach = steps.dilation[a] * (phases.kernel[a] - 1);
      steps.overhang.push_back(phases.counts[a] - (g.shape[2 + a] + 2 * steps.padding[a] - reach));
    }
    Numbers filters = {channels_ * std::ssize(phases.firsts), depth_};
    filters.insert(filters.end(), phases.kernel.begin(), phases.kernel.end());
    phases.conv = make_conv(isa, g, dense(filters), steps);
    phases.filters_offset = filter_floats_;
    filter_floats_ += in_whole_lines(product_of(filters));
    own_bytes_ = std::max(own_bytes_, phases.conv->own_bytes());
    positions_met_ += std::ssize(phases.firsts) * product_of(phases.counts);
  }

  void copy_filters(const Phases& phases, const float* weight, float* shared,
                    const Worker& worker) const {
    const int64_t group_size = weight_.shape[1], taps = product_of(phases.kernel);
    const int64_t count = std::ssize(phases.taps), filter = depth_ * taps;
    const int64_t row_stride = weight_.strides[0], channel_stride = weight_.strides[1];
    const Range mine = share(channels_, worker);
    for (int64_t first = mine.begin, size = 0; first < mine.end; first += size) {
      const int64_t within = first % group_size;
      size = std::min({kChannelsCopiedTogether, mine.end - first, group_size - within});
      const float* from =
          weight + first / group_size * depth_ * row_stride + within * channel_stride;
      float* to = shared + phases.filters_offset + first * count * filter;
      for (int64_t row = 0; row < depth_; ++row, from += row_stride, to += taps) {
        for (int64_t p = 0; p < count; ++p) {
          const int64_t* const offsets = phases.taps[p].data();
          for (int64_t c = 0; c < size; ++c) {
            float* const copy = to + (c * count + p) * filter;
            for (int64_t t = 0; t < taps; ++t) copy[t] = from[c * channel_stride + offsets[t]];
          }
        }
      }
    }
  }

  static void interleave(void* const* buffers, const Block* block) {
    const auto& [self, phases, values] = *static_cast<const Target*>(buffers[0]);
    const int64_t count = std::ssize(phases.firsts), width = phases.counts.back();
    const int64_t step = self.steps_.back();
    const int64_t first_channel = block->batch * self.channels_ + block->first_row / count;
    const int64_t first_phase = block->first_row % count;
    for (int64_t done = 0, length = 0; done < block->columns; done += length) {
      int64_t column = block->first_column + done;
      length = std::min(block->columns - done, width - column % width);
      float* plane = values + first_channel * self.positions_;
      for (size_t a = phases.counts.size(); a-- > 0; column /= phases.counts[a]) {
        plane += column % phases.counts[a] * self.steps_[a];
      }
      const float* from = static_cast<const float*>(block->values) + done;
      for (int64_t row = 0, p = first_phase; row < block->rows; ++row, from += block->row_stride) {
        float* const to = plane + phases.firsts[p];
        for (int64_t i = 0; i < length; ++i) to[i * step] = from[i];
        if (++p < count) continue;
        p = 0;
        plane += self.positions_;
      }
    }
  }

  Layout weight_;
  int64_t images_, channels_, positions_, depth_;
  bool is_strided_;
  Numbers steps_;  // In the result, between the positions of a phase.
  std::vector<Phases> all_;
  int64_t filter_floats_ = 0, positions_met_ = 0;
  size_t own_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Product> make_conv_inputs(Isa isa, const Layout& g, const Layout& weight,
                                          const Numbers& result, const ConvSteps& options) {
  return std::make_unique<ConvInputs>(isa, g, weight, result, options);
}

}  // namespace dy2st::kernels::cpu
