#include "frameworks/objects/forms.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace dy2st::frameworks {
namespace {

using Quantity = Form::Quantity;

// Each base costs a test at every write to it, and is kept alive for every end.
constexpr size_t kMostBases = 4;

// Only 0 and 1 change what operators do, so a higher bound would just take longer to settle.
Quantity quantity_of(Size size) {
  return {resolved(size).bits(), std::clamp<int64_t>(size.bounds().least, 0, 2)};
}

bool is_fixed_at(const Quantity& quantity, int64_t value) { return quantity.fixed == value; }

Quantity common(Quantity a, const Quantity& b) {
  if (a.fixed && !(b.fixed && surely(Size::from_bits(*a.fixed) == Size::from_bits(*b.fixed)))) {
    a.fixed.reset();
  }
  return {a.fixed, std::min(a.least, b.least), a.is_tight && b.is_tight, a.is_loose && b.is_loose};
}

// Lets each size vary for which the test is true.
template <typename Test>
void loosen(Form& form, const Test& test) {
  const auto loosen_one = [&](Quantity& quantity) {
    if (quantity.fixed && test(Size::from_bits(*quantity.fixed))) quantity.fixed.reset();
  };
  std::ranges::for_each(form.sizes, loosen_one);
  std::ranges::for_each(form.strides, loosen_one);
  if (form.length) loosen_one(*form.length);
}

bool is_packed(const Form& form) {
  return std::ranges::all_of(form.fixed.order, [&](size_t axis) {
    const Quantity& stride = form.strides[axis];
    return stride.is_tight || stride.is_loose || is_fixed_at(form.sizes[axis], 1);
  });
}

bool runs_backwards(const Tensor& tensor) {
  return std::ranges::any_of(tensor.layout.strides, [](Size stride) { return stride.hint() < 0; });
}

std::optional<int64_t> constant_of(Value value) {
  const std::optional<graph::Scalar> known = as_constant(value);
  return known ? std::optional(known->bits) : std::nullopt;
}

}  // namespace

Shape mirror_shape(const Form& form, const Layout& layout) {
  return form.fixed.is_dense ? permuted(layout, form.fixed.order).shape : Shape{span_of(layout)};
}

FormId Forms::intern(Form form) {
  const auto [place, is_new] =
      ids_.try_emplace(std::move(form), static_cast<FormId>(forms_.size()));
  if (is_new) forms_.push_back(&place->first);
  return place->second;
}

std::optional<FormId> Forms::of(TensorId id) {
  std::optional<Form> form = form_of(id);
  return form ? std::optional(intern(*std::move(form))) : std::nullopt;
}

std::optional<FormId> Forms::unite(FormId a, FormId b) {
  if (a == b) return a;
  std::optional<Form> form = united((*this)[a], (*this)[b]);
  return form ? std::optional(intern(*std::move(form))) : std::nullopt;
}

std::optional<Ways> Forms::ways_of(const Tensor& tensor) {
  Memory& memory = objects_.memory;
  const bool is_detached = tensor.origin == Origin::Detached;
  const Tensor& owner = objects_.tensor(objects_.owner_of(tensor.storage));
  const bool is_view_of_detached =
      tensor.origin == Origin::View && (tensor.parent != owner.id || owner.may_be_detached);
  if (tensor.version || is_view_of_detached || tensor.dtype != owner.dtype ||
      tensor.maker != owner.maker || runs_backwards(tensor) || runs_backwards(owner)) {
    return std::nullopt;
  }

  const Value zero = int64_constant(memory.graph(), 0);
  Ways ways{.sites = memory.sites_of(tensor.storage),
            .fields = {zero, zero, zero, zero, zero, memory.version(tensor.storage)},
            .may_be_detached = is_detached || owner.may_be_detached};
  auto& fields = ways.fields;
  if (const std::optional<Mirror>& mirror = memory.mirror_of(tensor.storage)) {
    ways.bases = objects_.bases_of(owner);
    fields = {
        zero, mirror->way, mirror->offset, owner.view_kind, owner.first_version, fields[kVersion]};
  }
  if (tensor.id == owner.id) return ways;

  // It is a view of the owner, or of whatever that is a view of.
  if (!std::exchange(ways.sites, {}).empty()) {
    ways.bases.push_back(owner.id);
    const Value last = int64_constant(memory.graph(), std::ssize(ways.bases));
    fields[kWay] = where(equals(fields[kWay], 0), last, fields[kWay]);
  }
  fields[kOffset] = fields[kOffset] + as_value(memory.graph(), tensor.layout.offset);
  if (is_detached) {
    fields[kViewKind] = int64_constant(memory.graph(), static_cast<int64_t>(ViewKind::Detached));
  } else {
    const Value is_plain = equals(tensor.view_kind, static_cast<int64_t>(ViewKind::Plain));
    fields[kViewKind] = where(is_plain, fields[kViewKind], tensor.view_kind);
    fields[kFirstVersion] = tensor.first_version;
  }
  return ways;
}

// Goes by hints for the order of the axes, and by proof for all else, so that it assumes nothing.
Form Forms::layout_form(const Tensor& tensor) const {
  const Layout& layout = tensor.layout;
  const Axes order = likely_order(layout.strides);
  Form form{.fixed = {tensor.type, tensor.maker, tensor.dtype, tensor.traits, false, order}};
  const Shape tight = nested_strides(layout.shape, order, 0),
              loose = nested_strides(layout.shape, order, 1);
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    form.sizes.push_back(quantity_of(layout.shape[axis]));
    Quantity& stride = form.strides.emplace_back(quantity_of(layout.strides[axis]));
    stride.least = std::min<int64_t>(stride.least, 1);
    stride.is_tight = surely(layout.strides[axis] == tight[axis]);
    stride.is_loose = surely(layout.strides[axis] == loose[axis]);
  }
  form.fixed.is_dense = is_packed(form);
  return form;
}

