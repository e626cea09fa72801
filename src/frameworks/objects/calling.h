// Makes a program's library calls while its plan runs.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bytecode/framework.h"
#include "frameworks/objects/maker.h"

namespace dy2st::frameworks {

struct Argument {
  enum class Kind { Constant, Number, Held, Lent, Copied, Tuple, List };

  Kind kind;
  Ref constant;
  Word number;
  Recipe recipe;  // Of a tensor. Of an object that is held, only the slot.
  std::vector<Argument> items;
};

using Undo = std::function<void()>;

struct CallHooks {
  // For a random draw: keeps the state of its generator, which is the first argument that is held,
  // or null if none is. Gives nothing if it cannot.
  std::function<Undo(PyObject* generator)> save;
  Ref variable, value;  // A context variable that is set during the call.
};

struct LibraryCall {
  Ref callable, keywords;
  std::vector<Argument> arguments;
  std::vector<Recipe> results;
  std::optional<size_t> written;
  CallHooks hooks;
};

// For one run. The GIL is held throughout.
class Calling {
 public:
  Calling(std::span<const LibraryCall> calls, const bytecode::Program::Run& run,
          const int64_t* entry)
      : calls_(calls), run_(run), entry_(entry), outcomes_(calls.size()) {}

  // As kernels::Host has them. Throws PythonError for an error that is not the library's own, such
  // as a signal handler's.
  bool call(size_t number, std::span<const void* const> operands);
  const void* result(size_t number, size_t position) const {
    return outcomes_[number].results[position].data;
  }

  // The object of the result whose elements lie there, if it can serve for the recipe. No result is
  // given twice.
  Ref adopt(const void* elements, const Recipe& recipe, const Words& words);

  // Puts the generators back as they were before the run.
  void undo();

 private:
  struct Result {
    const void* data;
    int64_t number;              // What `data` points to for a Python number.
    PyObject* object = nullptr;  // Until it is adopted. The outcome's object keeps it alive.
  };
  struct Outcome {
    Ref object;
    std::vector<Result> results;
    bool has_saved = false;
  };

  Ref make(const Argument& argument, const Words& words) const;
  bool save_generator(const LibraryCall& call);
  Ref invoke(const LibraryCall& call, const Words& words) const;

  std::span<const LibraryCall> calls_;
  const bytecode::Program::Run& run_;
  const int64_t* entry_;
  std::vector<Outcome> outcomes_;
  std::vector<std::pair<PyObject*, Undo>> saved_;
};

}  // namespace dy2st::frameworks
