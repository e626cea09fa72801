"""Graphs, with the operations that programs call on them. None changes once it is made."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from dy2st._compile import skip
from dy2st.vertex._checks import (
    Indices,
    as_tensor,
    check_shared,
    checked_count,
    checked_edges,
    checked_indices,
    checked_rows,
    packed,
)
from dy2st.vertex._ends import Ends, by_row
from dy2st.vertex._source import TranslationError

Device = torch.device | str | int


def _untranslated(name: str) -> NoReturn:
    raise TranslationError(
        f"{name} has a meaning only in a translated method: derive the module from vertex.Layer, "
        "or call vertex.translate on it"
    )


def _repeated(value: Any, like: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        value = torch.tensor(value, device=like.device)
    check_shared(value, like.shape[0])
    repeated: Tensor = value.to(like.device).expand(like.shape[0], *value.shape)
    return repeated


def _ranked(x: Tensor, k: int, sortby: int | None) -> Tensor:
    """The positions of x's rows, from the largest down: for each column, or by one of them."""
    checked_count("k", k)
    if sortby is not None:
        if x.dim() != 2 or not -x.shape[1] <= sortby < x.shape[1]:
            raise IndexError(f"sortby is {sortby}, which is no column of shape {list(x.shape)}")
        x = x[:, sortby]
    return x.argsort(dim=0, descending=True, stable=True)


