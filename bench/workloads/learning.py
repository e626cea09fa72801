"""Training steps from three more fields, written with no thought of a compiler."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from bench.workloads import sizes

GRAD = True


@sizes(64, 96, power=3)
def pondering_gru(batch, width):
    """Reasoning: a recurrent net learns parity, and thinks until every example has halted."""

    class Ponderer(nn.Module):
        def __init__(self, bits=32):
            super().__init__()
            self.cell = nn.GRUCell(bits, width)
            self.halt, self.answer = nn.Linear(width, 1), nn.Linear(width, 1)
            nn.init.constant_(self.halt.bias, -1.0)

        def forward(self, x):
            state = x.new_zeros(len(x), self.cell.hidden_size)
            mixed, cost = torch.zeros_like(state), x.new_zeros(len(x))
            undecided = x.new_ones(len(x))
            for _ in range(30):
                state = self.cell(x, state)
                weight = undecided * torch.sigmoid(self.halt(state)).squeeze(1)
                mixed = mixed + weight[:, None] * state
                cost = cost + undecided
                undecided = undecided - weight
                if undecided.max() < 0.02:
                    break
            return self.answer(mixed).squeeze(1), cost.mean()

    model = Ponderer()
    # So slowly that the number of steps stays about the same however long it is timed.
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-7)

    def step(bits, parity):
        optimizer.zero_grad()
        logits, cost = model(bits)
        loss = F.binary_cross_entropy_with_logits(logits, parity) + 0.01 * cost
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    bits = torch.randint(2, (batch, 32))
    return step, [(bits * 2.0 - 1, (bits.sum(1) % 2).float())]


@sizes(1024, 128, power=1)
def burgers_pinn(n_inside, n_edge):
    """Physics: fits a net to Burgers' equation, whose residual needs the net's own derivatives."""
    layers = [nn.Linear(2, 32), nn.Tanh()]
    for _ in range(3):
        layers += [nn.Linear(32, 32), nn.Tanh()]
    net = nn.Sequential(*layers, nn.Linear(32, 1))
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)

    def derivative(y, x):
        return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]

    def step(inside, edge, on_edge):
        optimizer.zero_grad()
        x = inside[:, :1].clone().requires_grad_()
        t = inside[:, 1:].clone().requires_grad_()
        u = net(torch.cat([x, t], dim=1))
        u_x = derivative(u, x)
        residual = derivative(u, t) + u * u_x - 0.01 / math.pi * derivative(u_x, x)
        loss = residual.pow(2).mean() + F.mse_loss(net(edge), on_edge)
        loss.backward()
        optimizer.step()
        return loss.detach()

    inside = torch.rand(n_inside, 2) * torch.tensor([2.0, 1.0]) - torch.tensor([1.0, 0.0])
    edge = torch.stack([torch.linspace(-1, 1, n_edge), torch.zeros(n_edge)], dim=1)
    return step, [(inside, edge, -torch.sin(math.pi * edge[:, :1]))]


@sizes(2700, 10_500, power=1)
def citation_graph(papers, citations):
    """Networks: labels the papers of a citation graph, by passing messages along its edges."""

    class Sage(nn.Module):
        def __init__(self, n_in, n_out):
            super().__init__()
            self.own, self.cited = nn.Linear(n_in, n_out), nn.Linear(n_in, n_out, bias=False)

        def forward(self, x, edges):
            source, target = edges
            messages = self.cited(x)[source]
            total = messages.new_zeros(len(x), messages.shape[1]).index_add_(0, target, messages)
            degree = x.new_zeros(len(x)).index_add_(0, target, x.new_ones(len(target)))
            return self.own(x) + total / degree.clamp(min=1).unsqueeze(1)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.drop = Sage(128, 64), Sage(64, 7), nn.Dropout(0.5)

        def forward(self, x, edges):
            x = self.drop(self.first(x, edges).relu())
            return F.log_softmax(self.second(x, edges), dim=1)

    model = Net()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=5e-4)

    def step(words, edges, labels, is_known):
        model.train()
        optimizer.zero_grad()
        loss = F.nll_loss(model(words, edges)[is_known], labels[is_known])
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    graph = torch.randn(papers, 128), torch.randint(papers, (2, citations))
    return step, [(*graph, torch.randint(7, (papers,)), torch.rand(papers) < 0.2)]
