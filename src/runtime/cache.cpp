#include "runtime/cache.h"

#include <unordered_set>

namespace dy2st::runtime {
namespace {

// Never destroyed, since code objects may be freed after static destructors have run.
std::unordered_set<Cache*>& all_caches() {
  static auto* const caches = new std::unordered_set<Cache*>();
  return *caches;
}

bool same_keywords(PyObject* a, PyObject* b) {
  return a == b || (a != nullptr && b != nullptr && guards::same_constant(a, b));
}

}  // namespace

Cache::Cache(Mode mode, guards::Dynamism dynamism) : mode(mode), dynamism(dynamism) {
  all_caches().insert(this);
}

Cache::~Cache() { all_caches().erase(this); }

ResumePoint* Cache::call_point(size_t slot_count, PyObject* keywords) {
  for (const std::unique_ptr<ResumePoint>& point : calls_) {
    if (point->slot_count == slot_count && same_keywords(point->keywords.get(), keywords)) {
      return point.get();
    }
  }
  if (calls_.size() == kMaxCallShapes) return nullptr;
  calls_.push_back(
      std::make_unique<ResumePoint>(ResumePoint{{}, Ref::borrow(keywords), slot_count}));
  return calls_.back().get();
}

ResumePoint* Cache::frame_point(std::span<const frame_hook::FrameShape> frames,
                                std::span<PyObject* const> slots) {
  Key key{{frames.begin(), frames.end()}, {}};
  for (PyObject* slot : slots) key.second.push_back(slot != nullptr);
  size_t first = 0;
  for (const frame_hook::FrameShape& frame : frames) {
    const size_t code = first + frame_hook::kCodeSlot;
    key.second[code] = reinterpret_cast<uintptr_t>(slots[code]);
    first += frame.slots;
  }
  if (points_.size() == kMaxPoints && !points_.contains(key)) return nullptr;
  return &points_.try_emplace(key, ResumePoint{key.first, {}, slots.size()}).first->second;
}

void Cache::drop_all_segments() {
  // Freeing a segment may free a code object, and with it another cache, so that comes last.
  std::vector<std::vector<std::shared_ptr<Segment>>> dropped;
  const auto empty = [&](ResumePoint& point) {
    dropped.push_back(std::exchange(point.segments, {}));
    point.recordings = point.surplus_misses = 0;
    point.history = {};
    point.keeps_rolling_back = false;
  };
  for (Cache* cache : all_caches()) {
    for (const std::unique_ptr<ResumePoint>& point : cache->calls_) empty(*point);
    for (auto& [key, point] : cache->points_) empty(point);
  }
}

}  // namespace dy2st::runtime