class Graph:
    """A directed multigraph, in which edge `e` runs from `src[e]` to `dst[e]`.

    It checks and copies its indices, and sorts them by destination and by source. So make it once,
    and use it for many calls.
    """

    @skip
    def __init__(self, src: Indices, dst: Indices, n_nodes: int) -> None:
        n_nodes = checked_count("n_nodes", n_nodes)
        with torch.inference_mode(False):  # Training has to save these.
            src, dst = checked_edges(src, dst, n_nodes)
            self._src = Ends(src, n_nodes, dst)
            self._dst = Ends(dst, n_nodes, src)

    @staticmethod
    def from_edge_index(edge_index: Indices, n_nodes: int | None = None) -> "Graph":
        """From `[2, E]` sources and destinations. By default the last node is the highest named."""
        pair = as_tensor(edge_index)
        if pair.dim() != 2 or len(pair) != 2:
            raise ValueError(f"edge_index must have shape [2, E], not {list(pair.shape)}")
        if n_nodes is None:
            n_nodes = max(int(pair.max()) + 1, 0) if pair.numel() > 0 else 0
        return Graph(pair[0], pair[1], n_nodes)

    def to(self, device: Device) -> "Graph":
        return Graph(self._src.index.to(device), self._dst.index.to(device), self.n_nodes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_nodes={self.n_nodes}, n_edges={self.n_edges})"

    @property
    def src_idx(self) -> Tensor:
        return self._src.copy_of_index()

    @property
    def dst_idx(self) -> Tensor:
        return self._dst.copy_of_index()

    # Sizes of tensors, so that the compiler makes symbols of them along with the features'.
    @property
    def n_nodes(self) -> int:
        return self._dst.counts.shape[0]

    @property
    def n_edges(self) -> int:
        return self._dst.index.shape[0]

    # The translator replaces these seven.
    @property
    def src_vertex(self) -> Iterable[Any]:
        _untranslated("src_vertex")

    @property
    def dst_vertex(self) -> Iterable[Any]:
        _untranslated("dst_vertex")

    def set_src_attr(self, attributes: Mapping[str, Tensor]) -> None:
        _untranslated("set_src_attr")

    def set_dst_attr(self, attributes: Mapping[str, Tensor]) -> None:
        _untranslated("set_dst_attr")

    def set_vertex_attr(self, attributes: Mapping[str, Tensor]) -> None:
        _untranslated("set_vertex_attr")

    def set_edge_attr(self, attributes: Mapping[str, Tensor]) -> None:
        _untranslated("set_edge_attr")

    def set_graph_attr(self, attributes: Mapping[str, Any]) -> None:
        _untranslated("set_graph_attr")

    # It replaces them with these six.
    def node_rows(self, name: str, x: Any) -> Tensor:
        """`x`, once it is known to have a row for each node."""
        return checked_rows(name, x, self._dst.counts, "nodes")

    def edge_rows(self, name: str, x: Any) -> Tensor:
        return checked_rows(name, x, self._dst.index, "edges")

    def at_src(self, x: Tensor) -> Tensor:
        """For each edge, its source's row of `x`."""
        return self._src.spread(self.node_rows("a value of the sources", x))

    def at_dst(self, x: Tensor) -> Tensor:
        return self._dst.spread(self.node_rows("a value of the destinations", x))

    def for_nodes(self, value: Any) -> Tensor:
        """The same number or tensor for each node."""
        return _repeated(value, self._dst.counts)

    def for_edges(self, value: Any) -> Tensor:
        return _repeated(value, self._dst.index)

    def _aggregate(self, name: str, how: str, x: Any, keep: Tensor | None) -> Tensor:
        if keep is not None:
            self.edge_rows("keep", keep)
        return self._dst.reduce(self.edge_rows(name, x), how, keep)

    def sum(self, x: Any, keep: Tensor | None = None) -> Tensor:
        """Over each node's incoming edges, or those of them for which `keep` is true."""
        return self._aggregate("the argument of sum", "sum", x, keep)

    def max(self, x: Any, keep: Tensor | None = None) -> Tensor:
        return self._aggregate("the argument of max", "amax", x, keep)

    def min(self, x: Any, keep: Tensor | None = None) -> Tensor:
        return self._aggregate("the argument of min", "amin", x, keep)

    def avg(self, x: Any, keep: Tensor | None = None) -> Tensor:
        return self._aggregate("the argument of avg", "mean", x, keep)

    def dot(self, a: Any, b: Any) -> Tensor:
        product: Tensor = a * b
        return product.sum(-1, keepdim=True)

    def in_degree(self) -> Tensor:
        return self._dst.counts.unsqueeze(1).clone()

    def out_degree(self) -> Tensor:
        return self._src.counts.unsqueeze(1).clone()

    def adj_to_dense(self) -> Tensor:
        """Entry `[s, d]` counts the edges from `s` to `d`."""
        n = self.n_nodes
        places = self.src_idx * n + self.dst_idx
        return places.new_zeros(n * n).index_add_(0, places, torch.ones_like(places)).view(n, n)

    def topk_nodes(self, x: Tensor, k: int, sortby: int | None = None) -> tuple[Tensor, Tensor]:
        """The k largest of each column, or the first k rows by column `sortby`, and places."""
        return self._topk(self.node_rows("the argument of topk_nodes", x), k, sortby, "nodes")

    def topk_edges(self, x: Tensor, k: int, sortby: int | None = None) -> tuple[Tensor, Tensor]:
        return self._topk(self.edge_rows("the argument of topk_edges", x), k, sortby, "edges")

    def _topk(self, x: Tensor, k: int, sortby: int | None, what: str) -> tuple[Tensor, Tensor]:
        ranked = _ranked(x, k, sortby)
        if k > len(x):
            raise ValueError(f"k is {k}, but the graph has only {len(x)} {what}")
        places = ranked[:k].contiguous()
        return (x.gather(0, places) if sortby is None else x[places]), places


