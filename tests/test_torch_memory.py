"""Views, writes and aliasing, in chosen and in seeded random programs."""

import mmap
import random
from pathlib import Path

import pytest
import torch
from torch_oracle import DTYPES, LAYOUTS, check, program, sample, twin

import dy2st

WRITES = [
    "x[1] = 7; x",
    "x[:, 1:3] = y[0, :2]; x + 1",
    "x[0] = y[None, None, 1]; x",
    "x[:, 0] = x[:, 1]; x",
    "x[y > 0] = -1; x",
    "x[:, y[0] > 0] = y[0, 0]; x",
    "x[::2] *= 3; x",
    "before = x + 1; x.diagonal().zero_(); before, x + 1",
    "top, bottom = x.chunk(2); bottom += top; bottom",
    "x.add_(x); x.mul_(y); x.relu_()",
    "x.data.add_(1); x.detach().add_(1); x",
    "x.masked_fill_(y > 0, 2).tril_()",
    "x.reshape(-1).add_(10); x * 2",
    "torch.add(x, y, out=x)",
    "torch.matmul(y, y, out=x)",
    "x.addmm_(y, y, beta=2)",
    "torch.cat([y[2:], y[:2]], out=x)",
    "t = x.clone(); x.copy_(y); y.copy_(t); t",
    "t = x * 2; row = t[1]; t.t()[::2].neg_(); row, t[:, 1], t",
    "row = x[y[0].argmax()]; x.add_(1); row + 0, row",
]

OVERLAPPING = [
    "x[1:] += x[:-1]; x",
    "x.add_(x.t())",
    "x[1:] = x[:-1]; x",
    "x.copy_(x[0])",
    "x[0].expand(4, 4).add_(1)",
    "torch.cat([x[2:], x[:2]], out=x)",
    "x[y[0].argmax()].add_(1); x",
    "x[[0, 0]] += 1; x",
]


@pytest.mark.parametrize("source", WRITES)
@pytest.mark.parametrize("layout", ["contiguous", "permuted", "gapped"])
def test_write(source, layout):
    check(source, sample((4, 4), layout=layout, seed=1), sample((4, 4), layout=layout, seed=2))


@pytest.mark.parametrize("source", OVERLAPPING)
def test_uncovered_write_acts_as_in_eager(source):
    check(source, sample((4, 4)), sample((4, 4), seed=1), compiles=False)


def test_written_input_that_overlaps_another():
    f = program("early = y * 2; x.fill_(-1); early + y", 2)
    compiled = dy2st.compile(f)
    dy2st.reset()
    for start in (5, 5, 2, 0, 4):
        ours, eagers = torch.arange(10.0), torch.arange(10.0)
        got = compiled(ours[:4], ours[start : start + 4])
        assert torch.equal(got, f(eagers[:4], eagers[start : start + 4]))
        assert torch.equal(ours, eagers)
    assert dy2st.stats().runs >= 3


def test_write_that_is_undone_is_seen_through_an_alias():
    f = program("kept = x.clone(); x.zero_(); total = y.sum(); x.copy_(kept); total", 2)
    compiled, x = dy2st.compile(f, fullgraph=True), torch.ones(4)
    assert compiled(x, torch.ones(4)) == 4
    assert compiled(x, x.detach()) == 0


def test_write_that_changes_nothing_still_rejects_an_overlap():
    x = torch.arange(4)
    with pytest.raises(RuntimeError, match="single memory location"):
        dy2st.compile(program("x.add_(y, alpha=0)", 2))(x[1:], x[:-1])


RESTRICTED_VIEWS = [
    "x.split(2)[0]",
    "(x * 2).chunk(2)[1][1:]",
    "x.unbind()[3]",
    "x.split([1, 3], 1)[0].t()",
    "with torch.no_grad():\n    row = x[1]\nrow[1:]",
]


@pytest.mark.parametrize("source", RESTRICTED_VIEWS)
def test_autograd_rejects_the_writes_to_views_that_it_does_in_eager(source):
    def error_of(f):
        view = f(torch.ones(4, 4))
        with pytest.raises(RuntimeError, match="is being modified inplace") as raised:
            view.mul_(torch.ones((), requires_grad=True))
        return str(raised.value)

    f = program(source, 1)
    assert error_of(dy2st.compile(f, fullgraph=True)) == error_of(f)


def test_detached_piece_is_not_restricted():
    view = dy2st.compile(lambda x: x.split(2)[0].detach()[1:], fullgraph=True)(torch.ones(4))
    assert view.mul_(torch.ones((), requires_grad=True)).requires_grad


