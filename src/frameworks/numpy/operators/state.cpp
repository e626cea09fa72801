// Calls that read or make NumPy's own state.
#include <algorithm>

#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

// What np.errstate and np.seterr put in the context variable. It is immutable, so runs may share
// it.
Operand record_make_error_state(const Args& args) {
  const bytecode::Call& call = args.call;
  const Ref keywords = Ref::checked(PyDict_New()), none = Ref::checked(PyTuple_New(0));
  for (size_t i = 0; i < call.args.size(); ++i) {
    if (call.args[i].kind != Kind::Constant) throw graph::Undecided{};
    if (PyDict_SetItem(keywords.get(), call.keywords[i], call.args[i].object.get()) != 0)
      throw PythonError();
  }
  return constant_operand(args.recording.errors.within(
      [&] { return Ref::checked(PyObject_Call(call.callable, none.get(), keywords.get())); }));
}

}  // namespace

Rows state_rows() {
  return {
      {"_core._multiarray_umath._make_extobj",
       "*, str all=None, str divide=None, str over=None, str under=None, str invalid=None",
       record_make_error_state},
  };
}

}  // namespace dy2st::frameworks::numpy
