"""Layers, losses and products, over dtypes, layouts and sizes."""

import copy
import random

import pytest
import torch
from torch import nn
from torch_oracle import FLOATS, INF, LAYOUTS, NAN, check, check_calls, program, sample

import dy2st


def rows(shapes, *sources):
    return [pytest.param(source, shapes, id=source) for source in sources]


# The first axis of x is a batch, and y has as many as it needs.
# fmt: off
OPERATORS = [
    *rows([(2, 4, 7), (4, 2, 4)],
        "F.conv1d(x, y, groups=2, padding=2, dilation=2)", "F.conv_transpose1d(x, y, stride=2)",
        "F.conv_transpose1d(x, y, y[:, 0, 0], 3, 4, 2, 2, 2)", "F.conv_transpose1d(x[0], y)",
        "F.max_pool1d(x, 3, 2, 1, return_indices=True)", "F.avg_pool1d(x, 3, 2, ceil_mode=True)",
        "F.adaptive_avg_pool1d(x, 3)", "F.adaptive_max_pool1d(x, 4, True)", "F.lp_pool1d(x, 2, 2)",
        "F.interpolate(x, 11, mode='linear')", "F.interpolate(x, scale_factor=1.5)",
        "F.interpolate(x, 16, mode='nearest-exact')",
        "torch._weight_norm(y, y[:1, :1], 2) * x.sum()",
        "torch.native_layer_norm(x, x.shape[2:], None, x[0, 0], 0.1)",
        "F.cosine_similarity(x, x[:1].cos())", "F.pairwise_distance(x, x[0].cos(), 3)",
        "F.pdist(x[0])", "F.triplet_margin_loss(x, x.sin(), x.cos(), swap=True)",
        "F.cosine_embedding_loss(x[0], x[1], y[:, 0, 0].sign(), -0.5, reduction='none')",
        "F.l1_loss(x, x.cos())", "F.smooth_l1_loss(x, x.cos(), reduction='none')",
        "F.huber_loss(x, x.cos(), 'sum', 2)", "F.soft_margin_loss(x, x.cos().sign())",
        "F.binary_cross_entropy(x.sigmoid(), x.cos().abs(), x[0])",
        "F.binary_cross_entropy_with_logits(x, x.cos(), x[0, 0], pos_weight=x[0, 1])",
        "F.kl_div(x, x.relu(), reduction='sum')", "F.poisson_nll_loss(x, x.abs(), full=True)",
        "F.hinge_embedding_loss(x, x.cos().sign())", "F.margin_ranking_loss(x, x.cos(), x.sign())",
        "F.cross_entropy(x, x.argmin(1), y[0, 0].abs(), ignore_index=1, label_smoothing=0.1)",
        "F.cross_entropy(x, x.softmax(1), reduction='none')",
        "F.nll_loss(x[0, 0], x[0, 1].argmax())",
        "F.multi_margin_loss(x[0], x[1].argmax(1), 2)",
        "F.multilabel_margin_loss(x[:, :, 0], x[:, :, 1].long().clamp(-1, 3))",
        "torch.addbmm(y[0, 0], x, x.mT, beta=2, alpha=0.5)", "torch.addr(x[0], y[0, 0], x[0, 0])",
        "torch.inner(x, x)", "torch.vdot(x[0, 0], x[1, 1])", "torch.tensordot(x, y, ([1], [2]))",
        "torch.linalg.vecdot(x, x[0], dim=1)",
        "torch.linalg.multi_dot([y[0], x[0], x[1].T, y[0, 0]])",
        "F.bilinear(x.mT[..., :2], x.mT, y, y[0, 0])", "(x * 9).long() @ (x * 9).long().mT",
        "torch._VF.einsum('bcl,cdc,bel->del', (x, y, x))",
        "torch._VF.einsum('bcl,cde,bfl->fd', (x, y, x * 0.1), path=[2, 0, 0, 1])",
        "torch.einsum('iji', y) * x.sum()",
        "F.embedding_bag(x.argmax(1), y[:, 0], mode='max')",
        "F.embedding_bag(x.argmax(1)[0], y[:, 0], torch.tensor([0, 0, 3]), padding_idx=1)",
        "F.embedding_bag(x.argmax(1), y[:, 0], mode='sum', per_sample_weights=x[:, 0])",
    ),
    *rows([(2, 4, 7, 9), (4, 3, 4, 2)],
        "F.conv2d(x[:, :3], y, y[:, 0, 0, 0], (2, 1), 1)", "F.conv_transpose2d(x, y, None, 2, 1)",
        "F.conv_transpose2d(x, y, None, (3, 1), (0, 1), (2, 0), 2, (1, 2))",
        "F.conv_transpose2d(x.repeat(1, 1, 2, 2), y, None, 2, (3, 1), (1, 0), 2)",
        "F.conv_transpose2d(x.repeat(1, 1, 2, 2), y, padding=1, dilation=2)",
        "F.max_pool2d(x, 3, 2, 1, (1, 2), True, True)", "F.avg_pool2d(x, 3, 2, divisor_override=5)",
        "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, 2, 0, x.shape[2:])",
        "F.adaptive_avg_pool2d(x, (3, 11))", "F.adaptive_max_pool2d(x, (2, 4), True)",
        "F.fractional_max_pool2d(x, 2, 4, None, True, x[:, :, 0, :2].sigmoid())",
        "F.interpolate(x, (16, 4))", "F.interpolate(x, (3, 4), mode='area')",
        "F.interpolate(x, (12, 5), mode='bilinear')", "F.interpolate(x, None, 1.5, 'bicubic')",
        "F.interpolate(x, (1, 12), mode='bilinear', align_corners=True)",
        "F.unfold(x, (2, 3), 2, 1, (1, 2))",
        "F.fold(F.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2)",
        "F.grid_sample(x, x[..., :2] * 0.4, align_corners=False)",
        "F.grid_sample(x, x[..., :2], 'nearest', 'border', True)",
        "F.grid_sample(x * 0.1, x[..., :2] * 0.4, 'bicubic', 'reflection', False)",
        "torch.affine_grid_generator(x[:, 0, :2, :3], x.shape, False)",
        "m = y[:, :2, 0, 0].T * 1; F.batch_norm(x, m[0], m[1], y[0, 0, :, 0], None, True), m",
        "m = y[:, :2, 0, 0].T * 1; F.instance_norm(x, m[0], m[1]), m",
    ),
    *rows([(2, 4, 3, 5, 4), (4, 2, 2, 2, 3)],
        "F.conv_transpose3d(x.contiguous(), y.contiguous(), stride=2, padding=1)",
        "F.max_pool3d(x, 2, 1, 1, return_indices=True)", "F.adaptive_avg_pool3d(x, (2, 3, 3))",
        "F.interpolate(x, (4, 3, 7), mode='trilinear')",
        "F.grid_sample(x, x[..., :3] * 0.5, padding_mode='reflection', align_corners=True)",
    ),
]

