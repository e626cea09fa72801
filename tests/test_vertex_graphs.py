"""The graphs of dy2st.vertex: their operations, and their checks of what they are given."""

import numpy as np
import pytest
import torch
from support import assert_matches_eager

import dy2st
from dy2st import vertex

# The subgraphs' nodes are interleaved, and the last subgraph has none.
SRC, DST, NODE_GRAPH = [0, 2, 1, 2, 3, 0], [2, 0, 3, 2, 1, 2], [0, 1, 0, 1, 2]
MEMBERS = {"nodes": [[0, 2], [1, 3], [4], []], "edges": [[0, 1, 3, 5], [2, 4], [], []]}


def batch():
    return vertex.BatchedGraph(SRC, DST, 5, NODE_GRAPH, graph_mask=[1, 0, 1, 0])


def test_fields_and_degrees():
    src = np.array(SRC, dtype=np.int32)
    g = vertex.Graph(src, DST, 5)
    src[:] = 9
    g.dst_idx.fill_(9)
    assert (g.src_idx.tolist(), g.dst_idx.tolist(), g.n_nodes, g.n_edges) == (SRC, DST, 5, 6)
    assert g.in_degree().tolist() == [[1], [1], [3], [1], [0]]
    assert g.out_degree().tolist() == [[2], [1], [2], [1], [0]]
    pairs = list(zip(SRC, DST, strict=True))
    assert g.adj_to_dense().tolist() == [[pairs.count((s, d)) for d in range(5)] for s in range(5)]
    assert vertex.Graph.from_edge_index([SRC, DST]).n_nodes == 4
    assert vertex.Graph(np.array(SRC)[::-1], DST, 5).src_idx.tolist() == SRC[::-1]
    assert g.src_idx.dtype == batch().node_graph.dtype == torch.int64


@pytest.mark.parametrize("what", ["nodes", "edges"])
def test_readouts(what):
    def readouts(x, y):
        names = ("sum", "max", "avg", "softmax", "broadcast")
        return [getattr(g, f"{name}_{what}")(y if name == "broadcast" else x) for name in names]

    g, members = batch(), MEMBERS[what]
    x, y = 1000 * torch.randn(sum(map(len, members)), 3), torch.randn(4, 3)
    sums, maxima, means, softmax, broadcast = readouts(x, y)
    masks = getattr(g, f"{what[:-1]}_mask")()
    for number, rows in enumerate(members):
        own = x[rows] if rows else torch.zeros(1, 3)
        got = sums[number], maxima[number], means[number], softmax[rows]
        torch.testing.assert_close(got, (own.sum(0), own.amax(0), own.mean(0), x[rows].softmax(0)))
        assert (broadcast[rows] == y[number]).all() and (masks[rows] == g.graph_mask[number]).all()
    assert getattr(g, f"num_of_{what}")().tolist() == [[len(rows)] for rows in members]
    assert_matches_eager(readouts, (x, y))


def test_topk():
    x = torch.tensor([[1.0, 9], [5, 2], [3, 4], [4, 8], [2, 0]])
    g = vertex.Graph(SRC, DST, 5)
    values, places = g.topk_nodes(x, 2)
    assert (values.tolist(), places.tolist()) == ([[5, 9], [4, 8]], [[1, 0], [3, 3]])
    values, places = g.topk_nodes(x, 2, sortby=-1)
    assert (values.tolist(), places.tolist()) == ([[1, 9], [4, 8]], [0, 3])
    assert g.topk_edges(torch.arange(6), 1)[1].tolist() == [5]
    values, places = batch().topk_nodes(x, 2, sortby=0)
    assert places.tolist() == [[2, 0], [1, 3], [4, -1], [-1, -1]]
    assert values[2].tolist() == [[2, 0], [0, 0]]
    assert batch().topk_nodes(x, 1)[0][:, 0].tolist() == [[3, 9], [5, 8], [2, 0], [0, 0]]


