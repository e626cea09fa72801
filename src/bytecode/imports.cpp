// Import statements whose modules are loaded already.
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

Sym loaded_module(Trace& t, const std::string& name) {
  const Ref key = Ref::checked(PyUnicode_FromString(name.c_str()));
  const Sym module = t.dict_get(t.fixed(PyImport_GetModuleDict()), key.get());
  if (module == nullptr || t.is_none(module)) refuse("importing " + name);
  return module;
}

std::string absolute_name(Trace& t, Sym globals, const std::string& name, Py_ssize_t level) {
  if (level == 0) return name;
  const Sym package = t.dict_get(globals, "__package__"_s);
  if (package == nullptr) refuse("a relative import outside a package");
  std::string base = text_of(name_of(t, package));
  for (; level > 1; --level) {
    const size_t dot = base.rfind('.');
    if (dot == std::string::npos) refuse("an import beyond the top package", Reason::Raises);
    base.resize(dot);
  }
  return name.empty() ? base : base + "." + name;
}

}  // namespace

Sym import_name(Trace& t, Sym globals, PyObject* name, Sym from_list, Sym level) {
  const std::string whole = absolute_name(t, globals, text_of(name), index_of(t, level));
  const Sym module = loaded_module(t, whole);
  if (t.is_none(from_list)) return loaded_module(t, whole.substr(0, whole.find('.')));
  for (const Sym item : t.items(from_list)) {
    // It may be a submodule that is not loaded yet.
    if (find_attr(t, module, name_of(t, item)) == nullptr) refuse("importing from " + whole);
  }
  return module;
}

}  // namespace dy2st::bytecode
