// The one door to Python's state. Every read adds its guard, and every write is only noted.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "bytecode/limits.h"
#include "bytecode/object.h"
#include "frame_hook/internals.h"
#include "guards/builder.h"

namespace dy2st::bytecode {

[[noreturn]] inline void refuse(std::string cause, Reason reason = Reason::Break) {
  throw Refusal{reason, std::move(cause)};
}

inline void check_guardable(Py_ssize_t size) {
  if (size > kMaxGuardedWhole) refuse("this use of a large container");
}

inline PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }

// Whether a finalizer or a weak reference would tell when the object is freed.
bool has_observable_end(const Framework& framework, PyObject* object);

// A noted write.
struct Effect {
  Action action;
  Syms operands;
  size_t number = 0;
  Sym result = nullptr;
};

// Who may change a field of a C struct.
enum class Writer {
  Nobody,
  Others,  // But never a trace.
  Anyone,
};

// Somewhere that a value is kept.
struct Place {
  enum class Kind { Field, Entry, Contents };  // A list's contents are held in a copy of it.

  bool operator==(const Place& other) const;

  Kind kind;
  Sym object;
  size_t offset = 0;  // Of a Field. For an Entry, its key's hash.
  Key key{};
  Sym key_object = nullptr;
};

// The first write to a place in a branch or a loop.
struct Change {
  Place place;
  Sym before;
  Checkpoint at;
};

class Heap {
 public:
  Heap(guards::Builder& guards, Framework& framework) : guards(guards), framework(framework) {}

  guards::Builder& guards;
  Framework& framework;
  std::vector<Effect> effects;
  Syms written_lists;              // The real ones. Their effects follow from how they end up.
  Checkpoint checkpoint;           // The last one.
  bool prefers_unrolling = false;  // A loop is being rolled that need not be.
  bool met_tensor = false;
  int nesting = 0;
  size_t words_made = 0;  // In sequences and computed constants, all of which last to the end.

  // Set while code is recorded that eager would run later. It may change nothing that is there, and
  // may read no data from before `own_serial`, since that could change in the meantime.
  struct Ahead {
    size_t own_serial, first_serial;
  };
  std::optional<Ahead> ahead;

  // Values.
  Sym from(guards::Source source);  // Null for Source::None.
  Sym root(size_t slot) { return from(static_cast<guards::Source>(slot)); }
  Sym constant(PyObject* immutable);
  Sym fixed(PyObject* object);  // One that the guards so far prove to be alive.
  Sym fixed(PyTypeObject* type) { return fixed(as_object(type)); }
  Sym none() { return constant(Py_None); }
  Sym not_implemented() { return constant(Py_NotImplemented); }
  Sym boolean(bool value) { return constant(value ? Py_True : Py_False); }
  Sym integer(Py_ssize_t value) { return constant(Ref::checked(PyLong_FromSsize_t(value)).get()); }
  Sym make(PyTypeObject* type, Action action = nullptr, Syms parts = {});
  // One that is built from its parts alone. If it is immutable, `constant_of` can build it at once.
  Sym make_deferred(PyTypeObject* type, Action action, Syms parts);
  Sym assumed(bool answer);  // A constant that rests on something that varies.
  Sym make_tuple(Syms items);
  Sym make_tuple(const Series& series);
  Sym make_tuple_of(PyTypeObject* plain_or_named, Syms items);
  Sym make_struct(PyTypeObject* type, Syms items);  // A struct sequence or a shape.
  Sym make_list(Syms items);
  Sym make_dict();

  // Questions. Each guards its answer.
  PyTypeObject* type_of(Sym object);
  bool is_a(Sym object, PyTypeObject* type) { return PyType_IsSubtype(type_of(object), type) != 0; }
  Family family_of(Sym object) { return framework.family_of(type_of(object)); }
  bool is_tensor(Sym object) { return framework.is_tensor_type(type_of(object)); }
  PyTypeObject* as_class(Sym object);  // Null if it is no class.
  Sym lookup(PyTypeObject* type, PyObject* name);
  Sym lookup_after(PyTypeObject* type, PyTypeObject* last_skipped, PyObject* name);
  bool same(Sym a, Sym b);
  bool is_none(Sym object) { return same(object, none()); }
  PyObject* identity_of(Sym real);
  PyObject* address_of(Sym real);  // Holds no reference, so the answer serves as a number only.
  bool is_constant_type(PyTypeObject* type) const;
  bool is_deeply_constant(PyObject* object) const;
  // Null unless it is immutable, or a real tuple of such. An open value is held to what it is now,
  // and a late one throws graph::Undecided.
  PyObject* constant_of(Sym object);
  bool is_open(Sym object);                 // Immutable, but better not taken for a constant.
  PyObject* number_or_text_of(Sym object);  // Also takes subclasses of int, float and str.
  Sym read(guards::Reader reader, Sym real, Sym other = nullptr);
  Sym result_of(PyObject* getter) { return constant(guards.pin_call(getter).get()); }

  // The object that holds the state of `object`.
  Sym canonical(Sym object);
  // The same, for one that the trace is about to change.
  Sym for_writing(Sym object);

