"""Guards on tensors and on torch's global state, and the states in which nothing compiles."""

import contextlib
import threading

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch_oracle import assert_same_tensor, check, sample

import dy2st


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()


def warmed(f, *args):
    compiled = dy2st.compile(f)
    compiled(*args)
    assert dy2st.stats().runs > 0
    return compiled


def affine(x):
    return x @ x * 2 + 1


class Tagged(torch.Tensor):
    pass


OTHER_TENSORS = {
    "shape": lambda x: x[:2, :2],
    "strides": lambda x: x.t(),
    "dtype": lambda x: x.int(),
    "half": lambda x: x.bfloat16(),
    "negated": torch._neg_view,
    "conjugated": lambda x: (x * 1j).conj(),
    "zero": lambda x: torch._efficientzerotensor(x.shape),
    "requires_grad": lambda x: x.clone().requires_grad_(),
    "parameter": torch.nn.Parameter,
    "subclass": lambda x: x.as_subclass(Tagged),
}


@pytest.mark.parametrize("kind", OTHER_TENSORS)
def test_another_kind_of_tensor_is_noticed(kind):
    x = sample((3, 3))
    compiled, other = warmed(affine, x), OTHER_TENSORS[kind](x)
    got, want = compiled(other), affine(other)
    assert type(got) is type(want)
    assert_same_tensor(got, want, signed_zeros=False)


@pytest.mark.parametrize("odd", [torch.ones(2, device="meta"), torch.eye(2).to_sparse()], ids=str)
def test_the_rest_compiles_around_a_tensor_that_cannot(odd):
    compiled = dy2st.compile(lambda x, y: (y * 2, x + 1))
    doubled, raised = compiled(torch.ones(2), odd)
    assert (doubled.device, doubled.layout, raised.tolist()) == (odd.device, odd.layout, [2, 2])
    assert dy2st.stats().runs == 1
    # The refusal was guarded, so an ordinary tensor in its place compiles.
    eager_ops = dy2st.stats().eager_ops
    assert compiled(torch.ones(2), torch.ones(2))[0].tolist() == [2, 2]
    assert dy2st.stats().eager_ops == eager_ops


class FunctionCounter(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls += 1
        return func(*args, **(kwargs or {}))


class DispatchCounter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("counter", [FunctionCounter, DispatchCounter])
def test_a_mode_sees_exactly_eagers_calls(counter):
    x = sample((3, 3))
    compiled = warmed(affine, x)
    with counter() as mode:
        compiled(x)
        compiled(x)
    assert mode.calls == 6
    compiled(x)
    assert dy2st.stats().runs == 2


def test_autocast():
    x = sample((3, 3))
    compiled = warmed(affine, x)
    with torch.autocast("cpu"):
        assert compiled(x).dtype == torch.bfloat16


def test_autocast_on_another_thread():
    x, dtypes = sample((3, 3)), []
    compiled = warmed(affine, x)
    thread = threading.Thread(
        target=torch.autocast("cpu")(lambda: dtypes.append(compiled(x).dtype))
    )
    thread.start()
    thread.join()
    assert dtypes == [torch.bfloat16]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_function_transforms_and_forward_mode():
    x = sample((3, 3))
    compiled = warmed(affine, x)
    batch = sample((2, 3, 3))
    torch.testing.assert_close(torch.vmap(compiled)(batch), torch.vmap(affine)(batch))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones(3, 3))
        got, want = (forward_ad.unpack_dual(f(dual)).tangent for f in (compiled, affine))
    torch.testing.assert_close(got, want)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_jit_tracing_sees_the_operators():
    x = sample((3, 3))
    compiled = warmed(affine, x)
    graph, _ = torch.jit._get_trace_graph(lambda t: compiled(t), (x,))
    assert "aten::matmul" in str(graph)


def test_gradients_flow_after_a_no_grad_call():
    weight = torch.ones(3, 3, requires_grad=True)
    with torch.no_grad():
        compiled = warmed(affine, weight)
    compiled(weight).sum().backward()
    assert torch.equal(weight.grad, torch.full((3, 3), 12.0))


