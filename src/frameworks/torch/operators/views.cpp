// Operators whose results share their input's memory.
#include <algorithm>

#include "frameworks/table/slicing.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using ViewFormula = Layout (*)(const Layout&, const Args&);

Recorder view_by(ViewFormula formula) {
  return [=](const Args& args) { return args.view(formula(args.input().layout, args)); };
}

// An axis that really exists, which a tensor of rank 0 lacks.
size_t existing_axis(const Args& args, Args::Name name) {
  require(args.input().rank() > 0, "the input has no dimensions");
  return args.axis(name, args.input().rank());
}

// From the parameter `name`, or from the tensor `other` in the "_as" spellings.
Shape requested_shape(const Args& args, Args::Name name) {
  return args.has("other") ? args.tensor("other").shape() : args.ints(name);
}

Layout viewed_as(const Layout& layout, const Shape& shape) {
  const std::optional<Layout> result = reshaped(layout, shape);
  cover(result.has_value(), "the strides do not allow this view");
  return *result;
}

Layout view_with_size(const Layout& layout, const Args& args) {
  return viewed_as(layout,
                   inferred_shape(requested_shape(args, "size"), args.input().element_count()));
}

Operand view_or_copy(const Args& args, const Shape& shape) {
  if (const auto layout = reshaped(args.input().layout, shape)) return args.view(*layout);
  return args.result(reshape(args.value("input"), shape));
}

Operand record_reshape(const Args& args) {
  return view_or_copy(args,
                      inferred_shape(requested_shape(args, "shape"), args.input().element_count()));
}

