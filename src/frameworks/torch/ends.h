// Works out what each end of a segment needs, and puts the program together.
#pragma once

#include <memory>
#include <vector>

#include "frameworks/torch/recording.h"

namespace dy2st::frameworks::torch {

class Ends {
 public:
  // Without a recording, only numbers can escape.
  Ends(Memory& memory, Recording* recording) : memory_(memory), recording_(recording) {}

  // As bytecode::Session has them.
  size_t exit(const bytecode::Escaping& escaping);
  std::unique_ptr<bytecode::Program> finish(const bytecode::Escaping& escaping);

 private:
  struct Draft {
    Handover handover;
    Scope scope;
    graph::Flow::Moment moment;
    End end;
    std::vector<TensorId> tensors;  // Of each recipe.
    std::vector<graph::Output> buffers;
  };

  Draft draft(const bytecode::Escaping& escaping, bool is_main);
  void add_recipes(Draft& draft, std::span<const TensorId> escaping, bool is_main);
  std::vector<TensorId> bases_of(const Tensor& tensor);
  Recipe recipe_for(Draft& draft, const Tensor& tensor, bool may_be_buffer);
  Word where_made(Draft& draft, Value scalar, Scope scope);
  std::vector<graph::Output> complete(Draft& draft);

  Memory& memory_;
  Recording* recording_;
  graph::Evaluator evaluator_;
  std::vector<Draft> exits_;
};

}  // namespace dy2st::frameworks::torch
