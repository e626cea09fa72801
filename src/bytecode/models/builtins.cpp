// Built-in functions on any object, numbers and text, and the operator and functools modules.
#include <Python.h>
#include <opcode.h>

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/models/model.h"
#include "bytecode/numbers.h"

namespace dy2st::bytecode {
namespace {

Sym pure(Trace& t, Args& args) { return evaluate_call(t, args.callee, args); }

// A function of `math`, which takes a tensor for the number that this method of it gives.
template <Spelling method>
Sym pure_on_numbers(Trace& t, Args& args) {
  for (Sym& value : args.values) {
    if (!t.is_tensor(value)) continue;
    value = call_special(t, value, operator""_s < method>());
    if (value == nullptr) raise_error(t, PyExc_TypeError);
  }
  return pure(t, args);
}

// For a pure function whose argument at `position` may be any iterable.
template <size_t position>
Sym pure_on_items(Trace& t, Args& args) {
  args.values[position] = t.make_list(collect(t, get_iter(t, args[position])));
  return pure(t, args);
}

// For a pure function that only looks at the list that it is given first.
Sym pure_on_list(Trace& t, Args& args) {
  if (t.type_of(args[0]) == &PyList_Type) {
    if (args[0]->real) check_guardable(PyList_GET_SIZE(args[0]->real.get()));
    args.values[0] = t.make_tuple(t.items(args[0]));
  }
  return pure(t, args);
}

// "{0.name}" would read a class's attribute unguarded.
Sym format_fields(Trace& t, Args& args) {
  bool is_in_name = false;
  for (const char c : text_of(name_of(t, args[0]))) {
    if (is_in_name && c == '.') refuse("a format that reads attributes");
    is_in_name = c == '{' || (is_in_name && c != '}' && c != ':');
  }
  return pure(t, args);
}

// Such as float(x), which is x.__float__() unless x is a constant.
template <Spelling method>
Sym pure_or_special(Trace& t, Args& args) {
  const bool has_digits = args.count() == 2 && !PyType_Check(args.callee);  // Of round().
  if (!args.keywords.empty() || (args.count() != 1 && !has_digits) ||
      t.is_constant_type(t.type_of(args[0])) || (has_digits && t.is_none(args[1]))) {
    return pure(t, args);
  }
  const Sym result = call_special(t, args[0], operator""_s < method>(), args.without_first());
  if (result == nullptr) refuse(std::string("converting a ") + args[0]->type->tp_name);
  if (PyType_Check(args.callee) && as_object(t.type_of(result)) != args.callee) {
    refuse("a conversion that gives another type");
  }
  return result;
}

Sym make_complex(Trace& t, Args& args) {
  for (Sym& value : args.values) {
    if (t.is_tensor(value) && t.is_a(value, &PyFloat_Type))
      value = call_special(t, value, "__float__"_s);
  }
  return pure(t, args);
}

template <int operation>
Sym apply_binary(Trace& t, Args& args) {
  return binary(t, operation, args[0], args[1]);
}

template <int operation>
Sym apply_comparison(Trace& t, Args& args) {
  return compare(t, operation, args[0], args[1]);
}

Sym divide_with_remainder(Trace& t, Args& args) {
  const auto is_numpys = [&](Sym x) { return t.family_of(x) == Family::Scalar; };
  const auto is_in_graph = [&](Sym x) { return is_late(x) || is_numpys(x); };
  const auto divides = [&](Sym x) {
    return t.type_of(x) == &PyLong_Type ||
           (is_number(t, x) && std::ranges::any_of(args.values, is_in_graph)) || is_numpys(x);
  };
  if (!divides(args[0]) || !divides(args[1])) return pure(t, args);
  return t.make_tuple(
      {binary(t, NB_FLOOR_DIVIDE, args[0], args[1]), binary(t, NB_REMAINDER, args[0], args[1])});
}

void refuse_placeholders(Trace& t, const Syms& values) {
  if constexpr (PY_MINOR_VERSION >= 14) {
    static PyObject* const placeholder = import_module("_functools").attr("Placeholder").release();
    for (const Sym value : values) {
      if (t.same(value, t.fixed(placeholder))) refuse("a partial with placeholders");
    }
  }
}

Sym make_partial(Trace& t, Args& args) {
  refuse_placeholders(t, args.values);
  auto* const type = reinterpret_cast<PyTypeObject*>(args.callee);
  if (t.type_of(args[0])->tp_call == nullptr) raise_error(t, PyExc_TypeError);
  if (t.is_a(args[0], type)) refuse("a partial of a partial");
  const Sym partial = t.make(type, actions::call, {t.fixed(type), args[0]});
  t.set_field(partial, member_offset(type, "func"_s), args[0]);
  t.set_field(partial, member_offset(type, "args"_s),
              t.make_tuple({args.values.begin() + 1, args.values.begin() + args.count()}));
  t.set_field(partial, member_offset(type, "keywords"_s), keywords_as_dict(t, args));
  return partial;
}

Sym call_partial(Trace& t, Args& args) {
  Args all{t.items(member(t, args[0], "args"_s)), {}, args.is_plain_call};
  refuse_placeholders(t, all.values);
  all.values.insert(all.values.end(), args.values.begin() + 1, args.values.begin() + args.count());
  const Sym keywords = t.make_dict();
  for (const Sym given : {member(t, args[0], "keywords"_s), keywords_as_dict(t, args)}) {
    for_each_entry(t, given, [&](Sym name, Sym value) { t.dict_set(keywords, name, value); });
  }
  add_keywords(t, all, keywords);
  return call(t, member(t, args[0], "func"_s), std::move(all));
}

Sym make_getter(Trace& t, Args& args) {
  auto* const type = reinterpret_cast<PyTypeObject*>(args.callee);
  for (const Sym key : args.values) {
    if (std::string_view(type->tp_name).ends_with("attrgetter")) name_of(t, key);
  }
  const Sym getter = t.make(type, actions::call, args.with_first(t.fixed(type)).values);
  getter->items = args.values;
  return getter;
}

// A getter pickles as (class, keys).
Ref read_getter_keys(PyObject* getter, PyObject*) {
  const Ref pickled = Ref::checked(PyObject_CallMethodNoArgs(getter, "__reduce__"_s));
  return Ref::borrow(PyTuple_GET_ITEM(pickled.get(), 1));
}

Sym get_dotted(Trace& t, Sym object, Sym path) {
  for (const Sym name : t.items(call_special(t, path, "split"_s, {{t.constant("."_s)}}))) {
    object = get_attr(t, object, name_of(t, name));
  }
  return object;
}

template <Sym (*get)(Trace&, Sym, Sym)>
Sym call_getter(Trace& t, Args& args) {
  Syms values = args[0]->real ? t.items(t.read(read_getter_keys, args[0])) : args[0]->items;
  for (Sym& value : values) value = get(t, args[1], value);
  return values.size() == 1 ? values[0] : t.make_tuple(std::move(values));
}

Ref read_cached(PyObject* wrapper, PyObject* arguments) {
  return Ref::borrow(frame_hook::cached_result(wrapper, arguments));
}

Ref read_keyword_mark(PyObject* wrapper, PyObject*) {
  return Ref::borrow(frame_hook::keyword_mark(wrapper));
}

Ref read_wrapped(PyObject* wrapper, PyObject*) {
  return Ref::borrow(frame_hook::cached_function(wrapper));
}

// The operands are the result, the names of the keywords, the wrapper and its arguments.
Ref enter_in_cache(actions::Operands operands, size_t) {
  return frame_hook::call_for_result(operands[2], operands.subspan(3), operands[1], operands[0]);
}

Effect entry_for(Trace& t, const Args& args, Sym result) {
  const Ref names = actions::make_tuple(args.keywords, 0);
  return {enter_in_cache, args.with_first(t.constant(names.get())).with_first(result).values};
}

// No cache has seen a new tensor, so that is a miss, whose result is entered when the segment ends.
Sym call_uncached(Trace& t, const Args& args) {
  const Sym wrapper = t.for_writing(args[0]);
  for (const Sym value : args.values) t.key_of(value);
  Args inner = args.without_first();
  inner.is_plain_call = false;
  const Sym result = call(t, t.read(read_wrapped, wrapper), std::move(inner));
  t.add_effect(entry_for(t, args, result));
  return result;
}

// What `typing` caches, such as Optional[int], follows from the arguments. Null for anything else.
Sym evaluate_type_hint(Trace& t, const Args& args) {
  PyObject* const function =
      args[0]->real ? frame_hook::cached_function(args[0]->real.get()) : nullptr;
  const auto is_real = [](Sym x) { return static_cast<bool>(x->real); };
  if (function == nullptr || !PyFunction_Check(function) || !args.keywords.empty() ||
      PyFunction_GET_GLOBALS(function) != PyModule_GetDict(import_module("typing").get()) ||
      !std::ranges::all_of(args.values, is_real)) {
    return nullptr;
  }
  std::vector<PyObject*> operands;
  for (const Sym value : args.values) {
    PyObject* const constant = t.constant_of(value);
    operands.push_back(constant != nullptr ? constant : t.identity_of(value));
  }
  return t.constant(actions::call(operands, 0).get());
}

// The real call is still made, to keep the cache's counts and order.
Sym call_cached(Trace& t, Args& args) {
  if (const Sym hint = evaluate_type_hint(t, args)) return hint;
  if (t.canonical(args[0])->is_written) refuse("a cached function whose cache has just changed");
  const auto is_new_tensor = [&](Sym x) { return !x->real && t.family_of(x) == Family::Tensor; };
  if (std::ranges::any_of(args.values, is_new_tensor)) return call_uncached(t, args);
  Syms parts;
  for (size_t i = 1; i < args.values.size(); ++i) {
    if (i == args.count()) parts.push_back(t.read(read_keyword_mark, args[0]));
    if (i >= args.count()) parts.push_back(t.constant(args.keywords[i - args.count()]));
    const Key part = t.key_of(args[i]);
    if (!part.is_constant && !args[i]->real) refuse("a cached function of a new object");
    parts.push_back(part.is_constant ? t.constant(part.token.get()) : args[i]);
  }
  const Sym result = t.read(read_cached, args[0], read_tuple(t, parts));
  if (result == nullptr) refuse("a call that functools.lru_cache has not seen");
  t.add_effect(entry_for(t, args, result));
  return result;
}

Sym identity_number(Trace& t, Args& args) {
  if (!args[0]->real) refuse("id() of a new object");
  return evaluate(t, [&] { return PyLong_FromVoidPtr(t.address_of(args[0])); });
}

Sym get_attribute(Trace& t, Args& args) {
  if (args.count() == 2) return get_attr(t, args[0], name_of(t, args[1]));
  const Sym found = find_attr(t, args[0], name_of(t, args[1]));
  return found != nullptr ? found : args[2];
}

Sym set_attribute(Trace& t, Args& args) {
  set_attr(t, args[0], name_of(t, args[1]), args.get(2));
  return t.none();
}

Ref read_referent(PyObject* reference, PyObject*) {
  return Ref::borrow(frame_hook::referent(reference));
}

constexpr Model kModels[] = {
    {"divmod", 2, 2, divide_with_remainder},
    {"bytes ord chr bin hex oct hash", 0, kAny, pure},
    {"math:acos math:acosh math:asin math:asinh math:atan math:atan2 math:atanh math:ceil "
     "math:copysign math:cos math:cosh math:degrees math:erf math:erfc math:exp math:exp2 "
     "math:expm1 math:fabs math:floor math:fmod math:frexp math:gamma math:hypot math:isclose "
     "math:isfinite math:isinf math:isnan math:lgamma math:log math:log10 math:log1p math:log2 "
     "math:modf math:pow math:radians math:sin math:sinh math:sqrt math:tan math:tanh",
     0, kAny, pure_on_numbers<"__float__">, kKeywords},
    {"math:comb math:factorial math:gcd math:isqrt math:lcm", 0, kAny,
     pure_on_numbers<"__index__">},
    {"math:ldexp math:trunc", 1, 2, pure},
    {"complex", 0, 2, make_complex},
    {"_bisect:bisect_left _bisect:bisect_right", 2, 4, pure_on_list},
    {"math:fsum", 1, 1, pure_on_items<0>},
    {"str.join", 2, 2, pure_on_items<1>},
    {"str.format str.format_map", 1, kAny, format_fields, kKeywords},
    {"abs _operator:abs", 1, 1, pure_or_special<"__abs__">},
    {"round", 1, 2, pure_or_special<"__round__">, kKeywords},
    {"int", 0, 2, pure_or_special<"__int__">, kKeywords},
    {"float", 0, 1, pure_or_special<"__float__">},
    {"bool _operator:truth", 0, 1,
     [](Trace& t, Args& a) { return a.count() == 1 ? truth_of(t, a[0]) : t.boolean(false); }},
    {"str", 0, 1,
     [](Trace& t, Args& a) { return a.count() == 0 ? pure(t, a) : to_text(t, a[0], "__str__"_s); }},
    {"repr object.__str__", 1, 1, [](Trace& t, Args& a) { return to_text(t, a[0], "__repr__"_s); }},
    {"format", 1, 2,
     [](Trace& t, Args& a) { return format(t, a[0], a.count() == 2 ? a[1] : t.constant(""_s)); }},
    {"object.__format__", 2, 2,
     [](Trace& t, Args& a) {
       if (PyUnicode_GET_LENGTH(name_of(t, a[1])) != 0) raise_error(t, PyExc_TypeError);
       return to_text(t, a[0], "__str__"_s);
     }},
    {"slice", 1, 3,
     [](Trace& t, Args& a) {
       return make_slice(t, a.count() == 1 ? Syms{t.none(), a[0]} : a.values);
     }},
    {"slice.indices", 2, 2, pure},

    {"len", 1, 1, [](Trace& t, Args& a) { return length_of(t, a[0]); }},
    {"id", 1, 1, identity_number},
    {"callable", 1, 1, [](Trace& t, Args& a) { return t.boolean(t.type_of(a[0])->tp_call); }},
    {"getattr", 2, 3, get_attribute},
    {"hasattr", 2, 2,
     [](Trace& t, Args& a) { return t.boolean(find_attr(t, a[0], name_of(t, a[1]))); }},
    {"setattr", 3, 3, set_attribute},
    {"delattr", 2, 2, set_attribute},
    {"vars", 1, 1,
     [](Trace& t, Args& a) {
       const Sym dict = find_attr(t, a[0], "__dict__"_s);
       if (dict == nullptr) raise_error(t, PyExc_TypeError);
       return dict;
     }},

    {"_operator:add", 2, 2, apply_binary<NB_ADD>},
    {"_operator:sub", 2, 2, apply_binary<NB_SUBTRACT>},
    {"_operator:mul", 2, 2, apply_binary<NB_MULTIPLY>},
    {"_operator:truediv", 2, 2, apply_binary<NB_TRUE_DIVIDE>},
    {"_operator:floordiv", 2, 2, apply_binary<NB_FLOOR_DIVIDE>},
    {"_operator:mod", 2, 2, apply_binary<NB_REMAINDER>},
    {"_operator:matmul", 2, 2, apply_binary<NB_MATRIX_MULTIPLY>},
    {"_operator:and_", 2, 2, apply_binary<NB_AND>},
    {"_operator:or_", 2, 2, apply_binary<NB_OR>},
    {"_operator:xor", 2, 2, apply_binary<NB_XOR>},
    {"pow _operator:pow", 2, 2, apply_binary<NB_POWER>},
    {"_operator:lt", 2, 2, apply_comparison<Py_LT>},
    {"_operator:le", 2, 2, apply_comparison<Py_LE>},
    {"_operator:eq", 2, 2, apply_comparison<Py_EQ>},
    {"_operator:ne", 2, 2, apply_comparison<Py_NE>},
    {"_operator:gt", 2, 2, apply_comparison<Py_GT>},
    {"_operator:ge", 2, 2, apply_comparison<Py_GE>},
    {"_operator:neg", 1, 1, [](Trace& t, Args& a) { return unary(t, Opcode::Negative, a[0]); }},
    {"_operator:index", 1, 1, [](Trace& t, Args& a) { return as_index(t, a[0]); }},
    {"_operator:getitem", 2, 2, [](Trace& t, Args& a) { return get_item(t, a[0], a[1]); }},

    {"_operator:itemgetter _operator:attrgetter", 1, kAny, make_getter},
    {"_operator:itemgetter.__call__", 2, 2, call_getter<get_item>},
    {"_operator:attrgetter.__call__", 2, 2, call_getter<get_dotted>},

    {"_functools:partial", 1, kAny, make_partial, kKeywords},
    {"_functools:partial.__call__", 1, kAny, call_partial, kKeywords},
    {"_functools:_lru_cache_wrapper.__call__", 1, kAny, call_cached, kKeywords},
    {"_functools:_lru_cache_wrapper.__get__", 3, 3,
     [](Trace& t, Args& a) { return t.is_none(a[1]) ? a[0] : make_method(t, a[0], a[1]); }},
    {"_weakref:ref.__call__", 1, 1, [](Trace& t, Args& a) { return t.read(read_referent, a[0]); }},
    {"sys:getrecursionlimit", 0, 0, [](Trace& t, Args& a) { return t.result_of(a.callee); }},
};

}  // namespace

std::span<const Model> builtin_models() { return kModels; }

}  // namespace dy2st::bytecode
