#include "frameworks/torch/trials.h"

#include <array>
#include <cmath>
#include <optional>

#include "frameworks/python.h"

namespace dy2st::frameworks::torch {
namespace {

template <typename Trial>
bool once(std::optional<bool>& answer, const Trial& trial) {
  if (!answer) {
    const WithoutFunctionModes plainly;
    answer = PyObject_IsTrue(trial().get()) == 1;
  }
  return *answer;
}

Ref filled(const Library& library, const graph::Shape& shape, double value) {
  return invoke(library.module.attr("full"), make_int_tuple(shape),
                Ref::checked(PyFloat_FromDouble(value)));
}

}  // namespace

bool has_least_slopes(const Library& library) {
  static std::optional<bool> answer;
  return once(answer, [&] {
    const GradMode mode(library.native, true);
    const Ref x = invoke(filled(library, {1}, 0).attr("requires_grad_"));
    // It calls the backward node itself, so that the engine is not started.
    const Ref node = invoke(x.attr("clamp_min"), make_int(0)).attr("grad_fn");
    return invoke(invoke(node, filled(library, {1}, 1)).attr("logical_not"));
  });
}

bool gelu_spoils_infinity(const Library& library, graph::DType dtype) {
  static std::array<std::optional<bool>, kDTypeNames.size()> answers;
  return once(answers[static_cast<size_t>(dtype)], [&] {
    const Ref x = invoke(filled(library, {2}, HUGE_VAL).attr("to"), library.object_for(dtype));
    const Ref y = invoke(library.c_module.attr("_nn").attr("gelu"), x);
    return invoke(invoke(y.attr("isnan")).attr("all"));
  });
}

bool fuses_unbatched_attention(const Library& library) {
  static std::optional<bool> answer;
  return once(answer, [&] {
    const Ref x = invoke(filled(library, {2, 2, 8}, 0).attr("transpose"), make_int(0), make_int(1));
    const Ref y =
        invoke(library.c_module.attr("_nn").attr("scaled_dot_product_attention"), x, x, x);
    // Only that kernel lays its result out like the query.
    return Ref::borrow(invoke(y.attr("is_contiguous")).get() == Py_True ? Py_False : Py_True);
  });
}

}  // namespace dy2st::frameworks::torch
