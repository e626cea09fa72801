// Operators whose results share their input's memory, and the copies of those.
#include "frameworks/torch/operators/views.h"

#include <algorithm>
#include <optional>

#include "frameworks/table/slicing.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {

size_t existing_axis(const Args& args, Args::Name name) {
  require(args.input().rank() > 0, "the input has no dimensions");
  return args.axis(name, args.input().rank());
}

Layout with_least_rank(Layout layout, size_t rank) {
  while (layout.shape.size() < rank) layout = unsqueezed(layout, layout.shape.size() == 2 ? 2 : 0);
  return layout;
}

namespace {

using ViewFormula = Layout (*)(const Layout&, const Args&);

// One that has a copying form too.
struct View {
  std::string_view names, name_of_copy;
  std::string signature;
  ViewFormula formula;
};

Recorder view_by(ViewFormula formula) {
  return [=](const Args& args) { return args.view(formula(args.input().layout, args)); };
}

Recorder copy_by(ViewFormula formula) {
  return [=](const Args& args) {
    const Tensor& input = args.input();
    return args.result(
        args.recording.read({input.storage, input.dtype, formula(input.layout, args)}));
  };
}

// A copy of the input with `src` in the place of such a view.
Recorder scatter_by(ViewFormula formula) {
  return [=](const Args& args) {
    const Layout& layout = args.input().layout;
    cover(is_dense(layout) && surely(layout.offset == 0), "eager copies the input's whole storage");
    const Layout part = formula({layout.shape, contiguous_strides(layout.shape)}, args);
    const Value source = args.value_of("src", args.input().dtype);
    require(match(source.shape(), part.shape), "src has another shape");
    return args.result(write_strided(args.value("input"), part, source), layout.strides);
  };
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
  return args.result(of_input_alone(args, reshape(args.value("input"), shape)));
}

Operand record_reshape(const Args& args) {
  return view_or_copy(args,
                      inferred_shape(requested_shape(args, "shape"), args.input().element_count()));
}

Operand record_ravel(const Args& args) {
  const Shape shape{args.input().element_count()};
  if (is_contiguous(args.input().layout)) return view_or_copy(args, shape);
  return args.result(reshape(args.value("input"), shape));
}

// Unlike view, it takes any strides.
Operand record_view_copy(const Args& args) {
  const Shape shape = inferred_shape(args.ints("size"), args.input().element_count());
  return args.result(reshape(args.value("input"), shape));
}

template <size_t rank>
Operand record_at_least(const Args& args) {
  const auto raised = [&](const Tensor* x) {
    return tensor_operand(
        x->rank() >= rank ? *x : args.recording.view(*x, with_least_rank(x->layout, rank)));
  };
  if (args.has("input")) return raised(&args.input());
  std::vector<Operand> results(args["tensors"].items.size());
  std::ranges::transform(args.tensors("tensors"), results.begin(), raised);
  return tuple_operand(std::move(results));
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
  cover(layout.shape.size() == 1 || layout.shape.size() == 2, "eager may warn of this rank");
  return swapped(layout, 0, -1);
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

// Within the input's own elements. Where those lie in their storage is not known.
Layout as_strided(const Layout& layout, const Args& args) {
  const Layout result{args.ints("size"), args.ints("stride"), layout.offset};
  require(result.shape.size() == result.strides.size(), "the lengths differ");
  check_given_shape(args.graph(), result.shape);
  for (Size stride : result.strides) {
    cover(expect(stride >= 0) && expect(stride <= INT32_MAX), "a stride is negative or large");
  }
  cover(is_dense(layout) && expect(extent(result) <= extent(layout)),
        "it may reach past the input");
  return result;
}

Layout slice_along(const Layout& layout, const Args& args) {
  const auto bound = [&](Args::Name name) {
    return args.has(name) ? std::optional(args.size(name)) : std::nullopt;
  };
  return slice_range(args.graph(), layout, existing_axis(args, "dim"),
                     {bound("start"), bound("end"), args.size("step")});
}

Layout diagonal(const Layout& layout, const Args& args) {
  const size_t rows = existing_axis(args, "dim1"), columns = existing_axis(args, "dim2");
  require(rows != columns, "the dimensions are the same");
  return diagonal_of(layout, rows, columns, args.size("offset"));
}

Layout unfold(const Layout& layout, const Args& args) {
  const size_t axis = args.axis("dimension", layout.shape.size());
  const Size size = args.size("size");
  if (layout.shape.empty()) {
    require(expect(size >= 0) && expect(size <= 1) && expect(args.size("step") > 0),
            "the window does not fit");
    return with_axis(layout, 0, size, 1);
  }
  require(expect(size >= 0) && expect(size <= layout.shape[axis]), "the window does not fit");
  Layout starts = layout;
  starts.shape[axis] -= size - 1;
  starts = slice_range(args.graph(), starts, axis, {.step = args.size("step")});
  return with_axis(starts, layout.shape.size(), size, layout.strides[axis]);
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
  require(!vectors.empty(), "there are no tensors");
  const bool is_swapped = args.text("indexing") == "xy" && vectors.size() > 1;
  if (is_swapped) std::swap(vectors[0], vectors[1]);
  Shape shape;
  for (const Tensor* vector : vectors) {
    cover(vector->rank() <= 1 && vector->dtype == vectors[0]->dtype, "they are not like vectors");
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
  const std::string sliced = "int dim=0, int start=None, int end=None, int step=1";
  const std::string source = "Tensor input, Tensor src, ";
  const std::vector<View> views = {
      {"expand broadcast_to", "expand_copy", "Tensor input, Ints size", expand},
      {"squeeze", "squeeze_copy", bare, squeeze},
      {"squeeze", "squeeze_copy", "Tensor input, Dims dim", squeeze},
      {"unsqueeze", "unsqueeze_copy", "Tensor input, int dim", unsqueeze},
      {"transpose swapdims", "transpose_copy", "Tensor input, int dim0, int dim1", transpose},
      {"t", "t_copy", bare, transpose_up_to_matrix},
      {"permute", "permute_copy", "Tensor input, Ints dims", permute_axes},
      {"select", "select_copy", "Tensor input, int dim, int index", select},
      {"narrow", "narrow_copy", "Tensor input, int dim, int start, int length", narrow},
      {"diagonal", "diagonal_copy", "Tensor input, int offset=0, int dim1=0, int dim2=1", diagonal},
      {"as_strided", "as_strided_copy", "Tensor input, Ints size, Ints stride", as_strided},
      {"unfold", "unfold_copy", "Tensor input, int dimension, int size, int step", unfold},
  };
  Rows rows = {
      {"view", "Tensor input, Ints size", view_by(view_with_size)},
      {"view_as", like, view_by(view_with_size)},
      {"view_copy", "Tensor input, Ints size", record_view_copy},
      {"reshape", "Tensor input, Ints shape", record_reshape},
      {"reshape_as", like, record_reshape},
      {"flatten", "Tensor input, int start_dim=0, int end_dim=-1", record_flatten},
      {"unflatten", "Tensor input, int dim, Ints sizes", view_by(unflatten)},
      {"ravel", bare, record_ravel},
      {"expand_as", like, view_by(expand)},
      {"broadcast_tensors", "Tensors tensors", record_broadcast_tensors},
      {"meshgrid", "Tensors tensors, *, str indexing", record_meshgrid},
      {"atleast_1d", bare, record_at_least<1>},
      {"atleast_1d", "Tensors tensors", record_at_least<1>},
      {"atleast_2d", bare, record_at_least<2>},
      {"atleast_2d", "Tensors tensors", record_at_least<2>},
      {"atleast_3d", bare, record_at_least<3>},
      {"atleast_3d", "Tensors tensors", record_at_least<3>},
      {"swapaxes", "Tensor input, int axis0, int axis1", view_by(swap_axes)},
      {".T", bare, view_by(reverse_axes)},
      {".mT", bare, view_by(transpose_matrices)},
      {"movedim moveaxis", "Tensor input, Dims source, Dims destination", view_by(move_axes)},
      {"_linalg.linalg_diagonal", "Tensor input, /, *, int offset=0, int dim1=-2, int dim2=-1",
       view_by(diagonal)},
      {"alias_copy", bare, copy_by([](const Layout& layout, const Args&) { return layout; })},
      {"slice_copy", bare + ", " + sliced, copy_by(slice_along)},
      {"slice_scatter", source + sliced, scatter_by(slice_along)},
      {"select_scatter", source + "int dim, int index", scatter_by(select)},
      {"diagonal_scatter", source + "int offset=0, int dim1=0, int dim2=1", scatter_by(diagonal)},
      {"detach", bare, record_detach<Origin::Detached>},
      {".data", bare, record_detach<Origin::Data>},
  };
  for (const View& view : views) {
    rows.push_back({view.names, view.signature, view_by(view.formula)});
    rows.push_back({view.name_of_copy, view.signature, copy_by(view.formula)});
  }
  return rows;
}

}  // namespace dy2st::frameworks::torch
