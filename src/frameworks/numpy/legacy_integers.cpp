#include "frameworks/numpy/legacy_integers.h"

#include <numpy/random/bitgen.h>

#include <bit>
#include <optional>

#include "frame_hook/names.h"

namespace dy2st::frameworks::numpy {
namespace {

std::optional<int64_t> small_int(PyObject* object) {
  if (!PyLong_CheckExact(object)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 && value >= INT32_MIN && value <= INT32_MAX ? std::optional(value)
                                                                   : std::nullopt;
}

// NumPy has frozen this stream: it masks 32 bits at a time, until they are in range.
PyObject* draw(PyObject* method, PyObject* const* args, Py_ssize_t count) try {
  const std::optional<int64_t> low = count == 3 ? small_int(args[1]) : 0;
  const std::optional<int64_t> high = small_int(args[count - 1]);
  if (!low || !high || *low >= *high) return PyObject_Vectorcall(method, args, count, nullptr);
  const auto most = static_cast<uint32_t>(*high - *low - 1);
  if (most == 0) return PyLong_FromLongLong(*low);
  const Ref bits = Ref::checked(PyObject_GetAttr(args[0], "_bit_generator"_s));
  const Ref capsule = Ref::checked(PyObject_GetAttr(bits.get(), "capsule"_s));
  auto* const source = static_cast<bitgen_t*>(PyCapsule_GetPointer(capsule.get(), "BitGenerator"));
  if (source == nullptr) return nullptr;
  const uint32_t mask = UINT32_MAX >> std::countl_zero(most);
  for (;;) {
    const uint32_t offset = source->next_uint32(source->state) & mask;
    if (offset <= most) return PyLong_FromLongLong(*low + offset);
  }
} catch (const PythonError&) {
  return nullptr;
}

}  // namespace

Ref quick_randint(PyObject* method) {
  static PyMethodDef definition{"randint",
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(draw)),
                                METH_FASTCALL, nullptr};
  return Ref::checked(PyCFunction_New(&definition, method));
}

}  // namespace dy2st::frameworks::numpy
