"""Every operator that is not elementwise, over dtypes and layouts."""

import random

import pytest
import torch
from torch_oracle import (
    DTYPES,
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    NUMBERS,
    check,
    check_calls,
    check_outcomes,
    sample,
)

SINGLE = (torch.float32,)


def rows(dtypes, shapes, *sources):
    return [pytest.param(source, dtypes, shapes, id=f"{source} {shapes}") for source in sources]


CUBE, IMAGES = [(3, 4, 5)], [(2, 4, 6, 8)]

# fmt: off
VIEWS = [
    *rows(DTYPES, CUBE,
        "x[1]", "x[-1, 1:, ::2]", "x[..., None, 2]", "x[None, :, 5:]", "x[:]", "x[...]", "x[()]",
        "x[1, 2, 3]", "x[-9:9, 3:1]", "x.transpose(0, -1)", "x.mT", "x[0].T", "x[0].t()",
        "x.permute(2, 0, 1)", "x.movedim(0, 2)", "x.movedim((0, 1), (2, 0))", "x.unsqueeze(-1)",
        "x[:, :1].squeeze()", "x[:1].squeeze((0, 1))", "x[:, :1].expand(2, 1, -1, 6, 5)",
        "x[0].expand_as(x)", "x.select(1, -2)", "x.narrow(2, -3, 2)", "x.diagonal(1, 2, 1)",
        "x.diagonal(-9)", "x.unfold(2, 3, 2)", "x.unflatten(1, (2, -1))", "x.view(3, 2, 2, 1, 5)",
        "x.split(2, -1)", "x.split([1, 3], 1)", "x.chunk(3, 2)", "x.unbind(1)", "list(x)",
        "x.detach()", "x.data", "x[1].detach()[1:]", "torch.broadcast_tensors(x, x[0])",
        "x.reshape(12, 5)", "x.reshape(-1)", "x.flatten(1)", "x.flatten(1, 1)",
        "x.reshape_as(x.mT)", "torch.meshgrid(x[0, 0], x[:, 1, 1], indexing='xy')",
        "x.contiguous()", "x.to(x.dtype)", "x.to('cpu')", "x.cpu()", "x.type_as(x)",
        "F.dropout(x, 0.5, training=False)",
        "x.shape, x.size(-1), x.stride(), x.dim(), x.numel(), len(x), x.dtype, x.device",
        "x.is_contiguous(), x.is_floating_point(), x.is_cuda, x.requires_grad, x.element_size()",
    ),
]

