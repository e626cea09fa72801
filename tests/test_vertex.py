"""The language of vertex programs: its meaning, what it refuses, and what it shows."""

import copy
import linecache
import pickle
import re
import runpy
import textwrap
import traceback
from pathlib import Path

import pytest
import random_vertex_programs
import torch
import torch.nn.functional as F
from random_vertex_programs import defined
from support import assert_matches_eager

import dy2st
from dy2st import vertex

SRC, DST = [0, 2, 2, 3, 4, 5, 5, 6, 8, 8, 8], [1, 0, 1, 5, 3, 4, 6, 4, 8, 8, 8]
X = torch.tensor([1.0, 2, 1, 2, 0, 1, 2, 3, 1]).unsqueeze(1)


class Aggregates(vertex.Layer):
    def forward(self, x, g: vertex.Graph):
        g.set_vertex_attr({"x": x})
        for v in g.dst_vertex:
            xs = [u.x for u in v.innbs]
            v.all = torch.cat([g.sum(xs), g.max(xs), g.min(xs), g.avg(xs), g.in_degree()])
        return [v.all for v in g.dst_vertex]


class Attention(vertex.Layer):
    def forward(self, h, left, right, g: vertex.Graph):
        g.set_vertex_attr({"h": h, "left": left, "right": right})
        for v in g.dst_vertex:
            scores = [torch.exp(F.leaky_relu(u.left + v.right)) for u in v.innbs]
            weights = [s / g.sum(scores) for s in scores]
            v.out = g.sum(weights * [u.h for u in v.innbs])
        return [v.out for v in g.dst_vertex]


def random_graph(n_nodes, n_edges):
    return vertex.Graph(*torch.randint(n_nodes, (2, n_edges)), n_nodes)


def layer_with(body, parameters="x, g: vertex.Graph"):
    text = f"def forward(self, {parameters}):\n    g.set_vertex_attr({{'x': x}})\n"
    text += textwrap.indent(body, "    ") + "\n"
    return type("Made", (vertex.Layer,), {"forward": defined(text, f"<{hash(text)}>")})()


def with_gradients(layer, *args):
    out = layer(*args)
    leaves = [x for x in args if isinstance(x, torch.Tensor)]
    weights = torch.arange(out.numel()).cos().view(out.shape)
    return out, torch.autograd.grad((out * weights).sum(), leaves)


def test_check_values():
    want = [
        [1, 2, 0, 0, 3, 2, 1, 0, 3],
        [1, 1, 0, 0, 2, 2, 1, 0, 1],
        [1, 1, 0, 0, 1, 2, 1, 0, 1],
        [1, 1, 0, 0, 1.5, 2, 1, 0, 1],
        [1, 2, 0, 1, 2, 1, 1, 0, 3],
    ]
    g = vertex.Graph(SRC, DST, 9)
    assert Aggregates()(X, g).T.tolist() == want
    report = dy2st.explain(dy2st.compile(Aggregates(), fullgraph=True), X, g)
    assert report.result.T.tolist() == want
    assert any("segment-max" in kernel for kernel in report.kernels)


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    random_vertex_programs.check(seed)


def test_new_graphs_need_no_new_compile():
    """Once the second has shown that sizes change."""
    fast = dy2st.compile(Attention(), fullgraph=True)
    counts = []
    for n_nodes, n_edges in [(30, 200), (7, 2), (500, 9000), (2, 5000), (40, 40)]:
        features = [torch.randn(n_nodes, n, dtype=torch.float64) for n in (20, 1, 1)]
        args = *(x.requires_grad_() for x in features), random_graph(n_nodes, n_edges)
        runs = dy2st.stats().runs
        torch.testing.assert_close(with_gradients(fast, *args), with_gradients(Attention(), *args))
        assert dy2st.stats().runs > runs
        counts.append(dy2st.stats().compiles)
    assert len(set(counts[1:])) == 1


def test_the_bits_do_not_depend_on_the_threads():
    ends = (torch.rand(2, 30_000) ** 8 * 300).long()
    args = [torch.randn(300, n, requires_grad=True) for n in (20, 1, 1)]
    args.append(vertex.Graph(*ends, 300))
    fast, threads, results = dy2st.compile(Attention(), fullgraph=True), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(with_gradients(fast, *args))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(results[0], with_gradients(Attention(), *args), rtol=1e-3, atol=1e-3)


def test_backward_keeps_no_features_for_each_edge():
    args = [torch.randn(50, n, requires_grad=True) for n in (16, 1, 1)]
    out = dy2st.compile(Attention(), fullgraph=True)(*args, random_graph(50, 1000))
    assert max(x.numel() for x in out.grad_fn.saved_tensors) <= 1000


