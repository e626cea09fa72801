#include "kernels/cpu/product.h"

#include "kernels/cpu/team.h"

namespace dy2st::kernels::cpu {

void Worker::barrier() const {
  if (count > 1) team::barrier();  // A lone worker's fellows in a region are not coming.
}

}  // namespace dy2st::kernels::cpu
