// How an element of each real dtype lies in memory.
#pragma once

#include "graph/graph.h"

namespace dy2st::graph {

Scalar load_element(DType dtype, const void* address);
void store_element(Scalar x, void* address);

DType bitcast_dtype(DType dtype);  // What a Bitcast node makes of it.

}  // namespace dy2st::graph
