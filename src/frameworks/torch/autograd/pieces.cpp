#include "frameworks/torch/autograd/pieces.h"

#include <algorithm>
#include <unordered_set>

#include "frameworks/torch/autograd/hooks.h"
#include "frameworks/torch/autograd/passes.h"
#include "graph/autodiff/copier.h"
#include "graph/autodiff/marks.h"
#include "graph/autodiff/saving.h"
#include "graph/autodiff/sweep.h"
#include "graph/operands.h"

namespace dy2st::frameworks::torch {
namespace {

using graph::Function;
using graph::Op;
using graph::Port;

Attach calling(const Library& library, Ref function) {
  return [&library, function = std::move(function)](const Ref& tensor, const Ref& operands,
                                                    const Ref& numbers) {
    const bytecode::OwnWork own_work;
    const GradMode mode(library.native, true);
    const WithoutFunctionModes plainly;
    invoke(function, tensor, operands, numbers);
  };
}

// What all the pieces of a segment have in common.
struct Shared {
  Cuts cuts;
  std::set<StorageId> visible;
  std::map<NodeId, TensorId> holders;  // Tensors that are made only to be saved.
};

class NodeMaker {
 public:
  NodeMaker(Recording& recording, Shared& shared, const Piece& piece)
      : recording_(recording),
        objects_(recording.objects),
        tape_(*recording.tape),
        graph_(recording.graph()),
        shared_(shared),
        piece_(piece),
        saves_(constant(graph_, {DType::Bool, 0})) {}

  Link run() && {
    differentiate_piece();
    std::vector<NodeId> outputs;
    for (const Port& port : first_.outputs) outputs.push_back(port.node);
    const auto is_at_hand = [&](NodeId id) { return at_hand_.contains(id); };
    // Programs change weights through `.data` between the two passes.
    const auto is_a_weight = [&](NodeId id) {
      const Tensor& owner = owner_of(objects_.tensor(at_hand_.at(id)));
      return owner.origin == Origin::Imported && owner.traits.requires_grad &&
             pin_is_leaf(recording_, owner);
    };
    std::vector<TensorId> for_first, for_again, linked;
    for (const NodeId id : values_to_save(graph_, seed_.node, outputs, is_at_hand, is_a_weight)) {
      saved_.insert(id);
      if (graph_.op(id) == Op::Bind) {
        first_.symbols.push_back(graph_.size_value(id));
      } else {
        give(first_, id, is_at_hand(id) ? at_hand_.at(id) : holder_of(id), for_first);
      }
    }
    Function again{tape_.finished_graph(), first_.symbols, {}, first_.outputs, {}, true};
    prepare_again(again, outputs, for_again, linked);
    for (Function* const function : {&first_, &again}) function->given.push_back(seed_);
    again.targets.push_back(seed_);
    share_symbols(again);

    Link link{piece_.tensor, {}, inputs_};
    for (const Size symbol : first_.symbols) link.numbers.push_back(value_of(symbol));
    // In the order in which python/dy2st/_autograd.py takes them.
    link.numbers.push_back(cast(saves_, DType::Int64));
    std::vector<TensorId> tensors = checked_;
    const auto add_all = [&](bool are_ours) {
      for (const auto* list : {&for_first, &for_again, &linked}) {
        for (const TensorId id : *list) {
          if (ours_.contains(id) == are_ours && std::ranges::count(tensors, id) == 0)
            tensors.push_back(id);
        }
      }
      return tensors.size();
    };
    const size_t end_of_ours = add_all(true);
    add_all(false);
    const auto positions = [&](const std::vector<TensorId>& ids) {
      Shape found;
      for (const TensorId id : ids)
        found.emplace_back(std::ranges::find(tensors, id) - tensors.begin());
      return make_int_tuple(found);
    };
    link.operands.insert(link.operands.end(), tensors.begin(), tensors.end());
    const Library& library = recording_.library;
    Gpu* const gpu = recording_.memory.is_on_gpu() ? &recording_.gpu() : nullptr;
    const Ref node = invoke(glue("Piece"), make_pass(library, gpu, std::move(first_), true),
                            positions(for_first), make_pass(library, gpu, std::move(again), false),
                            positions(for_again), positions(linked),
                            make_int_tuple(Shape{inputs_.size(), checked_.size(), end_of_ours}),
                            Ref::borrow(is_released_ ? Py_True : Py_False));
    link.attach = calling(library, node.attr("attach"));
    return link;
  }

