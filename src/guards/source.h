// Where a value came from.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "graph/size.h"

namespace dy2st::guards {

// Names a slot. Checking a segment's guards fills each slot with the value that it has now.
enum class Source : uint32_t { None = UINT32_MAX };
constexpr size_t index(Source source) { return static_cast<size_t>(source); }

// A size or a stride, as a probe is to treat it. It compares a constant itself. For any other it
// writes the value that it sees to that one of the readings, and the guards check the rest.
struct Measure {
  graph::Size size;
  int reading = -1;
};

// A check that only another folder knows how to make, such as a tensor's dtype and strides.
class Probe {
 public:
  virtual ~Probe() = default;

  // Runs on every call, and must leave no Python error set. `object` is null for a probe of global
  // state. What it puts in `found`, such as a data pointer, goes in the probe's own slot.
  virtual bool check(PyObject* object, void*& found, int64_t* readings) const = 0;

  virtual std::string describe() const = 0;
};

}  // namespace dy2st::guards
