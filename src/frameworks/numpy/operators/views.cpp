// Functions whose results share their argument's memory, or do so where they can.
#include "frameworks/numpy/operators/views.h"

#include <algorithm>

#include "frameworks/formulas/indexing.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"
#include "frameworks/table/slicing.h"

namespace dy2st::frameworks::numpy {
namespace {

using ViewFormula = Layout (*)(const Layout&, const Args&);

const Tensor& input_of(const Args& args) {
  cover(args["a"].kind != Kind::Tensor || !args.recording.is_scalar(args.tensor("a")),
        "the argument is a scalar");
  return args.as_array("a");
}

Recorder view_by(ViewFormula formula, bool is_read_only = false) {
  return [=](const Args& args) {
    const Tensor& a = input_of(args);
    return args.view(a, formula(a.layout, args), is_read_only);
  };
}

Axes reversed_axes(size_t rank) {
  Axes order = axis_range(0, rank);
  std::ranges::reverse(order);
  return order;
}

Value in_reverse(Value x) { return permute(x, reversed_axes(x.rank())); }

char settled(char order, const Layout& layout) {
  return order != 'A' ? order : is_only_fortran(layout) ? 'F' : 'C';
}

Operand reshaped_array(const Args& args, const Tensor& a, const Shape& given, char order) {
  if (surely_equal(given, a.shape())) return args.view(a, a.layout);
  const Shape shape = inferred_shape(given, a.element_count());
  if (const auto layout = viewed_as(a.layout, shape, order)) return args.view(a, *layout);
  const Value x = args.recording.read(a);
  if (order == 'C') return args.new_array(reshape(x, shape));
  return args.new_array(in_reverse(reshape(in_reverse(x), {shape.rbegin(), shape.rend()})),
                        fortran_strides(shape));
}

Operand record_reshape(const Args& args) {
  const Shape shape = args.sizes("shape");
  const Tensor& a = shape.empty() ? input_of(args) : args.as_array("a");
  return reshaped_array(args, a, shape, settled(args.order("CFA", 'C'), a.layout));
}

// The array's axes in the order in which `ravel` and `flatten` go through them.
Layout in_reading_order(const Args& args, const Layout& layout) {
  const char order = settled(args.order("CFAK", 'C'), layout);
  if (order == 'K') return permuted(layout, iteration_order(layout.shape, {&layout, 1}));
  return order == 'F' ? transposed(layout) : layout;
}

template <bool may_share>
Operand record_ravel(const Args& args) {
  const Tensor& a = args.as_array("a");
  const Layout ordered = in_reading_order(args, a.layout);
  if (may_share && is_c_contiguous(ordered)) {
    return args.view(a, {{a.element_count()}, {1}, ordered.offset});
  }
  return args.new_array(formulas::flattened(args.recording.read({a.storage, a.dtype, ordered})));
}

Operand record_squeeze(const Args& args) {
  const Tensor& a = input_of(args);
  Axes kept = axis_range(0, a.rank());
  if (args.has("axis")) {
    cover(args["axis"].kind != Kind::List, "the axes are a list");
    for (const size_t axis : args.distinct_axes("axis", a.rank())) {
      require(expect(a.shape()[axis] == 1), "a size is not 1");
      std::erase(kept, axis);
    }
  } else {
    std::erase_if(kept, [&](size_t axis) { return happens(a.shape()[axis] == 1); });
  }
  return kept.size() == a.rank() ? tensor_operand(a) : args.view(a, permuted(a.layout, kept));
}

Operand record_expand_dims(const Args& args) {
  const Tensor& a = args.as_array("a");
  Axes added = args.distinct_axes("axis", a.rank() + args.ints("axis").size());
  std::ranges::sort(added);
  Shape shape = a.shape();
  for (const size_t axis : added) shape.insert(shape.begin() + axis, 1);
  return reshaped_array(args, a, shape, 'C');
}

template <size_t rank>
Operand record_at_least(const Args& args) {
  const Tensor& a = args.as_array("a");
  if (a.rank() >= rank) return tensor_operand(a);
  if (a.rank() == 0) return reshaped_array(args, a, Shape(rank, 1), 'C');
  Layout layout = a.rank() == 1 ? with_axis(a.layout, 0, 1, 0) : a.layout;
  return args.view(a, rank == 3 ? with_axis(layout, 2, 1, 0) : layout);
}

Layout transpose(const Layout& layout, const Args& args) {
  if (!args.has("axes")) return transposed(layout);
  const Axes order = args.distinct_axes("axes", layout.shape.size());
  require(order.size() == layout.shape.size(), "the axes do not match the array");
  return permuted(layout, order);
}

Layout swapped(const Layout& layout, int64_t a, int64_t b) {
  Axes order = axis_range(0, layout.shape.size());
  std::swap(order[wrap_axis(a, order.size())], order[wrap_axis(b, order.size())]);
  return permuted(layout, order);
}

Layout swap_axes(const Layout& layout, const Args& args) {
  return swapped(layout, args.integer("axis1"), args.integer("axis2"));
}

Layout transpose_matrices(const Layout& layout, const Args& /*args*/) {
  return swapped(layout, -2, -1);
}

Layout move_axes(const Layout& layout, const Args& args) {
  const Axes from = args.distinct_axes("source", layout.shape.size()),
             to = args.distinct_axes("destination", layout.shape.size());
  require(from.size() == to.size(), "the lengths differ");
  return with_axes_moved(layout, from, to);
}

Layout flip(const Layout& layout, const Args& args) {
  const size_t rank = layout.shape.size();
  cover(rank > 0, "the array has no dimensions");
  Layout result = layout;
  for (const size_t axis :
       args.has("axis") ? args.distinct_axes("axis", rank) : axis_range(0, rank))
    result = flipped(result, axis);
  return result;
}

template <int64_t axis>
Layout flip_axis(const Layout& layout, const Args& /*args*/) {
  return flipped(layout, wrap_axis(axis, layout.shape.size()));
}

Layout rotate(const Layout& layout, const Args& args) {
  const Axes axes = args.has("axes") ? args.distinct_axes("axes", layout.shape.size()) : Axes{0, 1};
  require(axes.size() == 2 && layout.shape.size() >= 2, "there is no plane to turn");
  Layout result = layout;
  for (int64_t turns = (args.size("k") % 4).pin(); turns > 0; --turns) {
    result = swapped(flipped(result, axes[1]), static_cast<int64_t>(axes[0]),
                     static_cast<int64_t>(axes[1]));
  }
  return result;
}

Layout diagonal(const Layout& layout, const Args& args) {
  const size_t rows = args.axis("axis1", layout.shape.size()),
               columns = args.axis("axis2", layout.shape.size());
  require(rows != columns, "the axes are the same");
  const Size offset = args.size("offset");
  cover(expect(offset > INT32_MIN) && expect(offset < INT32_MAX), "the offset is too large");
  return diagonal_of(layout, rows, columns, offset);
}

Operand record_broadcast_to(const Args& args) {
  const Tensor& a = args.as_array("a");
  Layout result{args.sizes("shape"), {}, a.layout.offset};
  check_given_shape(args.graph(), result.shape);
  require(a.rank() <= result.shape.size() && fits_into(a.shape(), result.shape),
          "the array does not broadcast to the shape");
  result.strides.resize(result.shape.size() - a.rank());
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    result.strides.push_back(happens(a.shape()[axis] == 1) ? 0 : a.layout.strides[axis]);
  }
  return args.view(a, result, true);
}

Layout slide_windows(const Layout& layout, const Args& args) {
  const size_t rank = layout.shape.size();
  const Shape windows = args.sizes("window_shape");
  Axes axes;
  for (const Size axis : args.has("axis") ? args.ints("axis") : Shape()) {
    axes.push_back(wrap_axis(axis.pin(), rank));
  }
  if (!args.has("axis")) axes = axis_range(0, rank);
  require(axes.size() == windows.size(), "the lengths differ");
  Layout result = layout;
  for (size_t i = 0; i < axes.size(); ++i) {
    cover(expect(windows[i] > 0) && expect(windows[i] <= result.shape[axes[i]]),
          "a window is empty or does not fit");
    result.shape[axes[i]] -= windows[i] - 1;
    result = with_axis(result, rank + i, windows[i], layout.strides[axes[i]]);
  }
  return result;
}

// Where each piece but the first begins.
Shape cuts_of(const Args& args, Size size) {
  constexpr int64_t kMostPieces = 1000;
  Shape given = args.sizes("indices_or_sections");
  if (!as_int(as_scalar(args.recording, args["indices_or_sections"]))) return given;
  const int64_t count = given[0].pin();
  cover(count > 0 && count <= kMostPieces, "there are no pieces, or too many");
  const bool is_even = args.name != "array_split";
  require(!is_even || expect(size % count == 0), "the pieces are not equal");
  Shape cuts;
  for (int64_t i = 1; i < count; ++i) {
    cuts.push_back(size / count * i + (is_even ? 0 : min(i, size % count)));
  }
  return cuts;
}

Operand pieces(const Args& args, const Tensor& a, size_t axis) {
  Operand list{Kind::List};
  std::optional<Size> start;
  const auto add = [&](std::optional<Size> stop) {
    list.items.push_back(args.view(a, slice_range(args.graph(), a.layout, axis, {start, stop})));
    start = stop;
  };
  for (const Size cut : cuts_of(args, a.shape()[axis])) add(cut);
  add({});
  return list;
}

Operand record_split(const Args& args) {
  const Tensor& a = input_of(args);
  return pieces(args, a, args.axis("axis", a.rank()));
}

}  // namespace

