#include "runtime/journal.h"

#include "frame_hook/names.h"
#include "graph/log.h"

namespace dy2st::runtime {

using bytecode::Reason;

namespace {

std::string describe(const bytecode::Location& location) {
  return location.file + ":" + std::to_string(location.line) + " in " + location.function;
}

std::string source_line(const bytecode::Location& location) {
  const Ref line = Ref::checked(PyObject_CallMethod(import_module("linecache").get(), "getline",
                                                    "si", location.file.c_str(), location.line));
  return text_of(Ref::checked(PyObject_CallMethod(line.get(), "strip", nullptr)).get());
}

void log_exit(const bytecode::Exit& exit) {
  if (!graph::is_logged("breaks")) return;
  std::string text = exit.refusal.cause + "\n";
  for (const bytecode::Location& frame : exit.stack) text += "  " + describe(frame) + "\n";
  graph::log("breaks", text);
}

}  // namespace

void note_recording(const Segment& segment, double seconds) {
  totals.compiles += segment.runs_kernels;
  totals.compile_seconds += seconds;
  if (graph::is_logged("guards")) graph::log("guards", segment.guards.describe());
  for (int end = bytecode::Program::kMainEnd; end < std::ssize(segment.side_ends); ++end) {
    const std::optional<bytecode::Exit>& exit = segment.end(end).exit;
    if (exit && exit->refusal.reason != Reason::Pause && segment.met_tensor) log_exit(*exit);
  }
  for (const auto& [location, outcome] : segment.conversions) {
    graph::log("source",
               describe(location) + "\n  " + source_line(location) + "\n  is " + outcome + "\n");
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

void note_exit(const bytecode::Exit& exit, uint64_t times) {
  switch (exit.refusal.reason) {
    case Reason::Pause:
    case Reason::Raises: return;
    case Reason::LibraryCall: totals.library_calls += times; break;
    case Reason::ValueExit: totals.exits += times; break;
    case Reason::EagerOp: totals.eager_ops += times; break;
    case Reason::Break:
    case Reason::HandBack: totals.breaks += times; break;
  }
  if (journal != nullptr && times > 0) journal->exits.emplace_back(exit, times);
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
