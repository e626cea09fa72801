#include "kernels/fusion/program.h"

#include <utility>

#include "graph/product_kinds.h"

namespace dy2st::kernels::fusion {
namespace {

void list_slots(const Kernel& kernel, bool written, std::vector<BufferId>& buffers) {
  for (int slot = 0; slot < std::ssize(kernel.buffers); ++slot) {
    if (slot != kernel.product_slot && kernel.writes(slot) == written) {
      buffers.push_back(kernel.buffers[slot]);
    }
  }
}

}  // namespace

BufferId Program::add(Buffer buffer) {
  const auto id = static_cast<BufferId>(buffers.size());
  if (buffer.memory < 0) buffer.memory = id;
  buffers.push_back(std::move(buffer));
  return id;
}

BufferId Program::add_temporary(DType dtype, Size count) {
  return add({Buffer::Kind::Temporary, dtype, count});
}

std::vector<BufferId> buffers_read(const Step& step) {
  std::vector<BufferId> buffers;
  if (step.kernel) list_slots(*step.kernel, false, buffers);
  if (step.product) {
    for (const Tensor& operand : step.product->operands) buffers.push_back(operand.buffer);
  }
  if (step.checkpoint) {
    buffers.push_back(step.checkpoint->flag);
    for (const Kernel& kernel : step.checkpoint->undo) list_slots(kernel, false, buffers);
  }
  return buffers;
}

std::vector<BufferId> buffers_written(const Step& step) {
  std::vector<BufferId> buffers;
  if (step.kernel) {
    list_slots(*step.kernel, true, buffers);
  } else if (step.product) {
    buffers.push_back(step.product->result.buffer);
  }
  return buffers;
}

std::string summarize(const Step& step) {
  if (step.checkpoint) return "check";
  if (!step.product) return summarize(*step.kernel);
  const ProductCall& call = *step.product;
  const bool gives_values = sums_products(call.op) || call.op == Op::Scatter;
  const DType dtype = gives_values ? call.dtype : DType::Int64;
  return lower_name(call.op) + " " + graph::print_type(dtype, call.result.shape) +
         (step.kernel ? " + " + op_names(*step.kernel) : "");
}

std::string print(const Program& program) {
  std::string text;
  for (const Step& step : program.steps) {
    if (step.product || step.checkpoint) {
      text += summarize(step) + ", reading";
      for (const BufferId buffer : buffers_read(step)) text += " b" + std::to_string(buffer);
      if (step.product) text += ", into b" + std::to_string(step.product->result.buffer);
      text += "\n";
    }
    if (step.kernel) text += print(*step.kernel);
  }
  return text;
}

}  // namespace dy2st::kernels::fusion
