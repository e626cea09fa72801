// dict, OrderedDict, defaultdict, their views, and mappingproxy.
#include "bytecode/actions.h"
#include "bytecode/models/model.h"
#include "bytecode/numbers.h"
#include "frame_hook/dicts.h"

namespace dy2st::bytecode {
namespace {

enum class Part { Keys, Values, Items };

// Views and proxies both start with a pointer to their mapping.
constexpr size_t kMapping = sizeof(PyObject);

[[noreturn]] void key_error(Trace& t, Sym key) { raise_error(t, PyExc_KeyError, Syms{key}); }

// An OrderedDict's table has its own order, not that of the dict underneath.
Sym in_own_order(Trace& t, const Args& args, Sym dict) {
  PyTypeObject* const owner = PyDescr_TYPE(args.callee);
  const bool is_ordered_method = owner == &PyODict_Type || owner == &PyODictKeys_Type ||
                                 owner == &PyODictValues_Type || owner == &PyODictItems_Type;
  if (t.is_a(dict, &PyODict_Type) != is_ordered_method) refuse("dict's order of an OrderedDict");
  return dict;
}

// OrderedDict's own methods go through a subclass's __getitem__ and the like.
void refuse_ordered_subclass(Trace& t, const Args& args) {
  if (t.is_a(in_own_order(t, args, args[0]), &PyODict_Type) && args[0]->type != &PyODict_Type) {
    refuse("this method of a subclass of OrderedDict");
  }
}

Sym iterate(Trace& t, Sym dict, Part part) {
  PyTypeObject* const type = part == Part::Keys     ? &PyDictIterKey_Type
                             : part == Part::Values ? &PyDictIterValue_Type
                                                    : &PyDictIterItem_Type;
  const Table& table = t.whole_table(dict);
  return make_iterator(t, type,
                       [&t, &table, part, size = table.size(), end = table.entries.size(),
                        position = size_t{0}]() mutable {
                         if (position > end) return Sym{};
                         if (table.size() != size || table.entries.size() != end)
                           refuse("a dict that changes in a loop over it");
                         while (position < end && table.entries[position].value == nullptr)
                           ++position;
                         if (position++ == end) return Sym{};
                         const Table::Entry& entry = table.entries[position - 1];
                         if (part == Part::Items)
                           return t.make_tuple({entry.key_object, entry.value});
                         return part == Part::Keys ? entry.key_object : entry.value;
                       });
}

template <PyTypeObject* plain, PyTypeObject* ordered>
Sym make_view(Trace& t, Args& args) {
  const Sym view = t.make(PyDescr_TYPE(args.callee) == &PyDict_Type ? plain : ordered,
                          actions::call, {t.fixed(args.callee), args[0]});
  t.set_field(view, kMapping, args[0]);
  view->is_sealed = true;
  return view;
}

Sym mapping_of(Trace& t, Sym view) { return t.field(view, kMapping, Writer::Nobody); }

template <Part part>
Sym iterate_view(Trace& t, Args& args) {
  return iterate(t, in_own_order(t, args, mapping_of(t, args[0])), part);
}

Ref read_entry(PyObject* dict, PyObject* key) {
  PyObject* const value = frame_hook::find_key(dict, key);
  return Ref::borrow(value != frame_hook::dict_is_unsure() ? value : nullptr);
}

Sym get(Trace& t, Args& args) {
  if (const Sym value = read_by_varying_key(t, read_entry, args[0], args[1])) return value;
  if (const Sym value = t.dict_get(args[0], args[1])) return value;
  const Sym value = call_special(t, args[0], "__missing__"_s, {{args[1]}});
  if (value == nullptr) key_error(t, args[1]);
  return value;
}

Ref read_has(PyObject* dict, PyObject* key) {
  PyObject* const value = frame_hook::find_key(dict, key);
  if (value == frame_hook::dict_is_unsure()) return {};
  return Ref::borrow(value != nullptr ? Py_True : Py_False);
}

Sym has(Trace& t, Args& args) {
  if (const Sym answer = read_by_varying_key(t, read_has, args[0], args[1])) return answer;
  return t.boolean(t.dict_get(args[0], args[1]));
}

Sym pop(Trace& t, Args& args) {
  refuse_ordered_subclass(t, args);
  const Sym value = t.dict_pop(args[0], args[1]);
  if (value == nullptr && args.count() == 2) key_error(t, args[1]);
  return value != nullptr ? value : args[2];
}

Sym set_default(Trace& t, Args& args) {
  refuse_ordered_subclass(t, args);
  if (const Sym value = t.dict_get(args[0], args[1])) return value;
  const Sym value = args.count() == 3 ? args[2] : t.none();
  t.dict_set(args[0], args[1], value);
  return value;
}

Sym update(Trace& t, Args& args) {
  const bool is_ordered = t.is_a(in_own_order(t, args, args[0]), &PyODict_Type);
  const auto put = [&](Sym key, Sym value) {
    is_ordered ? set_item(t, args[0], key, value) : t.dict_set(args[0], key, value);
  };
  if (args.count() == 2 && find_attr(t, args[1], "keys"_s) != nullptr) {
    for_each_entry(t, args[1], put);
  } else if (args.count() == 2) {
    if (is_ordered && find_attr(t, args[1], "items"_s) != nullptr)
      refuse("a mapping with no keys()");
    const Sym iterator = get_iter(t, args[1]);
    while (const Sym item = next_item(t, iterator)) {
      const Syms pair = collect(t, get_iter(t, item));
      if (pair.size() != 2) raise_error(t, PyExc_ValueError);
      put(pair[0], pair[1]);
    }
  }
  for_each_entry(t, keywords_as_dict(t, args), put);
  return t.none();
}

// A plain dict with the entries of each argument in turn.
Sym merge(Trace& t, Args& args) {
  const Sym merged = t.make_dict();
  for (const Sym dict : args.values) {
    if (!t.is_a(dict, &PyDict_Type)) return t.not_implemented();
    for_each_entry(t, dict, [&](Sym key, Sym value) { t.dict_set(merged, key, value); });
  }
  return merged;
}

Sym from_keys(Trace& t, Args& args) {
  const Sym dict = call(t, args[0], {});
  for (const Sym key : collect(t, get_iter(t, args[1])))
    set_item(t, dict, key, args.count() == 3 ? args[2] : t.none());
  return dict;
}

template <bool wanted>
Sym compare_dicts(Trace& t, Args& args) {
  if (!t.is_a(args[1], &PyDict_Type)) return t.not_implemented();
  if (t.dict_length(args[0]) != t.dict_length(args[1])) return t.boolean(!wanted);
  for (const Sym item : collect(t, iterate(t, args[0], Part::Items))) {
    const Sym other = t.dict_get(args[1], item->items[0]);
    if (other == nullptr || !equals(t, item->items[1], other)) return t.boolean(!wanted);
  }
  return t.boolean(wanted);
}

size_t factory_offset(const Args& args) {
  return member_offset(PyDescr_TYPE(args.callee), "default_factory"_s);
}

Sym init_default_dict(Trace& t, Args& args) {
  const Sym factory = args.count() > 1 && !t.is_none(args[1]) ? args[1] : nullptr;
  if (factory != nullptr && t.type_of(factory)->tp_call == nullptr) raise_error(t, PyExc_TypeError);
  if (args[0]->real) refuse("initialising a defaultdict again");
  t.set_field(args[0], factory_offset(args), factory);
  if (args.count() > 1) args.values.erase(args.values.begin() + 1);
  return update(t, args);
}

Sym fill_missing(Trace& t, Args& args) {
  const Sym factory = t.field(args[0], factory_offset(args), Writer::Others);
  if (factory == nullptr || t.is_none(factory)) key_error(t, args[1]);
  const Sym value = call(t, factory, {});
  set_item(t, args[0], args[1], value);
  return value;
}

Sym make_proxy(Trace& t, Args& args) {
  if (!t.is_a(args[0], &PyDict_Type)) refuse("a proxy of anything but a dict");
  const Sym proxy = t.make(&PyDictProxy_Type, actions::call, {t.fixed(args.callee), args[0]});
  t.set_field(proxy, kMapping, args[0]);
  proxy->is_sealed = true;
  return proxy;
}

Sym forward_to_mapping(Trace& t, Args& args) {
  const Sym mapping = mapping_of(t, args[0]);
  if (!t.is_a(mapping, &PyDict_Type)) refuse("a proxy of anything but a dict");
  return call_special(t, mapping, PyDescr_NAME(args.callee), args.without_first());
}

constexpr Model kModels[] = {
    {"dict.__len__", 1, 1, [](Trace& t, Args& a) { return t.integer(t.dict_length(a[0])); }},
    {"dict.__contains__", 2, 2, has},
    {"dict.__getitem__", 2, 2, get},
    {"dict.get", 2, 3,
     [](Trace& t, Args& a) {
       const Sym value = t.dict_get(a[0], a[1]);
       return value != nullptr ? value : a.count() == 3 ? a[2] : t.none();
     }},
    {"dict.__setitem__ _collections:OrderedDict.__setitem__", 3, 3,
     [](Trace& t, Args& a) {
       t.dict_set(in_own_order(t, a, a[0]), a[1], a[2]);
       return t.none();
     }},
    {"dict.__delitem__ _collections:OrderedDict.__delitem__", 2, 2,
     [](Trace& t, Args& a) {
       if (t.dict_pop(in_own_order(t, a, a[0]), a[1]) == nullptr) key_error(t, a[1]);
       return t.none();
     }},
    {"dict.pop _collections:OrderedDict.pop", 2, 3, pop},
    {"dict.setdefault _collections:OrderedDict.setdefault", 2, 3, set_default},
    {"dict.__init__ dict.update _collections:OrderedDict.__init__ _collections:OrderedDict.update",
     1, 2, update, kKeywords},
    {"dict.clear _collections:OrderedDict.clear", 1, 1,
     [](Trace& t, Args& a) {
       for (const Sym key : collect(t, iterate(t, in_own_order(t, a, a[0]), Part::Keys)))
         t.dict_pop(a[0], key);
       return t.none();
     }},
    {"dict.copy", 1, 1, merge},
    {"dict.__or__", 2, 2, merge},
    {"dict.fromkeys", 2, 3, from_keys},
    {"dict.__eq__", 2, 2, compare_dicts<true>},
    {"dict.__ne__", 2, 2, compare_dicts<false>},
    {"dict.__iter__ _collections:OrderedDict.__iter__", 1, 1,
     [](Trace& t, Args& a) { return iterate(t, in_own_order(t, a, a[0]), Part::Keys); }},

    {"dict.keys _collections:OrderedDict.keys", 1, 1,
     make_view<&PyDictKeys_Type, &PyODictKeys_Type>},
    {"dict.values _collections:OrderedDict.values", 1, 1,
     make_view<&PyDictValues_Type, &PyODictValues_Type>},
    {"dict.items _collections:OrderedDict.items", 1, 1,
     make_view<&PyDictItems_Type, &PyODictItems_Type>},
    {"_collections_abc:dict_keys.__iter__ :odict_keys.__iter__", 1, 1, iterate_view<Part::Keys>},
    {"_collections_abc:dict_values.__iter__ :odict_values.__iter__", 1, 1,
     iterate_view<Part::Values>},
    {"_collections_abc:dict_items.__iter__ :odict_items.__iter__", 1, 1, iterate_view<Part::Items>},
    {"_collections_abc:dict_keys.__len__", 1, 1,  // The other views have the same function.
     [](Trace& t, Args& a) { return t.integer(t.dict_length(mapping_of(t, a[0]))); }},
    {"_collections_abc:dict_keys.__contains__", 2, 2,
     [](Trace& t, Args& a) { return t.boolean(t.dict_get(mapping_of(t, a[0]), a[1])); }},

    {"_collections:defaultdict.__init__", 1, 3, init_default_dict, kKeywords},
    {"_collections:defaultdict.__missing__", 2, 2, fill_missing},

    {"types:MappingProxyType", 1, 1, make_proxy},
    {"types:MappingProxyType.__len__ types:MappingProxyType.__iter__ types:MappingProxyType.keys "
     "types:MappingProxyType.values types:MappingProxyType.items types:MappingProxyType.copy",
     1, 1, forward_to_mapping},
    {"types:MappingProxyType.__getitem__ types:MappingProxyType.__contains__ "
     "types:MappingProxyType.get",
     2, 3, forward_to_mapping},
};

}  // namespace

void for_each_entry(Trace& t, Sym mapping, const std::function<void(Sym, Sym)>& visit) {
  if (t.is_a(mapping, &PyDict_Type) && mapping->type->tp_iter == PyDict_Type.tp_iter) {
    // A copy, since `visit` may write to this very dict.
    for (const Table::Entry& entry : std::vector(t.whole_table(mapping).entries)) {
      if (entry.value != nullptr) visit(entry.key_object, entry.value);
    }
    return;
  }
  const Sym keys = find_attr(t, mapping, "keys"_s);
  if (keys == nullptr) raise_error(t, PyExc_TypeError);
  for (const Sym key : collect(t, call(t, keys, {}))) visit(key, get_item(t, mapping, key));
}

std::span<const Model> mapping_models() { return kModels; }

}  // namespace dy2st::bytecode
