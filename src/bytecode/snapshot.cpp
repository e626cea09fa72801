#include "bytecode/snapshot.h"

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/numbers.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

using Position = Recipe::Position;

Unbuildable unbuildable(Sym object) {
  return {object->type, object->born, object->next != nullptr};
}

// Besides those that CPython has put around every generator since 3.12.
bool has_handler(Sym generator) {
  const Frame* const frame = generator->frame.get();
  return frame != nullptr && frame->decoded->instructions[frame->current].handler.target >= 0 &&
         frame->decoded->has_except_blocks();
}

// The order in which a set iterates depends on its history, which adding its members loses.
bool keeps_its_order(PyObject* set) {
  const Ref order = Ref::checked(PySequence_List(set));
  const Ref rebuilt = Ref::checked(PySet_New(order.get()));
  const auto *old = reinterpret_cast<PySetObject*>(set),
             *copy = reinterpret_cast<PySetObject*>(rebuilt.get());
  return old->fill == copy->fill && old->mask == copy->mask &&
         PyObject_RichCompareBool(Ref::checked(PySequence_List(rebuilt.get())).get(), order.get(),
                                  Py_EQ) > 0;
}

// Objects are allocated first and filled in last, so that they may refer to each other.
class RecipeBuilder {
 public:
  RecipeBuilder(Trace& trace, Escaping& escaping) : t(trace), escaping_(escaping) {}

  Recipe build(const Syms& results) && {
    add_effects(t.effects);
    add_effects(noted_settings(t));
    for (const Sym list : t.written_lists) {
      if (list->has_all_items) add_step(actions::clear, {list});
      fill_list(list);
    }
    for (const Sym result : results) recipe_.results.push_back(place(result));
    while (!unfilled_.empty()) {
      const Sym object = unfilled_.back();
      unfilled_.pop_back();
      fill(object);
    }
    recipe_.outputs.insert(recipe_.outputs.end(), numbers_.begin(), numbers_.end());
    return std::move(recipe_);
  }

 private:
  void add_effects(const std::vector<Effect>& effects) {
    for (const Effect& effect : effects) {
      const Position result = add_step(effect.action, effect.operands, effect.number);
      if (effect.result != nullptr) positions_[effect.result] = result;
    }
  }

  Position place(Sym object) {
    if (object == nullptr) return Recipe::kNull;
    if (const auto found = positions_.find(object); found != positions_.end()) return found->second;
    const Nesting nesting(t);
    const Position position = object->real ? place_real(object) : place_made(object);
    return positions_[object] = position;
  }

  Position place_real(Sym object) {
    if (object->is_fixed && object->is_constant) {
      return recipe_.constants.emplace_back(recipe_.size++, object->real).first;
    }
    return recipe_.captures.emplace_back(recipe_.size++, t.source_of(object)).first;
  }

  Position place_made(Sym object) {
    if (is_choice(object)) {
      return add_step(actions::choose, object->alternatives, 0, {place(*object->value)});
    }
    if (object->size && object->size->is_known_at_entry()) {
      return recipe_.sizes.emplace_back(recipe_.size++, t.guards.sizes.compute(*object->size))
          .first;
    }
    // A number that follows from sizes gets Python's own bits, unless Python might not compute it.
    if (is_late(object) && object->type != &PyComplex_Type &&
        (object->action == nullptr || object->born.is_conditional))
      return place(value_of(t, object));
    if (object->action == actions::tuple_of_series) {
      return add_step(object->action, {}, 0, {place(*object->series)});
    }
    if ((!object->tensor && object->action == nullptr) ||
        (object->next && t.stops.is_over_budget)) {
      throw unbuildable(object);
    }
    if (!object->is_sealed) unfilled_.push_back(object);
    if (object->tensor) return place(*object->tensor);
    Syms operands = object->parts;
    if (object->next && !object->fields.empty()) operands.push_back(object->fields[0].second);
    return add_step(object->action, operands);
  }

  Position place(TensorId tensor) {
    const auto [found, is_new] = tensors_.try_emplace(tensor, recipe_.size);
    if (is_new) {
      escaping_.tensors.push_back(tensor);
      recipe_.outputs.push_back(recipe_.size++);
    }
    return found->second;
  }

  Position place(Value number) {
    escaping_.numbers.push_back(number);
    return numbers_.emplace_back(recipe_.size++);
  }

