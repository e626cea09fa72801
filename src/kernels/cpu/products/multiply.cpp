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

// The Dot form sums its lanes after at most this many bytes of depth. With several tiles of rows
// that keeps a tile of b in L1 for all of them; with one, it only bounds the rounding error.
constexpr int64_t kDotBytesReused = 3072;
constexpr int64_t kDotBytesOnce = 16384;

// A tile of sums, which stay in registers.
class Tile {
 public:
  using Operand = std::function<Value(int)>;

  Tile(loop::Builder& b, loop::Type type, int rows, int columns, int chains)
      : rows_(rows), columns_(columns), chains_(chains) {
    for (int i = 0; i < rows * columns * chains; ++i) {
      sums_.push_back(b.variable(b.constant(type, 0)));
    }
  }

  Value get(int row, int column) const { return total(row, column, 0, chains_); }

  // Adds left(row) * right(column) to each sum, holding only the shorter side in registers.
  void add_products(int turn, const Operand& left, const Operand& right) const {
    const bool holds_left = rows_ < columns_;
    std::vector<Value> held(std::min(rows_, columns_));
    for (int i = 0; i < std::ssize(held); ++i) held[i] = holds_left ? left(i) : right(i);
    for (int j = 0; j < std::max(rows_, columns_); ++j) {
      const Value passing = holds_left ? right(j) : left(j);
      for (int i = 0; i < std::ssize(held); ++i) {
        const Variable& sum = holds_left ? at(i, j, turn % chains_) : at(j, i, turn % chains_);
        sum.set(fma(held[i], passing, sum.get()));
      }
    }
  }

 private:
  const Variable& at(int row, int column, int chain) const {
    return sums_[(chain * rows_ + row) * columns_ + column];
  }
  Value total(int row, int column, int first, int count) const {
    if (count == 1) return at(row, column, first).get();
    const Value low = total(row, column, first, count / 2);
    return low + total(row, column, first + count / 2, count - count / 2);
  }

  int rows_, columns_, chains_;
  std::vector<Variable> sums_;
};

class Generator {
 public:
  // Without `given`, each argument is loaded from the Call where it is used, to spare registers.
  Generator(const Multiply& spec, loop::Builder& b, const Multiply::Arguments* given)
      : spec_(spec),
        b_(b),
        given_(given),
        vector_(spec.format.dtype, spec.lanes),
        b_vector_(spec.reads_panels() ? vector_ : vector_.with(spec.format.b_dtype)) {}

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
  using Arguments = Multiply::Arguments;

  // A piece of one row of a tile's result.
  struct Piece {
    int row, column;
    Value sums, mask;
  };

  Value get(Value Arguments::* member, size_t offset) {
    return given_ != nullptr ? given_->*member : argument(b_, offset);
  }
  Value advanced(Value pointer, loop::Operand elements) const {
    return loop::pointer_to(vector_.dtype, {pointer, elements});
  }
  Value b_advanced(Value pointer, loop::Operand elements) const {
    return loop::pointer_to(b_vector_.dtype, {pointer, elements});
  }
  Value a_at(Value row, Value k) {
    return advanced(get(&Arguments::a, offsetof(Call, a)),
                    row * read(b_, spec_.a.row) + k * read(b_, spec_.a.column));
  }
  Value b_start() { return get(&Arguments::b, offsetof(Call, b)); }

  void for_row_tiles(const std::function<void(Value, int)>& body) {
    for_tiles(get(&Arguments::rows, offsetof(Call, rows)), spec_.rows, body);
  }
  void for_column_tiles(const std::function<void(Value, Extent)>& body) {
    for_extents(get(&Arguments::columns, offsetof(Call, columns)), spec_.columns, body);
  }
  void for_sums(const std::function<void(Value, Value)>& body) {
    const Value depth = spec_.fixed_depth != 0 ? b_.int64(spec_.fixed_depth)
                                               : get(&Arguments::depth, offsetof(Call, depth));
    b_.for_range(0, depth, spec_.sum_depth,
                 [&](Value k) { body(k, min(depth - k, spec_.sum_depth)); });
  }

  void look_ahead() {
    const Lookahead& ahead = spec_.lookahead;
    if (ahead.lines == 0) return;
    const Value start = ahead_run_.get(), offset = ahead_offset_.get();
    for (int i = 0; i < ahead.lines; ++i)
      b_.prefetch(DType::Bool, {start, offset + i * kCacheLine});
    const Value next = offset + ahead_step_;
    if (!ahead.has_gaps) return ahead_offset_.set(next);
    const Value run = read(b_, ahead.run);
    ahead_run_.set(select(next < run, start, start + read(b_, ahead.stride)));
    ahead_offset_.set(select(next < run, next, 0));
  }

