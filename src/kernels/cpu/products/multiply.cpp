#include "kernels/cpu/products/multiply.h"

#include <vector>

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::DType;
using loop::Address;
using loop::Value;
using loop::Variable;
using Call = Multiply::Call;

constexpr int kOuterUnroll = 4;

// More rows than this, a power of two apart, would evict each other from a set of the L1 cache.
constexpr int kMostRows = 12;

// The Dot form sums its lanes after at most this many bytes of depth. With several tiles of rows
// that keeps a tile of b in L1 for all of them; with one, it only bounds the rounding error.
constexpr int64_t kDotBytesReused = 3072;
constexpr int64_t kDotBytesOnce = 16384;

// The narrowest vector that can be stored without a mask.
int dot_columns(Format format) { return format.machine().lanes(DType::Float64); }

// A tile of sums, which stay in registers.
class Tile {
 public:
  using Operand = std::function<Value(int)>;

  Tile(loop::Builder& b, loop::Type type, int rows, int columns) : rows_(rows), columns_(columns) {
    for (int i = 0; i < rows * columns; ++i) sums_.push_back(b.variable(b.constant(type, 0)));
  }

  Value get(int row, int column) const { return sums_[row * columns_ + column].get(); }

  // Adds left(row) * right(column) to each sum, holding only the shorter side in registers.
  void add_products(const Operand& left, const Operand& right) const {
    const bool holds_left = rows_ < columns_;
    std::vector<Value> held(std::min(rows_, columns_));
    for (int i = 0; i < std::ssize(held); ++i) held[i] = holds_left ? left(i) : right(i);
    for (int j = 0; j < std::max(rows_, columns_); ++j) {
      const Value passing = holds_left ? right(j) : left(j);
      for (int i = 0; i < std::ssize(held); ++i) {
        const Variable& sum = sums_[holds_left ? i * columns_ + j : j * columns_ + i];
        sum.set(fma(held[i], passing, sum.get()));
      }
    }
  }

 private:
  int rows_, columns_;
  std::vector<Variable> sums_;
};

class Generator {
 public:
  Generator(const Multiply& spec, loop::Builder& b)
      : spec_(spec), b_(b), vector_(spec.format.vector()), lanes_(vector_.lanes) {}

  void emit() {
    if (spec_.lookahead.lines > 0) {
      ahead_run_ = b_.variable(argument(b_, offsetof(Call, ahead_run)));
      ahead_offset_ = b_.variable(argument(b_, offsetof(Call, ahead_offset)));
      ahead_step_ = argument(b_, offsetof(Call, ahead_step));
    }
    spec_.form == Form::Outer ? emit_outer() : emit_dot();
    if (spec_.lookahead.lines > 0) {
      b_.store(call_member(b_, offsetof(Call, ahead_run)), ahead_run_.get());
      b_.store(call_member(b_, offsetof(Call, ahead_offset)), ahead_offset_.get());
    }
  }

 private:
  // A piece of one row of a tile's result.
  struct Piece {
    int row, column, count;
    Value sums;
  };

  void for_row_tiles(const std::function<void(Value, int)>& body) {
    for_tiles(argument(b_, offsetof(Call, rows)), spec_.rows, body);
  }
  void for_column_tiles(const std::function<void(Value, int)>& body) {
    for_tiles(argument(b_, offsetof(Call, columns)), spec_.columns, body);
  }
  void for_sums(const std::function<void(Value, Value)>& body) {
    const Value depth =
        spec_.fixed_depth != 0 ? b_.int64(spec_.fixed_depth) : argument(b_, offsetof(Call, depth));
    b_.for_range(0, depth, spec_.sum_depth,
                 [&](Value k) { body(k, min(depth - k, spec_.sum_depth)); });
  }
  Value pointer(size_t member, Value index) {
    return loop::pointer_to(vector_.dtype, {argument(b_, member), index});
  }

  void look_ahead() {
    const auto [run, stride, lines] = spec_.lookahead;
    if (lines == 0) return;
    const Value start = ahead_run_.get(), offset = ahead_offset_.get();
    for (int i = 0; i < lines; ++i) b_.prefetch(DType::Bool, {start, offset + i * kCacheLine});
    const Value next = offset + ahead_step_;
    if (run == stride) return ahead_offset_.set(next);
    ahead_run_.set(select(next < run, start, start + stride));
    ahead_offset_.set(select(next < run, next, 0));
  }

