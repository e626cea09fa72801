#include "kernels/cuda/routine.h"

#include <algorithm>
#include <cstring>

#include "graph/log.h"

namespace dy2st::kernels::cuda {
namespace {

constexpr int64_t kMostBlocks = 1 << 20;
constexpr size_t kLeastReplayedStages = 3;  // Fewer are launched as quickly one by one.

using Methods = std::vector<std::shared_ptr<const Method>>;  // By stage.

std::vector<int64_t> words_of(const Stage& stage, std::span<const int64_t> table) {
  std::vector<int64_t> words(stage.words.size());
  std::ranges::transform(stage.words, words.begin(),
                         [&](const Recipe& word) { return word.in(table); });
  return words;
}

Methods methods_for(std::span<const Stage> stages, const Routine::Launching& how) {
  Methods methods(stages.size());
  for (size_t s = 0; s < stages.size(); ++s) {
    if (stages[s].kind != Stage::Kind::Library) continue;
    methods[s] = method_for(how.gpu, words_of(stages[s], how.table), how.tf32);
  }
  return methods;
}

// Its one parameter is the prelude's Words or Recipes.
void launch(const Stage& stage, const Routine::Launching& how, int64_t blocks, Handle stream) {
  std::vector<int64_t> words;
  if (how.table_on_device == 0) {
    words = words_of(stage, how.table);
  } else {
    words.resize(stage.words.size() * sizeof(Recipe) / sizeof(int64_t));
    std::memcpy(words.data(), stage.words.data(), stage.words.size() * sizeof(Recipe));
    words.push_back(how.table_on_device);
  }
  void* parameters[] = {words.data()};
  launch_kernel(how.modules[stage.kernel], std::clamp<int64_t>(blocks, 1, kMostBlocks), 1, 1,
                stage.threads, 1, 1, 0, stream, +parameters, nullptr);
}

void launch(const Stage& stage, const Method* method, const Routine::Launching& how, Handle stream,
            bool knows_sizes = true) {
  if (method != nullptr) return (*method)(words_of(stage, how.table), stream);
  launch(stage, how, knows_sizes ? stage.blocks.in(how.table) : stage.usual_blocks, stream);
}

}  // namespace

int64_t Routine::lay_out(const int64_t* sizes, std::span<int64_t> table) const {
  Extent extent;
  extent.take(arena_bytes);
  for (size_t e = 0; e < entries.size(); ++e) {
    int64_t largest = 0;
    for (const int need : entries[e].needs) largest = std::max(largest, table[need]);
    table[first_entry + e] = !entries[e].needs.empty() ? table[kArena] + extent.take(largest)
                             : entries[e].word         ? sizes[*entries[e].word]
                                                       : 0;
  }
  return extent.size();
}

void Routine::add_library_words(std::span<const int64_t> table, Replays::Key& key) const {
  for (const Stage& stage : stages) {
    if (stage.kind != Stage::Kind::Library) continue;
    for (const Recipe& word : stage.words) key.push_back(word.in(table));
  }
}

void Routine::add_to_graph(Handle graph, const Launching& how) const {
  const Methods methods = methods_for(stages, how);
  capture(how.gpu, graph, {}, [&](Handle stream) {
    for (size_t s = 0; s < stages.size(); ++s) {
      launch(stages[s], methods[s].get(), how, stream, how.table_on_device == 0);
    }
  });
}

bool Routine::run(Queue& queue, const Launching& how) const {
  std::unique_lock lock(how.gpu.mutex);
  if (stages.size() >= kLeastReplayedStages && how.table_on_device == 0 &&
      std::ranges::count(stages, Stage::Kind::Check, &Stage::kind) == 0) {
    Replays::Key key(how.table.begin(), how.table.end());
    key.insert(key.end(), {how.tf32.in_matmul, how.tf32.in_convolution});
    if (replays.launch(key, 2, queue.stream, [&](Handle graph) { add_to_graph(graph, how); }))
      return true;
  }

  Methods methods;
  try {
    methods = methods_for(stages, how);
  } catch (const Failure& failure) {
    if (graph::is_logged("breaks")) graph::log("breaks", std::string(failure.what()) + "\n");
    return false;
  }
  for (size_t s = 0; s < stages.size(); ++s) {
    if (stages[s].kind != Stage::Kind::Check) {
      launch(stages[s], methods[s].get(), how, queue.stream);
      continue;
    }
    int32_t has_passed = 0;
    lock.unlock();
    queue.download(std::as_writable_bytes(std::span(&has_passed, 1)), how.table[kFlag]);
    lock.lock();
    if (has_passed != 0) continue;
    for (const Stage& stage : stages[s].undo) launch(stage, nullptr, how, queue.stream);
    return false;
  }
  return true;
}

}  // namespace dy2st::kernels::cuda