@pytest.mark.parametrize(("n_nodes", "n_edges"), [(0, 0), (3, 0), (1, 1), (1, 4)])
@pytest.mark.parametrize("layer", [Aggregates(), Attention()])
def test_tiny_graphs(layer, n_nodes, n_edges):
    g = vertex.Graph([0] * n_edges, [0] * n_edges, n_nodes)
    xs = [torch.ones(n_nodes, 1, requires_grad=True)] * (1 if type(layer) is Aggregates else 3)
    want = with_gradients(layer, *xs, g)
    assert len(want[0]) == n_nodes and want[0].any() == (n_edges > 0)
    torch.testing.assert_close(with_gradients(dy2st.compile(layer), *xs, g), want)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32, torch.bool])
def test_other_dtypes(dtype):
    layer, g = Aggregates(), vertex.Graph(SRC, DST, 9)
    assert_matches_eager(lambda x: layer(x, g), [(X - 1).to(dtype)])


def test_nan_infinities_and_signed_zeros():
    x = X.clone()
    x[[2, 5, 6], 0] = torch.tensor([torch.nan, -torch.inf, torch.inf])
    layer, g = Aggregates(), vertex.Graph(SRC, DST, 9)
    assert_matches_eager(lambda x: layer(x, g), [x], [X * -0.0], [(X - 1.5) * 0], [(1.5 - X) * 0])


@pytest.mark.parametrize(
    "expression",
    [
        "v.x.type_as(torch.ones(2, 2, 2, dtype=torch.float64))",
        "v.x.sum().to(v.x)",
        "torch.outer(v.x, v.x).trace()",
        "v.x[v.x.argmax()]",
        "v.x.sort(descending=True).values",
        "torch.arange(5.0)[(v.x > 0).sum()]",
        "torch.nn.Softmax(0)(v.x)",
        "v.x @ v.x.expand(3, 3).tril()",
        "v.x.expand(3, 3).tril() @ v.x",
        "v.x.expand(3, 3).tril()[divmod(7, 3)]",
    ],
)
def test_an_expression_is_of_one_vertex(expression):
    x = torch.randn(3, 3)
    layer = layer_with(f"return [{expression} for v in g.dst_vertex]")
    of_rows = eval(f"lambda v: {expression.replace('v.x', 'v')}")
    want = torch.stack([of_rows(row) for row in x])
    torch.testing.assert_close(layer(x, vertex.Graph([], [], 3)), want)


@pytest.mark.parametrize(
    ("items", "of_one"),
    [
        ("[u.x.log() for u in v.innbs if u.x > 0]", torch.log),
        ("[(u.x - 1).abs().sqrt() * u.x for u in v.innbs if u.x > 1]", None),
        ("torch.log([u.x for u in v.innbs if u.x > 0])", torch.log),
        ("1 / [u.x for u in v.innbs if u.x > 0]", torch.reciprocal),
        ("[u.x.log() if u.x > 0 else 0 * u.x for u in v.innbs]", torch.log),
        ("[u.x for u in v.innbs if u.x > 0 and 2 // u.x.long() > 0]", torch.clone),
    ],
)
def test_what_a_test_leaves_out_does_no_harm(items, of_one):
    def expected(x, g):
        rows = x[SRC]
        kept = (rows > (0 if of_one else 1)).flatten()
        values = of_one(rows[kept]) if of_one else (rows[kept] - 1).sqrt() * rows[kept]
        return torch.zeros_like(x).index_add(0, torch.tensor(DST)[kept], values)

    layer = layer_with(f"return [g.sum({items}) for v in g.dst_vertex]")
    args = X.clone().requires_grad_(), vertex.Graph(SRC, DST, 9)
    for run in (layer, dy2st.compile(layer, fullgraph=True)):
        torch.testing.assert_close(with_gradients(run, *args), with_gradients(expected, *args))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("v.y = v.z", "'z' is not a declared destination attribute"),
        ("v.y = g.sum([e.x for u, e in v.inedges])", "'x' is not a declared edge attribute"),
        ("v.y = g.sum(v.x)", "not a destination value"),
        ("v.y = g.median([u.x for u in v.innbs])", "no method or declared attribute 'median'"),
        ("v.y = g.sum_nodes(v.x)", "Annotate it as a BatchedGraph"),
        ("v.y = sum([u.x for u in v.innbs])", "the builtin sum is not translated. Use g.sum"),
        ("v.y = len(v.innbs)", "g.in_degree() counts them"),
        ("v.y = [u.x for u in v.innbs][0]", "cannot be picked by number"),
        ("v.y = g.sum([g.sum([u.x * w.x for w in v.innbs]) for u in v.innbs])", "be paired"),
        ("x = x + v.x", "would pass from one vertex to the next"),
        ("if v.x > 0: pass", "cannot be in an if statement"),
        ("for u in v.innbs: pass", "cannot go over neighbours"),
        ("break", "cannot be left"),
        ("return v.x", "cannot hold a return statement"),
        ("for i in (0, 1): a, b = [u.x for u in v.innbs if u.x > i], (a if i else 0)", "'a'"),
        ("y = [u.x for u in v.innbs if u.x > 0] if v.x > 0 else [u.x for u in v.innbs]", "filters"),
    ],
)
def test_what_is_refused(line, cause):
    with pytest.raises(vertex.TranslationError) as raised:
        layer_with(f"for v in g.dst_vertex:\n    {line}")
    message = str(raised.value)
    assert cause in message and message.endswith(f"line 4, in forward\n    {line}")


