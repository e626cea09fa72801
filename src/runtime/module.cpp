// dy2st._core: what the Python package is built on. No call of compiled code passes through here.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <unordered_map>

#include "bytecode/models/model.h"
#include "frameworks/coverage.h"
#include "frameworks/torch/gpu.h"
#include "kernels/target.h"
#include "runtime/compiled.h"
#include "runtime/global_mode.h"
#include "runtime/journal.h"

namespace dy2st::runtime {
namespace {

namespace py = pybind11;
using namespace py::literals;

py::object to_pybind(Ref reference) {
  return py::reinterpret_steal<py::object>(reference.release());
}

const char* kind_of(bytecode::Reason reason) {
  return reason == bytecode::Reason::ValueExit     ? "exits"
         : reason == bytecode::Reason::LibraryCall ? "library_calls"
         : reason == bytecode::Reason::EagerOp     ? "eager_ops"
                                                   : "breaks";
}

// Runs the call, and gives (result, [(graph, kernels)], [(kind, cause, stack, times)]).
py::tuple observe(const py::function& call) {
  Journal seen;
  struct Observing {
    Journal* outer;
    ~Observing() { journal = outer; }
  } const observing{std::exchange(journal, &seen)};
  const py::object result = call();
  py::list runs, exits;
  std::unordered_map<const Segment*, py::object> texts;  // A loop may run one many times.
  for (const std::shared_ptr<Segment>& segment : seen.runs) {
    py::object& text = texts[segment.get()];
    if (!text) text = py::make_tuple(segment->program->graph_text(), segment->program->kernels());
    runs.append(text);
  }
  for (const auto& [exit, times] : seen.exits) {
    exits.append(py::make_tuple(kind_of(exit.refusal.reason), exit.refusal.cause,
                                to_pybind(stack_of(exit)), times));
  }
  return py::make_tuple(result, runs, exits);
}

py::dict current_totals() {
  return py::dict("compiles"_a = totals.compiles, "runs"_a = totals.runs,
                  "breaks"_a = totals.breaks, "exits"_a = totals.exits,
                  "eager_ops"_a = totals.eager_ops, "library_calls"_a = totals.library_calls,
                  "compile_seconds"_a = totals.compile_seconds);
}

py::list covered_calls() {
  py::list rows;
  for (const auto& [library, group, names] : frameworks::coverage())
    rows.append(py::make_tuple(library, group, names));
  return rows;
}

PyCodeObject* checked_code(const py::object& code) {
  if (!PyCode_Check(code.ptr())) throw py::type_error("code must be a code object");
  return reinterpret_cast<PyCodeObject*>(code.ptr());
}

void skip(const py::object& object) {
  PyCodeObject* const code = checked_code(object);
  const bool may_be_inlined = frame_hook::CodeExtra<bytecode::Code>::find(code) != nullptr;
  const bool was_skipped = std::exchange(bytecode::Code::of(code).is_skipped, true);
  if (may_be_inlined && !was_skipped) Cache::drop_all_segments();
}

void reset() {
  Cache::drop_all_segments();
  forget_hotness();
  totals = {};
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  bytecode::load_opcode_tables();
  kernels::widest_isa();          // Rejects a bad DY2ST_ISA.
  bytecode::find_model(Py_None);  // Indexes the builtins before the program can replace any.
  py::register_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const PythonError&) {  // NOLINT(bugprone-empty-catch): the error is set already.
    }
  });

  module.attr("Compiled") = py::handle(reinterpret_cast<PyObject*>(compiled_type()));
  module.def("compile", [](const py::object& target, bool fullgraph, std::optional<bool> dynamic) {
    using enum guards::Dynamism;
    return to_pybind(make_compiled(target.ptr(), fullgraph,
                                   !dynamic   ? OnceVaried
                                   : *dynamic ? AtOnce
                                              : Never));
  });
  module.def("set_threshold", set_threshold);
  module.def("threshold", threshold);
  module.def("run_module_code", [](const py::object& code, const py::dict& globals) {
    run_module_code(reinterpret_cast<PyObject*>(checked_code(code)), globals.ptr());
  });
  module.def("skip", skip);
  module.def(
      "set_test_switches",
      [](uint32_t exit_step, bool hands_back, bool keeps_everything, bool converts,
         bool pauses_always) {
        bytecode::test_switches = {
            exit_step, hands_back ? bytecode::Reason::HandBack : bytecode::Reason::Break,
            keeps_everything, converts, pauses_always};
      },
      "exit_step"_a = 0, "hands_back"_a = false, "keeps_everything"_a = false, "converts"_a = true,
      "pauses_always"_a = false);
  module.def("set_checks_before_shortcut",
             [](size_t count) { return std::exchange(guards::checks_before_shortcut, count); });
  module.def("emulate_cuda", [](const std::string& library, const py::object& bindings) {
    frameworks::torch::Gpu::emulate(library, Ref::borrow(bindings.ptr()));
  });
  module.def("observe", observe);
  module.def("totals", current_totals);
  module.def("coverage", covered_calls);
  module.def("reset", reset);
}

}  // namespace dy2st::runtime
