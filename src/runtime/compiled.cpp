#include "runtime/compiled.h"

#include <structmember.h>

#include <algorithm>

#include "frame_hook/scratch.h"
#include "runtime/executor.h"

namespace dy2st::runtime {
namespace {

struct Compiled {
  PyObject base;
  vectorcallfunc call;
  PyObject* target;
  PyObject* dict;
  PyObject* weak_references;
  Cache* cache;
};

Compiled& fields(PyObject* self) { return *reinterpret_cast<Compiled*>(self); }

PyObject* call(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  const size_t count =
      PyVectorcall_NARGS(flags) + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
  Scratch<PyObject*, 8> slots(1 + count);
  slots[0] = fields(self).target;
  std::copy_n(args, count, slots.begin() + 1);
  return run_call(*fields(self).cache, slots, keywords).release();
}

// In a class, it binds to an instance just when its target would.
PyObject* bind(PyObject* self, PyObject* instance, PyObject*) {
  if (instance == nullptr || !PyFunction_Check(fields(self).target))
    return Ref::borrow(self).release();
  return PyMethod_New(self, instance);
}

// There is no tp_clear: the target is older than this object, so any cycle has a mutable link.
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(fields(self).target);
  Py_VISIT(fields(self).dict);
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  const Compiled dying = fields(self);
  const Ref type = Ref::steal(reinterpret_cast<PyObject*>(Py_TYPE(self)));
  const Ref target = Ref::steal(dying.target), dict = Ref::steal(dying.dict);
  PyObject_GC_Del(self);
  delete dying.cache;
}

PyObject* represent(PyObject* self) {
  return PyUnicode_FromFormat("dy2st.compile(%R)", fields(self).target);
}

PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Compiled, call), READONLY},
    {"__dictoffset__", T_PYSSIZET, offsetof(Compiled, dict), READONLY},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Compiled, weak_references), READONLY},
    {"_dy2st_target", T_OBJECT, offsetof(Compiled, target), READONLY},
    {},
};

PyGetSetDef getters[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};

PyType_Slot type_slots[] = {
    {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
    {Py_tp_descr_get, reinterpret_cast<void*>(bind)},
    {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
    {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
    {Py_tp_repr, reinterpret_cast<void*>(represent)},
    {Py_tp_members, members},
    {Py_tp_getset, getters},
    {},
};

}  // namespace

PyTypeObject* compiled_type() {
  static PyType_Spec spec{"dy2st._core.Compiled", sizeof(Compiled), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                              Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                          type_slots};
  static PyObject* const type = Ref::checked(PyType_FromSpec(&spec)).release();
  return reinterpret_cast<PyTypeObject*>(type);
}

size_t compiled_target_offset() { return offsetof(Compiled, target); }

Ref make_compiled(PyObject* target, bool fullgraph, guards::Dynamism dynamism) {
  Ref self = Ref::checked(PyType_GenericAlloc(compiled_type(), 0));
  Compiled& compiled = fields(self.get());
  compiled.call = call;
  compiled.target = Ref::borrow(target).release();
  compiled.cache = new Cache(fullgraph ? Cache::Mode::FullGraph : Cache::Mode::Lenient, dynamism);
  return self;
}

}  // namespace dy2st::runtime
