#include "frameworks/objects/ends.h"

#include <algorithm>
#include <map>

namespace dy2st::frameworks {
namespace {

bool is_known_at_entry(const Shape& sizes) {
  return std::ranges::all_of(sizes, &Size::is_known_at_entry);
}

constexpr int64_t kLeastCount = 1 << 14;  // Fewer elements cost next to nothing to write.

bool is_large_result_of_a_call(const Tensor& tensor, Value contents) {
  const graph::Graph& graph = *contents.graph;
  graph::NodeId id = contents.id;
  while (graph.op(id) == graph::Op::Reshape) id = graph.inputs(id)[0];
  return graph.op(id) == graph::Op::Result && tensor.origin == Origin::Allocated &&
         !tensor.length && !tensor.traits.is_on_gpu && tensor.element_count().hint() >= kLeastCount;
}

bool is_better_left_untouched(const Tensor& tensor, Value contents) {
  const std::optional<graph::Scalar> known = as_constant(contents);
  return known && known->bits == 0 && tensor.maker->has_lazy_zeros() &&
         is_surely_plain(tensor.layout) && tensor.element_count().hint() >= kLeastCount;
}

}  // namespace

size_t Ends::exit(const bytecode::Escaping& escaping, Mode mode) {
  exits_.push_back(draft(escaping, mode, false));
  return memory_.flow.exit();
}

Ends::Draft Ends::draft(const bytecode::Escaping& escaping, Mode mode, bool is_main,
                        std::span<const Link> links) {
  graph::Flow& flow = memory_.flow;
  Draft draft{{flow, objects_.evaluator}, current_scope(flow)};
  add_recipes(draft, escaping.tensors, is_main, links);
  draft.end.mode = mode;
  for (const Value number : escaping.numbers) {
    const Scope scope = flow.graph().scope(number.id);
    End::Number& made =
        draft.end.numbers.emplace_back(End::Number{draft.handover.word(number, scope)});
    if (number.rank() > 0) {
      made.length = where_made(draft, as_value(flow.graph(), number.shape()[0]), scope);
    }
  }
  draft.moment = flow.now();
  return draft;
}

// The scalar if the scope has run, and otherwise 0.
Word Ends::where_made(Draft& draft, Value scalar, Scope scope) {
  const Value zero = int64_constant(memory_.graph(), 0);
  return draft.handover.word(cond(has_run(memory_.flow, scope), scalar, zero), {});
}

std::vector<TensorId> Ends::bases_of(const Tensor& tensor) {
  if (tensor.is_empty_series() || tensor.origin == Origin::Imported ||
      tensor.origin == Origin::Allocated) {
    return {};
  }
  return tensor.origin == Origin::Merged ? objects_.bases_of(tensor) : std::vector{tensor.parent};
}

void Ends::add_recipes(Draft& draft, std::span<const TensorId> escaping, bool is_main,
                       std::span<const Link> links) {
  // Whether each one is wanted in any case. Bases are older, so going down finds them all.
  std::map<TensorId, bool, std::greater<>> needed;
  for (const TensorId id : escaping) needed[id] = true;
  for (const Link& link : links) {
    needed.try_emplace(link.tensor);
    for (const TensorId id : link.operands) needed[id] = true;
  }
  for (const auto& [id, is_wanted] : needed) {
    const Tensor& tensor = objects_.tensor(id);
    const bool is_sure = has_surely_run(memory_.flow, tensor.scope);
    draft.end.has_tags |= tensor.is_merged || tensor.length || !is_sure;
    const bool wants_base =
        is_wanted && is_sure && !tensor.tag.merged && tensor.origin != Origin::Merged;
    for (const TensorId base : bases_of(tensor)) needed[base] |= wants_base;
    if (tensor.origin != Origin::Merged || tensor.is_empty_series()) continue;
    for (const StorageId site : memory_.sites_of(tensor.storage)) {
      if (objects_.is_imported(site)) needed.try_emplace(objects_.owner_of(site));
    }
  }

  const auto position = [&](TensorId id) {
    return static_cast<size_t>(std::ranges::lower_bound(draft.tensors, id) - draft.tensors.begin());
  };
  for (auto it = needed.rbegin(); it != needed.rend(); ++it) {
    const Tensor& tensor = objects_.tensor(it->first);
    Recipe recipe = recipe_for(draft, tensor, is_main && it->second);
    recipe.is_wanted = it->second;
    for (const TensorId base : bases_of(tensor)) recipe.bases.push_back(position(base));
    draft.end.recipes.push_back(std::move(recipe));
    draft.tensors.push_back(tensor.id);
  }
  for (const TensorId id : escaping) draft.end.tensors.push_back(position(id));
  for (const Link& link : links) {
    draft.end.recipes[position(link.tensor)].link = draft.end.links.size();
    End::Link& made = draft.end.links.emplace_back(End::Link{link.attach});
    for (const TensorId id : link.operands) made.operands.push_back(position(id));
    for (const Value number : link.numbers)
      made.numbers.words.push_back(draft.handover.word(number, {}));
  }
}

Recipe Ends::recipe_for(Draft& draft, const Tensor& tensor, bool may_be_buffer) {
  graph::Graph& graph = memory_.graph();
  Handover& handover = draft.handover;
  const auto word = [&](Value value) { return handover.word(value, tensor.scope); };
  Recipe recipe{.origin = tensor.origin,
                .maker = tensor.maker,
                .dtype = tensor.dtype,
                .traits = tensor.traits};
  if (tensor.length)
    recipe.length = where_made(draft, as_value(graph, *tensor.length), tensor.scope);
  if (tensor.is_empty_series()) return recipe;
  if (draft.end.has_tags) {
    const Value tag = tensor.tag.value(graph);
    recipe.tag = tensor.length ? word(tag) : where_made(draft, tag, tensor.scope);
  }
  if (tensor.origin == Origin::Imported) {
    recipe.slot = objects_.source_of(tensor.id);
    return recipe;
  }
  if (tensor.origin != Origin::Allocated) recipe.way = {1};
  recipe.converter = tensor.converter;
  const bool has_version = tensor.maker->has_versions();
  if (tensor.origin == Origin::Data) recipe.version = word(objects_.version_of(tensor));
  if (tensor.origin == Origin::Data || tensor.origin == Origin::Detached) return recipe;

  recipe.shape = handover.ints(tensor.shape());
  recipe.strides = handover.ints(tensor.layout.strides);
  if (tensor.origin != Origin::Allocated && has_version) {
    recipe.view_kind = word(tensor.view_kind);
    recipe.first_version = word(tensor.first_version);
  }
  if (tensor.origin == Origin::View) {
    const Tensor& parent = objects_.tensor(tensor.parent);
    const Size start = parent.layout.offset * item_size(parent.dtype) / item_size(tensor.dtype);
    recipe.offset = handover.word(tensor.layout.offset - start);
    recipe.pitch = handover.word(tensor.pitch);
    recipe.tag_step = tensor.serial_step * Tag::kSites;
    return recipe;
  }
  if (const std::optional<Mirror>& mirror = memory_.mirror_of(tensor.storage)) {
    recipe.way = word(mirror->way);
    recipe.offset = word(mirror->offset);
    const auto is_imported = [&](StorageId site) { return objects_.is_imported(site); };
    if (std::ranges::all_of(mirror->sites, is_imported)) return recipe;
  }

  if (has_version) recipe.version = word(memory_.version(tensor.storage));
  const Value contents = memory_.contents(tensor.storage);
  const Size count = graph::element_count(contents.shape().subspan(tensor.length ? 1 : 0));
  recipe.bytes = handover.word(count * item_size(contents.dtype()));
  if (surely(count == 0) || is_better_left_untouched(tensor, contents)) return recipe;
  recipe.is_calls_result = is_large_result_of_a_call(tensor, contents);
  if (may_be_buffer && !recipe.is_calls_result && tensor.maker->can_allocate() &&
      tensor.origin == Origin::Allocated && is_known_at_entry(tensor.shape()) &&
      is_known_at_entry(tensor.layout.strides) && is_known_at_entry(shape_of(contents)) &&
      has_surely_run(memory_.flow, tensor.scope)) {
    recipe.buffer = draft.buffers.size();
    draft.buffers.push_back({contents.id});
    draft.is_on_host.push_back(!tensor.traits.is_on_gpu);
  } else {
    recipe.handed = handover.hand(contents, tensor.scope, tensor.traits.is_on_gpu);
  }
  return recipe;
}

// Adds the writes to imported tensors. For an exit inside a loop, those include what later parts of
// the trip have written in earlier trips, which is known only now.
std::vector<graph::Output> Ends::complete(Draft& draft, int exit) {
  for (const TensorId id : objects_.imports()) {
    const Tensor& tensor = objects_.tensor(id);
    const Word version = draft.handover.word(memory_.version_at(draft.moment, tensor.storage), {});
    if (version.is_constant() && version.value == 0) continue;
    const size_t position = std::ranges::find(draft.tensors, id) - draft.tensors.begin();
    if (position == draft.end.recipes.size()) {
      draft.end.recipes.push_back({.origin = Origin::Imported,
                                   .maker = tensor.maker,
                                   .tag = {tensor.tag.site},
                                   .slot = objects_.source_of(id)});
      draft.tensors.push_back(id);
    }
    draft.end.recipes[position].is_wanted = true;
    draft.end.recipes[position].version = version;
  }
  std::vector<graph::Output> outputs = draft.buffers;
  memory_.add_overwrites(draft.moment, outputs);
  std::vector<bool>& is_on_host = memory_.residence.ends[exit].is_on_host = draft.is_on_host;
  is_on_host.resize(outputs.size());
  std::ranges::copy(draft.handover.is_on_host, std::back_inserter(is_on_host));
  outputs.insert(outputs.end(), draft.handover.outputs.begin(), draft.handover.outputs.end());
  return outputs;
}

std::unique_ptr<bytecode::Program> Ends::finish(const bytecode::Escaping& escaping, Mode mode,
                                                Surroundings surroundings,
                                                std::span<const Link> links) {
  Program::Parts parts{std::move(surroundings)};
  Draft main = draft(escaping, mode, true, links);
  memory_.graph().outputs = complete(main, Program::kMainEnd);
  parts.main = std::move(main.end);
  for (size_t i = 0; i < parts.main.recipes.size(); ++i) {
    if (parts.main.recipes[i].buffer) parts.buffers.push_back(i);
  }
  const auto is_just_a_buffer = [](const Recipe& recipe) {
    return recipe.buffer && recipe.version.is_constant() && recipe.version.value == 0;
  };
  parts.main.is_plain = std::ranges::all_of(parts.main.recipes, is_just_a_buffer) &&
                        parts.main.numbers.empty() && links.empty() && mode == 0;
  parts.exits.resize(exits_.size());
  for (size_t i = 0; i < exits_.size(); ++i) {
    if (is_abandoned(memory_.flow, exits_[i].scope)) continue;
    memory_.graph().exits[i] = complete(exits_[i], static_cast<int>(i));
    parts.exits[i] = std::move(exits_[i].end);
  }

  parts.computation = memory_.compile(objects_.evaluator);
  if (!parts.computation && parts.main.recipes.empty() && parts.main.numbers.empty() && mode == 0) {
    return nullptr;
  }
  parts.evaluator = std::move(objects_.evaluator);
  parts.calls = std::move(objects_.calls);
  return std::make_unique<Program>(std::move(parts));
}

}  // namespace dy2st::frameworks
