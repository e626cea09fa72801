// Makes routines of fused programs: generates their code, and lays out their temporaries.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cpu/emit.h"
#include "kernels/cpu/routine.h"
#include "kernels/cpu/workload.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::cpu {

// The routines of one plan share an Assembler, which makes each distinct kernel and product once.
class Assembler {
 public:
  // Says which of a run's words will hold a symbolic size.
  using Words = std::function<size_t(graph::Size)>;

  struct Assembled {
    Routine routine;  // Its stages have no code yet.
    std::vector<std::string> description;
  };

  Assembler(Isa isa, bool is_watched) : isa_(isa), machine_(x86::machine(isa)) {
    machine_.is_watched = is_watched;
  }

  Assembled assemble(fusion::Program program, const Words& words);
  void generate(Stage& stage);
  void generate(Routine& routine);

  const loop::Machine& machine() const { return machine_; }
  Workload& workload() { return workload_; }  // Of all that has been assembled.

 private:
  class Job;

  struct Kernel {
    Emitted emitted;
    graph::Size tasks, cycles;
  };
  struct Product {
    std::optional<loop::Function> small;
    std::shared_ptr<const ProductFamily> family;
  };

  const Kernel& find(fusion::Kernel kernel);
  const Product& find(const fusion::ProductCall& call, bool has_epilogue);

  const Isa isa_;
  loop::Machine machine_;
  std::map<fusion::Kernel, Kernel> kernels_;
  std::map<std::vector<int64_t>, Product> products_;
  std::map<const loop::Function*, x86::Code> codes_;
  Workload workload_;
};

}  // namespace dy2st::kernels::cpu
