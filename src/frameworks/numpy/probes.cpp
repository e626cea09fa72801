#include "frameworks/numpy/probes.h"

namespace dy2st::frameworks::numpy {
namespace {

std::span<const int64_t> strides_of(const Description& array) {
  return std::span(array.strides).first(array.shape.size());
}

}  // namespace

ArrayProbe::ArrayProbe(PyObject* array, guards::Source source, bytecode::GuardSink& guards) {
  Description seen;
  if (!Library::describe(array, seen)) return;
  facts_ = {
      seen.dtype, {seen.shape, strides_of(seen), source, &guards}, seen.flipped, seen.is_read_only};
}

bool ArrayProbe::check(PyObject* array, void*& found, int64_t* readings) const {
  Description seen;
  if (!Library::describe(array, seen)) return !facts_;
  found = seen.lowest;
  return facts_ && seen.dtype == facts_->dtype && seen.flipped == facts_->flipped &&
         seen.is_read_only == facts_->is_read_only &&
         facts_->measures.take(seen.shape, strides_of(seen), readings);
}

std::string ArrayProbe::describe() const {
  if (!facts_) return "an array that kernels cannot take";
  return "an array " + std::string(name(facts_->dtype)) + facts_->measures.describe() +
         (facts_->flipped != 0 ? ", some of them negative" : "") +
         (facts_->is_read_only ? " that is read-only" : "");
}

}  // namespace dy2st::frameworks::numpy
