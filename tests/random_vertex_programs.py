"""Random vertex programs on random graphs, against a plain Python loop over the vertices.

./dev python tests/random_vertex_programs.py FIRST COUNT    tries other seeds than the tests do
"""

import linecache
import random
import re
import sys
from types import SimpleNamespace

import torch
import torch.nn.functional as F

import dy2st
from dy2st import vertex

SHAPES = {"s": (), "h": (4,), "m": (2, 4)}
HEAD = """
def forward(self, g: vertex.Graph, src, dst, edge, shared):
    g.set_src_attr({"s": src[0], "h": src[1], "m": src[2]})
    g.set_dst_attr({"s": dst[0], "h": dst[1], "m": dst[2]})
    g.set_edge_attr({"s": edge[0], "h": edge[1], "m": edge[2]})
    g.set_graph_attr({"s": shared[0], "h": shared[1], "m": shared[2]})
    for v in g.dst_vertex:
"""
# For each shape, ways to make it of others. What is in «» is only for the loop.
FORMS = {
    "s": [
        *("{h}.sum()", "{h}[1]", "{m}[1, -1]", "torch.mean({m})", "({h} @ {h})", "{h}.max()"),
        *("torch.logsumexp({h}, dim=0)", "({s} * {h}.shape[0])", "{h}.max(0).values"),
    ],
    "h": [
        *("{m}[0]", "{m}.sum(0)", "({s} * {h})", "F.softmax({h}, dim=0)", "{m}.mean(dim=-2)"),
        *("torch.cat([{h}[:1], {h}[1:]])", "({h} * g.dot({h}, {h}))", "self.linear({h})"),
        *("{m}.flatten()[2:6]", "F.normalize({h} + 5, dim=-1)", "({h} + {s})"),
    ],
    "m": [
        *("torch.stack([{h}, {h}])", "({m} * {h})", "({s} - {m})", "({h}[:2, None] * {h})"),
        *("{m}.T.reshape(2, -1)", "{m}.cumsum(1)", "torch.maximum({m}, other={h} + 0.1)"),
    ],
}
FOR_ANY = [
    *("({x} + {x})", "({x} * {x})", "(-{x})", "torch.tanh({x})", "{x}.sin()", "abs({x} + 0.1)"),
    *("({x} / (2 + {x} ** 2))", "({x} if {test} else {x})", "torch.where({x} > 0.2, {x}, 0.5)"),
    *("F.leaky_relu({x} + 0.1, negative_slope=0.3)", "({x} * ({x} < 0.3))"),
]
TESTS = ["{s} > 0.1", "not {s} < 0.2", "-0.5 < {s} < 0.6", "({s} > 0.3 or {h}[0] < 0.1)"]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.locals = {kind: [] for kind in SHAPES}

    def fill(self, form, kind, names, depth):
        def part(match):
            if match[1] == "test":
                return self.fill(self.rng.choice(TESTS), kind, names, depth)
            return self.value(kind if match[1] == "x" else match[1], names, depth - 1)

        return re.sub(r"{(\w+)}", part, form)

    def value(self, kind, names, depth):
        """`names` are the vertices and edges in scope, or a kind and a variable of it."""
        if depth > 0 and self.rng.random() < (0.5 if names == ["v"] else 0.1):
            how = self.rng.choice(["sum", "sum", "avg", "max", "min"])
            return f"g.{how}({self.edge_list(kind, depth - 1)}«, {SHAPES[kind]}»)"
        if depth > 0 and self.rng.random() < 0.8:
            return self.fill(self.rng.choice(FORMS[kind] + FOR_ANY), kind, names, depth)
        own = [
            f"{n}.{kind}" if isinstance(n, str) else n[1]
            for n in names
            if n[0] == kind or isinstance(n, str)
        ]
        return self.rng.choice([*own, *own, *own[-1:], f"g.{kind}", *self.locals[kind]])

    def edge_list(self, kind, depth, may_filter=True):
        choice = self.rng.random()
        if depth > 0 and choice < 0.2:
            first = self.edge_list(self.rng.choice(["s", kind]), depth - 1, False)
            return f"«Items»({first}) * {self.edge_list(kind, depth - 1, False)}"
        if depth > 0 and choice < 0.4:
            other = self.rng.choice(list(SHAPES))
            head, names = f"x in {self.edge_list(other, depth - 1, may_filter)}", [(other, "x")]
        else:
            head, names = self.rng.choice(
                [("u in v.innbs", ["u"]), ("u, e in v.inedges", ["e", "u"])]
            )
        names = ["v", *names]
        if may_filter and self.rng.random() < 0.3:
            head += f" if {self.fill('{test}', kind, names, 1)}"
        return f"[{self.value(kind, names, depth)} for {head}]"

    def program(self):
        lines = []
        for number in range(self.rng.randint(1, 3)):
            kind = self.rng.choice(list(SHAPES))
            name = self.rng.choice([f"t{number}", f"v.t{number}", f"v.{kind}"])
            operator = self.rng.choice(["=", "+="]) if name == f"v.{kind}" else "="
            lines.append(f"{name} {operator} {self.value(kind, ['v'], 3)}")
            self.locals[kind].append(name)
        # The loop's `+=` would change its caller's tensor.
        lines = [re.sub(r"^(\S+) \+= (.*)", r"\1 ‹+›= «\1 + »\2", line) for line in lines]
        lines.append(f"v.out = {name} + g.sum({self.edge_list(kind, 2)}«, {SHAPES[kind]}»)")
        body = "".join(f"        {line}\n" for line in lines)
        return f"{HEAD}{body}    return [v.out for v in g.dst_vertex]\n"