 private:
  Value value(NodeId id) const { return {&graph_, id}; }
  const Tensor& owner_of(const Tensor& tensor) const {
    return objects_.tensor(objects_.owner_of(tensor.storage));
  }

  void differentiate_piece() {
    const Tensor& tensor = objects_.tensor(piece_.tensor);
    const Value output = value(piece_.output);
    const Value seed = blank(graph_, output.dtype(), shape_of(output));
    seed_ = {seed.id, tensor.layout};
    std::vector<Value> targets;
    for (const auto& [node, id] : shared_.cuts.tensors) {
      if (id != piece_.tensor) targets.push_back(value(node));
    }
    graph::Flow& flow = recording_.memory.flow;
    const graph::Seed seeds[] = {{output, seed}};
    const graph::Gradients gradients = differentiate(flow, seeds, targets, false);
    first_.graph = {std::shared_ptr<void>(), &graph_};
    for (size_t i = 0; i < targets.size(); ++i) {
      if (!gradients.of_targets[i]) continue;
      const Tensor& input = objects_.tensor(shared_.cuts.tensors.at(targets[i].id));
      cover(!input.is_merged || input.id < tensor.id,
            "a merged tensor is written into an older one");
      // A node has the same edges on every run, so a run on which eager would have others fails.
      check(gradients.of_targets[i]->reached | ~has_run(flow, tensor.scope));
      inputs_.push_back(input.id);
      ports_.push_back(tape_.port(input, targets[i].id));
      first_.outputs.push_back(gradient_port(ports_.back().layout, gradients.of_targets[i]->value));
    }
    for (const int64_t label : gradients.labels) {
      const Tape::Entry* const entry = tape_.entry_of(label);
      if (entry == nullptr) continue;
      is_released_ &= entry->is_released;
      if (entry->saves) saves_ = saves_ | has_run(flow, entry->is_sure ? Scope() : entry->scope);
      // Better a gradient where eager has an error than the reverse, if the branch is not taken.
      if (!entry->is_sure) continue;
      for (const TensorId id : entry->saved) note_saved(objects_.tensor(id));
    }
    saved_result_ = find_saved_result();
  }

  // What the program can change is read where it lies only if eager would have saved it too. Then
  // changing it is an error either way.
  void note_saved(const Tensor& tensor) {
    const Tensor& owner = owner_of(tensor);
    const bool is_visible =
        owner.origin == Origin::Imported || shared_.visible.contains(owner.storage);
    if (!is_visible || tensor.version || owner.origin == Origin::Merged || owner.scope ||
        owner.maker != &recording_.library || !noted_.insert(owner.id).second) {
      return;
    }
    // A view keeps its memory when its base is given another through `.data`.
    const bool is_itself = tensor.id == owner.id || owner.id == piece_.tensor;
    checked_.push_back(is_itself ? owner.id : recording_.detach(owner, Origin::Detached).id);
    for (NodeId id = recording_.memory.contents(owner.storage).id;; id = graph_.inputs(id)[0]) {
      at_hand_[id] = checked_.back();
      if (graph_.op(id) != Op::Route && graph_.op(id) != Op::Rule) break;
    }
  }

  TensorId holder_of(NodeId id) {
    const auto [place, is_new] = shared_.holders.try_emplace(id);
    if (is_new) place->second = objects_.add_holder(recording_.species({}), value(id)).id;
    ours_.insert(place->second);
    return place->second;
  }

