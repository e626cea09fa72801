#include "frameworks/objects/merger.h"

#include <algorithm>
#include <utility>

#include "frameworks/formulas/indexing.h"

namespace dy2st::frameworks {
namespace {

using Quantity = Form::Quantity;

// No memory holds more elements.
constexpr int64_t kMostSize = int64_t{1} << 48;

// Operators go by the hint where they must choose, and a size that varies is seldom 0 or 1.
Size varying_size(Value scalar, int64_t hint, int64_t least) {
  return as_size(scalar, std::max<int64_t>(hint, 2), least, kMostSize);
}

// The layout that a form describes. `next` gives each size or stride that it leaves open.
template <typename Next>
Layout layout_for(const Form& form, const Next& next) {
  const size_t rank = form.sizes.size();
  Layout layout;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Quantity& size = form.sizes[axis];
    layout.shape.push_back(size.fixed ? Size::from_bits(*size.fixed) : next(size, axis));
  }
  const Shape tight = nested_strides(layout.shape, form.fixed.order, 0),
              loose = nested_strides(layout.shape, form.fixed.order, 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Quantity& stride = form.strides[axis];
    layout.strides.push_back(stride.is_loose   ? loose[axis]
                             : stride.is_tight ? tight[axis]
                             : stride.fixed    ? Size::from_bits(*stride.fixed)
                                               : next(stride, rank + axis));
  }
  return layout;
}

Shape with_rows(std::optional<Size> length, Shape shape = {}) {
  if (length) shape.insert(shape.begin(), *length);
  return shape;
}

std::optional<int64_t> fixed_field(const Form& form, size_t field) {
  if (field != kWay) return form.fields[field];
  const size_t views = form.bases.size() + form.hidden.size();
  if (views == 0) return 0;
  return views == 1 && form.sites.empty() ? std::optional(1) : std::nullopt;
}

// What an absent tensor has.
int64_t idle_field(const Form& form, size_t field) {
  return field == kWay && form.sites.empty() ? 1 : 0;
}

}  // namespace

Merger::Scheme Merger::scheme_for(const Form& given) {
  const Form form = forms.specified(given);
  const auto exists = [&](TensorId base) {
    return has_surely_run(flow_, objects_.tensor(base).scope);
  };
  // Otherwise an absent view might not lie within its absent base.
  const auto has_one_size = [&](FormId hidden) {
    return std::ranges::none_of(forms[hidden].sizes, &Quantity::varies) &&
           std::ranges::none_of(forms[hidden].strides, &Quantity::varies);
  };
  return {form, !form.length && !form.may_be_detached && fixed_field(form, kWay) == 1 &&
                    std::ranges::all_of(form.bases, exists) &&
                    std::ranges::all_of(form.hidden, has_one_size)};
}

Merger::Parts Merger::take_apart(Maybe id, const Scheme& scheme) {
  Parts parts;
  std::optional<Size> length;
  if (const std::optional<Quantity>& rows = scheme.form.length) {
    length = rows->fixed ? Size::from_bits(*rows->fixed)
             : id        ? objects_.tensor(*id).length.value()
                         : rows->least;
    if (!rows->fixed) parts.sizes.push_back(*length);
  }
  add_parts(id, scheme, length, parts);
  return parts;
}

// A tensor that is sure to be specified here: this one, or an absent one where it was not made.
Merger::Maybe Merger::where_made(Maybe id, const Form& form) {
  const Scope scope = id ? objects_.tensor(*id).scope : Scope();
  if (has_surely_run(flow_, scope)) return id;
  const Value is_made = has_run(flow_, scope);
  const Scheme scheme = scheme_for(form);
  const Parts absent = take_apart({}, scheme);
  Parts made = absent;
  run_if(flow_, is_made, [&] { made = take_apart(id, scheme); });
  return pick(is_made, made, absent, scheme);
}

// The parts are specified only if the condition holds.
Merger::Parts Merger::take_apart_if(Value condition, Maybe id, const Scheme& scheme) {
  std::optional<Parts> parts;
  if (id)
    run_if(flow_, condition, [&] { parts = take_apart(where_made(id, scheme.form), scheme); });
  return parts ? *std::move(parts) : take_apart({}, scheme);
}

