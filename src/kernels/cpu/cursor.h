// The point of a kernel that the code being written is at, and the memory that it reaches from
// there.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/tiles.h"
#include "kernels/fusion/kernel.h"
#include "kernels/loop/builder.h"

namespace dy2st::kernels::cpu {

class Cursor {
 public:
  struct Vector {
    int axis = -1;
    int lanes = 1;
    loop::Value active;  // How many of its lanes exist, unless all surely do. It may exceed them.
  };

  Cursor(const fusion::Kernel& kernel, loop::Builder& builder);

  loop::Value word(int parameter, size_t place);  // Of the array that a parameter points to.
  loop::Value value_of(graph::Size size);
  loop::Value extent(int axis) { return value_of(kernel_.extents[axis]); }
  const graph::Shape& sizes() const { return sizes_; }  // Those that the caller has to pass.

  loop::Value mask();
  loop::Value position(const fusion::Affine& affine);  // Of the first lane.
  loop::Value lane_positions(const fusion::Affine& affine, graph::DType dtype);

  // `step` is from each lane to the next. A false `guard` masks every lane.
  loop::Value read(graph::DType dtype, const loop::Address& address, graph::Size step,
                   loop::Value guard = {});
  void write(const loop::Address& address, graph::Size step, loop::Value value);

  loop::Value load(const fusion::Term& term, std::span<const loop::Value> operands);

  // Several values go to adjacent elements, of which the store has the first.
  void store(const fusion::Store& first, std::span<const loop::Value> values);

  Tiles tiles(graph::DType dtype, int slot, const fusion::Affine& address, loop::Value columns,
              loop::Value buffer);

  Vector vector;
  std::vector<loop::Value> counters;  // By axis.
  std::vector<loop::Value> pointers;  // By slot.

 private:
  loop::Value active_lanes();
  loop::Value mask_with(loop::Value guard);
  loop::Value lane_offsets(graph::Size step, graph::DType dtype = graph::DType::Int64);
  loop::Value load_interleaved(const fusion::Term& term, int64_t step);

  const fusion::Kernel& kernel_;
  loop::Builder& b_;
  graph::Shape sizes_;
};

}  // namespace dy2st::kernels::cpu
