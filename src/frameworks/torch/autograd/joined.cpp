#include "frameworks/torch/autograd/joined.h"

#include <algorithm>
#include <unordered_set>

#include "frame_hook/names.h"
#include "frameworks/table/arguments.h"
#include "frameworks/torch/autograd/hooks.h"
#include "frameworks/torch/autograd/passes.h"
#include "frameworks/torch/autograd/tape.h"
#include "graph/autodiff/marks.h"
#include "graph/autodiff/sweep.h"

namespace dy2st::frameworks::torch {
namespace {

// Null if the program has put something else under that name.
Ref original_function(const Ref& module, const char* name) {
  Ref function = module.attr(name);
  return PyFunction_Check(function.get()) &&
                 PyFunction_GET_GLOBALS(function.get()) == PyModule_GetDict(module.get())
             ? function
             : Ref();
}

class Pass {
 public:
  Pass(Recording& recording, const Arguments& args)
      : recording_(recording),
        tape_(*recording.tape),
        args_(args),
        keeps_graph_(args.flag("create_graph")) {
    cover(recording.memory.flow.depth() == 0, "it lies in a branch or a loop");
    cover(!recording.is_autocasting() && !recording.is_inference_mode(),
          "it is called in another mode");
    forbid_watchers(recording);
    add_seeds();
    find_sources();
  }

  // Pairs of a leaf and its gradient.
  Operand of_leaves() {
    cover(!keeps_graph_, "it creates a graph");
    const char* const policy = "_is_grad_layout_enforcement_enabled";
    cover(!find_attribute(recording_.library.c_module, policy) ||
              recording_.pin(policy).get() == Py_True,
          "gradients need not have their leaves' layout");
    const std::vector<const Tensor*> leaves = args_.has("inputs") ? tensors_of("inputs") : sources_;
    for (const Tensor* leaf : leaves) {
      cover(tape_.is_source(*leaf) && std::ranges::count(leaves, leaf) == 1,
            "an input is no leaf, or is repeated");
    }
    const std::vector<std::optional<Operand>> gradients = gradients_of(leaves);
    std::vector<Operand> pairs;
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (gradients[i]) pairs.push_back(tuple_operand({tensor_operand(*leaves[i]), *gradients[i]}));
    }
    return tuple_operand(std::move(pairs));
  }

  Operand of_inputs() {
    cover(args_.flag("only_inputs") && !args_.flag("is_grads_batched") &&
              !args_.flag("materialize_grads"),
          "these arguments are not covered");
    std::vector<Operand> results;
    for (const std::optional<Operand>& gradient : gradients_of(tensors_of("inputs"))) {
      require(gradient || args_.flag("allow_unused"), "an input is not used");
      results.push_back(gradient.value_or(constant_operand(Py_None)));
    }
    return tuple_operand(std::move(results));
  }

 private:
  std::vector<Operand> items_of(Arguments::Name name) const {
    return is_sequence(args_[name]) ? args_[name].items : std::vector{args_[name]};
  }

  std::vector<const Tensor*> tensors_of(Arguments::Name name) {
    std::vector<const Tensor*> tensors;
    for (const Operand& item : items_of(name)) {
      cover(item.kind == Kind::Tensor, "these arguments are not covered");
      const Tensor& tensor = *tensors.emplace_back(&recording_.tensor(item.tensor));
      require(tensor.traits.requires_grad, "a tensor does not require grad");
      cover(!is_complex(tensor.dtype) && possibly(tensor.element_count() > 0),
            "a tensor is complex or empty");
    }
    require(!tensors.empty(), "there are no tensors");
    return tensors;
  }

  void add_seeds() {
    const std::vector<const Tensor*> outputs = tensors_of("outputs");
    const std::vector<Operand> given = args_.has("gradients")
                                           ? items_of("gradients")
                                           : std::vector(outputs.size(), args_["gradients"]);
    cover(given.size() == outputs.size(), "the numbers of outputs and of gradients differ");
    for (size_t i = 0; i < outputs.size(); ++i) {
      tape_.check_view(*outputs[i]);
      const Value output = recording_.memory.read(*outputs[i], true);
      if (is_none(given[i])) {
        require(match(output.shape(), Shape(output.rank(), 1)), "an output is no scalar");
        seeds_.push_back({output, constant_like(output, 1)});
        continue;
      }
      cover(given[i].kind == Kind::Tensor, "a gradient is no tensor");
      const Tensor& gradient = recording_.tensor(given[i].tensor);
      cover(gradient.dtype == output.dtype() && match(gradient.shape(), output.shape()),
            "a gradient is unlike its output");
      const bool is_tracked = keeps_graph_ && gradient.traits.requires_grad;
      if (is_tracked) tape_.check_view(gradient);
      const Value value =
          broadcast_to(recording_.memory.read(gradient, is_tracked), shape_of(output));
      if (is_tracked) depended_on_.push_back(value);
      seeds_.push_back({output, value});
    }
  }

  void find_sources() {
    std::unordered_set<NodeId> seen;
    std::vector<NodeId> waiting;
    for (const graph::Seed& seed : seeds_) waiting.push_back(seed.output.id);
    while (!waiting.empty()) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (seen.insert(id).second)
        for_each_receiver(recording_.graph(), id, [&](NodeId input) { waiting.push_back(input); });
    }
    for (const auto& [id, blank] : tape_.blanks()) {
      if (seen.contains(blank.id)) sources_.push_back(&recording_.objects.tensor(id));
    }
  }

