// One pass of the recorder: the heap, the inlined frames and the graph.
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

// Thrown when no run gets any further in the innermost scope.
struct DeadEnd {};

// A refusal of something that happened earlier.
struct LateRefusal {
  Refusal refusal;
  Checkpoint at;
  size_t frames;  // How many there were.
};

// What earlier passes have found out about where this one must leave.
struct Stops {
  std::optional<Checkpoint> main;
  std::unordered_map<size_t, Exit> sides;  // By location.
  Step steps_in_scopes = 0;                // In all of them.
  bool is_over_budget = false;  // Then it is better to stop before the loop than inside it.
};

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
  Trace(guards::Builder& guards, const Options& options, Stops& stops);
  Trace(const Trace&) = delete;
  ~Trace();

  const Options& options;
  Stops& stops;
  std::deque<Frame> frames;  // They stay as they are when a Refusal or Stopped is thrown.
  // Objects that only the frames keep alive, and whose end the program can observe.
  Syms mortals;
  bool is_over_budget = false;
  bool is_dropping_generators = false;

  graph::Graph graph;
  graph::Flow flow{graph};
  bool is_converted = false;  // The graph decides something that Python would have.
  bool has_computed_from_sizes = false;
  Step undone_steps = 0;  // In trials of loops.
  Syms generators, context_variables;
  std::vector<std::pair<Sym, Size>> symbols;  // The real ints that are sizes.
  std::vector<End> side_ends;
  std::vector<Exit> library_calls;
  std::vector<Converted> conversions;
  std::unordered_map<size_t, std::string> unrolled;  // Why, by the location of each loop's head.

  // Set while code is recorded that has to be recorded again for another alternative.
  struct Allowance {
    uint32_t last_call;
    LateRefusal beyond;
  };
  std::optional<Allowance> repetition;

  Frame& push_frame(Frame frame);
  size_t location() const;
  Step step() const { return step_; }
  // Counts a step: an instruction, or an item taken by a builtin. Throws Stopped at the last one,
  // and DeadEnd at a side exit.
  void count_step(bool is_resumable);

  // operands.cpp: the tensor work.
  Sym call_framework(PyObject* callable, const Args& args);
  uint32_t tensor_calls() const { return tensor_calls_; }
  uint32_t last_backward_call = 0;  // What tensor_calls was after the latest backward pass.
  Session& session();
  TensorId id_of(Sym tensor);
  Sym tensor(TensorId id);
  std::optional<TensorId> id_for_sharing(Sym tensor);  // For a merged tensor or a series.
  Value import_float(Sym real);
  Sym identical(Sym a, Sym b);  // `a is b`.
  uint32_t mode() const { return session_ ? session_->mode() : 0; }
  void set_mode(uint32_t mode);
  std::unique_ptr<Program> finish(const Escaping& escaping);
  const Syms& imported() const { return imported_; }  // What the program reads the memory of.

  // series.cpp
  Size count_of(const Series& series) override;
  Sym item_of(const Series& series, Size position) override;
  std::optional<Series> series_of(const Syms& items) override;
  std::optional<Series> joined(const Series& series, const Series& more) override;
  std::optional<Series> replaced(const Series& series, Size position, Sym item);
  Series sliced(const Series& series, Size first, Size count, int64_t step = 1);
  Column column_of(Value numbers) const { return {{}, numbers, flow.path()}; }
  Value numbers_anywhere(const Column& column);  // Empty if its branch did not run.

  // branches.cpp
  // Records `body` as a branch of the graph. Returns false if no run comes out of it.
  bool branch(Value condition, const std::function<void()>& body);
  // Ends the run just before the top frame's current instruction.
  [[noreturn]] void take_side_exit(Exit exit);
  void note_conversion(const std::string& outcome);

 private:
  Ref pin_call(PyObject* getter) override { return guards.pin_call(getter); }
  guards::Source probe(guards::Source object, std::unique_ptr<guards::Probe> probe) override {
    return guards.probe(object, std::move(probe));
  }
  PyObject* pin_identity(guards::Source source) override { return identity_of(from(source)); }
  PyObject* hold(guards::Source source) override {
    return imported_.emplace_back(from(source))->real.get();
  }
  PyObject* context_value(PyObject* variable) override;
  size_t add_library_call(std::string name) override;
  guards::Measure size(guards::Source tensor, size_t axis, int64_t now) override {
    return guards.size(tensor, axis, now);
  }
  guards::Measure stride(guards::Source tensor, size_t axis, int64_t now,
                         std::optional<Size> expected) override {
    return guards.stride(tensor, axis, now, expected);
  }
  bool may_be_one_tensor(Sym a, Sym b) override;

  bool is_in_a_frame(Sym object) const;
  Operand to_operand(Sym object, int depth, bool spells_out);
  Sym from_operand(const Operand& operand);

  Step step_ = 0;
  Checkpoint before_branches_;  // The last one outside all that are open.
  std::unique_ptr<Session> session_;
  uint32_t tensor_calls_ = 0;
  std::unordered_map<TensorId, Sym> tensors_;
  Syms imported_;
};

}  // namespace dy2st::bytecode
