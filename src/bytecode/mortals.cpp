#include "bytecode/mortals.h"

#include <algorithm>

namespace dy2st::bytecode {
namespace {

// Whether freeing the object can be observed, through itself or through what only it holds.
bool ends_observably(const Framework& framework, PyObject* object) {
  constexpr size_t kMaxVisited = 256;
  if (framework.is_tensor_type(Py_TYPE(object))) return has_observable_end(framework, object);
  std::vector<PyObject*> owned{object};
  for (size_t i = 0; i < std::min(owned.size(), kMaxVisited); ++i) {
    if (has_observable_end(framework, owned[i])) return true;
    if (PyObject_IS_GC(owned[i]) == 0) continue;
    Py_TYPE(owned[i])->tp_traverse(
        owned[i],
        [](PyObject* part, void* list) {
          auto& found = *static_cast<std::vector<PyObject*>*>(list);
          if (Py_REFCNT(part) == 1) found.push_back(part);
          return static_cast<int>(found.size() >= kMaxVisited);
        },
        &owned);
  }
  return false;
}

}  // namespace

Mortals::Mortals(const Start& start, const Framework& framework) {
  for (size_t i = 0; i < start.slots.size() && !start.frames.empty(); ++i) {
    PyObject* const object = start.slots[i];
    if (object == nullptr) continue;
    const Py_ssize_t holders = std::ranges::count(start.slots, object);
    if (Py_REFCNT(object) == holders && ends_observably(framework, object)) {
      owned_.push_back(i);
    } else if (Py_TYPE(object)->tp_finalize != nullptr && has_observable_end(framework, object)) {
      shared_.emplace_back(i, holders);
    }
  }
}

void Mortals::add_to(Trace& t) const {
  for (const size_t slot : owned_) t.mortals.push_back(t.root(slot));
  const auto if_shared = [](PyObject* object, PyObject* holders) {
    return Ref::borrow(Py_REFCNT(object) > PyLong_AsSsize_t(holders) ? Py_True : nullptr);
  };
  for (const auto& [slot, holders] : shared_) t.read(if_shared, t.root(slot), t.integer(holders));
}

}  // namespace dy2st::bytecode