@pytest.mark.parametrize(
    "source",
    [
        "with torch.no_grad():\n    view, scaled = x[1:], x * 2\nview, scaled",
        "with torch.no_grad():\n    x.mul_(2)\nx",
        "x > 0, x.argmax(), torch.zeros_like(x), x.detach() * 2, x.contiguous()",
    ],
)
def test_parameters_compile_where_autograd_records_nothing(source):
    check(source, sample((3,)).requires_grad_())
    assert torch.is_grad_enabled()


def test_grad_mode_is_left_as_the_program_set_it():
    def f(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        dy2st.compile(f, fullgraph=True)(torch.ones(2))
        assert not torch.is_grad_enabled()


def test_inference_mode():
    x = sample((3, 3))
    with torch.inference_mode():
        check("y = x * 2; y.add_(1); x.add_(1); y, y[0], x[0], y.is_inference()", x)
        made_inside = x + 1
    compiled = warmed(lambda t: t.add_(1), x)
    with pytest.raises(RuntimeError, match="inference tensor"):
        compiled(made_inside)
    assert not warmed(affine, x)(made_inside).is_inference()


def test_default_dtype():
    x = torch.arange(3)
    compiled = warmed(lambda t: (t / 2, torch.ones(2), t * 0.5), x)
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.float32)
        for dtype in (torch.float64, torch.bfloat16, torch.float32):
            torch.set_default_dtype(dtype)
            assert {result.dtype for result in compiled(x)} == {dtype}


def test_default_device():
    def f():
        with torch.device("meta"):
            return torch.ones(2)

    assert dy2st.compile(f)().is_meta
    assert torch.ones(2).is_cpu


def test_the_default_device_is_followed():
    x = sample((3,))
    compiled = dy2st.compile(lambda t: (t.exp().sum() * 2, torch.ones(2) + 1))
    for device in "cpu", "meta", "cpu":
        runs = dy2st.stats().runs
        with torch.device(device):
            total, made = compiled(x)
            assert torch.get_default_device().type == made.device.type == device
        torch.testing.assert_close(total, x.exp().sum() * 2)
        assert dy2st.stats().runs > runs


def test_a_default_device_is_an_override_as_it_is_eagerly():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 2).eval()
    padding = torch.arange(5) >= torch.tensor([[3], [5]])

    def f(t):
        overridden = torch.overrides.has_torch_function
        return encoder(t, src_key_padding_mask=padding), overridden((t,)), overridden(())

    x = torch.randn(2, 5, 8)
    with torch.no_grad(), torch.device("cpu"):
        torch.testing.assert_close(dy2st.compile(f)(x), f(x))
    assert dy2st.stats().runs > 0


def test_a_default_device_may_be_set_under_enable():
    def f(t):
        return t * 2 + torch.arange(3)

    x = sample((3,))
    with dy2st.enable(threshold=1):
        torch.set_default_device("cpu")
        try:
            got = f(x)
        finally:
            torch.set_default_device(None)
    assert dy2st.stats().runs == 1
    torch.testing.assert_close(got, f(x))


def test_a_patched_name_is_not_mistaken_for_the_operator(monkeypatch):
    x = sample((3,))
    compiled = warmed(lambda t: torch.sin(t), x)
    monkeypatch.setattr(torch, "sin", torch.cos)
    torch.testing.assert_close(compiled(x), x.cos())


def test_without_an_instruction_set_explain_says_why(monkeypatch):
    monkeypatch.setenv("DY2ST_ISA", "none")
    report = dy2st.explain(affine, sample((3, 3)))
    assert "AVX2" in str(report) and dy2st.stats().runs == 0


def test_views_taken_before_and_after_a_write_differ_to_autograd():
    @torch.no_grad()
    def f(x):
        before = x[1:]
        x.add_(1)
        return before, x[1:]

    before, after = dy2st.compile(f, fullgraph=True)(torch.ones(3, requires_grad=True))
    assert (after * 2).tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="view was created in no_grad mode"):
        before * 2
