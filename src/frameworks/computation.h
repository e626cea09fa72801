// The part of a program that no library has a say in: a plan, and where its inputs are found.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frameworks/words.h"
#include "graph/graph.h"
#include "guards/source.h"
#include "kernels/plan.h"

namespace dy2st::frameworks {

// What a run needs of a library. It is called with the GIL held, and may throw.
class Caller {
 public:
  virtual int count_threads() = 0;
  // As kernels::Host has it.
  virtual void receive(int exit, std::span<const void* const> values) = 0;

 protected:
  ~Caller() = default;
};

class Computation {
 public:
  struct Parameter {
    guards::Source slot;  // Holds the address of the first element, or a number itself.
    Word bytes;
    bool is_number, is_written;
  };

  Computation(graph::Graph graph, std::vector<Parameter> parameters, kernels::Isa isa);

  size_t parameter_count() const { return parameters_.size(); }

  // Sets the leading buffers, one for each parameter. Returns false when a written one overlaps
  // another, since the graph takes them to be separate.
  bool bind(void* const* slots, const Words& words, void** buffers) const;

  // Runs the plan, and releases the GIL meanwhile unless it is short. Returns false when a check
  // failed.
  bool run(void* const* buffers, const int64_t* symbols, Caller& caller, bool keeps_gil) const;

  std::string graph_text() const { return graph::print(graph_); }
  std::vector<std::string> kernels() const { return plan_->describe(); }

 private:
  bool has_overlap(const Words& words, void* const* buffers) const;

  graph::Graph graph_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<kernels::Plan> plan_;
  std::optional<bool> is_short_;  // Unless it depends on the symbols.
  bool writes_;
};

// Asks for huge pages under a large new result, which then takes far fewer faults to fill.
void prepare_pages(void* data, size_t bytes);

}  // namespace dy2st::frameworks