Operand record_flatten(const Args& args) {
  Shape shape = args.input().shape();
  const size_t first = args.axis("start_dim", shape.size()),
               last = args.axis("end_dim", shape.size());
  require(first <= last, "start_dim comes after end_dim");
  if (shape.empty()) return view_or_copy(args, {1});
  if (first == last) return args["input"];
  shape[first] = graph::element_count(std::span(shape).subspan(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return view_or_copy(args, shape);
}

Layout unflatten(const Layout& layout, const Args& args) {
  const size_t axis = existing_axis(args, "dim");
  require(!args.ints("sizes").empty(), "sizes is empty");
  const Shape parts = inferred_shape(args.ints("sizes"), layout.shape[axis]);
  Shape shape = layout.shape;
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return viewed_as(layout, shape);
}

Layout expand(const Layout& layout, const Args& args) {
  Shape shape = requested_shape(args, "size");
  require(shape.size() >= layout.shape.size(), "there are too few sizes");
  const size_t added = shape.size() - layout.shape.size();
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    Size& size = shape[added + axis];
    const Size old = layout.shape[axis];
    if (happens(size == -1)) size = old;
    require(surely(old == 1) || expect(size == old) || expect(old == 1),
            "a size other than 1 changes");
  }
  check_given_shape(args.graph(), shape);
  return expanded(layout, shape);
}

Layout squeeze(const Layout& layout, const Args& args) {
  const size_t rank = layout.shape.size();
  const Axes chosen = args.has("dim") ? wrap_axes(args.ints("dim"), rank) : axis_range(0, rank);
  Axes kept = axis_range(0, rank);
  std::erase_if(kept, [&](size_t a) {
    return std::ranges::count(chosen, a) > 0 && happens(layout.shape[a] == 1);
  });
  return permuted(layout, kept);
}

Layout unsqueeze(const Layout& layout, const Args& args) {
  return unsqueezed(layout, args.axis("dim", layout.shape.size() + 1));
}

Layout swapped(const Layout& layout, int64_t a, int64_t b) {
  Axes order = axis_range(0, layout.shape.size());
  const size_t first = wrap_axis(a, order.size()), second = wrap_axis(b, order.size());
  if (first != second) std::swap(order[first], order[second]);
  return permuted(layout, order);
}

Layout transpose(const Layout& layout, const Args& args) {
  return swapped(layout, args.integer("dim0"), args.integer("dim1"));
}

Layout swap_axes(const Layout& layout, const Args& args) {
  return swapped(layout, args.integer("axis0"), args.integer("axis1"));
}

Layout transpose_up_to_matrix(const Layout& layout, const Args& /*args*/) {
  require(layout.shape.size() <= 2, "the input has more than two dimensions");
  return swapped(layout, 0, -1);
}

Layout reverse_axes(const Layout& layout, const Args& /*args*/) {
  cover(layout.shape.size() == 2, "the input is not a matrix, and eager may warn");
  return swapped(layout, 0, 1);
}

Layout transpose_matrices(const Layout& layout, const Args& /*args*/) {
  cover(layout.shape.size() >= 2, "the input has no matrices");
  return swapped(layout, -2, -1);
}

Layout permute_axes(const Layout& layout, const Args& args) {
  require(args.ints("dims").size() == layout.shape.size(), "dims has the wrong length");
  return permuted(layout, wrap_axes(args.ints("dims"), layout.shape.size()));
}

Layout move_axes(const Layout& layout, const Args& args) {
  const size_t rank = layout.shape.size();
  require(is_sequence(args["source"]) == is_sequence(args["destination"]),
          "one argument is a sequence and the other is not");
  require(args.ints("source").size() == args.ints("destination").size(), "the lengths differ");
  const Axes from = wrap_axes(args.ints("source"), rank),
             to = wrap_axes(args.ints("destination"), rank);
  return with_axes_moved(layout, from, to);
}

Layout select(const Layout& layout, const Args& args) {
  const size_t axis = existing_axis(args, "dim");
  return selected(layout, axis,
                  wrap_position(args.graph(), args.size("index"), layout.shape[axis]));
}

Layout narrow(const Layout& layout, const Args& args) {
  const size_t axis = existing_axis(args, "dim");
  const Size size = layout.shape[axis], given = args.size("start"), length = args.size("length");
  const Size start = happens(given < 0) ? given + size : given;
  require(expect(start >= 0) && expect(length >= 0) && expect(start <= size - length),
          "the range is out of bounds");
  return sliced(layout, axis, start, length);
}

Layout diagonal(const Layout& layout, const Args& args) {
  const size_t rows = existing_axis(args, "dim1"), columns = existing_axis(args, "dim2");
  require(rows != columns, "the dimensions are the same");
  return diagonal_of(layout, rows, columns, args.size("offset"));
}

Layout unfold(const Layout& layout, const Args& args) {
  const size_t axis = existing_axis(args, "dimension");
  const Size size = args.size("size");
  require(expect(size >= 0) && expect(size <= layout.shape[axis]), "the window does not fit");
  Layout starts = layout;
  starts.shape[axis] -= size - 1;
  starts = slice_range(args.graph(), starts, axis, {.step = args.size("step")});
  return with_axis(starts, layout.shape.size(), size, layout.strides[axis]);
}

// More pieces than this cost more to record than to make eagerly.
constexpr int64_t kMostPieces = 10000;

Operand pieces(const Args& args, const Shape& lengths) {
  const size_t axis = existing_axis(args, "dim");
  const Layout& layout = args.input().layout;
  std::vector<Operand> views;
  Size start = 0;
  for (Size length : lengths) {
    require(expect(length >= 0) && expect(length <= layout.shape[axis] - start),
            "the sizes do not add up");
    views.push_back(args.view(sliced(layout, axis, start, length), ViewKind::Piece));
    start += length;
  }
  require(expect(start == layout.shape[axis]), "the sizes do not add up");
  return tuple_operand(std::move(views));
}

Size size_along_dim(const Args& args) { return args.input().shape()[existing_axis(args, "dim")]; }

// All but the last are of the given length.
Operand equal_pieces(const Args& args, Size length, std::optional<Size> usual_count = {}) {
  const Size size = size_along_dim(args);
  cover(expect(length > 0) && expect(size > 0), "there are no pieces");
  const bool is_usual = usual_count && expect((*usual_count - 1) * length < size);
  const int64_t count = (is_usual ? *usual_count : (size - 1) / length + 1).pin();
  cover(count <= kMostPieces, "there are too many pieces");
  Shape lengths(count, length);
  lengths.back() = size - (count - 1) * length;
  return pieces(args, lengths);
}

Operand record_chunk(const Args& args) {
  const int64_t chunks = args.integer("chunks");
  require(chunks > 0, "chunks is not positive");
  cover(chunks <= kMostPieces, "there are too many pieces");
  return equal_pieces(args, (size_along_dim(args) - 1) / chunks + 1, chunks);
}

Operand record_unbind(const Args& args) {
  // A longer one is likely to be looped over, which a series allows without an id for each row.
  constexpr int64_t kMostSeparateRows = 16;
  const Size length = size_along_dim(args);
  if (!length.is_constant() || length > kMostSeparateRows) {
    return {Kind::Series, {}, args.recording.rows_of(args.input(), existing_axis(args, "dim")).id};
  }
  const int64_t size = length.pin();
  std::vector<Operand> views;
  views.reserve(size);
  for (int64_t i = 0; i < size; ++i) {
    views.push_back(
        args.view(selected(args.input().layout, existing_axis(args, "dim"), i), ViewKind::Piece));
  }
  return tuple_operand(std::move(views));
}

Operand record_broadcast_tensors(const Args& args) {
  Shape shape;
  for (const Tensor* tensor : args.tensors("tensors")) shape = broadcast(shape, tensor->shape());
  std::vector<Operand> results;
  for (const Tensor* tensor : args.tensors("tensors")) {
    results.push_back(tensor_operand(
        tensor->shape() == shape ? *tensor
                                 : args.recording.view(*tensor, expanded(tensor->layout, shape))));
  }
  return tuple_operand(std::move(results));
}

Operand record_meshgrid(const Args& args) {
  cover(args.text("indexing") == "ij" || args.text("indexing") == "xy", "the indexing is unknown");
  std::vector<const Tensor*> vectors = args.tensors("tensors");
  cover(vectors.size() >= 2, "there are fewer than two tensors");
  const bool is_swapped = args.text("indexing") == "xy";
  if (is_swapped) std::swap(vectors[0], vectors[1]);
  Shape shape;
  for (const Tensor* vector : vectors) {
    cover(vector->rank() == 1 && vector->dtype == vectors[0]->dtype, "they are not like vectors");
    shape.push_back(vector->element_count());
  }
  std::vector<Operand> grids;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Shape alone(shape.size(), 1);
    alone[axis] = shape[axis];
    const Layout grid = expanded(viewed_as(vectors[axis]->layout, alone), shape);
    grids.push_back(tensor_operand(args.recording.view(*vectors[axis], grid)));
  }
  if (is_swapped) std::swap(grids[0], grids[1]);
  return tuple_operand(std::move(grids));
}

