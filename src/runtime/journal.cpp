#include "runtime/journal.h"

#include "graph/log.h"

namespace dy2st::runtime {

using bytecode::Reason;

void note_recording(const Segment& segment, double seconds) {
  totals.compiles += segment.runs_kernels;
  totals.compile_seconds += seconds;
  if (graph::is_logged("guards")) graph::log("guards", segment.guards.describe());
  if (segment.exit && segment.met_tensor && graph::is_logged("breaks")) {
    std::string text = segment.exit->refusal.cause + "\n";
    for (const bytecode::Location& frame : segment.exit->stack) {
      text += "  " + frame.file + ":" + std::to_string(frame.line) + " in " + frame.function + "\n";
    }
    graph::log("breaks", text);
  }
}

void note_miss(const Segment& segment, const guards::Guard& failed) {
  if (graph::is_logged("recompiles")) {
    graph::log("recompiles", "changed: " + segment.guards.describe(failed));
  }
}

void note_run(const std::shared_ptr<Segment>& segment) {
  ++totals.runs;
  if (journal != nullptr) journal->runs.push_back(segment);
}

void note_exit(const bytecode::Exit& exit) {
  switch (exit.refusal.reason) {
    case Reason::Raises: return;
    case Reason::ValueExit: ++totals.exits; break;
    case Reason::EagerOp: ++totals.eager_ops; break;
    case Reason::Break:
    case Reason::HandBack: ++totals.breaks; break;
  }
  if (journal != nullptr) journal->exits.push_back(exit);
}

Ref stack_of(const bytecode::Exit& exit) {
  Ref stack = Ref::checked(PyList_New(0));
  for (const bytecode::Location& frame : exit.stack) {
    const Ref entry =
        Ref::checked(Py_BuildValue("sis", frame.file.c_str(), frame.line, frame.function.c_str()));
    if (PyList_Append(stack.get(), entry.get()) < 0) throw PythonError();
  }
  return stack;
}

void raise_capture_error(const bytecode::Exit& exit) {
  const Ref error =
      Ref::checked(PyObject_CallMethod(import_module("dy2st._report").get(), "capture_error", "sO",
                                       exit.refusal.cause.c_str(), stack_of(exit).get()));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
}

}  // namespace dy2st::runtime
