// Decides which sizes and numbers are read on each run, and not held to their present values.
#include <bit>

#include "guards/builder.h"

namespace dy2st::guards {
namespace {

constexpr int64_t kMostSize = int64_t{1} << 36, kMostInteger = int64_t{1} << 40;

// What a Measure of an object is of, where it is not the size of that axis.
constexpr size_t kStrides = 1 << 10, kValue = 1 << 11;

std::optional<int64_t> small_integer(PyObject* object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  const bool is_small = overflow == 0 && value >= -kMostInteger && value <= kMostInteger;
  return is_small ? std::optional(value) : std::nullopt;
}

class IntegerProbe final : public Probe {
 public:
  explicit IntegerProbe(int reading) : reading_(reading) {}

  bool check(PyObject* object, void*& /*found*/, int64_t* readings) const override {
    const std::optional<int64_t> value = small_integer(object);
    readings[reading_] = value.value_or(0);
    return value.has_value();
  }
  std::string describe() const override { return "a small int"; }

 private:
  int reading_;
};

}  // namespace

bool Builder::varies(Place place, int64_t value) {
  const bool has_varied = history_.has_varied(place.hash, value);
  return dynamism_ != Dynamism::Never &&
         (has_varied || (dynamism_ == Dynamism::AtOnce && place.is_argument));
}

bool Builder::varies(Place place, PyObject* object) {
  if (PyFloat_CheckExact(object)) {
    return varies(place, std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)));
  }
  if (PyLong_CheckExact(object)) return varies(place, small_integer(object).value_or(INT64_MAX));
  return PyUnicode_CheckExact(object) && varies(Place{place.hash}, PyObject_Hash(object));
}

bool Builder::varies(Source source) {
  constexpr Py_ssize_t kMostItems = 16;
  PyObject* const object = value(source);
  const Place place = places_[index(source)];
  if (!PyTuple_Check(object)) return varies(place, object);
  bool has_varying_item = false;
  for (Py_ssize_t i = 0; i < std::min(PyTuple_GET_SIZE(object), kMostItems); ++i) {
    const size_t offset = offsetof(PyTupleObject, ob_item) + i * sizeof(PyObject*);
    has_varying_item |=
        varies(place_of(Op::Field, source, Source::None, offset), PyTuple_GET_ITEM(object, i));
  }
  return has_varying_item;
}

bool Builder::length_varies(Source list) {
  return varies(Place{mix(places_[index(list)].hash, kValue)}, PyList_GET_SIZE(value(list)));
}

std::optional<graph::Size> Builder::integer(Source source, std::optional<int64_t> least) {
  const std::optional<int64_t> now = small_integer(value(source));
  if (!now) return std::nullopt;
  const Measure measure =
      sizes.symbol(source, kValue, *now, least.value_or(-kMostInteger), kMostInteger);
  probe(source, std::make_unique<IntegerProbe>(measure.reading));
  return measure.size;
}

// Sizes that vary and are equal share a symbol, until a call shows that they need not be.
Measure Builder::size(Source tensor, size_t axis, int64_t now) {
  const Place place = places_[index(tensor)];
  if (!varies({mix(place.hash, axis), place.is_argument}, now) || now < 2 || now > kMostSize) {
    return {now};
  }
  if (const auto shared = sizes.shared(now)) return sizes.held_to(tensor, axis, *shared);
  const Measure measure = sizes.symbol(tensor, axis, now, 2, kMostSize);
  sizes.share(measure.size);
  return measure;
}

Measure Builder::stride(Source tensor, size_t axis, int64_t now,
                        std::optional<graph::Size> expected) {
  const size_t what = kStrides + axis;
  const bool has_varied = varies(Place{mix(places_[index(tensor)].hash, what)}, now);
  if (expected && !expected->is_constant()) return sizes.held_to(tensor, what, *expected);
  if (expected || !has_varied || now < 2 || now > kMostSize) return {now};
  return sizes.symbol(tensor, what, now, 2, kMostSize);
}

}  // namespace dy2st::guards
