#include "graph/autodiff/copier.h"

#include <algorithm>
#include <unordered_set>

#include "graph/attrs.h"
#include "graph/flow.h"
#include "graph/operands.h"

namespace dy2st::graph {

std::vector<NodeId> closure(const Graph& graph, std::span<const NodeId> roots, bool has_gradients,
                            const std::function<bool(NodeId)>& stops) {
  const Symbols::Use use(graph.symbols());
  std::unordered_set<NodeId> seen;
  std::vector<NodeId> found;
  const std::function<void(NodeId)> meet = [&](NodeId id) {
    if (seen.insert(id).second && !stops(id)) found.push_back(id);
  };
  std::ranges::for_each(roots, meet);
  for (size_t next = 0; next < found.size();) {
    for_each_dependency(graph, found[next++], has_gradients, meet);
  }
  std::ranges::sort(found);
  return found;
}

Value renamed(Value x, std::span<const Size> shape) {
  if (identical(x.shape(), shape)) return x;
  IndexMap map(x.rank(), x.rank());
  for (size_t axis = 0; axis < x.rank(); ++axis) map.step(axis, axis) = 1;
  return view(x, {shape.begin(), shape.end()}, map);
}

void Copier::rename(SymbolId symbol, Size size) {
  symbols_[symbol] = size;
  sizes_.clear();
}

Size Copier::size(Size of_source) {
  if (of_source.is_constant() || (symbols_.empty() && shares_symbols())) return of_source;
  if (const auto found = sizes_.find(of_source.bits()); found != sizes_.end()) return found->second;
  const auto [form, symbol, left, right] = [&] {
    const Symbols::Use use(source_.symbols());
    return formula_of(of_source);
  }();
  using enum Formula::Form;
  if (form == Symbol) {
    return shares_symbols() && !symbols_.contains(symbol) ? of_source : symbols_.at(symbol);
  }
  const Size a = size(left), b = size(right);
  // What is known by now might simplify it, and then it would no longer match those not copied.
  if (shares_symbols() && identical(a, left) && identical(b, right)) return of_source;
  return sizes_[of_source.bits()] = form == Sum        ? a + b
                                    : form == Product  ? a * b
                                    : form == Quotient ? a / b
                                    : form == Min      ? min(a, b)
                                                       : max(a, b);
}

Shape Copier::shape(std::span<const Size> of_source) {
  Shape sizes;
  for (const Size one : of_source) sizes.push_back(size(one));
  return sizes;
}

Value Copier::operator[](NodeId id) {
  const Value value{&target_, is_within_one_graph() && !has(id) ? id : copies_.at(id)};
  const std::span<const Size> old = source_.shape(id);
  return std::ranges::all_of(old, &Size::is_constant) ? value : renamed(value, shape(old));
}

std::vector<int64_t> Copier::attributes_for(NodeId id) {
  const Op op = source_.op(id);
  std::vector attrs(source_.attrs(id).begin(), source_.attrs(id).end());
  for (int64_t& bits : std::span(attrs).subspan(first_size_of(op, attrs.size()))) {
    bits = size(Size::from_bits(bits)).bits();
  }
  if (op == Op::If || op == Op::Loop || op == Op::Carry || op == Op::Blank) {
    const auto serial = static_cast<int64_t>(target_.size());
    attrs[0] = attrs[0] < 0 ? ~serial : serial;
  }
  if (op == Op::Bind && (is_within_one_graph() || !shares_symbols())) {
    const auto [symbol, hint, bounds] = [&] {
      const Symbols::Frozen anywhere(source_.symbols());
      const Size old = source_.size_value(id);
      return std::tuple(formula_of(old).symbol, old.hint(), old.bounds());
    }();
    const auto finite = [](int64_t bound) {
      return bound > Size::kLeast && bound < INT64_MAX ? std::optional<Size>(bound) : std::nullopt;
    };
    const Size fresh =
        target_.symbols()->add_inner(hint, finite(bounds.least), finite(bounds.most));
    rename(symbol, fresh);
    attrs[0] = fresh.bits();
  }
  return attrs;
}

Value Copier::make(NodeId id, std::span<const Value> operands) {
  const Op op = source_.op(id);
  const DType dtype = source_.dtype(id);
  const Shape sizes = shape(source_.shape(id));
  const std::vector<int64_t> attrs = attributes_for(id);
  switch (op) {
    case Op::View:
      return view(operands[0], sizes, decode_index_map(attrs, operands[0].rank(), sizes.size()));
    case Op::Reshape: return read_strided(operands[0], {sizes, row_major_strides(sizes)});
    case Op::Update:
      return update(operands[0], decode_index_map(attrs, sizes.size(), operands[1].rank()),
                    operands[1]);
    case Op::Cast: return cast(operands[0], dtype);
    case Op::Where: return where(operands[0], operands[1], operands[2]);
    case Op::Cond: return cond(operands[0], operands[1], operands[2], sizes);
    default: break;
  }
  if (info(op).kind == Kind::Pointwise || info(op).kind == Kind::Compare) {
    return operands.size() == 1 ? apply(op, operands[0]) : apply(op, operands[0], operands[1]);
  }
  return {&target_, target_.add(op, dtype, sizes, ids(operands), attrs)};
}

Value Copier::copy(NodeId id, std::span<const NodeId> more_nexts) {
  const Op op = source_.op(id);
  if (op == Op::Blank && is_within_one_graph() && source_.attrs(id)[0] < 0) return (*this)[id];
  const std::span<const NodeId> inputs = source_.inputs(id);
  std::vector<Value> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (op == Op::While && i >= 2 && !has(inputs[i - i % 2])) continue;
    // These may have to take a value whose sizes are unspecified, or not yet what they will be.
    const bool takes_any_shape = op == Op::While || op == Op::Carry || op == Op::Cond;
    operands.push_back(takes_any_shape && has(inputs[i]) ? Value{&target_, copies_.at(inputs[i])}
                                                         : (*this)[inputs[i]]);
  }
  for (const NodeId more : more_nexts) operands.push_back({&target_, more});
  const Value made = make(id, operands);
  if (op == Op::EndIf || op == Op::While) target_.forget_since(operands[0].id);
  replace(id, made);
  return made;
}

}  // namespace dy2st::graph