  void write(const std::vector<Piece>& pieces, Value row, Value column, Value k) {
    const Value stride = argument(b_, offsetof(Call, c_stride));
    const auto write_all = [&](bool add) {
      Value c = pointer(offsetof(Call, c), row * stride + column);
      int at = 0;
      for (const Piece& piece : pieces) {
        for (; at < piece.row; ++at) c = loop::pointer_to(vector_.dtype, {c, stride});
        const Address to{c, piece.column};
        const Value mask = b_.first_lanes(piece.count, piece.sums.lanes());
        b_.store(to, add ? b_.load(piece.sums.type(), to, mask) + piece.sums : piece.sums, mask);
      }
    };
    const Value accumulates = (argument(b_, offsetof(Call, accumulate)) | k) != 0;
    b_.if_then(accumulates, [&] { write_all(true); }, [&] { write_all(false); });
  }

  void emit_outer() {
    for_row_tiles([&](Value row, int rows) {
      const int64_t tile_stride =
          spec_.panel_stride != 0 ? spec_.panel_stride : spec_.columns.tile * spec_.b.column;
      const Variable panel = b_.variable(argument(b_, offsetof(Call, b)));
      for_column_tiles([&](Value column, int columns) {
        for_sums([&](Value k, Value depth) {
          const Value a = pointer(offsetof(Call, a), row * spec_.a.row + k * spec_.a.column);
          const Value b = loop::pointer_to(vector_.dtype, {panel.get(), k * spec_.b.row});
          write(outer_tile(a, b, rows, columns, depth), row, column, k);
        });
        panel.set(loop::pointer_to(vector_.dtype, {panel.get(), tile_stride}));
      });
    });
  }

  std::vector<Piece> outer_tile(Value a_start, Value b_start, int rows, int columns, Value depth) {
    const int vectors = ceil_div(columns, lanes_);
    const Tile tile(b_, vector_, rows, vectors);
    const Variable a = b_.variable(a_start), b = b_.variable(b_start);
    const auto advance = [&](int count) {
      for (int k = 0; k < count; ++k) {
        const auto left = [&](int r) {
          const Address from{a.get(), r * spec_.a.row + k * spec_.a.column};
          return broadcast(b_.load(vector_.dtype, from), lanes_);
        };
        const auto right = [&](int v) {
          const Address from{b.get(), k * spec_.b.row + v * lanes_ * spec_.b.column};
          const int readable = spec_.panel_stride != 0 ? lanes_ : columns - v * lanes_;
          return b_.load_strided(vector_, from, spec_.b.column, b_.first_lanes(readable, lanes_));
        };
        tile.add_products(left, right);
      }
      a.set(loop::pointer_to(vector_.dtype, {a.get(), count * spec_.a.column}));
      b.set(loop::pointer_to(vector_.dtype, {b.get(), count * spec_.b.row}));
    };
    b_.for_range(kOuterUnroll - 1, depth, kOuterUnroll, [&](Value) {
      look_ahead();
      for (int r = 0; spec_.prefetches_a && r < rows; ++r) {
        b_.prefetch(vector_.dtype, {a.get(), (rows + r) * spec_.a.row});
      }
      advance(kOuterUnroll);
    });
    b_.for_range(0, depth & (kOuterUnroll - 1), 1, [&](Value) { advance(1); });

    std::vector<Piece> pieces;
    for (int r = 0; r < rows; ++r) {
      for (int v = 0; v < vectors; ++v) {
        pieces.push_back({r, v * lanes_, columns - v * lanes_, tile.get(r, v)});
      }
    }
    return pieces;
  }

  void emit_dot() {
    for_column_tiles([&](Value column, int columns) {
      for_sums([&](Value k, Value depth) {
        for_row_tiles([&](Value row, int rows) {
          const Value a = pointer(offsetof(Call, a), row * spec_.a.row + k * spec_.a.column);
          const Value b = pointer(offsetof(Call, b), column * spec_.b.column + k * spec_.b.row);
          write(dot_tile(a, b, rows, columns, depth), row, column, k);
        });
      });
    });
  }

