// Works out what each end of a segment needs, and puts the program together.
#pragma once

#include <memory>
#include <vector>

#include "frameworks/objects/objects.h"

namespace dy2st::frameworks {

// What a tensor needs in order to be attached, once it is made.
struct Link {
  TensorId tensor;
  Attach attach;
  std::vector<TensorId> operands;
  std::vector<Value> numbers;
};

class Ends {
 public:
  explicit Ends(Objects& objects) : objects_(objects), memory_(objects.memory) {}

  // As bytecode::Session has them.
  size_t exit(const bytecode::Escaping& escaping, Mode mode);
  std::unique_ptr<bytecode::Program> finish(const bytecode::Escaping& escaping, Mode mode,
                                            Surroundings surroundings, std::span<const Link> links);

 private:
  struct Draft {
    Handover handover;
    Scope scope;
    graph::Flow::Moment moment;
    End end;
    std::vector<TensorId> tensors;  // Of each recipe.
    std::vector<graph::Output> buffers;
    std::vector<bool> is_on_host;  // By buffer.
  };

  Draft draft(const bytecode::Escaping& escaping, Mode mode, bool is_main,
              std::span<const Link> links = {});
  void add_recipes(Draft& draft, std::span<const TensorId> escaping, bool is_main,
                   std::span<const Link> links);
  std::vector<TensorId> bases_of(const Tensor& tensor);
  Recipe recipe_for(Draft& draft, const Tensor& tensor, bool may_be_buffer);
  Word where_made(Draft& draft, Value scalar, Scope scope);
  std::vector<graph::Output> complete(Draft& draft, int exit);

  Objects& objects_;
  Memory& memory_;
  std::vector<Draft> exits_;
};

}  // namespace dy2st::frameworks
