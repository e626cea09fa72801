#include "kernels/cpu/search.h"

#include <algorithm>
#include <vector>

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {

using namespace fusion;
using loop::Value;

std::optional<Search> as_search(const Kernel& kernel, const Nest& nest) {
  const std::vector<Term>& terms = kernel.terms;
  if (nest.reductions.size() != 1 || !nest.passes.empty() || !nest.stores.empty() ||
      !nest.kept.empty())
    return std::nullopt;
  const Term &least = terms[nest.reductions[0]], &choice = terms[least.operands[0]];
  if (least.op != Op::Min || choice.op != Op::Where) return std::nullopt;
  const Search search{choice.operands[0], choice.operands[1], choice.operands[2]};
  const int axis = nest.axes.back();
  const Term& position = terms[search.position];
  if (position.form != Form::Position || !identical(position.address.step(axis), 1) ||
      has(terms[search.otherwise].axes, axis)) {
    return std::nullopt;
  }

  std::vector<int> others;
  for (int t = 0; t < nest.reductions[0]; ++t) {
    if (terms[t].form == Form::Reduce && terms[t].over == least.over && terms[t].axes == least.axes)
      others.push_back(t);
  }
  std::vector<bool> is_done_elsewhere(terms.size());
  walk(terms, others, [&](int t) { return is_done_elsewhere[t] = true; });
  const auto may_skip = [&](int t) {
    const Term& term = terms[t];
    return is_done_elsewhere[t] || term.form != Form::Apply || term.dtype == DType::Bool ||
           !is_float(terms[term.operands[0]].dtype);
  };
  return std::ranges::all_of(nest.computed, may_skip) ? std::optional(search) : std::nullopt;
}

Value find_vector(Value whole, int lanes, const std::function<Value(Value)>& condition_at) {
  loop::Builder& b = whole.builder();
  const loop::Variable start = b.variable(b.int64(0));
  b.while_loop([&] { return ~any(condition_at(start.get())) & (start.get() < whole - lanes); },
               [&] { start.set(start.get() + lanes); });
  return start.get();
}

}  // namespace dy2st::kernels::cpu
