"""The benchmark harness. Nothing here depends on how long anything takes."""

import json
import multiprocessing

import numpy as np
import pytest
import torch

from bench import contest, demo, limits, page, report
from bench.__main__ import all_programs, main, settings_for
from bench.entry import WARM_UPS, Entry
from bench.program import Program
from bench.tally import tally
from bench.worker import Worker
from bench.workloads import SIZES, sizes

QUICK = ["--rounds", "2", "--round-seconds", "0.001"]


def test_a_run_reports_every_contender(tmp_path, capsys):
    output = tmp_path / "run.json"
    contenders = ["dy2st.compile", "dy2st.enable"]
    unfit = ["jax.jit", "onnxruntime"]  # The program has no rewrite, and is no model.
    options = [*QUICK, "--threads", "1", "--avx2", "--output", str(output)]
    assert main(["tiny_expression", "-c", *contenders, *unfit, *options]) == 0

    record = json.loads(output.read_text())
    results = record["programs"]["small.tiny_expression"]
    assert list(results) == ["eager", "dy2st.compile", "dy2st.enable"]
    assert record["machine"]["threads"] == results["eager"]["threads"] == 1
    assert record["machine"]["lanes"] == 8
    limit = results["eager"]["limit"]
    for name in contenders:
        assert results[name]["of_limit"] == limit["seconds"] / results[name]["seconds"]
        assert len(results[name]["rounds"]) == 2
        assert results[name]["ratio"] == results["eager"]["seconds"] / results[name]["seconds"]
        assert results[name]["runs_per_timing"] == results[name]["compiles"] == 1
        assert results[name]["compiles_while_timed"] == 0
        assert record["sets"]["small"][name]["ratio"] == pytest.approx(results[name]["ratio"])
    assert "small, geometric mean" in capsys.readouterr().out
    heads, _, row = page.table(record["programs"])
    assert heads.startswith("| Program | Eager | dy2st | Ratio |")
    assert page.ratio_text(results["dy2st.compile"]["ratio"]) in row


def test_a_program_runs_as_a_script(tmp_path):
    output = tmp_path / "run.json"
    assert main(["gravity", "--as-script", "--size", "tenth", *QUICK, "--output", str(output)]) == 0
    results = json.loads(output.read_text())["programs"]["arrays.gravity"]
    assert list(results) == ["eager", "dy2st.script"]
    assert len(results["dy2st.script"]["rounds"]) == 2


def test_names_choose_sets_and_programs(capsys):
    assert main(["small", "box_iou", "--skip", "small.logged_stack", "policy_mlp", "--list"]) == 0
    listed = capsys.readouterr().out.split()
    assert listed == ["small.tiny_expression", "small.cartpole_step", "fusion.box_iou"]


def test_a_size_chooses_the_programs_that_have_it(capsys):
    assert main(["small", "gravity", "viterbi", "--size", "small", "--list"]) == 0
    assert capsys.readouterr().out.split() == ["science.viterbi"]
    assert main(["pretrained", "gravity", "--size", "tenfold", "--list"]) == 0
    assert capsys.readouterr().out.split() == ["arrays.gravity"]


def test_sizes_scale_the_work():
    extents = sizes(100, 1, power=2)(lambda *extents: extents)
    assert extents() == (100, 1)
    assert [extents(size) for size in SIZES] == [(32, 1), (100, 1), (316, 3), (101, 1)]


@pytest.fixture
def default_dtype():
    yield
    torch.set_default_dtype(torch.float32)


# The published models take seconds each to set up.
@pytest.mark.parametrize("name", [p for p in all_programs("tenth") if not p.startswith("models.")])
def test_a_program_runs_in_another_form(name, default_dtype):
    program = Program(name, "tenth", transposed=True, float64=True)
    target, args = program.bind(program.fn, program.calls[0])
    with program.grad_mode():
        assert target(*args) is not None


def test_arguments_are_transposed_and_widened(default_dtype):
    state, push = Program("small.cartpole_step", "odd", transposed=True, float64=True).calls[0]
    assert (state.shape, state.stride(), push.dtype) == ((65, 4), (1, 65), torch.float64)
    assert Program("arrays.gravity", transposed=True).calls[0][0].flags.f_contiguous


def test_the_work_is_the_products_and_what_crosses_the_call():
    weights, biases = 24 * 64 + 64 * 64 + 64 * 6, 64 + 64 + 6
    expected = [(2 * weights, 4 * (24 + weights + biases + 6))]
    assert Entry("small.policy_mlp", "eager").work() == ("torch", expected)
    assert Entry("arrays.gravity", "eager").work() == ("numpy", [(0, 8 * 600 * (3 + 1 + 3))])


def test_a_gather_reads_only_what_it_takes():
    table, rows = torch.ones(1000, 8), torch.tensor([3, 5])
    assert tally(lambda: table[rows] + torch.zeros_like(table)[0])[1:] == (0, 2 * 8 * 4 + 2 * 8)


