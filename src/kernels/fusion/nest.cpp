#include "kernels/fusion/nest.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {
namespace {

// A value that costs this much to compute again is kept in scratch, if the pass is short enough.
constexpr int kWorthKeeping = 4;
constexpr double kLongestKeptPass = 1 << 18;

// Two passes might round a reduction differently, so one is always kept: argmax compares it.
constexpr int kAlwaysKept = 1 << 20;

class NestBuilder {
 public:
  NestBuilder(const Kernel& kernel, bool has_scratch)
      : kernel_(kernel), terms_(kernel.terms), has_scratch_(has_scratch) {}

  // `nest` arrives with the stores of its passes too. `outside` is the axes of the enclosing loops.
  void build(Nest& nest, std::optional<AxisSet> outside) const {
    const AxisSet bound = outside.value_or(0) | set_of(nest.axes);
    add_passes(nest, outside, bound);
    if (has_scratch_) keep_between_passes(nest, bound);
    for (Nest& pass : nest.passes) build(pass, bound);

    std::vector<int> roots = roots_of(nest);
    for (const Nest& pass : nest.passes) {
      roots.insert(roots.end(), pass.invariants.begin(), pass.invariants.end());
    }
    walk(terms_, roots, [&](int t) {
      if (is_within(t, outside)) {
        nest.invariants.push_back(t);
      } else if (!is_listed(nest.recalled, t) && terms_[t].form != Form::Reduce) {
        nest.computed.push_back(t);
        return true;
      }
      return false;
    });
    std::ranges::reverse(nest.invariants);
  }

 private:
  static AxisSet set_of(const std::vector<int>& axes) {
    AxisSet set = 0;
    for (const int axis : axes) set |= only(axis);
    return set;
  }

  static bool is_listed(const std::vector<int>& list, int t) {
    return std::ranges::find(list, t) != list.end();
  }

  bool is_within(int t, std::optional<AxisSet> axes) const {
    return axes && covers(*axes, terms_[t].axes);
  }

  std::vector<int> roots_of(const Nest& nest) const {
    std::vector<int> roots = nest.kept;
    for (const int t : nest.reductions) roots.push_back(terms_[t].operands[0]);
    if (nest.trips >= 0) roots.push_back(nest.trips);
    for (const int s : nest.stores) roots.push_back(kernel_.stores[s].term);
    return roots;
  }

  // Work over the same axes shares a pass, unless one part needs the other's result.
  void add_passes(Nest& nest, std::optional<AxisSet> outside, AxisSet bound) const {
    std::vector<bool> is_reduced_here(terms_.size());
    walk(terms_, roots_of(nest), [&](int t) {
      if (is_within(t, outside) || is_listed(nest.recalled, t)) return false;
      is_reduced_here[t] = terms_[t].form == Form::Reduce && is_within(t, bound);
      return true;
    });

    std::map<std::tuple<int, AxisSet, int>, Nest> passes;
    std::vector<int> passes_before(terms_.size());
    int last = 0;
    for (int t = 0; t < std::ssize(terms_); ++t) {
      int& before = passes_before[t];
      for (const int operand : terms_[t].operands)
        before = std::max(before, passes_before[operand]);
      const int trips = terms_[t].is_ragged() ? terms_[t].operands[1] : -1;
      if (is_reduced_here[t]) passes[{before++, terms_[t].over, trips}].reductions.push_back(t);
      last = std::max(last, before);
    }

    const AxisSet shared = outside ? 0 : kernel_.outer_axes();
    std::erase_if(nest.stores, [&](int s) {
      const Store& store = kernel_.stores[s];
      if (store.axes == bound) return false;
      const int before = kernel_.in_place || shared != 0 ? last : passes_before[store.term];
      passes[{before, shared != 0 ? shared : store.axes & ~bound, -1}].stores.push_back(s);
      return true;
    });
    for (auto& [key, pass] : passes) {
      pass.axes = members(std::get<1>(key));
      pass.trips = std::get<2>(key);
      nest.passes.push_back(std::move(pass));
    }
  }

