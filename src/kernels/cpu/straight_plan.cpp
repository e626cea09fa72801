#include "kernels/cpu/straight_plan.h"

#include <algorithm>
#include <new>
#include <utility>

#include "kernels/cpu/assemble.h"
#include "kernels/cpu/float_flags.h"
#include "kernels/flow/watches.h"
#include "kernels/fusion/fuse.h"
#include "kernels/fusion/undo.h"

namespace dy2st::kernels::cpu {
namespace {

class StraightPlan final : public Plan {
 public:
  StraightPlan(const graph::Graph& graph, Isa isa) : buffer_count_(graph.parameters.size()) {
    const bool is_watched = flow::has_watches(graph);
    Assembler assembler(isa, is_watched);
    fusion::Program program = fusion::fuse(graph);
    const bool has_undo = is_watched && add_final_undo(program);
    auto [routine, description] =
        assembler.assemble(std::move(program), [&](graph::Size size) { return sizes_.add(size); });
    routine.is_watched = is_watched;
    if (has_undo) {
      routine.phases.back().is_for_float_flags = true;
      description.pop_back();
    }
    assembler.generate(routine);
    routine_ = std::move(routine);
    description_ = std::move(description);
    workload_ = std::move(assembler.workload());
    for (const auto& [node, overwrites, is_handed] : graph.outputs) {
      if (is_handed) {
        const graph::Size count = graph::element_count(graph.shape(node));
        handed_.push_back({buffer_count_, sizes_.add(count * item_size(graph.dtype(node)))});
      }
      if (overwrites < 0) ++buffer_count_;
    }
    word_count_ = sizes_.word_count();
  }

  bool run(const Run& run) const override {
    if (word_count_ == 0) return run_routine(run, run.buffers, nullptr);
    const Arena::Loan loan;
    auto* const words = loan.take<int64_t>(word_count_);
    if (!sizes_.run(run.symbols, words)) throw std::bad_alloc();
    if (!handed_.empty()) return run_and_hand_over(run, words, loan);
    return run_routine(run, run.buffers, words);
  }

  bool is_short(const int64_t* symbols) const override { return workload_.is_short(symbols); }
  std::vector<std::string> describe() const override { return description_; }

 private:
  struct Handed {
    size_t buffer;  // Among the routine's.
    size_t bytes;   // A word.
  };

  bool run_routine(const Run& run, void* const* buffers, const int64_t* words) const {
    if (!routine_.is_watched) return routine_.run({buffers, words, run.threads});
    float_flags::clear();
    const bool has_passed = routine_.run({buffers, words, run.threads});
    return !float_flags::report(run) && has_passed;
  }

  bool run_and_hand_over(const Run& run, const int64_t* words, const Arena::Loan& loan) const {
    void** const buffers = loan.take<void*>(buffer_count_ + handed_.size());
    void** const values = buffers + buffer_count_;
    size_t h = 0;
    for (size_t b = 0; b < buffer_count_; ++b) {
      if (h < handed_.size() && handed_[h].buffer == b) {
        buffers[b] = values[h] = loan.take(std::min(words[handed_[h].bytes], kTooManyBytes));
        ++h;
      } else {
        buffers[b] = run.buffers[b - h];
      }
    }
    if (!run_routine(run, buffers, words)) return false;
    run.host->receive(Host::kEnd, {values, handed_.size()});
    return true;
  }

  Routine routine_;
  graph::Evaluator sizes_;
  size_t word_count_ = 0;
  size_t buffer_count_;
  std::vector<Handed> handed_;
  Workload workload_;
  std::vector<std::string> description_;
};

}  // namespace

std::unique_ptr<Plan> make_straight_plan(const graph::Graph& graph, Isa isa) {
  return std::make_unique<StraightPlan>(graph, isa);
}

}  // namespace dy2st::kernels::cpu
