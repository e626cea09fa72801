#include "frameworks/torch/autograd/tape.h"

#include <algorithm>
#include <ranges>

#include "frameworks/reinterpret.h"
#include "frameworks/torch/admission.h"
#include "frameworks/torch/autograd/hooks.h"
#include "graph/autodiff/marks.h"

namespace dy2st::frameworks::torch {
namespace {

// Enough for the second derivative to be eager's at kinks too.
constexpr int kRuleOrders = 2;

// Entries have the even labels, and lenses the odd ones.
int64_t label_of_mark(size_t mark) { return 2 * static_cast<int64_t>(mark); }
int64_t label_of_lens(TensorId id) { return 2 * static_cast<int64_t>(id) + 1; }

}  // namespace

Tape::Call::Call(Tape& tape, const Signature& signature, std::span<const Operand> operands,
                 bool is_covered)
    : tape_(tape), outer_(tape.call_), signature_(&signature) {
  Recording& recording = tape.recording_;
  const std::optional<size_t> out = signature.position("out");
  bool is_needed = false, is_plain = !(out && !is_none(operands[*out]));
  const auto look_at = [&](const Operand& operand) {
    const Tensor& tensor = recording.objects.tensor(operand.tensor);
    operands_.push_back(tensor.id);
    is_needed |= tensor.traits.requires_grad;
    is_plain &= !tensor.is_empty_series() && !is_complex(tensor.dtype) &&
                !tensor.traits.is_inference && possibly(tensor.element_count() > 0);
  };
  if (is_covered && recording.is_grad_enabled() && !recording.is_inference_mode()) {
    for (const Operand& operand : operands) for_each_tensor(operand, look_at);
  }
  if (is_needed && is_plain) begin();
  tape.call_ = this;
}

Tape::Call::Call(Tape& tape, std::vector<Value> operands)
    : tape_(tape), outer_(tape.call_), reads_(std::move(operands)) {
  begin();
  tape.entries_[entry_].saves = true;
  tape.call_ = this;
}

void Tape::Call::begin() {
  if (tape_.entries_.empty()) forbid_watchers(tape_.recording_);
  is_tracked_ = tape_.has_marks_ = true;
  entry_ = tape_.entries_.size();
  const graph::Flow& flow = tape_.objects_.memory.flow;
  tape_.entries_.push_back({.scope = current_scope(flow), .is_sure = flow.path().empty()});
  tape_.objects_.graph().rule_orders = kRuleOrders;
}

Tape::Call::~Call() {
  tape_.call_ = outer_;
  tape_.objects_.graph().rule_orders = tape_.is_tracking() ? kRuleOrders : 0;
}

void Tape::Call::save(std::string_view saving, std::span<const Operand> operands,
                      bool is_in_place) {
  const auto requires_grad = [&](const Operand& operand) {
    bool found = false;
    for_each_tensor(operand, [&](const Operand& one) {
      found |= tape_.objects_.tensor(one.tensor).traits.requires_grad;
    });
    return found;
  };
  for (const auto word : std::views::split(saving, ' ')) {
    std::string_view name(word.begin(), word.end());
    const bool is_for_others = name.ends_with('?');
    name.remove_suffix(is_for_others ? 1 : 0);
    const std::optional<size_t> position = signature_->position(name);
    saves_result_ |= name == "result";
    if (!position) {
      tape_.entries_[entry_].saves |= name == "result" || name == "inner";
      continue;
    }
    const Operand& operand = operands[*position];
    const auto is_another = [&](const Operand& one) {
      return &one != &operand && requires_grad(one);
    };
    if (is_none(operand) || (is_for_others && std::ranges::none_of(operands, is_another))) continue;
    tape_.entries_[entry_].saves = true;
    // Of what it overwrites, eager saves a copy.
    if (is_in_place && *position == 0) continue;
    for_each_tensor(operand, [&](const Operand& one) { to_save_.push_back(one.tensor); });
  }
}

void Tape::Call::finish(const Operand& result) {
  if (!is_tracked_) return;
  if (saves_result_) {
    for_each_tensor(result, [&](const Operand& one) { to_save_.push_back(one.tensor); });
  }
  Entry& entry = tape_.entries_[entry_];
  for (const TensorId id : to_save_) {
    const Tensor& tensor = tape_.objects_.tensor(id);
    entry.saved.push_back(id);
    for (const StorageId site :
         united({tensor.storage}, tape_.objects_.memory.sites_of(tensor.storage)))
      tape_.savers_[site].push_back(entry_);
    if (tensor.traits.requires_grad)
      entry.saved_values.push_back(
          tape_.through_lenses(tensor, tape_.objects_.memory.contents(tensor.storage)));
  }
}

Tape::Tape(Recording& recording)
    : recording_(recording),
      objects_(recording.objects),
      finished_(std::make_shared<graph::Graph>()) {}

void Tape::save(const Tensor& tensor) {
  if (!is_tracking()) return;
  call_->to_save_.push_back(tensor.id);
  entries_[call_->entry_].saves = true;
}

void Tape::save_inner() {
  if (is_tracking()) entries_[call_->entry_].saves = true;
}

void Tape::note_result(const Tensor& made, Value value) {
  if (!is_tracking()) return;
  cover(!is_complex(made.dtype) && possibly(made.element_count() > 0),
        "its gradient is not covered");
  if (is_float(made.dtype) && !is_detached(value)) mark_entry(made);
}

// Every operand that the call has read gets a gradient, even where the builder folded it away.
void Tape::mark_entry(const Tensor& tensor) {
  std::vector targets{objects_.memory.contents(tensor.storage)};
  targets.insert(targets.end(), call_->reads_.begin(), call_->reads_.end());
  objects_.memory.restate(tensor.storage,
                          route(targets[0], targets, label_of_mark(entries_by_mark_.size())));
  entries_by_mark_.push_back(call_->entry_);
  const Tensor& owner = owner_of(tensor.storage);
  if (owner.traits.requires_grad) return;
  for (size_t i = index(owner.id); i < index(objects_.next_id()); ++i) {
    Tensor* const one = objects_.find(static_cast<TensorId>(i));
    if (one == nullptr || one->is_empty_series()) continue;
    if (one == &owner || (one->origin == Origin::View && one->parent == owner.id))
      one->traits.requires_grad = true;
  }
}

void Tape::make_leaf(const Tensor& tensor) {
  cover(is_float(tensor.dtype) && !tensor.traits.is_inference && !recording_.is_inference_mode(),
        "the tensor cannot require grad here");
  cover(tensor.origin != Origin::Imported && !tensor.is_merged && !tensor.scope &&
            objects_.memory.flow.depth() == 0 && !objects_.memory.is_mirrored(tensor.storage) &&
            (tensor.origin != Origin::View || has_kind(tensor, ViewKind::Plain)),
        "the tensor is older than the compiled code, or comes by a branch or a loop");
  for (size_t i = index(tensor.id) + 1; i < index(objects_.next_id()); ++i) {
    const Tensor* const later = objects_.find(static_cast<TensorId>(i));
    cover(later == nullptr || later->origin != Origin::View || later->taken_from != tensor.id,
          "the tensor has views");
  }
  objects_.find(tensor.id)->traits.requires_grad = true;
  made_leaves_.push_back(tensor.id);
}

bool Tape::is_source(const Tensor& tensor) const {
  return tensor.origin == Origin::Imported || std::ranges::count(made_leaves_, tensor.id) > 0;
}

bool Tape::is_leaf(const Tensor& tensor) {
  if (!tensor.traits.requires_grad) return true;
  if (tensor.origin == Origin::Imported) return pin_is_leaf(recording_, tensor);
  cover(!tensor.is_merged &&
            (tensor.origin != Origin::View || !has_kind(tensor, ViewKind::WithoutGrad)),
        "only eager knows whether it is a leaf");
  return is_source(tensor);
}

const Tensor& Tape::root_of(const Tensor& tensor) {
  const Tensor* root = &tensor;
  while (root->origin == Origin::View && !is_source(*root))
    root = &objects_.tensor(root->taken_from);
  return *root;
}

const Tensor& Tape::owner_of(StorageId storage) {
  return objects_.tensor(objects_.owner_of(storage));
}

bool Tape::holds_gradients(const Tensor& owner) const {
  return owner.traits.requires_grad && !is_source(owner);
}

const Tensor* Tape::reader_of(const Array& array) {
  if (array.reader) return &objects_.tensor(*array.reader);
  for (const TensorId id : call_ != nullptr ? call_->operands_ : std::vector<TensorId>()) {
    if (objects_.tensor(id).storage == array.storage) return &objects_.tensor(id);
  }
  return nullptr;
}

// That is one taken without grad, or one of several whose base has been written since.
void Tape::check_view(const Tensor& view) {
  if (view.origin != Origin::View && view.origin != Origin::Merged) return;
  cover_at_run_time(~equals(view.view_kind, static_cast<int64_t>(ViewKind::WithoutGrad)),
                    "an operand is a view that was taken without grad");
  const auto written = written_before_.find(view.storage);
  cover(has_kind(view, ViewKind::Plain) || written == written_before_.end() ||
            view.id >= written->second,
        "the base of an operand has been written");
}

Value Tape::add_lens(const Tensor& tensor, Value value, Value target, Value contents,
                     bool has_shape) {
  const Value lens = route(value, target, label_of_lens(tensor.id));
  lenses_.try_emplace(lens.id, Lens{tensor.id, contents.id, has_shape});
  has_marks_ = true;
  return lens;
}

Value Tape::through_lenses(const Tensor& tensor, Value contents) {
  if (is_source(tensor)) {
    if (!blanks_.contains(tensor.id))
      blanks_.emplace(tensor.id, blank(objects_.graph(), contents.dtype(), shape_of(contents)));
    return add_lens(tensor, contents, blanks_.at(tensor.id), contents, false);
  }
  const Value inner = tensor.origin == Origin::View
                          ? through_lenses(objects_.tensor(tensor.taken_from), contents)
                          : contents;
  return add_lens(tensor, inner, inner, contents, false);
}

Value Tape::read(const Array& array, Value contents, bool is_for_a_merge) {
  const Tensor* const reader = is_for_a_merge || is_tracking() ? reader_of(array) : nullptr;
  if (reader == nullptr || !reader->traits.requires_grad || !is_float(contents.dtype())) {
    const bool stops = has_marks_ && holds_gradients(owner_of(array.storage));
    return read_as(array.dtype, stops ? stopped(contents) : contents, array.layout);
  }
  if (is_for_a_merge) return read_as(array.dtype, through_lenses(*reader, contents), array.layout);

  check_view(*reader);
  has_read_a_mirror_ |= objects_.memory.mirror_of(array.storage).has_value();
  cover(!has_read_a_mirror_ || !has_written_past_a_mirror_, "a merged weight has been written");
  const Tensor& root = root_of(*reader);
  cover(!is_source(root) || !may_overlap_itself(root.layout), "an operand overlaps itself");
  const auto is_repeated = [](Size stride) { return identical(stride, 0); };
  if (std::ranges::any_of(reader->layout.strides, is_repeated) && reader->origin == Origin::View &&
      !reader->length && identical(array.shape(), reader->shape()) &&
      identical(array.layout.strides, reader->layout.strides)) {
    const Value base = through_lenses(objects_.tensor(reader->taken_from), contents);
    const Value whole = read_as(array.dtype, base, array.layout);
    return call_->reads_.emplace_back(add_lens(*reader, whole, whole, contents, true));
  }
  return read_as(array.dtype, call_->reads_.emplace_back(through_lenses(*reader, contents)),
                 array.layout);
}

void Tape::check_tracked_write(const Tensor& target) {
  const Tensor& owner = owner_of(target.storage);
  require(!is_source(root_of(target)) || !target.traits.requires_grad ||
              root_of(target).origin == Origin::Imported,
          "a leaf that requires grad is written");
  cover(owner.origin == Origin::Allocated && &root_of(target) == &owner && !is_source(owner) &&
            !objects_.memory.is_mirrored(target.storage),
        "the target needs a gradient, and is not a new tensor or a view of one");
  cover(target.origin != Origin::View || has_kind(target, ViewKind::Plain),
        "the target is a view that may not be written");
  cover(owner.traits.requires_grad || owner.scope == current_scope(objects_.memory.flow),
        "the target comes to require grad in a branch or a loop");
}

void Tape::before_write(const Array& array, Value value) {
  is_writing_ = false;
  if (!has_marks_ && made_leaves_.empty()) return;
  cover(!is_private(array.storage), "a custom Function has kept the target on its ctx");
  version_before_write_ = objects_.memory.version(array.storage).id;
  written_before_[array.storage] = objects_.next_id();
  const Tensor& owner = owner_of(array.storage);
  const Tensor* const target = reader_of(array);
  is_writing_ = is_tracking() && is_float(array.dtype) && target != nullptr &&
                (target->traits.requires_grad || !is_detached(value));
  // Eager goes backwards through a write into a view only once.
  if (is_writing_ &&
      (target->origin == Origin::View || surely(array.element_count() < owner.element_count())))
    save_inner();
  if (is_writing_) return check_tracked_write(*target);
  cover(!holds_gradients(owner) || (entries_.empty() && owner.origin == Origin::Merged),
        "the target has a gradient, which the write goes behind");
  if (!objects_.memory.is_mirrored(array.storage)) return;
  for (const StorageId site : objects_.memory.sites_of(array.storage)) {
    cover(site == kEarlierTrip || !holds_gradients(owner_of(site)),
          "the target may have a gradient");
  }
  has_written_past_a_mirror_ |= owner.traits.requires_grad || owner.may_be_detached;
  cover(!has_read_a_mirror_ || !has_written_past_a_mirror_, "a merged weight is written");
}

bool Tape::has_written_behind(TensorId id) {
  return std::ranges::any_of(written_before_, [&](const auto& write) {
    const Tensor& owner = owner_of(write.first);
    return write.second > id && (owner.id <= id || owner.origin != Origin::Allocated);
  });
}

void Tape::spoil_savers(StorageId storage) {
  const auto savers = savers_.find(storage);
  if (savers == savers_.end()) return;
  // Eager's gradient would be of the new values, or only a run could tell whether it raises.
  const bool is_noticed = objects_.memory.version(storage).id != version_before_write_ &&
                          objects_.memory.flow.depth() == 0 &&
                          !objects_.memory.is_mirrored(storage);
  for (const size_t i : savers->second) {
    cover(entries_[i].is_released || is_noticed, "the target has been saved for backward");
    entries_[i].is_spoilt |= entries_[i].is_sure;
  }
  if (is_noticed) savers_.erase(savers);
}

void Tape::after_write(const Array& array) {
  spoil_savers(array.storage);
  if (is_writing_) mark_entry(*reader_of(array));
}

Tape::Entry* Tape::entry_of(int64_t label) {
  return label >= 0 && label % 2 == 0 ? &entries_[entries_by_mark_[label / 2]] : nullptr;
}

Tape::Entry* Tape::entry_of(NodeId route) {
  const graph::Graph& graph = objects_.graph();
  return graph.op(route) == graph::Op::Route ? entry_of(graph.attrs(route)[0]) : nullptr;
}

graph::Port Tape::port(const Tensor& tensor, NodeId node) {
  const auto lens = lenses_.find(node);
  if (lens != lenses_.end() && lens->second.has_tensors_shape)
    return {node, {tensor.shape(), graph::row_major_strides(tensor.shape())}};
  cover(!may_overlap_itself(tensor.layout), "a tensor that needs a gradient overlaps itself");
  return {node, tensor.layout};
}

graph::Graph Tape::finish(graph::Graph graph) {
  if (!has_marks_) return graph;
  *finished_ = std::move(graph);
  return unmarked(*finished_);
}

}  // namespace dy2st::frameworks::torch