  Position place(const Series& series) {
    std::vector<Position> lists;
    for (const Column& column : series.columns) {
      lists.push_back(column.tensors ? place(*column.tensors) : place(t.numbers_anywhere(column)));
    }
    return series.has_tuples ? add_step(actions::zip_lists, {}, 0, std::move(lists)) : lists[0];
  }

  // The step's operands are `first` and then those.
  Position add_step(Action action, const Syms& operands, size_t number = 0,
                    std::vector<Position> first = {}) {
    Recipe::Step step{action, number, std::move(first)};
    for (const Sym operand : operands) step.operands.push_back(place(operand));
    step.result = recipe_.size++;
    step.takes_nulls = action == actions::choose || action == actions::set_field;
    return recipe_.steps.emplace_back(std::move(step)).result;
  }

  void fill_list(Sym list) {
    fill_with(actions::append, list, list->items);
    if (list->series) add_step(actions::extend, {}, 0, {place(list), place(*list->series)});
  }

  void fill_with(Action action, Sym object, Syms contents) {
    if (contents.empty()) return;
    contents.insert(contents.begin(), object);
    add_step(action, contents);
  }

  void fill(Sym object) {
    if (t.is_a(object, &PyList_Type)) fill_list(object);
    if (object->table) {
      Syms contents;
      for (const Table::Entry& entry : object->table->entries) {
        if (entry.value != nullptr)
          contents.insert(contents.end(), {entry.key_object, entry.value});
      }
      fill_with(actions::set_items, object, std::move(contents));
    }
    if (object->members) {
      const bool has_order =
          t.is_deeply_constant(Ref::checked(PySequence_Tuple(object->members.get())).get());
      if (has_order && !keeps_its_order(object->members.get())) throw unbuildable(object);
      fill_with(actions::add_all, object, members_of(t, object));
    }
    for (const auto& [offset, value] : object->fields) {
      add_step(actions::to_set(offset), {object, value}, offset);
    }
    place(object->dict);
  }

  Trace& t;
  Escaping& escaping_;
  Recipe recipe_;
  std::vector<Position> numbers_;
  std::unordered_map<TensorId, Position> tensors_;
  std::unordered_map<Sym, Position> positions_;
  Syms unfilled_;
};

}  // namespace

Recipe make_recipe(Trace& t, const Syms& results, Escaping& escaping) {
  return RecipeBuilder(t, escaping).build(results);
}

void drop_generators(Trace& t) {
  t.is_dropping_generators = true;
  for (size_t i = 0; i < t.generators.size(); ++i) {
    const Sym generator = t.generators[i];
    if (!has_handler(generator)) continue;
    try {
      unless_raises(t, PyExc_GeneratorExit, [&] {
        return resume_generator(t, generator, nullptr,
                                to_exception(t, t.fixed(PyExc_GeneratorExit)));
      });
    } catch (const Refusal&) {
      throw unbuildable(generator);
    } catch (const Raised&) {
      throw unbuildable(generator);
    }
  }
}

void forbid_cleanups(Trace& t) {
  for (const Sym generator : t.generators) {
    if (has_handler(generator)) throw unbuildable(generator);
  }
}

Syms suspend(const Trace& t, Exit& exit) {
  Syms slots;
  exit.frames.clear();
  for (const Frame& frame : t.frames) {
    const size_t first = slots.size();
    slots.insert(slots.end(), {frame.function, frame.code_object});
    slots.insert(slots.end(), frame.locals.begin(), frame.locals.end());
    slots.insert(slots.end(), frame.stack.begin(), frame.stack.end());
    exit.instruction = frame.decoded->instructions[frame.current];
    const int next = &frame == &t.frames.back() ? exit.instruction.start : exit.instruction.end;
    exit.frames.push_back({exit.instruction.offset, next, slots.size() - first});
  }
  exit.can_resume = t.checkpoint.step > 0 && !exit.instruction.is_second &&
                    exit.refusal.reason <= Reason::ValueExit;
  exit.has_fixed_slots = std::ranges::none_of(slots, is_choice);
  return slots;
}

std::vector<Location> locate(const Trace& t) {
  std::vector<Location> stack;
  for (const Frame& frame : t.frames) {
    const int offset = frame.decoded->instructions[frame.current].offset;
    stack.push_back({text_of(frame.code->co_filename), text_of(frame.code->co_qualname),
                     PyCode_Addr2Line(frame.code, 2 * offset)});
  }
  return stack;
}

}  // namespace dy2st::bytecode
