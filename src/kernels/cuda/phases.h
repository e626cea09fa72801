// Divides a graph without control nodes between the host and the device, and cuts the device's part
// at each Call.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cuda/plan.h"

namespace dy2st::kernels::cuda {

struct Phases {
  // Where a value lies during a run.
  struct Place {
    enum class Kind : uint8_t {
      Buffer,    // Among Run::buffers.
      Computed,  // An output of the host's graph.
      Uploaded,  // The device's copy of such an output, which has one element.
      Stored,    // On the device. The index is among `stored`.
      Result,    // Among `results`.
    };

    Kind kind;
    size_t index;
  };

  // What a Call or the end of the run is given.
  struct Delivery {
    Place from;
    graph::Size bytes;
    bool is_for_host;
    std::optional<size_t>
        buffer;  // The host's, to which it is copied. Otherwise it is handed over.
  };

  struct Result {
    size_t call, position;
  };

  // The device computes this graph. Then comes a Call, or for the last phase the end of the run.
  struct Phase {
    graph::Graph graph;
    std::vector<Place> buffers;
    size_t call = 0;
    std::vector<Delivery> deliveries;
    std::vector<size_t> results;  // Those that the Call gives.
  };

  graph::Graph host;  // It runs first, has the source's parameters, and overwrites none.
  std::vector<Phase> phases;
  graph::Shape stored;  // Their bytes.
  std::vector<Result> results;
  bool only_checks_indices = true;  // Of the device's part.
};

Phases divide(const graph::Graph& graph, const Residence& residence);

}  // namespace dy2st::kernels::cuda
