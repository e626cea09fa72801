"""Short floats, small and unsigned integers, complex numbers and autocast."""

import contextlib
import functools
import itertools

import pytest
import torch
from torch import nn
from torch_oracle import DTYPES, INF, NAN, check, check_calls, program, sample

import dy2st

HALVES = (torch.float16, torch.bfloat16)
SMALL = (torch.int8, torch.int16, torch.uint8)
UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
COMPLEX = (torch.complex64, torch.complex128)
EVERY = (*DTYPES, *HALVES, *SMALL, *UNSIGNED, *COMPLEX)


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=str)


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()


def assert_identical(source, *args):
    f = program(source, len(args))
    got = dy2st.compile(f, fullgraph=True)(*args)
    torch.testing.assert_close(got, f(*args), rtol=0, atol=0, equal_nan=True)
    assert dy2st.stats().runs > 0


@each("dtype", EVERY)
def test_conversions(dtype):
    x = sample((40,), dtype)
    if dtype.is_floating_point:
        just_past_halves = [1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
        x = torch.cat([x.abs(), torch.tensor([0, *just_past_halves], dtype=dtype)])
    targets = (*COMPLEX, torch.bool) if dtype.is_complex else EVERY
    assert_identical(f"[x.to(t) for t in {targets}], x.clone()", x)


@each("first", EVERY)
def test_promotion(first):
    def dtype_of(f, *args):
        try:
            return f(*args).dtype
        except (RuntimeError, TypeError) as error:
            return type(error)

    f = program("x * y", 2)
    others = [sample(shape, dtype) for dtype in EVERY for shape in ((), (2,))]
    for y in [*others, True, 2, 0.5, 1j]:
        dy2st.reset()
        x = sample((2,), first)
        with contextlib.suppress(UserWarning):  # Complex halves are experimental.
            assert dtype_of(dy2st.compile(f), x, y) == dtype_of(f, x, y), y


@each("dtype", (*HALVES, *SMALL, *UNSIGNED, *COMPLEX))
def test_movement(dtype):
    source = """
        z = torch.cat([x[1:], y.t()]).clone()
        z[0, ::2] = 1; y[1] = x[:, 0]
        z, z.t()[1], x.reshape(-1), torch.zeros_like(y), x.new_full((2,), 3), x[0, 1].item()
    """
    check(source, sample((3, 5), dtype, "gapped"), sample((5, 3), dtype, "permuted"))


@each("dtype", HALVES)
@each("source", [
    "(x + y) * y - x / y", "x * 0.1, x / 0.3, 0.1 * x", "x + 0.1, 0.1 - x", "x < 0.1, x == 0.1",
    "x * z, z * x, x / z, x + z", "x.clamp(0.1, 0.3), torch.where(x > y, x, 0.1)", "x.sum(-1)",
    "x.float() * y", "x += y.float(); x *= 0.1; x", "x.sum(dtype=torch.float32) > 1e9, x.max(1)",
])  # fmt: skip
def test_halves_round_after_each_operator(source, dtype):
    x = sample((4, 64), dtype)
    x[0, :2] = torch.tensor([0.1, 0])
    assert_identical(source, x, sample((4, 64), dtype, seed=1), torch.tensor(0.1))


@each("dtype", HALVES)
@each("source", [
    "F.gelu(x), F.silu(x), x.sigmoid()", "x.softmax(-1), x.softmax(-1, dtype=torch.float32)",
    "F.layer_norm(x, (32,), y[0], y[1])", "F.layer_norm(x, (32,), y[0].float(), y[1].float())",
    "F.linear(x, y, y[:, 0])", "x.mean(1), x.var(1), x.cumsum(0)", "x @ y.t()",
])  # fmt: skip
def test_composites_round_once(source, dtype):
    check(source, sample((4, 32), dtype), sample((8, 32), dtype, seed=1))


@each("dtype", SMALL)
def test_small_integers_wrap(dtype):
    x, y = sample((50,), dtype) * 11, sample((50,), dtype, seed=1)
    source = "(x * x + 100) // y, -x < y, x.abs() >> 1, x.sum(), x / y, x.sort(stable=True)"
    assert_identical(source, x, y)


@each("source", [
    "x @ y.float().t()", "x.masked_fill(y > 0, -1e9)", "x.byte() + 300", "x.char() < 200",
    "x[x.char()[0] * 0]", "x[(y > 0).byte()]", "x.to(torch.uint16) + y.int()",
    "-x.to(torch.uint32)", "(x * 1j).float()", "x.cfloat() < 1", "x.cfloat().floor()",
    "x.float().imag", "x.float().mul_(1j)", "torch.view_as_real(x.cfloat().conj())",
    "F.layer_norm(x, (3,), y[0].float(), y[1])", "F.layer_norm(x.float(), (3,), y[0])",
])  # fmt: skip
def test_what_eager_wraps_or_refuses(source):
    torch.set_warn_always(True)
    try:
        check(source, sample((2, 3), torch.half), sample((2, 3), torch.half), compiles=False)
    finally:
        torch.set_warn_always(False)


@each("dtype", COMPLEX)
@each("source", [
    "x * y + 1j, 2 - x, x / y, -x, x == y, 1 / x", "x * y.real, y.imag * 2j, x**2, x**0.5, x**y",
    "x.exp(), x.log(), x.sqrt(), x.sin(), x.cos(), x.tanh(), x.tan(), x.sgn()",
    "x.abs(), x.angle(), x.isnan(), x.isreal()", "x.sum(0), x.cumsum(1), x @ y.mH",
    "torch.polar(x.real, y.real), torch.complex(x.imag, y.imag)",
    "x.real, x.imag[1:], torch.view_as_real(y), (x + y).imag", "x.imag.mul_(2); y *= x; x + y",
    "z = x + y; z.real[0] = 3; z[1] = z[2]; torch.view_as_real(z)[2].neg_(); z",
    "x.conj(), x.conj().conj(), x.mH, x.conj().real, x.conj() * y, x.conj().resolve_conj()",
    "z = x.conj(); x += 1; z * y",
])  # fmt: skip
def test_complex_numbers(source, dtype):
    check(source, sample((3, 4), dtype), sample((3, 4), dtype, "permuted", 1), runs=False)


@each("source", [
    "x + x, x - 1", "x.exp()", "x.log()", "x.sqrt()", "1 / x", "x**1.5", "x.abs(), x.angle()",
    "x.conj().imag", "x.conj().mul_(2); x", "x.conj()[1].add_(1j); x", "x.conj().contiguous()",
])  # fmt: skip
def test_complex_corners(source):
    parts = torch.tensor(list(itertools.product([0, -0.0, -1, INF, NAN], repeat=2)))
    check(source, torch.view_as_complex(parts).clone(), compiles=False)


def test_rotary_embedding():
    source = """
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        torch.view_as_real(pairs * torch.polar(torch.ones_like(y), y)).flatten(-2).type_as(x)
    """
    for dtype in (torch.float32, torch.bfloat16):
        check_calls(source, [(sample((2, n, 8), dtype), sample((n, 4))) for n in (5, 7)])


def test_pairs_start_at_an_even_offset():
    f = dy2st.compile(lambda x: torch.view_as_complex(x.view(2, 2)) * 2)
    x = sample((6,))
    assert torch.equal(f(x[2:]), torch.view_as_complex(x[2:].view(2, 2)) * 2)
    assert dy2st.stats().runs == 1
    with pytest.raises(RuntimeError, match="divisible by 2"):
        f(x[1:5])
    check("torch.view_as_complex(x[1:])[1:], torch.view_as_complex(x * 2)", sample((3, 2)))


@each("dtype", (torch.bfloat16, torch.uint8, torch.complex64))
def test_branches_and_loops(dtype):
    source = """
        z = x
        while y.sum() < 40:
            y = y + 1
            z = z * x if y[0] > 2 else z
            z[0] += 1
        z
    """
    check(
        source,
        sample((5,), dtype) // 2 if dtype in SMALL else sample((5,), dtype) / 4,
        torch.zeros(8),
    )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x):
        x = self.stem(x).flatten(2).transpose(1, 2)
        with torch.autocast("cpu", enabled=False):
            angles = torch.arange(16.0)[:, None] @ torch.full((1, 16), 0.1)
        x = x * angles.cos().to(x.dtype)
        q, k, v = self.qkv(self.norm(x)).view(-1, 16, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return torch.cat([x, self.mlp(x)], -1).mean(1)


@each("dtype", HALVES)
@each("how", ["converted", "autocast outside", "autocast inside"])
def test_a_model(how, dtype):
    torch.manual_seed(0)
    model, x = Block().eval(), sample((2, 3, 8, 8))
    autocast = torch.autocast("cpu", dtype)
    if how == "converted":
        model, x = model.to(dtype), x.to(dtype)
    f = autocast(model) if how == "autocast inside" else model
    with torch.no_grad(), autocast if how == "autocast outside" else contextlib.nullcontext():
        got, want = dy2st.compile(f, fullgraph=True)(x), f(x)
    step = torch.finfo(dtype).eps
    torch.testing.assert_close(got, want, rtol=2 * step, atol=step)
    assert dy2st.stats().runs == 1


@each("source", [
    "x @ x", "F.linear(x, y, x[0])", "x.double() @ x.double()", "torch.cat([x, y])", "x * y",
    "torch.mv(x, x[0])", "torch.cat([y, y.half()])", "y.prod()", "torch.einsum('ij,jk', x, y)",
    "torch.mm(x, x, out=x.clone())", "x.clone().addmm_(x, x)", "F.mse_loss(y, y * 2)",
    "F.pad(y.expand(1, 3, 3, 3), (1,) * 6, 'reflect')",
    "F.pad(y[None], (1, 1), 'reflect')", "torch.is_autocast_enabled('cpu'), x.long() @ x.long()",
])  # fmt: skip
def test_autocast_policies(source):
    mode = functools.partial(torch.autocast, "cpu")
    check(source, sample((3, 3)), sample((3, 3), torch.bfloat16), compiles=False, mode=mode)


def test_autocast_widens_for_a_loss_but_not_for_constant_padding():
    source = "F.cross_entropy(x @ x, y), F.pad(x @ x, (1, 1)), F.pad(x @ x, (1, 1), 'reflect')"
    mode = functools.partial(torch.autocast, "cpu")
    check(source, sample((3, 3)), torch.tensor([0, 2, 1]), mode=mode)


@each("dtype", (*HALVES, torch.complex64))
def test_products_with_a_vector_and_of_unequal_sides(dtype):
    source = "x @ y[0], x[:1] @ y.t(), y[:, 0] @ y, x @ y.t(), y @ x.t()"
    check(source, sample((3, 20), dtype) / 4, sample((7, 20), dtype, seed=1))


def test_autocast_settings_are_guarded():
    f, x = dy2st.compile(lambda x: x @ x, fullgraph=True), sample((3, 3))
    for dtype in (*HALVES, *HALVES):
        with torch.autocast("cpu", dtype):
            assert f(x).dtype == dtype
        assert f(x).dtype == torch.float32
    assert dy2st.stats().compiles == 3


def test_autocast_lasts_across_a_break_and_ends_with_an_error(capsys):
    def settings():
        depth = torch.autocast_increment_nesting() - 1
        torch.autocast_decrement_nesting()
        enabled, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        return enabled, dtype, torch.is_autocast_cache_enabled(), depth

    def f(x, index):
        with torch.autocast("cpu", torch.float16, cache_enabled=False):
            y = x @ x
            print(torch.addbmm(x, x[None], x[None]).dtype, settings())
            return (y @ x)[index]

    x, before = sample((3, 3)), settings()
    compiled = dy2st.compile(f)
    assert torch.equal(compiled(x, torch.tensor([1])), f(x, torch.tensor([1])))
    ours, eagers = capsys.readouterr().out.splitlines()
    assert ours == eagers
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([3]))
    assert settings() == before
    assert dy2st.stats().runs > 0