SMOOTHED = [
    "F.interpolate(x, (3, 12), mode='bilinear', antialias=True)",
    "F.interpolate(x, None, 0.6, 'bicubic', antialias=True)",
]

REJECTED = [
    "F.conv_transpose2d(x, x[:, :, :2, :2])",
    "F.conv_transpose2d(x, x.transpose(0, 1), None, 1, 0, 1)",
    "F.max_unpool2d(x, x.long() + 999, 2)", "F.binary_cross_entropy(x, x)",
    "F.max_pool2d(x, 2, 1, 2)",
    "F.interpolate(x, (0, 3))", "F.interpolate(x, None, 1.05)", "F.interpolate(x, None, 2.05)",
    "F.grid_sample(x, x[..., :2] * NAN, align_corners=True)", "F.fold(x[0], (4, 4), 2)",
    "F.embedding_bag(x.argmax(1)[0, 0], x[0, 0], torch.tensor([0, 99]))",
    "F.embedding_bag(x.argmax(1)[0, 0], x[0, 0], torch.tensor([1, 2]))",
    "F.cross_entropy(x, x.argmax(1) + 1)", "F.multi_margin_loss(x[0, 0], -x[0, 0].argmax(1))",
    "torch.addmm(x[0, 0].long(), x[0, 0].long(), x[0, 0].long(), beta=0.5)",
    "F.mse_loss(x, x.mT.contiguous().mT, reduction='none')", "F.group_norm(x[:, :0], 1)",
    "torch.embedding_bag(x[0, 0], x.argmax(1)[0, 0], torch.tensor([0, 2]), False, 1)",
]
# fmt: on