Form Forms::root_form_of(TensorId base) {
  const Tensor& tensor = objects_.tensor(base);
  const graph::Symbols::Frozen anywhere(objects_.graph().symbols());
  Form form = layout_form(tensor);
  form.sites = objects_.memory.sites_of(tensor.storage);
  form.fields = {std::nullopt, 0, 0, 0, 0, std::nullopt};
  return form;
}

std::optional<Form> Forms::form_of(TensorId id) {
  const Tensor* tensor = nullptr;
  try {
    tensor = &objects_.tensor(id);
  } catch (const bytecode::Refusal&) {
    return std::nullopt;
  }
  const graph::Symbols::Frozen anywhere(objects_.graph().symbols());
  if (tensor->is_empty_series()) return Form{.length = quantity_of(0), .is_empty = true};
  const std::optional<Ways> ways = ways_of(*tensor);
  if (!ways) return std::nullopt;

  Form form = layout_form(*tensor);
  if (tensor->length) form.length = quantity_of(*tensor->length);
  for (const Field field : {kOffset, kViewKind, kFirstVersion}) {
    form.fields[field] = constant_of(ways->fields[field]);
  }
  if (tensor->length && tensor->origin == Origin::View) form.fields[kOffset].reset();
  form.may_be_detached = ways->may_be_detached;
  form.sites = ways->sites;
  for (const TensorId base : ways->bases) {
    if (objects_.tensor(base).length) {
      add_hidden(form, root_form_of(base));
    } else if (std::ranges::count(form.bases, base) == 0) {
      form.bases.insert(std::ranges::lower_bound(form.bases, base), base);
    }
  }
  return form;
}

void Forms::add_hidden(Form& form, const Form& root) {
  for (FormId& hidden : form.hidden) {
    if (std::optional<Form> both = united((*this)[hidden], root)) {
      hidden = intern(*std::move(both));
      return;
    }
  }
  form.hidden.push_back(intern(root));
}

template <typename Test>
void Forms::hide_bases(Form& form, const Test& test) {
  std::erase_if(form.bases, [&](TensorId base) {
    if (!test(objects_.tensor(base))) return false;
    add_hidden(form, root_form_of(base));
    return true;
  });
}

std::optional<Form> Forms::united(Form a, const Form& b) {
  const graph::Symbols::Frozen anywhere(objects_.graph().symbols());
  if (a.length.has_value() != b.length.has_value()) return std::nullopt;
  const auto length = a.length ? std::optional(common(*a.length, *b.length)) : std::nullopt;
  if (a.is_empty || b.is_empty) {
    if (a.is_empty) a = b;
    a.length = length;
    return a;
  }
  if (a.fixed != b.fixed) return std::nullopt;
  a.length = length;
  for (size_t axis = 0; axis < a.sizes.size(); ++axis) {
    // Operators treat a broadcast axis differently.
    if (is_fixed_at(a.strides[axis], 0) != is_fixed_at(b.strides[axis], 0) && !a.fixed.is_dense) {
      return std::nullopt;
    }
    a.sizes[axis] = common(a.sizes[axis], b.sizes[axis]);
    a.strides[axis] = common(a.strides[axis], b.strides[axis]);
  }
  if (a.fixed.is_dense && !is_packed(a)) return std::nullopt;
  for (size_t field = 0; field < kFieldCount; ++field) {
    if (a.fields[field] != b.fields[field]) a.fields[field].reset();
  }
  a.may_be_detached |= b.may_be_detached;
  a.sites = frameworks::united(a.sites, b.sites);

  for (const FormId hidden : b.hidden) add_hidden(a, (*this)[hidden]);
  std::vector<TensorId> bases;
  std::ranges::set_union(a.bases, b.bases, std::back_inserter(bases));
  a.bases = std::move(bases);
  // One that has been hidden stays so, or uniting might never settle.
  const bool are_too_many = a.bases.size() > kMostBases;
  hide_bases(a, [&](const Tensor& base) {
    return are_too_many || std::ranges::any_of(a.hidden, [&](FormId hidden) {
             return std::ranges::includes((*this)[hidden].sites,
                                          objects_.memory.sites_of(base.storage));
           });
  });
  if (a.hidden.size() > kMostBases) return std::nullopt;
  return a;
}

Form Forms::without_bases_of_trip(Form form) {
  hide_bases(form,
             [&](const Tensor& base) { return is_in_trip(objects_.memory.flow, base.scope); });
  return form;
}

Form Forms::across_trips(Form form) {
  Memory& memory = objects_.memory;
  form = without_bases_of_trip(std::move(form));
  loosen(form, [&](Size size) { return is_in_trip(memory.flow, size); });
  const auto is_of_trip = [&](StorageId site) {
    return site == kEarlierTrip || is_in_trip(memory.flow, memory.scope_of(site));
  };
  if (std::erase_if(form.sites, is_of_trip) > 0) form.sites.push_back(kEarlierTrip);
  for (FormId& hidden : form.hidden) hidden = across_trips(hidden);
  return form;
}

Form Forms::specified(Form form) {
  loosen(form, [&](Size size) { return !is_specified(objects_.memory.flow, size); });
  for (FormId& hidden : form.hidden) hidden = intern(specified((*this)[hidden]));
  return form;
}

}  // namespace dy2st::frameworks
