// The table of torch's C callables that can be recorded.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "frameworks/table/unresolved.h"
#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

using Recorder = std::function<Operand(const Args&)>;

struct Row {
  // Separated by spaces. "name" is both the function and the method or attribute, as far as they
  // exist. ".name" is only the method, and "torch.name" only the function. Any other prefix is a
  // path from torch._C, as in "_nn.gelu", or is that module itself, as "_C." is.
  // "module:path" is any object of a Python module, from when the program has imported that.
  // "name_" and augmented assignments such as "__iadd__" write their result to the first argument.
  std::string_view names;
  std::string signature;  // See signature.h. Rows that share a name are tried in order.
  Recorder record;
  // It makes a "module:path" differentiable, as a row of autograd/saving.def does any other name.
  std::optional<std::string_view> saving;
};
using Rows = std::vector<Row>;

class Table {
 public:
  explicit Table(const Library& library);

  void add_new_modules();
  bool knows(PyObject* callable) const;
  // For a callable that it knows.
  Operand record(Recording& recording, const bytecode::Call& call) const;

 private:
  struct Overload {
    Signature signature;
    Recorder record;
    bool is_for_complex;
    std::optional<std::string_view> saving;
  };
  struct Spelling {
    Ref callable;  // Keeps the key alive.
    std::string name;
    bool is_method;
    uint16_t coverage;
    std::optional<std::string_view> saving;
    std::vector<const Overload*> overloads;
  };

  void add(Rows rows, bool is_for_complex);
  void resolve(std::string_view name, const Overload& overload) const;
  void add_from(const Ref& owner, std::string_view name, const Overload& overload) const;
  // Gives nothing if the overload is not for these operands.
  static std::optional<Operand> try_overload(Recording& recording, const bytecode::Call& call,
                                             const Spelling& spelling, const Overload& overload,
                                             std::vector<Operand> operands);

  const Library& library_;
  std::deque<Overload> overloads_;
  mutable Unresolved<Overload> unresolved_;
  std::vector<std::pair<std::string, const Overload*>> waiting_;  // For their modules.
  // Keyed by the objects that torch defined, so a name that is rebound later finds no row.
  mutable std::unordered_map<PyObject*, Spelling> spellings_;
};

}  // namespace dy2st::frameworks::torch