@pytest.mark.parametrize(("source", "shapes"), OPERATORS + rows([(2, 4, 7, 9)], *SMOOTHED))
def test_layouts(source, shapes):
    rng = random.Random(source)
    for seed, layout in enumerate(["contiguous", "channels_last", rng.choice(LAYOUTS[1:4])]):
        layouts = [layout, rng.choice(LAYOUTS)]
        dtype = FLOATS[seed // 2]
        check(source, *(sample(s, dtype, layouts[i], seed + i) for i, s in enumerate(shapes)))


@pytest.mark.parametrize(("source", "shapes"), OPERATORS)
def test_one_compile_serves_other_sizes(source, shapes):
    (batch, channels, *sizes), weight = shapes
    batches = [
        sample((batch + more, channels, *(size + 2 * more for size in sizes))) for more in (9, 1, 4)
    ]
    check_calls(source, [(x, sample(weight)) for x in batches])


@pytest.mark.parametrize("source", REJECTED)
def test_what_is_rejected_or_uncovered_acts_as_in_eager(source):
    check(source, sample((2, 3, 6, 6)), compiles=False)


@pytest.mark.parametrize(
    "source",
    [
        "F.max_pool1d(x, 3, 1, 1, return_indices=True)",
        "F.adaptive_max_pool1d(x, 3, True)",
        "F.adaptive_avg_pool1d(x, 3)",
        "F.interpolate(x, 7, mode='linear')",
        "F.conv_transpose1d(x.transpose(0, 1), x.new_ones(1, 1, 3), stride=2)",
    ],
)
def test_ties_and_special_values(source):
    check(source, torch.tensor([[[1, 3, 3, 1], [2, NAN, NAN, 5], [-INF] * 4, [INF, 0, 1, 2]]]))


@pytest.mark.parametrize("ends", [[3, 3, 9, 12], [0, 12, 12, 12]])
def test_grouped_product(ends):
    x, weights = sample((12, 8)), sample((4, 16, 8))
    check("torch._grouped_mm(x, y.mT, z)", x, weights, torch.tensor(ends, dtype=torch.int32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("source", ["x @ y", "F.linear(x, y.T.contiguous())", "x @ y[:, 1::2]"])
def test_half_weights_are_read_where_they_lie(source, dtype):
    # Every sum of these is exact in float32.
    weight = sample((203, 331)).round().to(dtype)
    for count in (1, 5, 19, 150):
        x = sample((count, 203)).round().to(dtype)
        check(source, x, weight)
    kernels = dy2st.explain(program(source, 2), x, weight).kernels
    assert not any("f32[203" in kernel or "f32[331" in kernel for kernel in kernels), kernels


def test_routing_sorts_a_part_of_what_was_sorted():
    check("x.softmax(-1).topk(2).indices.reshape(-1).sort()", sample((48, 8)))


def check_module(module, source, *args):
    """`source` calls the module as `y`."""
    check(source, args[0], module.eval(), *args[1:], mode=torch.no_grad)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False, "batch_first": True}, {"num_layers": 2, "bidirectional": True}],
    ids=str,
)
@torch.no_grad()
def test_recurrent_layer(kind, options):
    torch.manual_seed(0)
    layer = kind(5, 6, **options)
    check_module(layer, "y(x)", sample((7, 3, 5)))
    check_module(layer, "y(x, y(x)[1])", sample((1, 5)))
    check_calls("y(x)", [(sample((n, n + 1, 5)), layer) for n in (9, 2, 30)])


@torch.no_grad()
def test_a_recurrent_layer_is_no_larger_for_a_longer_sequence():
    layer = nn.LSTM(4, 4)
    sizes = []
    for length in (5, 500):
        dy2st.reset()
        sizes.append(len(str(dy2st.explain(layer, torch.ones(length, 2, 4)).graphs).split("%")))
    assert sizes[0] == sizes[1] > 1


@pytest.mark.parametrize(
    "options",
    [
        "",
        "need_weights=False",
        "key_padding_mask=z[:2], average_attn_weights=False",
        "attn_mask=z, need_weights=False",
    ],
)
@pytest.mark.parametrize("batch_first", [True, False], ids=["fused", "traced"])
def test_multihead_attention(options, batch_first):
    torch.manual_seed(0)
    layer = nn.MultiheadAttention(8, 2, batch_first=batch_first)
    nn.init.normal_(layer.in_proj_bias)
    mask = torch.ones(5, 5, dtype=torch.bool).triu(1)
    mask[1] = True  # This query sees nothing.
    x = sample((2, 5, 8) if batch_first else (5, 2, 8))
    check_module(layer, f"y(x, x, x, {options})", x, mask)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=str)
@pytest.mark.parametrize("call", ["y(x)", "y(x, z)", "y(x, None, z[:2])"])
def test_transformer_encoder(options, call):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    check_module(encoder, call, sample((2, 5, 8)), torch.ones(5, 5, dtype=torch.bool).triu(2))


@torch.no_grad()
def test_batch_norm_in_training_moves_its_statistics():
    eager = nn.BatchNorm2d(3)
    ours = copy.deepcopy(eager)
    compiled = dy2st.compile(ours, fullgraph=True)
    for seed in range(2):
        x = sample((4, 3, 5, 5), seed=seed) + 3
        torch.testing.assert_close(compiled(x), eager(x))
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())
    assert [b._version for b in ours.buffers()] == [b._version for b in eager.buffers()]
