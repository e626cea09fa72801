#include "kernels/fusion/lower.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "kernels/fusion/axes.h"

namespace dy2st::kernels::fusion {
namespace {

constexpr double kLongestFoldedStep = 1 << 16;

class Lowering {
 public:
  Lowering(const Draft& draft, const Survey& survey, std::span<const BufferId> homes)
      : draft_(draft), survey_(survey), graph_(survey.graph()), homes_(homes) {}

  Kernel run(std::span<const Draft::Write> writes) && {
    kernel_.extents = draft_.space().extents();
    for (const Draft::Write& write : writes) {
      const int term = value_of(write.demand);
      kernel_.stores.push_back({term, kernel_.slot_of(write.buffer), write.axes, write.address});
    }
    drop_unused_terms();
    if (kernel_.reduces()) kernel_.row = draft_.row();
    arrange_axes(kernel_);
    return std::move(kernel_);
  }

 private:
  int add(Term term) {
    if (term.form != Form::Reduce) {
      term.axes = term.address.axes() | term.over;
      for (const int operand : term.operands) term.axes |= kernel_.terms[operand].axes;
    }
    const auto [entry, is_new] = known_.try_emplace(term, kernel_.terms.size());
    if (is_new) kernel_.terms.push_back(std::move(term));
    return entry->second;
  }

  int constant(graph::Scalar value) {
    return add({.form = Form::Constant, .dtype = value.dtype, .bits = value.bits});
  }
  int integer(Size value) {
    if (value.is_constant()) return constant(graph::Scalar::of_int(DType::Int64, value.pin()));
    return add({.form = Form::Position, .dtype = DType::Int64, .address = {value}});
  }

  int apply(Op op, int a, int b) {
    return add(
        {.form = Form::Apply, .dtype = kernel_.terms[a].dtype, .op = op, .operands = {a, b}});
  }

  // Takes the lookups out of an address, and gives a term for their sum if there were any.
  std::vector<int> take_lookups(Affine& address) {
    std::vector<int> sum;
    while (!address.parts.empty() && address.parts.back().axis >= kMaxAxes) {
      const auto [axis, step] = address.parts.back();
      address.parts.pop_back();
      const auto [demand, ragged_axis] = draft_.looked_up(axis);
      int part = value_of(demand);
      if (ragged_axis >= 0) part = apply(Op::Add, part, position(Affine::of_axis(ragged_axis)));
      part = apply(Op::Max, part, integer(0));
      part = apply(Op::Min, part, integer(draft_.space().extent(axis) - 1));
      if (!identical(step, 1)) part = apply(Op::Mul, part, integer(step));
      sum = {sum.empty() ? part : apply(Op::Add, sum[0], part)};
    }
    return sum;
  }

  int position(Affine address) {
    const std::vector<int> moved = take_lookups(address);
    const int fixed = add({.form = Form::Position, .dtype = DType::Int64, .address = address});
    return moved.empty() ? fixed : apply(Op::Add, fixed, moved[0]);
  }

  bool is_position(int t) const {
    return kernel_.terms[t].form == Form::Position && kernel_.terms[t].dtype == DType::Int64;
  }

  // As one Position, a row-major index lets its axes merge. Only what cannot overflow is folded.
  std::optional<Affine> folded_positions(Op op, const Term& a, const Term& b) const {
    if (a.form != Form::Position || a.dtype != DType::Int64 || !identical(a.address.offset, 0)) {
      return std::nullopt;
    }
    Affine result;
    if (op == Op::Add && b.form == Form::Position && identical(b.address.offset, 0) &&
        (a.axes & b.axes) == 0) {
      result = a.address;
      result.add(b.address);
      return result;
    }
    const auto is_short = [](const Affine::Part& part) {
      return part.step.is_constant() && magnitude(part.step) <= kLongestFoldedStep;
    };
    if (op != Op::Mul || !std::ranges::all_of(a.address.parts, is_short)) return std::nullopt;
    for (const Size extent : kernel_.extents) {
      const bool is_factor =
          b.form == Form::Position
              ? b.address == Affine{extent}
              : b.form == Form::Constant && extent.is_constant() && b.bits == extent.pin();
      if (!is_factor) continue;
      result.add(a.address, extent);
      return result;
    }
    return std::nullopt;
  }

