#include "kernels/fusion/fuse.h"

#include "kernels/fusion/epilogues.h"
#include "kernels/fusion/overwrites.h"
#include "kernels/fusion/partition.h"
#include "kernels/fusion/prepare.h"

namespace dy2st::kernels::fusion {

Program fuse(const graph::Graph& graph, Processor processor) {
  Program program = partition(prepare(graph, processor));
  attach_epilogues(program);
  resolve_overwrites(program);  // After epilogues, which make products read their operands later.
  return program;
}

}  // namespace dy2st::kernels::fusion
