"""The gate's rule on synthetic samples, and its reports. Nothing here depends on a time."""

import json

import numpy as np
import pytest

from umaxent_bench.tracking.evidence import Answer, Comparison
from umaxent_bench.tracking.libraries import changed_pins
from umaxent_bench.tracking.reports import Report
from umaxent_bench.tracking.repository import Commit
from umaxent_bench.tracking.timing import alone

BASE = Commit("a" * 40, "", "", 1)
NOT_COMPARED = "Not compared, though both sides should have it"


def objections(evidence):
    return Report(BASE, {}, {}, evidence).objections()


def simulated(rng, slowdown, between_processes=0.02, between_calls=0.1):
    evidence = Comparison()
    while evidence.wants_another_round():
        load = rng.choice([1, 2.5], 12)  # A busy neighbour slows both sides of a pair alike.
        base, new = (
            load * rng.lognormal(rng.normal(0, between_processes), between_calls, 12) for _ in range(2)
        )
        evidence.add_round(list(base), list(slowdown * new))
    return evidence


@pytest.mark.parametrize(
    ("slowdown", "least", "most"),
    [(1.0, 0, 1), (1.03, 0, 12), (1.15, 270, 300), (1.25, 298, 300), (0.5, 0, 0)],
)
def test_alarms_in_300_noisy_runs(slowdown, least, most):
    rng = np.random.default_rng(0)
    assert least <= sum(simulated(rng, slowdown).verdict() == "regression" for _ in range(300)) <= most


@pytest.mark.parametrize(
    ("evidence", "verdict", "objection"),
    [
        (Comparison([1.05, 1.051, 1.049]), "same", None),
        (Comparison([0.8, 2.5, 1.1]), "too noisy to tell", None),
        (Comparison([0.8, 1.25, 1.0]), "too noisy to tell", None),
        (
            Comparison([1.0] * 3, answers={"base": Answer(10**7), "new": Answer(2 * 10**7)}),
            "more memory",
            "Memory regression: case",
        ),
        (Comparison([1.25, 1.26, 1.24]), "regression", "Speed regression: case"),
        (Comparison([0.5, 0.51, 0.49]), "faster", None),
        (Comparison(skipped={"base"}), "new", None),
        (Comparison([1.05, 1.051, 1.049], threshold=0.03), "regression", "Speed regression: case"),
        (Comparison(is_new=True, failures={"base": "ImportError"}), "new", None),
        (Comparison(failures={"base": "AssertionError"}), "not compared", f"{NOT_COMPARED}: case"),
        (Comparison([1.0, 1.0], failures={"new": "AssertionError"}), "failing", "Failing benchmark: case"),
    ],
)
def test_verdicts(evidence, verdict, objection):
    assert evidence.verdict() == verdict
    assert objections({"case": evidence, "other": Comparison([1.0, 1.01, 0.99])}) == [objection] * bool(
        objection
    )


def test_times_on_a_shared_core_give_the_times_alone():
    """Jobs of 1 and 1.5 seconds take turns until the first ends at 2; the other then ends at 2.5."""
    assert alone({"base": 2.0, "new": 2.5}) == {"base": 1.0, "new": 1.5}


def test_comparing_nothing_fails():
    assert objections({"case": Comparison(failures={"base": "ImportError"})}) == [
        f"{NOT_COMPARED}: case",
        "Nothing could be compared",
    ]


def test_a_clear_verdict_needs_no_more_rounds():
    assert not Comparison([12.1, 11.8]).wants_another_round()
    assert Comparison([1.12, 1.02, 1.07]).wants_another_round()


def test_the_verdict_is_written_as_json_and_markdown():
    evidence = {
        "slower": Comparison([1.25, 1.26, 1.24], [0.002] * 3),
        "broken": Comparison(failures={"new": "KeyError: <b>|"}),
    }
    report = Report(BASE, {"numba": "0.61.0", "numpy": "2.0"}, {"numba": "0.62.0", "numpy": "2.0"}, evidence)
    found, text = json.loads(report.as_json()), report.as_markdown()
    assert (found["passed"], found["objections"]) == (
        False,
        ["Speed regression: slower", "Failing benchmark: broken"],
    )
    assert found["benchmarks"]["slower"]["ratio"] == pytest.approx(1.25, abs=1e-4)
    assert text.startswith("# The gate failed")
    assert "| numba | 0.61.0 | 0.62.0 |" in text
    assert "numpy" not in text
    assert r"KeyError: \<b\>\|" in text


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [(1.0, "same"), (1.01, "same"), (0.8, "same"), (1.1, "less accurate"), (np.nan, "less accurate")],
)
def test_losses_are_paired_by_trial(factor, verdict):
    errors = dict(zip("abcdefghijkl", np.geomspace(0.01, 0.3, 12), strict=True))
    base, new = Answer(), Answer()
    base.note({"losses": {"error": errors}})
    new.note({"losses": {"error": {key: factor * errors[key] for key in reversed(errors)} | {"unpaired": 9}}})
    assert Comparison(answers={"base": base, "new": new}).verdict() == verdict


def test_only_a_pin_that_the_working_tree_lacks_is_installed_apart():
    assert changed_pins("NumPy==1.0\nabsent-tool==1", "numpy==1.0\nabsent_tool==2") == []
    assert changed_pins(f"numpy=={np.__version__}", "numpy==1.0") == []
    assert changed_pins("# Pins\nnumpy==1.0\ndropped==3", "numpy==2.0") == ["numpy==1.0", "dropped==3"]
