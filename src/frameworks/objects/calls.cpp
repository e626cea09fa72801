#include "frameworks/objects/calls.h"

#include <algorithm>

#include "bytecode/actions.h"
#include "frameworks/reinterpret.h"
#include "frameworks/table/operand.h"
#include "graph/complex.h"

namespace dy2st::frameworks {
namespace {

class CallBuilder {
 public:
  CallBuilder(Objects& objects, bytecode::GuardSink& guards)
      : objects_(objects), guards_(guards), handover_(objects.memory.flow, objects.evaluator) {}

  Argument argument(const Operand& operand, bool is_written, bool is_blank) {
    using enum Argument::Kind;
    if (operand.kind == Kind::Constant) return {Constant, operand.object};
    if (operand.kind == Kind::Integer)
      return {.kind = Number, .number = handover_.word(operand.size)};
    if (operand.kind == Kind::Number)
      return {.kind = Number, .number = handover_.word(operand.value, {})};
    if (operand.kind == Kind::Tensor) {
      return {.kind = is_written || is_blank ? Copied : Lent,
              .recipe = tensor_recipe(objects_.tensor(operand.tensor), is_blank)};
    }
    if (operand.kind == Kind::Other) {
      cover(operand.source != guards::Source::None, "an argument was made in the trace");
      guards_.hold(operand.source);
      return {.kind = Held, .recipe = {.slot = operand.source}};
    }
    if (!is_sequence(operand)) throw graph::Undecided{};
    Argument sequence{operand.kind == Kind::List ? List : Tuple};
    for (const Operand& item : operand.items)
      sequence.items.push_back(argument(item, false, false));
    return sequence;
  }

  Recipe recipe(const Expected& like) {
    check_given_shape(objects_.graph(), like.shape);
    return {.origin = Origin::Allocated,
            .maker = like.maker,
            .dtype = like.dtype,
            .traits = {.is_on_gpu = like.is_on_gpu},
            .shape = handover_.ints(like.shape),
            .strides = handover_.ints(like.strides),
            .bytes = handover_.word(graph::element_count(like.shape) * item_size(like.dtype))};
  }

  std::vector<Value> operands() const {
    std::vector<Value> values;
    for (const graph::Output& output : handover_.outputs)
      values.push_back({&objects_.graph(), output.node});
    return values;
  }

  const std::vector<bool>& is_on_host() const { return handover_.is_on_host; }

 private:
  Recipe tensor_recipe(const Tensor& tensor, bool is_blank) {
    const Axes order = memory_order(tensor.layout);
    const bool keeps_strides =
        std::ranges::all_of(tensor.layout.strides,
                            [](Size stride) { return surely(stride >= 0); }) &&
        is_dense(tensor.layout);
    Recipe made =
        recipe({tensor.maker, tensor.dtype, tensor.shape(),
                keeps_strides ? tensor.layout.strides : nested_strides(tensor.shape(), order, 1),
                tensor.traits.is_on_gpu});
    if (is_blank || surely(tensor.element_count() == 0)) return made;
    const Value elements = permute(objects_.memory.read(tensor), order);
    made.handed = handover_.hand(is_complex(tensor.dtype) ? as_pairs(elements) : elements, {},
                                 tensor.traits.is_on_gpu);
    return made;
  }

  Objects& objects_;
  bytecode::GuardSink& guards_;
  Handover handover_;
};

Value read_result(Value call, size_t position, const Expected& expected) {
  if (surely(graph::element_count(expected.shape) == 0))
    return constant(*call.graph, {expected.dtype, 0}, expected.shape);
  const Layout layout{expected.shape, expected.strides};
  Shape stored = permuted(layout, memory_order(layout)).shape;
  const bool has_pairs = is_complex(expected.dtype);
  if (has_pairs) stored.emplace_back(2);
  const DType dtype = has_pairs ? widened(expected.dtype) : expected.dtype;
  return read_as(expected.dtype, result(call, position, dtype, stored), layout);
}

}  // namespace

std::vector<Value> record_call(Objects& objects, bytecode::GuardSink& guards, CallRequest request) {
  const bytecode::Call& given = request.call;
  CallBuilder builder(objects, guards);
  LibraryCall made{.callable = Ref::borrow(given.callable),
                   .written = request.written,
                   .hooks = std::move(request.hooks)};
  for (size_t i = 0; i < given.args.size(); ++i) {
    made.arguments.push_back(
        builder.argument(given.args[i], i == request.written, i == request.blank));
  }
  if (!given.keywords.empty()) made.keywords = bytecode::actions::make_tuple(given.keywords, 0);
  for (const Expected& expected : request.results) {
    objects.memory.claim_side(expected.is_on_gpu);
    made.results.push_back(builder.recipe(expected));
  }
  const std::vector<Value> operands = builder.operands();

  const size_t number = guards.add_library_call(std::move(request.name));
  objects.memory.residence.calls[static_cast<int64_t>(number)] = {builder.is_on_host()};
  objects.calls.resize(number + 1);
  objects.calls[number] = std::move(made);
  const Value done =
      (request.is_pure ? graph::pure_call : graph::call)(objects.graph(), number, operands);
  std::vector<Value> values;
  for (const Expected& expected : request.results)
    values.push_back(read_result(done, values.size(), expected));
  return values;
}

}  // namespace dy2st::frameworks