  void keep_between_passes(Nest& nest, AxisSet bound) const {
    std::vector<Nest*> first_in(terms_.size());
    for (Nest& pass : nest.passes) {
      if (pass.trips >= 0) continue;  // No scratch is sure to hold it.
      const AxisSet own = set_of(pass.axes);
      const int least = kernel_.points(own) <= kLongestKeptPass ? kWorthKeeping : kAlwaysKept;
      std::vector<int> cost(terms_.size());
      for (int t = 0; t < std::ssize(terms_); ++t) {
        if (is_within(t, bound)) continue;
        cost[t] = terms_[t].form == Form::Reduce ? kAlwaysKept : cost_of(terms_[t].op);
        for (const int operand : terms_[t].operands) {
          const bool is_kept = first_in[operand] && is_listed(first_in[operand]->kept, operand);
          cost[t] = std::min(cost[t] + (is_kept ? 1 : cost[operand]), kAlwaysKept);
        }
      }
      walk(terms_, roots_of(pass), [&](int t) {
        if (is_within(t, bound)) return false;
        if ((terms_[t].axes & ~bound) != own) return true;
        Nest*& first = first_in[t];
        if (first == nullptr) first = &pass;
        if (first == &pass) return true;
        const bool is_kept = is_listed(first->kept, t);
        if (!is_kept && cost[t] < least) return true;
        if (!is_kept) first->kept.push_back(t);
        pass.recalled.push_back(t);
        return false;
      });
    }
  }

  const Kernel& kernel_;
  const std::vector<Term>& terms_;
  const bool has_scratch_;
};

}  // namespace

Nest build_nests(const Kernel& kernel, bool has_scratch) {
  Nest root;
  for (int s = 0; s < std::ssize(kernel.stores); ++s) root.stores.push_back(s);
  NestBuilder(kernel, has_scratch).build(root, std::nullopt);
  return root;
}

graph::Scalar identity(Op op, DType dtype) {
  if (op == Op::Add || op == Op::Mul) return graph::Scalar::of_int(dtype, op == Op::Mul ? 1 : 0);
  if (is_float(dtype)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return graph::Scalar::of_float(dtype, op == Op::Min ? kInfinity : -kInfinity);
  }
  const int64_t largest = dtype == DType::Int32 ? INT32_MAX : INT64_MAX;
  return graph::Scalar::of_int(dtype, op == Op::Min ? largest : -largest - 1);
}

graph::Scalar identity(const Term& reduction) {
  return reduction.is_ragged() && reduction.op == Op::Add
             ? graph::Scalar::of_float(reduction.dtype, -0.0)
             : identity(reduction.op, reduction.dtype);
}

DType running_dtype(const Term& scan) {
  const bool rounds = is_float(scan.dtype) && (scan.op == Op::Add || scan.op == Op::Mul);
  return rounds ? DType::Float64 : scan.dtype;
}

bool has_scan(const Kernel& kernel, const Nest& nest) {
  return std::ranges::any_of(nest.computed,
                             [&](int t) { return kernel.terms[t].form == Form::Scan; });
}

bool can_share_last_pass(const Kernel& kernel, const Nest& root) {
  if (root.passes.empty()) return false;
  if (root.stores.empty() && root.passes.size() == 1) return kernel.outer_axes() != 0;
  const Nest& last = root.passes.back();
  if (!last.only_stores() || has_scan(kernel, last)) return false;

  constexpr double kLongestRepeatedPass = 1024;
  AxisSet repeated = 0;
  for (auto pass = root.passes.begin(); pass + 1 != root.passes.end(); ++pass) {
    if (!pass->stores.empty() || !pass->passes.empty()) return false;
    for (const int axis : pass->axes) repeated |= only(axis);
  }
  if (Amount(repeated, kernel.extents).most > kLongestRepeatedPass) return false;

  // No thread may read what another changes. A point may replace what it alone reads, and a single
  // element may be put back as it was.
  for (int t = 0; t < std::ssize(kernel.terms); ++t) {
    const Term& load = kernel.terms[t];
    if (load.form != Form::Load || !kernel.writes(load.slot)) continue;
    const auto is_its_own = [&](const Store& store) {
      return store.slot == load.slot && store.address == load.address &&
             (store.axes != 0 || store.term == t);
    };
    if (!load.operands.empty() || (load.axes & repeated) != 0 ||
        std::ranges::none_of(kernel.stores, is_its_own))
      return false;
  }
  return true;
}

}  // namespace dy2st::kernels::fusion
