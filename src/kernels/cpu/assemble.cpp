#include "kernels/cpu/assemble.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "graph/log.h"
#include "kernels/cpu/adapt.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/cpu_plan.h"
#include "kernels/cpu/emit.h"
#include "kernels/cpu/schedule.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

// Opening a region has to be repaid by this much work that threads can share.
constexpr double kCyclesPerRegion = 20000;
constexpr double kShortPlanCycles = 50000;
constexpr double kMultiplyAddsPerCycle = 16, kWeightsPerCycle = 8;
constexpr double kMostThreads = 1024;

double product_cycles(const ProductCall& call) {
  const Shape& second = call.operands[1].shape;
  const auto results = static_cast<double>(graph::element_count(call.result.shape).hint());
  Size depth = call.operands[0].shape.back();
  if (call.op == Op::Conv) depth = graph::element_count(second) / second[0];
  if (call.op == Op::Attention) depth = 4 * second[second.size() - 2];  // With the softmax.
  return results * static_cast<double>(depth.hint()) / kMultiplyAddsPerCycle +
         static_cast<double>(graph::element_count(second).hint()) / kWeightsPerCycle;
}

// Equal for calls that one Product can serve.
std::vector<int64_t> product_key(const ProductCall& call) {
  std::vector<int64_t> key = {static_cast<int64_t>(call.op), static_cast<int64_t>(call.dtype),
                              call.conv.groups.bits(), std::bit_cast<int64_t>(call.attention.scale),
                              call.attention.causal};
  const auto append = [&](const Shape& list) {
    key.push_back(std::ssize(list));
    for (const Size size : list) key.push_back(size.bits());
  };
  for (const Tensor& operand : call.operands) {
    append(operand.shape);
    append(operand.strides);
  }
  for (const Shape* list :
       {&call.result.strides, &call.conv.stride, &call.conv.padding, &call.conv.dilation}) {
    append(*list);
  }
  return key;
}

std::unique_ptr<Product> make_product(const ProductCall& call, Isa isa) {
  std::vector<Strided> operands;
  operands.reserve(call.operands.size());
  for (const Tensor& operand : call.operands) operands.push_back({operand.shape, operand.strides});
  if (call.op == Op::MatMul) return make_matmul(isa, call.dtype, operands[0], operands[1]);
  if (call.op == Op::Conv) return make_conv(isa, operands[0], operands[1], call.conv);
  return make_attention(isa, call.dtype, operands, {call.result.shape, call.result.strides},
                        call.attention);
}

// Moves the offset of each slot's first access out of the kernel, so that kernels which work on
// different slices are equal. Returns those offsets.
Shape take_offsets(Kernel& kernel) {
  std::vector<std::optional<Size>> first(kernel.buffers.size());
  const auto rebase = [&](int slot, Affine& address) {
    if (!first[slot]) first[slot] = address.offset;
    address.offset -= *first[slot];
  };
  for (Term& term : kernel.terms) {
    if (term.form == Form::Load) rebase(term.slot, term.address);
  }
  for (Store& store : kernel.stores) rebase(store.slot, store.address);
  Shape offsets;
  for (const std::optional<Size>& offset : first) offsets.push_back(offset.value_or(0));
  return offsets;
}

void append_element(std::vector<std::byte>& bytes, DType dtype, int64_t bits) {
  if (dtype == DType::Float32) {
    bits = std::bit_cast<int32_t>(static_cast<float>(std::bit_cast<double>(bits)));
  }
  const auto all = std::bit_cast<std::array<std::byte, sizeof bits>>(bits);
  bytes.insert(bytes.end(), all.begin(), all.begin() + item_size(dtype));
}

class Assembler {
 public:
  Assembler(Program program, Isa isa)
      : program_(std::move(program)), isa_(isa), machine_(x86::machine(isa)) {}

  std::unique_ptr<Plan> run() && {
    adapt_to_vectors(program_, machine_);
    if (graph::is_logged("loops")) graph::log("loops", print(program_));
    find_last_uses();
    for (size_t s = 0; s < program_.steps.size(); ++s) add_step(s);
    close_phase();
    parts_.arena_bytes = layout_.size();
    parts_.is_quick = cycles_ < kShortPlanCycles;
    return std::make_unique<CpuPlan>(std::move(parts_));
  }

 private:
  struct Compiled {
    x86::Code code;
    Shape task_counts;
    double cycles;
  };

  static std::vector<BufferId> buffers_used(const Step& step) {
    std::vector<BufferId> buffers = buffers_read(step);
    std::ranges::copy(buffers_written(step), std::back_inserter(buffers));
    return buffers;
  }

