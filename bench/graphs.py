"""The layers of examples/graph_layers.py, against PyTorch Geometric's with the same weights.

python -m bench.graphs                    the time of a forward pass and of a training step
python -m bench.graphs --memory           their peak memory, each in a process of its own
python -m bench.graphs --unmodified       PyG's own layers, with and without dy2st.enable()
"""

import argparse
import copy
import ctypes
import functools
import itertools
import multiprocessing
import re
import statistics
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
from torch import nn

import dy2st
from dy2st import vertex
from examples import graph_layers

# PyG 2.8 scripts two classes of its pooling layers on import, and torch 2.16 cannot.
with mock.patch.object(torch.jit, "script", lambda target: target, create=True):
    import torch_geometric.nn as pyg
    from torch_geometric.utils import to_torch_csr_tensor

FEATURES, HEADS, TYPES, DEGREE, SUBGRAPHS = 64, 4, 4, 16, 4
LAYERS = ("gcn", "gat", "sage", "gin", "rgcn")
SHAPES = ("uniform", "power-law")
MODES = ("forward", "training")
PEERS = ("csr", "compiled")  # Besides eager PyG on an edge list.
M_MMAP_THRESHOLD = -3  # From glibc's malloc.h.


@dataclass
class Edges:
    """Distinct edges, sorted by destination, which PyG is faster with."""

    index: torch.Tensor
    n_nodes: int
    types: torch.Tensor
    batch: torch.Tensor