def test_view_of_a_view_that_alone_requires_grad():
    x = torch.ones(3, 3)[0].requires_grad_()
    with torch.no_grad():
        assert dy2st.compile(lambda x: x[0].requires_grad)(x) is x[0].requires_grad


def test_failed_check_leaves_inputs_as_eager_does():
    source = "x.add_(1); picked = x[y]; x.add_(100); picked"
    check(source, sample((4,)), torch.tensor([1, 9]), compiles=False)


def test_view_follows_its_inputs_offset_and_version():
    compiled = dy2st.compile(lambda x: (x[1:], x + 1), fullgraph=True)
    base = torch.arange(12.0)
    for start in (0, 5, 2):
        view, _ = compiled(base[start : start + 4])
        assert view._base is base and view.storage_offset() == start + 1
        base.add_(1)
        assert view._version == base._version


def test_temporaries_of_one_large_call_are_given_back():
    def resident_megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

    compiled = dy2st.compile(lambda x: (x @ x.t()) @ x, fullgraph=True)
    compiled(torch.ones(6000, 2))
    before = resident_megabytes()
    for _ in range(1100):
        assert compiled(torch.ones(8, 2))[0, 0] == 16
    assert resident_megabytes() < before - 100


def test_results_are_torchs_own():
    result = dy2st.compile(lambda x: (x + 1).relu_(), fullgraph=True)(torch.ones(3))
    assert result._base is None and result._version == 1
    assert result.resize_(1000)[:3].tolist() == [2, 2, 2]


def test_write_invalidates_a_saved_tensor():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    dy2st.compile(lambda t: t.mul_(2), fullgraph=True)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def random_expression(rng, a, b, x):
    """An expression on the variable `a`, whose value is x, that may also use the variable `b`."""
    axis, other = (rng.randrange(max(x.dim(), 1)) for _ in range(2))
    order = rng.sample(range(x.dim()), x.dim())
    key = ", ".join(
        rng.choice([":", "1:", "::2", ":-1", "0", "None", "-1"]) for _ in range(axis + 1)
    )
    dtype = rng.choice(DTYPES)
    views = [f"{a}[{key}]", f"{a}.permute({order})", f"{a}.transpose({axis}, {other})"]
    views += [f"{a}.unsqueeze({axis})", f"{a}.squeeze()", f"{a}.flatten({axis})", f"{a}.detach()"]
    views += [f"{a}.reshape(2, -1)", f"{a}.expand(2, *{a}.shape)", f"{a}.diagonal()"]
    copies = [f"{a} + {b}", f"{a} * 2", f"{a} > {b}", f"-{a}", f"{a}.to({dtype})", f"{a}.clone()"]
    copies += [f"{a}.contiguous()", f"{a}.sum({axis}, keepdim={other == 0})", f"{a}.amax({axis})"]
    copies += [f"torch.cat([{a}, {b}], {axis})", f"torch.stack([{a}, {b}], {axis})"]
    copies += [f"torch.where({a} > 0, {a}, {b})", f"{a}[..., [0, -1]]", f"{a}.flip({axis})"]
    writes = [f"{a}.add_({b})", f"{a}.mul_(2)", f"{a}.copy_({b})", f"{a}[{key}].fill_(1)"]
    return rng.choice(rng.choice([views, copies, writes]))


def random_program(seed):
    """Grows a program one line at a time, keeping the lines that compile and that eager accepts."""
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 4, 6]) for _ in range(rng.randint(1, 4))]
    args = [sample(shape, rng.choice(DTYPES), rng.choice(LAYOUTS), seed + i) for i in range(2)]
    scope = {"torch": torch, "x": twin(args[0]), "y": twin(args[1])}
    names, lines = ["x", "y"], ["kept = x + y"]
    while len(lines) < 10:
        a, b = rng.choice(names), rng.choice(names)
        expression = random_expression(rng, a, b, scope[a])
        is_aliased = torch._C._is_alias_of(scope[a], scope[b])
        if "_(" in expression and (0 in scope[a].stride() or (b in expression and is_aliased)):
            continue
        try:
            value = eval(expression, scope)
        except (RuntimeError, IndexError):
            continue
        if value.numel() > 0 or "_(" in expression:
            names.append(f"t{len(lines)}")
            scope[names[-1]] = value
            lines.append(f"{names[-1]} = {expression}")
    return "\n".join([*lines, ", ".join(["kept", *rng.sample(names, 5)])]), args


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_random_programs(first_seed):
    for seed in range(first_seed, first_seed + 100):
        source, args = random_program(seed)
        check(source, *args)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_random_programs_on_parameters(mode):
    for seed in range(100):
        source, args = random_program(seed)
        check(source, *(x.requires_grad_(x.is_floating_point()) for x in args), mode=mode)
