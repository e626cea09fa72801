// CPython's object protocol, on symbolic values. Any of these may inline Python code, throw
// Raised for a Python exception, or throw Refusal.
#pragma once

#include <functional>

#include "bytecode/trace.h"
#include "frame_hook/names.h"

namespace dy2st::bytecode {

// attributes.cpp
Sym find_attr(Trace& t, Sym object, PyObject* name);  // Null in place of AttributeError.
Sym get_attr(Trace& t, Sym object, PyObject* name);
void set_attr(Trace& t, Sym object, PyObject* name, Sym value);  // A null value deletes.
// What object's, type's and the module type's own slots do. The first three give null if missing.
Sym generic_get_attr(Trace& t, Sym object, PyObject* name);
Sym class_get_attr(Trace& t, Sym cls, PyObject* name);
Sym module_get_attr(Trace& t, Sym module, PyObject* name);
void generic_set_attr(Trace& t, Sym object, PyObject* name, Sym value);
// attribute.__get__(instance, owner), for any class attribute. Null if a slot is empty.
Sym bind(Trace& t, Sym attribute, Sym instance, PyTypeObject* owner);
size_t member_offset(PyTypeObject* type, PyObject* name);
Sym member(Trace& t, Sym object, PyObject* name);  // Of a built-in type's C struct.

// calls.cpp
Sym call(Trace& t, Sym callable, Args args);
Sym inline_call(Trace& t, Sym function, const Args& args);
Sym call_builtin(Trace& t, PyObject* callable, Args args);
Sym call_special(Trace& t, Sym object, PyObject* name, Args args = {});  // Null if it has none.
PyTypeObject* method_wrapper_type();  // Of a bound slot, such as [].__len__.
Sym make_method(Trace& t, Sym function, Sym self);
void add_keywords(Trace& t, Args& args, Sym dict);
std::string qualified_name(PyObject* callable);
Sym keywords_as_dict(Trace& t, const Args& args);

// paths.cpp
Sym run_top_frame(Trace& t, const std::function<Sym()>& pending_result = {},
                  Sym generator = nullptr);

// generators.cpp
Sym resume_generator(Trace& t, Sym generator, Sym sent, Sym thrown);  // Null once it has returned.
// Gives each item to `take`. The loops of a generator expression may be rolled with it inside them,
// so it must keep its state in the heap.
void consume(Trace& t, Sym iterator, const std::function<void(Sym)>& take);
Sym returned_by(Trace& t, Sym generator);

// operators.cpp
Sym truth_of(Trace& t, Sym object);  // A bool, which may be late.
bool truth(Trace& t, Sym object);
Sym unary(Trace& t, Opcode opcode, Sym operand);
Sym binary(Trace& t, int operation, Sym left, Sym right);   // As numbered by BINARY_OP.
Sym compare(Trace& t, int operation, Sym left, Sym right);  // Py_LT and the rest.
Sym equality(Trace& t, Sym a, Sym b);                       // Identity first, as containers do.
inline bool equals(Trace& t, Sym a, Sym b) { return truth(t, equality(t, a, b)); }
Sym contains(Trace& t, Sym container, Sym item);
Sym length_of(Trace& t, Sym object);
Sym as_index(Trace& t, Sym object);  // An int, which may be open.
Size position_of(Trace& t, Sym object);
Py_ssize_t index_of(Trace& t, Sym object);
Sym get_item(Trace& t, Sym container, Sym key);
void set_item(Trace& t, Sym container, Sym key, Sym value);  // A null value deletes.
Sym make_slice(Trace& t, Syms parts);
Syms slice_parts(Trace& t, Sym slice);
Sym to_text(Trace& t, Sym object, PyObject* method);  // "__str__" or "__repr__".
Sym format(Trace& t, Sym object, Sym specification);

// iteration.cpp
Sym make_iterator(Trace& t, PyTypeObject* type, std::function<Sym()> next);
Sym iterate_over(Trace& t, PyTypeObject* type, Syms items);
Sym get_iter(Trace& t, Sym iterable);
Sym next_item(Trace& t, Sym iterator);                           // Null at the end.
Sym unless_stopped(Trace& t, const std::function<Sym()>& body);  // Null for StopIteration.
void ask_length_hint(Trace& t, Sym iterable);  // For its effects: CPython sizes a new list by it.
Syms collect(Trace& t, Sym iterable, bool is_for_tuple = false);
// Whether any item passes the test, which gives a bool. It stops at the first that does.
Sym any_item(Trace& t, Sym iterator, const std::function<Sym(Sym)>& test);
// Why a loop over such an iterator cannot be one segment, once the iterator is real.
Reason reason_to_step(PyTypeObject* iterator_type);

// exceptions.cpp
// With no arguments, the exception's message is unknown, and reading it is refused.
[[noreturn]] void raise_error(Trace& t, PyObject* type, std::optional<Syms> args = std::nullopt);
[[noreturn]] void raise_pending_error(Trace& t);  // The one that is set in the thread state.
Sym to_exception(Trace& t, Sym class_or_instance);
bool matches(Trace& t, Sym exception, Sym classes);
Sym unless_raises(Trace& t, PyObject* type, const std::function<Sym()>& body);  // Else null.

// constants.cpp
Ref freeze(Trace& t, Sym object);  // A real, equal value made of constants, or null.
Sym lift(Trace& t, PyObject* computed);
Sym evaluate(Trace& t, const std::function<PyObject*()>& c_api_call);
Sym evaluate_call(Trace& t, PyObject* pure_callable, const Args& args);
Sym evaluate_on_constants(Trace& t, PyObject* pure_callable, const Args& args);
PyObject* name_of(Trace& t, Sym string);

// open_values.cpp. The first two give null where the values have to be forced.
Sym evaluate_on_open(Trace& t, PyObject* pure_callable, const Args& args);
Sym format_later(Trace& t, Sym object, PyObject* specification);
Sym join_text(Trace& t, const Syms& parts);
Sym read_tuple(Trace& t, const Syms& reals);  // A real tuple, which the guards make on each run.

// patterns.cpp
Sym match_kind(Trace& t, Sym subject, unsigned long type_flag);
// Each gives a tuple of the parts, or None.
Sym match_keys(Trace& t, Sym subject, Sym keys);
Sym match_class(Trace& t, Sym subject, Sym cls, size_t positional, Sym keywords);

// imports.cpp
Sym import_name(Trace& t, Sym globals, PyObject* name, Sym from_list, Sym level);

// models/
Sym value_set_in_trace(Trace& t, Sym context_variable);  // Null if it has not been set.
std::vector<Effect> noted_settings(Trace& t);  // Of context variables, in branches and loops.
Sym deep_copy(Trace& t, Sym object);
Sym product(Trace& t, Sym iterable);
void extend_list(Trace& t, Sym list, Sym iterable);
bool is_instance(Trace& t, Sym object, Sym classes);
void for_each_entry(Trace& t, Sym mapping, const std::function<void(Sym, Sym)>& visit);
Sym make_set(Trace& t, Ref tokens);
Syms members_of(Trace& t, Sym set);  // In the order of iteration.

}  // namespace dy2st::bytecode
