// The part of a program that no library has a say in: a plan, and where its inputs are found.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frameworks/words.h"
#include "graph/graph.h"
#include "guards/source.h"
#include "kernels/cuda/plan.h"

namespace dy2st::frameworks {

// What a run needs of a library. It is called with the GIL held, and may throw.
class Caller {
 public:
  virtual int count_threads() = 0;
  virtual void undo_calls() = 0;  // After a run that failed.
  // As kernels::Host has them.
  virtual bool call(size_t number, std::span<const void* const> operands) = 0;
  virtual const void* result(size_t number, size_t position) = 0;
  virtual void receive(int exit, std::span<const void* const> values) = 0;

 protected:
  ~Caller() = default;
};

enum class Verdict { Passed, Failed, RaisedFlags };

class Computation {
 public:
  struct Parameter {
    guards::Source slot;  // Holds the address of the first element, or a number itself.
    Word bytes;
    bool is_number, is_written;
  };

  // Without a device, it is for the CPU. With one, it may throw kernels::cuda::Failure.
  Computation(graph::Graph graph, std::vector<Parameter> parameters, kernels::Isa isa,
              kernels::cuda::Device* device, const kernels::cuda::Residence& residence = {});

  size_t parameter_count() const { return parameters_.size(); }

  // Sets the leading buffers, one for each parameter. Returns false when a written one overlaps
  // another, since the graph takes them to be separate.
  bool bind(void* const* slots, const Words& words, void** buffers) const;

  // Runs the plan, and releases the GIL meanwhile unless it is short.
  Verdict run(void* const* buffers, const int64_t* symbols, Caller& caller, bool keeps_gil) const;

  std::string graph_text() const { return graph::print(graph_); }
  std::vector<std::string> kernels() const { return plan_->describe(); }

 private:
  bool has_overlap(const Words& words, void* const* buffers) const;
  Verdict run(const kernels::Plan& plan, kernels::Run run, Caller& caller, bool keeps_gil) const;

  graph::Graph graph_;
  kernels::Isa isa_;
  kernels::cuda::Device* device_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<kernels::Plan> plan_;
  std::optional<bool> is_short_;  // Unless it depends on the symbols.
  bool writes_;
  // The GIL guards these. After flags that were raised for no reason, some runs do without them.
  mutable std::unique_ptr<kernels::Plan> exact_plan_;
  mutable size_t exact_runs_ = 0, exact_runs_left_ = 0;
};

// Asks for huge pages under a large new result, which then takes far fewer faults to fill.
void prepare_pages(void* data, size_t bytes);

}  // namespace dy2st::frameworks
