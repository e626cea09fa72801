"""Corners of Python's object protocol, where a model of CPython can differ from CPython.

Each is in the form of cases/run.py.
"""

import collections
import functools
import itertools
import sys
import traceback
import warnings
import weakref

import torch

X = torch.ones(1)


class Noisy:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("del")


class Box:
    pass


def case_finalizer_of_overwritten_attribute(jit):
    log, b = ([], Box())
    b.item = Noisy(log)

    def f(x):
        b.item = None
        return x + len(log)

    return (jit(f)(X), log)


def case_finalizer_order_of_popped_item(jit):
    log = []
    xs = [Noisy(log)]

    def f(x):
        xs.pop()
        log.append("after")
        return x + 1

    return (jit(f)(X), log)


def case_finalizer_inside_dropped_container(jit):
    log = []

    def f(x):
        held = [Noisy(log)]
        y = x + 1
        print(end="")
        del held
        log.append("after")
        return y

    return (jit(f)(X), log)


def case_weakref_after_last_reference_goes(jit):
    b = Box()
    b.item = Box()
    r = weakref.ref(b.item)

    def f(x):
        del b.item
        return (x + 1, r() is None)

    return jit(f)(X)


def case_generator_in_attribute_dropped(jit):
    log, b = ([], Box())

    def g():
        try:
            yield
        finally:
            log.append("closed")

    b.g = g()
    next(b.g)

    def f(x):
        b.g = None
        return x + len(log)

    return jit(f)(X)


def case_stop_iteration_subclass(jit):

    class Done(StopIteration):
        pass

    class It:
        def __next__(self):
            raise Done(1)

    def f(x):
        try:
            next(It())
        except Done:
            return x + 1
        except StopIteration:
            return x + 2

    return jit(f)(X)


def case_list_asks_length_hint(jit):
    log = []

    class S:
        def __iter__(self):
            return iter((1, 2))

        def __len__(self):
            log.append("len")
            return 2

    def f(x):
        return (x + 1, list(S()), [*S()], tuple(S()), sorted(S()))

    return (jit(f)(X), log)


def case_list_is_empty_during_sort(jit):

    def f(x, xs):
        xs.sort(key=lambda v: -v * len(xs))
        return (x + 1, xs)

    return jit(f)(X, [1, 2, 3])


def case_failed_sort_is_partial(jit):

    def f(x, xs):
        try:
            xs.sort()
        except TypeError:
            pass
        return (x + 1, xs)

    return jit(f)(X, [3, 1, 2, "a"])


def case_set_update_that_raises(jit):

    def g():
        yield 1
        raise ValueError

    def f(x):
        s = set()
        try:
            s.update(g())
        except ValueError:
            pass
        return x + len(s)

    return jit(f)(X)


def case_set_update_reads_itself(jit):

    def f(x):
        s = set()
        s.update(v for v in (1, 2, 3) if v - 1 not in s)
        return x + len(s)

    return jit(f)(X)


def case_isdisjoint_stops_early(jit):

    def f(x):
        it = iter([1, 2, 3])
        {1}.isdisjoint(it)
        return (x + 1, list(it))

    return jit(f)(X)


def case_set_swap_in_loop(jit):

    def f(x):
        s, seen = ({0, 1}, [])
        for v in s:
            seen.append(v)
            if v == 0:
                s.remove(1)
                s.add(2)
        return (x + 1, seen)

    return jit(f)(X)


KEYS = [Box() for _ in range(8)]


def case_set_of_objects_order(jit):

    def f(x):
        return (x + 1, [KEYS.index(k) for k in set(KEYS)])

    return jit(f)(X)


def case_escaped_set_table_size(jit):

    def f(x):
        s = set(range(20))
        s.difference_update(range(1, 4))
        [s.discard(i) for i in range(4, 20)]
        return (x + 1, s)

    s = jit(f)(X)[1]
    s.add(9)
    s.add(2)
    return list(s)


def case_nan_identity_in_tuples(jit):

    def f(x, a, b):
        return (x + 1, a == b)

    g, n = (jit(f), float("nan"))
    return (g(X, (n,), (n,)), g(X, (n,), (float("nan"),)))


