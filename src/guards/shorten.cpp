// Most checks are of the value that was just loaded. Folding them into the load saves a dispatch.
#include "guards/guards.h"

namespace dy2st::guards {
namespace {

bool is_load(const Guard& guard) { return guard.slot != Source::None && guard.op != Op::Probe; }

}  // namespace

// A load comes before every check of its slot, and to fail sooner changes nothing.
void Guards::shorten() {
  std::vector<Guard> kept;
  kept.reserve(program_.size());
  std::vector<Guard*> loads(slot_count_);
  for (const Guard& guard : program_) {
    Guard* const load = guard.a != Source::None ? loads[index(guard.a)] : nullptr;
    if (guard.op == Op::Fixed) {
      fixed_.emplace_back(guard.slot, reinterpret_cast<PyObject*>(guard.operand));
    } else if (load != nullptr && guard.op == Op::HasType && load->type_version == 0) {
      load->type_version = guard.operand;
    } else if (load != nullptr && guard.op == Op::IsReferent && load->referent == nullptr) {
      load->referent = reinterpret_cast<PyObject*>(guard.operand);
    } else {
      kept.push_back(guard);
      if (is_load(guard)) loads[index(guard.slot)] = &kept.back();
    }
  }
  program_.assign(kept.begin(), kept.end());
  program_.shrink_to_fit();
}

}  // namespace dy2st::guards