  bool fits_int32(int t) const {
    const Term& term = kernel_.terms[t];
    if (term.form == Form::Constant && term.dtype == DType::Int64)
      return term.bits == static_cast<int32_t>(term.bits);
    if (!is_position(t)) return false;
    const auto [low, high] = draft_.space().reach(term.address);
    return low.bounds().least >= INT32_MIN && high.bounds().most <= INT32_MAX;
  }

  // A vector holds twice as many such integers, and converts them in one instruction.
  int narrowed(int t) {
    Term term = kernel_.terms[t];
    term.dtype = DType::Int32;
    return add(std::move(term));
  }

  void drop_unused_terms() {
    std::vector<int> places(kernel_.terms.size(), -1);
    for (const Store& store : kernel_.stores) places[store.term] = 0;
    for (size_t t = places.size(); t-- > 0;) {
      if (places[t] < 0) continue;
      for (const int operand : kernel_.terms[t].operands) places[operand] = 0;
    }
    std::vector<Term> terms = std::exchange(kernel_.terms, {});
    for (size_t t = 0; t < terms.size(); ++t) {
      if (places[t] < 0) continue;
      places[t] = static_cast<int>(kernel_.terms.size());
      for (int& operand : kernel_.terms.emplace_back(std::move(terms[t])).operands)
        operand = places[operand];
    }
    for (Store& store : kernel_.stores) store.term = places[store.term];
  }

  // A load leaves the loops that it does not move along, even those that run no trips, and a gather
  // may find its source empty. Its address means nothing then, and may be outside the buffer. So it
  // needs this to be positive, unless it is just 1.
  Size safety_margin(const Affine& address, Size count) const {
    const Space& space = draft_.space();
    Size margin = 1;
    if (!space.may_be_empty_without(address.axes())) return margin;
    const auto need = [&](Size size) { margin = surely(size > 0) ? margin : min(margin, size); };
    for (const Affine::Part& part : address.parts) {
      if (part.axis >= kMaxAxes) need(space.extent(part.axis));
    }
    const auto [low, high] = space.reach(address);
    need(low + 1);
    need(count - high);
    return margin;
  }

  int load(const Draft::Demand& demand) {
    const Placement where = survey_.placement(demand.node);
    Term term{.form = Form::Load,
              .dtype = graph_.dtype(demand.node),
              .slot = kernel_.slot_of(homes_[index(where.base)]),
              .address = address_of(*demand.index, where.strides, where.offset)};
    const Size margin = safety_margin(term.address, survey_.count(where.base));
    term.operands = take_lookups(term.address);
    if (!identical(margin, 1)) {
      if (term.operands.empty()) term.operands.push_back(integer(0));
      term.operands.push_back(add({.form = Form::Apply,
                                   .dtype = DType::Bool,
                                   .op = Op::Lt,
                                   .operands = {integer(0), integer(margin)}}));
    }
    return add(std::move(term));
  }

  // The pieces that share a loop are combined within it.
  int reduction(const Draft::Demand& demand) {
    const Op op = combining_op(graph_.op(demand.node));
    const DType dtype = graph_.dtype(demand.node);
    std::map<AxisSet, int> by_loop;
    for (size_t i = 0; i < demand.operands.size(); ++i) {
      const int value = value_of(demand.operands[i]);
      const auto [entry, is_first] = by_loop.try_emplace(demand.over[i], value);
      if (!is_first) entry->second = apply(op, entry->second, value);
    }
    // A sum starts from zero, which turns -0.0 into +0.0.
    int total = op == Op::Add && is_float(dtype) && by_loop.rbegin()->first == 0
                    ? constant(graph::Scalar::of_int(dtype, 0))
                    : -1;
    for (auto [over, value] : by_loop) {
      if (over != 0) value = add({Form::Reduce, dtype, op, demand.axes, over, -1, 0, {value}});
      total = total < 0 ? value : apply(op, total, value);
    }
    return total;
  }

