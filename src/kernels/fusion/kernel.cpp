#include "kernels/fusion/kernel.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {
namespace {

// Empty for a term that only fetches a value.
std::string work_name(const Term& term) {
  switch (term.form) {
    case Form::Apply: return lower_name(term.op);
    case Form::Reduce: return (term.is_ragged() ? "segment-" : "reduce-") + lower_name(term.op);
    case Form::Scan: return term.op == Op::Add ? "cumsum" : "scan-" + lower_name(term.op);
    case Form::Load: return term.operands.empty() ? "" : "gather";
    default: return "";
  }
}

std::string print(const Affine& affine) {
  std::string text;
  for (const auto& [axis, step] : affine.parts) {
    const std::string factor = step.is_constant() ? print(step) : "(" + print(step) + ")";
    text += (identical(step, 1) ? "" : factor + "*") + "i" + std::to_string(axis) + " + ";
  }
  return text + print(affine.offset);
}

std::string print(AxisSet axes) {
  std::string text;
  for (const int axis : members(axes)) text += (text.empty() ? "i" : " i") + std::to_string(axis);
  return "(" + text + ")";
}

}  // namespace

std::strong_ordering Kernel::operator<=>(const Kernel& other) const {
  const auto fields = [](const Kernel& kernel) {
    return std::tie(kernel.terms, kernel.stores, kernel.buffers, kernel.row, kernel.in_place,
                    kernel.product_slot);
  };
  std::strong_ordering order = std::lexicographical_compare_three_way(
      extents.begin(), extents.end(), other.extents.begin(), other.extents.end(), order_of);
  if (order == 0) order = order_of(product_rows, other.product_rows);
  return order != 0 ? order : fields(*this) <=> fields(other);
}

double Kernel::points(AxisSet axes) const {
  double count = 1;
  for (; axes != 0; axes &= axes - 1) count *= magnitude(extents[std::countr_zero(axes)]);
  return count;
}

int Kernel::slot_of(BufferId buffer) {
  const int slot = static_cast<int>(std::ranges::find(buffers, buffer) - buffers.begin());
  if (slot == std::ssize(buffers)) buffers.push_back(buffer);
  return slot;
}

bool Kernel::writes(int slot) const {
  return std::ranges::find(stores, slot, &Store::slot) != stores.end();
}

bool Kernel::reduces() const {
  return std::ranges::any_of(terms, [](const Term& term) { return term.over != 0; });
}

AxisSet Kernel::uneven_axes() const {
  AxisSet axes = 0;
  for (const Term& term : terms) {
    if (term.is_ragged()) axes |= term.over | terms[term.operands[1]].axes;
  }
  return axes;
}

AxisSet Kernel::outer_axes() const {
  AxisSet common = row.value_or(~AxisSet{0});
  for (const Store& store : stores) common &= store.axes;
  return common;
}

int cost_of(Op op) {
  switch (op) {
    case Op::Div:
    case Op::Sqrt: return 6;
    case Op::Exp: return 12;
    case Op::Expm1:
    case Op::Log:
    case Op::Log2:
    case Op::Log10:
    case Op::Log1p:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return 20;
    case Op::Fmod: return 14;
    case Op::Atan2: return 35;
    case Op::Erfc: return 45;
    case Op::Pow: return 60;
    default: return 1;
  }
}

std::string lower_name(Op op) {
  std::string text(graph::info(op).name);
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  return text;
}

std::string op_names(const Kernel& kernel) {
  std::vector<std::string> seen;
  std::string text;
  for (const Term& term : kernel.terms) {
    const std::string name = work_name(term);
    if (name.empty() || std::ranges::find(seen, name) != seen.end()) continue;
    text += (text.empty() ? "" : " ") + name;
    seen.push_back(name);
  }
  return text.empty() ? "copy" : text;
}

std::string summarize(const Kernel& kernel) {
  const DType dtype = kernel.terms[kernel.stores.front().term].dtype;
  return graph::print_type(dtype, kernel.extents) + " " + op_names(kernel);
}

std::string print(const Kernel& kernel) {
  const auto element = [&](int slot, const Affine& address) {
    return "b" + std::to_string(kernel.buffers[slot]) + "[" + print(address) + "]";
  };
  std::string text = summarize(kernel) + (kernel.row ? ", rows " + print(*kernel.row) : "") + "\n";
  for (size_t t = 0; t < kernel.terms.size(); ++t) {
    const Term& term = kernel.terms[t];
    text += "  t" + std::to_string(t) + " = ";
    switch (term.form) {
      case Form::Constant:
        text += std::to_string(graph::Scalar{term.dtype, term.bits}.as_float());
        break;
      case Form::Position: text += print(term.address); break;
      case Form::Load: text += element(term.slot, term.address); break;
      default: text += work_name(term) + (term.over != 0 ? print(term.over) : "");
    }
    for (const int operand : term.operands) text += " t" + std::to_string(operand);
    text += "\n";
  }
  for (const Store& store : kernel.stores) {
    text += "  " + element(store.slot, store.address) + " = t" + std::to_string(store.term) + "\n";
  }
  return text;
}

}  // namespace dy2st::kernels::fusion
