"""One of the two processes of test_distributed.py. Usage: distributed_programs.py RANK FOLDER."""

import contextlib
import datetime
import os
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import dy2st

WIDTH = 8


class Block(nn.Module):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(self, x):
        return x + F.gelu(self.linear(self.norm(x)))


def batches(seed, width=WIDTH):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(4, 2, 8, width, generator=generator)


def fit(model, wrap):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(x, target):
        optimizer.zero_grad()
        F.mse_loss(model(x), target).backward()
        optimizer.step()

    step = wrap(step)
    for x, target in batches(dist.get_rank()):
        step(x, target)
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def data_parallel(wrap_module, wrap_step):
    model = DistributedDataParallel(wrap_module(nn.Sequential(Block(), Block())))
    return fit(model, wrap_step)


def fully_sharded(wrap_module, wrap_step):
    mesh = init_device_mesh("cpu", (2,))
    blocks = [fully_shard(wrap_module(Block()), mesh=mesh) for _ in range(2)]
    return fit(fully_shard(nn.Sequential(*blocks), mesh=mesh), wrap_step)


def pipelined(wrap_module, wrap_step):
    rank = dist.get_rank()
    part = wrap_module([Block(), Block()][rank])
    stage = PipelineStage(part, rank, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=2, loss_fn=F.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1, momentum=0.9)

    def step(x, target):
        optimizer.zero_grad()
        schedule.step(x) if rank == 0 else schedule.step(target=target)
        optimizer.step()

    step = wrap_step(step)
    for x, target in batches(0):
        step(x, target)
    return list(part.parameters())


def compare(program, way):
    def as_it_is(x):
        return x

    torch.manual_seed(0)
    want = program(as_it_is, as_it_is)
    torch.manual_seed(0)
    dy2st.reset()
    with dy2st.enable() if way == "enable" else contextlib.nullcontext():
        got = program(*(dy2st.compile if way == one else as_it_is for one in ("module", "step")))
    torch.testing.assert_close(got, want)
    assert dy2st.stats().runs >= 2


def overlap():
    """The first buckets leave while the first layers have no gradients yet."""
    width, pending = 512, []
    network = nn.Sequential(*(Block(width) for _ in range(8)))
    model = DistributedDataParallel(dy2st.compile(network, fullgraph=True), bucket_cap_mb=1)

    def reduce(group, bucket):
        pending.append(torch._C._current_autograd_node() is not None and not reached)
        return allreduce_hook(group, bucket)

    model.register_comm_hook(None, reduce)
    for x, _ in batches(0, width)[:3]:
        reached = []
        pending.clear()
        loss = model(x.requires_grad_()).sum()
        deepest = loss.grad_fn
        while nodes := [n for n, _ in deepest.next_functions if n and n.next_functions]:
            deepest = nodes[0]
        deepest.register_prehook(reached.append)
        loss.backward()
    assert reached and sum(pending) >= 2, pending


# The pipelines come last, since they give gloo's worker threads nothing to do. After fully_shard,
# torch never joins those, and one that drops a Python object while the interpreter exits aborts.
PROGRAMS = {"overlap": (overlap,)} | {
    f"{program.__name__}-{way}": (compare, program, way)
    for program in (data_parallel, fully_sharded, pipelined)
    for way in ("module", "step", "enable")
}

if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    for name in sys.argv[3:] or PROGRAMS:
        function, *args = PROGRAMS[name]
        try:
            function(*args)
            outcome = "passed"
        except AssertionError:
            outcome = traceback.format_exc()
        (folder / f"{name}.{rank}").write_text(outcome)
        print(name, dy2st.stats(), flush=True)
    dist.destroy_process_group()
