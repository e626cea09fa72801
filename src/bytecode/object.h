// The recorder's symbolic values.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "bytecode/code.h"
#include "bytecode/framework.h"
#include "bytecode/recipe.h"

namespace dy2st::bytecode {

using graph::Size;
using graph::Value;

struct Object;
using Sym = Object*;  // Null stands for an unbound variable, an empty cell or a missing value.
using Syms = std::vector<Sym>;

// Counts the instructions that a recording has executed. Zero is before the first.
using Step = uint32_t;

// A moment at which real frames could have taken over.
struct Checkpoint {
  Step step = 0;
  size_t location = 0;          // A hash of the stack of calls and of the loops around it.
  bool is_conditional = false;  // It lies in a branch or a loop of the graph.
};

// Stands for a dict key or a set member: a constant stands for itself, and an object that is
// compared by identity has a token of its own.
struct Key {
  bool operator==(const Key& other) const;

  Ref token;
  Py_hash_t hash;
  bool is_constant;
};

// What is known of a dict.
struct Table {
  struct Entry {
    Key key;
    Sym key_object;
    Sym value;  // Null if the key is missing.
  };

  struct Store {
    Key key;
    size_t effect = 0;  // One more than the index of the last effect that set it, or zero.
  };

  Entry* find(const Key& key);
  void put(const Entry& entry);
  size_t size() const { return positions.size(); }  // Once it is complete.

  std::vector<Entry> entries;
  std::unordered_multimap<Py_hash_t, size_t> positions;
  // A complete table has every key, in order. Any other has only those that were asked for.
  bool is_complete = false;

  std::vector<Entry> early_writes;  // Made before it was complete.
  std::unordered_map<Py_hash_t, std::vector<Store>> stores;
};

// Like tensors, or numbers of one type.
struct Column {
  std::optional<TensorId> tensors;
  Value numbers{};          // Otherwise, a vector,
  std::vector<Value> path;  // which has no shape unless all these are true.
};

// The items of a list or a tuple, held by the graph. Plain items are one column.
struct Series {
  std::vector<Column> columns;
  bool has_tuples = false;
};

// An iterator whose state is only numbers, so that a loop over it can be rolled.
struct Counted {
  std::function<Sym()> has_next;              // A bool.
  std::function<Sym()> take;                  // Once that is known to be true.
  std::function<std::optional<Size>()> left;  // Nothing if it cannot be said.
  Syms counters;                              // The iterators whose kPosition is that state.
  Syms sequences;                             // What it goes through.
};
constexpr size_t kPosition = 0;  // The offset of no real field.

// How far a frame has got with one of its loops.
struct Progress {
  size_t head;
  size_t depth;           // Of the graph's scopes, when it was entered.
  uint32_t tensor_calls;  // Before then.
  Step undone_steps;      // Likewise.
  uint32_t trips = 0;
  bool has_varying_test = false;
};

struct Frame {
  bool can_be_left() const { return is_resumable && handling == nullptr; }

  Sym function;
  Sym code_object;
  PyCodeObject* code;
  const Code* decoded;
  Syms locals, stack;
  size_t next = 0;         // The index of the next instruction.
  size_t current = 0;      // And of the one in progress.
  Sym handling = nullptr;  // The exception of the `except` block that it is in.
  // Whether real frames can take over here: every frame below it made a plain call, and only
  // waits to push the result.
  bool is_resumable = false;
  size_t location = 0;     // A hash of its code and of its callers' places.
  size_t scope_depth = 0;  // When it was called or resumed.
  std::vector<Progress> loops;
  // Of a generator that runs to its end at once. It gets each item in place of a yield.
  const std::function<void(Sym)>* consumer = nullptr;
};

// A real object is one that existed before the segment. Any other was made in the trace. Only
// Heap reads or changes the state of a real one, so that no guard and no write is missed.
struct Object {
  PyTypeObject* type = nullptr;  // Null until it is guarded, and for a choice.

  Ref real;
  guards::Source source = guards::Source::None;
  bool is_fixed = false;     // It is this very object on every run.
  bool is_constant = false;  // It is immutable, and has this value on every run.
  bool is_varying = false;   // It was computed from a number or a size that varies between runs.
  Sym canonical = nullptr;   // Which holds the state, when one object is reached by two paths.
  bool is_written = false;

  // How to build a made object: the action and its operands, and then the state below, unless it
  // is sealed. With no action it cannot outlive the segment, which must end before it was born.
  Action action = nullptr;
  Syms parts;
  bool is_sealed = false;
  Checkpoint born;
  size_t serial = 0;  // Counts the made objects from 1, so a real one is older than all of them.

  // A number that is not a constant has one of these two.
  std::optional<Size> size;
  std::optional<Value> value;
  // A choice is one of several objects that have too little in common to be merged. `value` says
  // which. It may be stored, but has to be split before it is used.
  Syms alternatives;
  bool is_copy = false;  // A number or a tuple with the value of one of several objects.

  Syms items;                    // Of a list or a tuple; an exception's arguments.
  std::optional<Series> series;  // In place of those.
  bool has_all_items = false;
  std::unique_ptr<Table> table;
  Ref members;                                 // Of a set: a real set of key tokens.
  std::vector<std::pair<size_t, Sym>> fields;  // Pointers in its C struct, by offset.
  Sym dict = nullptr;
  Ref token;
  std::optional<TensorId> tensor;
  bool is_shared = false;     // A tensor that another Object may turn out to be.
  std::function<Sym()> next;  // Of a made iterator. Returns null at the end.
  std::unique_ptr<Counted> counted;
  bool is_lost = false;          // An iterator that was advanced in a branch that has ended.
  std::unique_ptr<Frame> frame;  // Of a suspended generator.
  bool is_running = false;
};

inline Sym as_copy(Sym object) {
  object->is_copy = !object->real && object->type != &PyBool_Type;
  return object;
}

inline bool is_choice(Sym object) { return object != nullptr && !object->alternatives.empty(); }

}  // namespace dy2st::bytecode
