#include "kernels/fusion/axes.h"

#include <algorithm>
#include <utility>

#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {
namespace {

// Everything in a kernel that names axes.
struct Mentions {
  explicit Mentions(Kernel& kernel) {
    for (Term& term : kernel.terms) {
      if (!term.address.parts.empty()) addresses.push_back(&term.address);
      sets.push_back(&term.axes);
      if (term.over != 0) sets.push_back(&term.over);
    }
    for (Store& store : kernel.stores) {
      addresses.push_back(&store.address);
      sets.push_back(&store.axes);
    }
    if (kernel.row) sets.push_back(&*kernel.row);
  }

  std::vector<Affine*> addresses;
  std::vector<AxisSet*> sets;
};

AxisSet merge_axes(Kernel& kernel) {
  const Mentions mentions(kernel);
  AxisSet used = 0;
  for (const AxisSet* set : mentions.sets) used |= *set;
  const auto merge = [&](int outer, int inner) {
    const auto treats_as_one = [&](const Affine* address) {
      return identical(address->step(outer), address->step(inner) * kernel.extents[inner]);
    };
    const auto has_both = [&](const AxisSet* set) { return has(*set, outer) == has(*set, inner); };
    if (!std::ranges::all_of(mentions.sets, has_both)) return;
    if (!std::ranges::all_of(mentions.addresses, treats_as_one)) return;
    for (Affine* address : mentions.addresses) address->substitute(outer, {});
    for (AxisSet* set : mentions.sets) *set &= ~only(outer);
    kernel.extents[inner] *= kernel.extents[outer];
    used &= ~only(outer);
  };
  for (AxisSet before = 0; std::exchange(before, used) != used;) {
    for (const int inner : members(used)) {
      for (const int outer : members(used)) {
        if (outer != inner && has(used, inner)) merge(outer, inner);
      }
    }
  }
  return used;
}

// Each access votes, by its size, on each pair of axes that it moves along.
std::vector<int> order_by_stride(const Kernel& kernel, AxisSet used) {
  const size_t count = kernel.extents.size();
  std::vector<double> outside(count * count);  // [a, b] is positive if a should be outside b.
  const auto vote = [&](const Affine& address, double weight) {
    weight *= kernel.points(address.axes());
    for (const Affine::Part& a : address.parts) {
      for (const Affine::Part& b : address.parts) {
        if (a.axis == b.axis || magnitude(a.step) <= magnitude(b.step)) continue;
        outside[a.axis * count + b.axis] += weight;
        outside[b.axis * count + a.axis] -= weight;
      }
    }
  };
  for (const Term& term : kernel.terms) {
    if (term.form == Form::Load) vote(term.address, 1);
  }
  for (const Store& store : kernel.stores) vote(store.address, 1.5);

  std::vector<int> order = members(used);
  for (auto next = order.begin(); next != order.end(); ++next) {
    const auto outermost = std::find_if(next, order.end(), [&](int a) {
      return std::none_of(next, order.end(), [&](int b) { return outside[b * count + a] > 0; });
    });
    if (outermost != order.end()) std::rotate(next, outermost, outermost + 1);
  }
  return order;
}

}  // namespace

void arrange_axes(Kernel& kernel) {
  const AxisSet used = merge_axes(kernel);
  reorder_axes(kernel, order_by_stride(kernel, used));
}

void reorder_axes(Kernel& kernel, std::span<const int> order) {
  const Mentions mentions(kernel);
  const int count = static_cast<int>(order.size());
  for (Affine* address : mentions.addresses) {
    Affine renamed{address->offset};
    for (int axis = 0; axis < count; ++axis) renamed.add(axis, address->step(order[axis]));
    *address = std::move(renamed);
  }
  for (AxisSet* set : mentions.sets) {
    AxisSet renamed = 0;
    for (int axis = 0; axis < count; ++axis) renamed |= has(*set, order[axis]) ? only(axis) : 0;
    *set = renamed;
  }
  Shape extents;
  for (const int axis : order) extents.push_back(kernel.extents[axis]);
  kernel.extents = std::move(extents);
}

void split_axis(Kernel& kernel, int axis, Size inner_extent) {
  const Mentions mentions(kernel);
  const int inner = static_cast<int>(kernel.extents.size());
  kernel.extents[axis] = exact_quotient(kernel.extents[axis], inner_extent).value();
  kernel.extents.push_back(inner_extent);
  const Affine both{0, {{axis, inner_extent}, {inner, 1}}};
  for (Affine* address : mentions.addresses) address->substitute(axis, both);
  for (AxisSet* set : mentions.sets) *set |= has(*set, axis) ? only(inner) : 0;
}

void unroll_axis(Kernel& kernel, int axis) {
  const std::vector<Term> terms = std::exchange(kernel.terms, {});
  const std::vector<Store> stores = std::exchange(kernel.stores, {});
  std::vector<int> copies(terms.size());
  for (int64_t point = 0; point < kernel.extents[axis].pin(); ++point) {
    const auto fix = [&](auto item) {
      item.axes &= ~only(axis);
      item.address.substitute(axis, {point});
      return item;
    };
    for (size_t t = 0; t < terms.size(); ++t) {
      if (point > 0 && !has(terms[t].axes, axis)) continue;
      copies[t] = static_cast<int>(kernel.terms.size());
      for (int& operand : kernel.terms.emplace_back(fix(terms[t])).operands) {
        operand = copies[operand];
      }
    }
    for (const Store& store : stores) {
      if (point > 0 && !has(store.axes, axis)) continue;
      kernel.stores.emplace_back(fix(store)).term = copies[store.term];
    }
  }
  if (kernel.row) *kernel.row &= ~only(axis);
  arrange_axes(kernel);
}

}  // namespace dy2st::kernels::fusion
