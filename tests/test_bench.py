"""The benchmark harness. Nothing here depends on how long anything takes."""

import json
import multiprocessing

import numpy as np
import pytest

from bench import contest, demo, report
from bench.__main__ import main, settings_for
from bench.entry import WARM_UPS, Entry
from bench.worker import Worker

QUICK = ["--rounds", "2", "--round-seconds", "0.001"]


def test_a_run_reports_every_contender(tmp_path, capsys):
    output = tmp_path / "run.json"
    contenders = ["dy2st.compile", "dy2st.enable"]
    unfit = "jax.jit"  # The program has no rewrite.
    assert main(["tiny_expression", "-c", *contenders, unfit, *QUICK, "--output", str(output)]) == 0

    record = json.loads(output.read_text())
    results = record["programs"]["small.tiny_expression"]
    assert list(results) == ["eager", "dy2st.compile", "dy2st.enable"]
    for name in contenders:
        assert len(results[name]["rounds"]) == 2
        assert results[name]["ratio"] == results["eager"]["seconds"] / results[name]["seconds"]
        assert results[name]["runs_per_timing"] == results[name]["compiles"] == 1
        assert results[name]["compiles_while_timed"] == 0
        assert record["sets"]["small"][name]["ratio"] == pytest.approx(results[name]["ratio"])
    assert "small, geometric mean" in capsys.readouterr().out


def test_names_choose_sets_and_programs(capsys):
    assert main(["small", "box_iou", "--skip", "small.logged_stack", "policy_mlp", "--list"]) == 0
    listed = capsys.readouterr().out.split()
    assert listed == ["small.tiny_expression", "small.cartpole_step", "fusion.box_iou"]


def test_a_size_chooses_the_programs_that_have_it(capsys):
    assert main(["small", "gravity", "viterbi", "--size", "tenfold", "--list"]) == 0
    assert capsys.readouterr().out.split() == ["arrays.gravity"]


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
    worker = Worker(("arrays.gravity", "eager", "small"), {})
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

    class Worker:
        def __init__(self, arguments, environment):
            contender = arguments[1]
            self.answers = {
                "environment": {},
                "warm_up": (1.0, [np.ones(3)]),
                "has_vector_inductor": True,
                "has_dropout": False,
                "time": {"eager": 4.0, "torch.compile": 2.0, "numba": 5.0}.get(contender, 1.0),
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
    assert main(["tiny_expression", "--output", str(tmp_path / "run.json")]) == 2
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
