// The table of NumPy's callables that can be recorded.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "frameworks/numpy/args.h"
#include "frameworks/table/unresolved.h"

namespace dy2st::frameworks::numpy {

using Recorder = std::function<Operand(const Args&)>;

struct Row {
  // Separated by spaces. ".name" is the method, slot or attribute of arrays and of scalars, as far
  // as they have it, and "array.name" and "scalar.name" are only one of those. "np.name" is the
  // function, and "name" is all of them. Anything else is a path from the package, as in
  // "linalg.solve" and "ufunc.reduce". An alias, such as np.abs, goes by its own `__name__`.
  std::string names;
  // See signature.h. Rows that share a name are tried in order. A function that no row fits is
  // traced, if it is written in Python, and so is one that has no row.
  std::string signature;
  Recorder record;
};
using Rows = std::vector<Row>;

class Table {
 public:
  explicit Table(const Library& library);

  // NumPy imports some of its modules only when they are first used.
  void add_new_modules();

  bool knows(PyObject* callable) const;
  // For a callable that it knows.
  Operand record(Recording& recording, const bytecode::Call& call) const;

 private:
  struct Overload {
    Signature signature;
    Recorder record;
  };
  struct Spelling {
    Ref callable;  // Keeps the key alive.
    std::string name;
    std::vector<const Overload*> overloads;
  };
  using Pending = Unresolved<Overload>::Paths;

  void add(std::string_view name, const Overload& overload);
  void resolve(const std::string& name, const Overload& overload) const;
  void add_path(Ref owner, std::string_view path, const Overload& overload) const;
  void add_from(const Ref& owner, std::string_view name, const Overload& overload) const;
  std::optional<Operand> record_row(Recording& recording, const bytecode::Call& call) const;

  const Library& library_;
  Ref package_;  // A copy, in which names that the program rebinds later are as they were.
  std::deque<Overload> overloads_;
  mutable Unresolved<Overload> unresolved_;
  // Keyed by the objects that NumPy defined, so a name that is rebound later finds no row.
  mutable std::unordered_map<PyObject*, Spelling> spellings_;
  std::unordered_map<std::string, Pending> pending_;  // By module.
};

}  // namespace dy2st::frameworks::numpy
