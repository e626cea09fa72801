// The guards on tensors and on torch's state. Each is made from what it finds at recording.
#pragma once

#include <optional>
#include <string>

#include "bytecode/framework.h"
#include "frameworks/measures.h"
#include "frameworks/torch/library.h"
#include "guards/source.h"

namespace dy2st::frameworks::torch {

// Grad mode, and everything that would reroute a call. It must precede every TensorProbe, whose
// questions a torch function mode would see. Only the mode that sets a default device compiles.
class StateProbe final : public guards::Probe {
 public:
  explicit StateProbe(const Library& library);

  bool check(PyObject* object, void*& found, int64_t* readings) const override;
  std::string describe() const override;

  bool is_grad_enabled() const { return state_.is_grad_enabled; }
  const Ref& default_device() const { return default_device_; }  // Null without that mode.
  // Why no torch call can be compiled in this state, if that is so.
  const std::optional<std::string>& obstacle() const { return obstacle_; }

 private:
  struct State {
    std::array<uint64_t, 2> keys;
    bool is_grad_enabled, has_function_mode, has_forward_ad;
    bool operator==(const State&) const = default;
  };
  State read() const;
  std::optional<std::string> find_obstacle() const;

  const Library& library_;
  State state_;
  Ref default_device_;
  std::optional<std::string> obstacle_;
};

struct TensorFacts {
  DType dtype;
  Measures measures;
  Traits traits;
  int gpu;  // As a Description has it.
};

// Holds a tensor to its facts and finds its first element. For a tensor that kernels cannot take,
// which has no facts, it checks only that this is still so.
class TensorProbe final : public guards::Probe {
 public:
  // The guards decide which of its sizes and strides are symbolic.
  TensorProbe(const Library& library, PyObject* tensor, guards::Source source,
              bytecode::GuardSink& guards, bool is_under_a_mode);

  bool check(PyObject* tensor, void*& found, int64_t* readings) const override;
  std::string describe() const override;

  const std::optional<TensorFacts>& facts() const { return facts_; }

 private:
  bool requires_grad(PyObject* tensor) const;

  const Library& library_;
  bool is_under_a_mode_;
  std::optional<TensorFacts> facts_;
};

}  // namespace dy2st::frameworks::torch
