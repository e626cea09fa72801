#include "bytecode/actions.h"

#include "frame_hook/names.h"
#include "guards/guards.h"

namespace dy2st::bytecode::actions {
namespace {

void check(int status) {
  if (status < 0) throw PythonError();
}

}  // namespace

Ref call(Operands operands, size_t) {
  return Ref::checked(
      PyObject_Vectorcall(operands[0], operands.data() + 1, operands.size() - 1, nullptr));
}

Ref bind(Operands operands, size_t) {
  PyObject *descriptor = operands[0], *receiver = operands[1];
  const descrgetfunc get = Py_TYPE(descriptor)->tp_descr_get;
  if (Py_IS_TYPE(descriptor, &PyClassMethodDescr_Type)) {
    return Ref::checked(get(descriptor, nullptr, receiver));
  }
  return Ref::checked(get(descriptor, receiver, reinterpret_cast<PyObject*>(Py_TYPE(receiver))));
}

Ref allocate(Operands operands, size_t) {
  const newfunc create = reinterpret_cast<PyTypeObject*>(operands[0])->tp_new;
  return Ref::checked(create(reinterpret_cast<PyTypeObject*>(operands[1]),
                             actions::make_tuple(operands.subspan(2), 0).get(), nullptr));
}

Ref make_tuple(Operands operands, size_t) {
  Ref tuple = Ref::checked(PyTuple_New(operands.size()));
  for (size_t i = 0; i < operands.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, Ref::borrow(operands[i]).release());
  }
  return tuple;
}

Ref make_function(Operands operands, size_t) {
  return Ref::checked(PyFunction_New(operands[0], operands[1]));
}

Ref set_field(Operands operands, size_t offset) {
  if (operands[0] == nullptr) return {};
  return Ref::steal(
      std::exchange(guards::field_at(operands[0], offset), Ref::borrow(operands[1]).release()));
}

Ref set_gradient(Operands operands, size_t) {
  check(PyObject_GenericSetAttr(operands[0], "grad"_s, operands[1]));
  return {};
}

Ref instance_dict(Operands operands, size_t) {
  return Ref::checked(PyObject_GenericGetDict(operands[0], nullptr));
}

Ref append(Operands operands, size_t) {
  for (PyObject* item : operands.subspan(1)) check(PyList_Append(operands[0], item));
  return {};
}

Ref extend(Operands operands, size_t) {
  check(PyList_SetSlice(operands[0], PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, operands[1]));
  return {};
}

// Gives back the old items, so that none is freed before the list has its new ones.
Ref clear(Operands operands, size_t) {
  Ref old = Ref::checked(PyList_GetSlice(operands[0], 0, PY_SSIZE_T_MAX));
  // A sort empties its list, and notices that it was changed even if it is empty again.
  if (PyList_GET_SIZE(old.get()) == 0) check(PyList_Append(operands[0], Py_None));
  check(PyList_SetSlice(operands[0], 0, PY_SSIZE_T_MAX, nullptr));
  return old;
}

Ref tuple_of_series(Operands operands, size_t) { return Ref::checked(PyList_AsTuple(operands[0])); }

Ref zip_lists(Operands operands, size_t) {
  const Ref zip = Ref::checked(PyObject_Vectorcall(reinterpret_cast<PyObject*>(&PyZip_Type),
                                                   operands.data(), operands.size(), nullptr));
  return Ref::checked(PySequence_List(zip.get()));
}

// The position is anything if the choice itself is in an alternative that is not taken.
Ref choose(Operands operands, size_t) {
  const size_t position = PyLong_AsLongLong(operands[0]);
  return position < operands.size() - 1 ? Ref::borrow(operands[position + 1]) : Ref();
}

Ref set_items(Operands operands, size_t) {
  const auto set = PyODict_Check(operands[0]) ? PyODict_SetItem : PyDict_SetItem;
  for (size_t i = 1; i < operands.size(); i += 2) {
    check(set(operands[0], operands[i], operands[i + 1]));
  }
  return {};
}

Ref delete_item(Operands operands, size_t) {
  check((PyODict_Check(operands[0]) ? PyODict_DelItem : PyDict_DelItem)(operands[0], operands[1]));
  return {};
}

Ref add_all(Operands operands, size_t) {
  for (PyObject* item : operands.subspan(1)) check(PySet_Add(operands[0], item));
  return {};
}

}  // namespace dy2st::bytecode::actions
