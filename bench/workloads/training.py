"""Whole training steps: forward, backward and the optimizer's update."""

import torch
import torch.nn.functional as F
from torch import nn

from bench.workloads import sizes

GRAD = True


def _step(model, optimizer):
    def step(x, target):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x).flatten(0, -2), target.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@sizes(32, 128, power=3)
def mlp_adam(batch, n):
    model = nn.Sequential(nn.Linear(64, n), nn.ReLU(), nn.Linear(n, n), nn.ReLU(), nn.Linear(n, 10))
    step = _step(model, torch.optim.Adam(model.parameters(), lr=1e-4))
    return step, [(torch.randn(batch, 64), torch.randint(10, (batch,)))]


@sizes(32, 32, power=3)
def convnet_sgd(batch, side):
    def stage(n_in, n_out):
        return (
            nn.Conv2d(n_in, n_out, 3, padding=1),
            nn.BatchNorm2d(n_out),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    model = nn.Sequential(
        *stage(3, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * (side // 4) ** 2, 10)
    )
    step = _step(model, torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9))
    return step, [(torch.randn(batch, 3, side, side), torch.randint(10, (batch,)))]


@sizes(8, 64)
def small_gpt_adamw(*shape):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)
            self.qkv, self.out = nn.Linear(128, 384), nn.Linear(128, 128)
            self.mlp = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128))

        def forward(self, x):
            batch, length, width = x.shape
            q, k, v = self.qkv(self.norm1(x)).view(batch, length, 3, 4, -1).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
            return x + self.mlp(self.norm2(x))

    model = nn.Sequential(nn.Embedding(96, 128), Block(), Block(), nn.Linear(128, 96))
    step = _step(model, torch.optim.AdamW(model.parameters(), lr=1e-4))
    return step, [(torch.randint(96, shape), torch.randint(96, shape))]