COMPUTED = [
    *rows(DTYPES, CUBE,
        "x.sum()", "x.sum((0, -1), keepdim=True)", "x.sum(axis=1, dtype=torch.float64)",
        "x.prod(1)", "x.max()", "x.min(1)", "x.max(-1, True)", "x.amax((0, 2))", "x.amin()",
        "x.all()", "x.any(1)", "x.count_nonzero(0)", "x.cumsum(1)", "x[0, 0, 0].sum(0)",
        "x.mean(dtype=torch.float64)", "x[:0].sum(0), x[:0].prod(0), x[:0].all(), x[:0].any(0)",
        "x.clone()", "x.double() + 1", "x.to(torch.int32, copy=True)", "x.bool().long() + 1",
        "x.to(device='cpu', dtype=torch.float64, copy=True)",
        "x[[2, 0, -1]]", "x[:, [1, 1], [0, 4]]", "x[[0, 1], :, [2, 3]]", "x[1, :, [0, 2]]",
        "x[torch.tensor([[0], [2]]), torch.tensor([1, -1, 0])]", "x[..., torch.arange(2).int()]",
        "x[x[0, 0].long().argmax() % 3]", "x[:, x.long().argmin() % 4, 1:].t()[1] * 2",
        "x.index_select(1, torch.tensor([3, 0]))", "x.gather(2, (x[:2] > 0).long())",
        "F.embedding((x > 0).long(), x[0])", "F.one_hot((x > 0).long(), 3)",
        "x.masked_fill(x[0] > 0, 1)", "x.masked_fill(x > 0, x[0, 0, 0])",
        "torch.cat([x, x[:, :2], x.new_zeros(0)], -2)", "torch.cat([x, x.float()])",
        "torch.stack([x, x], 1)", "torch.stack(x.unbind(), -1)", "x.diff(prepend=x[..., :1])",
        "x.diff(dim=0)", "x.flip(0, 2)", "x.roll((1, -2), (0, 2))", "x.repeat(2, 1, 2, 3)",
        "x.repeat_interleave(2, 1)", "x.repeat_interleave(3)", "x.tril()", "x.triu(1)",
        "x.tile(2, 1)",
        "F.pad(x, (1, 2, -1, 1), value=1)", "F.pad(x, (0, -1))", "torch.outer(x[0, 0], x[:, 1, 1])",
        "torch.zeros_like(x)", "torch.full_like(x, 1, dtype=torch.int32)", "x.new_ones(2, 3)",
        "x.scatter(2, (x[:2] > 0).long(), x)", "x.scatter(0, (x[:, 1:] > 0).int(), 1)",
        "x.sort(dim=1, stable=True)", "x.argsort(stable=True, descending=True)", "x.sort(0).values",
        "x = x.clone(); x[[2, 0]] = x[0].flip(0); x", "x = x.clone(); x[[1], :, [-2]] = 1; x",
        "x = x.clone(); x[[0, 1], :, torch.tensor([[2], [3]])] = 0; x",
        "x[torch.tensor(1) :, : x.any().long()]",
        "torch.tensor([[x[0, 0, 0], x[1, 1, 1]], [True, x[2, 2, 2]]])",
        "x.new_full((2,), 1)", "x.new_tensor([1, 0])", "torch.empty_like(x).fill_(1)",
    ),
    *rows(NUMBERS, CUBE, "x.argmax()", "x.argmin(1)", "x.argmax(-1, keepdim=True)",
        "x.topk(2).values", "x.topk(3, 0, False)[0]", "torch.isin(x, x[0, 0])",
        "torch.isin(x.round(), 2, invert=True)",
    ),
    *rows(FLOATS, CUBE,
        "x.mean()", "x.mean((0, 1))", "x.var()", "x.var(1, False)", "x.std(-1, keepdim=True)",
        "x.std((0, 1), correction=2)", "x.norm()", "x.norm(1, -1)", "x.norm(3, dim=(0, 1))",
        "x.norm(INF, 0, True)", "x.norm(0)", "torch.linalg.norm(x, dim=1)", "F.normalize(x)",
        "x.dist(x[0])", "torch.dist(x[0], x[1], 3)", "torch.cdist(x[0], x[1, 1:])",
        "torch.cdist(x[0], x[1], 1)",
        "x.logsumexp((0, 2))", "x.softmax(1)", "F.log_softmax(x, -1)",
        "F.pad(x, (2, 1), 'reflect')", "F.pad(x, (1, 0, 0, 2), 'replicate')",
        "F.layer_norm(x, (4, 5))", "F.layer_norm(x, (5,), x[0, 0], x[1, 1])",
        "F.rms_norm(x.contiguous(), (5,), x[0, 0])", "F.glu(x, 1)", "F.prelu(x, x[0, :, 0])",
        "F.mse_loss(x.contiguous(), x.new_ones(3, 4, 5))",
        "F.cross_entropy(x[0], torch.tensor([1, -100, 4, 0]))",
        "F.nll_loss(x[0], torch.tensor([1, 2, 4, 0]), reduction='none', ignore_index=2)",
        "F.max_pool1d(x.contiguous(), 2, 1)", "F.avg_pool1d(x.contiguous(), 3, 1, 1)",
        "F.adaptive_avg_pool1d(x.contiguous(), 1)",
    ),
    *rows(DTYPES, IMAGES,
        "x.contiguous(memory_format=torch.channels_last) + 1", "torch.cat([x, x], 1)",
        "x.clone(memory_format=torch.contiguous_format)", "torch.stack([x, x], 2)",
        "x.to(torch.float64, memory_format=torch.channels_last) + 1", "F.pad(x, (1, 1))",
    ),
    *rows(FLOATS, IMAGES,
        "F.max_pool2d(x, 3, 2, 1)", "F.max_pool2d(x, (2, 3), 2, 0, 2, ceil_mode=True)",
        "F.avg_pool2d(x, 2)", "F.avg_pool2d(x, 3, 2, 1, True)",
        "F.avg_pool2d(x, 3, 2, 1, True, False)", "F.interpolate(x, scale_factor=2)",
        "F.interpolate(x, size=(6, 32))", "F.instance_norm(x.contiguous(), weight=x[0, :, 0, 0])",
        "F.adaptive_avg_pool2d(x, 1)", "F.adaptive_avg_pool2d(x, (3, 2))",
        "torch.max_pool2d(x[0], 2)",
        "F.max_pool3d(x.contiguous(), 2, 2)", "F.avg_pool3d(x.contiguous(), 2)",
        "F.group_norm(x, 2, x[0, :, 0, 0], x[0, :, 1, 1])",
        "m = x[0, :, 0].t().contiguous(); F.batch_norm(x, m[0], m[1].abs() + 1, m[2], m[3])",
    ),
    *rows(FLOATS, [(3, 4, 5), (3, 5, 2)],
        "x @ y", "x @ y[0]", "x[0] @ y", "x[0, 0] @ y", "x @ y[0, :, 0]", "x[:, None] @ y",
        "x[0, 0] @ x[1, 1]", "x[0, 0].dot(x[1, 1])", "x[0].mv(x[1, 1])",
        "x[0].mm(y[0])", "x.bmm(y)", "torch.einsum('...ij, ...jk -> k...i', x, y)",
        "x[..., :0] @ y[:, :0]", "torch.addmm(y[0, 0], x[0], y[0], beta=0.5, alpha=2)",
        "torch.baddbmm(y[:, :1] * NAN, x, y, beta=0)", "torch.addmv(x[0, :, 0], x[0], x[1, 1])",
        "F.linear(x, y[0].t(), y[1, 1])", "F.linear(x[0, 0], y[0].t())",
    ),
    *rows(FLOATS, [(2, 4), (12, 4)],
        "torch.gru_cell(x, x.tanh().contiguous(), y, y * 0.5, y[:, 0], y[:, 1])",
        "torch.rnn_tanh_cell(x, x, y[:4], y[4:8], y[8], y[9])",
        "torch.rnn_relu_cell(x, x, y[:4], y[4:8])",
        "torch.lstm_cell(x, (x[:, :3], x[:, 1:]), y, y[:, :3], y[:, 0], y[:, 1])",
    ),
    *rows(FLOATS, [(2, 4, 5, 8), (2, 4, 7, 8)],
        "F.scaled_dot_product_attention(x, y, y)",
        "F.scaled_dot_product_attention(x, y, y, is_causal=True, scale=0.2)",
        "F.scaled_dot_product_attention(x, y, y, x[:, :1, :, :7] > 2)",
        "F.scaled_dot_product_attention(x, y, y[..., :3], x[0, 0, :, :7])",
        "F.scaled_dot_product_attention(x, y[:, :2], y[:, 2:], enable_gqa=True)",
        "F.scaled_dot_product_attention(x[0].contiguous(), y[0, :1], y[1, :1])",
        "F.scaled_dot_product_attention(x.transpose(1, 2), x.transpose(1, 2), x.transpose(1, 2))",
    ),
    *rows(SINGLE, [(2, 4, 6, 8), (6, 4, 3, 3)],
        "F.conv2d(x, y)", "F.conv2d(x, y, y[:, 0, 0, 0].contiguous(), 2, (1, 0))",
        "F.conv2d(x, y[:, :2], groups=2, dilation=2, padding='same')", "F.conv2d(x[0], y)",
        "F.conv2d(x, y[..., :1, :1].contiguous())",
        "F.conv1d(x[:, :, 0], y[:, :, 0].contiguous(), padding=1)",
        "F.conv3d(x[None].contiguous(), y.contiguous().view(3, 2, 4, 3, 3))",
    ),
]