  void write(const std::vector<Piece>& pieces, Value row, Value column, Value k) {
    const Value stride = get(&Arguments::c_stride, offsetof(Call, c_stride));
    const auto write_all = [&](bool add) {
      Value c = advanced(get(&Arguments::c, offsetof(Call, c)), row * stride + column);
      int at = 0;
      for (const auto& [piece_row, piece_column, sums, mask] : pieces) {
        for (; at < piece_row; ++at) c = advanced(c, stride);
        const Address to{c, piece_column};
        b_.store(to, add ? b_.load(sums.type(), to, mask) + sums : sums, mask);
      }
    };
    const Value accumulates = (get(&Arguments::accumulate, offsetof(Call, accumulate)) | k) != 0;
    b_.if_then(accumulates, [&] { write_all(true); }, [&] { write_all(false); });
  }

  void emit_outer() {
    for_row_tiles([&](Value row, int rows) {
      const Variable panel = b_.variable(b_start());
      for_column_tiles([&](Value column, Extent columns) {
        for_sums([&](Value k, Value depth) {
          const Value b = b_advanced(panel.get(), k * read(b_, spec_.b.row));
          write(outer_tile(a_at(row, k), b, rows, columns, depth), row, column, k);
        });
        panel.set(b_advanced(panel.get(), spec_.reads_panels()
                                              ? read(b_, spec_.panel_stride)
                                              : spec_.columns.tile * read(b_, spec_.b.column)));
      });
    });
  }

  std::vector<Piece> outer_tile(Value a_start, Value b_start, int rows, Extent columns,
                                Value depth) {
    const int lanes = vector_.lanes, vectors = ceil_div(columns.most, lanes);
    const Value a_row = read(b_, spec_.a.row), a_column = read(b_, spec_.a.column);
    const Value b_row = read(b_, spec_.b.row), b_column = read(b_, spec_.b.column);
    std::vector<Value> masks(vectors);
    for (int v = 0; v < vectors; ++v) masks[v] = columns.mask(v * lanes, lanes);
    const Tile tile(b_, vector_, rows, vectors, spec_.chains);
    const Variable a = b_.variable(a_start), b = b_.variable(b_start);
    const auto advance = [&](int count) {
      // Each multiple of an open stride would take a register, so such a pointer moves every time.
      const bool a_moves = spec_.a.column.is_open, b_moves = spec_.b.row.is_open;
      for (int k = 0; k < count; ++k) {
        const auto left = [&](int r) {
          const Address from{a.get(), r * a_row + (a_moves ? 0 : k) * a_column};
          return broadcast(b_.load(vector_.dtype, from), lanes);
        };
        const auto right = [&](int v) {
          const Address from{b.get(), (b_moves ? 0 : k) * b_row + v * lanes * b_column};
          const Value mask = spec_.reads_panels() ? Value() : masks[v];
          return cast(load_strided(b_vector_, from, b_column, mask), vector_.dtype);
        };
        tile.add_products(k, left, right);
        if (a_moves) a.set(advanced(a.get(), a_column));
        if (b_moves) b.set(b_advanced(b.get(), b_row));
      }
      if (!a_moves) a.set(advanced(a.get(), count * a_column));
      if (!b_moves) b.set(b_advanced(b.get(), count * b_row));
    };
    b_.for_range(kOuterUnroll - 1, depth, kOuterUnroll, [&](Value) {
      look_ahead();
      for (int r = 0; spec_.prefetches_a && r < rows; ++r) {
        b_.prefetch(vector_.dtype, {advanced(a.get(), rows * a_row), r * a_row});
      }
      advance(kOuterUnroll);
    });
    const Value rest = depth & (kOuterUnroll - 1);
    if (given_ != nullptr && rest.as_int()) {
      advance(static_cast<int>(*rest.as_int()));
    } else {
      b_.for_range(0, rest, 1, [&](Value) { advance(1); });
    }

    std::vector<Piece> pieces;
    for (int r = 0; r < rows; ++r) {
      for (int v = 0; v < vectors; ++v) pieces.push_back({r, v * lanes, tile.get(r, v), masks[v]});
    }
    return pieces;
  }

  void emit_dot() {
    for_column_tiles([&](Value column, Extent columns) {
      for_sums([&](Value k, Value depth) {
        for_row_tiles([&](Value row, int rows) {
          const Value b =
              b_advanced(b_start(), column * read(b_, spec_.b.column) + k * read(b_, spec_.b.row));
          write(dot_tile(a_at(row, k), b, rows, columns.most, depth), row, column, k);
        });
      });
    });
  }