def test_each_call_is_bound_by_its_own_limit():
    machine = {
        "flops_per_second": 100,
        "bytes_per_second": [[100, 1000], [200, 10]],
        "empty_call_seconds": {"torch": 1},
    }
    limit = limits.least_time(machine, "torch", [(0, 150), (300, 150), (300, 500)])
    assert limit == {"seconds": 1 + 3 + 50, "binding": "bandwidth", "flops": 600, "bytes": 800}


def test_numba_is_a_peer_only_for_numpy_programs():
    assert "numba" in settings_for("science.viterbi", contest.Settings()).contenders
    assert "numba" not in settings_for("small.policy_mlp", contest.Settings()).contenders


@pytest.mark.parametrize("argv", [["smal"], ["--rounds", "0"], ["-c", "cython"]])
def test_a_bad_argument_is_named(argv, capsys):
    with pytest.raises(SystemExit):
        main(argv)
    assert argv[-1] in capsys.readouterr().err.splitlines()[-1]


def test_a_program_that_cannot_be_set_up_is_reported():
    results = contest.contest("small.missing", contest.Settings(("eager",)), lambda stage: None)
    assert "AttributeError" in results["eager"]["error"]


def test_a_worker_that_runs_out_of_time_is_killed():
    worker = Worker(("arrays.gravity", "eager", "tenth"), {})
    with pytest.raises(contest.Failure, match="not finished"):
        worker.call("time", 1000, limit=0)
    assert not multiprocessing.active_children()
    worker.close()


def test_training_is_checked_by_its_weights_and_gradients_too():
    entry = Entry("training.mlp_adam", "eager")
    assert len(entry.warm_up()[1]) == WARM_UPS + 6 + 6
    assert not entry.has_dropout()
    assert Entry("learning.citation_graph", "eager").has_dropout()


def fake_workers(monkeypatch, **faults):
    """Workers that take set times. A fault replaces one of torch.compile's answers."""
    times = {"eager": 4.0, "torch.compile": 2.0, "reduce-overhead": 5.0, "numba": 5.0}

    class Worker:
        def __init__(self, arguments, environment):
            contender = arguments[1]
            self.answers = {
                "environment": {},
                "warm_up": (1.0, [np.ones(3)]),
                "has_vector_inductor": True,
                "has_dropout": False,
                "time": times.get(contender, 1.0),
                "facts": {"peak_bytes": 0},
            } | (faults if contender == "torch.compile" else {})

        def call(self, method, *args, limit=None):
            if isinstance(self.answers[method], Exception):
                raise self.answers[method]
            return self.answers[method]

        def close(self):
            pass

    monkeypatch.setattr(contest, "Worker", Worker)
    monkeypatch.setattr(contest, "PAUSE", 0)


@pytest.mark.parametrize(
    ("faults", "ratio", "error"),
    [
        ({}, 2, None),
        ({"warm_up": contest.Failure("not finished after 1 s")}, 4, "not finished after 1 s"),
        ({"warm_up": (1.0, [np.zeros(3)]), "has_dropout": True}, 2, None),
        ({"time": contest.Failure("died with status -11")}, 4, "died with status -11"),
        (
            {"warm_up": (1.0, [np.arange(3.0)])},
            4,
            "wrong result: 2 of 3 elements differ from eager's",
        ),
    ],
)
def test_the_ratio_is_to_the_best_peer_that_finished(monkeypatch, faults, ratio, error):
    fake_workers(monkeypatch, **faults)
    results = contest.contest("small.any", contest.Settings(), lambda stage: None)
    assert results["dy2st.compile"]["ratio"] == ratio
    assert results["torch.compile"].get("error") == error
    assert ("FAILED" in "".join(report.rows("small.any", results))) == bool(error)


def test_a_scalar_inductor_is_refused(monkeypatch, tmp_path):
    fake_workers(monkeypatch, has_vector_inductor=False)
    assert main(["tiny_expression", "--no-limits", "--output", str(tmp_path / "run.json")]) == 2
    assert not (tmp_path / "run.json").exists()


def test_results_must_match_in_number_type_and_value():
    expected = [np.array([1.0, np.nan]), np.array([100_000])]
    assert contest.mismatch([np.array([1.0005, np.nan]), expected[1]], expected) is None
    assert contest.mismatch(expected[:1], expected)
    assert contest.mismatch([expected[0].astype(np.float32), expected[1]], expected)
    assert contest.mismatch([np.array([1.0, 0.0]), expected[1]], expected)
    assert contest.mismatch([expected[0], np.array([100_001])], expected)


def test_the_demo_compiles_its_programs(capsys):
    demo.main(["small.tiny_expression"])
    row = capsys.readouterr().out.splitlines()[1]
    assert row.startswith("tiny_expression")
    assert "no compiled code" not in row
