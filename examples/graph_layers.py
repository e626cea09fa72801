"""Five graph layers as vertex programs. Run it to train the first on Zachary's karate club.

The layers take a graph as it is. GCN and GAT are usually given one with a loop at each node.
"""

import torch
import torch.nn.functional as F
from torch import nn

import dy2st
from dy2st import vertex


class GCN(vertex.Layer):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x, g: vertex.Graph):
        degree = g.in_degree().to(x.dtype)
        scale = torch.where(degree > 0, degree.rsqrt(), 0)
        g.set_vertex_attr({"h": self.linear(x) * scale, "scale": scale})
        for v in g.dst_vertex:
            v.out = g.sum([u.h for u in v.innbs]) * v.scale + self.bias
        return [v.out for v in g.dst_vertex]


class GAT(vertex.Layer):
    def __init__(self, in_features, head_features, heads):
        super().__init__()
        self.linear = nn.Linear(in_features, heads * head_features, bias=False)
        self.left = nn.Parameter(torch.randn(heads, head_features) / head_features**0.5)
        self.right = nn.Parameter(torch.randn(heads, head_features) / head_features**0.5)
        self.bias = nn.Parameter(torch.zeros(heads * head_features))

    def forward(self, x, g: vertex.Graph):
        g.set_vertex_attr({"h": self.linear(x).unflatten(1, self.left.shape)})
        for v in g.dst_vertex:
            scores = [
                F.leaky_relu(g.dot(u.h, self.left) + g.dot(v.h, self.right), 0.2) for u in v.innbs
            ]
            weights = torch.exp(scores - g.max(scores).detach())
            total = g.sum(weights * [u.h for u in v.innbs]) / (g.sum(weights) + 1e-16)
            v.out = total.flatten() + self.bias
        return [v.out for v in g.dst_vertex]


class GraphSAGE(vertex.Layer):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.of_neighbours = nn.Linear(in_features, out_features)
        self.of_itself = nn.Linear(in_features, out_features, bias=False)

    def forward(self, x, g: vertex.Graph):
        g.set_vertex_attr({"x": x})
        for v in g.dst_vertex:
            v.out = self.of_neighbours(g.avg([u.x for u in v.innbs])) + self.of_itself(v.x)
        return [v.out for v in g.dst_vertex]


class GIN(vertex.Layer):
    """It gives a row for each graph of the batch."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.eps = nn.Parameter(torch.zeros(1))
        self.mlp = nn.Sequential(
            nn.Linear(in_features, out_features), nn.ReLU(), nn.Linear(out_features, out_features)
        )

    def forward(self, x, g: vertex.BatchedGraph):
        g.set_vertex_attr({"x": x})
        for v in g.dst_vertex:
            v.out = self.mlp((1 + self.eps) * v.x + g.sum([u.x for u in v.innbs]))
        return g.sum_nodes([v.out for v in g.dst_vertex])


class Relational(vertex.Layer):
    """R-GCN: each type of edge has weights of its own."""

    def __init__(self, in_features, out_features, n_types):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(n_types, in_features, out_features))
        self.weights.data /= in_features**0.5
        self.of_itself = nn.Linear(in_features, out_features)

    def forward(self, x, graphs: vertex.HeterGraph):
        out = self.of_itself(x)
        for edge_type in graphs.edge_types:
            g = graphs.get_homo_graph(edge_type)
            g.set_src_attr({"x": x})
            weight = self.weights[edge_type]
            out = out + [g.avg([u.x @ weight for u in v.innbs]) for v in g.dst_vertex]
        return out


# Each member's friends with higher numbers, from Zachary (1977).
FRIENDS = {
    0: [1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 17, 19, 21, 31],
    1: [2, 3, 7, 13, 17, 19, 21, 30],
    2: [3, 7, 8, 9, 13, 27, 28, 32],
    3: [7, 12, 13],
    **{4: [6, 10], 5: [6, 10, 16], 6: [16], 8: [30, 32, 33], 9: [33], 13: [33], 14: [32, 33]},
    **{15: [32, 33], 18: [32, 33], 19: [33], 20: [32, 33], 22: [32, 33], 23: [25, 27, 29, 32, 33]},
    **{24: [25, 27, 31], 25: [31], 26: [29, 33], 27: [33], 28: [31, 33], 29: [32, 33]},
    **{30: [32, 33], 31: [32, 33], 32: [33]},
}
WITH_THE_INSTRUCTOR = [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 16, 17, 19, 21]


def karate_club():
    """The graph, with both directions and a loop at each node, and the club that each joined."""
    pairs = [(a, b) for a, friends in FRIENDS.items() for b in friends]
    pairs += [(b, a) for a, b in pairs] + [(a, a) for a in range(34)]
    clubs = torch.tensor([int(a not in WITH_THE_INSTRUCTOR) for a in range(34)])
    return vertex.Graph.from_edge_index(torch.tensor(pairs).T), clubs


def main():
    torch.manual_seed(0)
    g, clubs = karate_club()
    x, leaders = torch.eye(34), torch.tensor([0, 33])
    first, second = GCN(34, 16), GCN(16, 2)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)

    @dy2st.compile
    def step():
        optimizer.zero_grad()
        logits = second(first(x, g).relu(), g)
        F.cross_entropy(logits[leaders], clubs[leaders]).backward()
        optimizer.step()
        return logits.argmax(1)

    for _ in range(100):
        guesses = step()
    print(f"From the two leaders alone, it places {(guesses == clubs).sum()} of 34 members.")


if __name__ == "__main__":
    main()