def test_joining_and_splitting_graphs():
    g = vertex.BatchedGraph.from_graphs([vertex.Graph([0], [1], 2), vertex.Graph([2], [0], 3)])
    assert (g.src_idx.tolist(), g.dst_idx.tolist(), g.n_graphs) == ([0, 4], [1, 2], 2)
    assert (g.node_graph.tolist(), g.edge_graph.tolist()) == ([0, 0, 1, 1, 1], [0, 1])
    graphs = vertex.HeterGraph.from_edge_types(SRC, DST, 5, [1, 0, 1, 0, 0, 0], 3)
    assert [graphs.get_homo_graph(t).src_idx.tolist() for t in (1, 2)] == [[0, 1], []]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: vertex.Graph([0, 3], [0, 1], 3), IndexError, r"src\[1\] is 3"),
        (lambda: vertex.Graph([0], [-1], 3), IndexError, r"dst\[0\] is -1"),
        (lambda: vertex.Graph([0], [0], 0), IndexError, "for 0 nodes"),
        (lambda: vertex.Graph([0, 1], [0], 3), ValueError, "dst must have a row for each of the 2"),
        (lambda: vertex.Graph([0.0], [0], 3), TypeError, "src must hold integers"),
        (lambda: vertex.Graph([0], [True], 3), TypeError, "dst must hold integers"),
        (lambda: vertex.Graph("ab", [0], 3), TypeError, "src must be a vector of integers"),
        (lambda: vertex.Graph([[0]], [0], 3), ValueError, "src must be a vector"),
        (lambda: vertex.Graph([], [], -1), ValueError, "n_nodes must not be negative"),
        (lambda: vertex.Graph([], [], 2.0), TypeError, "n_nodes must be an int"),
        (lambda: vertex.Graph.from_edge_index([[0, 1]]), ValueError, "edge_index must have shape"),
        (lambda: vertex.BatchedGraph([0], [1], 2, [0]), ValueError, "node_graph must have a row"),
        (lambda: vertex.BatchedGraph([0], [1], 2, [0, 1]), ValueError, "edge 0 ends in subgraph 1"),
        (lambda: vertex.BatchedGraph([], [], 1, [1], n_graphs=1), IndexError, r"node_graph\[0\]"),
        (lambda: vertex.HeterGraph([None]), TypeError, r"graphs\[0\] must be a Graph"),
        (lambda: vertex.HeterGraph({}).get_homo_graph("a"), KeyError, "no edge type 'a'"),
        (lambda: batch().broadcast_nodes(torch.ones(5)), ValueError, "each of the 4 subgraphs"),
        (lambda: batch().topk_nodes(torch.ones(5, 2), 1, 2), IndexError, "sortby is 2"),
        (lambda: vertex.Graph([], [], 2).topk_nodes(torch.ones(2), 3), ValueError, "k is 3"),
        (lambda: vertex.set_display_config(5, True), ValueError, "screen_width"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


class Weighted(vertex.Layer):
    def forward(self, x, w, g: vertex.Graph):
        g.set_src_attr({"x": x})
        g.set_edge_attr({"w": w})
        return [g.sum([u.x * e.w for u, e in v.inedges]) for v in g.dst_vertex]


def test_a_bad_attribute_is_named_also_by_compiled_code():
    fast, g = dy2st.compile(Weighted(), dynamic=True), batch()
    x, w = torch.ones(5, 2), torch.ones(6)
    assert dy2st.explain(fast, x, w, g).kernels
    for layer in (Weighted(), fast):
        with pytest.raises(ValueError, match="attribute x must have a row for each of the 5 nodes"):
            layer(x[:4], w, g)
        with pytest.raises(ValueError, match="attribute w must have a row for each of the 6 edges"):
            layer(x, w[:5], g)
        with pytest.raises(TypeError, match="attribute w must be a tensor, not list"):
            layer(x, [1.0] * 6, g)
