// Random draws, which are library calls on NumPy's own generators.
#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "frame_hook/errors.h"
#include "frame_hook/internals.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/legacy_integers.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using Bytes = std::span<char>;

Bytes body_of(PyObject* object, size_t first) {
  return Bytes(reinterpret_cast<char*>(object), Py_TYPE(object)->tp_basicsize).subspan(first);
}

// A RandomState keeps the second of each pair of normal numbers, with a flag, just after its one
// pointer into itself.
Bytes spare_normal_of(PyObject* state) {
  const Bytes body = body_of(state, 0);
  const std::span words(reinterpret_cast<char**>(state), body.size() / sizeof(char*) - 2);
  const auto found = std::ranges::find_if(words, [&](char* word) {
    return std::less_equal()(body.data(), word) && std::less()(word, body.data() + body.size());
  });
  return found == words.end() ? Bytes()
                              : Bytes(reinterpret_cast<char*>(&found[1]), 2 * sizeof(double));
}

// Keeps other threads from drawing until the run has ended, so that undoing it takes back no draw
// of theirs. Null if it is taken, or if NumPy's own call could not take it again, as before
// version 2.4.
std::shared_ptr<Ref> hold_lock(const Ref& bits) {
  const Ref lock = bits.attr("lock");
  if (std::string_view(Py_TYPE(lock.get())->tp_name) != "_thread.RLock" ||
      invoke(lock.attr("acquire"), Ref::borrow(Py_False)).get() != Py_True)
    return nullptr;
  return {new Ref(lock.attr("release")), [](Ref* release) {
            const frame_hook::ErrorAside error;
            Ref::steal(PyObject_CallNoArgs(std::unique_ptr<Ref>(release)->get()));
          }};
}

// Asking for the state of the global generator takes 40 µs, so it is copied from where it lies. All
// that NumPy's bit generators add to their base class is plain data.
Undo save_state(PyObject* generator) {
  const bool is_legacy = std::string_view(Py_TYPE(generator)->tp_name).ends_with("RandomState");
  const Ref bits = Ref::borrow(generator).attr("_bit_generator");
  PyTypeObject* const type = Py_TYPE(bits.get());
  std::vector places{body_of(bits.get(), type->tp_base->tp_basicsize)};
  if (is_legacy) places.push_back(spare_normal_of(generator));
  if (!std::string_view(type->tp_name).starts_with("numpy.random.") ||
      std::ranges::any_of(places, &Bytes::empty))
    return nullptr;
  const bool is_shared = frame_hook::has_other_threads(PyThreadState_Get());
  const std::shared_ptr<Ref> lock = is_shared ? hold_lock(bits) : nullptr;
  if (is_shared && !lock) return nullptr;
  std::vector<char> saved;
  for (const Bytes place : places) saved.insert(saved.end(), place.begin(), place.end());
  return [bits, lock, places = std::move(places), saved = std::move(saved)] {
    const char* from = saved.data();
    for (const Bytes place : places)
      std::memcpy(place.data(), std::exchange(from, from + place.size()), place.size());
  };
}

bool is_legacy(const Args& args) {
  const Operand& self = args["self"];
  cover(self.kind == Kind::Other, "the receiver is not a generator");
  const std::string_view type = reinterpret_cast<PyTypeObject*>(self.object.get())->tp_name;
  const bool is_random_state = type == "numpy.random.mtrand.RandomState";
  cover(is_random_state || type == "numpy.random._generator.Generator",
        "the generator is of a subclass");
  return is_random_state;
}

Operand draw(const Args& args, Expected result) {
  is_legacy(args);
  for (const Operand& operand : args.call.args.subspan(1))
    cover(operand.kind != Kind::Other, "an argument is not made of numbers");
  return call_as_given(args, {std::move(result)}, {save_state});
}

Expected array_of(const Args& args, DType dtype, const Shape& shape) {
  return {&args.recording.library.arrays, dtype, shape, contiguous_strides(shape)};
}

// One number, unless there is a size or a parameter has axes.
Expected sample_of(const Args& args, DType dtype, std::initializer_list<Args::Name> parameters) {
  if (args.has("size")) return array_of(args, dtype, args.ints("size"));
  Shape shape;
  for (const Args::Name name : parameters) {
    if (args.has(name)) shape = broadcast(shape, args.array(name).shape());
  }
  return shape.empty() ? Expected{nullptr, is_float(dtype) ? DType::Float64 : dtype}
                       : array_of(args, dtype, shape);
}

Recorder distribution(DType usual) {
  return [=](const Args& args) {
    return draw(args, sample_of(args, args.dtype().value_or(usual),
                                {"low", "high", "loc", "scale", "a", "b", "n", "p", "shape", "df",
                                 "lam", "mean", "sigma"}));
  };
}

Operand record_sized(const Args& args) {
  const Operand& sizes = args["sizes"];
  cover(std::ranges::all_of(sizes.items,
                            [](const Operand& size) { return as_int(size).has_value(); }),
        "a size is not an int");
  return draw(args, sizes.items.empty() ? Expected{nullptr, DType::Float64}
                                        : array_of(args, DType::Float64, args.ints("sizes")));
}

