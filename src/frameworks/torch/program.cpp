#include "frameworks/torch/program.h"

#include <new>

#include "frame_hook/scratch.h"

namespace dy2st::frameworks::torch {

// What one recipe has come to in one run.
struct Program::Made {
  Ref tensor;
  int64_t shift = 0;
};

Program::Program(const Library& library, std::unique_ptr<Computation> computation,
                 std::vector<Recipe> recipes, std::vector<size_t> escaping, GradMode grad_mode)
    : library_(library),
      computation_(std::move(computation)),
      recipes_(std::move(recipes)),
      escaping_(std::move(escaping)),
      grad_mode_(grad_mode) {}

bool Program::run(void* const* slots, Ref* results, const std::function<bool()>& confirm) const {
  try {
    const size_t parameters = computation_ ? computation_->parameter_count() : 0;
    Scratch<void*> buffers(parameters + recipes_.size());
    Scratch<Made> made(recipes_.size());
    if (computation_ && !computation_->bind(slots, buffers.data())) return false;
    if (!allocate(slots, made, buffers.data() + parameters)) return false;
    if (confirm && !confirm()) return false;
    const auto count_threads = [&] {
      const Ref count = library_.get_num_threads();
      return count ? static_cast<int>(PyLong_AsLong(count.get())) : 1;
    };
    if (computation_ &&
        !computation_->run(buffers.data(), count_threads, static_cast<bool>(confirm)))
      return false;
    derive(made);
    for (size_t i = 0; i < escaping_.size(); ++i) results[i] = std::move(made[escaping_[i]].tensor);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

bool Program::allocate(void* const* slots, std::span<Made> made, void** buffers) const {
  for (size_t i = 0; i < recipes_.size(); ++i) {
    const Recipe& recipe = recipes_[i];
    if (recipe.origin == Origin::Imported) {
      made[i].tensor = Ref::borrow(static_cast<PyObject*>(slots[index(recipe.slot)]));
    } else if (recipe.origin == Origin::Allocated) {
      PyObject* const args[] = {recipe.shape.get(), recipe.strides.get(), recipe.dtype.get()};
      made[i].tensor =
          Ref::steal(PyObject_Vectorcall(library_.empty_strided.get(), args, 3, nullptr));
      if (!made[i].tensor) {
        PyErr_Clear();
        return false;
      }
      if (recipe.bytes == 0) continue;
      *buffers = library_.native.data(made[i].tensor.get());
      prepare_pages(*buffers++, recipe.bytes);
    } else if (recipe.is_shifted) {
      *buffers++ = &made[i].shift;
    }
  }
  return true;
}

// Inputs may have been written by now, so a failure here is an error and not a reason to rerun.
void Program::derive(std::span<Made> made) const {
  bool is_grad_enabled = grad_mode_.at_start;
  const auto set_grad_mode = [&](bool wanted) {
    if (std::exchange(is_grad_enabled, wanted) != wanted) library_.native.set_grad_enabled(wanted);
  };
  for (size_t i = 0; i < recipes_.size(); ++i) {
    const Recipe& recipe = recipes_[i];
    const Ref& parent = made[recipe.parent].tensor;
    switch (recipe.origin) {
      case Origin::Imported:
      case Origin::Allocated: break;
      case Origin::View:
        advance_version(parent, recipe.earlier_writes);
        set_grad_mode(recipe.view_kind != ViewKind::WithoutGrad);
        made[i].tensor = make_view(recipe, parent, made[i].shift);
        break;
      case Origin::Detached: made[i].tensor = invoke(library_.detach, parent); break;
      case Origin::Data: made[i].tensor = parent.attr("data"); break;
    }
  }
  for (size_t i = 0; i < recipes_.size(); ++i)
    advance_version(made[i].tensor, recipes_[i].last_writes);
  set_grad_mode(grad_mode_.at_end);
}

Ref Program::make_view(const Recipe& recipe, const Ref& parent, int64_t shift) const {
  const int64_t start = library_.native.storage_offset(parent.get());
  Ref view = invoke(library_.as_strided, parent, recipe.shape, recipe.strides,
                    make_int(start + recipe.offset + shift));
  if (recipe.view_kind != ViewKind::Piece) return view;
  // Only a call that gives several views marks them so.
  const Ref pieces = invoke(library_.unbind, invoke(library_.unsqueeze, view, make_int(0)));
  return Ref::borrow(PyTuple_GET_ITEM(pieces.get(), 0));
}

void Program::advance_version(const Ref& tensor, size_t writes) const {
  if (writes == 0) return;
  const Ref repeated = Ref::checked(PyTuple_New(static_cast<Py_ssize_t>(writes)));
  for (size_t i = 0; i < writes; ++i) PyTuple_SET_ITEM(repeated.get(), i, Ref(tensor).release());
  invoke(library_.increment_version, repeated);
}

std::string Program::graph_text() const { return computation_ ? computation_->graph_text() : ""; }

std::vector<std::string> Program::kernels() const {
  return computation_ ? computation_->kernels() : std::vector<std::string>();
}

}  // namespace dy2st::frameworks::torch