FACTORIES = [
    "torch.zeros(2, 3)", "torch.ones((2,), dtype=torch.bool)", "torch.full((2, 2), 3)",
    "torch.full([1], 2.5, device='cpu')", "torch.full((), True)", "torch.empty(4).zero_()",
    "torch.arange(5)", "torch.arange(7, -3, -3, dtype=torch.int32)", "torch.arange(0, 1, 0.15)",
    "torch.arange(4, dtype=torch.float64, device=torch.device('cpu'))", "torch.linspace(-1, 2, 8)",
    "torch.eye(3)", "torch.eye(2, 4, dtype=torch.int64)", "torch.tensor(3)",
    "torch.tensor([[1, 2.5], [True, -0.0]])", "torch.tensor([]), torch.as_tensor((True, False))",
    "torch.tensor([2**60 + 1])", "torch.full((2,), torch.finfo(torch.float32).min)",
    "torch.zeros(torch.Size([2, 1]))",
    "torch.ones(1, dtype=torch.promote_types(torch.int32, torch.bool))",
]

REJECTED = [
    "x[3]", "x[0, 0, 0, 0]", "x[::-1]", "x[1.0]", "x[[3]]", "x[torch.tensor(-4)]", "x[x > 0]",
    "x[True]", "x[[0, 1], [0, 1, 2]]", "x.view(7)", "x.mT.view(-1)", "x.reshape(-1, -1)",
    "x[:0].reshape(0, -1)", "x.expand(3, 4, 6)", "x.expand(-1, 3, 4, 5)", "x.permute(0, 0, 1)",
    "x.t()", "x.transpose(0, 3)", "x.narrow(0, 2, 2)", "x.split([1, 1])", "x.chunk(0)",
    "x.flatten(2, 1)", "x.unfold(0, 4, 1)", "x.sum(3)", "x.sum((0, 0))", "x[:0].max()",
    "x[:0].argmax(0)", "x[:1].var(0)", "x.long().mean()", "x @ x", "x.mm(x)", "x @ x.mT.double()",
    "torch.cat([])", "torch.cat([x, x[0]])", "torch.stack([x, x[1:]])", "torch.reshape(x, 60, 1)",
    "x.gather(0, torch.full((1, 1, 1), -1))", "F.embedding(torch.tensor([4]), x[0])",
    "F.one_hot(torch.tensor([3]), 3)", "F.pad(x, (5, 0), 'reflect')", "F.layer_norm(x, (4,))",
    "F.conv1d(x, x, stride=0)", "F.max_pool2d(x, 9)", "F.dropout(x, 2.0, False)", "bool(x)",
    "torch.zeros(-1)", "torch.zeros(2**40, 2**40)", "torch.arange(0, 5, -1)",
    "x[-(2**63) :]", "x.roll(-(2**63), 0)", "x.repeat(2**40, 2**40, 1)",
    "torch.tensor([[1], 2])", "torch.einsum('ijk,ijk->l', x, x)", "torch.einsum('ijkl,k->', x, x)",
    "torch.zeros(2, dtype=torch.float16)", "torch.ones(2, requires_grad=True)", "x.half()",
    "x[0, 0, 0].size(0)", "x.contiguous(memory_format=torch.channels_last)", "x.view(torch.int32)",
    "x.swapaxes(dim0=0, dim1=1)", "F.elu(x, 1e39)", "torch.baddbmm(x[..., :4], x, x.mT, beta=1e39)",
    "torch.linalg.vector_norm(x, 1e-50)", "x.swapaxes(axis0=0, axis1=2)",
    "F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True, scale=-1.0)",
    "x = x.transpose(0, 1); F.scaled_dot_product_attention(x, x, x)",
    "x = x.transpose(0, 1)[None]; F.scaled_dot_product_attention(x, x[:, :1], x[:, :1])",
    "x[:1].expand(2, 4, 5)[[1]] = 0; x", "x[[3]] = 0; x", "x[[0, 3]] = 0; x", "x[x[0] > 0]",
    "x[x > 0] = x[0, 0]; x", "x[[0, 1]] = x[0].double(); x", "x.topk(6)", "x.topk(-1)",
    "x.topk(2, sorted=False)", "(x > 0).topk(1)", "x[0, 0, 0].sort()", "x[0, 0, 0].nonzero()",
    "x.scatter(0, torch.full((1, 1, 1), 3), 1)", "x.scatter(0, torch.zeros(1, 5, 1).long(), x)",
    "x.repeat_interleave(torch.tensor([1, -1, 2]), 0)", "torch.isin(x > 0, x)", "x.item()",
    "torch.repeat_interleave(torch.tensor([-1]))", "x.unique(dim=0)", "x.allclose(x, rtol=-1)",
    "int(x.sum() * NAN)", "int(x.sum() * 1e30)", "x.sum().__index__()", "x[: x.sum()]",
    "x = x.view(30, 2); torch.cdist(x * INF, x)", "torch.cdist(x, x)", "x.dist(x[0, 0, :2])",
    "torch.Size.numel((2, 3))", "torch.Size(2, 3)", "torch.tensor(x)", "torch.tensor([x[0], 1])",
]

