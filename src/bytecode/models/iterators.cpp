// Generators, and the iterators of builtins and itertools.
#include <Python.h>
#include <opcode.h>

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/counted.h"
#include "bytecode/models/model.h"
#include "bytecode/numbers.h"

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
  const bool was_suspended = args[0]->frame != nullptr;
  const Sym yielded = unless_raises(t, PyExc_StopIteration, [&] {
    return unless_raises(t, PyExc_GeneratorExit, [&] {
      return resume(t, args[0], nullptr, to_exception(t, t.fixed(PyExc_GeneratorExit)));
    });
  });
  if (yielded != nullptr) raise_error(t, PyExc_RuntimeError);
  return PY_MINOR_VERSION >= 13 && was_suspended ? returned_by(t, args[0]) : t.none();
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

Sym make_range(Trace& t, Args& args) {
  Syms bounds;
  for (const Sym given : args.values) bounds.push_back(as_index(t, given));
  if (bounds.size() == 1) bounds.insert(bounds.begin(), t.integer(0));
  if (bounds.size() == 2) bounds.push_back(t.integer(1));
  if (std::ranges::none_of(bounds, [&](Sym bound) { return t.is_open(bound); })) {
    return evaluate_on_constants(t, args.callee, {bounds});
  }
  if (!expect(position_of(t, bounds[2]) != 0)) raise_error(t, PyExc_ValueError);
  bounds.insert(bounds.begin(), t.fixed(&PyRange_Type));
  return t.make_deferred(&PyRange_Type, actions::call, std::move(bounds));
}

Sym iterate_a_range(Trace& t, Args& args) {
  const std::optional<Range> range = range_of(t, args[0]);
  return range ? iterate_range(t, *range) : iterate_constant(t, args);
}

Sym range_length(Trace& t, Args& args) {
  const std::optional<Range> range = range_of(t, args[0]);
  return range ? number(t, range->count) : evaluate_call(t, args.callee, args);
}

