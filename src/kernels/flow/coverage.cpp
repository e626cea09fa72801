// From the last node to the first, finds a box of each node's elements that is sure to be computed.
#include "kernels/flow/coverage.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/flow/elements.h"
#include "kernels/flow/rewriter.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::flow {
namespace {

using graph::Kind;
using graph::Op;
using graph::Shape;
using graph::Size;

struct Range {
  Size start, stop;
};
using Box = std::vector<Range>;  // By axis.

bool is_same(const Range& a, const Range& b) {
  return identical(a.start, b.start) && identical(a.stop, b.stop);
}
bool has_some(const Range& range) { return surely(range.start < range.stop); }

double volume(const Box& box) {
  double points = 1;
  for (const auto& [start, stop] : box) points *= static_cast<double>((stop - start).hint());
  return points;
}

// Their union, if that is surely a box, and else the larger.
Box joined(Box a, const Box& b) {
  const auto [x, y] = std::ranges::mismatch(a, b, is_same);
  if (x == a.end()) return a;
  if (std::equal(x + 1, a.end(), y + 1, is_same) && surely(x->start <= y->stop) &&
      surely(y->start <= x->stop)) {
    *x = {min(x->start, y->start), max(x->stop, y->stop)};
    return a;
  }
  return volume(a) < volume(b) ? b : a;
}

class Coverage {
 public:
  explicit Coverage(graph::Graph& graph)
      : graph_(graph), boxes_(graph.size()), may_be_known_(graph.size()) {}

  void run() {
    const std::vector<bool> is_live = live_nodes(graph_);
    std::vector<bool> is_watched(boxes_.size());
    for (size_t n = 0; n < boxes_.size(); ++n) may_be_known_[n] = derive_known(NodeId(n));
    for (const graph::Output& output : graph_.outputs) cover(output.node, whole(output.node));
    for (size_t n = boxes_.size(); n-- > 0;) {
      const auto id = static_cast<NodeId>(n);
      if (!is_live[n]) continue;
      if (graph_.op(id) == Op::Watch) {
        is_watched[index(graph_.inputs(id)[0])] = true;
      } else if (graph_.op(id) == Op::Check) {
        cover_inputs(id);
      } else {
        if (is_watched[n] && !is_whole(id)) force_the_rest(id);
        if (boxes_[n]) pass_on(id, *boxes_[n]);
      }
    }
  }

 private:
  Box whole(NodeId id) const {
    Box box;
    for (const Size extent : graph_.shape(id)) box.push_back({0, extent});
    return box;
  }

  bool is_whole(NodeId id) const {
    return boxes_[index(id)] && std::ranges::equal(*boxes_[index(id)], whole(id), is_same);
  }

  void cover(NodeId id, const Box& box) {
    if (is_whole(id)) return;
    const auto shape = graph_.shape(id);
    for (size_t axis = 0; axis < box.size(); ++axis) {
      const auto [start, stop] = box[axis];
      if (is_same(box[axis], {0, shape[axis]})) continue;
      if (!surely(start >= 0) || !surely(start <= stop) || !surely(stop <= shape[axis])) return;
    }
    std::optional<Box>& own = boxes_[index(id)];
    const bool replaces = !own || std::ranges::equal(box, whole(id), is_same);
    own = replaces ? box : joined(*own, box);
  }

  void cover_inputs(NodeId id) {
    for (const NodeId input : graph_.inputs(id)) cover(input, whole(input));
  }

  // Nothing equals a NaN, but only a run finds that out.
  static void force(graph::Value x) {
    graph::check(apply(Op::Ne, x, graph::constant_like(x, std::nan(""))));
  }

  void force_the_rest(NodeId id) {
    graph::Value x{&graph_, id};
    const std::optional<Box> box = std::exchange(boxes_[index(id)], whole(id));
    if (!box) return force(x);
    for (size_t axis = 0; axis < box->size(); ++axis) {
      const auto [start, stop] = (*box)[axis];
      force(slice(x, axis, 0, start));
      force(slice(x, axis, stop, x.shape()[axis] - stop));
      x = slice(x, axis, start, stop - start);
    }
  }

