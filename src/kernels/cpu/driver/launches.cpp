#include "kernels/cpu/driver/launches.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/driver/session.h"
#include "kernels/loop/splice.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::DType;
using graph::Size;
using loop::Value;

constexpr int64_t kMostSplicedCycles = 400;  // Beside more, a call costs nothing to speak of.
constexpr size_t kMostSplicedNodes = 2000;   // Of all the copies of one kernel.
constexpr int64_t kPoolBytes = 256 << 10;    // For the symbolic temporaries of a direct block.
constexpr int64_t kStageCycles = 10;
constexpr int64_t kFewCycles = 1500, kFewBytes = 16 << 10;
constexpr double kCachedBytes = 1 << 20;
constexpr int64_t kOneTask[] = {0, 1};

// Whether it is small enough, if its symbolic sizes are.
bool can_be_direct(const Routine& routine) {
  int64_t shared_cycles = 0;
  for (const Phase& phase : routine.phases) {
    for (const Stage& stage : phase.stages) {
      if (stage.is_product()) return false;
      if (stage.has_tasks()) shared_cycles += stage.cycles.constant;
    }
  }
  return static_cast<double>(shared_cycles) < kCyclesPerRegion;
}

bool depends_on_sizes(const Routine& routine) {
  return routine.may_use_threads || !routine.pools.empty() || !routine.scratch.empty();
}

}  // namespace

Launches::Launches(Writer& writer, driver::Cells& cells, Assembler& assembler)
    : writer_(writer), cells_(cells), b_(writer.builder()), assembler_(assembler) {
  size_t arena_bytes = 0, scratch_bytes = 0, pool_bytes = 0;
  for (const flow::Block& block : writer.script().blocks) {
    Notes& notes = notes_.emplace_back();
    std::map<Size, size_t, graph::ByBits> words;
    auto [routine, description] = assembler.assemble(block.program, [&](Size size) {
      const auto [entry, is_new] = words.try_emplace(size, words.size());
      if (is_new) notes.sizes.push_back(size);
      return entry->second;
    });
    routine.is_watched = writer.driver().is_watched;
    // What a helper writes stays in its cache, and the driver pays about a cycle a byte for it.
    routine.least_shared_cycles += std::min(block.bytes_for_driver, kCachedBytes);
    notes.description = std::move(description);
    notes.can_be_direct = can_be_direct(routine);
    if (notes.can_be_direct) {
      if (depends_on_sizes(routine)) pool_bytes = kPoolBytes;
      arena_bytes = std::max(arena_bytes, routine.arena_bytes);
      scratch_bytes = std::max(scratch_bytes, routine.scratch_bytes);
    }
    writer.driver().blocks.push_back({std::move(routine)});
  }
  arena_ = writer.reserve(arena_bytes, kAlignment);
  pools_ = writer.reserve(pool_bytes, kAlignment);
  scratch_ = writer.reserve(scratch_bytes, kAlignment);
}

void Launches::write(int block, bool is_repeated) {
  const flow::Block& source = writer_.script().blocks[block];
  block_ = block;
  const bool is_routine =
      !notes_[block].can_be_direct || (depends_on_sizes(routine()) && !is_repeated);
  // A routine that fails has changed nothing.
  const std::vector<Value> buffers =
      buffers_of(writer_, cells_, source, !is_routine || !is_final(block));
  Memory memory{buffers, {}, writer_.in_frame(scratch_)};
  if (is_routine) {
    write_call(buffers);
  } else if (depends_on_sizes(routine())) {
    const Value is_small = lay_out_pools(memory);
    b_.if_rarely(~is_small, [&] { write_call(buffers); });
    b_.if_then(is_small, [&] { write_stages(memory, is_repeated); });
  } else {
    write_stages(memory, is_repeated);
  }
  read_scalar_results(writer_, source, buffers);
}

Value Launches::write_end(const flow::Statement& statement) {
  const flow::Script& script = writer_.script();
  const graph::Graph& graph = script.outline.graph();
  Driver::End end{statement.index};
  std::vector<Value> sources;
  auto position = static_cast<int>(graph.parameters.size());
  for (const auto& [node, overwrites, is_handed] : script.outputs(statement)) {
    const graph::NodeId source = statement.operands[sources.size()];
    Driver::End::Output& output = end.outputs.emplace_back();
    output.may_be_held = !script.outline.is_scalar(source) &&
                         (graph.op(source) == graph::Op::Input ||
                          script.places[index(source)].kind == flow::Place::Kind::Cell);
    if (overwrites >= 0) {
      output.buffer = writer_.buffer_of(overwrites, graph.parameters[overwrites]);
      output.may_hold_others = true;
    } else if (!is_handed) {
      output.may_hold_others = std::ranges::any_of(script.cells, [&](const auto& cell) {
        return cell.output && cell.output->buffer == position;
      });
      output.buffer = writer_.buffer_of(position++, node);
    }
    sources.push_back(cells_.pointer(source));
  }
  end.sources = writer_.store_words(sources);
  writer_.driver().ends.push_back(std::move(end));
  return b_.int64(std::ssize(writer_.driver().ends) - 1);
}

