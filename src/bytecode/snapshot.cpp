#include "bytecode/snapshot.h"

#include "bytecode/actions.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

using Position = Recipe::Position;

// Eager closes a generator as soon as it is dropped, which runs the handlers around its `yield`.
// The trace does not know that moment, so they must do nothing but let GeneratorExit pass.
void drop_generators(Trace& t) {
  t.is_dropping_generators = true;
  for (size_t i = 0; i < t.objects().size(); ++i) {
    const Sym generator = &t.objects()[i];
    const Frame* const frame = generator->frame.get();
    if (frame == nullptr || frame->decoded->instructions[frame->current].handler.target < 0)
      continue;
    try {
      unless_raises(t, PyExc_GeneratorExit, [&] {
        return resume_generator(t, generator, nullptr,
                                to_exception(t, t.fixed(PyExc_GeneratorExit)));
      });
    } catch (const Refusal&) {
      throw Unbuildable{generator};
    } catch (const Raised&) {
      throw Unbuildable{generator};
    }
  }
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
  RecipeBuilder(Trace& trace, std::vector<TensorId>& escaping) : t(trace), escaping_(escaping) {}

  Recipe build(const Syms& results) && {
    for (const Sym tensor : t.imported_tensors()) place(tensor);  // To keep them alive.
    for (const Effect& effect : t.effects) {
      const Position result = add_step(effect.action, effect.operands, effect.number);
      if (effect.result != nullptr) positions_[effect.result] = result;
    }
    for (const Sym result : results) recipe_.results.push_back(place(result));
    while (!unfilled_.empty()) {
      const Sym object = unfilled_.back();
      unfilled_.pop_back();
      fill(object);
    }
    return std::move(recipe_);
  }

 private:
  Position place(Sym object) {
    if (object == nullptr) return Recipe::kNull;
    if (const auto found = positions_.find(object); found != positions_.end()) return found->second;
    const Nesting nesting(t);
    if (!object->real && !object->tensor && object->action == nullptr) throw Unbuildable{object};
    const Position position =
        object->action != nullptr ? add_step(object->action, object->parts) : recipe_.size++;
    if (object->real && object->is_fixed && object->is_constant) {
      recipe_.constants.emplace_back(position, object->real);
    } else if (object->real) {
      recipe_.captures.emplace_back(position, t.source_of(object));
    } else if (object->tensor) {
      recipe_.tensors.push_back(position);
      escaping_.push_back(*object->tensor);
    }
    if (!object->real && !object->is_sealed) unfilled_.push_back(object);
    return positions_[object] = position;
  }

  Position add_step(Action action, const Syms& operands, size_t number = 0) {
    Recipe::Step step{action, number};
    for (const Sym operand : operands) step.operands.push_back(place(operand));
    step.result = recipe_.size++;
    return recipe_.steps.emplace_back(std::move(step)).result;
  }

  void fill_with(Action action, Sym object, Syms contents) {
    if (contents.empty()) return;
    contents.insert(contents.begin(), object);
    add_step(action, contents);
  }

  void fill(Sym object) {
    if (t.is_a(object, &PyList_Type)) fill_with(actions::append, object, object->items);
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
      if (has_order && !keeps_its_order(object->members.get())) throw Unbuildable{object};
      fill_with(actions::add_all, object, members_of(t, object));
    }
    for (const auto& [offset, value] : object->fields) {
      add_step(actions::set_field, {object, value}, offset);
    }
    place(object->dict);
  }

  Trace& t;
  std::vector<TensorId>& escaping_;
  Recipe recipe_;
  std::unordered_map<Sym, Position> positions_;
  Syms unfilled_;
};

}  // namespace

Recipe make_recipe(Trace& t, const Syms& results, std::vector<TensorId>& escaping) {
  Recipe recipe = RecipeBuilder(t, escaping).build(results);
  drop_generators(t);
  return recipe;
}

}  // namespace dy2st::bytecode
