#include "frameworks/objects/program.h"

#include <new>
#include <unordered_map>
#include <utility>

#include "frame_hook/scratch.h"
#include "frameworks/memory.h"
#include "frameworks/python.h"

namespace dy2st::frameworks {
namespace {

// What a recipe has come to in one run.
struct Made {
  Ref tensor;
  const Maker* maker = nullptr;
  Made* counter = nullptr;  // The owner of its version counter.
  int64_t version = 0, last_version = 0;
};

// One run of a program.
class Runner final : public Caller {
 public:
  Runner(const Program::Parts& program, const Program::Run& run)
      : program_(program), run_(run), allocated_(program.buffers.size()) {}

  int run() {
    const Computation* const computation = program_.computation.get();
    Scratch<int64_t, 256> entry(program_.evaluator.word_count());
    if (!entry.empty() && !program_.evaluator.run(run_.symbols, entry.data())) return kFailed;
    words_.entry = entry.data();

    const size_t parameters = computation != nullptr ? computation->parameter_count() : 0;
    Scratch<void*> buffers(parameters + allocated_.size());
    if (computation != nullptr && !computation->bind(run_.slots, words_, buffers.data())) {
      return kFailed;
    }
    if (!allocate(buffers.data() + parameters) || (run_.confirm && !run_.confirm())) return kFailed;
    if (!program_.calls.empty()) calling_.emplace(program_.calls, run_, words_.entry);
    if (computation != nullptr) {
      const Verdict verdict =
          computation->run(buffers.data(), run_.symbols, *this, static_cast<bool>(run_.confirm));
      if (verdict != Verdict::Passed)
        return verdict == Verdict::Failed ? kFailed : Program::kRaisedFlags;
    }
    if (end_ == nullptr && program_.main.is_plain) {
      const std::vector<size_t>& tensors = program_.main.tensors;
      for (size_t i = 0; i < tensors.size(); ++i)
        run_.results[i] = std::move(allocated_[tensors[i]]);
      return Program::kMainEnd;
    }
    if (end_ == nullptr) receive(Program::kMainEnd, {});
    return exit_;
  }

  int count_threads() override { return program_.surroundings.count_threads(); }

  bool call(size_t number, std::span<const void* const> operands) override {
    return calling_->call(number, operands);
  }
  const void* result(size_t number, size_t position) override {
    return calling_->result(number, position);
  }
  void undo_calls() override {
    if (calling_) calling_->undo();
  }

  // Inputs may have been written by now, so a failure here is an error and not a reason to rerun.
  void receive(int exit, std::span<const void* const> values) override {
    static_assert(Program::kMainEnd == kernels::Host::kEnd);
    exit_ = exit;
    end_ = exit == Program::kMainEnd ? &program_.main : &program_.exits[exit];
    words_.handed = values;
    try {
      make_results();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
      throw PythonError();
    }
  }

 private:
  static constexpr int kFailed = Program::kFailed;

  template <typename MakeItem>
  Ref list_of(Word length, const MakeItem& make_item) const {
    Ref list = Ref::checked(PyList_New(0));
    for (int64_t row = 0; row < words_(length); ++row) {
      if (PyList_Append(list.get(), make_item(row).get()) != 0) throw PythonError();
    }
    return list;
  }

  bool allocate(void** buffers) {
    try {
      for (size_t i = 0; i < allocated_.size(); ++i) {
        const Recipe& recipe = program_.main.recipes[program_.buffers[i]];
        buffers[i] = recipe.maker->allocate(recipe, words_, allocated_[i]);
      }
      return true;
    } catch (const PythonError&) {
      PyErr_Clear();
      return false;
    }
  }

  void make_results() {
    const std::vector<Recipe>& recipes = end_->recipes;
    Scratch<Made> made(end_->has_tags ? 0 : recipes.size());
    std::optional<std::unordered_map<int64_t, Made>> tagged;
    made_ = made.data();
    // A merged tensor must find the objects that exist already, and not make them again.
    if (end_->has_tags) {
      tagged_ = &tagged.emplace();
      for (size_t i = 0; i < recipes.size(); ++i) {
        if (recipes[i].origin == Origin::Imported || recipes[i].buffer) find(i, 0);
      }
    }
    for (size_t i = 0; i < recipes.size(); ++i) {
      if (recipes[i].is_wanted && !recipes[i].length) find(i, 0);
    }

    Ref* result = run_.results;
    for (const size_t i : end_->tensors) {
      const auto object = [&](int64_t row) {
        const Made* const found = find(i, row);
        return found != nullptr ? found->tensor : Ref::borrow(Py_None);
      };
      *result++ = recipes[i].length ? list_of(*recipes[i].length, object) : object(0);
    }
    for (const End::Number& number : end_->numbers) {
      const auto object = [&](int64_t row) { return make_number(words_, number.word, row); };
      *result++ = number.length ? list_of(*number.length, object) : object(0);
    }

    for (Made& one : made) move_version(one, one.last_version);
    if (tagged) {
      for (auto& [tag, one] : *tagged) move_version(one, one.last_version);
    }
    if (end_->mode != 0) program_.surroundings.enter_mode(end_->mode);
  }

