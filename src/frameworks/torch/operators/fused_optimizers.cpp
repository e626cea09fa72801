// The C++ kernels that optimizers call when they are given `fused=True`.

#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/operators/foreach.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using graph::Op;

// One parameter, with what the other lists hold for it.
class Update {
 public:
  Update(const Args& args, size_t position)
      : args_(args), position_(position), parameter_(at("self")) {
    cover(parameter_.dtype == DType::Float32 || parameter_.dtype == DType::Float64,
          "the dtype is not covered");
  }

  const Tensor& at(Args::Name list) const {
    cover(args_[list].items.size() == args_["self"].items.size(), "the lists' lengths differ");
    return args_.recording.tensor(args_[list].items[position_].tensor);
  }

  // The kernels go through memory in order, whatever the strides.
  Value read(Args::Name list) const {
    const Tensor& tensor = at(list);
    cover(tensor.dtype == parameter_.dtype && match(tensor.shape(), parameter_.shape()) &&
              is_dense(tensor.layout) && match(tensor.layout.strides, parameter_.layout.strides),
          "the operands' layouts differ");
    return args_.recording.read(tensor);
  }

  // They advance no version.
  void write(Args::Name list, Value value) const {
    args_.recording.write(args_.recording.detach(at(list), Origin::Data), value);
  }

  Value gradient() const { return args_.flag("maximize") ? -read("grads") : read("grads"); }
  Value narrowed(Value number) const { return cast(number, parameter_.dtype); }

 private:
  const Args& args_;
  size_t position_;
  const Tensor& parameter_;
};

Value number(const Args& args, Args::Name name) {
  return args.value_as(args[name], DType::Float64);
}
bool is_nonzero(const Args& args, Args::Name name) { return args.number(name).as_float() != 0; }

void adam(const Args& args, const Update& update, bool is_decoupled) {
  const Value rate = number(args, "lr"), decay = number(args, "weight_decay");
  const Value beta1 = number(args, "beta1"), beta2 = number(args, "beta2");
  const Tensor& counter = update.at("state_steps");
  cover(counter.rank() == 0 && counter.dtype == DType::Float32, "a step is not a float32 scalar");
  const Value step = cast(args.recording.read(counter), DType::Float64);

  Value parameter = update.read("self"), gradient = update.gradient();
  if (is_nonzero(args, "weight_decay") && is_decoupled) {
    parameter = parameter * update.narrowed(1 - rate * decay);
  } else if (is_nonzero(args, "weight_decay")) {
    gradient = gradient + parameter * update.narrowed(decay);
  }
  const Value mean = formulas::lerp(update.read("exp_avgs"), gradient, update.narrowed(1 - beta1));
  Value square = update.read("exp_avg_sqs") * update.narrowed(beta2) +
                 update.narrowed(1 - beta2) * gradient * gradient;
  update.write("exp_avgs", mean);
  update.write("exp_avg_sqs", square);
  if (args.flag("amsgrad")) {
    square = apply(Op::Max, update.read("max_exp_avg_sqs"), square);
    update.write("max_exp_avg_sqs", square);
  }
  const auto correction = [&](Value beta) { return 1 - apply(Op::Pow, beta, step); };
  const Value spread =
      apply(Op::Sqrt, square) / update.narrowed(apply(Op::Sqrt, correction(beta2))) +
      update.narrowed(number(args, "eps"));
  update.write("self", parameter - update.narrowed(rate / correction(beta1)) * mean / spread);
}

void sgd(const Args& args, const Update& update) {
  const Value parameter = update.read("self"), momentum = update.narrowed(number(args, "momentum"));
  Value gradient = update.gradient();
  if (is_nonzero(args, "weight_decay"))
    gradient = gradient + parameter * update.narrowed(number(args, "weight_decay"));
  if (!args["momentum_buffer_list"].items.empty()) {
    cover_at_run_time(number(args, "momentum") > 0, "there are buffers but no momentum");
    const Value last = update.read("momentum_buffer_list");
    const Value velocity =
        args.flag("is_first_step")
            ? gradient
            : last * momentum + gradient * update.narrowed(1 - number(args, "dampening"));
    update.write("momentum_buffer_list", velocity);
    gradient = args.flag("nesterov") ? gradient + momentum * velocity : velocity;
  } else {
    cover(!is_nonzero(args, "momentum"), "there is momentum but no buffer");
  }
  update.write("self", parameter - gradient * update.narrowed(number(args, "lr")));
}

Recorder for_each_parameter(const std::function<void(const Args&, const Update&)>& step) {
  return [=](const Args& args) {
    cover(!args.recording.is_grad_enabled() && !args["self"].items.empty(),
          "grad mode is on, or the list is empty");
    cover(!args.has("grad_scale") && !args.has("found_inf"), "the gradients are scaled");
    // What needs a number's value has to say so before the first write.
    for (const char* name : {"amsgrad", "nesterov", "is_first_step", "maximize", "weight_decay"})
      args.flag(name);
    for (size_t i = 0; i < args["self"].items.size(); ++i) step(args, Update(args, i));
    return result_in_place(args.recording.library);
  };
}

}  // namespace

Rows fused_optimizer_rows() {
  const std::string rest =
      "Scalar lr, Scalar weight_decay, bool maximize, Any grad_scale=None, Any found_inf=None";
  const std::string of_adam =
      "Tensors self, Tensors grads, Tensors exp_avgs, Tensors exp_avg_sqs, "
      "Tensors max_exp_avg_sqs, Tensors state_steps, *, Scalar beta1, Scalar beta2, Scalar eps, "
      "bool amsgrad, " +
      rest;
  return {
      {"torch._fused_adam_", of_adam,
       for_each_parameter([](const Args& a, const Update& u) { adam(a, u, false); })},
      {"torch._fused_adamw_", of_adam,
       for_each_parameter([](const Args& a, const Update& u) { adam(a, u, true); })},
      {"torch._fused_sgd_",
       "Tensors self, Tensors grads, Tensors momentum_buffer_list, *, Scalar momentum, "
       "Scalar dampening, bool nesterov, bool is_first_step, " +
           rest,
       for_each_parameter(sgd)},
  };
}

}  // namespace dy2st::frameworks::torch