void Merger::add_parts(Maybe id, const Scheme& scheme, std::optional<Size> length, Parts& parts) {
  const Form& form = scheme.form;
  graph::Graph& graph = flow_.graph();
  const Tensor* tensor = id ? &objects_.tensor(*id) : nullptr;
  if (tensor != nullptr && tensor->is_empty_series()) tensor = nullptr;

  const Layout layout = layout_for(form, [&](const Quantity& quantity, size_t i) {
    const size_t rank = form.sizes.size();
    return parts.sizes.emplace_back(tensor == nullptr ? quantity.least
                                    : i < rank        ? tensor->shape()[i]
                                                      : tensor->layout.strides[i - rank]);
  });
  if (tensor != nullptr && !(surely_equal(layout.shape, tensor->shape()) &&
                             surely_equal(layout.strides, tensor->layout.strides))) {
    throw graph::InternalError("a tensor does not fit its form");
  }
  if (!scheme.is_view) {
    const Shape shape = mirror_shape(form, layout);
    Layout block{shape, graph::row_major_strides(shape), tensor ? tensor->layout.offset : 0};
    if (length) block = with_axis(block, 0, *length, tensor ? tensor->pitch : 0);
    parts.values.push_back(
        tensor ? objects_.memory.read({tensor->storage, tensor->dtype, block, id}, true)
               : constant(graph, {form.fixed.dtype, 0}, block.shape));
  }

  Ways ways{};
  for (size_t field = 0; field < kFieldCount; ++field) {
    ways.fields[field] = int64_constant(graph, idle_field(form, field));
  }
  if (tensor != nullptr) {
    ways = forms.ways_of(*tensor).value();
    ways.fields[kTag] = tensor->tag.value(graph);
    // A merged base counts only for the case that it is no view.
    if (!form.may_be_view()) {
      ways.fields[kTag] = objects_.memory.root_of(tensor->storage);
      ways.bases.clear();
    }
    if (tensor->length && tensor->origin == Origin::View) {
      const Value row = iota(graph, {*length}, 0);
      ways.fields[kOffset] = ways.fields[kOffset] + row * as_value(graph, tensor->pitch);
      ways.fields[kTag] =
          ways.fields[kTag] + row * int64_constant(graph, tensor->serial_step * Tag::kSites);
    }
  }

  // The form numbers the ways differently: its own bases come first, and then the hidden ones.
  std::vector<size_t> places;
  std::array<Value, kFieldCount> fields = ways.fields;
  for (const TensorId base : ways.bases) {
    size_t place = std::ranges::find(form.bases, base) - form.bases.begin();
    if (place == form.bases.size()) {
      const Form root = forms.root_form_of(base);
      const auto fits = [&](FormId hidden) {
        const std::optional<Form> both = forms.united(forms[hidden], root);
        return both && both->sizes == forms[hidden].sizes && both->strides == forms[hidden].strides;
      };
      place += std::ranges::find_if(form.hidden, fits) - form.hidden.begin();
      if (place == form.bases.size() + form.hidden.size()) {
        refuse(Reason::ValueExit, "views of unlike tensors meet in a branch or a loop");
      }
    }
    places.push_back(place);
    if (place + 1 == places.size()) continue;
    fields[kWay] = where(equals(ways.fields[kWay], std::ssize(places)),
                         int64_constant(graph, static_cast<int64_t>(place) + 1), fields[kWay]);
  }
  for (size_t field = 0; field < kFieldCount; ++field) {
    if (fixed_field(form, field)) continue;
    parts.values.push_back(broadcast_to(fields[field], with_rows(length)));
  }
  add_hidden_parts(ways, places, form, length, parts);
}

void Merger::add_hidden_parts(const Ways& ways, std::span<const size_t> places, const Form& form,
                              std::optional<Size> length, Parts& parts) {
  for (size_t i = 0; i < form.hidden.size(); ++i) {
    const Form& root = forms[form.hidden[i]];
    Maybe hidden;
    for (size_t j = 0; j < ways.bases.size(); ++j) {
      if (places[j] != form.bases.size() + i) continue;
      const Tensor& base = objects_.tensor(ways.bases[j]);
      const Value is_chosen = equals(ways.fields[kWay], static_cast<int64_t>(j) + 1);
      if (!hidden && (length ? base.length.has_value() : has_surely_run(flow_, base.scope))) {
        hidden = base.id;
      } else if (length) {
        hidden = choose_rows(broadcast_to(is_chosen, {*length}), base.id, hidden, root);
      } else {
        hidden = select(is_chosen, base.id, hidden, root);
      }
    }
    add_parts(hidden, {root}, length, parts);
  }
}

TensorId Merger::assemble(const Scheme& scheme, Supply supply) {
  if (scheme.form.is_empty) return empty_series();
  std::optional<Size> length;
  if (const std::optional<Quantity>& rows = scheme.form.length) {
    length = rows->fixed ? Size::from_bits(*rows->fixed) : supply.size(supply.sizes++, rows->least);
  }
  return assemble(scheme, length, supply);
}