@functools.cache
def random_edges(shape, count, subgraphs=1):
    """In a power-law graph, the node of rank r is at either end with probability r ** -0.75."""
    generator = torch.Generator().manual_seed(0)
    size = count // DEGREE // subgraphs
    n_nodes, keys = size * subgraphs, torch.empty(0, dtype=torch.int64)
    names = torch.randperm(size, generator=generator)
    while len(keys) < count:
        ends = torch.rand(2, count - len(keys), generator=generator, dtype=torch.float64)
        ends = names[((ends if shape == "uniform" else ends**4) * size).long()]
        ends += torch.randint(subgraphs, ends.shape[1:], generator=generator) * size
        keys = torch.cat([keys, ends[1] * n_nodes + ends[0]]).unique()
    types = torch.randint(TYPES, (count,), generator=generator)
    index = torch.stack([keys % n_nodes, keys // n_nodes])
    return Edges(index, n_nodes, types, torch.arange(n_nodes) // size)


class Readout(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edges, batch, size):
        return pyg.global_add_pool(self.conv(x, edges), batch, size)


def layer_pair(name, features=FEATURES):
    """Ours and PyG's, and their parameters in matching order, with the same values."""
    if name == "gcn":
        ours = graph_layers.GCN(features, features)
        theirs = pyg.GCNConv(features, features, add_self_loops=False, cached=True)
        names = {"linear.weight": "lin.weight", "bias": "bias"}
    elif name == "gat":
        ours = graph_layers.GAT(features, features // HEADS, HEADS)
        theirs = pyg.GATConv(features, features // HEADS, HEADS, add_self_loops=False)
        names = {"linear.weight": "lin.weight", "left": "att_src", "right": "att_dst"}
        names["bias"] = "bias"
    elif name == "sage":
        ours, theirs = graph_layers.GraphSAGE(features, features), pyg.SAGEConv(features, features)
        names = {f"of_neighbours.{part}": f"lin_l.{part}" for part in ("weight", "bias")}
        names["of_itself.weight"] = "lin_r.weight"
    elif name == "gin":
        ours = graph_layers.GIN(features, features)
        theirs = Readout(pyg.GINConv(graph_layers.GIN(features, features).mlp, train_eps=True))
        names = {own: f"conv.{own.replace('mlp', 'nn')}" for own, _ in ours.named_parameters()}
    else:
        ours = graph_layers.Relational(features, features, TYPES)
        theirs = pyg.RGCNConv(features, features, TYPES)
        names = {"weights": "weight", "of_itself.weight": "root", "of_itself.bias": "bias"}

    def pairs(take):
        """Each of our parameters, or its gradient, beside a like view of PyG's."""
        for own, other in names.items():
            a, b = take(ours.get_parameter(own)), take(theirs.get_parameter(other))
            yield a, b.T if other == "root" else b.view_as(a)

    for a, b in pairs(torch.detach):
        b.copy_(a.add_(torch.randn_like(a), alpha=0.01))
    return ours, theirs, pairs


def our_graph(name, edges):
    if name == "gin":
        return vertex.BatchedGraph(*edges.index, edges.n_nodes, edges.batch)
    if name == "rgcn":
        return vertex.HeterGraph.from_edge_types(*edges.index, edges.n_nodes, edges.types, TYPES)
    return vertex.Graph(*edges.index, edges.n_nodes)


def their_graph(name, edges, is_sparse=False):
    """PyG's arguments after x. The sparse form is the transposed adjacency matrix, in CSR."""
    graph = edges.index
    if is_sparse:
        graph = to_torch_csr_tensor(graph.flip(0), size=edges.n_nodes, is_coalesced=True)
    extra = {"gin": (edges.batch, int(edges.batch[-1]) + 1), "rgcn": (edges.types,)}
    return graph, *extra.get(name, ())


def runner(layer, mode, x, *graph):
    """In training, the input needs a gradient too, as it does in all but a model's first layer."""

    def run():
        with torch.set_grad_enabled(mode == "training"):
            out = layer(x, *graph)
        if mode == "forward":
            return [out]
        layer.zero_grad()
        x.grad = None
        out.backward(seed.expand_as(out).contiguous())
        return [out.detach(), x.grad]

    seed = torch.linspace(-1, 1, FEATURES)
    return run


def inputs(name, shape, count):
    torch.manual_seed(0)
    edges = random_edges(shape, count, SUBGRAPHS if name == "gin" else 1)
    return edges, torch.randn(edges.n_nodes, FEATURES, requires_grad=True)


def race(contenders, rounds=7, seconds=0.7):
    """Each one's median time. They take turns, and the slow ones sit out the later rounds."""
    times, wanted = {}, None
    for name, run in contenders.items():
        start = time.perf_counter()
        results = run()
        times[name] = [time.perf_counter() - start]
        wanted = wanted or results
        for got, want in zip(results, wanted, strict=True):
            # A few ReLUs and maxima may fall the other way.
            error = (got - want).norm() / want.norm()
            assert error < 2e-3, f"{name} is off by {error:.1e}"
    del results, wanted
    for _ in range(rounds):
        for name, run in contenders.items():
            if sum(times[name][1:]) > seconds:
                continue
            calls = max(1, int(0.02 / min(times[name])))
            time.sleep(0.01)  # For the last one's threads to stop spinning.
            start = time.perf_counter()
            for _ in range(calls):
                run()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def enabled(run):
    def wrapped():
        with dy2st.enable(threshold=1):
            return run()

    return wrapped


def time_layer(name, options):
    ours, theirs, _ = layer_pair(name)
    sparse = copy.deepcopy(theirs)  # GCNConv keeps the first graph that it is given, in its form.
    fast, peer = dy2st.compile(ours, fullgraph=True), torch.compile(theirs)
    for count, shape in itertools.product(options.edges, options.shapes):
        edges, x = inputs(name, shape, count)
        listed = their_graph(name, edges)
        graph = None if options.unmodified else our_graph(name, edges)
        for mode in options.modes:
            theirs._cached_edge_index = sparse._cached_edge_index = None
            contenders = {"eager": runner(theirs, mode, x, *listed)}
            if options.unmodified:
                contenders["dy2st"] = enabled(contenders["eager"])
            else:
                if "compiled" in options.peers:
                    contenders["compiled"] = runner(peer, mode, x, *listed)
                # torch.compile runs sparse tensors eagerly, and RGCNConv takes none of torch's.
                if "csr" in options.peers and name != "rgcn":
                    contenders["csr"] = runner(sparse, mode, x, *their_graph(name, edges, True))
                contenders["dy2st"] = runner(fast, mode, x, graph)
            times = race(contenders)
            ratio = min(t for who, t in times.items() if who != "dy2st") / times["dy2st"]
            cells = "  ".join(f"{who} {t * 1000:9.3f} ms" for who, t in times.items())
            print(f"{name:5}{shape:10}{count:>9} {mode:9}{cells}  {ratio:5.2f}x", flush=True)
            yield mode, ratio


def resident(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak(who, name, shape, count, mode):
    """In MiB, beyond the features and the edge list. Ours includes making the graph."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 1 << 14)  # So that what is freed is given back.
    ours, theirs, _ = layer_pair(name)
    fast = dy2st.compile(ours, fullgraph=True)

    def prepared(edges, x):
        if who == "dy2st":
            return runner(fast, mode, x, our_graph(name, edges))
        return runner(theirs, mode, x, *their_graph(name, edges))

    prepared(*inputs(name, shape, 4000))()  # It loads the libraries.
    theirs._cached_edge_index = None
    edges, x = inputs(name, shape, count)
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    prepared(edges, x)()
    return resident("VmHWM") - before


def weigh_layer(name, options):
    for count, shape, mode in itertools.product(options.edges, options.shapes, options.modes):
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            theirs, ours = (
                pool.apply(peak, (who, name, shape, count, mode)) for who in ("eager", "dy2st")
            )
        cells = f"eager {theirs:7.1f} MiB  dy2st {ours:7.1f} MiB"
        print(f"{name:5}{shape:10}{count:>9} {mode:9}{cells}  {theirs / ours:5.2f}x", flush=True)
        yield mode, theirs / ours


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=LAYERS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--edges", nargs="+", type=int, default=[10**4, 10**5, 10**6, 10**7])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--unmodified", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    torch._dynamo.config.recompile_limit = 64
    measure = weigh_layer if options.memory else time_layer
    results = [result for name in options.layers for result in measure(name, options)]
    for mode in options.modes:
        mean = statistics.geometric_mean(ratio for own, ratio in results if own == mode)
        print(f"{mode}: geometric mean {mean:.2f}x")


if __name__ == "__main__":
    main()
