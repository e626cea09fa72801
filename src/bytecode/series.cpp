// Lists and tuples whose items the graph holds: tensors through the session, numbers as a vector,
// and tuples of those as a column for each place.
#include <algorithm>
#include <array>

#include "bytecode/numbers.h"
#include "bytecode/trace.h"

namespace dy2st::bytecode {
namespace {

using MaybeColumn = std::optional<Column>;

MaybeColumn of_tensors(std::optional<TensorId> id) {
  return id ? MaybeColumn(Column{id}) : std::nullopt;
}

bool holds_one_type(const Column& a, const Column& b) {
  return a.tensors ? b.tensors.has_value() : !b.tensors && a.numbers.dtype() == b.numbers.dtype();
}

MaybeColumn column_of(Trace& t, const Syms& items) {
  if (std::ranges::any_of(items, is_choice)) return std::nullopt;
  if (items.empty() || t.is_tensor(items[0])) {
    std::vector<TensorId> ids;
    for (const Sym item : items) {
      const std::optional<TensorId> id = t.id_for_sharing(item);
      if (!id) return std::nullopt;
      ids.push_back(*id);
    }
    return of_tensors(t.session().make_series(ids));
  }
  std::vector<Value> parts;
  std::vector<int64_t> bits;
  for (const Sym item : items) {
    if (t.type_of(item) != items[0]->type || !fits_in_graph(t, item)) return std::nullopt;
    parts.push_back(value_of(t, item));
    if (const auto known = as_constant(parts.back())) bits.push_back(known->bits);
  }
  if (bits.size() == parts.size()) {
    return t.column_of(literal(t.graph, parts[0].dtype(), {bits.size()}, bits));
  }
  for (Value& part : parts) part = reshape(part, {1});
  return t.column_of(concat(parts, 0));
}

// A series like `like`, unless one of its columns cannot be made.
std::optional<Series> by_columns(const Series& like,
                                 const std::function<MaybeColumn(size_t)>& make) {
  Series made{{}, like.has_tuples};
  for (size_t i = 0; i < like.columns.size(); ++i) {
    const MaybeColumn column = make(i);
    if (!column) return std::nullopt;
    made.columns.push_back(*column);
  }
  return made;
}

bool are_alike(const Series& a, const Series& b) {
  return a.has_tuples == b.has_tuples && std::ranges::equal(a.columns, b.columns, holds_one_type);
}

}  // namespace

Size Trace::count_of(const Series& series) {
  const Column& first = series.columns[0];
  return first.tensors ? session().length(*first.tensors) : first.numbers.shape()[0];
}

Sym Trace::item_of(const Series& series, Size position) {
  Syms parts;
  for (const Column& column : series.columns) {
    parts.push_back(
        column.tensors
            ? tensor(session().item(*column.tensors, position))
            : as_copy(number(*this, reshape(slice(column.numbers, 0, position, 1), {}))));
  }
  return series.has_tuples ? as_copy(make_tuple(std::move(parts))) : parts[0];
}

std::optional<Series> Trace::series_of(const Syms& items) {
  constexpr size_t kMostColumns = 16;
  const auto width = [&](Sym item) {
    const bool is_tuple = !is_choice(item) && type_of(item) == &PyTuple_Type && !item->series;
    return is_tuple ? length(item) : 0;
  };
  const size_t columns = items.empty() ? 0 : width(items[0]);
  if (columns == 0)
    return by_columns({{{}}}, [&](size_t) { return bytecode::column_of(*this, items); });
  if (columns > kMostColumns || std::ranges::count(items, columns, width) != std::ssize(items)) {
    return std::nullopt;
  }
  return by_columns({std::vector<Column>(columns), true}, [&](size_t i) {
    Syms parts;
    for (const Sym tuple : items) parts.push_back(item(tuple, i));
    return bytecode::column_of(*this, parts);
  });
}

std::optional<Series> Trace::joined(const Series& series, const Series& more) {
  if (!are_alike(series, more)) {
    if (surely(count_of(series) == 0)) return more;
    return surely(count_of(more) == 0) ? std::optional(series) : std::nullopt;
  }
  return by_columns(series, [&](size_t i) -> MaybeColumn {
    const Column &a = series.columns[i], &b = more.columns[i];
    if (a.tensors) return of_tensors(session().join(*a.tensors, *b.tensors));
    return column_of(concat(std::array{a.numbers, b.numbers}, 0));
  });
}

std::optional<Series> Trace::replaced(const Series& series, Size position, Sym item) {
  const std::optional<Series> part = series_of(Syms{item});
  if (!part || !are_alike(series, *part)) return std::nullopt;
  return by_columns(series, [&](size_t i) -> MaybeColumn {
    const Column& old = series.columns[i];
    if (!old.tensors) {
      return column_of(write_strided(old.numbers, {{1}, {1}, position}, part->columns[i].numbers));
    }
    const TensorId id = id_of(series.has_tuples ? this->item(item, i) : item);
    return of_tensors(session().replace(*old.tensors, position, id));
  });
}

Series Trace::sliced(const Series& series, Size first, Size count, int64_t step) {
  Series part = series;
  for (Column& column : part.columns) {
    column = column.tensors ? Column{session().slice(*column.tensors, first, count, step)}
                            : column_of(slice(column.numbers, 0, first, count, step));
  }
  return part;
}

Value Trace::numbers_anywhere(const Column& column) {
  const Value vector = column.numbers;
  const std::vector<Value> here = flow.path();
  const auto ends = std::ranges::mismatch(column.path, here, {}, &Value::id, &Value::id);
  if (ends.in1 == column.path.end()) return vector;
  return select_vector(flow.reached(column.path), vector, empty_vector(graph, vector.dtype()));
}

}  // namespace dy2st::bytecode
