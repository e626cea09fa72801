#include "frameworks/torch/devices.h"

#include <algorithm>
#include <ranges>

#include "frame_hook/names.h"
#include "frameworks/torch/admission.h"
#include "frameworks/torch/coverage.h"
#include "frameworks/torch/gpu.h"
#include "kernels/cuda/expand.h"

namespace dy2st::frameworks::torch {
namespace {

// These take a scalar tensor of the CPU's beside a GPU's tensors.
constexpr std::string_view kMixing =
    "add sub subtract rsub mul multiply div divide true_divide truediv floordiv floor_divide mod "
    "remainder fmod pow and or xor eq ne lt le gt ge maximum minimum where masked_fill fill copy "
    "to "
    "type_as getitem setitem";

// On a GPU each of these is one call of cuDNN.
constexpr std::string_view kLeftToEager = "lstm gru rnn_tanh rnn_relu";

// Without the underscores of an operator, of its reflected and in-place forms, or of `add_`.
bool is_among(std::string_view names, std::string_view name) {
  const bool is_operator = name.starts_with("__");
  if (is_operator) name.remove_prefix(2);
  name = name.substr(0, name.find_last_not_of('_') + 1);
  return std::ranges::any_of(std::views::split(names, ' '), [&](const auto& word) {
    const std::string_view listed(word.begin(), word.end());
    return listed == name ||
           (is_operator && (name[0] == 'i' || name[0] == 'r') && listed == name.substr(1));
  });
}

bool names_gpu(Recording& recording, const Operand& given) {
  cover(given.kind == Kind::Constant, "the device is not a constant");
  const Ref device = Ref::steal(
      PyObject_CallOneArg(recording.library.c_module.attr("device").get(), given.object.get()));
  if (!device) PyErr_Clear();
  require(static_cast<bool>(device), "the device is unknown");
  if (PyObject_RichCompareBool(device.get(), recording.library.cpu.get(), Py_EQ) == 1) {
    return Gpu::is_emulated() && !as_text(given);
  }
  cover(text_of(device.attr("type").get()) == "cuda" && Gpu::is_enabled(),
        "the device is not the CPU");
  const Ref index = device.attr("index");
  cover(index.get() == Py_None || PyLong_AsLong(index.get()) == recording.gpu().ordinal(),
        "the device is not the current one");
  return true;
}

// The side that an argument, a mode or torch's default names, if the call goes by that.
std::optional<bool> named_side(Recording& recording, const BoundCall& call) {
  const bool takes_dtype = call.signature.position("dtype").has_value();  // So it gives a tensor.
  const std::optional<size_t> position =
      takes_dtype || call.name == "cuda" ? call.signature.position("device") : std::nullopt;
  if (position && !is_none(call.operands[*position]))
    return names_gpu(recording, call.operands[*position]);
  if (call.name == "cpu") return false;
  if (call.name == "cuda") return names_gpu(recording, constant_operand(recording.gpu().object));
  if (!position) return std::nullopt;
  if (recording.default_device) {
    const Ref factories = invoke(import_module("torch.utils._device").attr("_device_constructors"));
    if (PySet_Contains(factories.get(), call.callable) == 1) {
      return names_gpu(recording, constant_operand(recording.default_device));
    }
  }
  if (call.signature.position("input")) return std::nullopt;
  return Gpu::is_emulated() ||
         names_gpu(recording, constant_operand(recording.pin("_get_default_device")));
}

void check_gpu_call(Recording& recording, const BoundCall& call,
                    std::span<const Tensor* const> tensors) {
  recording.gpu();
  cover(!is_among(kLeftToEager, call.name), "eager's own kernel serves on a GPU");
  cover((call.coverage & (kLowered | kRaised | kJoined)) == 0 || !recording.is_autocasting(),
        "autocast is active for the CPU");
  if ((call.coverage & (kLowered | kHidesProducts)) == 0 || tensors.empty()) return;
  const DType dtype = tensors[0]->dtype;
  const bool is_convolution = call.name.starts_with("conv");
  cover(is_convolution ? dtype == DType::Float32 : is_float(dtype) || is_complex(dtype),
        "the dtype is not covered on a GPU");
  cover(!is_convolution || (recording.pin("_get_cudnn_enabled").get() == Py_True &&
                            recording.pin("_get_cudnn_deterministic").get() == Py_False),
        "cuDNN is turned off, or asked to be deterministic");
}

}  // namespace

void choose_device(Recording& recording, const BoundCall& call) {
  // Those on lists are recorded item by item, or give no new tensor.
  const bool is_on_lists = call.name.starts_with("_foreach_") || call.name.starts_with("_group_") ||
                           call.name.starts_with("_fused_");
  recording.is_on_gpu = false;
  if ((call.coverage & kIgnoresTensors) != 0 || is_on_lists) return;
  std::vector<const Tensor*> tensors;
  for (const Operand& operand : call.operands) {
    for_each_tensor(operand, [&](const Operand& one) {
      const Tensor& tensor = recording.objects.tensor(one.tensor);
      if (!tensor.is_empty_series()) tensors.push_back(&tensor);
    });
  }
  const auto lies_on_gpu = [](const Tensor* tensor) { return tensor->traits.is_on_gpu; };
  std::optional<bool> named = named_side(recording, call);
  if (call.name == "to" || call.name == "type_as")
    named = named.value_or(lies_on_gpu(tensors.back()));
  const bool is_on_gpu = recording.is_on_gpu =
      named.value_or(std::ranges::any_of(tensors, lies_on_gpu));

  const std::optional<size_t> out = call.signature.position("out");
  const bool has_out = out && !is_none(call.operands[*out]);
  for (const Tensor* tensor : tensors) {
    const bool differs = tensor->traits.is_on_gpu != is_on_gpu;
    if (recording.needs_gradient(*tensor) && (call.coverage & kKeepsConjugate) == 0) {
      cover(!differs, "a gradient would go to another device");
      recording.memory.claim_side(is_on_gpu);
    }
    const bool is_written =
        has_out || ((call.is_in_place || call.name == "__setitem__") && tensor == tensors[0]);
    cover(!differs ||
              (!is_written && (named || (tensor->rank() == 0 && is_among(kMixing, call.name)))),
          "the operands are on different devices");
  }
  if (is_on_gpu) check_gpu_call(recording, call, tensors);
}

void limit_burden(Recording& recording, size_t first_node) {
  const graph::Graph& graph = recording.graph();
  for (size_t n = first_node, end = graph.size(); n < end; ++n) {
    cover(kernels::cuda::burden_of(graph, static_cast<graph::NodeId>(n)) <=
              kernels::cuda::kMostBurden,
          "eager's own kernel is faster on a GPU at this size");
  }
}

}  // namespace dy2st::frameworks::torch
