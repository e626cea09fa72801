// What autograd would have recorded. The gradients' own paths are in the graph, as Routes: this
// knows which tensor each Route stands for, and what eager would have saved for it.
//
// A tensor that requires grad is a *source* if it was imported or made a leaf, and its gradient
// then arrives at a Blank. Otherwise it is a view, or its storage holds the Route of the *entry*
// that wrote it last. Each read by a differentiated call goes through a *lens*, which is a Route
// for each view on the way, and any other read of such a storage is stopped.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "frameworks/table/signature.h"
#include "frameworks/torch/recording.h"
#include "graph/autodiff/function.h"

namespace dy2st::frameworks::torch {

using graph::NodeId;

class Tape final : public Tracker {
 public:
  struct Entry {
    std::vector<TensorId> saved;
    std::vector<Value> saved_values;  // Of those that require grad.
    Scope scope;
    bool saves = false;        // Anything at all.
    bool is_sure = false;      // It lies in no branch.
    bool is_released = false;  // A backward pass has freed that.
    bool is_spoilt = false;    // Or a write has changed it.
  };
  struct Lens {
    TensorId tensor;
    NodeId contents;         // Of its storage at the time.
    bool has_tensors_shape;  // And not its storage's, since it overlaps itself.
  };

  // One call of the table. It is differentiated if it may be, and an operand needs a gradient.
  class Call {
   public:
    Call(Tape& tape, const Signature& signature, std::span<const Operand> operands,
         bool is_covered);
    // For a gradient that is itself to be differentiated, and depends on those values.
    Call(Tape& tape, std::vector<Value> operands);
    Call(const Call&) = delete;
    ~Call();

    void save(std::string_view saving, std::span<const Operand> operands, bool is_in_place);
    void finish(const Operand& result);

   private:
    friend class Tape;
    void begin();

    Tape& tape_;
    Call* outer_;
    const Signature* signature_ = nullptr;
    bool is_tracked_ = false, saves_result_ = false;
    size_t entry_ = 0;
    std::vector<TensorId> operands_, to_save_;
    std::vector<Value> reads_;
  };

  explicit Tape(Recording& recording);

  bool is_tracking() const { return call_ != nullptr && call_->is_tracked_; }
  // Eager saves this too, for the call in progress. It does nothing unless that is differentiated.
  void save(const Tensor& tensor);
  void save_inner();  // Something that the program cannot see.
  // A rule reads it when the backward pass runs, and eager would not notice a change before that.
  void keep_private(StorageId storage) { private_.insert(storage); }
  bool is_private(StorageId storage) const { return private_.contains(storage); }
  void note_result(const Tensor& made, Value value);

  void make_leaf(const Tensor& tensor);
  bool is_leaf(const Tensor& tensor);
  void check_view(const Tensor& tensor);  // Refuses one that eager does not differentiate.

  Value read(const Array& array, Value contents, bool is_for_a_merge) override;
  void before_write(const Array& array, Value value) override;
  void after_write(const Array& array) override;
  graph::Graph finish(graph::Graph graph) override;

  // Whether a tensor that is no newer than this one has been written since it was made.
  bool has_written_behind(TensorId id);
  bool is_empty() const { return entries_.empty() && made_leaves_.empty(); }
  bool is_source(const Tensor& tensor) const;
  // The tensor itself, or the source or the base of which it is a view.
  const Tensor& root_of(const Tensor& tensor);
  const std::map<TensorId, Value>& blanks() const { return blanks_; }  // Of the sources in use.
  Entry* entry_of(NodeId route);                                       // Null for any other node.
  Entry* entry_of(int64_t label);
  const std::map<NodeId, Lens>& lenses() const { return lenses_; }
  // Where the tensor lies in a Blank, a lens or an entry's Route that stands for it.
  graph::Port port(const Tensor& tensor, NodeId node);
  // It holds the graph once that is finished.
  std::shared_ptr<const graph::Graph> finished_graph() const { return finished_; }

  uint32_t backward_passes = 0;

 private:
  const Tensor& owner_of(StorageId storage);
  const Tensor* reader_of(const Array& array);
  bool holds_gradients(const Tensor& owner) const;
  Value through_lenses(const Tensor& tensor, Value contents);
  Value add_lens(const Tensor& tensor, Value value, Value target, Value contents, bool has_shape);
  void check_tracked_write(const Tensor& target);
  void spoil_savers(StorageId storage);
  void mark_entry(const Tensor& tensor);

  Recording& recording_;
  Objects& objects_;
  Call* call_ = nullptr;
  NodeId version_before_write_{};
  bool has_marks_ = false, is_writing_ = false;
  // A write that is repeated on a mirror cuts that off from its source.
  bool has_read_a_mirror_ = false, has_written_past_a_mirror_ = false;
  std::vector<Entry> entries_;
  std::vector<size_t> entries_by_mark_;
  std::map<TensorId, Value> blanks_;
  std::vector<TensorId> made_leaves_;
  std::set<StorageId> private_;
  std::map<NodeId, Lens> lenses_;
  std::unordered_map<StorageId, std::vector<size_t>> savers_;
  std::unordered_map<StorageId, TensorId>
      written_before_;  // The first tensor since its last write.
  std::shared_ptr<graph::Graph> finished_;
};

}  // namespace dy2st::frameworks::torch