  int segments(const Draft::Demand& demand) {
    const Op op = combining_op(static_cast<graph::Combine>(graph_.attrs(demand.node)[0]));
    const int term = value_of(demand.operands[0]), count = value_of(demand.operands[1]);
    return add({Form::Reduce,
                graph_.dtype(demand.node),
                op,
                demand.axes,
                demand.over[0],
                -1,
                0,
                {term, count}});
  }

  int compute(const Draft::Demand& demand) {
    const NodeId node = demand.node;
    const Op op = graph_.op(node);
    if (op == Op::Constant) return constant(graph_.constant(node));
    if (op == Op::SizeValue) return integer(graph_.size_value(node));
    if (op == Op::Iota) return position((*demand.index)[graph_.attrs(node)[0]]);
    if (demand.operands.empty()) return load(demand);
    const graph::Kind kind = graph::info(op).kind;
    if (kind == graph::Kind::Movement) return value_of(demand.operands[0]);
    if (op == Op::Segments) return segments(demand);
    if (kind == graph::Kind::Reduce) return reduction(demand);
    Term term{Form::Apply, graph_.dtype(node), op};
    if (is_scan(op)) term = {Form::Scan, term.dtype, combining_op(op), 0, demand.over[0]};
    for (const int operand : demand.operands) term.operands.push_back(value_of(operand));
    if (op == Op::Add || op == Op::Mul) {
      const Term &a = kernel_.terms[term.operands[0]], &b = kernel_.terms[term.operands[1]];
      if (const std::optional<Affine> folded = folded_positions(op, a, b)) return position(*folded);
    }
    if (op == Op::Cast && term.dtype == DType::Int32 && is_position(term.operands[0])) {
      return narrowed(term.operands[0]);  // Both wrap alike.
    }
    const bool is_exact_if_narrow =
        op == Op::Cast ? is_float(term.dtype) : kind == graph::Kind::Compare;
    if (is_exact_if_narrow &&
        std::ranges::all_of(term.operands, [&](int t) { return fits_int32(t); })) {
      for (int& operand : term.operands) operand = narrowed(operand);
    }
    return add(std::move(term));
  }

  int value_of(int demand) {
    const auto found = values_.find(demand);
    if (found != values_.end()) return found->second;
    const int term = compute(draft_.demand(demand));
    return values_[demand] = term;
  }

  const Draft& draft_;
  const Survey& survey_;
  const graph::Graph& graph_;
  std::span<const BufferId> homes_;
  Kernel kernel_;
  std::map<Term, int> known_;
  std::unordered_map<int, int> values_;  // From demands to terms.
};

bool shares_outer_loops(const Draft& draft) {
  if (draft.row()) return true;
  const AxisSet common = draft.common_axes();
  Amount elements;
  for (const Draft::Write& write : draft.writes()) elements += draft.space().amount(write.axes);
  return draft.leads(common) && !starves_threads(draft.space().amount(common), elements);
}

}  // namespace

std::vector<Kernel> lower(const Draft& draft, const Survey& survey,
                          std::span<const BufferId> homes) {
  const bool together = shares_outer_loops(draft);
  std::map<AxisSet, std::vector<Draft::Write>> groups;
  for (const Draft::Write& write : draft.writes()) {
    groups[together ? 0 : write.axes].push_back(write);
  }
  std::vector<Kernel> kernels;
  kernels.reserve(groups.size());
  for (const auto& [axes, writes] : groups) {
    kernels.push_back(Lowering(draft, survey, homes).run(writes));
  }
  return kernels;
}

}  // namespace dy2st::kernels::fusion
