"""The example layers against PyTorch Geometric's, and its own layers under enable()."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_eager

import dy2st
from bench import graphs
from bench.graphs import pyg
from examples import graph_layers


def random_edges():
    """With loops, duplicates and nodes that have no edges."""
    torch.manual_seed(0)
    ends = (torch.rand(2, 700) ** 2 * 20).long() + 25 * torch.randint(2, (700,))
    return graphs.Edges(ends, 50, torch.randint(graphs.TYPES, (700,)), torch.arange(50) // 25)


def outcome(layer, *args):
    """The result, and the gradient of the features."""
    x = torch.arange(50 * 16, dtype=torch.float64).sin().view(50, 16).requires_grad_()
    layer.zero_grad()
    out = layer(x, *args)
    out.square().sum().backward()
    return out, x.grad


@pytest.mark.parametrize("name", graphs.LAYERS)
def test_an_example_equals_pygs_layer(name):
    edges = random_edges()
    ours, theirs, pairs = graphs.layer_pair(name, 16)
    want = outcome(theirs.double(), *graphs.their_graph(name, edges))
    runs = dy2st.stats().runs
    for layer in (ours.double(), dy2st.compile(ours, fullgraph=True)):
        torch.testing.assert_close(outcome(layer, graphs.our_graph(name, edges)), want)
        for gradients in pairs(lambda parameter: parameter.grad):
            torch.testing.assert_close(*gradients)
    assert dy2st.stats().runs > runs


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCNConv(16, 16),
        lambda: pyg.GATConv(16, 4, heads=4),
        lambda: pyg.SAGEConv(16, 16),
        lambda: pyg.SAGEConv(16, 16, aggr="max"),
        lambda: pyg.GINConv(torch.nn.Linear(16, 16)),
    ],
)
def test_pygs_own_layer_under_enable(make):
    layer, index = make().double(), random_edges().index

    def run():
        return outcome(layer, index), [p.grad for p in layer.parameters()]

    want = run()
    with dy2st.enable(threshold=1):
        got, runs, _ = dy2st._core.observe(run)
    torch.testing.assert_close(got, want)
    assert any("segment-" in kernel for _, kernels in runs for kernel in kernels)


def test_a_bad_index_in_ordinary_code_raises_as_in_eager():
    def propagate(x, src, dst):
        return torch.zeros_like(x).index_add_(0, dst, x[src])

    x, (src, dst) = torch.arange(800.0).view(50, 16), random_edges().index
    bad = src.index_fill(0, torch.tensor([5]), 50)
    assert_matches_eager(propagate, (x, src, dst), (x, bad, dst), (x, src, bad))


def test_gcn_learns_the_karate_club_as_pygs_does():
    torch.manual_seed(0)
    g, clubs = graph_layers.karate_club()
    leaders = torch.tensor([0, 33])

    def train(first, second, graph, wrap):
        optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            logits = second(first(x, graph).relu(), graph)[:, :2]
            F.cross_entropy(logits[leaders], clubs[leaders]).backward()
            optimizer.step()
            return logits.detach()

        return torch.stack([step(torch.eye(34)) for _ in range(40)])

    ours, theirs, _ = zip(*(graphs.layer_pair("gcn", 34) for _ in range(2)), strict=True)
    runs = dy2st.stats().runs
    got = train(*ours, g, dy2st.compile(fullgraph=True))
    assert dy2st.stats().runs >= runs + 40
    want = train(*theirs, torch.stack([g.src_idx, g.dst_idx]), lambda step: step)
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)
    assert (got[-1].argmax(1) == clubs).sum() >= 32