def test_leaving_autocast_drops_its_copies_of_weights():
    weight, x = nn.Parameter(torch.ones(2, 2)), torch.ones(2, 2)

    @dy2st.compile
    def f(x):
        with torch.autocast("cpu"):
            return torch.addbmm(x, x[None], x[None]) + torch.linalg.vecdot(x, weight)

    with torch.no_grad():
        first = f(x)
        weight += 1
        assert torch.equal(f(x), first + 2)


@each("dtype", HALVES)
@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("x @ y", [(130, 257), (257, 301)]),
        ("x.T @ y.T + 1", [(257, 130), (301, 257)]),
        ("F.linear(x, y, y[:, 0]).relu()", [(3, 45, 256), (320, 256)]),
        ("x[:, ::2] @ y[::2]", [(130, 512), (512, 301)]),
        ("x[:1].expand(130, -1) @ y", [(2, 256), (256, 301)]),
        ("F.conv2d(x, y, y[:, 0, 0, 0], padding=1).relu()", [(3, 33, 15, 17), (48, 33, 3, 3)]),
        ("F.conv2d(x.mT, y, stride=2, groups=2)", [(4, 64, 33, 31), (64, 32, 3, 3)]),
        ("F.conv1d(x, y, dilation=2)", [(2, 64, 300), (64, 64, 5)]),
    ],
)
def test_large_products_of_halves(source, shapes, dtype):
    """With so few bits in each factor, every order of summation gives the same result."""
    generator = torch.Generator().manual_seed(0)
    operands = [torch.randint(-2, 3, shape, generator=generator).to(dtype) for shape in shapes]
    f = program(source, 2)
    assert torch.equal(dy2st.compile(f, fullgraph=True)(*operands), f(*operands))
    assert dy2st.stats().runs == 1