  void pass_on(NodeId id, const Box& box) {
    const Op op = graph_.op(id);
    const Kind kind = graph::info(op).kind;
    const auto inputs = graph_.inputs(id);
    if (fusion::is_elementwise(op)) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (needs_operand(id, i)) cover(inputs[i], box);
      }
    } else if (op == Op::View) {
      pass_through_view(id, box);
    } else if (op == Op::Reshape) {
      if (is_whole(id)) cover_inputs(id);
    } else if (op == Op::Gather) {
      if (!may_be_known(inputs[0])) {
        for (const NodeId positions : inputs.subspan(1)) cover(positions, box);
      }
    } else if (op == Op::Concat) {
      Shape corner(box.size());
      const auto axis = static_cast<size_t>(graph_.attrs(id)[0]);
      for (const NodeId part : inputs) {
        pass_to_part(part, box, corner, is_whole(id));
        corner[axis] += graph_.shape(part)[axis];
      }
    } else if (op == Op::Pad) {
      pass_to_part(inputs[0], box, graph_.low_pads(id), is_whole(id));
    } else if (kind == Kind::Reduce) {
      Box rows = box;
      for (const int64_t axis : graph_.attrs(id)) {
        if (!has_some(box[axis])) return;
        rows[axis] = {0, graph_.shape(inputs[0])[axis]};
      }
      cover(inputs[0], rows);
    } else if (std::ranges::all_of(box, has_some) ||
               (is_whole(id) && (fusion::writes_over_base(op) || kind == Kind::Scan))) {
      cover_inputs(id);  // Updates, scans and products are computed whole or not at all.
    }
  }

  void pass_to_part(NodeId part, Box box, const Shape& corner, bool has_all) {
    if (has_all) return cover(part, whole(part));
    for (size_t axis = 0; axis < box.size(); ++axis) {
      for (Size* const end : {&box[axis].start, &box[axis].stop}) {
        *end = min(max(*end - corner[axis], 0), graph_.shape(part)[axis]);
      }
    }
    cover(part, box);
  }

  void pass_through_view(NodeId id, const Box& box) {
    const NodeId source = graph_.inputs(id)[0];
    if (is_whole(id) && reads_all(id)) return cover_inputs(id);
    const graph::IndexMap map = graph_.index_map(id);
    std::vector<bool> is_used(box.size());
    Box read;
    for (size_t s = 0; s < map.offset.size(); ++s) {
      const Size offset = map.offset[s];
      std::optional<Range> range;
      for (size_t v = 0; v < box.size(); ++v) {
        const Size step = map.step(s, v);
        if (identical(step, 0)) continue;
        if (range || is_used[v] || (!identical(step, 1) && !identical(step, -1))) return;
        is_used[v] = true;
        const auto [start, stop] = box[v];
        range = identical(step, 1) ? Range{offset + start, offset + stop}
                                   : Range{offset - stop + 1, offset - start + 1};
      }
      read.push_back(range.value_or(Range{offset, offset + 1}));
    }
    for (size_t v = 0; v < box.size(); ++v) {
      if (!is_used[v] && !has_some(box[v])) return;
    }
    cover(source, read);
  }

  // Whether some of a View's axes count through all of its source, and the rest are not empty.
  bool reads_all(NodeId view) const {
    const NodeId source = graph_.inputs(view)[0];
    const auto shape = graph_.shape(view);
    const Shape strides = layout_of(graph_, view).strides;
    std::vector<bool> is_used(shape.size());
    Size counted = 1;
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      for (size_t v = 0; v < shape.size(); ++v) {
        if (is_used[v] || (!identical(strides[v], counted) && !identical(strides[v], -counted))) {
          continue;
        }
        is_used[v] = has_grown = true;
        counted *= shape[v];
      }
    }
    for (size_t v = 0; v < shape.size(); ++v) {
      if (!is_used[v] && !surely(shape[v] > 0)) return false;
    }
    return identical(counted, graph::element_count(graph_.shape(source)));
  }

  // The rest of this class foresees the folds that fusion and the loop IR might make.

  bool may_be_known(NodeId id) const { return may_be_known_[index(id)]; }

  // Whether some of its elements may turn out to be constants.
  bool derive_known(NodeId id) const {
    const Op op = graph_.op(id);
    const Kind kind = graph::info(op).kind;
    const auto inputs = graph_.inputs(id);
    const auto is_known = [&](NodeId input) { return may_be_known(input); };
    if (kind == Kind::Leaf) return op != Op::Input;
    if (kind == Kind::Movement) {
      return op == Op::Pad || (op != Op::Update && std::ranges::any_of(inputs, is_known));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_known(inputs[i]) && (!fusion::is_elementwise(op) || needs_operand(id, i))) {
        return false;
      }
    }
    return true;
  }

  bool needs_operand(NodeId id, size_t i) const {
    const Op op = graph_.op(id);
    const auto inputs = graph_.inputs(id);
    if (inputs.size() == 1) return true;
    if (op == Op::Where) {
      return i == 0 ? !may_coincide(inputs[1], inputs[2]) : !may_be_known(inputs[0]);
    }
    const bool compares = graph::info(op).kind == Kind::Compare;
    if (is_float(graph_.dtype(inputs[0]))) {
      if (compares || op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Div) return true;
    } else if (compares || op == Op::Sub || op == Op::Xor) {
      return !may_coincide(inputs[0], inputs[1]);
    }
    return op == Op::Add || !may_decide(op, inputs[1 - i]);
  }

  // Whether this operand alone may give the result, as the 0 of an integer product does.
  bool may_decide(Op op, NodeId operand) const {
    if (graph_.op(operand) != Op::Constant) return may_be_known(operand);
    const double value = graph_.constant(operand).as_float();
    if (op == Op::Min || op == Op::Max) return std::isnan(value);
    return std::isnan(value) || value == 0 || std::abs(value) == 1;
  }

  // As the two arms of an argmin are.
  bool is_past_iota(NodeId number, NodeId iota) const {
    const auto uncast = [&](NodeId id) {
      const bool is_cast = graph_.op(id) == Op::Cast && graph_.dtype(id) == graph::DType::Int32;
      return is_cast ? without_views(graph_, graph_.inputs(id)[0]) : id;
    };
    number = uncast(number), iota = uncast(iota);
    if (graph_.op(iota) != Op::Iota) return false;
    const Size extent = graph_.shape(iota)[graph_.attrs(iota)[0]];
    if (graph_.op(number) == Op::SizeValue) return surely(graph_.size_value(number) >= extent);
    return graph_.op(number) == Op::Constant && graph_.constant(number).bits >= 0 &&
           surely(graph_.constant(number).bits >= extent);
  }

  // Whether an element of each may turn out to be one and the same value of a kernel.
  bool may_coincide(NodeId a, NodeId b, int depth = 3) const {
    a = without_views(graph_, a), b = without_views(graph_, b);
    const auto is_constant = [&](NodeId id) { return graph_.op(id) == Op::Constant; };
    if (is_constant(a) && is_constant(b)) return graph_.attrs(a)[0] == graph_.attrs(b)[0];
    if (is_past_iota(a, b) || is_past_iota(b, a)) return false;
    if (is_constant(a) || is_constant(b)) return may_be_known(a) && may_be_known(b);
    // Such a node may pass an operand on as it is.
    const auto is_open = [&](NodeId id) {
      const auto is_partly_known = [&](NodeId x) { return may_be_known(x) && !is_constant(x); };
      const Op op = graph_.op(id);
      return op == Op::Concat || op == Op::Gather || may_be_known(id) ||
             (fusion::is_elementwise(op) &&
              std::ranges::any_of(graph_.inputs(id), is_partly_known));
    };
    if (a == b || is_open(a) || is_open(b)) return true;
    if (graph_.op(a) != graph_.op(b) || graph_.inputs(a).empty()) return false;
    const auto has_twin = [&](NodeId x) {
      return std::ranges::any_of(graph_.inputs(b),
                                 [&](NodeId y) { return may_coincide(x, y, depth - 1); });
    };
    return depth == 0 || std::ranges::all_of(graph_.inputs(a), has_twin);
  }

  graph::Graph& graph_;
  std::vector<std::optional<Box>> boxes_;  // By node of the graph as it was given.
  std::vector<bool> may_be_known_;
};

}  // namespace

void cover_watched(graph::Graph& graph) { Coverage(graph).run(); }

}  // namespace dy2st::kernels::flow
