// Runs a segment's torch work, and makes the tensors that it leaves behind.
#pragma once

#include <memory>
#include <optional>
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
  Merged,    // It stands for one of several, and its storage is a mirror.
};

// How a view was taken. Autograd refuses to record a write to any but a plain one.
enum class ViewKind {
  Plain,
  WithoutGrad,
  Piece,     // One of several from a single call, such as split.
  Detached,  // Only for a merged tensor: it shares its base's memory and version, but is no view.
};

struct Ints {
  Ref tuple;  // If they are constants.
  std::vector<Word> words;
};

// How to come by one tensor object at run time, or by each item of a series.
struct Recipe {
  Origin origin;
  bool is_wanted;  // Otherwise it is made only if another turns out to need it.
  std::optional<Word> length;
  Word tag;
  Ints shape, strides;
  Ref dtype;
  Word version;  // How far it has advanced, for a tensor with a counter of its own.

  guards::Source slot = guards::Source::None;  // Imported.
  // Allocated, or merged and no view: it is among the plan's buffers, or copied from an output.
  std::optional<size_t> buffer, handed;
  Word bytes;

  // The positions of earlier recipes. Of those, it is derived from bases[way - 1].
  std::vector<size_t> bases;
  Word way;
  Word offset, view_kind;
  Word first_version;  // A view remembers the version at which it was taken.
  // What each row adds to the offset and to the tag.
  Word pitch;
  int64_t tag_step = 0;
};

// One way in which a run may end.
struct End {
  struct Number {
    Word word;
    std::optional<Word> length;  // Of a vector.
  };

  std::vector<Recipe> recipes;
  std::vector<size_t> tensors;  // The position of each result's recipe.
  std::vector<Number> numbers;
  bool has_tags = false;  // Whether two recipes may come to one object, or one to none.
  bool switches_grad = false;
  bool is_plain = false;  // Its results are the buffers, and there is nothing else to do.
};

class Program final : public bytecode::Program {
 public:
  struct Parts {
    const Library* library;  // Null without torch.
    bool is_grad_enabled;    // At the start.
    graph::Evaluator evaluator;
    std::unique_ptr<Computation> computation;  // May be null.
    End main;
    std::vector<End> exits;
    std::vector<size_t> buffers;  // The main end's recipes that are allocated before the plan runs.
  };

  explicit Program(Parts parts) : parts_(std::move(parts)) {}

  int run(const Run& run) const override;

  bool has_kernels() const override { return parts_.computation != nullptr; }
  std::string graph_text() const override;
  std::vector<std::string> kernels() const override;

 private:
  Parts parts_;
};

}  // namespace dy2st::frameworks::torch