  void give(Function& function, NodeId id, TensorId tensor, std::vector<TensorId>& tensors) {
    const bool is_result = tensor == piece_.tensor && is_saved_result(id);
    function.given.push_back(is_result ? *saved_result_ : Port{id, objects_.tensor(tensor).layout});
    tensors.push_back(tensor);
  }

  // Where eager saves the result, as of exp, a second derivative comes back by way of it.
  std::optional<Port> find_saved_result() const {
    if (!noted_.contains(piece_.tensor) || !tape_.entry_of(piece_.output)) return {};
    Value inner = operand(value(piece_.output));
    Port port{inner.id, seed_.layout};
    // The rules read it as it was before its axes were put in memory's order, or dropped.
    const Layout plain{port.layout.shape, graph::row_major_strides(port.layout.shape)};
    const Value result = read_strided(inner, port.layout);
    while (op_of(inner) == Op::View || op_of(inner) == Op::Reshape) {
      inner = operand(inner);
      if (surely(element_count(inner.shape()) == element_count(plain.shape)) &&
          read_strided(inner, plain).id == result.id) {
        port = {inner.id, plain};
      }
    }
    if (graph_.op(port.node) == Op::Route || graph_.scope(port.node)) return {};
    return port;
  }
  bool is_saved_result(NodeId id) const { return saved_result_ && saved_result_->node == id; }

  // A tensor that is there anyway and holds the node's elements, and whose gradient is the node's.
  std::optional<TensorId> existing_tensor(NodeId id) {
    if (graph_.op(id) == Op::Input) {
      const std::optional<StorageId> storage =
          recording_.memory.unchanged_parameter(graph_.attrs(id)[0]);
      const Tensor* const owner = storage ? &objects_.tensor(objects_.owner_of(*storage)) : nullptr;
      // An inference tensor has no version, and cannot be saved.
      if (!owner || owner->maker != &recording_.library || owner->traits.is_inference) return {};
      return owner->id;
    }
    if (is_saved_result(id)) return piece_.tensor;
    const auto cut = shared_.cuts.tensors.find(id);
    if (cut == shared_.cuts.tensors.end() || graph_.op(id) == Op::Blank ||
        cut->second == piece_.tensor || objects_.tensor(cut->second).origin == Origin::View) {
      return std::nullopt;
    }
    return cut->second;
  }

  // To be differentiated again, the backward pass has to start from the piece's inputs, and not
  // from values that were saved on the way. It may use those that no gradient goes through.
  void prepare_again(Function& again, std::span<const NodeId> outputs, std::vector<TensorId>& given,
                     std::vector<TensorId>& linked) {
    std::unordered_set<NodeId> active;
    std::vector<NodeId> ends;
    const auto find_nodes = [&](bool knows_activity) {
      ends.clear();
      return closure(graph_, outputs, true, [&](NodeId id) {
        const Op op = graph_.op(id);
        const bool is_there = knows_activity && (saved_.contains(id) || at_hand_.contains(id));
        const bool is_end = op == Op::Input || op == Op::Result || existing_tensor(id) ||
                            (is_there && !active.contains(id) && !is_in_a_loop(graph_, id));
        if (is_end && op != Op::Bind) ends.push_back(id);
        return is_end || id == seed_.node;
      });
    };
    std::vector<Port> ports = ports_;
    std::vector<TensorId> tensors = inputs_;
    if (saved_result_) {
      ports.push_back(*saved_result_);
      tensors.push_back(piece_.tensor);
    }
    for (const Port& port : ports) active.insert(port.node);
    std::vector<NodeId> reached = find_nodes(false);
    for (const NodeId id : reached) {
      bool is_active = graph_.op(id) == Op::Carry && is_float(graph_.dtype(id));
      for_each_receiver(graph_, id, [&](NodeId input) { is_active |= active.contains(input); });
      if (is_active) active.insert(id);
    }
    // Eager's graph also leads to what only decides a mask, and gives it zeros.
    reached.insert(reached.end(), ends.begin(), ends.end());
    find_nodes(true);
    for (const NodeId id : ends) {
      cover(!is_in_a_loop(graph_, id), "a loop that is differentiated calls the library");
      const auto tensor = at_hand_.contains(id) ? at_hand_.at(id) : existing_tensor(id);
      give(again, id, tensor ? *tensor : holder_of(id), given);
    }
    for (size_t i = 0; i < ports.size(); ++i) {
      if (std::ranges::count(reached, ports[i].node) == 0) continue;
      again.targets.push_back(ports[i]);
      linked.push_back(tensors[i]);
    }
  }