Sym zip(Trace& t, Args& args) {
  accept_keywords(args, {"strict"_s});
  const bool is_strict = !args.keywords.empty() && truth(t, args.values.back());
  const Syms sources = iterators_of(t, args, 0);
  const Sym zipped = make_iterator(t, &PyZip_Type, [&t, is_strict, sources]() -> Sym {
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
  if (is_strict || !std::ranges::all_of(sources, is_plain_iterator)) return zipped;
  zipped->action = actions::call;
  zipped->parts = Args{sources}.with_first(t.fixed(&PyZip_Type)).values;
  zipped->is_sealed = true;
  // At its end a zip takes a last item from some of its sources, which nobody else must see.
  const auto gives_a_new_iterator = [&](Sym iterable) {
    return t.is_tensor(iterable) || iterable->type == &PyList_Type ||
           iterable->type == &PyTuple_Type || iterable->type == &PyRange_Type;
  };
  if (std::ranges::all_of(std::span(args.values).first(args.count()), gives_a_new_iterator)) {
    count_together(t, zipped, sources);
  }
  return zipped;
}

Sym make_enumerate(Trace& t, Args& args) {
  accept_keywords(args, {"start"_s});
  if (args.values.size() > 2) raise_error(t, PyExc_TypeError);
  const Sym start = args.values.size() == 2 ? as_index(t, args[1]) : t.integer(0);
  return enumerate(t, get_iter(t, args[0]), start);
}

// A StopIteration from the function ends a map or a filter.
Sym map(Trace& t, Args& args) {
  return make_iterator(t, &PyMap_Type,
                       [&t, function = args[0], sources = iterators_of(t, args, 1)] {
                         const Syms items = next_of_each(t, sources);
                         if (items.size() != sources.size()) return Sym{};
                         return unless_stopped(t, [&] { return call(t, function, {items}); });
                       });
}

Sym filter(Trace& t, Args& args) {
  return make_iterator(t, &PyFilter_Type, [&t, test = args[0], source = get_iter(t, args[1])] {
    return unless_stopped(t, [&] {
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
  if (type == &PyTuple_Type) return iterate_backwards(t, sequence, args.callee);
  if (type == &PyRange_Type) {
    if (const std::optional<Range> range = range_of(t, sequence)) {
      return iterate_range(
          t, {range->start + (range->count - 1) * range->step, range->count, -range->step});
    }
    return get_iter(t, get_item(t, sequence, make_slice(t, {t.none(), t.none(), t.integer(-1)})));
  }
  if (const Sym iterator = call_special(t, sequence, "__reversed__"_s)) return iterator;
  if (type->tp_as_sequence == nullptr || type->tp_as_sequence->sq_item == nullptr) {
    raise_error(t, PyExc_TypeError);
  }
  return make_iterator(
      t, &PyReversed_Type, [&t, sequence, left = index_of(t, length_of(t, sequence))]() mutable {
        if (left == 0) return Sym{};
        const Sym item = unless_raises(t, PyExc_IndexError,
                                       [&] { return get_item(t, sequence, t.integer(--left)); });
        if (item == nullptr) left = 0;
        return item;
      });
}

Sym chain(Trace& t, PyTypeObject* type, Sym iterables) {
  return make_iterator(
      t, type, [&t, outer = get_iter(t, iterables), inner = Sym{}, has_ended = false]() mutable {
        for (;; inner = nullptr) {
          if (inner == nullptr) {
            if (std::exchange(has_ended, true)) return Sym{};  // An error here ends it too.
            const Sym iterable = next_item(t, outer);
            if (iterable == nullptr) return Sym{};
            inner = get_iter(t, iterable);
            has_ended = false;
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
          const Py_ssize_t before = std::exchange(taken, stop);  // An error ends it too.
          const Sym item = next_item(t, source);
          if (item != nullptr) taken = before + 1;
          if (taken > start) return item;
        }
        return Sym{};
      });
}

Sym count(Trace& t, Args& args) {
  const Sym start = args.count() > 0 ? args[0] : t.integer(0),
            step = args.count() > 1 ? args[1] : t.integer(1);
  if (t.type_of(start) != &PyLong_Type || t.type_of(step) != &PyLong_Type)
    refuse("counting by anything but ints");
  return count_from(t, called_type(args), start, step);
}

Sym accumulate(Trace& t, Args& args) {
  const Sym function = args.count() == 2 && !t.is_none(args[1]) ? args[1] : nullptr;
  return make_iterator(t, called_type(args),
                       [&t, source = get_iter(t, args[0]), function, total = Sym{}]() mutable {
                         const Sym item = next_item(t, source);
                         if (item == nullptr || total == nullptr)
                           return item == nullptr ? item : total = item;
                         return unless_stopped(t, [&] {
                           return total = function != nullptr ? call(t, function, {{total, item}})
                                                              : binary(t, NB_ADD, total, item);
                         });
                       });
}

Sym pairwise(Trace& t, Args& args) {
  return make_iterator(
      t, called_type(args), [&t, source = get_iter(t, args[0]), last = Sym{}]() mutable {
        const Sym from = std::exchange(source, nullptr);  // The end, or an error, ends it for good.
        if (from != nullptr && last == nullptr) last = next_item(t, from);
        const Sym item = from != nullptr && last != nullptr ? next_item(t, from) : nullptr;
        if (item == nullptr) return item;
        source = from;
        return t.make_tuple({std::exchange(last, item), item});
      });
}

Sym starmap(Trace& t, Args& args) {
  return make_iterator(
      t, called_type(args), [&t, function = args[0], source = get_iter(t, args[1])] {
        const Sym item = next_item(t, source);
        return item == nullptr
                   ? item
                   : unless_stopped(t, [&] { return call(t, function, {collect(t, item, true)}); });
      });
}

Sym zip_longest(Trace& t, Args& args) {
  accept_keywords(args, {"fillvalue"_s});
  const Sym fill = args.keywords.empty() ? t.none() : args.values.back();
  return make_iterator(t, called_type(args),
                       [&t, fill, sources = iterators_of(t, args, 0)]() mutable {
                         Syms left = std::exchange(sources, {}), items;  // An error ends it.
                         for (Sym& source : left) {
                           const Sym item = source != nullptr ? next_item(t, source) : nullptr;
                           if (item == nullptr) source = nullptr;
                           items.push_back(item != nullptr ? item : fill);
                         }
                         if (std::ranges::count(left, nullptr) == std::ssize(left)) return Sym{};
                         sources = std::move(left);
                         return t.make_tuple(std::move(items));
                       });
}

// For product, combinations and the like, which only rearrange: CPython runs them on positions.
template <bool takes_one_iterable>
Sym rearrange(Trace& t, Args& args) {
  Syms pool;
  std::vector<Ref> operands;
  std::vector<PyObject*> pointers;
  for (size_t i = 0; i < args.values.size(); ++i) {
    if (i < (takes_one_iterable ? 1 : args.count())) {
      const size_t first = pool.size();
      for (const Sym item : collect(t, args[i], true)) pool.push_back(item);
      operands.push_back(
          Ref::checked(PyObject_CallFunction(as_object(&PyRange_Type), "nn", first, pool.size())));
    } else {
      operands.push_back(t.integer(index_of(t, args[i]))->real);
    }
    pointers.push_back(operands.back().get());
  }
  const Ref keywords = args.keywords.empty() ? Ref() : actions::make_tuple(args.keywords, 0);
  const Ref positions =
      Ref::steal(PyObject_Vectorcall(args.callee, pointers.data(), args.count(), keywords.get()));
  if (!positions) raise_pending_error(t);
  return make_iterator(t, called_type(args), [&t, pool, positions] {
    const Ref chosen = Ref::steal(PyIter_Next(positions.get()));
    if (!chosen) return Sym{};
    Syms items;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(chosen.get()); ++i) {
      items.push_back(pool[PyLong_AsSize_t(PyTuple_GET_ITEM(chosen.get(), i))]);
    }
    return t.make_tuple(std::move(items));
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
    {"str.__iter__ bytes.__iter__", 1, 1, iterate_constant},
    {"range", 1, 3, make_range},
    {"range.__iter__", 1, 1, iterate_a_range},
    {"range.__len__", 1, 1, range_length},
    {"zip", 0, kAny, zip, kKeywords},
    {"enumerate", 1, 2, make_enumerate, kKeywords},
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
    {"itertools:count", 0, 2, count},
    {"itertools:accumulate", 1, 2, accumulate},
    {"itertools:pairwise", 1, 1, pairwise},
    {"itertools:starmap", 2, 2, starmap},
    {"itertools:zip_longest", 0, kAny, zip_longest, kKeywords},
    {"itertools:product", 0, kAny, rearrange<false>, kKeywords},
    {"itertools:combinations itertools:combinations_with_replacement itertools:permutations", 1, 2,
     rearrange<true>},
    {"itertools:islice", 2, 4, islice},
};

}  // namespace

std::span<const Model> iterator_models() { return kModels; }

}  // namespace dy2st::bytecode