def test_a_break_keeps_what_a_name_ranges_over():
    body = """
        for v in g.dst_vertex:
            y = v.x
            for i in range(2):
                y = [u.x for u in v.innbs]
                if i == 0:
                    break
                y = v.x
            v.out = y + v.x
        """
    with pytest.raises(vertex.TranslationError, match="depending on the path"):
        layer_with(textwrap.dedent(body))


def test_a_method_needs_a_graph_and_a_source():
    with pytest.raises(vertex.TranslationError, match="no parameter is annotated"):
        layer_with("pass", "x, g")
    forward = defined("def forward(self, g: vertex.Graph): pass\n", "<gone>")
    del linecache.cache["<gone>"]
    with pytest.raises(vertex.TranslationError, match="there is no source"):
        type("Made", (vertex.Layer,), {"forward": forward})()


@pytest.mark.parametrize("wrap", [lambda layer: layer, dy2st.compile])
def test_a_traceback_has_the_users_line(wrap):
    x, g = torch.ones(9, 2), vertex.Graph(SRC, DST, 9)
    with pytest.raises(RuntimeError, match="must match") as raised:
        wrap(Attention())(x, x, torch.ones(9, 3), g)
    frames = [f for f in traceback.extract_tb(raised.tb) if f.name == "forward"]
    assert frames[-1].filename == __file__ and frames[-1].line.startswith("scores = [torch.exp(")


class Plain:
    def total(self, x, g: vertex.Graph):
        g.set_src_attr({"x": x})
        return [g.sum([u.x for u in v.innbs]) for v in g.dst_vertex]


def test_translate_changes_one_object_and_writes_only_if_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    one, g = Plain(), vertex.Graph(SRC, DST, 9)
    vertex.translate(one, "total")
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out
    with pytest.raises(vertex.TranslationError, match="only in a translated method"):
        Plain().total(X, g)

    vertex.translate(Plain(), "total", tmp_path)
    scope = {"vertex": vertex}
    exec((tmp_path / "Plain_total.py").read_text(), scope)
    want = [1, 2, 0, 0, 3, 2, 1, 0, 3]
    assert one.total(X, g).flatten().tolist() == want
    assert scope["total"](None, X, g).flatten().tolist() == want


def test_the_display(capsys):
    vertex.set_display_config(140, True)
    try:
        vertex.translate(Plain(), "total")
    finally:
        vertex.set_display_config(160, False)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 140
    assert [[side.strip() for side in line.split(" | ")] for line in lines[3:]] == [
        ['g.set_src_attr({"x": x})', "src_x = g.node_rows('attribute x', x)"],
        [
            "return [g.sum([u.x for u in v.innbs]) for v in g.dst_vertex]",
            "return g.sum(g.at_src(src_x))",
        ],
    ]


def test_the_guides_program(tmp_path, capsys):
    guide = (Path(__file__).parent.parent / "docs" / "vertex.md").read_text()
    program, display = re.findall(r"```\w*\n(.*?)```", guide, re.DOTALL)
    (tmp_path / "guide.py").write_text(program)
    runs = dy2st.stats().runs
    vertex.set_display_config(110, True)
    try:
        runpy.run_path(str(tmp_path / "guide.py"))
    finally:
        vertex.set_display_config(160, False)
    assert capsys.readouterr().out == f"{display}[0, 0, 0, 1, 1, 1]\n"
    assert dy2st.stats().runs >= runs + 50


def test_layers_and_graphs_can_be_copied():
    pair = Aggregates(), vertex.Graph(SRC, DST, 9)
    for layer, g in (copy.deepcopy(pair), pickle.loads(pickle.dumps(pair))):
        assert layer(X, g).equal(pair[0](X, pair[1]))
