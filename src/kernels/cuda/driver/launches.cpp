#include "kernels/cuda/driver/launches.h"

#include <algorithm>

#include "graph/product_kinds.h"
#include "kernels/cuda/adapt.h"
#include "kernels/cuda/print.h"
#include "kernels/fusion/allotment.h"

namespace dy2st::kernels::cuda {
namespace {

using graph::DType;
using graph::NodeId;
using graph::Size;
using loop::Value;

// In instructions. One block of threads does this much in about the time that a suspension takes,
// and that a launch takes.
constexpr int64_t kWorkOfASuspension = 1 << 19, kWorkOfALaunch = 1 << 17;
constexpr size_t kMostSmallSteps = 64;  // They are compiled on one thread.
constexpr int64_t kCyclesOfAStage = 600, kWorkPerCycle = 64;

// Nothing if it needs a library.
std::optional<Size> work_in_driver(const fusion::Program& program) {
  if (program.steps.size() > kMostSmallSteps) return std::nullopt;
  Size work = 0;
  for (const fusion::Step& step : program.steps) {
    if (step.product && is_convolution(step.product->op)) return std::nullopt;
    if (step.product) work += work_of(task_for(program, *step.product).kernel);
    if (step.kernel) work += work_of(*step.kernel);
  }
  return work;
}

bool has_check(const fusion::Program& program) {
  return std::ranges::any_of(program.steps,
                             [](const fusion::Step& step) { return step.checkpoint.has_value(); });
}

bool has_known_pools(const Routine& routine) {
  return std::ranges::all_of(routine.entries, [&](const Routine::Entry& entry) {
    return std::ranges::all_of(entry.needs, [&](int need) {
      return routine.entries[need - routine.first_entry].word.has_value();
    });
  });
}

// Whether the host knows all that the libraries are given, as a graph needs.
bool suits_a_graph(const Routine& routine) {
  const bool knows_pools = has_known_pools(routine);
  const auto is_known = [&](size_t place) {
    if (place < routine.first_entry) return true;
    const Routine::Entry& entry = routine.entries[place - routine.first_entry];
    return entry.needs.empty() ? entry.word.has_value() : knows_pools;
  };
  return std::ranges::all_of(routine.stages, [&](const Stage& stage) {
    return stage.kind != Stage::Kind::Library ||
           std::ranges::all_of(stage.words, [&](const Recipe& word) {
             return is_known(word.base) && is_known(word.extra);
           });
  });
}

}  // namespace

Launches::Launches(Writer& writer, driver::Cells& cells, Assembler& assembler)
    : writer_(writer), cells_(cells), b_(writer.builder()), assembler_(assembler) {
  for (const flow::Block& block : writer.script().blocks) {
    std::vector<std::string>& lines = descriptions_.emplace_back();
    for (const fusion::Step& step : block.program.steps) lines.push_back(summarize(step));
  }
}

// The pools lie as Routine::lay_out has them, if the host knows their sizes.
Launches::Values Launches::table_of(const Routine& routine, const Values& buffers, Value flag) {
  const Value arena = writer_.start_of(Driver::kTemporaries);
  Values table = {b_.int64(0), writer_.start_of(Driver::kLiteralsOfAll) + routine.literals, arena,
                  flag};
  table.insert(table.end(), buffers.begin(), buffers.end());
  const auto rounded = [](Value bytes) {
    return (bytes + (Queue::kAlignment - 1)) & -Queue::kAlignment;
  };
  const size_t sizes =
      std::ranges::count_if(routine.entries, [](const auto& entry) { return entry.needs.empty(); });
  Value used = b_.int64(0);
  for (const Routine::Entry& entry : routine.entries) {
    Value largest = b_.int64(0);
    for (const int need : entry.needs) {
      largest =
          greater(largest, writer_.allocation(routine.entries[need - routine.first_entry].size));
    }
    table.push_back(
        entry.needs.empty()
            ? writer_.size(entry.size)
            : std::exchange(used, used + rounded(lesser(largest, fusion::kTooManyBytes))));
  }
  const Value pools = has_known_pools(routine) ? arena + rounded(b_.int64(routine.arena_bytes))
                                               : writer_.temporaries(used);
  for (size_t i = routine.first_entry + sizes; i < table.size(); ++i) table[i] = pools + table[i];
  return table;
}

void Launches::write_small(const fusion::Program& program, const Values& buffers, Value flag) {
  const Routine& routine = writer_.driver().routines.emplace_back(
      assembler_.assemble(program, Assembler::Way::InDriver));
  const Values table = table_of(routine, buffers, flag);
  writer_.barrier();
  for (const Stage& stage : routine.stages) {
    Values words;
    for (const auto& [base, extra, constant] : stage.words)
      words.push_back(table[base] + table[extra] + constant);
    call_with_words(b_, Assembler::function_name(stage.kernel), words);
    writer_.barrier();
    writer_.spend(kCyclesOfAStage);
  }
}

void Launches::write_large(const flow::Block& block, bool is_repeated, const Values& buffers,
                           Value flag) {
  Driver& driver = writer_.driver();
  std::vector<std::optional<Driver::Steady>> places;
  for (const NodeId id : block.arguments) places.push_back(writer_.steady_place(id));
  for (size_t r = 0; r < block.results.size(); ++r) {
    if (block.graph.outputs[r].overwrites >= 0) continue;
    places.push_back(block.results[r].kept ? std::nullopt
                                           : writer_.steady_place(block.results[r].node));
  }
  const bool wants_graph = is_repeated && driver.shared.gpu.driver_version >= kLeastDriverForSwitch;
  fusion::Program program = block.program;
  const std::function is_steady = [&](int argument) { return places[argument].has_value(); };
  adapt_to_libraries(program, wants_graph ? is_steady : nullptr);
  const Routine& routine =
      driver.routines.emplace_back(assembler_.assemble(program, Assembler::Way::ForDriver));

  const bool is_case = wants_graph && suits_a_graph(routine);
  const int64_t outcome =
      is_case ? Driver::kFirstCase - std::ssize(driver.cases) : writer_.next_outcome_for_host();
  driver.blocks[outcome] = &routine;
  if (is_case) {
    std::vector<Driver::Steady>& steady =
        driver.cases.emplace_back(Driver::Block{&routine}).buffers;
    for (const std::optional<Driver::Steady>& place : places)
      steady.push_back(place.value_or(Driver::Steady()));
  }
  writer_.request(table_of(routine, buffers, flag));
  writer_.suspend_for(outcome);
}

void Launches::write(int number, bool is_repeated) {
  const flow::Block& block = writer_.script().blocks[number];
  const Values buffers = buffers_of(writer_, cells_, block, false);
  const Value flag = has_check(block.program) ? writer_.spare_word() : b_.int64(0);

  fusion::Program small = block.program;
  detach_epilogues(small);
  const std::optional<Size> work = work_in_driver(small);
  const int64_t most = kWorkOfASuspension + kWorkOfALaunch * std::ssize(small.steps);
  const Value is_small = !work || work->hint() > most  ? b_.constant(DType::Bool, 0)
                         : work->bounds().most <= most ? b_.constant(DType::Bool, 1)
                                                       : writer_.allocation(*work) <= most;
  b_.if_then(
      is_small, [&] { write_small(small, buffers, flag); },
      [&] { write_large(block, is_repeated, buffers, flag); });
  writer_.spend(work ? lesser(writer_.allocation(*work), most) / kWorkPerCycle : b_.int64(0));

  if (has_check(block.program)) writer_.fail_if(b_.load(DType::Int32, {flag}) == 0);
  read_scalar_results(writer_, block, buffers);
}

Value Launches::write_end(const flow::Statement& statement) {
  Driver& driver = writer_.driver();
  const flow::Outline& outline = writer_.outline();
  const graph::Graph& graph = outline.graph();
  const std::vector<graph::Output>& outputs = writer_.script().outputs(statement);
  Driver::End end{statement.index};
  Values words;
  auto position = static_cast<int>(graph.parameters.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [node, overwrites, is_handed] = outputs[i];
    Driver::Output& output = end.outputs.emplace_back(
        Driver::Output{writer_.residence().has_output(statement.index, i, outputs[i])});
    if (!is_handed) {
      output.buffer = overwrites >= 0 ? overwrites : position++;
      output.bytes = driver.shared.sizes.add(
          outline.bytes(overwrites >= 0 ? graph.parameters[overwrites] : node));
    }
    const NodeId source = statement.operands[i];
    words.insert(words.end(), {cells_.pointer(source), cells_.readable_bytes(source)});
  }
  writer_.request(words);
  writer_.report_heap();
  driver.ends.push_back(std::move(end));
  return b_.int64(std::ssize(driver.ends) - 1);
}

}  // namespace dy2st::kernels::cuda
