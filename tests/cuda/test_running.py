"""How compiled code uses the device: operators, memory, streams, waits and failures."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_eager, assert_same
from torch import nn

import dy2st

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a real GPU")


def chain(x):
    return (x * 2 + 1).softmax(-1).cumsum(0) - x.mean(0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@torch.no_grad()
def test_layers(dtype):
    layers = nn.Sequential(nn.Linear(96, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 8))
    assert_matches_eager(layers.to(dtype), (torch.randn(64, 96, dtype=dtype),))


@torch.no_grad()
def test_convolution_and_attention():
    def f(image, weight):
        x = F.max_pool2d(F.conv2d(image, weight, padding=1).relu(), 2).flatten(2)[:, None]
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    assert_matches_eager(f, (torch.randn(2, 3, 8, 8), torch.randn(5, 3, 3, 3) / 4))


@pytest.mark.parametrize(("flag", "value"), [("deterministic", True), ("enabled", False)])
def test_cudnns_flags_leave_a_convolution_to_eager(flag, value, monkeypatch):
    compiled, args = dy2st.compile(F.conv2d), (torch.randn(2, 3, 8, 8), torch.randn(5, 3, 3, 3))
    assert dy2st.explain(compiled, *args).eager_ops == []
    monkeypatch.setattr(torch.backends.cudnn, flag, value)
    assert "cuDNN" in str(dy2st.explain(compiled, *args))


def test_sizes_become_symbols():
    assert_matches_eager(chain, *[(torch.randn(n, n + 3),) for n in (4, 7, 33, 130)])
    assert dy2st.stats().compiles == 2


def test_a_scalar_of_the_cpu_joins_in():
    calls = [(torch.randn(5), torch.tensor(v, device="cpu")) for v in (2.0, -3.0)]
    assert_matches_eager(lambda x, scale: (x * scale.exp(), scale + 1), *calls)


def test_dropout_draws_what_eager_does():
    assert_matches_eager(
        lambda x: F.dropout(x.sin(), 0.3) + torch.rand_like(x), (torch.randn(9, 32),)
    )


def test_dropout_is_taken_back_beside_another_thread():
    def f(x, divisor):
        try:
            return F.dropout(x.sin(), 0.3), torch.arange(4) // divisor
        except RuntimeError:
            return torch.rand_like(x), None

    def run(function):
        torch.manual_seed(0)
        return function(x, torch.tensor(0, device="cpu"))[0], torch.rand_like(x)

    x = torch.ones(9, 32)
    with ThreadPoolExecutor() as pool:
        pool.submit(int).result()
        torch.testing.assert_close(run(dy2st.compile(f)), run(f))
    assert dy2st.stats().compiles > 0


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_a_whole_training_step(optimizer, foreach):
    first = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
    x, y = torch.randn(8, 6), torch.randint(3, (8,))

    def train(jit):
        model = copy.deepcopy(first)
        updater = optimizer(model.parameters(), lr=0.01, foreach=foreach)

        @jit
        def step():
            updater.zero_grad()
            F.cross_entropy(model(x), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            updater.step()

        for _ in range(4):
            step()
        return model.state_dict(), updater.state_dict()

    assert_same(train(dy2st.compile(fullgraph=True)), train(lambda f: f))
    assert dy2st.stats().runs == 4


def test_a_later_call_leaves_earlier_results_alone():
    compiled, x = dy2st.compile(chain, fullgraph=True), torch.zeros(40, 300)
    results = [(compiled(x.normal_()), chain(x)) for _ in range(6)]
    assert_same(*map(list, zip(*results, strict=True)))


def test_only_python_waits_for_the_device(emulator):
    x = torch.randn(40, 30)
    for function, waits in (chain, 0), (lambda x: str(x.sum().item()), 1):
        compiled = dy2st.compile(function)
        compiled(x)
        before, launches = emulator.state.waits, emulator.state.launches
        compiled(x)
        assert emulator.state.waits - before == waits and emulator.state.launches > launches


def test_a_loop_is_one_launch(emulator):
    @dy2st.compile(fullgraph=True)
    def halve(x):
        while x.norm() > 1e-3:
            x = x / 2
        return x

    halve(torch.ones(8))
    before = emulator.state.launches, emulator.state.waits
    assert halve(torch.ones(8))[0] == 2**-12
    assert (emulator.state.launches - before[0], emulator.state.waits - before[1]) == (1, 1)


def test_a_failed_compile_leaves_the_program_eager(emulator):
    emulator.state.refuses_sources = 1
    x = torch.randn(3, 12)
    report = dy2st.explain(chain, x)
    assert_same(report.result, chain(x))
    assert dy2st.stats().runs == 0 and "NVRTC" in str(report)


@pytest.mark.parametrize(
    ("start", "cause"),
    [("start('libm.so.6')", "libcuda.so.1"), ("start()[0].driver_version = 11080", "CUDA 11")],
)
def test_so_does_an_old_driver(emulator, start, cause):
    program = f"""if True:  # A process looks at the driver only once.
        import dy2st, emulation, torch
        emulation.{start}
        report = dy2st.explain(lambda x: x + 1, torch.ones(2))
        print(report.result, dy2st.stats().runs, report)"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parent, text=True
    )
    assert output.startswith("tensor([2., 2.]) 0") and cause in output


