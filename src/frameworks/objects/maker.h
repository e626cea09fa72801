// How the tensors, arrays and scalars that a segment leaves behind are made at run time.
#pragma once

#include <compare>
#include <cstring>
#include <optional>
#include <vector>

#include "frame_hook/ref.h"
#include "frameworks/words.h"
#include "guards/source.h"

namespace dy2st::frameworks {

// Where a tensor object comes from.
enum class Origin {
  Imported,
  Allocated,
  View,      // Of its parent, which becomes its base.
  Detached,  // parent.detach()
  Data,      // parent.data, which has a version counter of its own.
  Merged,    // It stands for one of several, and its storage is a mirror.
};

// How a view was taken. Autograd refuses to record a write to any but a plain one.
enum class ViewKind {
  Plain,
  WithoutGrad,
  Piece,     // One of several from a single call, such as split.
  Detached,  // Only for a merged tensor: it shares its base's memory and version, but is no view.
};

// What a library says of an object besides its dtype and layout.
struct Traits {
  bool requires_grad = false, is_inference = false;  // torch
  bool is_read_only = false;                         // NumPy
  bool is_conjugate = false;                         // torch: memory holds the conjugates.
  bool is_on_gpu = false;                            // torch: on the current one.

  auto operator<=>(const Traits&) const = default;
};

class Maker;

// How to come by one tensor object at run time, or by each item of a series.
struct Recipe {
  Origin origin;
  const Maker* maker;
  graph::DType dtype;
  Traits traits;
  bool is_wanted;  // Otherwise it is made only if another turns out to need it.
  std::optional<Word> length;
  Word tag;
  Ints shape, strides;
  Word version;  // How far it has advanced, for a tensor with a counter of its own.

  guards::Source slot = guards::Source::None;  // Imported.
  // Allocated, or merged and no view: it is among the plan's buffers, or copied from an output.
  // With neither, it is all zeros.
  std::optional<size_t> buffer, handed;
  Word bytes;
  bool is_calls_result = false;  // What is handed may be a library's own object, and need no copy.

  // The positions of earlier recipes. Of those, it is derived from bases[way - 1].
  std::vector<size_t> bases;
  Word way;
  PyObject* converter = nullptr;  // What makes it from a base that is the other library's.
  Word offset, view_kind;         // The offset is from the base's first element.
  Word first_version;             // A view remembers the version at which it was taken.
  // What each row adds to the offset and to the tag.
  Word pitch;
  int64_t tag_step = 0;
  std::optional<size_t> link;  // Its position among those of the end.

  // The stride of an axis that is never stepped along counts only if `is_exact`.
  bool has_layout(const Words& words, std::span<const int64_t> sizes,
                  std::span<const int64_t> steps, bool is_exact) const {
    bool is_same = sizes.size() == shape.words.size();
    const bool is_empty = words(bytes) == 0;
    for (size_t axis = 0; is_same && axis < sizes.size(); ++axis) {
      is_same = sizes[axis] == words(shape.words[axis]) &&
                (steps[axis] == words(strides.words[axis]) ||
                 (!is_exact && (sizes[axis] == 1 || is_empty)));
    }
    return is_same;
  }

  int64_t offset_of(const Words& words, int64_t row) const {
    return words(offset, row) + row * words(pitch);
  }
};

// One for each family of objects, and never destroyed. Its methods may throw PythonError.
class Maker {
 public:
  // Whether an object may be made before its elements are known.
  virtual bool can_allocate() const { return true; }
  // Gives where the elements are to go.
  virtual void* allocate(const Recipe& /*recipe*/, const Words& /*words*/, Ref& /*object*/) const {
    throw graph::InternalError("such an object cannot be allocated");
  }
  virtual Ref copy(const Recipe& recipe, const Words& words, const void* elements) const {
    Ref object;
    void* const data = allocate(recipe, words, object);
    if (const int64_t bytes = words(recipe.bytes); bytes > 0) std::memcpy(data, elements, bytes);
    return object;
  }
  virtual Ref zeros(const Recipe& recipe, const Words& words) const {
    Ref object;
    void* const data = allocate(recipe, words, object);
    if (const int64_t bytes = words(recipe.bytes); bytes > 0) std::memset(data, 0, bytes);
    return object;
  }
  // Whether zeros cost nothing until they are touched, in row-major order.
  virtual bool has_lazy_zeros() const { return false; }
  // As `copy`, for an object that is only read, and only while the elements stay.
  virtual Ref lend(const Recipe& recipe, const Words& words, const void* elements) const {
    return copy(recipe, words, elements);
  }
  // Nothing unless the object is just as the recipe says.
  virtual std::optional<const void*> find_elements(PyObject* object, const Recipe& recipe,
                                                   const Words& words) const = 0;
  // Whether a library call's result can stand for one that `allocate` has made.
  virtual bool is_as_new(PyObject* /*object*/) const { return false; }
  // An object that shares the memory of `base`.
  virtual Ref derive(const Recipe& /*recipe*/, const Words& /*words*/, int64_t /*row*/,
                     const Ref& /*base*/) const {
    throw graph::InternalError("such an object has no views");
  }

  virtual bool has_versions() const { return false; }
  virtual void advance_version(const Ref& /*object*/, int64_t /*steps*/) const {}

 protected:
  ~Maker() = default;
};

}  // namespace dy2st::frameworks
