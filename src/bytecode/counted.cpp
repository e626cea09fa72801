// The iterators whose state is a position: of ranges, lists, tuples and arrays, and enumerate and
// zip of those. A loop over one can be rolled, and one can be built at an exit.
#include "bytecode/counted.h"

#include <opcode.h>

#include <algorithm>
#include <array>

#include "bytecode/actions.h"
#include "bytecode/numbers.h"
#include "frame_hook/iterators.h"

namespace dy2st::bytecode {
namespace {

using actions::Operands;

// A position that no loop lives to reach. An exhausted iterator stays there if its list grows.
constexpr int64_t kEnd = int64_t{1} << 60;
constexpr int64_t kMostBound = int64_t{1} << 40;  // Of a range that is not a constant.

Sym position_in(Trace& t, Sym iterator) { return t.field(iterator, kPosition, Writer::Anyone); }

bool is_over_a_list(Sym iterator) {
  return iterator->type == &PyListIter_Type || iterator->type == &PyListRevIter_Type;
}

// A late position gets its symbol only here, where its bounds are known.
Size step_on(Trace& t, Sym iterator, Size limit) {
  const Sym position = position_in(t, iterator);
  const Size at =
      position->value ? as_size(*position->value, 1, 0, limit - 1) : *size_of(t, position);
  t.set_field(iterator, kPosition, number(t, at + 1));
  return at;
}

// The action is given the position after `parts`.
Sym make_counted(Trace& t, PyTypeObject* type, Action action, Syms parts,
                 const std::function<Size(Sym position)>& limit,
                 const std::function<Sym(Size position)>& item) {
  const Sym iterator = t.make_deferred(type, action, std::move(parts));
  iterator->fields = {{kPosition, t.integer(0)}};
  const auto has_next = [&t, iterator, limit] {
    const Sym position = position_in(t, iterator);
    if (position->value) return number(t, *position->value < as_value(t.graph, limit(position)));
    return truth_of(t, *size_of(t, position) < limit(position));
  };
  const auto take = [&t, iterator, limit, item] {
    return item(step_on(t, iterator, limit(position_in(t, iterator))));
  };
  const auto left = [&t, iterator, limit] {
    const Sym position = position_in(t, iterator);
    return position->value ? std::nullopt : std::optional(limit(position) - *size_of(t, position));
  };
  iterator->counted = std::make_unique<Counted>(has_next, take, left, Syms{iterator});
  iterator->next = [&t, iterator] {
    if (truth(t, iterator->counted->has_next())) return iterator->counted->take();
    if (is_over_a_list(iterator)) t.set_field(iterator, kPosition, t.integer(kEnd));
    return Sym{};
  };
  return iterator;
}

int64_t integer(PyObject* object) { return PyLong_AsLongLong(object); }

// start + step * count, as a Python int.
Ref moved(PyObject* start, PyObject* step, PyObject* count) {
  return Ref::checked(PyNumber_Add(start, Ref::checked(PyNumber_Multiply(step, count)).get()));
}

Ref build_range_iterator(Operands operands, size_t) {
  PyObject *const start = operands[0], *const step = operands[1];
  const Ref next = moved(start, step, operands[3]), stop = moved(start, step, operands[2]);
  const std::array arguments{as_object(&PyRange_Type), next.get(), stop.get(), step};
  return Ref::checked(PyObject_GetIter(actions::call(arguments, 0).get()));
}

Ref build_count(Operands operands, size_t) {
  const Ref next = moved(operands[1], operands[2], operands[3]);
  return actions::call(std::array{operands[0], next.get(), operands[2]}, 0);
}

Ref build_forward(Operands operands, size_t) {
  Ref iterator =
      Ref::checked((PyList_Check(operands[0]) ? PyList_Type : PyTuple_Type).tp_iter(operands[0]));
  frame_hook::set_next_index(iterator.get(), integer(operands[1]));
  return iterator;
}

Ref build_over_array(Operands operands, size_t) {
  Ref iterator = Ref::checked(PySeqIter_New(operands[0]));
  frame_hook::set_next_index(iterator.get(), integer(operands[1]));
  return iterator;
}

Ref build_backward(Operands operands, size_t) {
  Ref iterator = Ref::checked(PyObject_CallOneArg(operands[0], operands[1]));
  frame_hook::set_next_index(
      iterator.get(), std::max<int64_t>(integer(operands[2]) - 1 - integer(operands[3]), -1));
  return iterator;
}

Ref build_enumerate(Operands operands, size_t) {
  const Ref count = Ref::checked(PyNumber_Add(operands[1], operands[2]));
  return actions::call(std::array{as_object(&PyEnum_Type), operands[0], count.get()}, 0);
}

Ref give_position(Operands operands, size_t) { return Ref::borrow(operands[0]); }

Ref skip_items(Operands operands, size_t) {
  frame_hook::skip_in_range(operands[0], integer(operands[1]));
  return {};
}

Ref move_index(Operands operands, size_t) {
  frame_hook::set_next_index(
      operands[0],
      integer(frame_hook::peek_count(operands[0], nullptr).get()) + integer(operands[1]));
  return {};
}

Sym iterate_rows(Trace& t, Sym array, Size first) {
  const Size count = max(position_of(t, length_of(t, array)) - first, 0);
  return make_counted(
      t, &PySeqIter_Type, build_over_array, {array}, [count](Sym) { return count; },
      [&t, array, first](Size position) {
        return get_item(t, array, number(t, first + position));
      });
}

Syms sources_of(Trace& t, Sym real) {
  if (real->type == &PyEnum_Type)
    return {t.field(real, frame_hook::kIteratorOfEnumerate, Writer::Nobody)};
  return t.items(t.field(real, frame_hook::kIteratorsOfZip, Writer::Nobody));
}

// Whether a real iterator is over a range or an array, or is an enumerate or a zip of those.
bool can_be_counted(Trace& t, Sym real) {
  const Nesting nesting(t);
  PyTypeObject* const type = t.type_of(real);
  if (type == &PySeqIter_Type) {
    const Sym sequence = t.field(real, frame_hook::kSequenceOfIterator, Writer::Others);
    return sequence != nullptr && is_plain_array(t, sequence);
  }
  if (type == &PyZip_Type && t.read(frame_hook::if_zip_is_plain, real) == nullptr) return false;
  if (type != &PyEnum_Type && type != &PyZip_Type) return type == &PyRangeIter_Type;
  return std::ranges::all_of(sources_of(t, real),
                             [&](Sym source) { return can_be_counted(t, source); });
}

// Within those bounds, no arithmetic on a range can overflow.
std::optional<Size> bound_of(Trace& t, Sym integer) {
  const std::optional<Size> size = size_of(t, integer);
  const int64_t most = size && size->is_constant() ? kEnd : kMostBound;
  return size && expect(*size <= most) && expect(*size >= -most) ? size : std::nullopt;
}

}  // namespace

std::optional<Range> range_of(Trace& t, Sym range) {
  Syms parts(range->parts.begin() + !range->real, range->parts.end());
  if (range->real) {
    const Ref real = Ref::borrow(t.constant_of(range));
    parts = {t.constant(real.attr("start").get()), t.constant(real.attr("stop").get()),
             t.constant(real.attr("step").get())};
  }
  const auto start = bound_of(t, parts[0]), stop = bound_of(t, parts[1]),
             step = bound_of(t, parts[2]);
  if (!start || !stop || !step) return std::nullopt;
  const Size stride = *step;
  const Size span = expect(stride > 0) ? *stop - *start + stride - 1 : *stop - *start + stride + 1;
  return Range{*start, max(span / stride, 0), stride};
}

Sym iterate_range(Trace& t, const Range& range) {
  return make_counted(
      t, &PyRangeIter_Type, build_range_iterator,
      {number(t, range.start), number(t, range.step), number(t, range.count)},
      [range](Sym) { return range.count; },
      [&t, range](Size position) { return number(t, range.start + position * range.step); });
}

Sym count_from(Trace& t, PyTypeObject* type, Sym start, Sym step) {
  return make_counted(
      t, type, build_count, {t.fixed(type), start, step}, [](Sym) { return kEnd; },
      [&t, start, step](Size position) {
        return binary(t, NB_ADD, start, binary(t, NB_MULTIPLY, number(t, position), step));
      });
}

Sym iterate_sequence(Trace& t, Sym sequence) {
  const Sym iterator = make_counted(
      t, t.is_a(sequence, &PyList_Type) ? &PyListIter_Type : &PyTupleIter_Type, build_forward,
      {sequence}, [&t, sequence](Sym) { return t.count(sequence); },
      [&t, sequence](Size position) { return t.item_at(sequence, position); });
  iterator->counted->sequences = {sequence};
  return iterator;
}

bool is_plain_array(Trace& t, Sym object) {
  return t.family_of(object) == Family::Array &&
         PyType_HasFeature(object->type, Py_TPFLAGS_IMMUTABLETYPE) != 0;
}

Sym iterate_array(Trace& t, Sym array) { return iterate_rows(t, array, 0); }

Sym iterate_backwards(Trace& t, Sym sequence, PyObject* maker) {
  const Size count = t.count(sequence);
  // It ends early if the list has shrunk to below its position.
  const auto limit = [&t, sequence, count](Sym position) -> Size {
    if (identical(t.count(sequence), count)) return count;
    return count.pin() - index_of(t, position) <= t.count(sequence).pin() ? count : 0;
  };
  return make_counted(
      t, t.is_a(sequence, &PyList_Type) ? &PyListRevIter_Type : &PyReversed_Type, build_backward,
      {t.fixed(maker), sequence, number(t, count)}, limit,
      [&t, sequence, count](Size position) { return t.item_at(sequence, count - 1 - position); });
}

Sym enumerate(Trace& t, Sym source, Sym start) {
  const Sym iterator = t.make_deferred(
      &PyEnum_Type, is_plain_iterator(source) ? build_enumerate : nullptr, {source, start});
  iterator->fields = {{kPosition, t.integer(0)}};
  const auto numbered = [&t, iterator, start](Sym item) {
    if (item == nullptr) return item;
    return t.make_tuple({binary(t, NB_ADD, start, number(t, step_on(t, iterator, kEnd))), item});
  };
  iterator->next = [&t, source, numbered] { return numbered(next_item(t, source)); };
  if (const Counted* inner = source->counted.get(); inner != nullptr && !source->real) {
    iterator->counted = std::make_unique<Counted>(*inner);
    iterator->counted->take = [inner, numbered] { return numbered(inner->take()); };
    iterator->counted->counters.push_back(iterator);
  }
  return iterator;
}

void count_together(Trace& t, Sym zip, const Syms& sources) {
  if (sources.empty() || std::ranges::any_of(sources, [](Sym s) { return !s->counted; })) return;
  zip->counted = std::make_unique<Counted>();
  zip->counted->has_next = [&t, sources] {
    Sym all = t.boolean(true);
    for (const Sym source : sources) {
      if (is_late(all) || truth(t, all)) all = binary(t, NB_AND, all, source->counted->has_next());
    }
    return all;
  };
  zip->counted->take = [&t, sources] {
    Syms items;
    for (const Sym source : sources) items.push_back(source->counted->take());
    return t.make_tuple(std::move(items));
  };
  zip->counted->left = [sources] {
    std::optional<Size> least = kEnd;
    for (const Sym source : sources) {
      const std::optional<Size> left = source->counted->left();
      least = least && left ? std::optional(min(*least, *left)) : std::nullopt;
    }
    return least;
  };
  for (const Sym source : sources) {
    std::ranges::copy(source->counted->counters, std::back_inserter(zip->counted->counters));
    std::ranges::copy(source->counted->sequences, std::back_inserter(zip->counted->sequences));
  }
}

void mark_exhausted(Trace& t, const Counted& counted, Value condition) {
  for (const Sym counter : counted.counters) {
    if (!is_over_a_list(counter)) continue;
    const Value position = value_of(t, position_in(t, counter));
    t.set_field(counter, kPosition,
                number(t, cond(condition, constant_like(position, kEnd), position)));
  }
}

namespace {

// An iterator that goes on from where a real one stands when the segment starts. That is read on
// each run, so that one segment serves every trip. Its effects, which move the real one, are added.
Sym stand_in_for(Trace& t, Sym real, std::vector<Effect>& effects) {
  real = t.canonical(real);
  if (real->is_written) return nullptr;
  const auto varying = [&](guards::Reader reader) {
    const Sym value = t.read(reader, real);
    if (value != nullptr) value->is_varying = true;
    const std::optional<Size> size = value != nullptr ? size_of(t, value) : std::nullopt;
    return size && !size->is_constant() ? size : std::nullopt;
  };
  const auto moving = [&](Sym stand_in, Action move) {
    stand_in->action = give_position;
    stand_in->parts.clear();
    stand_in->serial = 0;
    effects.push_back({move, {real, stand_in}});
    return stand_in;
  };
  if (real->type == &PyRangeIter_Type) {
    const std::optional<Size> start = varying(frame_hook::peek_range);
    const std::optional<Size> count =
        start ? varying(frame_hook::items_left_in_range) : std::nullopt;
    const std::optional<Size> step =
        count ? bound_of(t, t.read(frame_hook::step_of_range, real)) : std::nullopt;
    const bool is_small = step && step->hint() >= -kMostBound && step->hint() <= kMostBound;
    return is_small ? moving(iterate_range(t, {*start, *count, *step}), skip_items) : nullptr;
  }
  const std::optional<Size> index =
      real->type != &PyZip_Type ? varying(frame_hook::peek_count) : Size(0);
  if (!index) return nullptr;
  if (real->type == &PySeqIter_Type) {
    if (!(*index >= 0)) return nullptr;
    return moving(
        iterate_rows(t, t.field(real, frame_hook::kSequenceOfIterator, Writer::Others), *index),
        move_index);
  }
  Syms sources = sources_of(t, real);
  for (Sym& source : sources) {
    source = stand_in_for(t, source, effects);
    if (source == nullptr) return nullptr;
  }
  if (real->type == &PyEnum_Type)
    return moving(enumerate(t, sources[0], number(t, *index)), move_index);
  const Sym zip = t.make(&PyZip_Type);
  count_together(t, zip, sources);
  return zip->counted ? zip : nullptr;
}

}  // namespace

const Counted* counted_part(Trace& t, Sym iterator) {
  if (!iterator->real || !can_be_counted(t, iterator)) return iterator->counted.get();
  iterator = t.canonical(iterator);
  std::vector<Effect> effects;
  const Sym stand_in = iterator->counted ? nullptr : stand_in_for(t, iterator, effects);
  if (stand_in == nullptr) return iterator->counted.get();
  for (const Effect& effect : effects) {
    // Whoever else holds one of its sources takes items from the same stand-in.
    t.for_writing(effect.operands[0])->counted =
        std::make_unique<Counted>(*effect.operands[1]->counted);
    t.effects.push_back(effect);
  }
  t.for_writing(iterator)->counted = std::make_unique<Counted>(*stand_in->counted);
  return iterator->counted.get();
}

}  // namespace dy2st::bytecode