  // Null for an absent tensor.
  Made* find(size_t position, int64_t row) {
    const Recipe& recipe = end_->recipes[position];
    if (!recipe.length) row = 0;
    const int64_t tag = words_(recipe.tag, row) + row * recipe.tag_step;
    if (tagged_ != nullptr && tag == 0) return nullptr;
    Made& made = tagged_ != nullptr ? (*tagged_)[tag] : made_[position];
    if (made.tensor) return &made;
    make(recipe, row, made);
    const bool is_merged_view = recipe.origin == Origin::Merged && words_(recipe.way) != 0;
    if (recipe.link && !is_merged_view) attach(end_->links[*recipe.link], made);
    return &made;
  }

  // Autograd notes the versions of what it saves, so those have to be final.
  void attach(const End::Link& link, Made& made) {
    const Ref operands = Ref::checked(PyTuple_New(std::ssize(link.operands)));
    for (const size_t position : link.operands) find(position, 0);
    for (size_t i = 0; i < link.operands.size(); ++i) {
      const Made* const found = find(link.operands[i], 0);
      if (found != nullptr) move_version(*found->counter, found->counter->last_version);
      PyTuple_SET_ITEM(operands.get(), i, Py_NewRef(found ? found->tensor.get() : Py_None));
    }
    move_version(*made.counter, made.counter->last_version);
    link.attach(made.tensor, operands, make_tuple(words_, link.numbers));
  }

  void make(const Recipe& recipe, int64_t row, Made& made) {
    const Maker& maker = *(made.maker = recipe.maker);
    const int64_t way = words_(recipe.way, row);
    const Made* const base = way == 0 ? nullptr : find(recipe.bases[way - 1], row);
    const bool shares_counter = base != nullptr && recipe.origin != Origin::Data;
    made.counter = shares_counter ? base->counter : &made;
    if (!shares_counter) {
      made.last_version = words_(recipe.version, row);
    } else if (recipe.origin != Origin::Detached) {
      move_version(*base->counter, words_(recipe.first_version, row));
    }

    if (base != nullptr) {
      made.tensor = recipe.converter != nullptr
                        ? invoke(Ref::borrow(recipe.converter), base->tensor)
                        : maker.derive(recipe, words_, row, base->tensor);
    } else if (recipe.origin == Origin::Imported) {
      made.tensor = Ref::borrow(static_cast<PyObject*>(run_.slots[index(recipe.slot)]));
    } else if (recipe.buffer) {
      made.tensor = std::move(allocated_[*recipe.buffer]);
    } else if (recipe.handed) {
      const auto* const rows = static_cast<const char*>(words_.handed[*recipe.handed]);
      if (recipe.is_calls_result && calling_) made.tensor = calling_->adopt(rows, recipe, words_);
      if (!made.tensor) made.tensor = maker.copy(recipe, words_, rows + row * words_(recipe.bytes));
    } else {
      made.tensor = maker.zeros(recipe, words_);
    }
  }

  static void move_version(Made& owner, int64_t version) {
    const int64_t steps = version - std::exchange(owner.version, version);
    if (steps != 0) owner.maker->advance_version(owner.tensor, steps);
  }

  const Program::Parts& program_;
  const Program::Run& run_;
  Scratch<Ref, 256> allocated_;
  Words words_;
  std::optional<Calling> calling_;
  const End* end_ = nullptr;
  int exit_ = kFailed;
  // While results are made, they lie in one of these: by recipe, or by tag.
  Made* made_ = nullptr;
  std::unordered_map<int64_t, Made>* tagged_ = nullptr;
};

}  // namespace

int Program::run(const Run& run) const {
  try {
    return Runner(parts_, run).run();
  } catch (const std::bad_alloc&) {
    return kFailed;
  }
}

std::string Program::graph_text() const {
  return parts_.computation ? parts_.computation->graph_text() : "";
}

std::vector<std::string> Program::kernels() const {
  return parts_.computation ? parts_.computation->kernels() : std::vector<std::string>();
}

}  // namespace dy2st::frameworks
