#include "kernels/cpu/assemble.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "graph/elements.h"
#include "graph/log.h"
#include "kernels/cpu/adapt.h"
#include "kernels/cpu/schedule.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr int64_t kMultiplyAddsPerCycle = 16;  // Of a small product.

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
  bytes.resize(bytes.size() + item_size(dtype));
  store_element(graph::Scalar{dtype, bits}, &bytes.back() + 1 - item_size(dtype));
}

std::vector<BufferId> buffers_used(const Step& step) {
  std::vector<BufferId> buffers = buffers_read(step);
  std::ranges::copy(buffers_written(step), std::back_inserter(buffers));
  return buffers;
}

// Gives temporaries of symbolic size a few pools to take turns in.
class Pools {
 public:
  int take(Size bytes) {
    // One that has had this very size, else the smallest that is likely to fit, else the largest.
    const auto misfit = [&](int pool) {
      const int64_t spare = hints_[pool] - bytes.hint();
      return std::tuple(!has(pool, bytes), spare < 0, std::abs(spare));
    };
    if (free_.empty()) {
      free_.push_back(static_cast<int>(needs_.size()));
      needs_.emplace_back();
      hints_.push_back(0);
    }
    const int tried = std::min(static_cast<int>(free_.size()), kMostTried);
    std::iter_swap(std::ranges::min_element(free_.end() - tried, free_.end(), {}, misfit),
                   free_.end() - 1);
    const int pool = free_.back();
    free_.pop_back();
    needs_[pool].insert(bytes);
    hints_[pool] = std::max(hints_[pool], bytes.hint());
    return pool;
  }

  void release(int pool) { free_.push_back(pool); }
  const auto& needs() const { return needs_; }

 private:
  static constexpr int kMostTried = 16;

  bool has(int pool, Size bytes) const { return needs_[pool].contains(bytes); }

  std::vector<std::set<Size, graph::ByBits>> needs_;
  std::vector<int64_t> hints_;
  std::vector<int> free_;
};

}  // namespace

class Assembler::Job {
 public:
  Job(Assembler& assembler, Program program, const Words& words)
      : assembler_(assembler), program_(std::move(program)), words_(words) {}

  Assembled run() && {
    adapt_to_vectors(program_, assembler_.machine_);
    if (graph::is_logged("loops")) graph::log("loops", print(program_));
    find_last_uses();
    for (size_t s = 0; s < program_.steps.size(); ++s) add_step(s);
    close_phase();
    routine_.arena_bytes = layout_.size();
    for (const auto& needs : pools_.needs()) routine_.pools.push_back(pool_of(needs));
    routine_.scratch = pool_of(scratch_);
    return {std::move(routine_), std::move(description_)};
  }

 private:
  Quantity quantity_of(Size size) const {
    return size.is_constant() ? Quantity{size.bits()} : Quantity{0, static_cast<int>(words_(size))};
  }

  Routine::Pool pool_of(const std::set<Size, graph::ByBits>& needs) const {
    Routine::Pool pool;
    for (const Size bytes : needs) pool.push_back(quantity_of(bytes));
    return pool;
  }

  void find_last_uses() {
    last_uses_.resize(program_.buffers.size());
    locations_.resize(program_.buffers.size());
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      for (const BufferId buffer : buffers_used(program_.steps[s])) last_uses_[buffer] = s;
    }
  }

  Size bytes_of(BufferId id) const {
    return program_.buffers[id].count * item_size(program_.buffers[id].dtype);
  }

  Location in_arena(size_t bytes) {
    return {Location::kArena, {static_cast<int64_t>(layout_.take(bytes))}};
  }

  Location allocate(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.argument >= 0) return {buffer.argument};
    if (buffer.kind == Buffer::Kind::Temporary) {
      const Size bytes = bytes_of(id);
      if (bytes.is_constant()) return in_arena(bytes.bits());
      return {Location::kFirstPool - pools_.take(bytes)};
    }
    routine_.literals.resize(aligned(routine_.literals.size()));
    const Location start{Location::kLiterals, {std::ssize(routine_.literals)}};
    for (const int64_t bits : buffer.bits) append_element(routine_.literals, buffer.dtype, bits);
    return start;
  }

  Location locate(BufferId id, Size element) {
    if (!locations_[id]) locations_[id] = allocate(id);
    Quantity offset = quantity_of(element * item_size(program_.buffers[id].dtype));
    offset.constant += locations_[id]->offset.constant;
    return {locations_[id]->base, offset};
  }

  void release_dead_buffers(size_t s) {
    for (const BufferId id : buffers_used(program_.steps[s])) {
      if (last_uses_[id] != s || !locations_[id]) continue;
      const auto [base, offset] = *std::exchange(locations_[id], std::nullopt);
      if (base == Location::kArena) layout_.release(offset.constant, bytes_of(id).bits());
      if (base <= Location::kFirstPool) pools_.release(Location::kFirstPool - base);
    }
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
        stage.shared = in_arena(bytes);
        layout_.release(stage.shared.offset.constant, bytes);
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
    release_dead_buffers(s);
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
  Program program_;
  const Words& words_;
  Routine routine_;
  std::vector<std::string> description_;

  Phase phase_;               // The one being filled,
  double shared_cycles_ = 0;  // and how much of it threads can share.

  ArenaLayout layout_;
  Pools pools_;
  std::set<Size, graph::ByBits> scratch_;
  std::vector<size_t> last_uses_;  // By buffer, as are the locations.
  std::vector<std::optional<Location>> locations_;
  std::map<const ProductFamily*, int> families_;
};

Assembler::Assembled Assembler::assemble(Program program, const Words& words) {
  return Job(*this, std::move(program), words).run();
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
