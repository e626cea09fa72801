#include <algorithm>

#include "frame_hook/names.h"
#include "guards/guards.h"

namespace dy2st::guards {
namespace {

std::string slot_name(Source source) { return "%" + std::to_string(index(source)); }

std::string constant_text(uintptr_t operand) {
  return text_of(Ref::checked(PyObject_Repr(reinterpret_cast<PyObject*>(operand))).get());
}

}  // namespace

// Neither versions nor addresses are shown, so that two runs print the same text.
std::string Guards::text(const Guard& guard, const std::string& a, const std::string& b) const {
  const std::string number = std::to_string(guard.operand);
  switch (guard.op) {
    case Op::Fixed: return "<fixed>";
    case Op::Field: return a + ".<field " + number + ">";
    case Op::ListItem: return a + "[" + number + "]";
    case Op::DictName:
    case Op::DictItem: return a + "[" + constant_text(guard.operand) + "]";
    case Op::InstanceDict: return a + ".__dict__";
    case Op::Read: return "read(" + a + ", " + b + ")";
    case Op::Probe:
      return (guard.a == Source::None ? "" : a + " is ") +
             reinterpret_cast<const Probe*>(guard.operand)->describe();
    case Op::NoField: return a + " has no field " + number;
    case Op::NoDictName:
    case Op::NoDictItem: return constant_text(guard.operand) + " not in " + a;
    case Op::NoInstanceDict: return a + " has no __dict__";
    case Op::NoRead: return "read(" + a + ", " + b + ") finds nothing";
    case Op::HasType: return "type(" + a + ") is unchanged";
    case Op::IsType: return "class " + a + " is unchanged";
    case Op::HasAddress:
    case Op::IsReferent: return a + " is the same object";
    case Op::Equals: return a + " == " + constant_text(guard.operand);
    case Op::Returns: return a + "() == " + constant_text(guard.operand);
    case Op::Same: return a + " is " + b;
    case Op::Distinct: return a + " is not " + b;
    case Op::AllDistinct: return "the objects that it writes to are all different";
    case Op::Length:
    case Op::DictLength: return "len(" + a + ") == " + number;
    case Op::DictKeys: return "keys(" + a + ") == " + constant_text(guard.operand);
    case Op::Sizes: return "the sizes fit their symbols" + sizes_.describe();
  }
  return {};
}

// Spells out the first operand back to its root, as in %0.__dict__['bias'] == 1.
std::string Guards::describe(const Guard& guard) const {
  const auto load = std::ranges::find(program_, guard.a, &Guard::slot);
  const bool is_root = guard.a == Source::None || load == program_.end();
  return text(guard, is_root ? slot_name(guard.a) : describe(*load), slot_name(guard.b));
}

std::string Guards::describe() const {
  std::string lines;
  for (const Guard& guard : program_) {
    if (guard.slot != Source::None) lines += slot_name(guard.slot) + " = ";
    lines += text(guard, slot_name(guard.a), slot_name(guard.b));
    lines += guard.referent != nullptr ? ", the same object\n"
             : guard.type_version != 0 ? ", of the same type\n"
                                       : "\n";
  }
  return lines;
}

}  // namespace dy2st::guards
