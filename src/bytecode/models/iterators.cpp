// Generators, and the iterators of builtins and itertools.
#include <algorithm>

#include "bytecode/models/model.h"

namespace dy2st::bytecode {
namespace {

PyTypeObject* called_type(const Args& args) { return reinterpret_cast<PyTypeObject*>(args.callee); }

Syms iterators_of(Trace& t, const Args& args, size_t first) {
  Syms iterators;
  for (size_t i = first; i < args.count(); ++i) iterators.push_back(get_iter(t, args[i]));
  return iterators;
}

// One item of each, or fewer if one has ended.
Syms next_of_each(Trace& t, const Syms& iterators) {
  Syms items;
  for (const Sym iterator : iterators) {
    const Sym item = next_item(t, iterator);
    if (item == nullptr) break;
    items.push_back(item);
  }
  return items;
}

[[noreturn]] void stop_iteration(Trace& t, Sym iterator) {
  if (iterator->type != &PyGen_Type) raise_error(t, PyExc_StopIteration);
  const Sym value = returned_by(t, iterator);
  raise_error(t, PyExc_StopIteration, t.is_none(value) ? Syms{} : Syms{value});
}

Sym next(Trace& t, Args& args) {
  if (const Sym item = next_item(t, args[0])) return item;
  if (args.count() == 1) stop_iteration(t, args[0]);
  return args[1];
}

Sym resume(Trace& t, Sym generator, Sym sent, Sym thrown) {
  if (generator->real) refuse("resuming a generator from before the call");
  if (const Sym item = resume_generator(t, generator, sent, thrown)) return item;
  stop_iteration(t, generator);
}

Sym close(Trace& t, Args& args) {
  const Sym yielded = unless_raises(t, PyExc_StopIteration, [&] {
    return unless_raises(t, PyExc_GeneratorExit, [&] {
      return resume(t, args[0], nullptr, to_exception(t, t.fixed(PyExc_GeneratorExit)));
    });
  });
  if (yielded != nullptr) raise_error(t, PyExc_RuntimeError);
  return t.none();
}

Sym iterate_constant(Trace& t, Args& args) {
  PyObject* const sequence = t.constant_of(args[0]);
  if (sequence == nullptr) refuse("iterating over a subclass of str or bytes");
  const Ref real = Ref::checked(PyObject_GetIter(sequence));
  return make_iterator(t, Py_TYPE(real.get()), [&t, real] {
    const Ref item = Ref::steal(PyIter_Next(real.get()));
    return item ? t.constant(item.get()) : nullptr;
  });
}

Sym zip(Trace& t, Args& args) {
  accept_keywords(args, {"strict"_s});
  const bool is_strict = !args.keywords.empty() && truth(t, args.values.back());
  return make_iterator(
      t, &PyZip_Type, [&t, is_strict, sources = iterators_of(t, args, 0)]() -> Sym {
        Syms items = next_of_each(t, sources);
        if (items.size() == sources.size())
          return items.empty() ? nullptr : t.make_tuple(std::move(items));
        const auto has_more = [&](Sym source) { return next_item(t, source) != nullptr; };
        if (is_strict &&
            (!items.empty() || std::any_of(sources.begin() + 1, sources.end(), has_more))) {
          raise_error(t, PyExc_ValueError);
        }
        return nullptr;
      });
}

Sym enumerate(Trace& t, Args& args) {
  accept_keywords(args, {"start"_s});
  if (args.values.size() > 2) raise_error(t, PyExc_TypeError);
  const Py_ssize_t start = args.values.size() == 2 ? index_of(t, args[1]) : 0;
  if (start > PY_SSIZE_T_MAX - kMaxSteps) refuse("a count beyond 64 bits");
  return make_iterator(
      t, &PyEnum_Type, [&t, source = get_iter(t, args[0]), count = start]() mutable {
        const Sym item = next_item(t, source);
        return item != nullptr ? t.make_tuple({t.integer(count++), item}) : nullptr;
      });
}

// A StopIteration from the function ends a map or a filter.
Sym map(Trace& t, Args& args) {
  return make_iterator(
      t, &PyMap_Type, [&t, function = args[0], sources = iterators_of(t, args, 1)] {
        const Syms items = next_of_each(t, sources);
        if (items.size() != sources.size()) return Sym{};
        return unless_raises(t, PyExc_StopIteration, [&] { return call(t, function, {items}); });
      });
}

Sym filter(Trace& t, Args& args) {
  return make_iterator(t, &PyFilter_Type, [&t, test = args[0], source = get_iter(t, args[1])] {
    return unless_raises(t, PyExc_StopIteration, [&] {
      Sym item = nullptr;
      do {
        item = next_item(t, source);
      } while (item != nullptr && !truth(t, t.is_none(test) ? item : call(t, test, {{item}})));
      return item;
    });
  });
}

Sym reversed(Trace& t, Args& args) {
  const Sym sequence = args[0];
  PyTypeObject* const type = t.type_of(sequence);
  if (type == &PyRange_Type) {
    return get_iter(t, get_item(t, sequence, make_slice(t, {t.none(), t.none(), t.integer(-1)})));
  }
  if (const Sym iterator = call_special(t, sequence, "__reversed__"_s)) return iterator;
  if (type->tp_as_sequence == nullptr || type->tp_as_sequence->sq_item == nullptr) {
    raise_error(t, PyExc_TypeError);
  }
  return make_iterator(
      t, &PyReversed_Type, [&t, sequence, left = length_of(t, sequence)]() mutable {
        if (left == 0) return Sym{};
        const Sym item = unless_raises(t, PyExc_IndexError,
                                       [&] { return get_item(t, sequence, t.integer(--left)); });
        if (item == nullptr) left = 0;
        return item;
      });
}

Sym chain(Trace& t, PyTypeObject* type, Sym iterables) {
  return make_iterator(t, type, [&t, outer = get_iter(t, iterables), inner = Sym{}]() mutable {
    for (;; inner = nullptr) {
      if (inner == nullptr) {
        const Sym iterable = next_item(t, outer);
        if (iterable == nullptr) return Sym{};
        inner = get_iter(t, iterable);
      }
      if (const Sym item = next_item(t, inner)) return item;
    }
  });
}

Sym repeat(Trace& t, Args& args) {
  const Py_ssize_t count = args.count() == 2 ? index_of(t, args[1]) : PY_SSIZE_T_MAX;
  return make_iterator(t, called_type(args), [item = args[0], left = count]() mutable {
    if (left <= 0) return Sym{};
    --left;
    return item;
  });
}

Sym islice(Trace& t, Args& args) {
  const auto bound = [&](size_t position, Py_ssize_t fallback) {
    const Sym given = args.get(position);
    const Py_ssize_t value = given == nullptr || t.is_none(given) ? fallback : index_of(t, given);
    if (value < 0) raise_error(t, PyExc_ValueError);
    return value;
  };
  const bool has_start = args.count() > 2;
  const Py_ssize_t start = has_start ? bound(1, 0) : 0,
                   stop = bound(has_start ? 2 : 1, PY_SSIZE_T_MAX);
  if (bound(3, 1) != 1 || start > stop) refuse("islice with a step");
  return make_iterator(
      t, called_type(args),
      [&t, source = get_iter(t, args[0]), start, stop, taken = Py_ssize_t{0}]() mutable {
        while (taken < stop) {
          const Sym item = next_item(t, source);
          taken = item != nullptr ? taken + 1 : stop;
          if (taken > start) return item;
        }
        return Sym{};
      });
}

constexpr Model kModels[] = {
    {"iter", 1, 1, [](Trace& t, Args& a) { return get_iter(t, a[0]); }},
    {"next", 1, 2, next},
    {"types:GeneratorType.__next__", 1, 1,
     [](Trace& t, Args& a) { return resume(t, a[0], t.none(), nullptr); }},
    {"types:GeneratorType.send", 2, 2,
     [](Trace& t, Args& a) { return resume(t, a[0], a[1], nullptr); }},
    {"types:GeneratorType.throw", 2, 2,
     [](Trace& t, Args& a) { return resume(t, a[0], nullptr, to_exception(t, a[1])); }},
    {"types:GeneratorType.close", 1, 1, close},
    {"range.__iter__ str.__iter__ bytes.__iter__", 1, 1, iterate_constant},
    {"zip", 0, kAny, zip, kKeywords},
    {"enumerate", 1, 2, enumerate, kKeywords},
    {"map", 2, kAny, map},
    {"filter", 2, 2, filter},
    {"reversed", 1, 1, reversed},
    {"itertools:chain", 0, kAny,
     [](Trace& t, Args& a) { return chain(t, called_type(a), t.make_tuple(a.values)); }},
    {"itertools:chain.from_iterable", 2, 2,
     [](Trace& t, Args& a) {
       if (t.as_class(a[0]) != PyDescr_TYPE(a.callee)) refuse("a subclass of chain");
       return chain(t, PyDescr_TYPE(a.callee), a[1]);
     }},
    {"itertools:repeat", 1, 2, repeat},
    {"itertools:islice", 2, 4, islice},
};

}  // namespace

std::span<const Model> iterator_models() { return kModels; }

}  // namespace dy2st::bytecode