# What these ask for fits only the sizes above, or makes a number of results that depends on them.
TIED_TO_SIZES = [
    "5:]", "-9:9", "6, 5)", "x.view(3", "split(", "list(x)", "(12, 5)", "(4, 5)", "(5,)",
    "mse_loss", "tensor([1, -100", "nll_loss", "size=(6", "conv3d",
]
# The axes that vary from call to call, where not all do.
VARYING = {
    (2, 4): [0], (12, 4): [], (2, 4, 6, 8): [0, 2, 3], (6, 4, 3, 3): [], (2, 4, 5, 8): [0, 2],
    (2, 4, 7, 8): [0],
}
# fmt: on


def check_over_layouts(source, dtypes, shapes, runs):
    rng = random.Random(source)
    for seed, layout in enumerate(LAYOUTS):
        dtype = dtypes[seed % len(dtypes)] if seed else torch.float32
        layouts = [layout, rng.choice(LAYOUTS)]
        args = [sample(shape, dtype, layouts[i], seed + i) for i, shape in enumerate(shapes)]
        check(source, *args, runs=runs)
    for dtype in set(DTYPES) - set(dtypes):
        check(source, *(sample(shape, dtype) for shape in shapes), compiles=False)


@pytest.mark.parametrize(("source", "dtypes", "shapes"), VIEWS)
def test_view(source, dtypes, shapes):
    check_over_layouts(source, dtypes, shapes, runs=False)
    check_over_layouts(f"x = x * x; {source}, x", dtypes, shapes, runs=True)


