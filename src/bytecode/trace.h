// One pass of the recorder: the heap, the inlined frames and the tensor work.
#pragma once

#include <deque>
#include <limits>
#include <unordered_map>

#include "bytecode/heap.h"
#include "bytecode/recorder.h"

namespace dy2st::bytecode {

// A Python exception on its way through the trace.
struct Raised {
  Sym exception;
};

// Thrown when the pass has reached the step at which it was told to stop.
struct Stopped {};

struct Args {
  Syms values;                      // The keyword arguments' values come last.
  std::vector<PyObject*> keywords;  // Their names.
  bool is_plain_call = false;       // A frame's call instruction will push the result as it is.
  PyObject* callee = nullptr;       // Set for a model: the C callable that it stands for.

  Sym operator[](size_t i) const { return values[i]; }
  size_t count() const { return values.size() - keywords.size(); }  // Of positional arguments.
  Sym get(size_t i) const { return i < count() ? values[i] : nullptr; }
  Sym keyword(PyObject* name) const;
  Args with_first(Sym first) const;
  Args without_first() const;
};

class Trace final : public Heap, private GuardSink {
 public:
  static constexpr Step kNever = std::numeric_limits<Step>::max();

  Trace(guards::Builder& guards, const Options& options, Step stop)
      : Heap(guards, options.framework), options(options), guards_(guards), stop_(stop) {}

  const Options& options;
  std::deque<Frame> frames;  // They stay as they are when a Refusal or Stopped is thrown.
  // Objects that only the frames keep alive, and whose end the program can observe.
  Syms mortals;
  bool is_over_budget = false;
  bool is_dropping_generators = false;

  // Counts a step: an instruction, or an item taken by a builtin. Throws Stopped at the last one.
  void count_step(bool is_resumable);

  // Records a call of one of a tensor library's C functions.
  Sym call_framework(PyObject* callable, const Args& args);

  // Compiles the tensor work.
  std::unique_ptr<Program> finish(std::span<const TensorId> escaping);
  const Syms& imported_tensors() const { return imported_; }

 private:
  Ref pin_call(PyObject* getter) override { return guards_.pin_call(getter); }
  guards::Source probe(guards::Source object, std::unique_ptr<guards::Probe> probe) override {
    return guards_.probe(object, std::move(probe));
  }

  guards::Measure size(guards::Source /*tensor*/, size_t /*axis*/, int64_t now) override {
    return {now};
  }
  guards::Measure stride(guards::Source /*tensor*/, size_t /*axis*/, int64_t now,
                         std::optional<graph::Size> /*expected*/) override {
    return {now};
  }

  bool is_in_a_frame(Sym object) const;
  Operand to_operand(Sym object, int depth);
  Sym from_operand(const Operand& operand);

  guards::Builder& guards_;
  Step step_ = 0, stop_;
  graph::Graph graph_;
  graph::Flow flow_{graph_};
  std::unique_ptr<Session> session_;
  uint32_t tensor_calls_ = 0;
  std::unordered_map<TensorId, Sym> tensors_;
  Syms imported_;
};

}  // namespace dy2st::bytecode
