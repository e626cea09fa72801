#include "frameworks/words.h"

#include <algorithm>

#include "frameworks/layout.h"
#include "frameworks/python.h"

namespace dy2st::frameworks {

int64_t Words::look_up(Word word, int64_t row) const {
  if (word.place == Word::Place::Entry) return entry[word.value];
  const void* const data = handed[word.value];
  if (word.place == Word::Place::HandedScalar) row = 0;
  switch (word.dtype) {
    case DType::Bool: return static_cast<const uint8_t*>(data)[row] != 0 ? 1 : 0;
    case DType::Int32: return static_cast<const int32_t*>(data)[row];
    case DType::Float32:
      return graph::Scalar::of_float(word.dtype, static_cast<const float*>(data)[row]).bits;
    default: return static_cast<const int64_t*>(data)[row];
  }
}

Ref make_number(const Words& words, Word word, int64_t row) {
  const graph::Scalar number{word.dtype, words(word, row)};
  if (word.dtype == DType::Bool) return Ref::borrow(number.bits != 0 ? Py_True : Py_False);
  return is_float(word.dtype) ? Ref::checked(PyFloat_FromDouble(number.as_float()))
                              : make_int(number.bits);
}

Ref make_tuple(const Words& words, const Ints& ints) {
  if (ints.tuple) return ints.tuple;
  Ref tuple = Ref::checked(PyTuple_New(std::ssize(ints.words)));
  for (size_t i = 0; i < ints.words.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, make_int(words(ints.words[i])).release());
  }
  return tuple;
}

Word entry_word(graph::Evaluator& evaluator, Size size) {
  if (size.is_constant()) return {size.bits()};
  return {static_cast<int64_t>(evaluator.add(size)), Word::Place::Entry};
}

Word Handover::word(Size size) {
  if (size.is_known_at_entry()) return entry_word(evaluator_, size);
  return word(as_value(flow_.graph(), size), {});
}

Ints Handover::ints(const Shape& sizes) {
  Ints ints{std::ranges::all_of(sizes, &Size::is_constant) ? make_int_tuple(sizes) : Ref()};
  for (const Size size : sizes) ints.words.push_back(word(size));
  return ints;
}

Word Handover::word(Value value, Scope scope) {
  const graph::Graph& graph = flow_.graph();
  if (const auto known = as_constant(value)) return {known->bits, {}, value.dtype()};
  if (graph.op(value.id) == graph::Op::SizeValue &&
      graph.size_value(value.id).is_known_at_entry()) {
    return word(graph.size_value(value.id));
  }
  return {static_cast<int64_t>(hand(value, scope)),
          value.rank() == 0 ? Word::Place::HandedScalar : Word::Place::HandedVector, value.dtype()};
}

size_t Handover::hand(Value value, Scope scope, bool is_on_gpu) {
  // Of unspecified values, only scalars may be handed over.
  if (value.rank() > 0 && !has_surely_run(flow_, scope)) {
    graph::Graph& graph = flow_.graph();
    const Value exists = has_run(flow_, scope);
    Shape shape = shape_of(value), otherwise = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_known_at_entry()) continue;
      otherwise[axis] = 0;
      const Value size = cond(exists, as_value(graph, shape[axis]), as_value(graph, Size(0)));
      shape[axis] = as_size(size, shape[axis].hint(), 0);
    }
    value = cond(exists, value, constant(graph, {value.dtype(), 0}, otherwise), shape);
  }
  for (size_t position = 0; position < outputs.size(); ++position) {
    if (outputs[position].node == value.id && is_on_host[position] != is_on_gpu) return position;
  }
  outputs.push_back({.node = value.id, .is_handed = true});
  is_on_host.push_back(!is_on_gpu);
  return outputs.size() - 1;
}

}  // namespace dy2st::frameworks