def test_without_memory_eager_has_its_turn(emulator):
    compiled, x = dy2st.compile(chain), torch.randn(40, 300)
    compiled(x)
    emulator.allocator.most_bytes = 0
    assert_same(compiled(x), chain(x))
    assert dy2st.stats().runs == 1


def test_a_failed_assertion_is_a_cuda_error(emulator):
    pick = dy2st.compile(lambda x, index: x[index] + 1, fullgraph=True)
    with pytest.raises(RuntimeError, match="CUDA error"):
        for _ in range(2):
            pick(torch.randn(4), torch.tensor([1, 4]))
    emulator.state.error = 0


def test_so_it_is_for_a_backward_pass(emulator):
    loss = dy2st.compile(lambda x: x.exp().sum())(torch.randn(4, requires_grad=True))
    emulator.state.error = 710  # CUDA_ERROR_ASSERT
    try:
        with pytest.raises(RuntimeError, match="CUDA error"):
            loss.backward()
    finally:
        emulator.state.error = 0


@needs_a_gpu
@pytest.mark.heavy
def test_running_out_of_memory_raises_torchs_error():
    with pytest.raises(torch.OutOfMemoryError):
        dy2st.compile(lambda x: x[:, None] * x)(torch.ones(1 << 20))


@needs_a_gpu
def test_the_current_stream_is_used():
    compiled, x, side = (
        dy2st.compile(chain, fullgraph=True),
        torch.zeros(40, 300),
        torch.cuda.Stream(),
    )
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        got = compiled(x.normal_())
    torch.cuda.synchronize()
    assert_same(got, chain(x))


@needs_a_gpu
@pytest.mark.heavy
def test_a_users_own_cuda_graph_can_be_captured():
    compiled, x, graph = dy2st.compile(chain), torch.zeros(40, 300), torch.cuda.CUDAGraph()
    compiled(x)
    with torch.cuda.graph(graph):
        got = compiled(x)
    x.normal_()
    graph.replay()
    assert_same(got, chain(x))


@needs_a_gpu
@pytest.mark.heavy
def test_indices_past_32_bits():
    x = torch.ones((1 << 32) + 5, dtype=torch.uint8)
    x[-1] = 7
    result, top = dy2st.compile(lambda x: (x + 1, x.argmax()), fullgraph=True)(x)
    assert (result[-2:].tolist(), top.item()) == ([2, 8], len(x) - 1)


@needs_a_gpu
def test_the_switch_is_needed(monkeypatch):
    monkeypatch.delitem(os.environ, "DY2ST_CUDA")
    assert "not the CPU" in str(dy2st.explain(chain, torch.randn(3, 4)))
