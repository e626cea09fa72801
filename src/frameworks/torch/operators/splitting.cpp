// Operators that cut a tensor into pieces.
#include <algorithm>
#include <optional>
#include <utility>

#include "frameworks/table/slicing.h"
#include "frameworks/torch/operators/views.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

// More pieces than this cost more to record than to make eagerly.
constexpr int64_t kMostPieces = 10000;

using Piece = Operand (*)(const Args&, Layout);

Operand marked_view(const Args& args, Layout layout) {
  return args.view(std::move(layout), ViewKind::Piece);
}

Operand copy_of(const Args& args, Layout layout) {
  const Tensor& input = args.input();
  return args.result(args.recording.read({input.storage, input.dtype, std::move(layout)}));
}

Operand pieces(const Args& args, const Shape& lengths, Piece piece = marked_view) {
  const size_t axis = existing_axis(args, "dim");
  const Layout& layout = args.input().layout;
  std::vector<Operand> views;
  Size start = 0;
  for (Size length : lengths) {
    require(expect(length >= 0) && expect(length <= layout.shape[axis] - start),
            "the sizes do not add up");
    views.push_back(piece(args, sliced(layout, axis, start, length)));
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

Operand each_row(const Args& args, Piece piece) {
  const size_t axis = existing_axis(args, "dim");
  const int64_t size = size_along_dim(args).pin();
  cover(size <= kMostPieces, "there are too many pieces");
  std::vector<Operand> rows;
  rows.reserve(size);
  for (int64_t i = 0; i < size; ++i)
    rows.push_back(piece(args, selected(args.input().layout, axis, i)));
  return tuple_operand(std::move(rows));
}

Operand record_unbind(const Args& args) {
  // A longer one is likely to be looped over, which a series allows without an id for each row.
  constexpr int64_t kMostSeparateRows = 16;
  const Size length = size_along_dim(args);
  if (!length.is_constant() || length > kMostSeparateRows) {
    return {Kind::Series, {}, args.recording.rows_of(args.input(), existing_axis(args, "dim")).id};
  }
  return each_row(args, marked_view);
}

// Where `sections`, which is a count or the places themselves, cuts an axis of this size.
Shape cuts(const Args& args, Size size) {
  const Operand& given = args["sections"];
  if (is_sequence(given)) return args.ints("sections");
  Shape places;
  if (given.kind == Kind::Tensor) {
    const Value vector = args.value_of("sections", DType::Int64);
    cover(vector.rank() == 1 && vector.shape()[0].pin() <= kMostPieces,
          "sections is not a short vector");
    for (int64_t i = 0; i < vector.shape()[0].pin(); ++i) {
      places.push_back(as_int(number_operand(reshape(slice(vector, 0, i, 1), {}))).value());
    }
    return places;
  }
  const int64_t count = args.integer("sections");
  cover(count > 0 && count <= kMostPieces, "there are no pieces, or too many");
  for (int64_t i = 1; i < count; ++i) places.push_back(size / count * i + min(size % count, i));
  return places;
}

// These pieces are plain slices.
Operand split_at_cuts(const Args& args, size_t axis) {
  const Layout& layout = args.input().layout;
  const Shape places = cuts(args, layout.shape[axis]);
  std::vector<Operand> views;
  for (size_t i = 0; i <= places.size(); ++i) {
    Slice range;
    if (i > 0) range.start = places[i - 1];
    if (i < places.size()) range.stop = places[i];
    views.push_back(args.view(slice_range(args.graph(), layout, axis, range)));
  }
  return tuple_operand(std::move(views));
}

Recorder even_split(size_t axis, size_t least_rank) {
  return [=](const Args& args) {
    const Shape& shape = args.input().shape();
    require(shape.size() >= least_rank, "the input has too few dimensions");
    const size_t existing = std::min(axis, shape.size() - 1);
    require(
        is_sequence(args["sections"]) || (args.integer("sections") > 0 &&
                                          expect(shape[existing] % args.integer("sections") == 0)),
        "the size does not divide evenly");
    return split_at_cuts(args, existing);
  };
}

}  // namespace

Rows splitting_rows() {
  const std::string sized = "Tensor input, Ints split_sizes, int dim=0";
  const std::string sectioned = "Tensor input, Dims sections, /";
  const Recorder tensor_split = [](const Args& a) {
    return split_at_cuts(a, existing_axis(a, "dim"));
  };
  return {
      {"split", "Tensor input, int split_size, int dim=0",
       [](const Args& a) { return equal_pieces(a, a.size("split_size")); }},
      {"split_with_sizes", sized, [](const Args& a) { return pieces(a, a.ints("split_sizes")); }},
      {"chunk", "Tensor input, int chunks, int dim=0", record_chunk},
      {"unbind", "Tensor input, int dim=0", record_unbind},
      {"split_with_sizes_copy", sized,
       [](const Args& a) { return pieces(a, a.ints("split_sizes"), copy_of); }},
      {"unbind_copy", "Tensor input, int dim=0",
       [](const Args& a) { return each_row(a, copy_of); }},
      {"tensor_split", sectioned + ", int dim=0", tensor_split},
      {"tensor_split", "Tensor input, Tensor sections, /, int dim=0", tensor_split},
      {"vsplit", sectioned, even_split(0, 2)},
      {"hsplit", sectioned, even_split(1, 1)},
      {"dsplit", sectioned, even_split(2, 3)},
  };
}

}  // namespace dy2st::frameworks::torch
