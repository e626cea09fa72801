// A graph after fusion: steps that run in order, and the buffers between them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/fusion/kernel.h"

namespace dy2st::kernels::fusion {

// Only the treatment of matrix products depends on it.
enum class Processor : uint8_t { Cpu, Gpu };

struct Buffer {
  enum class Kind : uint8_t { Temporary, Parameter, Result, Literal };

  Kind kind;
  DType dtype;
  Size count;
  int argument = -1;          // Of a Parameter or a Result: its place among Plan::run's buffers.
  std::vector<int64_t> bits;  // Of a Literal.

  // A value written over another is a buffer of its own that names the other's memory here, until
  // resolve_overwrites. Otherwise this is the buffer's own id.
  BufferId memory = -1;
};

// A tensor among the elements of a buffer.
struct Tensor {
  BufferId buffer;
  Size offset;
  Shape shape, strides;
};

struct ProductCall {
  Op op;
  DType dtype;                   // Of the node's first input.
  std::vector<Tensor> operands;  // Without the base of a Scatter, which `result` holds already.
  Tensor result;
  graph::AttentionOptions attention;
  graph::ConvOptions conv;
  std::vector<int64_t> attrs;        // The node's.
  std::optional<DType> right_dtype;  // Of a MatMul's second operand, if that holds halves.
  bool in_bfloat16 = false;          // Its operands are bfloat16, or widened copies of that.
};

// The run fails here if the Int32 in `flag` is zero, after `undo` has restored the parameters.
struct Checkpoint {
  BufferId flag;
  std::vector<Kernel> undo;
};

// One of the three, or a product with a kernel as its epilogue.
struct Step {
  std::optional<Kernel> kernel;
  std::optional<ProductCall> product;
  std::optional<Checkpoint> checkpoint;
};

struct Program {
  BufferId add(Buffer buffer);
  BufferId add_temporary(DType dtype, Size count);

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

// Neither lists the result of a product that has an epilogue, which is never stored.
std::vector<BufferId> buffers_read(const Step& step);
std::vector<BufferId> buffers_written(const Step& step);

std::string summarize(const Step& step);
std::string print(const Program& program);

}  // namespace dy2st::kernels::fusion
