// What can be asked of an array or a dtype without reading an element.
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

struct Type {
  DType dtype;
  Shape shape;
};

Type type_of(const Args& args, const Operand& operand) {
  if (operand.kind == Kind::Tensor) {
    const Tensor& tensor = args.recording.tensor(operand.tensor);
    return {tensor.dtype, tensor.shape()};
  }
  const ArrayLike array = array_like(args.recording, operand);
  return {array.dtype(), array.shape()};
}

Recorder query(Operand (*answer)(const Type&)) {
  return [=](const Args& args) { return answer(type_of(args, args["a"])); };
}

Operand tuple_of(const Shape& sizes, Size factor = 1) {
  std::vector<Operand> items;
  for (const Size size : sizes) items.push_back(size_operand(size * factor));
  return tuple_operand(std::move(items));
}

Operand count_of(const Type& a) { return size_operand(graph::element_count(a.shape)); }

Operand length_of(const Type& a) {
  require(!a.shape.empty(), "the array has no dimensions");
  return size_operand(a.shape[0]);
}

Operand record_strides(const Args& args) {
  const Tensor& a = args.tensor("a");
  cover(!is_empty(a.shape()), "the array is empty");
  return tuple_of(a.layout.strides, item_size(a.dtype));
}

Operand record_size_along(const Args& args) {
  const Shape shape = type_of(args, args["a"]).shape;
  return size_operand(shape[args.axis("axis", shape.size())]);
}

Operand record_is_scalar(const Args& args) {
  const Operand& element = args["element"];
  return bool_operand(element.kind != Kind::Tensor ||
                      args.recording.is_scalar(args.tensor("element")));
}

Operand record_normalize_axis(const Args& args) {
  require(args.integer("ndim") >= 0, "the rank is negative");
  return size_operand(args.axis("axis", args.integer("ndim")));
}

Operand record_broadcast_shapes(const Args& args) {
  Shape shape;
  for (const Operand& item : args["shapes"].items) {
    const Shape own = sizes_in(args.recording, item);
    check_given_shape(args.graph(), own);
    shape = broadcast(shape, own);
  }
  return tuple_of(shape);
}

// A function of dtypes is called now. With `takes_values`, an array stands for its dtype, and one
// Python number is as good as another of its type.
template <bool takes_values>
Operand record_type_function(const Args& args) {
  const Library& library = args.recording.library;
  const std::vector<Operand>& items = args["items"].items;
  const Ref all = Ref::checked(PyTuple_New(std::ssize(items)));
  for (size_t i = 0; i < items.size(); ++i) {
    Ref object = items[i].object;
    if (takes_values && items[i].kind == Kind::Tensor) {
      object = library.object_for(args.recording.tensor(items[i].tensor).dtype);
    } else if (takes_values && items[i].kind != Kind::Constant && number_type(items[i])) {
      const DType dtype = *number_type(items[i]);
      // The dtype of an int that is alone depends on its value, but this one fits an int64.
      object = number_operand(constant(args.graph(), {dtype, 0})).object;
    } else {
      // Some of the names of other dtypes warn.
      const bool is_name = as_text(items[i]) && !(args.name == "can_cast" && i == 2);
      cover(items[i].kind == Kind::Constant && (!is_name || library.dtype_named_by(object.get())),
            "an argument is no dtype of numbers");
    }
    PyTuple_SET_ITEM(all.get(), i, object.release());
  }
  Ref result = Ref::checked(PyObject_Call(args.call.callable, all.get(), nullptr));
  if (PyBool_Check(result.get())) return constant_operand(std::move(result));
  const std::optional<DType> dtype = library.dtype_named_by(result.get());
  cover(dtype.has_value(), "the dtype is not that of an ordinary number");
  return constant_operand(library.object_for(*dtype));
}

}  // namespace

Rows query_rows() {
  const std::string any = "Any a", array = "Tensor a";
  return {
      {"shape", any, query([](const Type& a) { return tuple_of(a.shape); })},
      {"ndim", any, query([](const Type& a) { return int_operand(std::ssize(a.shape)); })},
      {"size", any, query(count_of)},
      {"np.size", "Any a, int axis", record_size_along},
      {"array.__len__", array, query(length_of)},
      {".itemsize", array, query([](const Type& a) { return size_operand(item_size(a.dtype)); })},
      {".nbytes", array, query([](const Type& a) {
         return size_operand(graph::element_count(a.shape) * item_size(a.dtype));
       })},
      {".strides", array, record_strides},
      {".dtype", array,
       [](const Args& a) {
         return constant_operand(a.recording.library.object_for(a.tensor("a").dtype));
       }},
      {"np.iscomplexobj", "Any a, /",
       query([](const Type& a) { return bool_operand(is_complex(a.dtype)); })},
      {"np.isrealobj", "Any a, /",
       query([](const Type& a) { return bool_operand(!is_complex(a.dtype)); })},
      {"np.isscalar", "Operand element", record_is_scalar},
      {"np.broadcast_shapes", "Rest shapes, /", record_broadcast_shapes},
      {"_core._multiarray_umath.normalize_axis_index", "int axis, int ndim, str msg_prefix=None",
       record_normalize_axis},
      {"np.dtype np.promote_types np.issubdtype np.can_cast", "Rest items, /",
       record_type_function<false>},
      {"np.result_type", "Rest items, /", record_type_function<true>},
  };
}

}  // namespace dy2st::frameworks::numpy
