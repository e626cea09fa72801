#include "kernels/cuda/driver/driven_plan.h"

#include "graph/log.h"
#include "kernels/cuda/driver/launches.h"
#include "kernels/cuda/driver/session.h"
#include "kernels/cuda/print.h"

namespace dy2st::kernels::cuda {
namespace {

using std::to_string;

// `then` is what the first thread does once it has left the outcome in the mail.
std::string entry_text(const std::string& then) {
  const auto region = [](Driver::Word word) { return "at<i64>(words[" + to_string(word) + "])"; };
  return "struct Start { const i64* words; u64 goes_on, next_case; };\n"
         "extern \"C\" __global__ void __launch_bounds__(" +
         to_string(kDriverThreads) + ") " + Modules::kEntry +
         "(const Start start) {\n"
         "  const i64* const words = start.words;\n"
         "  const i64 last = *" +
         region(Driver::kMail) +
         ";\n"
         "  barrier();\n"
         "  const i64 outcome = drive(words, " +
         region(Driver::kState) +
         ", last);\n"
         "  if (threadIdx.x != 0) return;\n"
         "  *" +
         region(Driver::kMail) + " = outcome;\n" + then + "}\n";
}

std::string steering_text(size_t cases) {
  return "  const u64 next = " + to_string(Driver::kFirstCase) +
         " - outcome, cases = " + to_string(cases) +
         ";\n"
         "  cudaGraphSetConditional(start.goes_on, next < cases);\n"
         "  cudaGraphSetConditional(start.next_case, next < cases ? next : cases);\n";
}

class DrivenPlan final : public Plan {
 public:
  DrivenPlan(const flow::Script& script, const Residence& residence, Gpu& gpu) : driver_(gpu) {
    Assembler assembler(driver_.shared);
    Writer writer(driver_, script, residence);
    driver::Cells cells(writer);
    Launches launches(writer, cells, assembler);
    auto [function, description] = write_statements(writer, cells, launches);
    description_ = std::move(description);
    const Printed printed = print(function, "drive");
    driver_.state_words = printed.state_words;

    Modules& modules = driver_.shared.modules;
    const std::string text = assembler.functions() + printed.text;
    driver_.kernel = modules.add(text + entry_text(""));
    if (!driver_.cases.empty()) {
      driver_.kernel_in_graph = modules.add(text + entry_text(steering_text(driver_.cases.size())));
    }
    modules.load();
  }

  bool run(const Run& run) const override { return run_driver(driver_, run); }
  bool is_short(const int64_t* /*symbols*/) const override { return true; }
  std::vector<std::string> describe() const override { return description_; }

 private:
  Driver driver_;
  std::vector<std::string> description_;
};

}  // namespace

std::unique_ptr<Plan> make_driven_plan(const graph::Graph& graph, const Residence& residence,
                                       Gpu& gpu) {
  const flow::Script script = flow::write_script(graph, fusion::Processor::Gpu);
  if (graph::is_logged("loops")) graph::log("loops", print(script));
  return std::make_unique<DrivenPlan>(script, residence, gpu);
}

}  // namespace dy2st::kernels::cuda
