// The functions that make one value of an iterable's items.
#include <Python.h>
#include <opcode.h>

#include "bytecode/joins.h"
#include "bytecode/models/model.h"
#include "bytecode/numbers.h"

namespace dy2st::bytecode {
namespace {

// A variable that branches merge and loops carry. It may be unbound.
class Running {
 public:
  Running(Trace& trace, Sym first) : t(trace), cell_(trace.make(&PyCell_Type)) { set(first); }

  Sym get() const { return t.field(cell_, kContents, Writer::Anyone); }
  void set(Sym value) const { t.set_field(cell_, kContents, value); }

 private:
  static constexpr size_t kContents = offsetof(PyCellObject, ob_ref);

  Trace& t;
  Sym cell_;
};

Sym better_of(Trace& t, Sym is_better, Sym challenger, Sym holder) {
  if (is_late(is_better)) return select(t, *is_better->value, challenger, holder);
  return truth(t, is_better) ? challenger : holder;
}

template <int operation>
Sym extreme(Trace& t, Args& args) {
  accept_keywords(args, {"key"_s, "default"_s});
  const Sym key = args.keyword("key"_s), fallback = args.keyword("default"_s);
  if (fallback != nullptr && args.count() > 1) raise_error(t, PyExc_TypeError);
  const bool has_key = key != nullptr && !t.is_none(key);
  const Sym iterable =
      args.count() == 1 ? args[0]
                        : t.make_tuple({args.values.begin(), args.values.begin() + args.count()});
  const Sym iterator = get_iter(t, iterable);
  const Running best_rank(t, nullptr), best(t, fallback);
  consume(t, iterator, [&](Sym item) {
    const Sym rank = has_key ? call(t, key, {{item}}) : item, holder = best.get();
    for_each_alternative(t, best_rank.get(), [&](Sym old) {
      const Sym is_better =
          old == nullptr ? t.boolean(true) : truth_of(t, compare(t, operation, rank, old));
      best_rank.set(better_of(t, is_better, rank, old));
      if (has_key) best.set(better_of(t, is_better, item, holder));
    });
    if (!has_key && fallback != nullptr) best.set(best_rank.get());
  });
  const Sym found = has_key || fallback != nullptr ? best.get() : best_rank.get();
  if (found == nullptr) raise_error(t, PyExc_ValueError);
  return is_choice(found) ? without_unbound(t, found) : found;
}

Sym any(Trace& t, Args& args) {
  return any_item(t, get_iter(t, args[0]), [&](Sym item) { return truth_of(t, item); });
}

Sym all(Trace& t, Args& args) {
  const auto is_false = [&](Sym item) { return negation(t, truth_of(t, item)); };
  return negation(t, any_item(t, get_iter(t, args[0]), is_false));
}

// From 3.12, sum() compensates for rounding along a run of floats, so it adds those itself.
bool is_compensated(Trace& t, Sym total, Sym item, bool is_in_a_run) {
  const auto is_plain = [&](Sym x) { return is_number(t, x) || x->type == &PyComplex_Type; };
  const bool are_ints = t.type_of(total) == &PyLong_Type && t.type_of(item) == &PyLong_Type;
  return PY_MINOR_VERSION >= 12 && is_plain(total) && is_plain(item) && (is_in_a_run || !are_ints);
}

Sym sum(Trace& t, Args& args) {
  accept_keywords(args, {"start"_s});
  if (args.values.size() > 2) raise_error(t, PyExc_TypeError);
  const Sym iterator = get_iter(t, args[0]);
  const Running total(t, args.values.size() == 2 ? args[1] : t.integer(0));
  if (t.is_a(total.get(), &PyUnicode_Type) || t.is_a(total.get(), &PyBytes_Type))
    raise_error(t, PyExc_TypeError);
  const size_t depth = t.scope_depth();
  Syms run;
  const auto end_run = [&] {
    if (!run.empty())
      total.set(
          evaluate_call(t, args.callee, {{t.make_list(std::exchange(run, {})), total.get()}}));
  };
  consume(t, iterator, [&](Sym item) {
    for_each_alternative(t, total.get(), [&](Sym so_far) {
      const bool joins_run = is_compensated(t, so_far, item, !run.empty());
      if (t.scope_depth() > depth && (joins_run || !run.empty()))
        t.refuse_in_scope("a sum of Python's floats");
      if (joins_run) return run.push_back(item);
      const bool had_run = !run.empty();
      end_run();
      total.set(binary(t, NB_ADD, had_run ? total.get() : so_far, item));
    });
  });
  end_run();
  return total.get();
}

Sym reduce(Trace& t, Args& args) {
  const Sym iterator = get_iter(t, args[1]);
  Sym total = args.count() == 3 ? args[2] : next_item(t, iterator);
  if (total == nullptr) raise_error(t, PyExc_TypeError);
  while (const Sym item = next_item(t, iterator)) total = call(t, args[0], {{total, item}});
  return total;
}

constexpr Model kModels[] = {
    {"any", 1, 1, any},
    {"all", 1, 1, all},
    {"min", 1, kAny, extreme<Py_LT>, kKeywords},
    {"max", 1, kAny, extreme<Py_GT>, kKeywords},
    {"sum", 1, 2, sum, kKeywords},
    {"math:prod", 1, 1, [](Trace& t, Args& a) { return product(t, a[0]); }},
    {"_functools:reduce", 2, 3, reduce},
};

}  // namespace

Sym product(Trace& t, Sym iterable) {
  const Sym iterator = get_iter(t, iterable);
  Sym total = t.integer(1);
  while (const Sym item = next_item(t, iterator)) total = binary(t, NB_MULTIPLY, total, item);
  return total;
}

std::span<const Model> total_models() { return kModels; }

}  // namespace dy2st::bytecode
