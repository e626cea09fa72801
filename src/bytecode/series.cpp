// Lists and tuples whose items the graph holds: tensors through the session, numbers as a vector.
#include <algorithm>

#include "bytecode/numbers.h"
#include "bytecode/trace.h"

namespace dy2st::bytecode {

Size Trace::count_of(const Series& series) {
  return series.tensors ? session().length(*series.tensors) : series.numbers.shape()[0];
}

Sym Trace::item_of(const Series& series, Size position) {
  if (series.tensors) return tensor(session().item(*series.tensors, position));
  return number(*this, reshape(slice(series.numbers, 0, position, 1), {}));
}

std::optional<Series> Trace::series_of(const Syms& items) {
  if (std::ranges::any_of(items, is_choice)) return std::nullopt;
  if (items.empty() || is_tensor(items[0])) {
    std::vector<TensorId> ids;
    for (const Sym item : items) {
      const std::optional<TensorId> id = id_for_sharing(item);
      if (!id) return std::nullopt;
      ids.push_back(*id);
    }
    const std::optional<TensorId> made = session().make_series(ids);
    return made ? std::optional(Series{made}) : std::nullopt;
  }
  std::vector<Value> parts;
  std::vector<int64_t> bits;
  for (const Sym item : items) {
    if (type_of(item) != items[0]->type || !fits_in_graph(*this, item)) return std::nullopt;
    parts.push_back(value_of(*this, item));
    if (const auto known = as_constant(parts.back())) bits.push_back(known->bits);
  }
  if (bits.size() == parts.size()) {
    return series_of(literal(graph, parts[0].dtype(), {bits.size()}, bits));
  }
  for (Value& part : parts) part = reshape(part, {1});
  return series_of(concat(parts, 0));
}

std::optional<Series> Trace::joined(const Series& series, const Series& more) {
  if (series.tensors && more.tensors) {
    const std::optional<TensorId> both = session().join(*series.tensors, *more.tensors);
    return both ? std::optional(Series{both}) : std::nullopt;
  }
  if (surely(count_of(series) == 0)) return more;
  if (surely(count_of(more) == 0)) return series;
  if (series.tensors || more.tensors || series.numbers.dtype() != more.numbers.dtype()) {
    return std::nullopt;
  }
  return series_of(concat(std::array{series.numbers, more.numbers}, 0));
}

std::optional<Series> Trace::replaced(const Series& series, Size position, Sym item) {
  if (series.tensors) {
    const std::optional<TensorId> id = id_for_sharing(item);
    const auto changed = id ? session().replace(*series.tensors, position, *id) : std::nullopt;
    return changed ? std::optional(Series{changed}) : std::nullopt;
  }
  const std::optional<Series> part = series_of(Syms{item});
  if (!part || part->tensors || part->numbers.dtype() != series.numbers.dtype())
    return std::nullopt;
  return series_of(write_strided(series.numbers, {{1}, {1}, position}, part->numbers));
}

Series Trace::sliced(const Series& series, Size first, Size count, int64_t step) {
  if (series.tensors) return {session().slice(*series.tensors, first, count, step)};
  return series_of(slice(series.numbers, 0, first, count, step));
}

Value Trace::numbers_anywhere(const Series& series) {
  const Value vector = series.numbers;
  const std::vector<Value> here = flow.path();
  const auto ends = std::ranges::mismatch(series.path, here, {}, &Value::id, &Value::id);
  if (ends.in1 == series.path.end()) return vector;
  return select_vector(flow.reached(series.path), vector, empty_vector(graph, vector.dtype()));
}

}  // namespace dy2st::bytecode
