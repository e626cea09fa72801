#include "kernels/cpu/product.h"

namespace dy2st::kernels::cpu {

void Worker::barrier() const {
  if (count == 1) return;  // The other threads of an enclosing region are not coming.
#pragma omp barrier
}

}  // namespace dy2st::kernels::cpu
