#include "frameworks/table/signature.h"

#include <algorithm>

namespace dy2st::frameworks {
namespace {

using Type = Signature::Type;

constexpr std::pair<std::string_view, Type> kTypeNames[] = {
    {"Tensor", Type::Tensor}, {"Tensors", Type::Tensors}, {"Operand", Type::Operand},
    {"Scalar", Type::Scalar}, {"int", Type::Int},         {"Ints", Type::Ints},
    {"Dims", Type::Dims},     {"bool", Type::Bool},       {"str", Type::Text},
    {"dtype", Type::DType},   {"Any", Type::Any},         {"Rest", Type::Rest},
    {"Series", Type::Series},
};

// Returns the text before the first `separator`, and leaves in `text` what follows it.
std::string_view cut(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

Operand parse_default(std::string_view text) {
  if (text == "None") return constant_operand(Py_None);
  if (text == "True" || text == "False") return bool_operand(text == "True");
  const bool is_quoted = text.starts_with('\'');
  if (is_quoted) text = text.substr(1, text.size() - 2);
  const Ref string = Ref::checked(PyUnicode_FromString(std::string(text).c_str()));
  if (is_quoted) return constant_operand(string);
  const bool is_real = text.find_first_of(".e") != std::string_view::npos;
  return constant_operand(Ref::checked((is_real ? PyNumber_Float : PyNumber_Long)(string.get())));
}

Signature::Parameter parse_parameter(std::string_view text) {
  if (text == "out") text = "Tensor out=None";
  std::string_view type = cut(text, " ");
  const bool is_optional = type.ends_with('?');
  type.remove_suffix(is_optional ? 1 : 0);
  const auto* named =
      std::ranges::find(kTypeNames, type, &std::pair<std::string_view, Type>::first);
  if (named == std::end(kTypeNames)) throw graph::InternalError("no type " + std::string(type));
  const std::string_view name = cut(text, "=");
  return {std::string(name), named->second, is_optional || text == "None",
          text.empty() ? std::nullopt : std::optional(parse_default(text))};
}

bool has_type(const Operand& operand, Type type) {
  const auto is_sequence_of = [&](Type item_type) {
    return is_sequence(operand) && std::ranges::all_of(operand.items, [&](const Operand& item) {
             return has_type(item, item_type);
           });
  };
  switch (type) {
    case Type::Tensor: return operand.kind == Kind::Tensor;
    case Type::Tensors: return is_sequence_of(Type::Tensor);
    case Type::Series: return operand.kind == Kind::Series;
    case Type::Operand: return operand.kind == Kind::Tensor || number_type(operand);
    case Type::Scalar: return number_type(operand).has_value();
    case Type::Int: return as_int(operand).has_value();
    case Type::Ints: return is_sequence_of(Type::Int);
    case Type::Dims: return as_int(operand) || is_sequence_of(Type::Int);
    case Type::Bool: return number_type(operand) == DType::Bool;
    case Type::Text: return as_text(operand).has_value();
    case Type::DType:
      return operand.kind == Kind::Constant &&
             std::string_view(Py_TYPE(operand.object.get())->tp_name) == "torch.dtype";
    case Type::Any:
    case Type::Rest: return true;
  }
  return false;
}

// The operand with its tensors of rank 0 turned into numbers, if the parameter takes them so.
Operand with_scalars(const Signature::AsScalar& as_scalar, Operand operand, Type type) {
  if (type == Type::Scalar || type == Type::Int) return as_scalar(operand);
  if (type == Type::Ints || type == Type::Dims) {
    for (Operand& item : operand.items) item = as_scalar(item);
  }
  return operand;
}

}  // namespace

Signature::Signature(std::string_view text) {
  bool is_positional = true;
  while (!text.empty()) {
    const std::string_view item = cut(text, ", ");
    if (item == "/") first_named_ = parameters_.size();
    is_positional &= item != "*";
    if (item == "*" || item == "/") continue;
    parameters_.push_back(parse_parameter(item));
    if (is_positional) ++positional_count_;
  }
}

std::optional<size_t> Signature::position(std::string_view name) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  return found == parameters_.end() ? std::nullopt : std::optional(found - parameters_.begin());
}

std::optional<std::vector<Operand>> Signature::bind(std::span<const Operand> args,
                                                    std::span<const std::string_view> keywords,
                                                    bool is_method,
                                                    const AsScalar& as_scalar) const {
  std::vector<std::optional<Operand>> given(parameters_.size());
  std::span positional = args.first(args.size() - keywords.size());
  const size_t first = is_method ? 1 : 0;
  if (positional_count_ == first + 1 && positional.size() >= first) {
    const std::span rest = positional.subspan(first);
    const Type type = parameters_[first].type;
    if (type == Type::Rest || (type == Type::Ints && !rest.empty() && !is_sequence(rest[0]))) {
      given[first] = tuple_operand({rest.begin(), rest.end()});
      positional = positional.first(first);
    }
  }
  if (positional.size() > positional_count_) return {};
  std::ranges::copy(positional, given.begin());

  for (size_t i = 0; i < keywords.size(); ++i) {
    const std::optional<size_t> at = position(keywords[i]);
    if (!at || given[*at] || *at < first_named_) return {};
    given[*at] = args.last(keywords.size())[i];
  }

  std::vector<Operand> bound;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (!given[i]) given[i] = parameter.default_value;
    if (!given[i]) return {};
    if (as_scalar) given[i] = with_scalars(as_scalar, *std::move(given[i]), parameter.type);
    if (!has_type(*given[i], parameter.type) && !(parameter.admits_none && is_none(*given[i]))) {
      return {};
    }
    bound.push_back(*std::move(given[i]));
  }
  return bound;
}

}  // namespace dy2st::frameworks
