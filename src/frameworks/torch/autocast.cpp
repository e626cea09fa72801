#include "frameworks/torch/autocast.h"

#include <cstdlib>
#include <memory>
#include <string>

#include "frameworks/demands.h"

namespace dy2st::frameworks::torch {
namespace {

// Each field has the bits in which its two values differ.
constexpr int kEnabledBit = 1, kCachingBit = 2, kDTypeShift = 3, kDepthShift = 8;
constexpr uint32_t kDTypeMask = 31;

class AutocastProbe final : public guards::Probe {
 public:
  AutocastProbe(const Library& library, Ref device)
      : library_(library),
        device_(std::move(device)),
        is_enabled_(library.c_module.attr("is_autocast_enabled")),
        get_dtype_(library.c_module.attr("get_autocast_dtype")),
        is_caching_(library.c_module.attr("is_autocast_cache_enabled")),
        deepen_(library.c_module.attr("autocast_increment_nesting")),
        undeepen_(library.c_module.attr("autocast_decrement_nesting")),
        found_(read()) {}

  bool check(PyObject* /*object*/, void*& /*found*/, int64_t* /*readings*/) const override {
    return read() == found_;
  }
  std::string describe() const override { return "autocast's settings are unchanged"; }

  const std::optional<Autocast>& found() const { return found_; }

 private:
  std::optional<Autocast> read() const try {
    const auto dtype = library_.dtype_named_by(invoke(get_dtype_, device_).get());
    if (!dtype) return std::nullopt;
    // torch tells the depth only when it is changed.
    invoke(deepen_);
    const auto depth = static_cast<int>(PyLong_AsLong(invoke(undeepen_).get()));
    return Autocast{invoke(is_enabled_, device_).get() == Py_True, *dtype, is_caching_.is_true(),
                    depth};
  } catch (const PythonError&) {
    PyErr_Clear();
    return std::nullopt;
  }

  const Library& library_;
  Ref device_, is_enabled_, get_dtype_;
  Query is_caching_;
  Ref deepen_, undeepen_;
  std::optional<Autocast> found_;
};

Ref bool_object(bool value) { return Ref::borrow(value ? Py_True : Py_False); }

}  // namespace

Autocast guard_autocast(const Library& library, bytecode::GuardSink& guards, const Ref& device) {
  auto probe = std::make_unique<AutocastProbe>(library, device);
  const std::optional<Autocast> found = probe->found();
  guards.probe(guards::Source::None, std::move(probe));
  cover(found.has_value(), "autocast's device or dtype is not covered");
  return *found;
}

AutocastChanges changes_between(const Autocast& start, const Autocast& now) {
  constexpr int kMostDepth = 1 << 12;
  cover(now.depth >= 0 && now.depth < kMostDepth && start.depth >= 0 && start.depth < kMostDepth,
        "autocast's depth is out of range");
  const auto differing = [](auto a, auto b) {
    return static_cast<uint32_t>(a) ^ static_cast<uint32_t>(b);
  };
  return differing(start.is_enabled, now.is_enabled) << kEnabledBit |
         differing(start.is_caching, now.is_caching) << kCachingBit |
         differing(start.dtype, now.dtype) << kDTypeShift |
         differing(start.depth, now.depth) << kDepthShift;
}

Autocast changed(Autocast start, AutocastChanges changes) {
  start.is_enabled ^= (changes >> kEnabledBit & 1) != 0;
  start.is_caching ^= (changes >> kCachingBit & 1) != 0;
  start.dtype = static_cast<DType>(static_cast<uint32_t>(start.dtype) ^
                                   (changes >> kDTypeShift & kDTypeMask));
  start.depth ^= static_cast<int>(changes >> kDepthShift);
  return start;
}

void change_autocast(const Library& library, const Autocast& start, AutocastChanges changes) {
  const Autocast now = changed(start, changes);
  const Ref &c = library.c_module, cpu = library.cpu.attr("type");
  invoke(c.attr("set_autocast_enabled"), cpu, bool_object(now.is_enabled));
  invoke(c.attr("set_autocast_dtype"), cpu, library.object_for(now.dtype));
  invoke(c.attr("set_autocast_cache_enabled"), bool_object(now.is_caching));
  const Ref step =
      c.attr(now.depth > start.depth ? "autocast_increment_nesting" : "autocast_decrement_nesting");
  for (int left = std::abs(now.depth - start.depth); left > 0; --left) invoke(step);
  if ((changes & kClearsCache) != 0) invoke(c.attr("clear_autocast_cache"));
}

}  // namespace dy2st::frameworks::torch
