"""Seeded random programs whose gradients, and whose places in autograd's graph, must be eager's.

Run `python -m tests.random_gradients FIRST COUNT` for more seeds than pytest takes.
"""

import random
import sys
import warnings

import torch

import dy2st

NAMES = "abcd"
# Each capital is another expression, of shape 3x3. The values stay small, so rounding does too.
FORMS = """V; V; V; (E + E) / 2; E - V; (E * E).tanh(); E.sin(); (E @ w).tanh(); E.tanh().exp();
    E.t(); E.view_as(w); E[1].expand(3, 3); E.detach(); E.clone(); E.contiguous();
    E * E[0, 1].sin(); E[torch.tensor([2, 0, 2])]; torch.cat([E[1:], E[:1]]);
    torch.stack(E.unbind(1)); E + E.mean(); torch.where(V > 0.1, E, E); (E if T else E); E * 0.5;
    E + bias; torch.ones_like(V)"""
TESTS = "V.sum() > 0.3; V[0, 0] < V[1, 2] + 0.01; k > 1"
SIMPLE = """N = E; N = E; N = E; N = E; N = E.clone(); N = E + 0\nN[1] = E[2]; N = E * 1\nN.add_(E);
    N = E.clone()\nN[:, 1:].mul_(0.5); N = torch.zeros_like(V)\nN[0] += E[1]; V.add_(0.25); pause();
    kept.append(E); N = E.detach().requires_grad_(); N = torch.stack([*kept, V]).mean(0);
    with torch.no_grad(): N = E"""
ENDS = """pass; pass; pass; pass; (E * E).sum().backward();
    E.sin().sum().backward(retain_graph=True);
    N = torch.autograd.grad((E * w).sin().sum(), w, create_graph=True)[0]"""
LOOPS = "for i in range(k + 1):; for i in range(40):; for i in range(int(V.sum().abs() * 3) % 4):"


def pick(rng, forms, depth=2):
    """One of the forms, with its capitals filled in. A statement has one N."""
    form = rng.choice([one.strip() for one in forms.split(";")])
    target = rng.choice(NAMES)
    fill = {
        "E": lambda: f"({pick(rng, FORMS, depth - 1)})" if depth else rng.choice(NAMES),
        "T": lambda: pick(rng, TESTS),
        "V": lambda: rng.choice(NAMES),
        "N": lambda: target,
    }
    parts = form.split("True")
    return "True".join("".join(fill[c]() if c in fill else c for c in part) for part in parts)


def block(rng, length, depth):
    lines = []
    for _ in range(length):
        kind = rng.random() if depth else 1
        if kind < 0.3:
            heads = [f"if {pick(rng, TESTS)}:", "else:"][: rng.randint(1, 2)]
            for head in heads if kind < 0.15 else [pick(rng, LOOPS)]:
                lines += [head, *("    " + one for one in block(rng, rng.randint(1, 2), depth - 1))]
        else:
            lines += pick(rng, SIMPLE, rng.randint(1, 2)).split("\n")
    return lines


def generate(seed):
    rng = random.Random(seed)
    lines = ["kept = []", *block(rng, rng.randint(1, 5), 2), pick(rng, ENDS)]
    lines.append(f"return {', '.join(rng.sample(NAMES, rng.randint(1, 3)))},")
    return "def main(a, b, c, d, w, bias, k):\n" + "".join(f"    {line}\n" for line in lines)


def observe(main, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shapes = [(3, 3)] * 4 + [(3,)]
    a, b, c, w, bias = leaves = [torch.randn(s).double().requires_grad_() for s in shapes]
    inputs = a, b.sin(), c.t(), torch.randn(3, 3).double(), w, bias
    results = main(*inputs, seed % 3)
    everything = [*results, *inputs, *leaves]
    seen = [[one.detach().clone(), one.requires_grad, one.is_leaf] for one in results]
    tracked = [one for one in everything if one.requires_grad]
    for one in tracked:
        one.retain_grad()
    terms = [one for one in results if one.requires_grad and rng.random() < 0.8]
    if terms:
        loss = sum((one * torch.randn(3, 3).double()).sum() for one in terms)
        if rng.random() < 0.25:
            (first,) = torch.autograd.grad(loss + a.sin().sum(), a, create_graph=True)
            loss = loss + first.square().sum()
            tracked = [one for one in tracked if one.is_leaf]
        loss.backward()
    return seen, [torch.zeros(()) if one.grad is None else one.grad for one in tracked]


def compare(seed):
    """The first difference or None, and whether kernels ran."""
    namespace = {"torch": torch, "pause": dy2st.skip(lambda: None)}
    exec(source := generate(seed), namespace)
    main = namespace["main"]
    compiled = dy2st.compile(main, dynamic=seed % 4 == 0 or None)
    runs = dy2st.stats().runs
    for call in range(seed, seed + 3):
        outcomes = []
        for fn in (main, compiled):
            try:
                with warnings.catch_warnings(action="ignore"), torch.enable_grad():
                    outcomes.append(observe(fn, call))
            except RuntimeError as error:
                outcomes.append(str(error))
        want, got = outcomes
        # What a compiled branch saves is kept safe from writes and from being freed.
        if isinstance(want, str) and any(word in source for word in ("if ", "int(")):
            continue
        if isinstance(want, str) != isinstance(got, str):
            return f"call {call}: eager {str(want)[:150]!r}, dy2st {str(got)[:150]!r}", True
        try:
            if not isinstance(want, str):
                torch.testing.assert_close(got, want, rtol=1e-6, atol=1e-7)
        except (AssertionError, TypeError, ValueError) as error:
            return f"call {call}: {error}", True
    return None, dy2st.stats().runs > runs


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    verdicts = {seed: compare(seed) for seed in range(first, first + count)}
    failures = {seed: text for seed, (text, _) in verdicts.items() if text}
    for seed in sorted(failures, key=lambda seed: len(generate(seed))):
        print(f"Seed {seed}, {failures[seed]}\n{generate(seed)}")
    print(len(failures), "differ, and", sum(ran for _, ran in verdicts.values()), "ran kernels")
    sys.exit(bool(failures))
