#include "kernels/fusion/undo.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "kernels/fusion/copies.h"
#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {
namespace {

// What one step replaces of a parameter. That of a product, which has no store, is all of it.
struct Write {
  size_t step;
  std::optional<Store> store;
};

// Has the kernel that makes the store save each old element as it goes, if its loops are simple.
bool save_in_passing(Step& step, const Store& store, const Copy& copy) {
  Kernel& kernel = *step.kernel;
  if (step.product || store.axes != kernel.all_axes() ||
      std::ranges::count(kernel.stores, store.slot, &Store::slot) != 1 ||
      std::ranges::any_of(kernel.terms, [](const Term& term) { return term.over != 0; })) {
    return false;
  }
  const Term old{.form = Form::Load,
                 .dtype = copy.kernel.terms[0].dtype,
                 .axes = store.axes,
                 .slot = store.slot,
                 .address = store.address};
  const auto term = static_cast<int>(std::ranges::find(kernel.terms, old) - kernel.terms.begin());
  if (term == std::ssize(kernel.terms)) kernel.terms.push_back(old);
  kernel.stores.push_back({term, kernel.slot_of(copy.buffer), store.axes, copy.address});
  kernel.in_place = true;
  return true;
}

class Undo {
 public:
  explicit Undo(Program& program) : program_(program), copies_before_(program.steps.size()) {}

  bool run() {
    for (const auto& [parameter, writes] : find_writes()) save(parameter, writes);
    if (undo_.empty()) return false;
    std::vector<Step> steps;
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      for (Kernel& copy : copies_before_[s]) steps.push_back({.kernel = std::move(copy)});
      steps.push_back(std::move(program_.steps[s]));
    }
    std::ranges::reverse(undo_);
    const BufferId zero = program_.add({Buffer::Kind::Literal, DType::Int32, 1, -1, {0}});
    steps.push_back({.checkpoint = Checkpoint{zero, std::move(undo_)}});
    program_.steps = std::move(steps);
    return true;
  }

 private:
  const Shape& extents(const Write& write) const {
    return program_.steps[write.step].kernel->extents;
  }

  bool is_repeat(const Write& a, const Write& b) const {
    if (!a.store || !b.store || a.store->address != b.store->address) return false;
    return std::ranges::all_of(members(a.store->axes), [&](int axis) {
      return identical(extents(a)[axis], extents(b)[axis]);
    });
  }

  std::map<BufferId, std::vector<Write>> find_writes() const {
    std::map<BufferId, std::vector<Write>> all;
    const auto add = [&](BufferId buffer, const Write& write) {
      if (program_.buffers[buffer].kind != Buffer::Kind::Parameter) return;
      std::vector<Write>& writes = all[buffer];
      const auto repeats = [&](const Write& earlier) { return is_repeat(earlier, write); };
      if (writes.empty() || !(repeats(writes.front()) || repeats(writes.back()))) {
        writes.push_back(write);
      }
    };
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      const Step& step = program_.steps[s];
      if (step.kernel) {
        for (const Store& store : step.kernel->stores) {
          add(step.kernel->buffers[store.slot], {s, store});
        }
      } else if (step.product) {
        add(step.product->result.buffer, {s});
      }
    }
    return all;
  }

  void save(BufferId parameter, std::span<const Write> writes) {
    const Size count = program_.buffers[parameter].count;
    if (writes[0].store && identical(volume(writes[0].store->axes, extents(writes[0])), count)) {
      writes = writes.first(1);
    }
    // Each copy is also a kernel to compile and to call.
    constexpr double kElementsPerCopy = 64;
    double cost = -kElementsPerCopy;
    for (const Write& write : writes) {
      cost += write.store ? Amount(write.store->axes, extents(write)).typical + kElementsPerCopy
                          : HUGE_VAL;
    }
    if (!writes[0].store || (writes.size() > 1 && cost > Amount(count).typical)) {
      return add(copy_whole(program_, parameter), {writes[0].step});
    }
    for (const Write& write : writes) {
      const Store& store = *write.store;
      add(copy_out(program_, parameter, store.address, members(store.axes), extents(write)), write);
    }
  }

  void add(Copy copy, const Write& write) {
    undo_.push_back(reversed(copy));
    if (write.store && save_in_passing(program_.steps[write.step], *write.store, copy)) return;
    copies_before_[write.step].push_back(std::move(copy.kernel));
  }

  Program& program_;
  std::vector<std::vector<Kernel>> copies_before_;  // By step.
  std::vector<Kernel> undo_;
};

}  // namespace

bool add_final_undo(Program& program) { return Undo(program).run(); }

}  // namespace dy2st::kernels::fusion