class Items(list):
    def __mul__(self, other):
        return Items(a * b for a, b in zip(self, other, strict=True))


class LoopGraph:
    """Each vertex and each edge is an object, and each list is a list."""

    def __init__(self, src, dst, n_nodes):
        self.src_vertex = [SimpleNamespace() for _ in range(n_nodes)]
        self.dst_vertex = [SimpleNamespace(innbs=[], inedges=[]) for _ in range(n_nodes)]
        self.edges = [SimpleNamespace() for _ in src]
        for s, d, e in zip(src, dst, self.edges, strict=True):
            self.dst_vertex[d].innbs.append(self.src_vertex[s])
            self.dst_vertex[d].inedges.append((self.src_vertex[s], e))
        self.set_src_attr = self.setter(self.src_vertex)
        self.set_dst_attr = self.setter(self.dst_vertex)
        self.set_edge_attr = self.setter(self.edges)
        self.set_graph_attr = vars(self).update
        self.sum, self.avg = self.reducer(torch.sum), self.reducer(torch.mean)
        self.max, self.min = self.reducer(torch.amax), self.reducer(torch.amin)
        self.dot = lambda a, b: (a * b).sum(-1, keepdim=True)

    @staticmethod
    def setter(owners):
        def set_attributes(tensors):
            for number, owner in enumerate(owners):
                vars(owner).update({name: rows[number] for name, rows in tensors.items()})

        return set_attributes

    @staticmethod
    def reducer(function):
        zeros = torch.zeros((), dtype=torch.float64).expand
        return lambda items, shape: function(torch.stack(items), 0) if items else zeros(shape)


def defined(text, name):
    """As a notebook defines a function: its source is only in linecache."""
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    scope = {"torch": torch, "F": F, "vertex": vertex, "Items": Items}
    exec(compile(text, name, "exec"), scope)
    return scope["forward"]


def check(seed, fullgraph=True):
    writer = Writer(seed)
    rng, text = writer.rng, writer.program()
    n_nodes, n_edges = rng.choice([1, 5, 7]), rng.choice([1, 9, 14, 14])
    src, dst = ([rng.randrange(n_nodes) for _ in range(n_edges)] for _ in range(2))
    torch.manual_seed(seed)
    groups = [
        [
            torch.randn(rows + shape, dtype=torch.float64).requires_grad_()
            for shape in SHAPES.values()
        ]
        for rows in [(n_nodes,), (n_nodes,), (n_edges,), ()]
    ]
    linear = torch.nn.Linear(4, 4, dtype=torch.float64)
    leaves = [*(x for group in groups for x in group), *linear.parameters()]

    def observe(out):
        weights = torch.arange(out.numel(), dtype=out.dtype).cos().view(out.shape)
        loss = (out * weights).sum() + 0 * leaves[0].sum()
        return out, torch.autograd.grad(loss, leaves, materialize_grads=True)

    program = re.sub("«.*?»|[‹›]", "", text)
    forward = defined(program, f"<program {seed}>")
    layer = type("Random", (vertex.Layer,), {"forward": forward})()
    layer.linear = linear
    loop = defined(re.sub("‹.*?›|[«»]", "", text), f"<loop {seed}>")
    want = observe(torch.stack(loop(layer, LoopGraph(src, dst, n_nodes), *groups)))
    graph, runs = vertex.Graph(src, dst, n_nodes), dy2st.stats().runs
    for run in (layer, dy2st.compile(layer, fullgraph=fullgraph, dynamic=seed % 2 == 0)):
        torch.testing.assert_close(observe(run(graph, *groups)), want, msg=lambda m: m + program)
    assert dy2st.stats().runs > runs


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error}")
