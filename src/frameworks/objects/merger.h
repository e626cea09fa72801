// Makes tensors that stand for one of several, and series of tensors.
//
// Each operation takes its operands apart into the sizes and values that their common form leaves
// open, works on those one by one, and puts a new tensor together from the results.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "frameworks/objects/forms.h"

namespace dy2st::frameworks {

class Merger {
 public:
  using Maybe = std::optional<TensorId>;

  explicit Merger(Objects& objects)
      : forms(objects), objects_(objects), flow_(objects.memory.flow) {}

  // As bytecode::Session has them.
  TensorId select(Value condition, Maybe a, Maybe b, const Form& form);
  TensorId enter(Maybe first, const Form& form);
  TensorId carry(TensorId entered);
  void set_next(TensorId carried, Maybe next, Value again);

  // These are in series.cpp.
  Maybe make_series(std::span<const TensorId> items);
  Maybe join(TensorId series, TensorId more);
  Maybe replace(TensorId series, Size position, TensorId item);
  TensorId slice(TensorId series, Size first, Size count, int64_t step);
  TensorId item(TensorId series, Size position);

  Forms forms;

 private:
  // A form, and how tensors of it are held.
  struct Scheme {
    Form form;
    bool is_view = false;  // It has just one base, whose storage it shares in place of a mirror.
  };
  // The values of a series have a row for each item, and its length comes first among the sizes.
  struct Parts {
    Shape sizes;
    std::vector<Value> values;
  };
  // Gives a new tensor's parts, by their positions.
  struct Supply {
    std::function<Size(size_t, int64_t least)> size;
    std::function<Value(size_t, const Shape&)> value;
    size_t sizes = 0, values = 0;
  };
  struct Carried {
    Scheme scheme;
    Parts parts;
    std::vector<Value> size_carries;
  };

  Scheme scheme_for(const Form& given);
  TensorId pick(Value condition, const Parts& a, const Parts& b, const Scheme& scheme);
  Maybe where_made(Maybe id, const Form& form);
  Parts take_apart(Maybe id, const Scheme& scheme);
  Parts take_apart_if(Value condition, Maybe id, const Scheme& scheme);
  void add_parts(Maybe id, const Scheme& scheme, std::optional<Size> length, Parts& parts);
  void add_hidden_parts(const Ways& ways, std::span<const size_t> places, const Form& form,
                        std::optional<Size> length, Parts& parts);
  TensorId assemble(const Scheme& scheme, Supply supply);
  TensorId assemble(const Scheme& scheme, std::optional<Size> length, Supply& supply);
  TensorId empty_series();

  // In series.cpp.
  using Rowwise = std::function<Value(size_t, const Shape&)>;
  Scheme item_scheme(Form form);
  TensorId assemble_rows(const Scheme& items, const Parts& like, std::optional<Size> length,
                         const Rowwise& value);
  std::optional<std::vector<Parts>> parts_of_all(std::span<const TensorId> ids, Scheme& items);
  Maybe concatenate(std::span<const TensorId> ids);
  TensorId choose_rows(Value is_chosen, TensorId base, Maybe others, const Form& form);

  Objects& objects_;
  graph::Flow& flow_;
  std::map<TensorId, Carried> carried_;
  Scope latest_loop_;
  // The items of each series that have ids, by position.
  std::map<TensorId, std::map<Size, TensorId, graph::ByBits>> items_;
};

}  // namespace dy2st::frameworks
