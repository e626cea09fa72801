"""Ways to differentiate a call. Each gives what a caller could see, for `observe` to compare."""

import torch

from .comparison import Call, copied, invoke, is_dense, leaves, mapped


def needing_gradients(value):
    found = [x for x in leaves(value) if isinstance(x, torch.Tensor) and x.requires_grad]
    return list({id(x): x for x in found}.values())


def weights_like(x, phase):
    """None is zero, and all are exact in any dtype."""
    steps = (torch.arange(x.numel()) * 5 + phase) % 8
    return ((steps - 3.5) / 4).to(x.dtype).view(x.shape)


def gradients(outputs, inputs, phase=0, **options):
    outputs = needing_gradients(outputs)
    if not outputs:
        return [None] * len(inputs)
    weights = [weights_like(x, phase) for x in outputs]
    return list(torch.autograd.grad(outputs, inputs, weights, allow_unused=True, **options))


def plain(value):
    """With only the values left, since a gradient's strides and aliasing are not promised."""

    def copy(x):
        return x.detach().clone(memory_format=torch.contiguous_format) if is_dense(x) else x

    return mapped(value, copy)


def raises(action):
    try:
        action()
    except RuntimeError:
        return True
    return False


def outside(wrap):
    """The call is compiled, and torch's engine goes backwards through it."""
    run = wrap(invoke)

    def invoker(function, args, kwargs):
        results = run(function, args, kwargs)
        return results, plain(gradients(results, needing_gradients((args, kwargs))))

    return invoker


def inside(wrap):
    """torch.autograd.grad is compiled along with the call."""

    def both(function, args, kwargs, inputs):
        results = function(*args, **kwargs)
        outputs = results if isinstance(results, (tuple, list)) else [results]  # noqa: UP038
        outputs = [x for x in outputs if isinstance(x, torch.Tensor) and x.requires_grad]
        weights = [weights_like(x, 0) for x in outputs]
        return torch.autograd.grad(outputs, inputs, weights, allow_unused=True) if outputs else ()

    run = wrap(both)
    return lambda function, *given: plain(run(function, *given, needing_gradients(given)))


def second(wrap):
    """Zeros stand for None here, since eager's formulas mention operands that do not count."""
    run = wrap(invoke)

    def invoker(function, args, kwargs):
        inputs = needing_gradients((args, kwargs))
        first = gradients(run(function, args, kwargs), inputs, create_graph=True)
        again = zip(gradients(first, inputs, phase=3), inputs, strict=True)
        return plain([first, [torch.zeros_like(x) if g is None else g for g, x in again]])

    return invoker


def saved(wrap):
    """Whether backward raises after each tensor in turn is changed, and when it is run twice."""
    run = wrap(invoke)

    def forward(call):
        call = copied(call)
        results = run(*call)
        tensors = call.tensors() + [x for x in leaves(results) if isinstance(x, torch.Tensor)]
        edges = [torch.autograd.graph.get_gradient_edge(x) for x in needing_gradients(results)]
        weights = [torch.ones_like(x) for x in needing_gradients(results)]
        return tensors, lambda: torch.autograd.backward(edges, weights)

    def invoker(*call):
        tensors, backward = forward(Call(*call))
        backward()
        marks = ["twice" if raises(backward) else "again"]
        for i in range(min(len(tensors), 12)):
            tensors, backward = forward(Call(*call))
            torch.autograd.graph.increment_version(tensors[i])
            marks.append("saved" if raises(backward) else "-")
        return " ".join(marks)

    return invoker


def raises_less(got, want):
    """For two observations of `saved`."""
    if got.error or want.error:
        return False
    pairs = zip(got.results[0].split(), want.results[0].split(), strict=True)
    return all(ours in (theirs, "again", "-") for ours, theirs in pairs)


def gradcheck(wrap):
    run = wrap(invoke)

    def invoker(function, args, kwargs):
        inputs = needing_gradients((args, kwargs))

        def call(*given):
            new = {id(old): x for old, x in zip(inputs, given, strict=True)}
            torch.manual_seed(0)
            results = run(function, *mapped((args, kwargs), lambda x: new.get(id(x), x)))
            return tuple(x for x in leaves(results) if isinstance(x, torch.Tensor))

        return torch.autograd.gradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)

    return invoker