  std::vector<Piece> dot_tile(Value a, Value b, int rows, int columns, Value depth) {
    const Tile tile(b_, vector_, rows, columns);
    const auto step = [&](Value k, Value mask) {
      const auto along = [&](Value base, int64_t across, int64_t stride) {
        const Value start = loop::pointer_to(vector_.dtype, {base, k * stride});
        return [=, this](int i) {
          return b_.load_strided(vector_, {start, i * across}, stride, mask);
        };
      };
      tile.add_products(along(a, spec_.a.row, spec_.a.column),
                        along(b, spec_.b.column, spec_.b.row));
    };
    b_.for_range(0, depth - (lanes_ - 1), lanes_, [&](Value k) {
      look_ahead();
      step(k, {});
    });
    const Value rest = depth & (lanes_ - 1);
    b_.if_then(rest != 0, [&] { step(depth - rest, b_.first_lanes(rest, lanes_)); });
    return sum_lanes(tile, rows, columns);
  }

  // Two rows share one reduction when each fills half a vector.
  std::vector<Piece> sum_lanes(const Tile& tile, int rows, int columns) const {
    const bool halves = dot_columns(spec_.format) < lanes_;
    const int together = 2 * columns == lanes_ && halves ? 2 : 1;
    std::vector<Piece> pieces;
    for (int first = 0; first < rows; first += together) {
      const int count = std::min(together, rows - first);
      std::vector<Value> vectors(count * columns);
      for (int i = 0; i < count * columns; ++i) {
        vectors[i] = tile.get(first + i / columns, i % columns);
      }
      const Value sums = reduce_each(graph::Op::Add, vectors);
      for (int r = 0; r < count; ++r) {
        pieces.push_back({first + r, 0, columns, halves ? half(sums, r) : sums});
      }
    }
    return pieces;
  }

  const Multiply& spec_;
  loop::Builder& b_;
  loop::Type vector_;
  int lanes_;
  Variable ahead_run_, ahead_offset_;
  Value ahead_step_;
};

}  // namespace

Multiply::Multiply(Format format, Form form, int64_t row_count, int64_t column_count, int64_t depth,
                   Strides a, Strides b)
    : format(format), form(form), a(a), b(b) {
  const int sums = format.accumulators();
  int across = 0;  // Accumulators for each row.
  if (form == Form::Dot) {
    columns = {column_count, dot_columns(format)};
    across = columns.tile;
  } else {
    // Six rows, or with fewer a wider tile, since eight sums in flight hide the latency of FMA.
    const int widest = std::max<int>(sums / 6, row_count <= 2 ? 8 / row_count : 0);
    columns = {column_count, widest * format.lanes()};
    across = ceil_div(columns.tile, format.lanes());
  }
  rows = {row_count, even_piece(row_count, std::min(sums / across, kMostRows))};
  const int64_t dot_bytes = row_count > rows.tile ? kDotBytesReused : kDotBytesOnce;
  sum_depth = form == Form::Dot ? even_piece(depth, dot_bytes / format.bytes(1), format.lanes())
                                : kLongestSum;
}

void Multiply::read_panels(int64_t depth) {
  b = {round_up(columns.tile, format.lanes()), 1};
  panel_stride = b.row * round_up(depth, format.lanes());
}

int64_t Multiply::steps(int64_t row_count, int64_t column_count, int64_t depth) const {
  const int64_t tiles = ceil_div(row_count, rows.tile) * ceil_div(column_count, columns.tile);
  return tiles * std::max<int64_t>(depth / (form == Form::Dot ? format.lanes() : kOuterUnroll), 1);
}

void Multiply::emit(loop::Builder& builder) const { Generator(*this, builder).emit(); }

// Costs are fitted to timings, in FMA instructions, for one element of the result.
Form choose_form(Format format, int64_t rows, int64_t columns, int64_t depth, Strides a,
                 Strides b) {
  constexpr double kDotStep = 1.12, kLaneSum = 2, kTransposedVector = 16;
  if (b.row != 1 || (a.column != 1 && rows > 1)) return Form::Outer;
  const int lanes = format.lanes();
  const double dot = kDotStep * ceil_div(depth, lanes) + kLaneSum;
  const double packing = b.column == 1 ? 0 : kTransposedVector / rows;
  const double outer = (1 + packing) * depth * ceil_div(columns, lanes) / columns;
  return dot < outer ? Form::Dot : Form::Outer;
}

}  // namespace dy2st::kernels::cpu
