#include "guards/builder.h"

#include <typeinfo>

#include "frame_hook/internals.h"

namespace dy2st::guards {
namespace {

constexpr Source kNone = Source::None;

uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

size_t Builder::KeyHash::operator()(const Key& key) const {
  const auto& [op, a, b, operand] = key;
  return mix(mix(mix(static_cast<size_t>(op), index(a)), index(b)), operand);
}

Builder::Builder(std::span<PyObject* const> roots, History& history, Dynamism dynamism)
    : history_(history), dynamism_(dynamism) {
  for (PyObject* root : roots) {
    places_.push_back({values_.size() + 1, true});
    values_.push_back(Ref::borrow(root));
  }
}

Builder::Place Builder::place_of(Op load, Source a, Source b, uintptr_t operand) const {
  const auto place = [&](Source source) {
    return source == kNone ? Place{} : places_[index(source)];
  };
  const bool has_key = load == Op::DictItem || load == Op::DictName;
  if (has_key) operand = PyObject_Hash(reinterpret_cast<PyObject*>(operand));
  const bool is_item =
      has_key || load == Op::ListItem || (load == Op::Field && PyTuple_Check(value(a)));
  return {mix(mix(mix(static_cast<size_t>(load), place(a).hash), place(b).hash), operand),
          is_item && place(a).is_argument};
}

Guard* Builder::add(Op op, Source a, Source b, uintptr_t operand) {
  if (!positions_.try_emplace({op, a, b, operand}, guards_.program_.size()).second) return nullptr;
  return &guards_.program_.emplace_back(Guard{op, kNone, a, b, operand});
}

Source Builder::load(Op found, Op missing, Source a, Source b, uintptr_t operand, PyObject* value) {
  if (value == nullptr) {
    add(missing, a, b, operand);
    return kNone;
  }
  Guard* const guard = add(found, a, b, operand);
  if (guard == nullptr) return guards_.program_[positions_.at({found, a, b, operand})].slot;
  guard->slot = static_cast<Source>(values_.size());
  places_.push_back(place_of(found, a, b, operand));
  values_.push_back(Ref::borrow(value));
  return guard->slot;
}

uintptr_t Builder::keep(PyObject* constant) {
  guards_.constants_.push_back(Ref::borrow(constant));
  return address(constant);
}

Source Builder::fixed(PyObject* object, bool keep_alive) {
  return load(Op::Fixed, Op::Fixed, kNone, kNone, keep_alive ? keep(object) : address(object),
              object);
}

Source Builder::field(Source object, size_t offset) {
  return load(Op::Field, Op::NoField, object, kNone, offset, field_at(value(object), offset));
}

Source Builder::list_item(Source list, size_t position) {
  return load(Op::ListItem, Op::ListItem, list, kNone, position,
              Ref::checked(Py_XNewRef(PyList_GetItem(value(list), position))).get());
}

Source Builder::dict_item(Source dict, PyObject* constant_key) {
  const bool is_name = PyUnicode_CheckExact(constant_key);  // The lookup here computes its hash.
  return load(is_name ? Op::DictName : Op::DictItem, is_name ? Op::NoDictName : Op::NoDictItem,
              dict, kNone, keep(constant_key), PyDict_GetItem(value(dict), constant_key));
}

Source Builder::instance_dict(Source object) {
  return load(Op::InstanceDict, Op::NoInstanceDict, object, kNone, 0,
              frame_hook::existing_instance_dict(value(object)));
}

// The first answer stands, since one that goes by reference counts would see the recorder's own.
Source Builder::read(Reader reader, Source first, Source second) {
  const auto name = reinterpret_cast<uintptr_t>(reader);
  if (const auto found = positions_.find({Op::Read, first, second, name});
      found != positions_.end()) {
    return guards_.program_[found->second].slot;
  }
  if (positions_.contains({Op::NoRead, first, second, name})) return kNone;
  return load(Op::Read, Op::NoRead, first, second, name, reader(value(first), value(second)).get());
}

Source Builder::probe(Source object, std::unique_ptr<Probe> probe) {
  const Probe& given = *probe;
  const size_t count = guards_.program_.size();
  const Source slot = load(Op::Probe, Op::Probe, object, kNone, address(&typeid(given)), Py_None);
  if (guards_.program_.size() > count) guards_.program_.back().operand = address(&given);
  guards_.probes_.push_back(std::move(probe));  // Its maker may go on using it.
  return slot;
}

bool Builder::pin_type_of(Source object) {
  const unsigned version = frame_hook::assign_type_version(Py_TYPE(value(object)));
  if (version != 0) add(Op::HasType, object, kNone, version);
  return version != 0;
}

bool Builder::pin_type(Source type) {
  const unsigned version =
      frame_hook::assign_type_version(reinterpret_cast<PyTypeObject*>(value(type)));
  if (version != 0) add(Op::IsType, type, kNone, version);
  return version != 0;
}

void Builder::pin_address(Source object) {
  add(Op::HasAddress, object, kNone, address(value(object)));
}

void Builder::pin_identity(Source object) {
  PyObject* const now = value(object);
  if (PyType_SUPPORTS_WEAKREFS(Py_TYPE(now)) != 0) {
    add(Op::IsReferent, object, kNone, keep(Ref::checked(PyWeakref_NewRef(now, nullptr)).get()));
  } else {
    add(Op::HasAddress, object, kNone, keep(now));
  }
}

void Builder::pin_constant(Source object) { add(Op::Equals, object, kNone, keep(value(object))); }

Ref Builder::pin_call(PyObject* getter) {
  Ref result = Ref::checked(PyObject_CallNoArgs(getter));
  if (Guard* guard = add(Op::Returns, fixed(getter, true), kNone, 0)) {
    guard->operand = keep(result.get());
  }
  return result;
}

bool Builder::pin_sameness(Source a, Source b) {
  const bool same = value(a) == value(b);
  if (a != b) add(same ? Op::Same : Op::Distinct, std::max(a, b), std::min(a, b), 0);
  return same;
}

void Builder::pin_all_distinct(std::vector<Source> objects) {
  add(Op::AllDistinct, kNone, kNone, guards_.groups_.size());
  guards_.groups_.push_back(std::move(objects));
}

size_t Builder::pin_length(Source sequence) {
  const size_t length = Py_SIZE(value(sequence));
  add(Op::Length, sequence, kNone, length);
  return length;
}

size_t Builder::pin_dict_length(Source dict) {
  const size_t length = PyDict_GET_SIZE(value(dict));
  add(Op::DictLength, dict, kNone, length);
  return length;
}

void Builder::pin_dict_keys(Source dict, PyObject* constant_keys) {
  if (Guard* guard = add(Op::DictKeys, dict, kNone, 0)) guard->operand = keep(constant_keys);
}

Guards Builder::finish() && {
  guards_.slot_count_ = values_.size();
  guards_.sizes_ = std::move(sizes).finish();
  if (guards_.sizes_.word_count() > 0) add(Op::Sizes, kNone, kNone, 0);
  guards_.shorten();
  return std::move(guards_);
}

}  // namespace dy2st::guards