  // Nothing if no call has read it.
  std::optional<Value> target_for(const Tensor& tensor) {
    if (tensor.origin == Origin::Imported) {
      cover(pin_is_unhooked_leaf(recording_, tensor),
            "the gradient goes on to a hook, or to older tensors");
      forbid_own_grad_dtype(recording_, tensor);
    }
    if (tape_.is_source(tensor)) {
      const auto found = tape_.blanks().find(tensor.id);
      return found == tape_.blanks().end() ? std::nullopt : std::optional(found->second);
    }
    const Value contents = recording_.memory.contents(tensor.storage);
    cover(tensor.origin == Origin::Allocated && !recording_.graph().scope(contents.id) &&
              tape_.entry_of(contents.id) != nullptr &&
              !recording_.memory.is_mirrored(tensor.storage),
          "an input is a view, or comes out of a branch or a loop");
    return contents;
  }

  std::vector<std::optional<Operand>> gradients_of(const std::vector<const Tensor*>& inputs) {
    const auto is_imported = [](const Tensor* one) { return one->origin == Origin::Imported; };
    if (std::ranges::any_of(inputs, is_imported)) {
      cover(std::ranges::all_of(sources_, [&](const Tensor* one) { return tape_.is_leaf(*one); }),
            "the gradient goes on to older tensors");
    }
    std::vector<Value> targets;
    std::vector<size_t> positions;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const std::optional<Value> target = target_for(*inputs[i])) {
        targets.push_back(*target);
        positions.push_back(i);
      }
    }
    const graph::Gradients gradients = differentiate(recording_.memory.flow, seeds_, targets, true);
    std::vector<Tape::Entry*> entries;
    for (const int64_t label : gradients.labels) {
      Tape::Entry* const entry = tape_.entry_of(label);
      if (entry == nullptr) continue;
      cover(!entry->is_released || !entry->saves, "an earlier pass has freed what it needs");
      cover(!entry->is_spoilt, "what it needs has been changed in place");
      entries.push_back(entry);
      depended_on_.insert(depended_on_.end(), entry->saved_values.begin(),
                          entry->saved_values.end());
    }
    const bool retains = args_.has("retain_graph") ? args_.flag("retain_graph") : keeps_graph_;
    for (Tape::Entry* const entry : entries) entry->is_released |= !retains;
    ++tape_.backward_passes;

    std::vector<TensorId> saved;
    for (const Tape::Entry* entry : entries)
      saved.insert(saved.end(), entry->saved.begin(), entry->saved.end());
    std::optional<Tape::Call> tracked;
    if (keeps_graph_ && !depended_on_.empty()) tracked.emplace(tape_, depended_on_);
    for (const TensorId id : saved) tape_.save(recording_.objects.tensor(id));
    std::vector<std::optional<Operand>> results(inputs.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      const std::optional<graph::Gradient>& gradient = gradients.of_targets[i];
      if (!gradient) continue;
      check(gradient->reached);  // Eager would give None.
      const Layout layout = tape_.port(*inputs[positions[i]], targets[i].id).layout;
      const Value value = read_strided(gradient->value, layout);
      recording_.is_on_gpu = inputs[positions[i]]->traits.is_on_gpu;
      results[positions[i]] = tensor_operand(recording_.allocate(
          tracked ? value : stopped(value), gradient_port(layout, gradient->value).layout.strides));
    }
    if (tracked) tracked->finish({});
    return results;
  }

  Recording& recording_;
  Tape& tape_;
  const Arguments& args_;
  bool keeps_graph_;
  std::vector<graph::Seed> seeds_;
  std::vector<const Tensor*> sources_;  // Those that the outputs depend on.
  std::vector<Value> depended_on_;      // By the gradients, as eager's graph of them would have it.
};

}  // namespace

Joined::Joined(const Library& library)
    : backward_(original_function(library.module.attr("autograd"), "backward")),
      grad_(original_function(library.module.attr("autograd"), "grad")) {}

Operand Joined::record(Recording& recording, const bytecode::Call& call) try {
  recording.enter();
  if (call.callable == backward_.get()) {
    of_leaves_ = glue("gradients_of_leaves");
    return {Kind::Forward, glue("backward")};
  }
  // Never destroyed, since they hold Python objects.
  static const auto& of_leaves = *new Signature(
      "Any outputs, Any gradients, bool? retain_graph, bool create_graph, Any inputs");
  static const auto& of_inputs = *new Signature(
      "Any outputs, Any inputs, Any gradients=None, bool retain_graph=None, bool "
      "create_graph=False, "
      "bool only_inputs=True, bool allow_unused=None, bool is_grads_batched=False, "
      "bool materialize_grads=False");
  const bool is_backward = call.callable == of_leaves_.get();
  std::vector<Operand> operands;
  for (const Operand& arg : call.args) operands.push_back(unpacked(arg));
  std::vector<std::string_view> keywords;
  for (PyObject* keyword : call.keywords) {
    const std::string_view name = as_text(constant_operand(keyword)).value_or("");
    keywords.push_back(name == "grad_outputs" ? "gradients" : name == "gradients" ? "" : name);
  }
  const Signature& signature = is_backward ? of_leaves : of_inputs;
  std::optional<std::vector<Operand>> bound = signature.bind(operands, keywords, false, {});
  cover(bound.has_value(), "these arguments are not covered");
  const Arguments args(call, signature, *std::move(bound));
  Pass pass(recording, args);
  return is_backward ? pass.of_leaves() : pass.of_inputs();
} catch (const graph::NotDifferentiable& failure) {
  refuse(Reason::EagerOp, "backward: " + failure.cause);
} catch (bytecode::Refusal& refusal) {
  refusal.cause = "backward: " + refusal.cause;
  throw;
}

}  // namespace dy2st::frameworks::torch
