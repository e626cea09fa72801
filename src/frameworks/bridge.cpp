#include "frameworks/bridge.h"

#include <algorithm>

#include "frameworks/table/operand.h"

namespace dy2st::frameworks {

Bridge::Bridge(const torch::Library& library)
    : to_torch_(library.c_module.attr("_VariableFunctions").attr("from_numpy")),
      to_numpy_(library.tensor_base.attr("numpy")) {}

Operand Bridge::record(torch::Recording& torch, numpy::Recording& numpy,
                       const bytecode::Call& call) const {
  cover(call.args.size() == 1 && call.keywords.empty() && call.args[0].kind == Kind::Tensor,
        "these arguments are not covered");
  torch.enter();
  const bool gives_tensor = call.callable == to_torch_.get();
  const Tensor& source =
      gives_tensor ? numpy.tensor(call.args[0].tensor) : torch.tensor(call.args[0].tensor);
  const auto is_forward = [](Size stride) { return expect(stride >= 0); };
  const Traits plain{.is_inference = source.traits.is_inference};
  cover(!numpy.is_scalar(source) && source.traits == plain && source.dtype != DType::BFloat16 &&
            !is_empty(source.shape()) && std::ranges::all_of(source.layout.strides, is_forward),
        "the other library has no such array");
  const Traits traits{.is_inference = torch.pin("is_inference_mode_enabled").get() == Py_True};
  auto* const tensor_type = reinterpret_cast<PyTypeObject*>(torch.library.tensor_type.get());
  const Species species = gives_tensor ? Species{tensor_type, &torch.library, traits}
                                       : Species{numpy.library.array_type, &numpy.library.arrays};
  // As with `.data`, the new object's writes do not count as the old one's.
  Tensor made = torch.objects.derived(species, source, Origin::Data);
  made.version = torch.memory.flow.declare(int64_constant(torch.graph(), 0));
  made.converter = call.callable;
  return tensor_operand(torch.objects.add(std::move(made)));
}

}  // namespace dy2st::frameworks
