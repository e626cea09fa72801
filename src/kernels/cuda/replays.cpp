#include "kernels/cuda/replays.h"

#include <algorithm>
#include <string_view>

#include "graph/log.h"

namespace dy2st::kernels::cuda {
namespace {

constexpr size_t kMostReplays = 8, kMostSeen = 16;

// In runs. A program whose addresses keep changing soon stops paying for graphs that it never uses.
constexpr int64_t kCostOfAGraph = 32;

}  // namespace

void capture(Gpu& gpu, Handle graph, std::span<const Handle> after,
             const std::function<void(Handle)>& work) {
  begin_capture(gpu.capturing_stream, graph, after.data(), nullptr, after.size(), kRelaxedCapture);
  try {
    work(gpu.capturing_stream);
  } catch (...) {
    end_capture_function().attempt(gpu.capturing_stream, &graph);
    throw;
  }
  end_capture(gpu.capturing_stream, &graph);
}

bool Replays::launch(const Key& key, int patience, Handle stream,
                     const std::function<void(Handle)>& fill) {
  credit_ = std::min(credit_ + 1, kFirstCredit);
  const auto found = std::ranges::find(replays_, key, &Replay::key);
  if (found != replays_.end()) {
    std::rotate(replays_.begin(), found, found + 1);
    launch_graph(replays_.front().instance.get(), stream);
    return true;
  }

  const std::string_view bytes(reinterpret_cast<const char*>(key.data()),
                               key.size() * sizeof(int64_t));
  seen_.push_front(std::hash<std::string_view>()(bytes));
  if (seen_.size() > kMostSeen) seen_.pop_back();
  if (std::ranges::count(seen_, seen_.front()) < patience || credit_ < kCostOfAGraph) return false;
  credit_ -= kCostOfAGraph;
  try {
    // A capture that fails may take its graph with it, so that one is never destroyed.
    Handle graph = nullptr;
    create_graph(&graph, 0);
    fill(graph);
    const Owned whole(graph, destroy_graph_function().attempt);
    replays_.push_front(
        {key, make(instantiate_graph_function(), destroy_instance_function(), graph, 0)});
  } catch (const Failure& failure) {
    if (graph::is_logged("breaks"))
      graph::log("breaks", std::string("no CUDA graph: ") + failure.what() + "\n");
    credit_ = INT64_MIN;
    return false;
  }
  if (replays_.size() > kMostReplays) replays_.pop_back();
  launch_graph(replays_.front().instance.get(), stream);
  return true;
}

}  // namespace dy2st::kernels::cuda
