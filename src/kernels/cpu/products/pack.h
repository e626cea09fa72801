// Copies a block of a matrix into panels, the layout that Multiply's Outer form reads fastest.
//
// A panel holds one tile of columns. Its rows are whole vectors, padded with zeros or with the last
// column, and follow each other. It has room for a multiple of the lane count of rows.
#pragma once

#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

struct Pack {
  struct Call {
    const std::byte* from;
    std::byte* panels;
    int64_t depth, columns;
  };

  // For a kernel on which read_panels() was called.
  Pack(const Multiply& reader, Strides source)
      : format(reader.format),
        columns(reader.columns),
        source(source),
        pitch(reader.b.row),
        panel_stride(reader.panel_stride) {}

  // Panels side by side, which make a row-major matrix with room for whole panels and squares.
  Pack(Format format, Tiling columns, Strides source, int64_t pitch)
      : format(format),
        columns(columns),
        source(source),
        pitch(pitch),
        panel_stride(columns.tile) {}

  static constexpr const char* kName = "pack";
  void emit(loop::Builder& b) const;
  void emit(loop::Value from, loop::Value panels, loop::Value depth, loop::Value count) const;
  auto operator<=>(const Pack&) const = default;

  Format format;
  Tiling columns;
  Strides source;
  int64_t pitch;
  Number panel_stride;
};

}  // namespace dy2st::kernels::cpu
