#include "kernels/fusion/overwrites.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "kernels/fusion/copies.h"
#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {
namespace {

// Whether the load reads just the element that the same point of the same loop replaces.
bool is_replaced_in_step(const Program& program, const Kernel& kernel, const Term& load) {
  const auto memory_of = [&](int slot) { return program.buffers[kernel.buffers[slot]].memory; };
  const auto replaces = [&](const Store& store) {
    return memory_of(store.slot) == memory_of(load.slot) && store.address == load.address;
  };
  const auto may_read_later = [&](const Store& store) {
    if (store.axes == load.axes || store.axes == kernel.outer_axes()) return false;
    return load.axes != kernel.outer_axes() && (covers(store.axes, load.axes) || kernel.reduces());
  };
  return load.operands.empty() && std::ranges::any_of(kernel.stores, replaces) &&
         std::ranges::none_of(kernel.stores, may_read_later);
}

// Has the kernel write to `parameter` what it wrote to `result`, unless it would then read amiss.
bool try_in_place(const Program& program, Kernel& kernel, BufferId result, BufferId parameter) {
  Kernel changed = kernel;
  std::ranges::replace(changed.buffers, result, parameter);
  changed.in_place = true;
  const bool is_safe = std::ranges::all_of(changed.terms, [&](const Term& term) {
    return term.form != Form::Load || changed.buffers[term.slot] != parameter ||
           is_replaced_in_step(program, changed, term);
  });
  if (!is_safe) return false;
  tidy_slots(changed);
  kernel = std::move(changed);
  return true;
}

// These two put the buffers that own the memory in place of those that only name it.
void name_memory(const Program& program, Kernel& kernel) {
  for (BufferId& buffer : kernel.buffers) buffer = program.buffers[buffer].memory;
  tidy_slots(kernel);
}

void name_memory(const Program& program, Step& step) {
  const auto rename = [&](BufferId& buffer) { buffer = program.buffers[buffer].memory; };
  if (step.kernel) name_memory(program, *step.kernel);
  if (step.product) {
    for (Tensor& operand : step.product->operands) rename(operand.buffer);
    rename(step.product->result.buffer);
  }
  if (step.checkpoint) {
    rename(step.checkpoint->flag);
    for (Kernel& kernel : step.checkpoint->undo) name_memory(program, kernel);
  }
}

class Resolver {
 public:
  explicit Resolver(Program& program) : program_(program), copies_before_(program.steps.size()) {}

  void run() {
    find_overwrites();
    for (size_t s = 0; s < program_.steps.size(); ++s) protect_reads(s);
    save_for_undo();
    std::vector<Step> steps;
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      for (Kernel& copy : copies_before_[s]) steps.push_back({.kernel = std::move(copy)});
      steps.push_back(std::move(program_.steps[s]));
    }
    for (Step& step : steps) name_memory(program_, step);
    program_.steps = std::move(steps);
  }

 private:
  BufferId memory_of(BufferId buffer) const { return program_.buffers[buffer].memory; }

  void find_overwrites() {
    std::unordered_map<BufferId, BufferId> contents;
    for (size_t s = 0; s < program_.steps.size(); ++s) {
      for (const BufferId written : buffers_written(program_.steps[s])) {
        const BufferId memory = memory_of(written);
        const bool is_parameter = program_.buffers[memory].kind == Buffer::Kind::Parameter;
        BufferId& held =
            contents.try_emplace(memory, is_parameter ? memory : written).first->second;
        if (held != written) overwritten_at_[std::exchange(held, written)] = s;
      }
    }
  }

  // The step that overwrites the buffer, if that is this one or an earlier one.
  std::optional<size_t> overwritten_by(BufferId buffer, size_t step) const {
    const auto found = overwritten_at_.find(buffer);
    if (found == overwritten_at_.end() || found->second > step) return std::nullopt;
    return found->second;
  }

  BufferId whole_copy(BufferId buffer, size_t before) {
    const auto [entry, is_new] = whole_copies_.try_emplace(buffer);
    if (is_new) {
      Copy copy = copy_whole(program_, buffer);
      copies_before_[before].push_back(std::move(copy.kernel));
      entry->second = copy.buffer;
    }
    return entry->second;
  }

  void save_operand(Tensor& operand, size_t before) {
    Affine address{operand.offset};
    for (int axis = 0; axis < std::ssize(operand.shape); ++axis) {
      // An empty operand may lie anywhere, and a copy without its empty axis would read there.
      if (identical(operand.strides[axis], 0) && possibly(operand.shape[axis] == 0)) {
        operand.buffer = whole_copy(operand.buffer, before);
        return;
      }
      if (!identical(operand.shape[axis], 1)) address.add(axis, operand.strides[axis]);
    }
    Copy copy = copy_out(program_, operand.buffer, address, members(address.axes()), operand.shape);
    copies_before_[before].push_back(std::move(copy.kernel));
    operand.buffer = copy.buffer;
    operand.offset = 0;
    for (int axis = 0; axis < std::ssize(operand.shape); ++axis) {
      operand.strides[axis] = copy.address.step(axis);
    }
  }

