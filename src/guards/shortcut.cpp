#include "guards/shortcut.h"

#include <algorithm>
#include <bit>

#include "frame_hook/name_paths.h"
#include "guards/guards.h"
#include "kernels/loop/builder.h"

namespace dy2st::guards {
namespace {

using graph::DType;
using kernels::loop::Value;

class Writer {
 public:
  Writer(kernels::Isa isa, void* const* sample, Shortcut::Test* test, std::vector<Ref>& kept)
      : b_(kernels::cpu::x86::machine(isa), "guards"), sample_(sample), test_(test), kept_(kept) {}

  kernels::loop::Function write(std::span<const Guard> program) && {
    for (const Guard& guard : program) {
      if (!write_inline(guard)) {
        const Value place = b_.int64(reinterpret_cast<int64_t>(&guard));
        expect(b_.call(reinterpret_cast<const void*>(test_), {b_.parameter(1), place}) != 0);
      }
      ++position_;
    }
    return b_.finish(b_.int64(position_));
  }

 private:
  PyObject* sample(Source source) const { return static_cast<PyObject*>(sample_[index(source)]); }
  Value at(Source source) { return b_.load(DType::Int64, {b_.parameter(0), index(source)}); }

  Value read(Value base, size_t offset, size_t bytes = sizeof(void*)) {
    constexpr DType kBySize[] = {DType::Int8, DType::Int16, DType::Int32, DType::Int64};
    const DType dtype = kBySize[std::countr_zero(bytes)];
    return cast(b_.load(dtype, {base, offset / bytes}), DType::Int64);
  }
  Value type_of(Value object) { return read(object, offsetof(PyObject, ob_type)); }

  void expect(Value condition) {
    b_.if_rarely(~condition, [&] { b_.leave(b_.int64(position_)); });
  }
  void expect_version(Value type, uintptr_t version) {
    expect(read(type, offsetof(PyTypeObject, tp_version_tag), sizeof(unsigned)) ==
           static_cast<int32_t>(version));
  }
  // A dead reference holds None, and the object is in a slot, so it is not dying.
  void expect_referent(PyObject* reference, Value object) {
    const Value place = b_.int64(reinterpret_cast<int64_t>(reference));
    expect(read(place, offsetof(PyWeakReference, wr_object)) == object);
    expect(object != reinterpret_cast<int64_t>(Py_None));
  }

  void fill(const Guard& guard, Value value) {
    expect(value != 0);
    b_.store({b_.parameter(0), index(guard.slot)}, value);
    if (guard.type_version != 0) expect_version(type_of(value), guard.type_version);
    if (guard.referent != nullptr) expect_referent(guard.referent, value);
  }

  // The value that the name has, which is 0 if it has none.
  std::optional<Value> look_up(const Guard& guard) {
    auto path =
        frame_hook::path_of_name(sample(guard.a), reinterpret_cast<PyObject*>(guard.operand));
    if (!path) return std::nullopt;
    std::ranges::move(path->keys, std::back_inserter(kept_));
    const Value dict = at(guard.a), keys = read(dict, offsetof(PyDictObject, ma_keys));
    for (const auto& [offset, bytes, value] : path->fields)
      expect(read(keys, offset, bytes) == value);
    if (!path->value_offset) return b_.int64(0);
    const Value values = read(dict, offsetof(PyDictObject, ma_values));
    expect(path->has_own_values ? values != 0 : values == 0);
    return read(path->has_own_values ? values : keys, *path->value_offset);
  }

  // Nothing for a dict that CPython manages itself.
  std::optional<Value> instance_dict(const Guard& guard) {
    const Py_ssize_t offset = Py_TYPE(sample(guard.a))->tp_dictoffset;
    if (offset <= 0) return std::nullopt;
    const Value object = at(guard.a);
    expect(read(type_of(object), offsetof(PyTypeObject, tp_dictoffset)) == offset);
    return read(object, offset);
  }

  bool write_inline(const Guard& guard) {
    const auto operand = static_cast<int64_t>(guard.operand);
    const auto load = [&](std::optional<Value> value) {
      if (value && guard.slot != Source::None) fill(guard, *value);
      if (value && guard.slot == Source::None) expect(*value == 0);
      return value.has_value();
    };
    const auto test = [&](Value condition) { return expect(condition), true; };
    switch (guard.op) {
      case Op::Field:
      case Op::NoField: return load(read(at(guard.a), operand));
      case Op::ListItem:
        return load(
            read(read(at(guard.a), offsetof(PyListObject, ob_item)), operand * sizeof(void*)));
      case Op::DictName:
      case Op::NoDictName: return load(look_up(guard));
      case Op::InstanceDict:
      case Op::NoInstanceDict: return load(instance_dict(guard));
      case Op::HasType: return expect_version(type_of(at(guard.a)), guard.operand), true;
      case Op::IsReferent:
        return expect_referent(reinterpret_cast<PyObject*>(operand), at(guard.a)), true;
      case Op::HasAddress: return test(at(guard.a) == operand);
      case Op::Equals: return is_shared(guard) && test(at(guard.a) == operand);
      case Op::Same: return test(at(guard.a) == at(guard.b));
      case Op::Distinct: return test(at(guard.a) != at(guard.b));
      case Op::Length: return test(read(at(guard.a), offsetof(PyVarObject, ob_size)) == operand);
      case Op::DictLength:
        return test(read(at(guard.a), offsetof(PyDictObject, ma_used)) == operand);
      default: return false;
    }
  }

  // An equal constant that is another object each time has to be compared.
  bool is_shared(const Guard& guard) const {
    return sample(guard.a) == reinterpret_cast<PyObject*>(guard.operand);
  }

  kernels::loop::Builder b_;
  void* const* sample_;
  Shortcut::Test* test_;
  std::vector<Ref>& kept_;
  int64_t position_ = 0;
};

}  // namespace

Shortcut::Shortcut(std::span<const Guard> program, void* const* slots, Test* test,
                   kernels::Isa isa) {
  code_ = kernels::cpu::x86::generate(Writer(isa, slots, test, kept_).write(program));
}

}  // namespace dy2st::guards
