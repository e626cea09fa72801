#include "kernels/fusion/copies.h"

#include <utility>

#include "kernels/fusion/axes.h"

namespace dy2st::kernels::fusion {

Copy copy_out(Program& program, BufferId source, const Affine& address, std::span<const int> order,
              const Shape& extents) {
  const DType dtype = program.buffers[source].dtype;
  const Affine packed = packed_address(order, extents);
  const AxisSet axes = packed.axes();
  const BufferId buffer = program.add_temporary(dtype, volume(axes, extents));
  Kernel kernel{
      .extents = extents,
      .terms = {{.form = Form::Load, .dtype = dtype, .axes = axes, .slot = 0, .address = address}},
      .stores = {{.term = 0, .slot = 1, .axes = axes, .address = packed}},
      .buffers = {source, buffer}};
  arrange_axes(kernel);
  return {std::move(kernel), buffer, packed};
}

Copy copy_whole(Program& program, BufferId source) {
  const Size count = program.buffers[source].count;
  const Affine address = identical(count, 1) ? Affine{} : Affine::of_axis(0);
  return copy_out(program, source, address, members(address.axes()), {count});
}

Kernel reversed(const Copy& copy) {
  Kernel kernel = copy.kernel;
  std::swap(kernel.terms[0].address, kernel.stores[0].address);
  std::swap(kernel.buffers[0], kernel.buffers[1]);
  return kernel;
}

void redirect(Kernel& kernel, Term& load, const Copy& copy) {
  load.slot = kernel.slot_of(copy.buffer);
  load.address = copy.address;
}

void tidy_slots(Kernel& kernel) {
  const std::vector<BufferId> before = std::exchange(kernel.buffers, {});
  const auto renumber = [&](int& slot) {
    if (slot >= 0) slot = kernel.slot_of(before[slot]);
  };
  for (Term& term : kernel.terms) renumber(term.slot);
  for (Store& store : kernel.stores) renumber(store.slot);
  renumber(kernel.product_slot);
}

}  // namespace dy2st::kernels::fusion