class BatchedGraph(Graph):
    """Several graphs as one. `node_graph` has each node's subgraph, in any order.

    `edge_graph`, which follows from it, is only checked. `graph_mask` has an element for each
    subgraph, and is all true by default. `n_graphs` defaults to its length, or else to just enough.
    """

    @skip
    def __init__(
        self,
        src: Indices,
        dst: Indices,
        n_nodes: int,
        node_graph: Indices,
        edge_graph: Indices | None = None,
        graph_mask: Tensor | Sequence[int] | None = None,
        n_graphs: int | None = None,
    ) -> None:
        super().__init__(src, dst, n_nodes)
        with torch.inference_mode(False):
            device = self._dst.index.device
            mask = None if graph_mask is None else torch.as_tensor(graph_mask, device=device)
            if mask is not None and mask.dim() != 1:
                raise ValueError(f"graph_mask must be a vector, but has shape {list(mask.shape)}")
            if n_graphs is not None:
                n_graphs = checked_count("n_graphs", n_graphs)
            elif mask is not None:
                n_graphs = len(mask)
            of_nodes = checked_indices("node_graph", node_graph, n_graphs, "subgraphs")
            self.node_rows("node_graph", of_nodes)
            if n_graphs is None:
                n_graphs = int(of_nodes.max()) + 1 if len(of_nodes) > 0 else 0
            of_nodes = packed(of_nodes, n_graphs)
            of_edges = self._subgraphs_of_edges(of_nodes, edge_graph, n_graphs)
            self._nodes = Ends(of_nodes, n_graphs)
            self._edges = Ends(of_edges, n_graphs)
            if mask is None:
                mask = torch.ones(n_graphs, dtype=torch.bool, device=device)
            self.graph_mask = self._graph_rows("graph_mask", mask.clone())

    def _subgraphs_of_edges(self, of_nodes: Tensor, given: Indices | None, count: int) -> Tensor:
        of_edges = of_nodes.index_select(0, self._dst.index)
        claims = {"its source": of_nodes.index_select(0, self._src.index)}
        if given is not None:
            given = checked_indices("edge_graph", given, count, "subgraphs")
            claims["its entry of edge_graph"] = self.edge_rows("edge_graph", given)
        for name, claim in claims.items():
            if len(wrong := (claim != of_edges).nonzero()) > 0:
                e = int(wrong[0])
                raise ValueError(
                    f"edge {e} ends in subgraph {int(of_edges[e])}, but {name} is in subgraph "
                    f"{int(claim[e])}"
                )
        return of_edges

    @classmethod
    def from_graphs(cls, graphs: Sequence[Graph]) -> Self:
        """Numbers the nodes and the edges of each graph after those of the one before."""
        if not graphs or not all(isinstance(graph, Graph) for graph in graphs):
            raise TypeError("graphs must be a sequence of one or more vertex.Graph")
        sources, destinations, subgraphs, first = [], [], [], 0
        for number, graph in enumerate(graphs):
            sources.append(graph.src_idx + first)
            destinations.append(graph.dst_idx + first)
            subgraphs.append(torch.full_like(graph._dst.counts, number))
            first += graph.n_nodes
        src, dst, node_graph = map(torch.cat, (sources, destinations, subgraphs))
        return cls(src, dst, first, node_graph, n_graphs=len(graphs))

    def to(self, device: Device) -> "BatchedGraph":
        src, dst, ids = (ends.index.to(device) for ends in (self._src, self._dst, self._nodes))
        return BatchedGraph(src, dst, self.n_nodes, ids, graph_mask=self.graph_mask)

    @property
    def n_graphs(self) -> int:
        return self._nodes.counts.shape[0]

    @property
    def node_graph(self) -> Tensor:
        return self._nodes.copy_of_index()

    @property
    def edge_graph(self) -> Tensor:
        return self._edges.copy_of_index()

    def _graph_rows(self, name: str, x: Any) -> Tensor:
        return checked_rows(name, x, self._nodes.counts, "subgraphs")

    def sum_nodes(self, x: Any) -> Tensor:
        return self._nodes.reduce(self.node_rows("the argument of sum_nodes", x), "sum")

    def max_nodes(self, x: Any) -> Tensor:
        return self._nodes.reduce(self.node_rows("the argument of max_nodes", x), "amax")

    def avg_nodes(self, x: Any) -> Tensor:
        return self._nodes.reduce(self.node_rows("the argument of avg_nodes", x), "mean")

    def sum_edges(self, x: Any) -> Tensor:
        return self._edges.reduce(self.edge_rows("the argument of sum_edges", x), "sum")

    def max_edges(self, x: Any) -> Tensor:
        return self._edges.reduce(self.edge_rows("the argument of max_edges", x), "amax")

    def avg_edges(self, x: Any) -> Tensor:
        return self._edges.reduce(self.edge_rows("the argument of avg_edges", x), "mean")

    def softmax_nodes(self, x: Any) -> Tensor:
        return self._nodes.softmax(self.node_rows("the argument of softmax_nodes", x))

    def softmax_edges(self, x: Any) -> Tensor:
        return self._edges.softmax(self.edge_rows("the argument of softmax_edges", x))

    def broadcast_nodes(self, x: Tensor) -> Tensor:
        return self._nodes.spread(self._graph_rows("the argument of broadcast_nodes", x))

    def broadcast_edges(self, x: Tensor) -> Tensor:
        return self._edges.spread(self._graph_rows("the argument of broadcast_edges", x))

    def num_of_nodes(self) -> Tensor:
        return self._nodes.counts.unsqueeze(1).clone()

    def num_of_edges(self) -> Tensor:
        return self._edges.counts.unsqueeze(1).clone()

    def node_mask(self) -> Tensor:
        return self._nodes.spread(self._graph_rows("graph_mask", self.graph_mask))

    def edge_mask(self) -> Tensor:
        return self._edges.spread(self._graph_rows("graph_mask", self.graph_mask))

    def _topk(self, x: Tensor, k: int, sortby: int | None, what: str) -> tuple[Tensor, Tensor]:
        """For each subgraph. One that has fewer than k gets zeros, at the place -1."""
        groups = self._nodes if what == "nodes" else self._edges
        ranked = _ranked(x, k, sortby)
        ranked = ranked.gather(0, groups.index[ranked].argsort(dim=0, stable=True))
        # One more row serves for those that are missing.
        ranked = torch.cat([ranked, ranked.new_full((1, *ranked.shape[1:]), len(x))])
        padded = torch.cat([x, x.new_zeros((1, *x.shape[1:]))])
        ranks = torch.arange(k, device=x.device)
        exists = ranks < groups.counts.unsqueeze(1)
        exists, rows = exists.flatten(), (groups.starts.unsqueeze(1) + ranks).flatten()
        places = ranked[torch.where(exists, rows, len(x))]
        values = padded.gather(0, places) if sortby is None else padded[places]
        places = torch.where(by_row(exists, places), places, -1)
        lead = (self.n_graphs, k)
        return values.reshape(*lead, *values.shape[1:]), places.reshape(*lead, *places.shape[1:])


