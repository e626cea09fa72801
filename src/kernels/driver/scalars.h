// Writes the statements that work on single elements.
#pragma once

#include "kernels/driver/cells.h"

namespace dy2st::kernels::driver {

void write_computation(Writer& writer, Cells& cells, const flow::Statement& statement);
void write_scalar_choice(Writer& writer, Cells& cells, const flow::Statement& choice);
void write_check(Writer& writer, graph::NodeId condition);

// Of the element that a Load reads, or that a Store writes.
loop::Value position_of(Writer& writer, graph::NodeId id);
void write_load(Writer& writer, Cells& cells, const flow::Statement& load);
void write_store(Writer& writer, Cells& cells, const flow::Statement& store);

}  // namespace dy2st::kernels::driver
