// What the recorder needs of the tensor libraries. frameworks/ implements it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bytecode/refusal.h"
#include "frame_hook/ref.h"
#include "graph/flow.h"
#include "guards/source.h"

namespace dy2st::bytecode {

// One Python tensor object, or a series: an immutable sequence of like tensors, whose length need
// not be known. Two ids are two objects, unless Session::identical says otherwise.
enum class TensorId : uint32_t {};

// The kinds of object that the recorder calls tensors: torch's, and NumPy's arrays and scalars.
enum class Family : uint8_t { None, Tensor, Array, Scalar };

// What several tensors, or several series, have in common, so that one may stand for any of them.
enum class FormId : uint32_t {};

// An argument or a result of a library's function.
struct Operand {
  enum class Kind {
    Constant,  // `object`, immutable and already guarded. So are a torch.Size and a built-in class.
    Tensor,    // `tensor`.
    Integer,   // `size`: an int that is not a constant.
    Number,    // `value`, a scalar: a bool, a float or a complex that is not a constant.
    Tuple,     // `items`. In a result, `object` may name a struct sequence type or torch.Size.
    List,      // `items`.
    Series,    // `tensor`: a list or a tuple. In a result, a tuple.
    Numbers,  // `value`, a vector: a list or a tuple of bools, ints or floats. In a result, a list.
    Slice,    // `items`: start, stop and step.
    Other,    // Anything else; `object` is its type. One that was not made in the trace has a
              // `source`.
    Forward,  // Only as a result: `object` is a Python function to trace in place of the call.
    Ahead,    // The same, for code that eager runs later. It has only the first argument to go by.
  };

  Kind kind;
  Ref object;
  TensorId tensor{};
  std::vector<Operand> items;
  graph::Size size;
  graph::Value value{};
  guards::Source source = guards::Source::None;
};

struct Call {
  // A function, a class or a descriptor. For a method, slot wrapper or attribute getter, it is
  // the descriptor as found in the type's dict, and the receiver is the first argument.
  PyObject* callable;
  std::span<const Operand> args;        // The keyword arguments' values come last.
  std::span<PyObject* const> keywords;  // Their names.
  PyCodeObject* caller = nullptr;
};

// What one end of a segment needs of the program. It gets the tensors first, then the numbers.
//
// A series comes out as a list. A tensor that is absent, or that was made in a branch that did not
// run, comes out as None, and such a series as any list. A scalar comes out as a bool, an int or a
// float, and a vector as a list of those. One from a branch that did not run comes out as anything.
struct Escaping {
  std::vector<TensorId> tensors;  // Without repeats, and none that `import` gave.
  std::vector<graph::Value> numbers;
};

// A segment's tensor work, compiled. Immutable, and it owns no tensor.
class Program {
 public:
  static constexpr int kRaisedFlags = -3, kFailed = -2, kMainEnd = -1;

  struct Run {
    void* const* slots;      // As the guards filled them.
    const int64_t* symbols;  // The values of the entry symbols.
    Ref* results;            // With room for what any end gives.
    // If set, it is called once the results are allocated. The run fails if the answer is false,
    // and otherwise keeps the GIL for the kernels.
    const std::function<bool()>& confirm;
    uint64_t* calls_made;  // Counts each library call, by its number.
  };

  virtual ~Program() = default;

  // Applies its effects on tensors and on the library's state, sets the results, and says which end
  // it took: the main one, or the number of a side exit. Gives kFailed, with nothing changed and no
  // error set, when CPython must run the segment instead: a check failed, a written tensor overlaps
  // another, or memory ran out. kRaisedFlags is the same, for an error that NumPy reports. May
  // release the GIL.
  virtual int run(const Run& run) const = 0;

  virtual bool has_kernels() const = 0;
  virtual std::string graph_text() const = 0;
  virtual std::vector<std::string> kernels() const = 0;
};

// How a Session adds guards. Asking twice for the same thing adds nothing.
class GuardSink {
 public:
  // Calls `getter()` now, and guards that it keeps returning an equal constant.
  virtual Ref pin_call(PyObject* getter) = 0;
  // Adds a probe of `object`, or of global state for Source::None, and names its slot.
  virtual guards::Source probe(guards::Source object, std::unique_ptr<guards::Probe> probe) = 0;

  // The object, which is guarded to be this very one.
  virtual PyObject* pin_identity(guards::Source source) = 0;
  // The object as it is now. The runtime keeps whichever is in its slot alive while a program runs.
  virtual PyObject* hold(guards::Source source) = 0;
  // The constant that the trace has set a context variable to. Null if it is as at the start.
  virtual PyObject* context_value(PyObject* variable) = 0;

  // Gives the next number to a library call that the program will make from this line.
  virtual size_t add_library_call(std::string name) = 0;

  // A size of the tensor, which is a symbol if it is likely to vary. 0 and 1 never are.
  virtual guards::Measure size(guards::Source tensor, size_t axis, int64_t now) = 0;
  // A stride, which is held to `expected` if there is one. That must be `now` at the hints.
  virtual guards::Measure stride(guards::Source tensor, size_t axis, int64_t now,
                                 std::optional<graph::Size> expected) = 0;