template <Origin how>
Operand record_detach(const Args& args) {
  return tensor_operand(args.recording.detach(args.input(), how));
}

}  // namespace

Rows view_rows() {
  const std::string bare = "Tensor input", like = "Tensor input, Tensor other";
  return {
      {"view", "Tensor input, Ints size", view_by(view_with_size)},
      {"view_as", like, view_by(view_with_size)},
      {"reshape", "Tensor input, Ints shape", record_reshape},
      {"reshape_as", like, record_reshape},
      {"flatten", "Tensor input, int start_dim=0, int end_dim=-1", record_flatten},
      {"unflatten", "Tensor input, int dim, Ints sizes", view_by(unflatten)},
      {"expand broadcast_to", "Tensor input, Ints size", view_by(expand)},
      {"expand_as", like, view_by(expand)},
      {"broadcast_tensors", "Tensors tensors", record_broadcast_tensors},
      {"meshgrid", "Tensors tensors, *, str indexing", record_meshgrid},
      {"squeeze", bare, view_by(squeeze)},
      {"squeeze", "Tensor input, Dims dim", view_by(squeeze)},
      {"unsqueeze", "Tensor input, int dim", view_by(unsqueeze)},
      {"transpose swapdims", "Tensor input, int dim0, int dim1", view_by(transpose)},
      {"swapaxes", "Tensor input, int axis0, int axis1", view_by(swap_axes)},
      {"t", bare, view_by(transpose_up_to_matrix)},
      {".T", bare, view_by(reverse_axes)},
      {".mT", bare, view_by(transpose_matrices)},
      {"permute", "Tensor input, Ints dims", view_by(permute_axes)},
      {"movedim moveaxis", "Tensor input, Dims source, Dims destination", view_by(move_axes)},
      {"select", "Tensor input, int dim, int index", view_by(select)},
      {"narrow", "Tensor input, int dim, int start, int length", view_by(narrow)},
      {"diagonal", "Tensor input, int offset=0, int dim1=0, int dim2=1", view_by(diagonal)},
      {"unfold", "Tensor input, int dimension, int size, int step", view_by(unfold)},
      {"split", "Tensor input, int split_size, int dim=0",
       [](const Args& a) { return equal_pieces(a, a.size("split_size")); }},
      {"split_with_sizes", "Tensor input, Ints split_sizes, int dim=0",
       [](const Args& a) { return pieces(a, a.ints("split_sizes")); }},
      {"chunk", "Tensor input, int chunks, int dim=0", record_chunk},
      {"unbind", "Tensor input, int dim=0", record_unbind},
      {"detach", bare, record_detach<Origin::Detached>},
      {".data", bare, record_detach<Origin::Data>},
  };
}

}  // namespace dy2st::frameworks::torch