  Sym field(Sym object, size_t offset, Writer writer);
  void set_field(Sym object, size_t offset, Sym value);
  Sym instance_dict(Sym object, bool create);

  // Lists and tuples.
  Size count(Sym sequence);
  Size open_count(
      Sym sequence);  // The same, but a real list whose length varies is not held to it.
  size_t length(Sym sequence) { return count(sequence).pin(); }
  Sym item(Sym sequence, size_t position);
  Sym item_at(Sym sequence, Size position);
  Syms items(Sym sequence);
  bool has_series(Sym sequence) { return holder_of(sequence)->series.has_value(); }
  std::optional<Series> whole_series(Sym sequence);
  void append(Sym list, Sym item);
  bool extend(Sym list, const Series& more);  // False if the items are not alike.
  void splice(Sym list, size_t begin, size_t end, const Syms& items);
  void replace_contents(Sym list, const Series& series);

  // Series, which are the graph's. The last two give nothing if the items are not alike.
  virtual Size count_of(const Series& series) = 0;
  virtual Sym item_of(const Series& series, Size position) = 0;
  virtual std::optional<Series> series_of(const Syms& items) = 0;
  virtual std::optional<Series> joined(const Series& series, const Series& more) = 0;

  // Dicts.
  Key key_of(Sym object);
  // Null if it is not a key token. One comes out of a set in an order that follows from the
  // addresses of all keys, so from here on those are guarded.
  Sym owner_of(PyObject* token);
  Sym dict_get(Sym dict, Sym key);
  Sym dict_get(Sym dict, PyObject* name) { return dict_get(dict, constant(name)); }
  void dict_set(Sym dict, Sym key, Sym value);  // A null value deletes a key that is there.
  Sym dict_pop(Sym dict, Sym key);
  size_t dict_length(Sym dict);
  const Table& whole_table(Sym dict);

  // Scopes, one for each of the graph's. Closing one puts back what it changed.
  void open_scope(bool is_loop);
  std::vector<Change> close_scope();
  const std::vector<Change>& changes() const { return scopes_.back().changes; }
  size_t scope_depth() const { return scopes_.size(); }
  size_t loop_depth() const { return scopes_.empty() ? 0 : scopes_.back().loop_depth; }
  size_t next_serial() const { return objects_.size() + 1; }
  bool is_outside_scope(Sym object) const {
    return !scopes_.empty() && object->serial < scopes_.back().first_serial;
  }
  Sym load(const Place& place);
  void store(const Place& place, Sym value);
  // These are for state that is in no Place, and so cannot be merged or undone.
  void before_other_write(Sym object) const;
  void before_advancing(Sym iterator);
  void add_effect(Effect effect);
  [[noreturn]] void refuse_in_scope(const std::string& what) const;

  // What the end of a segment needs.
  bool rests_on_its_reads() const;
  guards::Source source_of(Sym real);
  // Guards that no object that was written is, on a later run, also one of the others.
  void pin_distinctness();

 protected:
  ~Heap() = default;

 private:
  struct Scope {
    size_t first_serial, loop_depth;
    bool is_loop;
    std::vector<Change> changes;
    std::unordered_multimap<size_t, size_t> positions;  // Of those, by a hash of the place.
    Syms advanced;                                      // Older iterators.
  };

  virtual bool may_be_one_tensor(Sym a, Sym b) = 0;
  void before_write(const Place& place, Sym value);
  bool has_changed_in_a_scope(Sym object) const;
  Ref forced(Sym object);
  Sym unless_it_may_change(Sym holder, Sym value);
  void check_dropped(PyObject* old_value);
  void note_store(Effect store, size_t& earlier);
  Sym known(PyObject* object);
  void pin_type(PyTypeObject* type);
  Sym holder_of(Sym sequence);
  size_t original_length(Sym sequence);
  Size open_original_length(Sym sequence);
  Size own_count(Sym sequence);
  Sym original_item(Sym sequence, size_t position);
  Sym list_for_writing(Sym list);
  void spell_out(Sym list);
  void read_whole(Sym list);
  Table& table_of(Sym dict);
  PyObject* peek_value(Sym dict, const Key& key);
  Sym original_value(Sym dict, const Key& key, Sym key_object);
  Syms original_keys(Sym dict);

  std::vector<Scope> scopes_;
  std::deque<Object> objects_;
  Syms by_source_;
  std::unordered_map<PyObject*, Sym> known_, canonical_, token_owners_;
  Syms unplaced_keys_;  // The real ones whose addresses are not guarded yet.
  Syms stateful_;       // The values of canonical_, in the order in which they were met.
  std::unordered_set<PyTypeObject*> pinned_types_;
  std::map<std::pair<Sym, size_t>, size_t> field_stores_;  // As Table::Store::effect.
};

// Held by whatever can recurse as deep as the program's data or calls do, to bound the C stack.
class Nesting {
 public:
  explicit Nesting(Heap& heap) : heap_(heap) {
    if (heap.nesting >= kMaxRecursion) refuse("calls or objects are nested too deeply");
    ++heap.nesting;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --heap_.nesting; }

 private:
  Heap& heap_;
};

}  // namespace dy2st::bytecode
