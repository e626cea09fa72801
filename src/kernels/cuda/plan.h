// Compiles a graph for an NVIDIA GPU.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "kernels/plan.h"

namespace dy2st::kernels::cuda {

// Which values lie in the host's memory. All that it does not list lie on the device, as do the
// results of calls. Of the buffers, only those of one element may be the host's.
struct Residence {
  struct List {
    bool has(size_t position) const { return position < is_on_host.size() && is_on_host[position]; }

    std::vector<bool> is_on_host;
  };

  // An output that overwrites a parameter lies where that does.
  bool has_output(int exit, size_t position, const graph::Output& output) const {
    return output.overwrites >= 0 ? parameters.has(output.overwrites)
                                  : at(ends, exit).has(position);
  }
  const List& operands(int64_t call) const { return at(calls, call); }

  List parameters;
  std::map<int64_t, List> ends, calls;  // By Exit or Host::kEnd, and by number.

 private:
  static const List& at(const std::map<int64_t, List>& lists, int64_t key) {
    static const List kNone;
    return lists.contains(key) ? lists.at(key) : kNone;
  }
};

// Its runs need Run::device, and are all short. Their work is only queued when they return, unless
// the host needs something that depends on the device's data, or the graph has control nodes. A
// failed index check may then end the process's use of CUDA, as eager's does. Both throw Failure.
std::unique_ptr<Plan> compile(const graph::Graph& graph, const Residence& residence, int ordinal,
                              Isa host_isa);

}  // namespace dy2st::kernels::cuda