Operand record_integers(const Args& args) {
  Expected result = sample_of(args, args.dtype().value_or(DType::Int64), {"low", "high"});
  const bool is_python_int = is_object(args["dtype"], reinterpret_cast<PyObject*>(&PyLong_Type)) ||
                             (is_legacy(args) && !args.has("dtype"));
  if (result.maker == nullptr && !is_python_int) result.maker = &args.recording.library.scalars;
  const std::span bounds = args.call.args.subspan(1);
  const auto is_int = [](const Operand& bound) { return number_type(bound) == DType::Int64; };
  if (is_legacy(args) && args.call.keywords.empty() && bounds.size() <= 2 &&
      std::ranges::all_of(bounds, is_int)) {
    const Ref quick = quick_randint(args.call.callable);
    const CallRequest request{.name = "randint",
                              .call = {quick.get(), args.call.args},
                              .results = {std::move(result)},
                              .hooks = {save_state}};
    return number_operand(call_numpy(args.recording, request)[0]);
  }
  return draw(args, std::move(result));
}

Operand record_choice(const Args& args) {
  const ArrayLike a = args.array("a");
  cover(a.rank() == 1 || as_int(args["a"]), "the population is neither an int nor a vector");
  const DType dtype = a.rank() == 0 ? DType::Int64 : a.dtype();
  if (args.has("size")) return draw(args, array_of(args, dtype, args.ints("size")));
  return draw(args, a.rank() == 0 ? Expected{nullptr, dtype} : expected(args.recording, dtype, {}));
}

Operand record_permutation(const Args& args) {
  if (const std::optional<Size> count = as_int(args["x"]))
    return draw(args, array_of(args, DType::Int64, {max(*count, 0)}));
  const ArrayLike x = args.array("x");
  cover(x.rank() > 0, "the operand is a scalar");
  return draw(args, array_of(args, x.dtype(), x.shape()));
}

Operand record_shuffle(const Args& args) {
  is_legacy(args);
  const Tensor& x = args.tensor("x");
  cover(x.rank() > 0 && (x.rank() == 1 || is_dense_in(x.layout, axis_range(0, x.rank()))),
        "the operand is a scalar, or not in C order");
  const CallRequest request{.name = "shuffle",
                            .call = args.call,
                            .results = {array_of(args, x.dtype, x.shape())},
                            .written = 1,
                            .hooks = {save_state}};
  args.recording.write(x, call_numpy(args.recording, request)[0]);
  return constant_operand(Py_None);
}

Operand record_multivariate(const Args& args) {
  const ArrayLike first = args.array(args.has("alpha") ? "alpha" : "pvals");
  cover(first.rank() == 1, "the parameter is not a vector");
  Shape shape = args.has("size") ? args.ints("size") : Shape();
  shape.push_back(first.shape()[0]);
  return draw(args, array_of(args, args.has("alpha") ? DType::Float64 : DType::Int64, shape));
}

// The methods of both kinds of generator.
std::string both(std::initializer_list<const char*> methods) {
  std::string names;
  for (const char* method : methods) {
    names.append(" random.RandomState.").append(method).append(" random.Generator.").append(method);
  }
  return names.substr(1);
}

}  // namespace

Rows random_rows() {
  const Recorder reals = distribution(DType::Float64), counts = distribution(DType::Int64);
  const auto with = [](const std::string& parameters) {
    return "Any self, " + parameters + "Dims size=None";
  };
  const std::string typed = with("") + ", Any dtype=None",
                    bounds = with("Any low, Any high=None, ") + ", Any dtype=None";
  return {
      {"random.RandomState.rand random.RandomState.randn", "Any self, Rest sizes", record_sized},
      {both({"random", "random_sample", "standard_normal", "standard_exponential",
             "standard_cauchy"}),
       typed, reals},
      {both({"uniform"}), with("Any low=0, Any high=1, "), reals},
      {both({"normal", "laplace", "logistic", "gumbel"}), with("Any loc=0, Any scale=1, "), reals},
      {both({"lognormal"}), with("Any mean=0, Any sigma=1, "), reals},
      {both({"exponential", "rayleigh"}), with("Any scale=1, "), reals},
      {both({"gamma"}), with("Any shape, Any scale=1, "), reals},
      {both({"standard_gamma"}), with("Any shape, "), reals},
      {both({"beta"}), with("Any a, Any b, "), reals},
      {both({"pareto", "weibull", "power"}), with("Any a, "), reals},
      {both({"chisquare", "standard_t"}), with("Any df, "), reals},
      {both({"poisson"}), with("Any lam=1, "), counts},
      {both({"binomial", "negative_binomial"}), with("Any n, Any p, "), counts},
      {both({"geometric"}), with("Any p, "), counts},
      {both({"dirichlet"}), with("Any alpha, "), record_multivariate},
      {both({"multinomial"}), with("int n, Any pvals, "), record_multivariate},
      {"random.RandomState.randint", bounds, record_integers},
      {"random.Generator.integers", bounds + ", bool endpoint=False", record_integers},
      {both({"choice"}), with("Any a, ") + ", bool replace=True, Any p=None", record_choice},
      {both({"permutation"}), "Any self, Any x", record_permutation},
      {both({"shuffle"}), "Any self, Tensor x, /", record_shuffle},
  };
}

}  // namespace dy2st::frameworks::numpy