 protected:
  ~GuardSink() = default;
};

// The tensor work of one recording. Recording has no effects, and may be dropped at any point.
//
// The recorder opens and closes the scopes of the graph::Flow that it lends. What a session
// changes inside one, but for its mode, follows the Flow: it is merged, carried or undone with it.
// Any method may throw Refusal. The session is then dropped, or a scope that was open is undone.
class Session {
 public:
  virtual ~Session() = default;

  // Takes in a real tensor, once for each object. Its type is already guarded, and the runtime
  // keeps it alive while the program runs.
  virtual TensorId import(PyObject* tensor, guards::Source source) = 0;
  // The same for an exact float, whose value is then read on each run.
  virtual graph::Value import_float(guards::Source source) = 0;

  virtual PyTypeObject* type_of(TensorId tensor) const = 0;

  // Records a call for which Framework::knows is true. Throws graph::Undecided, before it has
  // written to any tensor, if it needs the value of an Integer or a Number.
  virtual Operand call(const Call& call) = 0;

  // The state that calls have set, such as grad mode. It is 0 while that is as at the start.
  virtual uint32_t mode() const = 0;
  virtual void set_mode(uint32_t mode) = 0;

  virtual uint32_t backward_passes() const = 0;  // So far.

  // Where paths join. Equal forms have equal ids, and uniting reaches a fixed point in a few steps.
  // A form stays good when the loop that its tensor was made in is abandoned. Each tensor that is
  // given with a form has gone into it, and nothing in place of one stands for an absent tensor.
  virtual std::optional<FormId> form_of(TensorId tensor) = 0;
  virtual std::optional<FormId> unite(FormId a, FormId b) = 0;
  virtual TensorId select(graph::Value condition, std::optional<TensorId> a,
                          std::optional<TensorId> b, FormId form) = 0;
  // The same form, with nothing in it that depends on a trip of the innermost open loop, which must
  // be the one that it is for.
  virtual FormId across_trips(FormId form) = 0;
  // `enter` comes just before a loop is opened, `carry` just after with what that gave, and
  // `set_next` just before it is closed.
  virtual TensorId enter(std::optional<TensorId> first, FormId form) = 0;
  virtual TensorId carry(TensorId entered) = 0;
  virtual void set_next(TensorId carried, std::optional<TensorId> next, graph::Value again) = 0;

  // Whether it may turn out to be the same object as one with another id.
  virtual bool is_merged(TensorId tensor) const = 0;
  // `a is b`, as a Bool scalar.
  virtual graph::Value identical(TensorId a, TensorId b) = 0;

  // Series. An empty one unites with any other, and positions are known to be in range. The first
  // three give nothing if the tensors are not alike.
  virtual std::optional<TensorId> make_series(std::span<const TensorId> items) = 0;
  virtual std::optional<TensorId> join(TensorId series, TensorId more) = 0;
  virtual std::optional<TensorId> replace(TensorId series, graph::Size position, TensorId item) = 0;
  virtual TensorId slice(TensorId series, graph::Size first, graph::Size count, int64_t step) = 0;
  virtual TensorId item(TensorId series, graph::Size position) = 0;
  virtual graph::Size length(TensorId series) = 0;

  // Ends the run here, and gives the number of this side exit, counting from 0.
  virtual size_t exit(const Escaping& escaping) = 0;

  // Compiles, and takes the Flow's graph away. Returns null when there is nothing to do at run
  // time.
  virtual std::unique_ptr<Program> finish(const Escaping& escaping) = 0;
};

// While one lives, Python code is running for dy2st's own ends, and is not compiled.
class OwnWork {
 public:
  OwnWork() = default;
  OwnWork(const OwnWork&) = delete;
  ~OwnWork() { is_going_on = was_going_on_; }

  static inline thread_local bool is_going_on = false;

 private:
  bool was_going_on_ = std::exchange(is_going_on, true);
};

// One for the process. It never imports a library: it binds to one that the program has imported.
class Framework {
 public:
  virtual ~Framework() = default;

  // Looks for newly imported libraries. Called before each recording.
  virtual void refresh() = 0;

  // True for subclasses too, which Session::import refuses.
  virtual Family family_of(PyTypeObject* type) const = 0;
  bool is_tensor_type(PyTypeObject* type) const { return family_of(type) != Family::None; }

  // Whether instances are immutable, compare by value, and have only pure methods and getters,
  // so that the recorder may evaluate those itself: dtypes, devices, sizes and the like.
  virtual bool is_constant_type(PyTypeObject* type) const = 0;

  // Whether a table row covers this callable, which may be a class or a Python function.
  virtual bool knows(PyObject* callable) const = 0;

  // Whether a C callable or descriptor is the library's at all, so that calling it is an eager op.
  virtual bool owns(PyObject* callable) const = 0;

  // A function of `math`, or "//" or "%", on Float64 scalars. Nothing if it has no formula.
  virtual std::optional<graph::Value> math_formula(
      std::string_view name, std::span<const graph::Value> operands) const = 0;

  virtual std::unique_ptr<Session> begin(GuardSink& guards, graph::Flow& flow) = 0;
};

}  // namespace dy2st::bytecode