  // Both passes are given the same numbers.
  void share_symbols(Function& again) {
    Function all{first_.graph, {}, again.given, first_.outputs, again.targets};
    add_symbols_of_ports(all);
    for (const Size symbol : first_.symbols) {
      if (std::ranges::count(all.symbols, symbol.bits(), &Size::bits) == 0)
        all.symbols.push_back(symbol);
    }
    first_.symbols = all.symbols;
    add_symbols_of_ports(first_);
    again.symbols = first_.symbols;
  }

  // One whose branch did not run still has to keep to its bounds.
  Value value_of(Size symbol) {
    const std::optional<NodeId> bind = graph_.bind_of(formula_of(symbol).symbol);
    if (!bind) return as_value(graph_, symbol);
    const graph::Symbols::Frozen anywhere(graph_.symbols());
    const auto [least, most] = symbol.bounds();
    return cond(has_run(recording_.memory.flow, graph_.scope(*bind)), as_value(graph_, symbol),
                int64_constant(graph_, std::clamp<int64_t>(0, least, most)));
  }

  Recording& recording_;
  Objects& objects_;
  Tape& tape_;
  graph::Graph& graph_;
  Shared& shared_;
  const Piece& piece_;
  Port seed_;
  Function first_;
  std::vector<TensorId> inputs_, checked_;
  std::vector<Port> ports_;  // Of the inputs.
  std::map<NodeId, TensorId> at_hand_;
  std::unordered_set<NodeId> saved_;
  std::set<TensorId> ours_, noted_;
  std::optional<Port> saved_result_;
  Value saves_;              // Whether eager has saved anything, on the path that the run took.
  bool is_released_ = true;  // A backward pass in the segment has been through all of it.
};

// It has eager's edges, so that a gradient is never found by a way round it.
Link raising_link(Recording& recording, const Cuts& cuts, const Piece& piece) {
  Link link{piece.tensor,
            calling(recording.library, glue(piece.is_spent ? "attach_spent" : "attach_spoilt"))};
  std::unordered_set<NodeId> seen;
  for (std::vector waiting{piece.output}; !waiting.empty();) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    if (!seen.insert(id).second) continue;
    const auto cut = cuts.tensors.find(id);
    if (cut != cuts.tensors.end() && cut->second != piece.tensor) {
      link.operands.push_back(cut->second);
    } else {
      for_each_receiver(recording.graph(), id, [&](NodeId input) { waiting.push_back(input); });
    }
  }
  return link;
}

}  // namespace

std::vector<Link> links_for(Recording& recording, std::span<const TensorId> escaping) {
  Shared shared{find_cuts(recording, escaping)};
  for (const TensorId id : shared.cuts.visible)
    shared.visible.insert(recording.objects.tensor(id).storage);
  std::vector<Link> links;
  std::set leaves(shared.cuts.leaves.begin(), shared.cuts.leaves.end());
  for (const Piece& piece : shared.cuts.pieces) {
    links.push_back(piece.raises() ? raising_link(recording, shared.cuts, piece)
                                   : NodeMaker(recording, shared, piece).run());
    for (const TensorId id : links.back().operands) {
      const Tensor& root = recording.tape->root_of(recording.objects.tensor(id));
      if (root.origin != Origin::Imported && recording.tape->is_source(root))
        leaves.insert(root.id);
    }
  }
  for (const TensorId id : leaves)
    links.push_back({id, calling(recording.library, glue("make_leaf"))});
  return links;
}

}  // namespace dy2st::frameworks::torch