  void protect_reads(size_t s) {
    Step& step = program_.steps[s];
    if (step.product) {
      for (Tensor& operand : step.product->operands) {
        const auto writer = overwritten_by(operand.buffer, s);
        if (writer) save_operand(operand, *writer);
      }
    }
    if (!step.kernel) return;
    Kernel& kernel = *step.kernel;
    for (Term& load : kernel.terms) {
      if (load.form != Form::Load) continue;
      const BufferId buffer = kernel.buffers[load.slot];
      const auto writer = overwritten_by(buffer, s);
      if (!writer) continue;
      if (writer == s && is_replaced_in_step(program_, kernel, load)) {
        kernel.in_place = true;
      } else if (!load.operands.empty() || Amount(load.axes, kernel.extents).typical >
                                               Amount(program_.buffers[buffer].count).typical / 2) {
        load.slot = kernel.slot_of(whole_copy(buffer, *writer));
      } else {
        Copy copy = copy_out(program_, buffer, load.address, members(load.axes), kernel.extents);
        redirect(kernel, load, copy);
        copies_before_[*writer].push_back(std::move(copy.kernel));
      }
    }
  }

  // Parameters are written after the checkpoint unless a check needs the new value.
  void save_for_undo() {
    const auto last = std::ranges::find_if(
        program_.steps, [](const Step& step) { return step.checkpoint.has_value(); });
    if (last == program_.steps.end()) return;
    std::vector<Kernel>& undo = last->checkpoint->undo;
    const auto is_parameter = [&](BufferId buffer) {
      return program_.buffers[buffer].kind == Buffer::Kind::Parameter;
    };
    for (auto step = program_.steps.begin(); step != last; ++step) {
      const auto save = [&](Copy copy) {
        undo.push_back(reversed(copy));
        copies_before_[step - program_.steps.begin()].push_back(std::move(copy.kernel));
      };
      if (!step->kernel) {
        const BufferId result = step->product->result.buffer;
        if (is_parameter(result)) save(copy_whole(program_, result));
        continue;
      }
      for (const Store& store : step->kernel->stores) {
        const BufferId buffer = step->kernel->buffers[store.slot];
        if (!is_parameter(buffer)) continue;
        save(copy_out(program_, buffer, store.address, members(store.axes), step->kernel->extents));
      }
    }
    std::ranges::reverse(undo);
  }

  Program& program_;
  std::vector<std::vector<Kernel>> copies_before_;  // By step.
  std::unordered_map<BufferId, size_t> overwritten_at_;
  std::unordered_map<BufferId, BufferId> whole_copies_;
};

}  // namespace

void resolve_overwrites(Program& program) { Resolver(program).run(); }

std::map<int, int> reuse_parameters(Program& program, const std::set<int>& arguments) {
  std::vector<size_t> last_reads(program.buffers.size());
  for (size_t s = 0; s < program.steps.size(); ++s) {
    for (const BufferId buffer : buffers_read(program.steps[s])) last_reads[buffer] = s;
  }
  std::map<int, int> reused;
  std::vector<bool> is_written(program.buffers.size());
  for (size_t s = 0; s < program.steps.size(); ++s) {
    Step& step = program.steps[s];
    if (!reused.empty()) name_memory(program, step);
    for (const BufferId result : buffers_written(step)) {
      Buffer& made = program.buffers[result];
      const bool is_first = !is_written[result];
      is_written[result] = true;
      if (!is_first || !step.kernel || made.kind != Buffer::Kind::Result ||
          !arguments.contains(made.argument)) {
        continue;
      }
      for (const BufferId parameter : buffers_read(step)) {
        const Buffer& old = program.buffers[parameter];
        const bool fits = old.kind == Buffer::Kind::Parameter && arguments.contains(old.argument) &&
                          old.dtype == made.dtype && identical(old.count, made.count);
        const bool is_operand = step.product && std::ranges::count(step.product->operands,
                                                                   parameter, &Tensor::buffer) != 0;
        if (!fits || is_operand || is_written[parameter] || last_reads[parameter] != s ||
            !try_in_place(program, *step.kernel, result, parameter)) {
          continue;
        }
        made.memory = parameter;
        is_written[parameter] = true;
        reused[made.argument] = old.argument;
        break;
      }
    }
  }
  return reused;
}

}  // namespace dy2st::kernels::fusion
