"""Programs whose control flow depends on tensors. Each is compiled whole, with no exit."""

import collections
import itertools
import math

import torch

PROGRAMS = {}

VECTORS = [(torch.tensor(v),) for v in ([1.0, 2, 3], [-4.0, 1, 0], [0.0, 0, 0], [9.0, 30, -2])]
MATRICES = [((torch.arange(n * 3.0).reshape(n, 3) * 7) % 11 - 4,) for n in (5, 20, 1, 7, 2, 33)]


def program(calls):
    def register(function):
        PROGRAMS[function.__name__] = function, calls
        return function

    return register


@program(VECTORS)
def if_elif_else(x):
    if x.sum() > 10:
        y, name = x * 2, "large"
    elif x.sum() > 0:
        y, name = x + 1, "small"
    elif x.any():
        y, name = x, None
    else:
        y, name = -x, 0
    return y + 1, name, y is x


@program(VECTORS)
def name_set_in_one_branch(x):
    if x[0] > 0:
        y = x * 3
    if x[1] > 0:
        pass
    return y + 1 if x[0] > 0 else x - 1


@program(VECTORS)
def boolean_operators(x):
    a, b, c = x
    return a and b, a or b or c, not a, (a and b) or c, a < b < c, -5 < a <= 1 < b + 1 < 100, 0 or a


@program(VECTORS)
def short_circuits_do_not_raise(x):
    index = x[1].long()
    return x[index] + 1 if index < 3 and x[index] > 0 else x.sum()


@program(VECTORS)
def early_returns_in_a_callee(x):
    def classify(v):
        if v.max() > 5:
            return None
        if v.min() < 0:
            return v.abs(), -1
        return v * 2, 1

    found = classify(x)
    if found is None:
        return x + 100
    value, sign = found
    return value * sign


@program(VECTORS)
def builtins_on_tensors(x):
    return max(x[0], x[1]) + 1, min(x), any(v > 2 for v in x), all([x[0], x[1]]), bool(x[2]), 1 in x


@program(VECTORS)
def asserts(x):
    assert x.isfinite().all(), "not finite"
    y = x * 2
    assert y.max() < 1000
    return y


@program(VECTORS)
def effects_in_branches(x):
    state = {"count": 0, "last": x}
    items, total = [x * 0], 0

    def note(v):
        nonlocal total
        total += 1
        state["count"] += 2
        state["last"] = v
        items.append(v)

    if x[0] > 0:
        note(x + 1)
    if x[1] > 0:
        note(x + 2)
        x.add_(5)
    return state, items, total, torch.stack(items).sum(0)


@program(VECTORS)
def while_with_everything(x):
    steps, scale, was_odd = 0, 1.0, False
    while x.abs().max() > 0.5:
        steps += 1
        x = x / 2
        if steps % 2:
            was_odd = True
            continue
        if x[2] < -0.2:
            break
        scale *= 1.5
        if steps > 20:
            return None
    else:
        scale = -scale
    return x, steps, scale, was_odd


@program(VECTORS)
def zero_trips_give_the_input(x):
    y = x
    while y.sum() > 4:
        y = y - 1
    return y, y is x


@program(VECTORS)
def nested_loops(x):
    total = x * 0
    for i in range(x.abs().long().max()):
        j = 0
        while j < i and total[0] < 40:
            total = total + j
            j += 2
    return total


@program(MATRICES)
def rows_zip_enumerate_reversed(m):
    total = m[0] * 0
    for i, (row, back) in enumerate(zip(m, reversed(m), strict=False), 1):
        total = total + row * i - back
    for k in reversed(range(1, len(m), 2)):
        total = total * 0.5 + m[k]
    return total, len(m), len(range(m.shape[0]))


@program(MATRICES)
def best_so_far(m):
    best, where = None, -1
    for i, row in enumerate(m):
        if best is None or row.sum() > best.sum():
            best, where = row, i
    return best, where, m + 1


@program(MATRICES)
def list_as_a_stack(m):
    stack = [m[0] * 1]
    for row in m:
        if row[0] > 0:
            stack.append(row + stack[-1])
        elif len(stack) > 1:
            stack.pop()
        else:
            stack[0] = stack[0] - 1
    return torch.cat(stack), stack[len(stack) // 2], len(stack)


@program(MATRICES)
def lists_that_escape(m):
    outputs, sums, h = [], [], m[0]
    for row in m:
        h = h * 0.5 + row
        outputs.append(h)
        sums.append(row.sum().item())
    return outputs, sums, outputs[-1] is h, outputs[::-2]


@program(MATRICES)
def list_of_tuples(m):
    found = []
    for i, row in enumerate(m):
        if row.sum() > 0:
            found.append((i, row * 2, row[0].item()))
    total = m[0] * 1
    for i, row, first in reversed(found):
        total = total + row * i + first
    return found, total


@program(VECTORS)
def list_that_grows_under_its_loop(x):
    queue, seen = [x + i for i in range(12)], []
    for item in queue:
        seen.append(sum(item * k for k in range(8)))
        if item[0] < 3:
            queue.append(item + 4)
    return torch.stack(seen)


@program(VECTORS)
def growing_sequence(x):
    tokens = x.abs().long()[None]
    while tokens.shape[1] < 12 and tokens[0, -1] != 5:
        tokens = torch.cat([tokens, (tokens[:, -2:].sum(1, keepdim=True) + 1) % 7], 1)
    return tokens, tokens.shape


@program(VECTORS)
def carried_tuples(x):
    State = carried_tuples.State
    state, pair = State(x, 0), (x, x + 1)
    while state.value.sum() < 50:
        state = State(state.value + 3, state.count + 1)
        pair = pair[1], pair[0] + pair[1]
    return state.value, state.count, pair


carried_tuples.State = collections.namedtuple("State", "value count")


@program(VECTORS)
def long_static_loop_in_place(x):
    out = torch.zeros(300, 3)
    for step in range(300):
        x += 0.25
        out[step] = x * (0.5 if step % 3 == 0 else 2)
    return out, step


@program(VECTORS)
def endless_counter(x):
    for n in itertools.count(1):
        x = x + n
        if x.sum() > 200:
            return x, n


@program(VECTORS)
def scalars_from_tensors(x):
    n, value = int(x.abs().sum()), x[0].item()
    ints = n // 4, -n % 5, n**2, n << 3, -n >> 1, divmod(n, -3), abs(2 - n), n & 6, n / 8, min(n, 5)
    floats = math.sqrt(n), value * 2 - 1, math.floor(value / 3), round(value / 2), abs(value) ** 0.5
    return x[: n % 3] * value, ints, floats, f"{n:03d} and {value:.2f}", n > value


@program(MATRICES)
def sizes_from_values(m):
    kept = m[m[:, 0] > 0]
    return kept.sum(0) / max(len(kept), 1), m.nonzero().shape[0], m.unique()


@program(VECTORS)
def loop_under_no_grad_and_try(x):
    with torch.enable_grad():
        try:
            while x.sum() < 30:
                x = x + 2
                if x[0] > 6:
                    return x, torch.is_grad_enabled()
        finally:
            x = x * 2
    return x, None


@program(VECTORS)
def early_exit_from_layers(x):
    for layer in early_exit_from_layers.layers:
        x = layer(x)
        if x.max() > 1:
            break
    return x * 2


early_exit_from_layers.layers = torch.nn.ModuleList(
    [torch.nn.Tanh(), torch.nn.ReLU(), torch.nn.Softplus(), torch.nn.Softplus(), torch.nn.ELU()]
)
