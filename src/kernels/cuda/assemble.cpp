#include "kernels/cuda/assemble.h"

#include <algorithm>

#include "graph/log.h"
#include "kernels/cuda/adapt.h"
#include "kernels/cuda/print.h"
#include "kernels/fusion/allotment.h"

namespace dy2st::kernels::cuda {
namespace {

using namespace fusion;
using Spot = Allotment::Spot;

constexpr int64_t kBlocksToFillAGpu = 512;

std::string entry_text(size_t words, int threads, bool reads_table) {
  const std::string count = "<" + std::to_string(words) + ">";
  const std::string head = "extern \"C\" __global__ void __launch_bounds__(" +
                           std::to_string(threads) + ") " + Modules::kEntry;
  if (!reads_table) return head + "(const Words" + count + " words) { body(words.word); }\n";
  return head + "(const Recipes" + count + " recipes) { body(recipes.words().word); }\n";
}

}  // namespace

class Assembler::Job {
 public:
  Job(Assembler& assembler, const Program& program, Way way)
      : assembler_(assembler),
        shared_(assembler.shared_),
        program_(program),
        way_(way),
        allotment_(program) {}

  Routine run() && {
    for (const Buffer& buffer : program_.buffers) {
      routine_.first_entry =
          std::max<size_t>(routine_.first_entry, kFirstBuffer + buffer.argument + 1);
    }
    for (const Step& step : program_.steps) {
      if (step.checkpoint) flag_ = step.checkpoint->flag;
    }
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      add_step(program_.steps[s]);
      allotment_.end_step(s);
    }
    add_pools();
    routine_.arena_bytes = static_cast<int64_t>(allotment_.arena_bytes());
    routine_.sets_flag = flag_.has_value();
    std::vector<std::byte>& literals = shared_.literals;
    literals.resize(aligned(literals.size()));
    routine_.literals = std::ssize(literals);
    literals.insert(literals.end(), allotment_.literals().begin(), allotment_.literals().end());
    return std::move(routine_);
  }

 private:
  int add_entry(Routine::Entry entry) {
    routine_.entries.push_back(std::move(entry));
    return static_cast<int>(routine_.table_size()) - 1;
  }

  Recipe recipe_for(Size size) {
    if (size.is_constant()) return {.constant = size.bits()};
    const auto [known, is_new] = sizes_.try_emplace(size);
    if (is_new) {
      const auto word =
          size.is_known_at_entry() ? std::optional(shared_.sizes.add(size)) : std::nullopt;
      known->second = add_entry({size, {}, word});
    }
    return {.extra = known->second};
  }

  // A pool keeps its negative base until all sizes have their entries.
  Recipe locate(BufferId id, Size element) {
    if (id == flag_) return {kFlag};
    const Spot spot = allotment_.find(id);
    Recipe recipe = recipe_for(element * item_size(program_.buffers[id].dtype));
    recipe.constant += spot.offset;
    recipe.base = spot.base >= 0                 ? kFirstBuffer + spot.base
                  : spot.base == Spot::kLiterals ? kLiterals
                  : spot.base == Spot::kArena    ? kArena
                                                 : spot.base;
    return recipe;
  }

  void add_pools() {
    std::vector<Routine::Entry> pools;
    for (const Allotment::Pool& pool : allotment_.pools()) {
      std::vector<int>& needs = pools.emplace_back().needs;
      for (const Size bytes : pool) needs.push_back(recipe_for(bytes).extra);
    }
    name_pools(routine_.stages, static_cast<int>(routine_.table_size()));
    for (Routine::Entry& pool : pools) add_entry(std::move(pool));
  }

  static void name_pools(std::vector<Stage>& stages, int first) {
    for (Stage& stage : stages) {
      name_pools(stage.undo, first);
      for (Recipe& word : stage.words) {
        if (word.base < 0) word.base = first + (Spot::kFirstPool - word.base);
      }
    }
  }

  Stage kernel_stage(Task task) {
    Stage stage{Stage::Kind::Kernel};
    const Shape offsets = take_offsets(task.kernel);
    for (int slot = 0; slot < std::ssize(offsets); ++slot) {
      const BufferId buffer = task.kernel.buffers[slot];
      stage.words.push_back(locate(buffer, offsets[slot]));
      if (way_ == Way::Trapping && buffer == flag_) task.trap_slot = slot;
    }
    task.is_in_driver = way_ == Way::InDriver;
    const Kernel& kernel = assembler_.find(std::move(task), way_ == Way::ForDriver);
    for (const Size size : kernel.sizes) stage.words.push_back(recipe_for(size));
    stage.kernel = kernel.number;
    stage.threads = kernel.threads;
    stage.blocks = recipe_for(kernel.blocks);
    stage.usual_blocks =
        std::max(kernel.blocks.hint(), kernel.blocks.is_constant() ? 1 : kBlocksToFillAGpu);
    return stage;
  }

  Stage library_stage(const ProductCall& call) {
    (call.op == Op::MatMul ? shared_.has_matmul : shared_.has_convolution) = true;
    // So that a missing library fails the compile.
    call.op == Op::MatMul ? void(create_blas_function()) : void(create_dnn_function());
    Stage stage{Stage::Kind::Library};
    for (const Tensor& operand : call.operands)
      stage.words.push_back(locate(operand.buffer, operand.offset));
    stage.words.resize(kResult);
    stage.words.push_back(locate(call.result.buffer, call.result.offset));
    for (const Size number : numbers_of(program_, call)) stage.words.push_back(recipe_for(number));
    return stage;
  }

  void add_step(const Step& step) {
    if (step.kernel) {
      routine_.stages.push_back(kernel_stage({*step.kernel}));
    } else if (step.product) {
      const bool is_ours = step.product->op == Op::Scatter || way_ == Way::InDriver;
      routine_.stages.push_back(is_ours ? kernel_stage(task_for(program_, *step.product))
                                        : library_stage(*step.product));
    } else if (way_ == Way::Waiting) {
      Stage check{Stage::Kind::Check};
      for (const fusion::Kernel& kernel : step.checkpoint->undo)
        check.undo.push_back(kernel_stage({kernel}));
      routine_.stages.push_back(std::move(check));
    }
  }

  Assembler& assembler_;
  Shared& shared_;
  const Program& program_;
  const Way way_;
  Allotment allotment_;
  Routine routine_;
  std::optional<BufferId> flag_;
  std::map<Size, int, graph::ByBits> sizes_;  // Their places in the table.
};

Routine Assembler::assemble(const Program& program, Way way) {
  if (graph::is_logged("loops")) graph::log("loops", print(program));
  return Job(*this, program, way).run();
}

const Assembler::Kernel& Assembler::find(Task task, bool reads_table) {
  std::ranges::fill(task.kernel.buffers, 0);
  if (const auto found = kernels_.find(task); found != kernels_.end()) return found->second;
  const Schedule chosen = schedule(task.kernel, task.is_in_driver);
  auto [function, sizes] = emit(task, chosen);
  int number = static_cast<int>(kernels_.size());
  if (task.is_in_driver) {
    // Its tables have names of their own.
    const std::string name = function_name(number);
    functions_ += "namespace of_" + name + " {\n" + print(function, name).text + "}\nusing of_" +
                  name + "::" + name + ";\n";
  } else {
    const size_t words = task.kernel.buffers.size() + sizes.size();
    number = shared_.modules.add(print(function, "body").text +
                                 entry_text(words, chosen.threads, reads_table));
  }
  return kernels_[std::move(task)] = {number, chosen.threads, std::move(sizes), chosen.blocks};
}

}  // namespace dy2st::kernels::cuda
