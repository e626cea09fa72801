// The heap in branches and loops. All paths share one heap, so the first write in a scope to a
// place that is older notes what it held. Whoever closes the scope merges the two values.
#include <algorithm>

#include "bytecode/heap.h"

namespace dy2st::bytecode {

bool Place::operator==(const Place& other) const {
  return object == other.object && kind == other.kind && offset == other.offset &&
         (kind != Kind::Entry || key == other.key);
}

void Heap::open_scope(bool is_loop) {
  scopes_.push_back({next_serial(), loop_depth() + is_loop, is_loop});
}

std::vector<Change> Heap::close_scope() {
  for (const Change& change : changes()) store(change.place, change.before);
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Sym iterator : scope.advanced) iterator->is_lost = true;
  return std::move(scope.changes);
}

bool Heap::has_changed_in_a_scope(Sym object) const {
  return std::ranges::any_of(scopes_, [&](const Scope& scope) {
    return std::ranges::count(scope.changes, object,
                              [](const Change& c) { return c.place.object; });
  });
}

Sym Heap::load(const Place& place) {
  switch (place.kind) {
    case Place::Kind::Field: return field(place.object, place.offset, Writer::Anyone);
    case Place::Kind::Entry: return dict_get(place.object, place.key_object);
    default:
      const Sym copy = make_list(place.object->items);
      copy->series = place.object->series;
      return copy;
  }
}

void Heap::store(const Place& place, Sym value) {
  switch (place.kind) {
    case Place::Kind::Field: return set_field(place.object, place.offset, value);
    case Place::Kind::Entry: return dict_set(place.object, place.key_object, value);
    default:
      list_for_writing(place.object);
      place.object->items = value->items;
      place.object->series = value->series;
  }
}

void Heap::before_write(const Place& place, Sym value) {
  if (!is_outside_scope(place.object)) return;
  const bool may_be_empty =
      place.kind == Place::Kind::Contents || place.object->type == &PyCell_Type;
  const char* const problem = "adding or removing a key or an attribute";
  if (value == nullptr && !may_be_empty) refuse_in_scope(problem);
  Scope& scope = scopes_.back();
  const size_t hash = guards::mix(reinterpret_cast<uintptr_t>(place.object), place.offset);
  for (auto [at, end] = scope.positions.equal_range(hash); at != end; ++at) {
    if (scope.changes[at->second].place == place) return;
  }
  const Sym before = load(place);
  if (before == nullptr && !may_be_empty) refuse_in_scope(problem);
  scope.positions.emplace(hash, scope.changes.size());
  scope.changes.push_back({place, before, checkpoint});
}

void Heap::refuse_in_scope(const std::string& what) const {
  refuse(what + (scopes_.back().is_loop ? ", in a compiled loop" : ", in a compiled branch"),
         Reason::ValueExit);
}

void Heap::before_other_write(Sym object) const {
  if (is_outside_scope(object)) refuse_in_scope(std::string("changing a ") + object->type->tp_name);
}

void Heap::before_advancing(Sym iterator) {
  const std::string what = "the next item of a ";
  if (iterator->is_lost) refuse(what + iterator->type->tp_name + " that a branch has advanced");
  if (!is_outside_scope(iterator)) return;
  for (const Scope& scope : scopes_) {
    if (scope.is_loop && iterator->serial < scope.first_serial) {
      refuse_in_scope(what + iterator->type->tp_name);
    }
  }
  scopes_.back().advanced.push_back(iterator);
}

void Heap::add_effect(Effect effect) {
  if (ahead) refuse("a backward that has side effects");
  if (!scopes_.empty()) refuse_in_scope("an effect that cannot be undone");
  effects.push_back(std::move(effect));
}

}  // namespace dy2st::bytecode
