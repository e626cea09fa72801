#include "kernels/cpu/driver/launches.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/driver/session.h"
#include "kernels/fusion/fuse.h"
#include "kernels/loop/splice.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::DType;
using graph::Size;
using loop::Value;

constexpr int64_t kMostSplicedCycles = 400;  // Beside more, a call costs nothing to speak of.
constexpr size_t kMostSplicedNodes = 2000;   // Of all the copies of one kernel.
constexpr int64_t kStageCycles = 10;
constexpr int64_t kOneTask[] = {0, 1};

bool can_be_direct(const Routine& routine) {
  const auto is_plain = [](const Phase& phase) {
    return std::ranges::none_of(phase.stages, &Stage::is_product);
  };
  return !routine.may_use_threads && routine.pools.empty() && routine.scratch.empty() &&
         std::ranges::all_of(routine.phases, is_plain);
}

}  // namespace

Launches::Launches(Writer& writer, Assembler& assembler)
    : writer_(writer), b_(writer.builder()), assembler_(assembler) {
  size_t arena_bytes = 0, scratch_bytes = 0;
  for (const flow::Block& block : writer.script().blocks) {
    Notes& notes = notes_.emplace_back();
    std::map<Size, size_t, graph::ByBits> words;
    auto [routine, description] = assembler.assemble(fusion::fuse(block.graph), [&](Size size) {
      const auto [entry, is_new] = words.try_emplace(size, words.size());
      if (is_new) notes.sizes.push_back(size);
      return entry->second;
    });
    notes.description = std::move(description);
    notes.is_direct = can_be_direct(routine);
    if (notes.is_direct) {
      arena_bytes = std::max(arena_bytes, routine.arena_bytes);
      scratch_bytes = std::max(scratch_bytes, routine.scratch_bytes);
    }
    writer.driver().blocks.push_back({std::move(routine)});
  }
  arena_ = writer.reserve(arena_bytes, kAlignment);
  scratch_ = writer.reserve(scratch_bytes, kAlignment);
}

void Launches::write(int block, bool is_repeated) {
  const flow::Block& source = writer_.script().blocks[block];
  const std::vector<Value> buffers = buffers_of(source);
  if (notes_[block].is_direct) {
    write_stages(block, buffers, is_repeated);
  } else {
    write_call(block, buffers);
  }
  size_t buffer = source.arguments.size();
  for (size_t r = 0; r < source.results.size(); ++r) {
    if (source.graph.outputs[r].overwrites >= 0) continue;
    const graph::NodeId id = source.results[r].node;
    if (writer_.outline().is_scalar(id)) {
      writer_.define(id, b_.load(writer_.outline().graph().dtype(id), {buffers[buffer]}));
    }
    ++buffer;
  }
}

// Results come first, since making room may move a value that is also an argument.
std::vector<Value> Launches::buffers_of(const flow::Block& block) {
  std::vector<Value> buffers(block.arguments.size());
  for (const flow::Block::Result& result : block.results) {
    if (result.base && !result.kept) {
      writer_.make_changeable(result.node, result.changes);
    } else {
      const Value start = writer_.make_room(result.node, result.kept);
      buffers.push_back(start + writer_.size(result.kept.value_or(0)));
    }
  }
  std::ranges::transform(block.arguments, buffers.begin(),
                         [&](graph::NodeId id) { return writer_.pointer(id); });
  return buffers;
}

void Launches::write_call(int block, std::vector<Value> buffers) {
  auto& [routine, buffer_count] = writer_.driver().blocks[block];
  assembler_.generate(routine);
  buffer_count = buffers.size();
  const graph::Shape& sizes = notes_[block].sizes;
  std::vector<bool> is_allocated(sizes.size());
  for (const Routine::Pool& pool : routine.pools) {
    for (const Quantity& need : pool) is_allocated[need.word] = true;
  }
  for (const Quantity& need : routine.scratch) is_allocated[need.word] = true;
  for (size_t w = 0; w < sizes.size(); ++w) {
    buffers.push_back(is_allocated[w] ? writer_.allocation(sizes[w]) : writer_.size(sizes[w]));
  }
  writer_.call(reinterpret_cast<const void*>(&Session::launch), b_.int64(block),
               writer_.in_frame(writer_.store_words(buffers)));
}

void Launches::write_stages(int block, std::span<const Value> buffers, bool is_repeated) {
  Routine& routine = writer_.driver().blocks[block].routine;
  const auto quantity = [&](const Quantity& number) {
    const Size word = number.is_constant() ? 0 : notes_[block].sizes[number.word];
    return writer_.size(word) + number.constant;
  };
  const auto locate = [&](const Location& where) {
    if (where.base == Location::kNumber) return quantity(where.offset);
    if (where.base >= 0) return buffers[where.base] + quantity(where.offset);
    if (where.base == Location::kArena) return writer_.in_frame(arena_) + quantity(where.offset);
    const int64_t literals[] = {std::bit_cast<int64_t>(routine.literals.data())};
    return b_.load(DType::Int64, {b_.table(literals)}) + quantity(where.offset);
  };
  for (Phase& phase : routine.phases) {
    // There is nothing for it to undo: the session has logged what it changed in any input.
    if (phase.flag) {
      writer_.fail_if(b_.load(DType::Int32, {locate(*phase.flag)}) == 0);
      continue;
    }
    for (Stage& stage : phase.stages) {
      std::vector<Value> slots(stage.slots.size());
      std::ranges::transform(stage.slots, slots.begin(), locate);
      const bool has_tasks = !stage.tasks.is_constant() || stage.tasks.constant != 1;
      const bool is_small =
          stage.cycles.is_constant() && stage.cycles.constant <= kMostSplicedCycles;
      write_stage(stage, std::move(slots), quantity(stage.tasks),
                  is_repeated && is_small && !has_tasks);
      writer_.spend(kStageCycles + stage.cycles.constant);
      if (!stage.cycles.is_constant()) writer_.spend(quantity(stage.cycles));
    }
  }
}

void Launches::write_stage(Stage& stage, std::vector<Value> slots, Value tasks, bool may_splice) {
  size_t& spliced = spliced_nodes_[stage.function];
  may_splice = may_splice && spliced + stage.function->nodes.size() <= kMostSplicedNodes &&
               std::ranges::none_of(slots, [](Value slot) { return slot.as_int().has_value(); });
  const Value scratch = writer_.in_frame(scratch_);
  if (may_splice) {
    spliced += stage.function->nodes.size();
    const auto arguments =
        stage.takes_pointers
            ? std::vector<loop::Argument>{{slots[0]}, {slots[1]}, {slots[2]}}
            : std::vector<loop::Argument>{{{}, std::move(slots)}, {b_.table(kOneTask)}, {scratch}};
    return splice(b_, *stage.function, arguments);
  }
  assembler_.generate(stage);
  if (stage.takes_pointers) {
    b_.call(stage.code.entry(), {slots[0], slots[1], slots[2]});
    return;
  }
  const Value range[] = {b_.int64(0), tasks};
  const size_t first_slot = writer_.store_words(slots), first_task = writer_.store_words(range);
  b_.call(stage.code.entry(),
          {writer_.in_frame(first_slot), writer_.in_frame(first_task), scratch});
}

}  // namespace dy2st::kernels::cpu
