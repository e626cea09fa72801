"""Train a small classifier in several processes, with DistributedDataParallel.

torchrun --standalone --nproc-per-node 2 examples/distributed_training.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import dy2st

dist.init_process_group("gloo")
rank = dist.get_rank()

torch.manual_seed(0)
teacher = torch.randn(32, 10)
network = nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 10))
model = nn.parallel.DistributedDataParallel(dy2st.compile(network))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
update = dy2st.compile(optimizer.step)

torch.manual_seed(1 + rank)
for step in range(201):
    x = torch.randn(64, 32)
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), (x @ teacher).argmax(1))
    loss.backward()
    update()
    if rank == 0 and step % 50 == 0:
        print(f"step {step:3}  loss {loss.item():.3f}")

if rank == 0:
    print(dy2st.stats())
dist.destroy_process_group()
