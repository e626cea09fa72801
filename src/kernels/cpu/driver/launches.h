// Writes the code that runs a script's blocks.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/cpu/assemble.h"
#include "kernels/cpu/driver/writer.h"

namespace dy2st::kernels::cpu {

// The driver calls the kernels of a small block itself, and has the smallest of them in its own
// code. Any other block is a Routine.
class Launches {
 public:
  Launches(Writer& writer, Assembler& assembler);

  void write(int block, bool is_repeated);
  const std::vector<std::string>& description(int block) const { return notes_[block].description; }

 private:
  using Value = loop::Value;

  struct Notes {
    std::vector<std::string> description;
    graph::Shape sizes;  // By word.
    bool is_direct = false;
  };

  std::vector<Value> buffers_of(const flow::Block& block);
  void write_call(int block, std::vector<Value> buffers);
  void write_stages(int block, std::span<const Value> buffers, bool is_repeated);
  void write_stage(Stage& stage, std::vector<Value> slots, Value tasks, bool may_splice);

  Writer& writer_;
  loop::Builder& b_;
  Assembler& assembler_;
  std::vector<Notes> notes_;        // By block.
  size_t arena_ = 0, scratch_ = 0;  // Where the frame has those of the direct blocks.
  std::map<const loop::Function*, size_t> spliced_nodes_;
};

}  // namespace dy2st::kernels::cpu
