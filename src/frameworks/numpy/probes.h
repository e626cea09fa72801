// The guards on arrays and scalars. Each is made from what it finds at recording.
#pragma once

#include <optional>
#include <string>

#include "frameworks/measures.h"
#include "frameworks/numpy/library.h"

namespace dy2st::frameworks::numpy {

struct ArrayFacts {
  DType dtype;
  Measures measures;
  uint32_t flipped;
  bool is_read_only;
};

// Holds an array to its facts and finds its lowest element. For an array that kernels cannot take,
// which has no facts, it checks only that this is still so.
class ArrayProbe final : public guards::Probe {
 public:
  ArrayProbe(PyObject* array, guards::Source source, bytecode::GuardSink& guards);

  bool check(PyObject* array, void*& found, int64_t* readings) const override;
  std::string describe() const override;

  const std::optional<ArrayFacts>& facts() const { return facts_; }

 private:
  std::optional<ArrayFacts> facts_;
};

// Finds a scalar's value. Its type, which is guarded already, says all the rest.
class ScalarProbe final : public guards::Probe {
 public:
  bool check(PyObject* scalar, void*& found, int64_t* /*readings*/) const override {
    found = Library::value_in(scalar);
    return true;
  }
  std::string describe() const override { return "any value"; }
};

}  // namespace dy2st::frameworks::numpy
