// Writes a script as one function of the loop IR, for any back end.
#pragma once

#include <string>
#include <vector>

#include "kernels/driver/cells.h"

namespace dy2st::kernels::driver {

// Writes the code that runs a script's blocks, and that ends a run.
class Launcher {
 public:
  virtual const std::vector<std::string>& description(int block) const = 0;
  virtual void write(int block, bool is_repeated) = 0;
  virtual loop::Value write_end(const flow::Statement& end) = 0;  // Gives what to return.

 protected:
  ~Launcher() = default;
};

// The pointers that a block's program is given. Without `logs_changes`, nothing can be undone.
std::vector<loop::Value> buffers_of(Writer& writer, Cells& cells, const flow::Block& block,
                                    bool logs_changes);
void read_scalar_results(Writer& writer, const flow::Block& block,
                         std::span<const loop::Value> buffers);

struct Written {
  loop::Function function;
  std::vector<std::string> description;
};

Written write_statements(Writer& writer, Cells& cells, Launcher& launcher);

}  // namespace dy2st::kernels::driver
