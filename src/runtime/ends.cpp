#include "runtime/ends.h"

#include <algorithm>

#include "frame_hook/scratch.h"

namespace dy2st::runtime {

using bytecode::Recipe;

void follow(const Recipe& recipe, const guards::SizeChecks& sizes, const Sources& sources,
            std::span<Ref> values) {
  for (const auto& [position, source] : recipe.captures) {
    values[position] = Ref::borrow(static_cast<PyObject*>(sources.slots[index(source)]));
  }
  for (const auto& [position, constant] : recipe.constants) values[position] = constant;
  for (const auto& [position, word] : recipe.sizes) {
    values[position] = Ref::checked(PyLong_FromLongLong(sizes.computed(sources.words, word)));
  }
  for (size_t i = 0; i < recipe.outputs.size(); ++i) {
    if (sources.outputs[i].get() != Py_None)
      values[recipe.outputs[i]] = std::move(sources.outputs[i]);
  }
  for (const Recipe::Step& step : recipe.steps) {
    Scratch<PyObject*, 32> operands(step.operands.size());
    std::ranges::transform(step.operands, operands.begin(),
                           [&](Recipe::Position position) { return values[position].get(); });
    if (!step.takes_nulls && std::ranges::count(operands, nullptr) > 0) continue;
    values[step.result] = step.action(operands, step.number);
  }
}

}  // namespace dy2st::runtime
