#include "kernels/cpu/workload.h"

#include <algorithm>
#include <new>

namespace dy2st::kernels::cpu {
namespace {

constexpr double kShortPlanCycles = 50000;

}  // namespace

void Workload::add(double cycles, bool is_shared) {
  cycles_ += cycles;
  if (is_shared) shared_cycles_ += cycles;
}

void Workload::add(graph::Size cycles) {
  is_unknown_ |= !cycles.is_known_at_entry();
  if (!is_unknown_) ++words_[sizes_.add(cycles)];
}

void Workload::add(const std::shared_ptr<const ProductFamily>& family) {
  is_unknown_ |= !std::ranges::all_of(family->sizes(), &graph::Size::is_known_at_entry);
  if (is_unknown_) return;
  auto& [entry, count] = families_[family.get()];
  if (count++ > 0) return;
  entry.products = family;
  for (const graph::Size size : family->sizes()) {
    entry.sizes.push_back({0, static_cast<int>(sizes_.add(size))});
  }
}

bool Workload::is_short(const int64_t* symbols) const {
  const double room = std::min(kShortPlanCycles - cycles_, kCyclesPerRegion - shared_cycles_);
  if (is_unknown_ || room <= 0) return false;
  if (words_.empty() && families_.empty()) return true;
  try {
    const Arena::Loan loan;
    auto* const words = loan.take<int64_t>(sizes_.word_count());
    if (!sizes_.run(symbols, words)) return false;
    double cycles = 0;
    for (const auto& [word, count] : words_) cycles += static_cast<double>(words[word]) * count;
    for (auto at = families_.begin(); at != families_.end() && cycles < room; ++at) {
      cycles += at->second.first.at(words)->cycles() * at->second.second;
    }
    return cycles < room;
  } catch (const std::bad_alloc&) {
    return false;  // The run will say so.
  }
}

}  // namespace dy2st::kernels::cpu
