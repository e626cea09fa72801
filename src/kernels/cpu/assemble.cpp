#include "kernels/cpu/assemble.h"

#include <algorithm>
#include <utility>

#include "graph/log.h"
#include "kernels/cpu/adapt.h"
#include "kernels/cpu/schedule.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr int64_t kMultiplyAddsPerCycle = 16;  // Of a small product.

}  // namespace

class Assembler::Job {
 public:
  Job(Assembler& assembler, const Program& program, const Words& words)
      : assembler_(assembler), program_(program), words_(words), allotment_(program) {}

  Assembled run() && {
    for (size_t s = 0; s < program_.steps.size(); ++s) add_step(s);
    close_phase();
    routine_.arena_bytes = allotment_.arena_bytes();
    routine_.literals = allotment_.literals();
    for (const Allotment::Pool& needs : allotment_.pools())
      routine_.pools.push_back(pool_of(needs));
    routine_.scratch = pool_of(scratch_);
    return {std::move(routine_), std::move(description_)};
  }

 private:
  Quantity quantity_of(Size size) const {
    return size.is_constant() ? Quantity{size.bits()} : Quantity{0, static_cast<int>(words_(size))};
  }

  Routine::Pool pool_of(const Allotment::Pool& needs) const {
    Routine::Pool pool;
    for (const Size bytes : needs) pool.push_back(quantity_of(bytes));
    return pool;
  }

  Location locate(BufferId id, Size element) {
    const Allotment::Spot spot = allotment_.find(id);
    Quantity offset = quantity_of(element * item_size(program_.buffers[id].dtype));
    offset.constant += spot.offset;
    return {spot.base, offset};
  }

  void need_scratch(Size bytes) {
    if (bytes.is_constant()) {
      routine_.scratch_bytes = std::max(routine_.scratch_bytes, aligned(bytes.bits()));
    } else {
      scratch_.insert(bytes);
    }
  }

  void add_kernel(Stage& stage, fusion::Kernel kernel) {
    const Shape offsets = take_offsets(kernel);
    stage.is_uneven = kernel.uneven_axes() != 0;
    for (int slot = 0; slot < std::ssize(offsets); ++slot) {
      stage.slots.push_back(
          slot == kernel.product_slot ? Location{} : locate(kernel.buffers[slot], offsets[slot]));
    }
    const auto& [emitted, tasks, cycles] = assembler_.find(std::move(kernel));
    for (const Size size : emitted.sizes) {
      stage.slots.push_back({Location::kNumber, quantity_of(size)});
    }
    if (stage.slots.size() > Stage::kMostSlots) {
      throw graph::InternalError("a kernel has too many buffers");
    }
    need_scratch(emitted.scratch_bytes);
    stage.function = &emitted.function;
    stage.tasks = quantity_of(tasks);
    stage.cycles = quantity_of(cycles);
    if (!cycles.is_constant()) assembler_.workload_.add(cycles);
  }

  void add_product(Stage& stage, const ProductCall& call) {
    const bool has_epilogue = stage.function != nullptr;
    const auto& [small, family] = assembler_.find(call, has_epilogue);
    std::vector<Location>& pointers = small ? stage.slots : stage.operands;
    for (const Tensor& operand : call.operands) {
      pointers.push_back(locate(operand.buffer, operand.offset));
    }
    if (!has_epilogue) stage.result = locate(call.result.buffer, 0);
    if (small) {
      stage.slots.push_back(stage.result);
      stage.function = &*small;
      stage.takes_pointers = true;
      const Size work = graph::element_count(call.result.shape) * call.operands[0].shape.back();
      stage.cycles = quantity_of(work / kMultiplyAddsPerCycle);
    } else if (family->sizes().empty()) {
      stage.product = family->at(nullptr);
      need_scratch(stage.product->own_bytes());
      if (const size_t bytes = stage.product->shared_bytes(); bytes > 0) {
        stage.shared = {Location::kArena, {allotment_.take_briefly(bytes).offset}};
      }
    } else {
      stage.family = place_of(family);
      assembler_.workload_.add(family);
    }
  }

