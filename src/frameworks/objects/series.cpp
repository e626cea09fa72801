// Series. One is either the rows of a tensor, which are views at even steps, or a merged tensor
// with one more axis in all its parts.
#include <algorithm>

#include "frameworks/formulas/indexing.h"
#include "frameworks/objects/merger.h"

namespace dy2st::frameworks {
namespace {

// Rows that start at another position, and go by another step.
Tensor shifted(Tensor rows, Size first, int64_t step, graph::Graph& graph) {
  const Value serials = as_value(graph, first * rows.serial_step);
  rows.tag.serial = rows.tag.serial ? *rows.tag.serial + serials : serials;
  rows.layout.offset += first * rows.pitch;
  rows.pitch *= step;
  rows.serial_step *= step;
  rows.is_merged = true;
  return rows;
}

Value as_row(Value x) { return formulas::with_unit_axes(x, 1, 0); }

}  // namespace

Merger::Scheme Merger::item_scheme(Form form) {
  form.length.reset();
  return {forms.specified(std::move(form))};
}

// With the sizes of `like`.
TensorId Merger::assemble_rows(const Scheme& items, const Parts& like, std::optional<Size> length,
                               const Rowwise& value) {
  Supply supply{[&](size_t i, int64_t /*least*/) { return like.sizes[i]; }, value};
  return assemble(items, length, supply);
}

// Takes tensors and series apart alike, each tensor as one row. Gives nothing if their items
// differ.
std::optional<std::vector<Merger::Parts>> Merger::parts_of_all(std::span<const TensorId> ids,
                                                               Scheme& items) {
  std::optional<Form> all;
  for (const TensorId id : ids) {
    std::optional<Form> form = forms.form_of(id);
    if (!form) return std::nullopt;
    form->length.reset();
    all = all ? forms.united(*std::move(all), *form) : std::move(form);
    if (!all) return std::nullopt;
  }
  // Were they hidden only at the end of the trip, each trip would go over all the rows.
  items = item_scheme(forms.without_bases_of_trip(*std::move(all)));

  std::vector<Parts> parts(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::optional<Size> length = objects_.tensor(ids[i]).length;
    add_parts(ids[i], items, length, parts[i]);
    if (!surely_equal(parts[i].sizes, parts[0].sizes)) return std::nullopt;
    if (!length) std::ranges::transform(parts[i].values, parts[i].values.begin(), as_row);
  }
  return parts;
}

Merger::Maybe Merger::concatenate(std::span<const TensorId> ids) {
  Scheme items;
  const std::optional<std::vector<Parts>> parts = parts_of_all(ids, items);
  if (!parts) return std::nullopt;
  std::map<Size, TensorId, graph::ByBits> known;
  Size length = 0;
  for (const TensorId id : ids) {
    const std::optional<Size> rows = objects_.tensor(id).length;
    if (!rows) known[length] = id;
    for (const auto& [position, item] : items_[id]) known[length + position] = item;
    length += rows.value_or(1);
  }
  const TensorId id = assemble_rows(items, parts->front(), length, [&](size_t i, const Shape&) {
    std::vector<Value> values;
    for (const Parts& part : *parts) values.push_back(part.values[i]);
    return concat(values, 0);
  });
  items_[id] = std::move(known);
  return id;
}

Merger::Maybe Merger::make_series(std::span<const TensorId> items) {
  return items.empty() ? empty_series() : concatenate(items);
}

Merger::Maybe Merger::join(TensorId series, TensorId more) {
  if (objects_.tensor(series).is_empty_series()) return more;
  if (objects_.tensor(more).is_empty_series()) return series;
  return concatenate(std::array{series, more});
}

Merger::Maybe Merger::replace(TensorId series, Size position, TensorId item) {
  Scheme items;
  const std::optional<std::vector<Parts>> parts = parts_of_all(std::array{series, item}, items);
  if (!parts) return std::nullopt;
  const Parts &all = (*parts)[0], &one = (*parts)[1];
  const auto value = [&](size_t i, const Shape& shape) {
    const Layout rows{shape, graph::row_major_strides(shape)};
    return write_strided(all.values[i], sliced(rows, 0, position, 1), one.values[i]);
  };
  const TensorId id = assemble_rows(items, all, objects_.tensor(series).length, value);
  for (const auto& [other, kept] : items_[series]) {
    if (surely(other != position)) items_[id][other] = kept;
  }
  items_[id][position] = item;
  return id;
}

TensorId Merger::slice(TensorId series, Size first, Size count, int64_t step) {
  const Tensor& tensor = objects_.tensor(series);
  if (surely(count == 0) || tensor.is_empty_series()) return empty_series();
  if (tensor.origin == Origin::View) {
    Tensor rows = shifted(tensor, first, step, flow_.graph());
    rows.length = count;
    return objects_.add(std::move(rows)).id;
  }
  Scheme items;
  const Parts parts = parts_of_all({&series, 1}, items).value()[0];
  return assemble_rows(items, parts, count, [&](size_t i, const Shape&) {
    return graph::slice(parts.values[i], 0, first, count, step);
  });
}

TensorId Merger::item(TensorId series, Size position) {
  const Tensor& tensor = objects_.tensor(series);
  if (tensor.is_empty_series()) refuse(Reason::ValueExit, "an item is taken from an empty list");
  if (const auto found = items_[series].find(position); found != items_[series].end()) {
    const Scope scope = objects_.tensor(found->second).scope;
    if (!is_abandoned(flow_, scope) && has_surely_run(flow_, scope)) return found->second;
  }
  if (tensor.origin == Origin::View) {
    Tensor row = shifted(tensor, position, 0, flow_.graph());
    row.length.reset();
    return items_[series][position] = objects_.add(std::move(row)).id;
  }
  Scheme items;
  const Parts parts = parts_of_all({&series, 1}, items).value()[0];
  const TensorId id = assemble_rows(items, parts, {}, [&](size_t i, const Shape& shape) {
    return reshape(graph::slice(parts.values[i], 0, position, 1), shape);
  });
  return items_[series][position] = id;
}

// A series with the rows of `base` where those are chosen, and elsewhere those of `others`.
TensorId Merger::choose_rows(Value is_chosen, TensorId base, Maybe others, const Form& form) {
  const Scheme items{form};
  const Tensor& tensor = objects_.tensor(base);
  Parts chosen, rest;
  const Size length = is_chosen.shape()[0];
  add_parts(tensor.length ? base : where_made(base, form), items, tensor.length, chosen);
  if (others) add_parts(others, items, length, rest);
  if (others && !surely_equal(chosen.sizes, rest.sizes)) {
    refuse(Reason::ValueExit, "a list holds views of tensors whose sizes differ");
  }
  return assemble_rows(items, chosen, length, [&](size_t i, const Shape& shape) {
    const Value rows = broadcast_to(chosen.values[i], shape);
    if (!others) return rows;
    return where(formulas::with_unit_axes(is_chosen, 0, shape.size() - 1), rows, rest.values[i]);
  });
}

}  // namespace dy2st::frameworks
