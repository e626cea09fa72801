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

class Heap {
 public:
  Heap(guards::Builder& guards, Framework& framework) : framework(framework), guards_(guards) {}

  Framework& framework;
  std::vector<Effect> effects;
  Step checkpoint = 0;  // The last step at which real frames could have taken over.
  bool met_tensor = false;
  int nesting = 0;
  size_t words_made = 0;  // In sequences and computed constants, all of which last to the end.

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
  Sym make_tuple(Syms items);
  Sym make_list(Syms items);
  Sym make_dict();

  // Questions. Each guards its answer.
  PyTypeObject* type_of(Sym object);
  bool is_a(Sym object, PyTypeObject* type) { return PyType_IsSubtype(type_of(object), type) != 0; }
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
  PyObject* constant_of(Sym object);  // Null unless it is a real constant, or a tuple of them.
  PyObject* number_or_text_of(Sym object);  // Also takes subclasses of int, float and str.
  Sym read(guards::Reader reader, Sym real, Sym other = nullptr);
  Sym result_of(PyObject* getter) { return constant(guards_.pin_call(getter).get()); }

  // The object that holds the state of `object`.
  Sym canonical(Sym object);
  // The same, for one that the trace is about to change.
  Sym for_writing(Sym object);

  Sym field(Sym object, size_t offset, Writer writer);
  void set_field(Sym object, size_t offset, Sym value);
  Sym instance_dict(Sym object, bool create);

  // Lists and tuples.
  size_t length(Sym sequence);
  Sym item(Sym sequence, size_t position);
  Syms items(Sym sequence);
  void append(Sym list, Sym item);
  void splice(Sym list, size_t begin, size_t end, const Syms& items);

  // Dicts.
  Key key_of(Sym object);
  Sym owner_of(PyObject* token) const;  // Null if it is not a key token.
  Sym dict_get(Sym dict, Sym key);
  Sym dict_get(Sym dict, PyObject* name) { return dict_get(dict, constant(name)); }
  void dict_set(Sym dict, Sym key, Sym value);  // A null value deletes a key that is there.
  Sym dict_pop(Sym dict, Sym key);
  size_t dict_length(Sym dict);
  const Table& whole_table(Sym dict);

  // What the end of a segment needs.
  guards::Source source_of(Sym real);
  std::deque<Object>& objects() { return objects_; }
  // Guards that no object that was written is, on a later run, also one of the others.
  void pin_distinctness();

 private:
  void check_dropped(PyObject* old_value);
  void note_store(Effect store, size_t& earlier);
  Sym known(PyObject* object);
  void pin_type(PyTypeObject* type);
  Sym original_item(Sym sequence, size_t position);
  Table& table_of(Sym dict);
  PyObject* peek_value(Sym dict, const Key& key);
  Sym original_value(Sym dict, const Key& key, Sym key_object);
  Syms original_keys(Sym dict);

  guards::Builder& guards_;
  std::deque<Object> objects_;
  Syms by_source_;
  std::unordered_map<PyObject*, Sym> known_, canonical_, token_owners_;
  Syms stateful_;  // The values of canonical_, in the order in which they were met.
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
