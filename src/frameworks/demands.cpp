#include "frameworks/demands.h"

#include <algorithm>
#include <cmath>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks {

void refuse(Reason reason, std::string cause) { throw bytecode::Refusal{reason, std::move(cause)}; }

void check_shape(const Shape& shape) {
  constexpr double kMostElements = int64_t{1} << 36;
  constexpr size_t kMostAxes = 16;
  double count = 1;
  Shape unbounded;
  for (Size size : shape) {
    require(expect(size >= 0), "a size is negative");
    if (size.is_known_at_entry() || size.bounds().most < INT64_MAX) {
      count *= static_cast<double>(std::max<int64_t>(size.hint(), 1));
    } else {
      unbounded.push_back(size);
    }
  }
  cover(count <= kMostElements && shape.size() <= kMostAxes, "the shape is too large");
  for (Size size : unbounded) {
    const double most =
        std::pow(kMostElements / count, 1.0 / static_cast<double>(unbounded.size()));
    cover(expect(size <= static_cast<int64_t>(most)), "the shape is too large");
  }
}

Shape broadcast(std::span<const Size> a, std::span<const Size> b) {
  const std::optional<Shape> shape = graph::broadcast_shapes(a, b);
  require(shape.has_value(), "the shapes do not broadcast");
  check_shape(*shape);
  return *shape;
}

bool fits_into(std::span<const Size> shape, std::span<const Size> whole) {
  return match(broadcast(whole, shape), whole);
}

void check_given_shape(graph::Graph& graph, const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  check_shape(shape);
  Size count = 1;
  for (Size size : shape) count *= max(size, 1);
  if (count.is_known_at_entry() || count.surely_fits()) {
    return cover(expect(count <= kMostElements), "the shape is too large");
  }
  // A plan's integers wrap around.
  Value real_count = constant(graph, graph::Scalar::of_int(DType::Float64, 1));
  for (Size size : shape) real_count = real_count * formulas::size_like(real_count, max(size, 1));
  check(real_count <= kMostElements);
}

void cover_at_run_time(Value condition, const char* exception) {
  const std::optional<graph::Scalar> known = as_constant(condition);
  cover(!known || known->as_int() != 0, exception);
  if (!known) check(condition);
}

}  // namespace dy2st::frameworks