class HeterGraph:
    """One Graph for each type of edge. The types are the keys of a dict, or places in a list."""

    def __init__(self, graphs: Mapping[Any, Graph] | Sequence[Graph]) -> None:
        if not isinstance(graphs, Mapping | Sequence):
            raise TypeError(f"graphs must be a dict or a list, not {type(graphs).__name__}")
        self._graphs = dict(graphs if isinstance(graphs, Mapping) else enumerate(graphs))
        for key, graph in self._graphs.items():
            if not isinstance(graph, Graph):
                raise TypeError(f"graphs[{key!r}] must be a Graph, not {type(graph).__name__}")

    @classmethod
    def from_edge_types(
        cls, src: Indices, dst: Indices, n_nodes: int, edge_type: Indices, n_types: int
    ) -> Self:
        """Splits one list of edges. Each type's graph has all the nodes, and its edges in order."""
        src, dst = checked_edges(src, dst, checked_count("n_nodes", n_nodes))
        types = checked_indices("edge_type", edge_type, checked_count("n_types", n_types), "types")
        checked_rows("edge_type", types, src, "edges")
        return cls([Graph(src[types == t], dst[types == t], n_nodes) for t in range(n_types)])

    def to(self, device: Device) -> "HeterGraph":
        return HeterGraph({key: graph.to(device) for key, graph in self._graphs.items()})

    def __repr__(self) -> str:
        return f"HeterGraph({self._graphs})"

    @property
    def edge_types(self) -> list[Hashable]:
        return list(self._graphs)

    def get_homo_graph(self, edge_type: Hashable) -> Graph:
        if edge_type not in self._graphs:
            raise KeyError(f"there is no edge type {edge_type!r}, only {self.edge_types}")
        return self._graphs[edge_type]