@pytest.mark.parametrize(("source", "dtypes", "shapes"), COMPUTED)
def test_computed(source, dtypes, shapes):
    check_over_layouts(source, dtypes, shapes, runs=True)


@pytest.mark.parametrize(("source", "dtypes", "shapes"), VIEWS + COMPUTED)
def test_one_compile_serves_other_sizes(source, dtypes, shapes):
    def grown(shape, scale):
        varying = VARYING.get(shape, range(len(shape)))
        return [size * scale if axis in varying else size for axis, size in enumerate(shape)]

    source = f"x = x * 0.5; {source}, x"
    layout = random.Random(source).choice(["contiguous", "permuted", "channels_last"])
    calls = [
        [sample(grown(shape, scale), layout=layout) for shape in shapes]
        for scale in (5, 1, 2)  # No two sizes are equal by chance in the first.
    ]
    if any(part in source for part in TIED_TO_SIZES):
        check_outcomes(source, calls)
    else:
        check_calls(source, calls)


@pytest.mark.parametrize("source", FACTORIES)
def test_factory(source):
    check(source)


@pytest.mark.parametrize("source", REJECTED)
def test_what_is_rejected_or_uncovered_acts_as_in_eager(source):
    check(source, sample((3, 4, 5)), compiles=False)


@pytest.mark.parametrize(
    "source",
    ["x.max(1)", "x.min(1)", "x.argmax()", "x.argmin(0)", "x.amax(1)", "x.sum(1)", "x.cumsum(1)"]
    + ["x.softmax(1)", "x.log_softmax(1)", "x.logsumexp(1)", "x.norm(INF, 1)", "x.any(1)"]
    + ["F.max_pool2d(x[None], 2, 2)", "x.tril()"],
)
def test_ties_and_special_values(source):
    values = [[1, 3, 3, 1], [2, NAN, 5, NAN], [-INF] * 4, [INF, 0, INF, -INF], [900, -900, 0, 0]]
    check(source, torch.tensor(values))


def test_variance_survives_a_large_mean():
    check("x.var(-1), (x * 1e30).std(-1) / 1e30", torch.tensor([[-3.0, 1, 2], [0, 0, 0]]) + 2**22)


@pytest.mark.parametrize("value", [0.7, 1000.1, -3e9])
def test_equal_elements_normalise_to_zero(value):
    check("F.layer_norm(x, (768,))", torch.full((3, 768), value))


def test_random_einsums():
    rng = random.Random(0)
    for seed in range(200):
        sizes = {label: rng.choice([1, 2, 3, 4]) for label in "abcd"} | {"j": 2, "k": 3}
        summed = rng.sample("jk", rng.randint(0, 2))
        kept = [rng.sample("abcd", rng.randint(0, 3)) for _ in range(2)]
        left, right, result = (
            "".join(rng.sample(labels, len(labels)))
            for labels in (kept[0] + summed, kept[1] + summed, sorted({*kept[0], *kept[1]}))
        )
        x, y = (
            sample([sizes[label] for label in labels], layout=rng.choice(LAYOUTS), seed=seed)
            for labels in (left, right)
        )
        check(f"torch.einsum('{left},{right}->{result}', x, y)", x, y)


@pytest.mark.parametrize(
    "source",
    [
        "F.avg_pool1d(x, 1)",
        "F.adaptive_avg_pool1d(x, 1)",
        "F.conv1d(x, x)",
        "F.prelu(x, x[0, 0, :1])",
    ]
    + ["x[None].long().isinf()", "x + 1", "x.relu()", "torch.stack([x, x], -1)", "x[..., [0]]"],
)
def test_strides_of_axes_of_size_one(source):
    for shape, strides in [((1, 1, 5), (5, 1, 1)), ((3, 4, 1), (4, 1, 4)), ((1, 1, 1), (2, 18, 6))]:
        x = sample((20,)).as_strided(shape, strides)
        check(source, x, compiles="1d" not in source)
