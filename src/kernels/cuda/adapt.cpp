#include "kernels/cuda/adapt.h"

#include <algorithm>
#include <utility>

#include "kernels/fusion/copies.h"

namespace dy2st::kernels::cuda {
namespace {

using namespace fusion;

constexpr int64_t kWorkspaceBytes = 8 << 20;

// Those of its axes that are not 1 become the kernel's `axes`.
Affine address_of(const Tensor& tensor, std::span<const int> axes) {
  Affine address{tensor.offset};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!identical(tensor.shape[i], 1)) address.add(axes[i], tensor.strides[i]);
  }
  return address;
}

std::vector<int> first_axes(size_t count) { return members((AxisSet{1} << count) - 1); }

// The one stride that serves these axes, taken together.
std::optional<Size> merged_stride(const Tensor& tensor, size_t end) {
  std::optional<Size> stride;
  Size inner = 1;
  for (size_t axis = end; axis-- > 0;) {
    if (identical(tensor.shape[axis], 1)) continue;
    if (!stride) stride = tensor.strides[axis];
    if (!surely(tensor.strides[axis] == *stride * inner)) return std::nullopt;
    inner *= tensor.shape[axis];
  }
  return stride.value_or(0);
}

bool is_dense(const Tensor& tensor) {
  const std::optional<Size> stride = merged_stride(tensor, tensor.shape.size());
  return stride && (identical(*stride, 1) || identical(graph::element_count(tensor.shape), 1));
}

// With one batch axis, a stride of 1 along its rows or its columns, and no overlap between those.
std::optional<Tensor> as_matrices(const Tensor& tensor) {
  const size_t rows = tensor.shape.size() - 2;
  const std::optional<Size> batch_stride = merged_stride(tensor, rows);
  if (!batch_stride || !surely(*batch_stride >= 0)) return std::nullopt;
  Tensor matrices{tensor.buffer,
                  tensor.offset,
                  {graph::element_count(std::span(tensor.shape).first(rows)), tensor.shape[rows],
                   tensor.shape[rows + 1]},
                  {*batch_stride, tensor.strides[rows], tensor.strides[rows + 1]}};
  for (const auto& [outer, inner] : {std::pair(1, 2), std::pair(2, 1)}) {
    Shape strides = matrices.strides;
    if (identical(matrices.shape[inner], 1)) strides[inner] = 1;
    if (identical(matrices.shape[outer], 1)) strides[outer] = matrices.shape[inner];
    if (!identical(strides[inner], 1) || !surely(strides[outer] >= matrices.shape[inner])) continue;
    matrices.strides = std::move(strides);
    return matrices;
  }
  return std::nullopt;
}

void detach(Kernel& epilogue) {
  epilogue.product_slot = -1;
  epilogue.product_rows = 0;
}

class Adapter {
 public:
  Adapter(Program& program, const std::function<bool(int)>& is_steady)
      : program_(program), is_steady_(is_steady) {}

  void run() {
    for (Step& step : std::exchange(program_.steps, {})) {
      if (step.product && step.product->op != Op::Scatter) {
        add(*std::move(step.product), std::move(step.kernel));
      } else {
        program_.steps.push_back(std::move(step));
      }
    }
  }

 private:
  bool is_reachable(const Tensor& tensor) const {
    if (!is_steady_) return true;
    const int argument = program_.buffers[tensor.buffer].argument;
    return (argument < 0 || is_steady_(argument)) && tensor.offset.is_known_at_entry() &&
           std::ranges::all_of(tensor.strides, &Size::is_known_at_entry);
  }

  Copy copy_of(const Tensor& tensor) {
    std::vector<int> order = first_axes(tensor.shape.size());
    const Affine address = address_of(tensor, order);
    std::erase_if(order, [&](int axis) { return identical(tensor.shape[axis], 1); });
    return copy_out(program_, tensor.buffer, address, order, tensor.shape);
  }

  static Tensor held_by(const Copy& copy, const Tensor& like) {
    return {copy.buffer, 0, like.shape, graph::row_major_strides(like.shape)};
  }

