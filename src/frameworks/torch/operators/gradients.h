// What rows need to know of eager's gradients.
#pragma once

#include <initializer_list>
#include <optional>

#include "frameworks/torch/args.h"
#include "graph/autodiff/marks.h"

namespace dy2st::frameworks::torch {

// Whether the argument is a tensor that autograd follows through this call.
bool needs_gradient(const Args& args, Args::Name name);
// For an operand for which eager has no gradient, or one that our formula would not give.
void forbid_gradient(const Args& args, Args::Name name);

// For a tensor that is overwritten unread. Its gradient is then zeros, and not None.
void connect(const Args& args, Args::Name name);
// For a call whose other tensor gives only a dtype or a shape, and so no need of a gradient.
inline Value of_input_alone(const Args& args, Value x) {
  return needs_gradient(args, "input") ? x : detached(x);
}
// For a formula whose gradient has eager's NaNs only if x is finite. Otherwise eager takes over.
void check_finite_for_gradient(Value x);

// These add to what autograd/saving.def says that eager saves. Where eager may have saved a copy,
// leave the tensor out: backward must never raise where eager's would not.
void save(const Args& args, Args::Name name);  // Anything but a tensor is passed over.
void save_if_contiguous(const Args& args, Args::Name name);
void save_factors(const Args& args, Args::Name left,
                  Args::Name right);  // Each for the other's sake.
// Each for its own sake, unless it is overwritten.
void save_each(const Args& args, std::initializer_list<Args::Name> names);
void save_inner(const Args& args);
Operand saved(const Args& args, Operand result);

// Between bounds that are numbers, with the gradient that clamp has for those.
Value clamped(const Args& args, Value x, std::optional<Value> low, std::optional<Value> high = {});

}  // namespace dy2st::frameworks::torch
