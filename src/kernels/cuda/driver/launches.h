// Writes the code that runs a script's blocks: in the driver's own threads if they are small, and
// otherwise by suspending it. A block of symbolic size may go either way.
#pragma once

#include "kernels/cuda/driver/writer.h"
#include "kernels/driver/statements.h"

namespace dy2st::kernels::cuda {

class Launches final : public driver::Launcher {
 public:
  Launches(Writer& writer, driver::Cells& cells, Assembler& assembler);

  const std::vector<std::string>& description(int block) const override {
    return descriptions_[block];
  }
  void write(int block, bool is_repeated) override;
  loop::Value write_end(const flow::Statement& statement) override;

 private:
  using Value = loop::Value;
  using Values = std::vector<Value>;

  Values table_of(const Routine& routine, const Values& buffers, Value flag);
  void write_small(const fusion::Program& program, const Values& buffers, Value flag);
  void write_large(const flow::Block& block, bool is_repeated, const Values& buffers, Value flag);

  Writer& writer_;
  driver::Cells& cells_;
  loop::Builder& b_;
  Assembler& assembler_;
  std::vector<std::vector<std::string>> descriptions_;  // By block.
};

}  // namespace dy2st::kernels::cuda