  void make_dense(Tensor& operand) {
    const Copy copy = copy_of(operand);
    program_.steps.push_back({.kernel = copy.kernel});
    operand = held_by(copy, operand);
  }

  void arrange_matrices(ProductCall& call) {
    for (Tensor& operand : call.operands) {
      if (!is_reachable(operand) || !as_matrices(operand)) make_dense(operand);
      operand = as_matrices(operand).value();
    }
    Tensor &a = call.operands[0], &b = call.operands[1];
    if (identical(b.strides[0], 0) && identical(a.strides[2], 1) && merged_stride(a, 2) &&
        !identical(a.shape[0], 1)) {
      const Tensor tall{
          a.buffer, a.offset, {a.shape[0] * a.shape[1], a.shape[2]}, {*merged_stride(a, 2), 1}};
      if (const std::optional<Tensor> folded = as_matrices(tall)) {
        a = *folded;
        b.shape[0] = 1;
      }
    }
  }

  // Takes in an epilogue that only adds a bias, rounds to the operands' dtype, or both. The
  // library's activations are left alone, since they need not treat NaN as eager's do.
  bool absorb(ProductCall& call, const Kernel& epilogue, std::optional<Tensor>& bias) const {
    if (epilogue.stores.size() != 1 || epilogue.in_place) return false;
    const Store& store = epilogue.stores[0];
    const auto operand = [&](const Term* term, int i) {
      return &epilogue.terms[term->operands[i]];
    };
    const auto without_cast = [&](const Term* term) {
      return term->form == Form::Apply && term->op == Op::Cast ? operand(term, 0) : term;
    };
    const Term* sum = &epilogue.terms[store.term];
    if (sum->dtype != call.dtype) return false;
    if (is_narrow(call.dtype)) sum = without_cast(sum);
    const Term *product = sum, *row = nullptr;
    if (sum->form == Form::Apply && sum->op == Op::Add) {
      const int side = operand(sum, 0)->slot == epilogue.product_slot ? 0 : 1;
      product = operand(sum, side);
      row = without_cast(operand(sum, 1 - side));
    }
    if (product->slot != epilogue.product_slot || store.address.parts != product->address.parts)
      return false;

    Tensor result = call.result;
    result.buffer = epilogue.buffers[store.slot];
    result.offset = store.address.offset;
    if (!is_reachable(result)) return false;
    if (row != nullptr) {
      const Affine columns = Affine::of_axis(static_cast<int>(epilogue.extents.size()) - 1);
      if (row->form != Form::Load || row->dtype != call.dtype || !row->operands.empty() ||
          row->address.parts != columns.parts || !identical(call.operands[0].shape[0], 1) ||
          possibly(call.operands[0].shape[2] == 0)) {
        return false;
      }
      const Tensor found{epilogue.buffers[row->slot], row->address.offset};
      if (!is_reachable(found)) return false;
      bias = found;
    }
    call.result = std::move(result);
    return true;
  }

  void add(ProductCall call, std::optional<Kernel> epilogue) {
    std::optional<Tensor> bias;
    Size workspace = kWorkspaceBytes;
    if (call.op == Op::MatMul) {
      arrange_matrices(call);
      if (epilogue && absorb(call, *epilogue, bias)) epilogue.reset();
    } else {
      // cuDNN's fastest methods turn all three to another layout.
      workspace += graph::element_count(call.result.shape) * sizeof(float);
      for (Tensor& operand : call.operands) {
        if (!is_reachable(operand) || !is_dense(operand)) make_dense(operand);
        workspace += graph::element_count(operand.shape) * sizeof(float);
      }
    }
    call.operands.push_back({program_.add_temporary(DType::UInt8, workspace), 0, {workspace}});
    if (bias) call.operands.push_back(*bias);

    std::optional<Copy> detour;
    if (!is_reachable(call.result))
      call.result = held_by(detour.emplace(copy_of(call.result)), call.result);
    program_.steps.push_back({.product = std::move(call)});
    if (detour) program_.steps.push_back({.kernel = reversed(*detour)});
    if (!epilogue) return;
    detach(*epilogue);
    program_.steps.push_back({.kernel = std::move(epilogue)});
  }

