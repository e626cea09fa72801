// Operations across the lanes of vectors. With one lane, each does the obvious trivial thing.
#pragma once

#include <span>
#include <vector>

#include "kernels/loop/builder.h"

namespace dy2st::kernels::loop {

Value broadcast(Value scalar, int lanes);  // A vector that already has these lanes is returned.
Value lane(Value vector, int position);
Value half(Value vector, int which);  // 0 for the low lanes, 1 for the high.
Value concat(Value low, Value high);

// Lane i of the result is lane picks[i] of a followed by b; -1 means that any value will do.
Value shuffle(Value a, Value b, std::span<const int> picks);

// Takes each lane of two Int32 vectors as several small integers.
Value packed(PackedOp op, Value a, Value b);

// Whether any lane of a Bool is true, or every lane.
Value any(Value mask);
Value all(Value mask);

// Combines the lanes into a scalar, as a tree. `op` is Add, Mul, Min, Max, And or Or.
Value reduce(graph::Op op, Value vector);

// Lane i of the result is reduce(op, vectors[i]), at about three instructions for each vector.
// There are at most as many vectors as lanes, and the lanes past them hold anything.
Value reduce_each(graph::Op op, std::span<const Value> vectors);

// Transposes in place as many vectors as each has lanes. Results that go unused cost nothing.
void transpose(std::span<Value> rows);

// Between n vectors that hold a row-major [lanes, n] array and its n columns.
std::vector<Value> deinterleave(std::span<const Value> packed);
std::vector<Value> interleave(std::span<const Value> columns);

}  // namespace dy2st::kernels::loop
