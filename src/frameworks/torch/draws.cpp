// torch's generators have no lock to hold, so another thread may draw from one during a run. To put
// it back would then hand the same numbers out twice. So beside other threads a run lists its own
// draws. If it fails, it repeats them on a copy, and puts the generator back only if they account
// for its state. Otherwise the numbers are skipped, in a stream whose order was a race anyway.
#include "frameworks/torch/draws.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "frame_hook/internals.h"
#include "frame_hook/names.h"
#include "frameworks/torch/gpu.h"

namespace dy2st::frameworks::torch {
namespace {

bool has_other_threads() { return frame_hook::has_other_threads(PyThreadState_Get()); }

class ThreadProbe final : public guards::Probe {
 public:
  bool check(PyObject* /*object*/, void*& /*found*/, int64_t* /*readings*/) const override {
    return has_other_threads() == has_others_;
  }
  std::string describe() const override {
    return has_others_ ? "there are other threads" : "there is no other thread";
  }

 private:
  const bool has_others_ = has_other_threads();
};

Ref call_method(const Ref& object, PyObject* name, const Ref& argument = {}) {
  return Ref::checked(PyObject_CallMethodObjArgs(object.get(), name, argument.get(), nullptr));
}

// One generator in one run.
class Stream {
 public:
  // `given` is null for the device's usual generator.
  Stream(const Library& library, Ref usual, PyObject* given, bool is_on_gpu)
      : library_(library),
        usual_(std::move(usual)),
        generator_(given != nullptr ? Ref::borrow(given) : usual_),
        first_state_(call_method(generator_, "get_state"_s)),
        is_shared_(has_other_threads()),
        last_state_(is_on_gpu ? first_state_ : Ref()) {
    open.push_back(this);
  }
  Stream(const Stream&) = delete;
  ~Stream() { std::erase(open, this); }

  static PyObject* draw(PyObject* function, PyObject* arguments, PyObject* keywords) try {
    PyObject* const given = keywords != nullptr ? PyDict_GetItem(keywords, "generator"_s) : nullptr;
    const auto found =
        std::ranges::find_if(open, [&](const Stream* s) { return s->serves(given); });
    if (found == open.end()) return PyObject_Call(function, arguments, keywords);
    if ((*found)->last_state_) return (*found)->follow(function, arguments, keywords).release();
    (*found)->draws_.push_back(
        {Ref::borrow(function), Ref::borrow(arguments),
         Ref::checked(keywords != nullptr ? PyDict_Copy(keywords) : PyDict_New())});
    return PyObject_Call(function, arguments, keywords);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }

  void undo() const {
    if (!is_shared_ || has_only_own_draws()) call_method(generator_, "set_state"_s, first_state_);
  }

 private:
  struct Draw {
    Ref function, arguments, keywords;
  };

  bool serves(PyObject* given) const {
    if (!is_shared_) return false;
    const bool is_default = given == nullptr || given == Py_None;
    return generator_.get() == (is_default ? usual_.get() : given);
  }

  bool is_at(const Ref& state) const {
    return call_method(call_method(generator_, "get_state"_s), "equal"_s, state).get() == Py_True;
  }

  Ref follow(PyObject* function, PyObject* arguments, PyObject* keywords) {
    was_moved_ = was_moved_ || !is_at(last_state_);
    Ref result = Ref::checked(PyObject_Call(function, arguments, keywords));
    last_state_ = call_method(generator_, "get_state"_s);
    return result;
  }

  bool has_only_own_draws() const {
    if (last_state_) return !was_moved_ && is_at(last_state_);
    const Ref copy = invoke(library_.c_module.attr("Generator"), generator_.attr("device"));
    call_method(copy, "set_state"_s, first_state_);
    for (const auto& [function, arguments, keywords] : draws_) {
      if (PyDict_SetItem(keywords.get(), "generator"_s, copy.get()) < 0) throw PythonError();
      // One that raised does so again, at the same place in the stream.
      if (!Ref::steal(PyObject_Call(function.get(), arguments.get(), keywords.get())))
        PyErr_Clear();
    }
    return is_at(call_method(copy, "get_state"_s));
  }

  static inline thread_local std::vector<Stream*> open;  // Oldest first.

  const Library& library_;
  Ref usual_, generator_, first_state_;
  bool is_shared_;
  std::vector<Draw> draws_;
  // A GPU's dropout cannot be repeated on a copy. But there a draw only moves an offset, so the
  // state after the run's latest draw is kept in place of the list.
  Ref last_state_;
  bool was_moved_ = false;
};

// The function, made to list its calls. It is kept for good.
PyObject* listing(PyObject* function) {
  static PyMethodDef definition{
      "draw", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Stream::draw)),
      METH_VARARGS | METH_KEYWORDS, nullptr};
  static std::unordered_map<PyObject*, PyObject*> wrappers;
  PyObject*& wrapper = wrappers[function];
  if (wrapper == nullptr) wrapper = Ref::checked(PyCFunction_New(&definition, function)).release();
  return wrapper;
}

}  // namespace

CallRequest as_draw(Recording& recording, CallRequest request) {
  const auto is_loop = [&](graph::NodeId id) {
    return recording.graph().op(id) == graph::Op::Loop;
  };
  // There the list would have no bound.
  if (!recording.is_on_gpu && std::ranges::any_of(recording.memory.flow.markers(), is_loop)) {
    recording.guards.probe(guards::Source::None, std::make_unique<ThreadProbe>());
    if (has_other_threads())
      refuse(Reason::ValueExit, "a random draw in a loop, while other threads exist");
  }
  request.call.callable = listing(request.call.callable);
  const Ref usual = recording.is_on_gpu ? recording.gpu().generator
                                        : recording.library.c_module.attr("default_generator");
  request.hooks.save = [&library = recording.library, usual,
                        is_on_gpu = recording.is_on_gpu](PyObject* given) -> Undo {
    return
        [stream = std::make_shared<Stream>(library, usual, given, is_on_gpu)] { stream->undo(); };
  };
  return request;
}

}  // namespace dy2st::frameworks::torch