TensorId Merger::assemble(const Scheme& scheme, std::optional<Size> length, Supply& supply) {
  const Form& form = scheme.form;
  graph::Graph& graph = flow_.graph();
  const Layout layout = layout_for(form, [&](const Quantity& quantity, size_t /*i*/) {
    return supply.size(supply.sizes++, quantity.least);
  });
  const Shape shape = mirror_shape(form, layout);
  std::optional<Value> contents;
  if (!scheme.is_view) contents = supply.value(supply.values++, with_rows(length, shape));
  std::array<Value, kFieldCount> fields{};
  for (size_t field = 0; field < kFieldCount; ++field) {
    const std::optional<int64_t> fixed = fixed_field(form, field);
    fields[field] = fixed ? int64_constant(graph, *fixed, with_rows(length))
                          : supply.value(supply.values++, with_rows(length));
  }
  std::vector<StorageId> bases;
  for (const TensorId base : form.bases) bases.push_back(objects_.tensor(base).storage);
  for (const FormId hidden : form.hidden) {
    bases.push_back(objects_.tensor(assemble({forms[hidden]}, length, supply)).storage);
  }

  Tensor made{{{}, form.fixed.dtype, layout}};
  made.type = form.fixed.type;
  made.maker = form.fixed.maker;
  made.traits = form.fixed.traits;
  made.tag.merged = fields[kTag];
  made.view_kind = fields[kViewKind];
  made.first_version = fields[kFirstVersion];
  made.is_merged = true;
  made.may_be_detached = form.may_be_detached;
  made.length = length;
  if (scheme.is_view) {
    made.origin = Origin::View;
    made.storage = bases[0];
    made.parent = made.taken_from = objects_.owner_of(bases[0]);
    made.layout.offset = as_size(fields[kOffset], 0, 0, kMostSize);
  } else {
    const Value root = where(equals(fields[kWay], 0), fields[kTag], int64_constant(graph, 0));
    made.origin = Origin::Merged;
    made.pitch = length ? graph::element_count(shape) : 0;
    made.storage = objects_.memory.add_mirror(
        *contents, fields[kVersion],
        {length.has_value(), fields[kWay], fields[kOffset], root, form.sites, std::move(bases)});
  }
  return objects_.add(std::move(made)).id;
}

TensorId Merger::empty_series() {
  Tensor made{};
  made.origin = Origin::View;
  made.length = 0;
  return objects_.add(std::move(made)).id;
}

TensorId Merger::pick(Value condition, const Parts& a, const Parts& b, const Scheme& scheme) {
  graph::Graph& graph = flow_.graph();
  const auto size = [&](size_t i, int64_t least) {
    const Value picked = cond(condition, as_value(graph, a.sizes[i]), as_value(graph, b.sizes[i]));
    return varying_size(picked, std::max(a.sizes[i].hint(), b.sizes[i].hint()), least);
  };
  const auto value = [&](size_t i, const Shape& shape) {
    return cond(condition, a.values[i], b.values[i], shape);
  };
  return assemble(scheme, {size, value});
}

TensorId Merger::select(Value condition, Maybe a, Maybe b, const Form& form) {
  if (form.is_empty) return empty_series();
  const Scheme scheme = scheme_for(form);
  const Parts first = take_apart_if(condition, a, scheme);
  return pick(condition, first, take_apart_if(~condition, b, scheme), scheme);
}

TensorId Merger::enter(Maybe first, const Form& form) {
  Carried carried{scheme_for(form)};
  if (!form.is_empty) carried.parts = take_apart(where_made(first, form), carried.scheme);
  const TensorId id = empty_series();  // Only its id matters.
  carried_.emplace(id, std::move(carried));
  return id;
}

TensorId Merger::carry(TensorId entered) {
  if (const Scope loop = current_scope(flow_); std::exchange(latest_loop_, loop) != loop) {
    objects_.advance_serial(1);
  }
  const Carried& first = carried_.at(entered);
  Carried carried{first.scheme};
  const auto size = [&](size_t i, int64_t least) {
    const Size size = first.parts.sizes[i];
    carried.size_carries.push_back(flow_.carry(as_value(flow_.graph(), size), {}));
    return varying_size(carried.size_carries.back(), size.hint(), least);
  };
  const auto value = [&](size_t i, const Shape& shape) {
    return carried.parts.values.emplace_back(flow_.carry(first.parts.values[i], shape));
  };
  const TensorId id = assemble(first.scheme, {size, value});
  carried_.emplace(id, std::move(carried));
  return id;
}

void Merger::set_next(TensorId id, Maybe next, Value again) {
  const Carried& carried = carried_.at(id);
  if (carried.scheme.form.is_empty) return;
  const Parts parts = take_apart_if(again, next, carried.scheme);
  for (size_t i = 0; i < parts.sizes.size(); ++i) {
    flow_.set_next(carried.size_carries[i], as_value(flow_.graph(), parts.sizes[i]));
  }
  for (size_t i = 0; i < parts.values.size(); ++i) {
    flow_.set_next(carried.parts.values[i], parts.values[i]);
  }
}

}  // namespace dy2st::frameworks
