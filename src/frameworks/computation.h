// The part of a program that no library has a say in: a plan, and where its inputs are found.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "guards/source.h"
#include "kernels/plan.h"

namespace dy2st::frameworks {

class Computation {
 public:
  struct Parameter {
    guards::Source slot;  // Holds the address of the first element.
    size_t bytes;
    bool is_written;
  };

  Computation(graph::Graph graph, std::vector<Parameter> parameters, kernels::Isa isa);

  size_t parameter_count() const { return parameters_.size(); }

  // Sets the leading buffers, one for each parameter. Returns false when a written one overlaps
  // another, since the graph takes them to be separate.
  bool bind(void* const* slots, void** buffers) const;

  // Runs the plan, and releases the GIL meanwhile unless it is short. `count_threads` is called
  // only for a plan that can use them. Returns false when a check failed.
  template <typename CountThreads>
  bool run(void* const* buffers, CountThreads count_threads, bool keeps_gil) const {
    if (is_short_) return plan_->run({buffers});
    return keeps_gil ? plan_->run({buffers, count_threads()})
                     : run_without_gil(buffers, count_threads());
  }

  std::string graph_text() const { return graph::print(graph_); }
  std::vector<std::string> kernels() const { return plan_->describe(); }

 private:
  bool has_overlap(void* const* buffers) const;
  bool run_without_gil(void* const* buffers, int threads) const;

  graph::Graph graph_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<kernels::Plan> plan_;
  bool is_short_;
  bool writes_;
};

// Asks for huge pages under a large new result, which then takes far fewer faults to fill.
void prepare_pages(void* data, size_t bytes);

}  // namespace dy2st::frameworks
