// Kernels that copy some elements of a buffer to a packed temporary, and back.
#pragma once

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

struct Copy {
  Kernel kernel;
  BufferId buffer;  // The new temporary.
  Affine address;   // Within it, in terms of the axes that were given.
};

// Copies the element at `address` for each point of the axes in `order`, the last one adjacent.
Copy copy_out(Program& program, BufferId source, const Affine& address, std::span<const int> order,
              const Shape& extents);
Copy copy_whole(Program& program, BufferId source);

// The kernel that puts the copied elements back.
Kernel reversed(const Copy& copy);

// Makes a load with no operand read from the copy of what it read.
void redirect(Kernel& kernel, Term& load, const Copy& copy);

// Drops slots that nothing uses, and makes one of those that have the same buffer.
void tidy_slots(Kernel& kernel);

}  // namespace dy2st::kernels::fusion
