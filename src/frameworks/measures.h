// The sizes and strides of an imported array, as its probe checks them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bytecode/framework.h"
#include "frameworks/layout.h"

namespace dy2st::frameworks {

class Measures {
 public:
  // The guards decide which are symbolic. Without them, all are constants.
  Measures(std::span<const int64_t> shape, std::span<const int64_t> strides, guards::Source source,
           bytecode::GuardSink* guards);

  Layout layout() const;

  // Compares the constants, and writes the rest to the readings.
  bool take(std::span<const int64_t> shape, std::span<const int64_t> strides,
            int64_t* readings) const {
    return shape.size() == sizes_.size() && take(shape, sizes_, readings) &&
           take(strides, strides_, readings);
  }

  std::string describe() const;

 private:
  static bool take(std::span<const int64_t> seen, const std::vector<guards::Measure>& measures,
                   int64_t* readings) {
    for (size_t axis = 0; axis < measures.size(); ++axis) {
      if (measures[axis].reading >= 0) {
        readings[measures[axis].reading] = seen[axis];
      } else if (seen[axis] != measures[axis].size.bits()) {
        return false;
      }
    }
    return true;
  }

  std::vector<guards::Measure> sizes_, strides_;
  std::shared_ptr<graph::Symbols> symbols_ = graph::Symbols::current();
};

}  // namespace dy2st::frameworks
