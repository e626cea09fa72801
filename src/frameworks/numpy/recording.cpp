#include "frameworks/numpy/recording.h"

#include "frameworks/numpy/probes.h"

namespace dy2st::frameworks::numpy {

Import Recording::guard(PyObject* object, guards::Source source) {
  PyTypeObject* const type = Py_TYPE(object);
  if (const std::optional<DType> dtype = library.dtype_of_scalar(type)) {
    return {{type, &library.scalars},
            *dtype,
            {},
            {},
            guards.probe(source, std::make_unique<ScalarProbe>())};
  }
  cover(type == library.array_type, "an operand is of a subclass of ndarray");
  auto probe = std::make_unique<ArrayProbe>(object, source, guards);
  const std::optional<ArrayFacts> facts = probe->facts();
  const guards::Source slot = guards.probe(source, std::move(probe));
  cover(facts.has_value(), "an operand is not an aligned array of ordinary numbers");
  Import found{{type, &library.arrays, {.is_read_only = facts->is_read_only}},
               facts->dtype,
               facts->measures.layout(),
               {},
               slot};
  for (size_t axis = 0; axis < found.layout.shape.size(); ++axis) {
    if ((facts->flipped >> axis & 1) != 0) found.flipped.push_back(axis);
  }
  return found;
}

const Tensor& Recording::tensor(TensorId id) {
  const Tensor& found = objects.tensor(id);
  cover(found.is_empty_series() || found.maker == &library.arrays || is_scalar(found),
        "an operand is torch's");
  return found;
}

void Recording::write(const Tensor& target, const Layout& part, Value value) {
  require(!is_scalar(target) && !target.traits.is_read_only, "the target is read-only");
  cover(!may_overlap_itself(part), "the target's elements may share memory");
  memory.write({target.storage, target.dtype, part}, broadcast_to(value, part.shape), false);
}

const Tensor& Recording::allocate(Value value, const Shape& strides, std::optional<Value> proviso) {
  return objects.add(
      objects.allocated({library.array_type, &library.arrays}, value, strides, proviso));
}

const Tensor& Recording::scalar(Value value) {
  return objects.add(
      objects.allocated({library.scalar_type(value.dtype()), &library.scalars}, value, {}));
}

const Tensor& Recording::view(const Tensor& of, Array array, bool is_read_only) {
  cover(!is_scalar(of), "a view is taken of a scalar");
  const Species species{library.array_type,
                        &library.arrays,
                        {.is_read_only = is_read_only || of.traits.is_read_only}};
  return objects.add(objects.view_of(species, of, std::move(array), ViewKind::Plain));
}

}  // namespace dy2st::frameworks::numpy