bool is_only_fortran(const Layout& layout) {
  return !is_c_contiguous(layout) && is_f_contiguous(layout);
}

Layout transposed(const Layout& layout) {
  return permuted(layout, reversed_axes(layout.shape.size()));
}

std::optional<Layout> viewed_as(const Layout& layout, const Shape& shape, char order) {
  const bool is_fortran = order == 'F';
  const auto without_ones = [&](Layout from) {
    Axes kept = axis_range(0, from.shape.size());
    std::erase_if(kept, [&](size_t axis) { return surely(from.shape[axis] == 1); });
    from = permuted(from, kept);
    return is_fortran ? transposed(from) : from;
  };
  // Asked first, because reshaping may assume that further sizes are 1.
  Axes ones = axis_range(0, shape.size());
  std::erase_if(ones, [&](size_t axis) { return !surely(shape[axis] == 1); });
  std::optional<Layout> result = reshaped(without_ones(layout), without_ones({shape, shape}).shape);
  if (!result) return result;
  if (is_fortran) result = transposed(*result);
  // An axis of size 1 is nested with the next one, or failing that, with the last.
  for (const size_t axis : ones) {
    const bool is_last = axis == result->shape.size();
    Size stride = 1;
    if (!result->shape.empty()) {
      const size_t other = is_last ? axis - 1 : axis;
      stride = result->strides[other] * (is_last == is_fortran ? result->shape[other] : 1);
    }
    result = with_axis(*result, axis, 1, stride);
  }
  return result;
}

