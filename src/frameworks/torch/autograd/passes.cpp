#include "frameworks/torch/autograd/passes.h"

#include <algorithm>

#include "bytecode/framework.h"
#include "frame_hook/names.h"
#include "frame_hook/scratch.h"
#include "frameworks/memory.h"
#include "graph/autodiff/sweep.h"

namespace dy2st::frameworks::torch {
namespace {

// A compiled function, which calls no library and hands nothing over.
class Compiled final : private Caller {
 public:
  Compiled(const Library& library, Gpu* gpu, const graph::Function& function)
      : library_(library), gpu_(gpu) {
    auto [graph, given, outputs] = extracted(function);
    const graph::Symbols::Use use(graph.symbols());
    graph::Flow flow(graph);
    Handover handover(flow, evaluator_);
    for (const graph::Fact& fact : graph.symbols()->assumptions()) evaluator_.require(fact);
    given_count_ = given.size();
    given.insert(given.end(), outputs.begin(), outputs.end());
    for (const auto& [node, layout] : given) {
      const Size bytes = graph::element_count(graph.shape(node)) * item_size(graph.dtype(node));
      recipes_.push_back({.origin = Origin::Allocated,
                          .maker = &library,
                          .dtype = graph.dtype(node),
                          .traits = {.is_on_gpu = gpu != nullptr},
                          .shape = handover.ints(layout.shape),
                          .strides = handover.ints(layout.strides),
                          .bytes = handover.word(bytes)});
    }
    computation_.emplace(std::move(graph), std::vector<Computation::Parameter>(), required_isa(),
                         gpu);
  }

  // Gives None if a tensor is not an ordinary one.
  Ref run(PyObject* numbers, PyObject* tensors) {
    Scratch<int64_t, 32> symbols(PyTuple_GET_SIZE(numbers));
    for (size_t i = 0; i < symbols.size(); ++i)
      symbols[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(numbers, i));
    Scratch<int64_t, 256> entry(evaluator_.word_count());
    if (!evaluator_.run(symbols.data(), entry.data()) ||
        std::cmp_not_equal(PyList_GET_SIZE(tensors), given_count_))
      throw graph::InternalError("a backward pass does not fit its forward pass");
    const Words words{entry.data()};
    Scratch<void*> buffers(recipes_.size());
    Scratch<Ref> copies(given_count_);
    for (size_t i = 0; i < given_count_; ++i) {
      PyObject* const tensor = PyList_GET_ITEM(tensors, i);
      const bool is_absent = tensor == Py_None;  // Its branch did not run, so it is not read.
      if (const auto data =
              is_absent ? std::nullopt : library_.find_elements(tensor, recipes_[i], words)) {
        buffers[i] = const_cast<void*>(*data);
        continue;
      }
      Description seen;
      if (!is_absent &&
          !(library_.is_plain_type(Py_TYPE(tensor)) && library_.native.describe(tensor, seen)))
        return Ref::borrow(Py_None);
      buffers[i] = library_.allocate(recipes_[i], words, copies[i]);
      if (!is_absent) Ref::checked(PyObject_CallMethodOneArg(copies[i].get(), "copy_"_s, tensor));
    }
    Ref results = Ref::checked(PyList_New(0));
    for (size_t i = given_count_; i < recipes_.size(); ++i) {
      Ref result;
      buffers[i] = library_.allocate(recipes_[i], words, result);
      if (PyList_Append(results.get(), result.get()) != 0) throw PythonError();
    }
    if (gpu_ != nullptr) gpu_->forget_failure();
    // It has no checks, so only memory can fail it.
    if (computation_->run(buffers.data(), symbols.data(), *this, false) != Verdict::Passed) {
      if (gpu_ != nullptr) gpu_->raise_failure();
      throw std::bad_alloc();
    }
    return results;
  }

 private:
  int count_threads() override { return library_.count_threads(); }
  void undo_calls() override {}
  bool call(size_t /*number*/, std::span<const void* const> /*operands*/) override { return false; }
  const void* result(size_t /*number*/, size_t /*position*/) override { return nullptr; }
  void receive(int /*exit*/, std::span<const void* const> /*values*/) override {}

  const Library& library_;
  Gpu* gpu_;  // Null for the CPU.
  graph::Evaluator evaluator_;
  std::vector<Recipe> recipes_;  // Of what is given, and then of the results.
  size_t given_count_;
  std::optional<Computation> computation_;
};

struct Pass {
  const Library& library;
  Gpu* gpu;
  graph::Function function;
  std::optional<Compiled> compiled;
};

Pass& pass_of(PyObject* capsule) {
  return *static_cast<Pass*>(PyCapsule_GetPointer(capsule, nullptr));
}

template <typename Body>
PyObject* for_python(const Body& body) try {
  return body().release();
} catch (const PythonError&) {
  return nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
} catch (const graph::NotDifferentiable& failure) {
  return PyErr_Format(PyExc_RuntimeError, "dy2st cannot differentiate again: %s",
                      failure.cause.c_str());
} catch (const std::exception& error) {
  return PyErr_Format(PyExc_RuntimeError, "an error in dy2st: %s", error.what());
}

PyObject* run(PyObject* capsule, PyObject* const* args, Py_ssize_t /*count*/) {
  return for_python([&] {
    Pass& pass = pass_of(capsule);
    if (!pass.compiled) pass.compiled.emplace(pass.library, pass.gpu, pass.function);
    return pass.compiled->run(args[0], args[1]);
  });
}

// Takes the positions of the results that have a gradient.
PyObject* differentiate(PyObject* capsule, PyObject* positions) {
  return for_python([&] {
    const Pass& pass = pass_of(capsule);
    std::vector<size_t> outputs;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(positions); ++i)
      outputs.push_back(PyLong_AsSize_t(PyTuple_GET_ITEM(positions, i)));
    graph::Function part = pass.function;
    const std::vector<size_t> targets = keep_outputs(part, outputs);
    const Ref made = make_pass(pass.library, pass.gpu, derivative(part), false);
    const Ref kept = make_int_tuple(Shape(targets.begin(), targets.end()));
    return Ref::checked(PyTuple_Pack(2, made.get(), kept.get()));
  });
}

}  // namespace

Ref glue(const char* name) { return import_module("dy2st._autograd").attr(name); }

Ref make_pass(const Library& library, Gpu* gpu, graph::Function function, bool is_urgent) {
  static PyMethodDef methods[] = {
      {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)), METH_FASTCALL},
      {"differentiate", differentiate, METH_O}};
  auto pass = std::make_unique<Pass>(Pass{library, gpu, std::move(function)});
  if (is_urgent) pass->compiled.emplace(library, gpu, pass->function);
  const Ref capsule = Ref::checked(
      PyCapsule_New(pass.release(), nullptr, [](PyObject* self) { delete &pass_of(self); }));
  return invoke(glue("Pass"), Ref::checked(PyCFunction_New(&methods[0], capsule.get())),
                Ref::checked(PyCFunction_New(&methods[1], capsule.get())));
}

}  // namespace dy2st::frameworks::torch
