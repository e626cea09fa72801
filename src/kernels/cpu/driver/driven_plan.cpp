#include "kernels/cpu/driver/driven_plan.h"

#include "graph/log.h"
#include "kernels/cpu/driver/launches.h"
#include "kernels/cpu/driver/session.h"
#include "kernels/flow/watches.h"

namespace dy2st::kernels::cpu {
namespace {

class DrivenPlan final : public Plan {
 public:
  DrivenPlan(const flow::Script& script, Isa isa) {
    driver_.is_watched = flow::has_watches(script.outline.graph());
    Assembler assembler(isa, driver_.is_watched);
    Writer writer(driver_, script, x86::machine(isa));  // No scalar pays to keep the flags quiet.
    driver::Cells cells(writer);
    Launches launches(writer, cells, assembler);
    auto [function, description] = write_statements(writer, cells, launches);
    driver_.code = x86::generate(function);
    driver_.description = std::move(description);
    driver_.workload = std::move(assembler.workload());
  }

  bool run(const Run& run) const override { return Session(driver_, run).run(); }
  bool is_short(const int64_t* symbols) const override {
    return driver_.workload.is_short(symbols);
  }
  std::vector<std::string> describe() const override { return driver_.description; }

 private:
  Driver driver_;
};

}  // namespace

std::unique_ptr<Plan> make_driven_plan(const flow::Script& script, Isa isa) {
  if (graph::is_logged("loops")) graph::log("loops", print(script));
  return std::make_unique<DrivenPlan>(script, isa);
}

}  // namespace dy2st::kernels::cpu