Operand with_rank(Recording& recording, const Tensor& array, size_t rank, char order) {
  if (array.rank() >= rank) return tensor_operand(array);
  Layout layout = array.layout;
  const bool is_inner = order == 'F' || array.rank() == 0 || is_only_fortran(layout);
  const Size stride = is_inner ? 1 : layout.strides[0] * layout.shape[0];
  while (layout.shape.size() < rank) layout = with_axis(layout, 0, 1, stride);
  return tensor_operand(recording.view(array, layout));
}

Rows view_rows() {
  const std::string bare = "Any a, /", ordered = "Any a, str order=None";
  const std::string diagonals = "Any a, int offset=0, int axis1=0, int axis2=1";
  return {
      {".reshape", "Tensor a, Ints shape, /, *, str order=None", record_reshape},
      {"np.reshape", "Any a, /, Any shape, str order=None", record_reshape},
      {"ravel", ordered, record_ravel<true>},
      {".flatten", ordered, record_ravel<false>},
      {"array.squeeze np.squeeze", "Any a, Dims axis=None", record_squeeze},
      {"np.expand_dims", "Any a, Dims axis", record_expand_dims},
      {"np.atleast_1d", bare, record_at_least<1>},
      {"np.atleast_2d", bare, record_at_least<2>},
      {"np.atleast_3d", bare, record_at_least<3>},
      {"array.T array.transpose", bare, view_by(transpose)},
      {"scalar.T", "Tensor a, /", [](const Args& a) { return a["a"]; }},
      {"array.transpose", "Tensor a, Ints axes, /", view_by(transpose)},
      {"np.transpose", "Any a, Ints axes=None", view_by(transpose)},
      {"array.mT np.matrix_transpose", bare, view_by(transpose_matrices)},
      {"array.swapaxes np.swapaxes", "Any a, int axis1, int axis2, /", view_by(swap_axes)},
      {"np.moveaxis", "Any a, Dims source, Dims destination", view_by(move_axes)},
      {"np.flip", "Any a, /, Dims axis=None", view_by(flip)},
      {"np.flipud", bare, view_by(flip_axis<0>)},
      {"np.fliplr", bare, view_by(flip_axis<1>)},
      {"np.rot90", "Any a, /, int k=1", view_by(rotate)},
      {"np.rot90", "Any a, /, int k=1, Ints axes", view_by(rotate)},
      {"array.diagonal np.diagonal", diagonals, view_by(diagonal, true)},
      {"array.view", bare, view_by([](const Layout& a, const Args&) { return a; })},
      {"np.broadcast_to", "Any a, /, Any shape", record_broadcast_to},
      {"lib.stride_tricks.sliding_window_view", "Any a, /, Any window_shape, Dims axis=None",
       view_by(slide_windows, true)},
      {"np.split np.array_split", "Tensor a, /, Any indices_or_sections, int axis=0", record_split},
  };
}

}  // namespace dy2st::frameworks::numpy
