#include "kernels/cpu/driver/driven_plan.h"

#include "graph/log.h"
#include "kernels/cpu/driver/session.h"
#include "kernels/cpu/driver/statements.h"

namespace dy2st::kernels::cpu {
namespace {

class DrivenPlan final : public Plan {
 public:
  DrivenPlan(const flow::Script& script, Isa isa) { write_driver(driver_, script, isa); }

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
