// Runs a segment's tensor work, and makes the tensors that it leaves behind.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "bytecode/framework.h"
#include "frameworks/computation.h"
#include "frameworks/objects/calling.h"

namespace dy2st::frameworks {

// The state that calls have set, such as grad mode. It is 0 while that is as at the start.
using Mode = uint32_t;

// What a run needs of the libraries besides their objects.
struct Surroundings {
  std::function<int()> count_threads;
  std::function<void(Mode)> enter_mode;  // Only for a mode that is not 0.
};

// Gives a new tensor its place in the library's graph of gradients. It may throw PythonError.
using Attach = std::function<void(const Ref& tensor, const Ref& operands, const Ref& numbers)>;

// One way in which a run may end.
struct End {
  struct Number {
    Word word;
    std::optional<Word> length;  // Of a vector.
  };

  struct Link {
    Attach attach;
    std::vector<size_t> operands;  // The positions of their recipes.
    Ints numbers;
  };

  std::vector<Recipe> recipes;
  std::vector<Link> links;
  std::vector<size_t> tensors;  // The position of each result's recipe.
  std::vector<Number> numbers;
  bool has_tags = false;  // Whether two recipes may come to one object, or one to none.
  Mode mode = 0;
  bool is_plain = false;  // Its results are the buffers, and there is nothing else to do.
};

class Program final : public bytecode::Program {
 public:
  struct Parts {
    Surroundings surroundings;
    graph::Evaluator evaluator;
    std::unique_ptr<Computation> computation;  // May be null.
    std::vector<LibraryCall> calls;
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

}  // namespace dy2st::frameworks