// Whether nothing can fail once it has run. With several tensors to give, the end may need memory.
bool Launches::is_final(int block) const {
  const std::vector<flow::Statement>& statements = writer_.script().statements;
  const flow::Statement& last = statements[statements.size() - 2];
  const auto is_tensor = [&](graph::NodeId id) { return !writer_.outline().is_scalar(id); };
  return !writer_.driver().is_watched && last.kind == flow::Statement::Kind::Launch &&
         last.index == block && std::ranges::count_if(statements.back().operands, is_tensor) == 1;
}

Value Launches::value_of(const Quantity& quantity) {
  const Size word = quantity.is_constant() ? 0 : notes_[block_].sizes[quantity.word];
  return writer_.size(word) + quantity.constant;
}

// Its bound, if that is too small to matter, which leaves nothing to work out at each trip.
Value Launches::estimate_of(const Quantity& cycles) {
  if (cycles.is_constant()) return b_.int64(cycles.constant);
  const int64_t most = notes_[block_].sizes[cycles.word].bounds().most;
  return most <= kFewCycles ? b_.int64(most + cycles.constant) : value_of(cycles);
}

// Returns whether they fit, and whether the work is too little for threads.
Value Launches::lay_out_pools(Memory& memory) {
  Value used = b_.int64(0), cycles = used;
  const auto take = [&](const Routine::Pool& pool, size_t least) {
    Value bytes = b_.int64(static_cast<int64_t>(least));
    for (const Quantity& need : pool) {
      const Size size = notes_[block_].sizes[need.word];
      const int64_t most = size.bounds().most;
      bytes = greater(bytes, most <= kFewBytes ? b_.int64(most) : writer_.allocation(size));
    }
    const Value whole = (lesser(bytes, kTooManyBytes) + (kAlignment - 1)) & ~(kAlignment - 1);
    return writer_.in_frame(pools_) + std::exchange(used, used + whole);
  };
  for (const Routine::Pool& pool : routine().pools) memory.pools.push_back(take(pool, 0));
  if (!routine().scratch.empty()) memory.scratch = take(routine().scratch, routine().scratch_bytes);
  for (const Phase& phase : routine().phases) {
    for (const Stage& stage : phase.stages) {
      if (stage.has_tasks()) cycles = cycles + estimate_of(stage.cycles);
    }
  }
  return (used <= kPoolBytes) & (cycles < kCyclesPerRegion);
}

void Launches::write_call(std::vector<Value> buffers) {
  auto& [routine, buffer_count] = writer_.driver().blocks[block_];
  assembler_.generate(routine);
  buffer_count = buffers.size();
  const graph::Shape& sizes = notes_[block_].sizes;
  std::vector<bool> is_allocated(sizes.size());
  for (const Routine::Pool& pool : routine.pools) {
    for (const Quantity& need : pool) is_allocated[need.word] = true;
  }
  for (const Quantity& need : routine.scratch) is_allocated[need.word] = true;
  for (size_t w = 0; w < sizes.size(); ++w) {
    buffers.push_back(is_allocated[w] ? writer_.allocation(sizes[w]) : writer_.size(sizes[w]));
  }
  writer_.ask(reinterpret_cast<const void*>(&Session::launch), b_.int64(block_),
              writer_.in_frame(writer_.store_words(buffers)));
}

void Launches::write_stages(const Memory& memory, bool is_repeated) {
  const auto base_of = [&](int base) {
    if (base >= 0) return memory.buffers[base];
    if (base == Location::kNumber) return b_.int64(0);
    if (base == Location::kArena) return writer_.in_frame(arena_);
    if (base != Location::kLiterals) return memory.pools[Location::kFirstPool - base];
    const int64_t literals[] = {std::bit_cast<int64_t>(routine().literals.data())};
    return b_.load(DType::Int64, {b_.table(literals)});
  };
  const auto locate = [&](const Location& at) { return base_of(at.base) + value_of(at.offset); };
  Value cycles = b_.int64(0);
  for (Phase& phase : routine().phases) {
    // There is nothing for it to undo: the session has logged what it changed in any input.
    if (phase.flag) {
      writer_.fail_if(b_.load(DType::Int32, {locate(*phase.flag)}) == 0);
      continue;
    }
    for (Stage& stage : phase.stages) {
      std::vector<Value> slots(stage.slots.size());
      std::ranges::transform(stage.slots, slots.begin(), locate);
      write_stage(stage, std::move(slots), memory.scratch, is_repeated);
      cycles = cycles + (estimate_of(stage.cycles) + kStageCycles);
    }
  }
  writer_.spend(cycles);
}

void Launches::write_stage(Stage& stage, std::vector<Value> slots, Value scratch,
                           bool is_repeated) {
  size_t& spliced = spliced_nodes_[stage.function];
  const bool is_tiny = estimate_of(stage.cycles).as_int().value_or(INT64_MAX) <= kMostSplicedCycles;
  if (is_repeated && is_tiny && !stage.has_tasks() &&
      spliced + stage.function->nodes.size() <= kMostSplicedNodes &&
      std::ranges::none_of(slots, [](Value slot) { return slot.as_int().has_value(); })) {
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
  const Value range[] = {b_.int64(0), value_of(stage.tasks)};
  const Value tasks =
      stage.has_tasks() ? writer_.in_frame(writer_.store_words(range)) : b_.table(kOneTask);
  b_.call(stage.code.entry(), {writer_.in_frame(writer_.store_words(slots)), tasks, scratch});
}

}  // namespace dy2st::kernels::cpu
