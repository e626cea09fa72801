// Writes the code that runs a script's blocks.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/cpu/assemble.h"
#include "kernels/cpu/driver/writer.h"
#include "kernels/driver/statements.h"

namespace dy2st::kernels::cpu {

// The driver calls the kernels of a small block itself, and has the smallest of them in its own
// code. Any other block is a Routine. A symbolic one in a loop goes either way, by its sizes.
class Launches final : public driver::Launcher {
 public:
  Launches(Writer& writer, driver::Cells& cells, Assembler& assembler);

  void write(int block, bool is_repeated) override;
  loop::Value write_end(const flow::Statement& statement) override;
  const std::vector<std::string>& description(int block) const override {
    return notes_[block].description;
  }

 private:
  using Value = loop::Value;

  struct Notes {
    std::vector<std::string> description;
    graph::Shape sizes;  // By word.
    bool can_be_direct = false;
  };

  // Where a block that the driver runs itself has its memory.
  struct Memory {
    std::vector<Value> buffers, pools;
    Value scratch;
  };

  bool is_final(int block) const;
  Value value_of(const Quantity& quantity);
  Value estimate_of(const Quantity& cycles);
  Value lay_out_pools(Memory& memory);
  void write_call(std::vector<Value> buffers);
  void write_stages(const Memory& memory, bool is_repeated);
  void write_stage(Stage& stage, std::vector<Value> slots, Value scratch, bool is_repeated);

  Routine& routine() const { return writer_.driver().blocks[block_].routine; }

  Writer& writer_;
  driver::Cells& cells_;
  loop::Builder& b_;
  Assembler& assembler_;
  std::vector<Notes> notes_;                    // By block.
  int block_ = 0;                               // The one being written.
  size_t arena_ = 0, scratch_ = 0, pools_ = 0;  // In the frame, for the direct blocks.
  std::map<const loop::Function*, size_t> spliced_nodes_;
};

}  // namespace dy2st::kernels::cpu