def case_identity_of_constant_items(jit):

    def f(x, t):
        return (x + 1, t == (), t[0] is t[1])

    g, n = (jit(f), int("1000"))
    return (g(X, (n, n)), g(X, (n, int("1000"))))


def case_getitem_iterator_stays_exhausted(jit):

    class S:
        def __getitem__(self, i):
            return self.xs[i]

    def f(x):
        s = S()
        s.xs = [1]
        it = iter(s)
        list(it)
        s.xs += [2, 3, 4]
        return (x + 1, list(it))

    return jit(f)(X)


def case_islice_ends_after_error(jit):

    def f(x):
        it = itertools.islice(map(lambda v: 1 // v, [0, 1]), 2)
        try:
            next(it)
        except ZeroDivisionError:
            pass
        return (x + 1, list(it))

    return jit(f)(X)


def case_chain_ends_after_error(jit):

    def f(x):
        it = itertools.chain(1, [2])
        try:
            next(it)
        except TypeError:
            pass
        return (x + 1, list(it))

    return jit(f)(X)


def case_format_reads_class_attribute(jit):

    class C:
        items = [1]

    def f(x):
        return (x + 1, "{0.items}".format(C))

    g = jit(f)
    g(X)
    C.items.append(2)
    return g(X)


def case_warning_from_constant(jit):

    def f(x):
        return (x + 1, bool(NotImplemented))

    g = jit(f)
    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        [g(X) for _ in range(3)]
    return len(w)


def case_str_times_int_subclass(jit):

    class N(int):
        def __rmul__(self, o):
            return "mine"

    def f(x, n):
        return (x + 1, "ab" * n)

    return jit(f)(X, N(2))


def case_python_hash_runs_on_each_lookup(jit):
    log = []

    class K:
        def __hash__(self):
            log.append("hash")
            return 1

    k = K()
    d = {k: 1}

    def f(x):
        return x + d[k] + d[k] + d[k]

    g = jit(f)
    g(X)
    log.clear()
    return (g(X), log)


def case_equal_key_of_another_class(jit):

    class Any:
        def __hash__(self):
            return hash("a")

        def __eq__(self, o):
            return True

    def f(x, d):
        d["a"] = 2
        return x + len(d)

    return jit(f)(X, {Any(): 1})


def case_dict_changed_while_merged(jit):

    def f(x, d):
        return (x + 1, dict.fromkeys(d.__setitem__(k, 0) or k for k in (1, [], 2)))

    d = {}
    try:
        jit(lambda x: _try(f, x, d))(X)
    except TypeError:
        pass
    return d


def _try(f, *a):
    try:
        return f(*a)
    except TypeError:
        return None


def case_list_compare_sees_mutation(jit):

    class E:
        def __eq__(self, o):
            a.clear()
            return True

    a = [E(), 1]

    def f(x):
        return (x + 1, a == [0, 1])

    return jit(f)(X)


def case_unbound_c_method(jit):

    class A:
        app = list.append

    def f(x):
        try:
            A().app
        except TypeError:
            return x + 1
        return x + 2

    return jit(f)(X)


def case_finalizer_sees_unfilled_object(jit):
    b, seen = (Box(), [])

    class Peek:
        def __del__(self):
            seen.append(list(b.item))

    b.item = Peek()

    def f(x):
        b.item = [1, 2]
        return x + 1

    return (jit(f)(X), seen)


def case_exc_info_in_generator(jit):

    def g():
        try:
            raise KeyError
        except KeyError:
            yield 1
            raise

    def f(x):
        it = g()
        next(it)
        try:
            next(it)
        except KeyError:
            return x + 1

    return jit(f)(X)


def case_generator_dropped_with_enumerate(jit):
    log = []

    def g():
        try:
            yield 1
            yield 2
        finally:
            log.append("closed")

    def f(x):
        for i, v in enumerate(g()):
            x = x + v
            break
        log.append("after")
        return x

    return (jit(f)(X), log)


def case_no_grad_generator_dropped(jit):

    def g():
        with torch.no_grad():
            yield 1
            yield 2

    def f(x):
        for i, v in enumerate(g()):
            x = x + v
            break
        return (x, torch.is_grad_enabled())

    return jit(f)(X)


def case_locals_die_in_order(jit):
    log = []

    class N:
        def __init__(self, n):
            self.n = n

        def __del__(self):
            log.append(self.n)

    def f(x):
        a = N(1)
        b = N(2)
        c = N(3)
        return x + 1

    return (jit(f)(X), log)


def case_close_returns_value(jit):

    def g():
        try:
            yield
        except GeneratorExit:
            return 5

    def f(x):
        it = g()
        next(it)
        return (x + 1, it.close())

    return jit(f)(X)


def case_classmethod_does_not_chain(jit):

    class D:
        def __get__(self, o, t):
            return lambda: "got"

        def __call__(self, c):
            return "called"

    class A:
        m = classmethod(D())

    def f(x):
        return (x + 1, A.m())

    return jit(f)(X)


def case_truth_of_not_implemented(jit):

    def f(x):
        try:
            return (x + 1, bool(NotImplemented))
        except TypeError:
            return (x, "error")

    with warnings.catch_warnings(action="ignore"):
        return jit(f)(X)


def case_invert_bool_warns(jit):

    def f(x, b):
        return (x + 1, ~b)

    g = jit(f)
    with warnings.catch_warnings(record=True, action="always") as w:
        [g(X, True) for _ in range(3)]
    return len(w)


def case_partial_in_class(jit):

    class A:
        m = functools.partial(lambda *a: len(a))

    def f(x):
        return x + A().m()

    return jit(f)(X)


def case_comprehension_error_restores_variable(jit):

    def f(x):
        i = 7
        try:
            [print(end="") or 1 // i for i in (1, 0)]
        except ZeroDivisionError:
            pass
        return x + i

    return jit(f)(X)


def case_error_from_cacheless_instruction(jit):

    def f(x, q):
        y = x + 1
        try:
            del q[0]
        except IndexError as e:
            return (
                y,
                [
                    (t.lineno, t.colno, t.end_lineno, t.end_colno)
                    for t in traceback.extract_tb(e.__traceback__)
                ],
            )

    return jit(f)(X, collections.deque())


def case_error_position_of_star_call(jit):

    def f(x, a):
        y = x + 1
        try:
            open(*a)
        except TypeError as e:
            return (
                y,
                [
                    (t.lineno, t.colno, t.end_lineno, t.end_colno)
                    for t in traceback.extract_tb(e.__traceback__)
                ],
            )

    return jit(f)(X, ())


def case_f_locals_written_at_break(jit):

    def poke():
        sys._getframe(1).f_locals["n"] = 5

    def f(x):
        n = 1
        x = x + 1
        poke()
        return x + n

    return jit(f)(X)


def case_escaped_set_keeps_its_deleted_slots(jit):

    def f(x, a, b):
        return (x + 1, a ^ b)

    s = jit(f)(X, {0, 1}, {0, 1})[1]
    s.update([0, 1, 2])
    return list(s)


def case_method_error_wording(jit):

    def f(x, d):
        return (x + 1, d.get())

    return jit(f)(X, collections.OrderedDict())


def case_colliding_key_is_compared_once(jit):
    log = []

    class Twin:
        def __hash__(self):
            return hash("a")

        def __eq__(self, other):
            log.append(other)
            return False

    f = jit(lambda x, table: x + table.get("a", 5))
    return [f(X, table) for table in ({}, {Twin(): 1}, {Twin(): 1}, {"a": 2})], log


def case_slot_of_another_class(jit):
    class Odd(int):
        __eq__ = str.__eq__

    def f(x, value):
        try:
            return x + (value == value)
        except TypeError:
            return x - 1

    return jit(f)(X, Odd())


def case_only_lists_and_tuples_ask_for_a_length(jit):
    log = []

    class Pair:
        def __iter__(self):
            return iter("ab")

        def __len__(self):
            log.append("len")
            return 2

    def f(x, items):
        items[:1] = Pair()
        return x + len(set(Pair())), dict.fromkeys(Pair()), dict([Pair()]), "".join(Pair()), items

    return jit(f)(X, [0]), log
