// Transposes between a few rows of a tensor and a buffer that has one vector for each column.
#pragma once

#include "kernels/loop/builder.h"

namespace dy2st::kernels::cpu {

// The rows become lanes. A row's columns are adjacent.
struct Tiles {
  loop::Value first;  // A pointer into the tensor.
  graph::DType dtype;
  loop::Value row_step;
  loop::Value rows;     // At least one. Those beyond the lanes do not count.
  loop::Value columns;  // No more than a register has Float32 lanes.

  loop::Value buffer;
  int lanes;
};

// The dtype that the buffer holds, since masks cannot be shuffled.
constexpr graph::DType tile_dtype(graph::DType dtype) {
  return dtype == graph::DType::Bool ? graph::DType::Int32 : dtype;
}

void load_tiles(const Tiles& tiles);   // Into the buffer.
void store_tiles(const Tiles& tiles);  // Out of it.

}  // namespace dy2st::kernels::cpu
