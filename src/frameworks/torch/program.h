// Runs a segment's torch work, and makes the tensors that it leaves behind.
#pragma once

#include <memory>
#include <vector>

#include "bytecode/framework.h"
#include "frameworks/computation.h"
#include "frameworks/torch/library.h"

namespace dy2st::frameworks::torch {

// Where a tensor object comes from.
enum class Origin {
  Imported,
  Allocated,
  View,      // Of its parent, which becomes its `_base`.
  Detached,  // parent.detach()
  Data,      // parent.data, which has a version counter of its own.
};

// How a view was taken. Autograd refuses to record a write to any but a plain one.
enum class ViewKind {
  Plain,
  WithoutGrad,
  Piece,  // One of several from a single call, such as split.
};

// How to come by one tensor object at run time.
struct Recipe {
  Origin origin;
  guards::Source slot;  // Imported.
  size_t parent;        // The position of an earlier recipe.
  Ref shape, strides, dtype;
  size_t bytes;     // Allocated. One with any takes the computation's next result.
  int64_t offset;   // View: from its parent's first element.
  bool is_shifted;  // View: it adds the computation's next result to its offset.
  ViewKind view_kind;
  // A view remembers its version, so its counter advances in eager's order: by `earlier_writes`
  // just before it is made, and by the `last_writes` of the counter's owner once all are made.
  size_t earlier_writes, last_writes;
};

class Program final : public bytecode::Program {
 public:
  struct GradMode {
    bool at_start, at_end;
  };

  // `escaping` has the position of each result's recipe. The computation may be null.
  Program(const Library& library, std::unique_ptr<Computation> computation,
          std::vector<Recipe> recipes, std::vector<size_t> escaping, GradMode grad_mode);

  bool run(void* const* slots, Ref* results, const std::function<bool()>& confirm) const override;

  bool has_kernels() const override { return computation_ != nullptr; }
  std::string graph_text() const override;
  std::vector<std::string> kernels() const override;

 private:
  struct Made;

  bool allocate(void* const* slots, std::span<Made> made, void** buffers) const;
  void derive(std::span<Made> made) const;
  Ref make_view(const Recipe& recipe, const Ref& parent, int64_t shift) const;
  void advance_version(const Ref& tensor, size_t writes) const;

  const Library& library_;
  std::unique_ptr<Computation> computation_;
  std::vector<Recipe> recipes_;
  std::vector<size_t> escaping_;
  GradMode grad_mode_;
};

}  // namespace dy2st::frameworks::torch
