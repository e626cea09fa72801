#include "frameworks/torch/operators/gradients.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/trials.h"

namespace dy2st::frameworks::torch {

using namespace formulas;

bool needs_gradient(const Args& args, Args::Name name) {
  return args.has(name) && args[name].kind == Kind::Tensor &&
         args.recording.needs_gradient(args.tensor(name));
}

void forbid_gradient(const Args& args, Args::Name name) {
  cover(!needs_gradient(args, name), "this gradient is not covered");
}

void connect(const Args& args, Args::Name name) {
  if (needs_gradient(args, name)) args.value(name);
}

void check_finite_for_gradient(Value x) {
  if (x.graph->rule_orders > 0) check(is_finite(x));
}

void save(const Args& args, Args::Name name) {
  if (args.has(name) && args[name].kind == Kind::Tensor)
    args.recording.tape->save(args.tensor(name));
}

void save_if_contiguous(const Args& args, Args::Name name) {
  if (!args.recording.tape->is_tracking() || !args.has(name)) return;
  save_inner(args);
  const Tensor& tensor = args.tensor(name);
  if (is_surely_dense_in(tensor.layout, axis_range(0, tensor.rank()))) save(args, name);
}

void save_factors(const Args& args, Args::Name left, Args::Name right) {
  if (needs_gradient(args, right)) save(args, left);
  if (needs_gradient(args, left)) save(args, right);
}

void save_each(const Args& args, std::initializer_list<Args::Name> names) {
  for (const Args::Name name : names) {
    if (needs_gradient(args, name) && !(args.is_in_place() && name == "input")) save(args, name);
  }
}

void save_inner(const Args& args) { args.recording.tape->save_inner(); }

Operand saved(const Args& args, Operand result) {
  args.recording.tape->save(args.recording.tensor(result.tensor));
  return result;
}

Value clamped(const Args& args, Value x, std::optional<Value> low, std::optional<Value> high) {
  const Value raised = low ? maximum(*low, x) : x;
  return with_gradient(high ? minimum(*high, raised) : raised, x, [&](Value g, Value) {
    const auto precedes = has_least_slopes(args.recording.library) ? less : less_equal;
    if (low) g = select(~precedes(*low, x), 0, g);
    return high ? select(~precedes(x, *high), 0, g) : g;
  });
}

}  // namespace dy2st::frameworks::torch