  std::vector<Piece> dot_tile(Value a, Value b, int rows, int columns, Value depth) {
    const int lanes = vector_.lanes, stretch = lanes * spec_.chains;
    const Value a_row = read(b_, spec_.a.row), a_column = read(b_, spec_.a.column);
    const Value b_row = read(b_, spec_.b.row), b_column = read(b_, spec_.b.column);
    const Tile tile(b_, vector_, rows, columns, spec_.chains);
    const auto step = [&](Value k, int turn, Value mask) {
      const auto along = [&](loop::Type type, Value base, Value across, Value stride) {
        const Value start = loop::pointer_to(type.dtype, {base, (k + turn * lanes) * stride});
        return [=, this](int i) {
          return cast(load_strided(type, {start, i * across}, stride, mask), vector_.dtype);
        };
      };
      tile.add_products(turn, along(vector_, a, a_row, a_column),
                        along(b_vector_, b, b_column, b_row));
    };
    b_.for_range(0, depth - (stretch - 1), stretch, [&](Value k) {
      look_ahead();
      for (int turn = 0; turn < spec_.chains; ++turn) step(k, turn, {});
    });
    const Value rest = depth & (stretch - 1);
    for (int turn = 0; turn < spec_.chains; ++turn) {
      b_.if_then(rest > turn * lanes,
                 [&] { step(depth - rest, turn, b_.first_lanes(rest - turn * lanes, lanes)); });
    }
    return sum_lanes(tile, rows, columns);
  }

  // Two rows share one reduction when each fills half a vector.
  std::vector<Piece> sum_lanes(const Tile& tile, int rows, int columns) const {
    const int lanes = vector_.lanes;
    const bool halves = spec_.format.fewest_lanes() < lanes && 2 * columns <= lanes;
    const int together = 2 * columns == lanes && halves ? 2 : 1;
    std::vector<Piece> pieces;
    for (int row = 0; row < rows; row += together) {
      for (int column = 0; column < columns; column += lanes) {
        const int height = std::min(together, rows - row),
                  width = std::min(lanes, columns - column);
        std::vector<Value> vectors(height * width);
        for (int i = 0; i < height * width; ++i) {
          vectors[i] = tile.get(row + i / width, column + i % width);
        }
        const Value sums = reduce_each(graph::Op::Add, vectors);
        for (int r = 0; r < height; ++r) {
          const Value piece = halves ? half(sums, r) : sums;
          pieces.push_back({row + r, column, piece, b_.first_lanes(width, piece.lanes())});
        }
      }
    }
    return pieces;
  }

  const Multiply& spec_;
  loop::Builder& b_;
  const Arguments* given_;
  loop::Type vector_, b_vector_;
  Variable ahead_run_, ahead_offset_;
  Value ahead_step_;
};

}  // namespace

Multiply::Multiply(Format format, Form form, int64_t row_count, Number column_count, Number depth,
                   Strides a, Strides b)
    : format(format), form(form), lanes(format.lanes()), a(a), b(b) {
  const int sums = format.accumulators();
  int across = 0;  // Accumulators for each row.
  if (form == Form::Dot) {
    tile_columns(column_count, format.fewest_lanes());  // They are stored without a mask.
    across = columns.tile;
  } else {
    // Six rows, or with fewer a wider tile, since eight sums in flight hide the latency of FMA.
    const int widest = std::max<int>(sums / 6, row_count <= 2 ? 8 / row_count : 0);
    tile_columns(column_count, widest * lanes);
    across = ceil_div(columns.tile, lanes);
  }
  rows = {row_count, even_piece(row_count, std::min(sums / across, kMostRows))};
  sum_depth = kLongestSum;
  if (form == Form::Dot) {
    sum_depth = (row_count > rows.tile ? kDotBytesReused : kDotBytesOnce) / format.bytes(1);
    if (!depth.is_open) sum_depth = even_piece(depth, sum_depth, lanes);
  }
}

void Multiply::tile_columns(Number count, int limit) {
  columns = form == Form::Outer ? Tiling::of_vectors(count, limit, lanes) : Tiling(count, limit);
}

void Multiply::read_panels(Number depth) {
  b = {round_up(columns.tile, format.lanes()), 1};
  panel_stride = {b.row * round_up(depth, format.lanes()), depth.is_open};
}

int64_t Multiply::steps(int64_t row_count, int64_t column_count, int64_t depth) const {
  const int64_t tiles = ceil_div(row_count, rows.tile) * ceil_div(column_count, columns.tile);
  return tiles * std::max<int64_t>(depth / (form == Form::Dot ? lanes : kOuterUnroll), 1);
}

void Multiply::emit(loop::Builder& builder) const { Generator(*this, builder, nullptr).emit(); }

void Multiply::emit(const Arguments& arguments) const {
  Generator(*this, arguments.a.builder(), &arguments).emit();
}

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
