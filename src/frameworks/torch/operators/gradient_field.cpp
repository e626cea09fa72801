// `Tensor.grad`, and setting `Tensor.data`. The recorder keeps the first as a field of the object,
// and asks these rows first whether eager would simply read or write that field.

#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

// Holds a getter of the tensor to its present answer, which is one of a few lasting objects.
template <const char* name>
class GetterProbe final : public guards::Probe {
 public:
  GetterProbe(const Library& library, PyObject* tensor)
      : getter_(
            reinterpret_cast<PyGetSetDescrObject*>(library.tensor_base.attr(name).get())->d_getset),
        answer_(Ref::checked(getter_->get(tensor, getter_->closure))) {}

  PyObject* answer() const { return answer_.get(); }

  bool check(PyObject* tensor, void*& /*found*/, int64_t* /*readings*/) const override {
    const Ref now = Ref::steal(getter_->get(tensor, getter_->closure));
    if (!now) PyErr_Clear();
    return now.get() == answer();
  }
  std::string describe() const override { return std::string("a tensor of the same ") + name; }

 private:
  const PyGetSetDef* getter_;
  Ref answer_;
};

template <const char* name>
PyObject* pin_getter(Recording& recording, const Tensor& imported) {
  const guards::Source source = recording.objects.source_of(imported.id);
  auto probe =
      std::make_unique<GetterProbe<name>>(recording.library, recording.guards.hold(source));
  PyObject* const answer = probe->answer();
  recording.guards.probe(source, std::move(probe));
  return answer;
}

constexpr char kGradDtype[] = "grad_dtype";

Operand allow_access(const Args& args) {
  const Tensor& leaf = args.input();
  cover(!leaf.is_merged && !leaf.traits.is_inference, "the tensor may have no gradient of its own");
  cover(args.recording.tape->is_leaf(leaf), "the tensor is no leaf");
  return constant_operand(Py_None);
}

Operand allow_assignment(const Args& args) {
  allow_access(args);
  const Tensor &leaf = args.input(), &gradient = args.tensor("gradient");
  cover(gradient.dtype == leaf.dtype, "the gradient has another dtype");
  require(match(gradient.shape(), leaf.shape()), "the gradient has another shape");
  cover_at_run_time(~args.recording.objects.identical(leaf.id, gradient.id),
                    "a tensor is made its own gradient");
  cover(leaf.origin != Origin::Imported || pin_getter<kGradDtype>(args.recording, leaf) ==
                                               args.recording.library.object_for(leaf.dtype).get(),
        "the tensor has a grad_dtype of its own");
  return constant_operand(Py_None);
}

// `weight.data -= step` ends in an assignment that changes nothing.
Operand record_set_data(const Args& args) {
  const Tensor &input = args.input(), &data = args.tensor("data");
  cover(data.origin == Origin::Data && data.parent == input.id && data.converter == nullptr &&
            input.origin == Origin::Imported && args.recording.tape->is_leaf(input),
        "the tensor is given other memory");
  return constant_operand(Py_None);
}

}  // namespace

Rows gradient_field_rows() {
  return {
      {".grad", "Tensor input, Tensor gradient=None",
       [](const Args& a) { return a.has("gradient") ? allow_assignment(a) : allow_access(a); }},
      {".data", "Tensor input, Tensor data", record_set_data},
  };
}

}  // namespace dy2st::frameworks::torch
