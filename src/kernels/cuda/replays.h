// CUDA graphs, each for one set of addresses and sizes. So a replay writes only to memory that the
// present run has been given.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "kernels/cuda/device.h"

namespace dy2st::kernels::cuda {

// Adds to a graph what `work` launches on a stream.
void capture(Gpu& gpu, Handle graph, std::span<const Handle> after,
             const std::function<void(Handle stream)>& work);

// The GPU's mutex guards it.
class Replays {
 public:
  using Key = std::vector<int64_t>;

  // Launches the graph for this key, which `fill` builds once the key has been seen `patience`
  // times of late. Returns false, having launched nothing, if there is none.
  bool launch(const Key& key, int patience, Handle stream,
              const std::function<void(Handle graph)>& fill);

 private:
  struct Replay {
    Key key;
    Owned instance;
  };

  std::deque<Replay> replays_;  // The latest first, here and below.
  std::deque<size_t> seen_;     // Hashes.
  int64_t credit_ = kFirstCredit;

  static constexpr int64_t kFirstCredit = 256;
};

}  // namespace dy2st::kernels::cuda