  Program& program_;
  const std::function<bool(int)>& is_steady_;
};

// Puts a kernel together from a product's tensors.
struct Composer {
  int add(Term term) {
    if (term.form != Form::Reduce) {
      for (const int operand : term.operands) term.axes |= kernel.terms[operand].axes;
    }
    kernel.terms.push_back(std::move(term));
    return static_cast<int>(kernel.terms.size()) - 1;
  }

  AxisSet long_ones(std::span<const int> axes) const {
    AxisSet set = 0;
    for (const int axis : axes) set |= identical(kernel.extents[axis], 1) ? 0 : only(axis);
    return set;
  }

  int load(const Tensor& tensor, const std::vector<int>& axes) {
    return add({.form = Form::Load,
                .dtype = program.buffers[tensor.buffer].dtype,
                .axes = long_ones(axes),
                .slot = kernel.slot_of(tensor.buffer),
                .address = address_of(tensor, axes)});
  }

  int cast(int t, DType dtype) {
    return add({.form = Form::Apply, .dtype = dtype, .op = Op::Cast, .operands = {t}});
  }
  int number(Size size) {
    return add({.form = Form::Position, .dtype = DType::Int64, .address = {size}});
  }

  const Program& program;
  Kernel kernel;
};

Task scatter_task(const Program& program, const ProductCall& call) {
  const Tensor &rows = call.operands[0], &source = call.operands[1], &base = call.result;
  Composer made{program, {.extents = source.shape}};
  const Task::Scatter scatter{static_cast<graph::Combine>(call.attrs[0]), made.load(rows, {0}),
                              made.number(base.shape[0]), made.number(base.strides[0])};
  const Affine column = identical(base.shape[1], 1) ? Affine{} : Affine::of_axis(1);
  made.kernel.stores = {{made.load(source, {0, 1}), made.kernel.slot_of(base.buffer),
                         made.long_ones(first_axes(2)), column}};
  return {std::move(made.kernel), scatter};
}

Task matmul_task(const Program& program, const ProductCall& call) {
  const Tensor& result = call.result;
  const DType dtype = program.buffers[result.buffer].dtype;
  Composer made{program, {.extents = result.shape}};
  made.kernel.extents.push_back(call.operands[0].shape.back());
  const std::vector<int> own = first_axes(result.shape.size());
  const int depth = static_cast<int>(own.size());
  std::vector<int> left = own, right = own;
  left.back() = right.end()[-2] = depth;
  const int a = made.cast(made.load(call.operands[0], left), dtype);
  const int b = made.cast(made.load(call.operands[1], right), dtype);
  const int product =
      made.add({.form = Form::Apply, .dtype = dtype, .op = Op::Mul, .operands = {a, b}});
  const AxisSet axes = made.long_ones(own);
  const int sum = made.add({Form::Reduce, dtype, Op::Add, axes, only(depth), -1, 0, {product}});
  made.kernel.stores = {{sum, made.kernel.slot_of(result.buffer), axes, address_of(result, own)}};
  made.kernel.row = axes;
  return {std::move(made.kernel)};
}

}  // namespace

void detach_epilogues(Program& program) {
  for (Step& step : std::exchange(program.steps, {})) {
    if (step.product && step.kernel) {
      program.steps.push_back({.product = std::exchange(step.product, std::nullopt)});
      detach(*step.kernel);
    }
    program.steps.push_back(std::move(step));
  }
}

void adapt_to_libraries(Program& program, const std::function<bool(int)>& is_steady) {
  Adapter(program, is_steady).run();
}

Task task_for(const Program& program, const ProductCall& call) {
  return call.op == Op::Scatter ? scatter_task(program, call) : matmul_task(program, call);
}

}  // namespace dy2st::kernels::cuda
