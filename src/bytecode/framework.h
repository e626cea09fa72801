// What the recorder needs of the tensor libraries. frameworks/ implements it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bytecode/refusal.h"
#include "frame_hook/ref.h"
#include "graph/builder.h"
#include "guards/source.h"

namespace dy2st::bytecode {

// One Python tensor object: two ids are equal exactly when `is` would say so.
enum class TensorId : uint32_t {};

// An argument or a result of a library's function.
struct Operand {
  enum class Kind {
    Constant,  // `object`, immutable and already guarded. A torch.Size is one.
    Tensor,    // `tensor`.
    Integer,   // `size`: an int that is not a constant.
    Number,    // `value`, a scalar: a bool or a float that is not a constant, as Bool or Float64.
    Tuple,     // `items`. In a result, `object` may name a struct sequence type or torch.Size.
    List,      // `items`.
    Slice,     // `items`: start, stop and step.
    Other,     // Anything else; `object` is its type.
  };

  Kind kind;
  Ref object;
  TensorId tensor{};
  std::vector<Operand> items;
  graph::Size size;
  graph::Value value{};
};

struct Call {
  // A function or descriptor written in C. For a method, slot wrapper or attribute getter, it is
  // the descriptor as found in the type's dict, and the receiver is the first argument.
  PyObject* callable;
  std::span<const Operand> args;        // The keyword arguments' values come last.
  std::span<PyObject* const> keywords;  // Their names.
};

// A segment's tensor work, compiled. Immutable, and it owns no tensor.
class Program {
 public:
  virtual ~Program() = default;

  // Runs it on the filled guard slots, applies its effects on tensors and on the library's state,
  // and sets `results` to the escaping tensors. Returns false, with nothing changed and no error
  // set, when CPython must run the segment instead: a check failed, a written tensor overlaps
  // another, or memory ran out. May release the GIL. Given `confirm`, it calls that once its
  // results are allocated, fails if the answer is false, and keeps the GIL for the kernels.
  virtual bool run(void* const* slots, Ref* results,
                   const std::function<bool()>& confirm) const = 0;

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

 protected:
  ~GuardSink() = default;
};

// The tensor work of one recording. Recording has no effects, and may be dropped at any point.
// Any method may throw Refusal, after which the session is dropped.
class Session {
 public:
  virtual ~Session() = default;

  // Takes in a real tensor, once for each object. Its type is already guarded, and the runtime
  // keeps it alive while the program runs.
  virtual TensorId import(PyObject* tensor, guards::Source source) = 0;

  virtual PyTypeObject* type_of(TensorId tensor) const = 0;

  // Records a call for which Framework::knows is true. Throws graph::Undecided, before it has
  // written to any tensor, if it needs the value of an Integer or a Number.
  virtual Operand call(const Call& call) = 0;

  // Compiles. `escaping` has no repeats, and only tensors that `call` made. Returns null when
  // there is nothing to do at run time.
  virtual std::unique_ptr<Program> finish(std::span<const TensorId> escaping) = 0;
};

// One for the process. It never imports a library: it binds to one that the program has imported.
class Framework {
 public:
  virtual ~Framework() = default;

  // Looks for newly imported libraries. Called before each recording.
  virtual void refresh() = 0;

  // True for subclasses too, which Session::import refuses.
  virtual bool is_tensor_type(PyTypeObject* type) const = 0;

  // Whether instances are immutable, compare by value, and have only pure methods and getters,
  // so that the recorder may evaluate those itself: dtypes, devices, sizes and the like.
  virtual bool is_constant_type(PyTypeObject* type) const = 0;

  // Whether a table row covers this C callable. Types, such as torch.finfo, count as callables.
  virtual bool knows(PyObject* callable) const = 0;

  // Whether a C callable or descriptor is the library's at all, so that calling it is an eager op.
  virtual bool owns(PyObject* callable) const = 0;

  virtual std::unique_ptr<Session> begin(GuardSink& guards) = 0;
};

}  // namespace dy2st::bytecode
