// What the tensors that meet where paths join have in common.
#pragma once

#include <array>
#include <compare>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "frameworks/objects/objects.h"

namespace dy2st::frameworks {

using bytecode::FormId;

// The Int64 values that say which object a merged tensor is: see Tensor and Mirror.
enum Field : uint8_t { kTag, kWay, kOffset, kViewKind, kFirstVersion, kVersion, kFieldCount };

// It may be taken inside one branch and used after it. So it holds nothing that a write can change,
// and nothing that rests on what the branch has assumed.
struct Form {
  // A size or a stride, and which of the ways to tell it hold for all the tensors.
  struct Quantity {
    std::optional<int64_t> fixed;  // The bits of a Size.
    int64_t least = 0;
    // For a stride: it is the product of the inner sizes, or of those counting 0 as 1.
    bool is_tight = false, is_loose = false;

    bool varies() const { return !fixed && !is_tight && !is_loose; }
    auto operator<=>(const Quantity&) const = default;
  };
  // What must be the same in all.
  struct Fixed {
    PyTypeObject* type;
    const Maker* maker;
    DType dtype;
    Traits traits;
    bool is_dense;
    Axes order;  // Outermost first.

    auto operator<=>(const Fixed&) const = default;
  };

  std::optional<Quantity> length;  // Of a series. The rest is about its items.
  bool is_empty = false;           // Then the rest means nothing.
  Fixed fixed{};
  std::vector<Quantity> sizes, strides;
  std::array<std::optional<int64_t>, kFieldCount> fields;  // Those that are one constant.
  bool may_be_detached = false;

  // The ways for it to be: all of the memory of one of `sites`, a view of one of `bases`, or a view
  // of a tensor of one of the `hidden` forms, which is merged along with it.
  Sites sites;
  std::vector<TensorId> bases;
  std::vector<FormId> hidden;

  bool may_be_view() const { return !bases.empty() || !hidden.empty(); }
  auto operator<=>(const Form&) const = default;
};

// The shape of the mirror for one tensor of that form and layout.
Shape mirror_shape(const Form& form, const Layout& layout);

// The same for one tensor or series, with values in place of constants.
struct Ways {
  Sites sites;
  std::vector<TensorId> bases;
  std::array<Value, kFieldCount> fields;  // Scalars, or for a series perhaps vectors. No tag.
  bool may_be_detached;
};

class Forms {
 public:
  explicit Forms(Objects& objects) : objects_(objects) {}

  // As bytecode::Session has them.
  std::optional<FormId> of(TensorId id);
  std::optional<FormId> unite(FormId a, FormId b);
  FormId across_trips(FormId id) { return intern(across_trips((*this)[id])); }

  const Form& operator[](FormId id) const { return *forms_[static_cast<size_t>(id)]; }

  // Nothing for a tensor that comes by way of `.data`, that is a view of a detached one, that runs
  // backwards, or that reads its storage as another dtype or for another library.
  std::optional<Ways> ways_of(const Tensor& tensor);
  std::optional<Form> form_of(TensorId id);
  // Of a base, for the case that it is no view itself.
  Form root_form_of(TensorId base);
  std::optional<Form> united(Form a, const Form& b);

  // With the bases that the innermost loop's trip has made turned into hidden ones.
  Form without_bases_of_trip(Form form);
  // With no size that is defined in a branch that may not have run.
  Form specified(Form form);

 private:
  FormId intern(Form form);
  Form layout_form(const Tensor& tensor) const;
  Form across_trips(Form form);
  void add_hidden(Form& form, const Form& root);
  template <typename Test>
  void hide_bases(Form& form, const Test& test);

  Objects& objects_;
  std::map<Form, FormId> ids_;
  std::vector<const Form*> forms_;
};

}  // namespace dy2st::frameworks
