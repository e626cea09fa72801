// Python's bools, ints and floats where they are not constants.
//
// One that varies between calls stays a real object. Sums and products of such ints are symbolic
// sizes, and any other pure function of them is called again by the guards. A *late* number is
// known only to the running plan, which checks for whatever would make Python raise or overflow.
#pragma once

#include "bytecode/trace.h"

namespace dy2st::bytecode {

// Both give a constant where they can.
Sym number(Trace& t, Size size);
Sym number(Trace& t, Value scalar);

bool is_late(Sym object);
bool is_number(Trace& t, Sym object);      // Of exactly one of the three types.
bool fits_in_graph(Trace& t, Sym object);  // The same, unless it is a very large int.

Value value_of(Trace& t, Sym number);
std::optional<Size> size_of(Trace& t, Sym int_or_bool);  // Nothing if it is very large.

// A bool. A fact that is known at entry is assumed.
Sym truth_of(Trace& t, graph::Fact fact);
Sym negation(Trace& t, Sym boolean);

// Whether the guards can come by it: it is real, or an int that a few operators made of such. The
// `parts` of that are its operands and the number of its operator.
bool is_readable(Sym object, int depth = 0);
Sym as_read(Trace& t, Sym object);  // Such an object, or a new tuple of them, as a real one.
// For `batches[step]` or `step in milestones`, which need not hold the step to its value. Null
// unless the key is a readable int that varies, the container is as it was, and the reader answers.
Sym read_by_varying_key(Trace& t, guards::Reader reader, Sym container, Sym key);

// These take numbers of which at least one is open. They give null to leave it to CPython.
Sym apply_to_numbers(Trace& t, int operation, Sym left, Sym right);  // As numbered by BINARY_OP.
Sym compare_numbers(Trace& t, int operation, Sym left, Sym right);
Sym call_on_number(Trace& t, PyObject* pure_callable, Sym number);
Sym call_formula(Trace& t, PyObject* pure_callable, const Syms& operands);  // Of `math`.
// A formula of Framework's. Python may raise wherever it is not finite, so the plan checks that.
std::optional<Value> finite_formula(Trace& t, std::string_view name,
                                    const std::vector<Value>& operands);

// complex_numbers.cpp. The last two give null unless an operand is late, and they can do it.
Sym complex_number(Trace& t, Value scalar);
Value complex_value_of(Trace& t, Sym number);
Sym apply_to_complex(Trace& t, int operation, Sym left, Sym right);
Sym call_on_complex(Trace& t, const std::string& name, const Syms& operands);

// A late number that follows from what is known at entry can still be forced, by this action.
Sym forcible_as(Sym number, Action action, Syms operands);
bool can_be_forced(Sym object);

Value empty_vector(graph::Graph& graph, graph::DType dtype);
Size as_length(Value scalar);
Value select_vector(Value condition, Value a, Value b);

}  // namespace dy2st::bytecode