  void find_last_uses() {
    last_uses_.resize(program_.buffers.size());
    locations_.resize(program_.buffers.size());
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      for (const BufferId buffer : buffers_used(program_.steps[s])) last_uses_[buffer] = s;
    }
  }

  size_t bytes_of(BufferId id) const {
    return program_.buffers[id].count.pin() * item_size(program_.buffers[id].dtype);
  }

  Location allocate(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.argument >= 0) return {buffer.argument, 0};
    if (buffer.kind == Buffer::Kind::Temporary) {
      return {Location::kArena, static_cast<ptrdiff_t>(layout_.take(bytes_of(id)))};
    }
    parts_.literals.resize(aligned(parts_.literals.size()));
    const Location start{Location::kLiterals, std::ssize(parts_.literals)};
    for (const int64_t bits : buffer.bits) append_element(parts_.literals, buffer.dtype, bits);
    return start;
  }

  Location locate(BufferId id, Size element) {
    if (!locations_[id]) locations_[id] = allocate(id);
    const auto size = static_cast<Size>(item_size(program_.buffers[id].dtype));
    return {locations_[id]->base, locations_[id]->offset + (element * size).pin()};
  }

  void release_dead_buffers(size_t s) {
    for (const BufferId id : buffers_used(program_.steps[s])) {
      if (last_uses_[id] != s || !locations_[id]) continue;
      if (locations_[id]->base == Location::kArena) {
        layout_.release(locations_[id]->offset, bytes_of(id));
      }
      locations_[id].reset();
    }
  }

  const Compiled& compile(Kernel kernel) {
    std::ranges::fill(kernel.buffers, 0);
    const auto [entry, is_new] = kernels_.try_emplace(std::move(kernel));
    if (is_new) {
      const Schedule chosen = schedule(entry->first, machine_);
      const Emitted emitted = emit(entry->first, chosen, machine_);
      if (graph::is_logged("loops")) graph::log("loops", print(emitted.function));
      need_scratch(Size(emitted.scratch_bytes).pin());
      entry->second = {x86::generate(emitted.function), chosen.task_counts, chosen.cycles};
    }
    return entry->second;
  }

  void need_scratch(size_t bytes) {
    parts_.scratch_bytes = std::max(parts_.scratch_bytes, aligned(bytes));
  }

  // Both return their cycles.
  double add_kernel(Stage& stage, Kernel kernel) {
    if (kernel.buffers.size() > Stage::kMostSlots) {
      throw graph::InternalError("a kernel has too many buffers");
    }
    const Shape offsets = take_offsets(kernel);
    for (int slot = 0; slot < std::ssize(offsets); ++slot) {
      stage.slots.push_back(slot == kernel.product_slot
                                ? Location{Location::kArena, 0}
                                : locate(kernel.buffers[slot], offsets[slot]));
    }
    const Compiled& compiled = compile(std::move(kernel));
    stage.code = compiled.code;
    for (const Size count : compiled.task_counts) stage.task_counts.push_back(count.pin());
    return compiled.cycles;
  }

  double add_product(Stage& stage, const ProductCall& call) {
    std::shared_ptr<const Product>& product = products_[product_key(call)];
    if (!product) product = make_product(call, isa_);
    stage.product = product;
    for (const Tensor& operand : call.operands) {
      stage.operands.push_back(locate(operand.buffer, operand.offset));
    }
    if (!stage.code) stage.result = locate(call.result.buffer, 0);
    need_scratch(product->own_bytes());
    if (product->shared_bytes() > 0) {
      stage.shared_offset = layout_.take(product->shared_bytes());
      layout_.release(stage.shared_offset, product->shared_bytes());
    }
    return product_cycles(call);
  }

  void add_step(size_t s) {
    const Step& step = program_.steps[s];
    parts_.description.push_back(summarize(step));
    if (step.checkpoint) {
      close_phase();
      phase_.flag = locate(step.checkpoint->flag, 0);
      for (const Kernel& kernel : step.checkpoint->undo) {
        add_kernel(phase_.stages.emplace_back(), kernel);
      }
      close_phase();
    } else {
      Stage stage{};
      double cycles = step.kernel ? add_kernel(stage, *step.kernel) : 0;
      if (step.product) cycles += add_product(stage, *step.product);
      add_stage(std::move(stage), cycles);
    }
    release_dead_buffers(s);
  }

  void add_stage(Stage stage, double cycles) {
    const double tasks = stage.product
                             ? kMostThreads
                             : std::reduce(stage.task_counts.begin(), stage.task_counts.end(), 1.0,
                                           std::multiplies<>());
    stage.most_threads =
        static_cast<int>(std::clamp(cycles / kCyclesPerThread, 1.0, std::min(tasks, kMostThreads)));
    const bool starts_threads = stage.product && stage.product->starts_threads();
    if (starts_threads) close_phase();
    cycles_ += cycles;
    if (stage.most_threads > 1) shared_cycles_ += cycles;
    phase_.starts_threads = starts_threads;
    phase_.stages.push_back(std::move(stage));
    if (starts_threads) close_phase();
  }

  void close_phase() {
    phase_.is_threaded = std::exchange(shared_cycles_, 0) >= kCyclesPerRegion;
    if (!phase_.stages.empty() || phase_.flag) parts_.phases.push_back(std::exchange(phase_, {}));
  }

  Program program_;
  const Isa isa_;
  const loop::Machine machine_;
  CpuPlan::Parts parts_;
  double cycles_ = 0;

  Phase phase_;               // The one being filled,
  double shared_cycles_ = 0;  // and how much of it threads can share.

  ArenaLayout layout_;
  std::vector<size_t> last_uses_;  // By buffer, as are the locations.
  std::vector<std::optional<Location>> locations_;

  std::map<Kernel, Compiled> kernels_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Product>> products_;
};

}  // namespace

std::unique_ptr<Plan> assemble(Program program, Isa isa) {
  return Assembler(std::move(program), isa).run();
}

}  // namespace dy2st::kernels::cpu