  int place_of(const std::shared_ptr<const ProductFamily>& family) {
    const auto [entry, is_new] = families_.try_emplace(family.get(), routine_.families.size());
    if (is_new) {
      std::vector<Quantity>& sizes = routine_.families.emplace_back(Routine::Family{family}).sizes;
      for (const Size size : family->sizes()) sizes.push_back(quantity_of(size));
    }
    return entry->second;
  }

  void add_step(size_t s) {
    const Step& step = program_.steps[s];
    description_.push_back(summarize(step));
    if (step.checkpoint) {
      close_phase();
      phase_.flag = locate(step.checkpoint->flag, 0);
      for (const fusion::Kernel& kernel : step.checkpoint->undo) {
        add_kernel(phase_.stages.emplace_back(), kernel);
      }
      close_phase();
    } else {
      Stage stage;
      if (step.kernel) add_kernel(stage, *step.kernel);
      if (step.product) add_product(stage, *step.product);
      add_stage(std::move(stage));
    }
    allotment_.end_step(s);
  }

  void add_stage(Stage stage) {
    const bool starts_threads = stage.product && stage.product->starts_threads();
    if (starts_threads) close_phase();
    const double cycles =
        static_cast<double>(stage.cycles.constant) + (stage.product ? stage.product->cycles() : 0);
    const bool is_shared = stage.has_tasks() && most_threads(cycles, INT64_MAX) > 1;
    assembler_.workload_.add(cycles, is_shared);
    if (is_shared) shared_cycles_ += cycles;
    routine_.may_use_threads |=
        stage.has_tasks() && (stage.family >= 0 || !stage.cycles.is_constant());
    phase_.starts_threads = starts_threads;
    phase_.stages.push_back(std::move(stage));
    if (starts_threads) close_phase();
  }

  void close_phase() {
    routine_.may_use_threads |= std::exchange(shared_cycles_, 0) >= kCyclesPerRegion;
    if (!phase_.stages.empty() || phase_.flag) routine_.phases.push_back(std::exchange(phase_, {}));
  }

  Assembler& assembler_;
  const Program& program_;
  const Words& words_;
  Routine routine_;
  std::vector<std::string> description_;

  Phase phase_;               // The one being filled,
  double shared_cycles_ = 0;  // and how much of it threads can share.

  Allotment allotment_;
  Allotment::Pool scratch_;
  std::map<const ProductFamily*, int> families_;
};

Assembler::Assembled Assembler::assemble(Program program, const Words& words) {
  adapt_to_vectors(program, machine_);
  if (graph::is_logged("loops")) graph::log("loops", print(program));
  return Job(*this, program, words).run();
}

const Assembler::Kernel& Assembler::find(fusion::Kernel kernel) {
  std::ranges::fill(kernel.buffers, 0);
  const auto [entry, is_new] = kernels_.try_emplace(std::move(kernel));
  if (is_new) {
    const Schedule chosen = schedule(entry->first, machine_);
    entry->second = {emit(entry->first, chosen, machine_), graph::element_count(chosen.task_counts),
                     chosen.work};
  }
  return entry->second;
}

const Assembler::Product& Assembler::find(const ProductCall& call, bool has_epilogue) {
  std::vector<int64_t> key = product_key(call);
  key.push_back(has_epilogue ? 1 : 0);
  const auto [entry, is_new] = products_.try_emplace(std::move(key));
  Product& product = entry->second;
  if (is_new && !has_epilogue) product.small = small_product(call, isa_);
  if (is_new && !product.small) product.family = std::make_shared<ProductFamily>(call, isa_);
  return product;
}

void Assembler::generate(Stage& stage) {
  if (stage.function == nullptr) return;
  x86::Code& code = codes_[stage.function];
  if (!code) code = x86::generate(*stage.function);
  stage.code = code;
}

void Assembler::generate(Routine& routine) {
  for (Phase& phase : routine.phases) {
    for (Stage& stage : phase.stages) generate(stage);
  }
}

}  // namespace dy2st::kernels::cpu
