"""The gate's rule on synthetic samples, and the history. Nothing here reads a clock."""

import json

import numpy as np
import pytest

from tests.benchmarks import history
from tests.benchmarks.decision import Evidence, objections
from tests.benchmarks.timing import alone

NOT_COMPARED = "Not compared, though both sides should have it"


def simulated(rng, slowdown, between_processes=0.02, between_calls=0.1):
    evidence = Evidence()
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
        (Evidence([1.05, 1.051, 1.049]), "same", None),
        (Evidence([0.8, 2.5, 1.1]), "too noisy to tell", None),
        (Evidence([0.8, 1.25, 1.0]), "too noisy to tell", None),
        (Evidence([1.0] * 3, peak_bytes={"base": 1e7, "new": 2e7}), "more memory", "Memory regression: case"),
        (Evidence([1.25, 1.26, 1.24]), "regression", "Speed regression: case"),
        (Evidence([0.5, 0.51, 0.49]), "faster", None),
        (Evidence(in_new=False), "removed", None),
        (Evidence(in_base=False, errors={"base": "ImportError"}), "new", None),
        (Evidence(errors={"base": "AssertionError"}), "not compared", f"{NOT_COMPARED}: case"),
        (Evidence([1.0, 1.0], errors={"new": "AssertionError"}), "failing", "Failing benchmark: case"),
    ],
)
def test_verdicts(evidence, verdict, objection):
    assert evidence.verdict() == verdict
    assert objections({"case": evidence, "other": Evidence([1.0, 1.01, 0.99])}) == [objection] * bool(
        objection
    )


def test_times_on_a_shared_core_give_the_times_alone():
    """Jobs of 1 and 1.5 seconds take turns until the first ends at 2; the other then ends at 2.5."""
    assert alone({"base": 2.0, "new": 2.5}) == {"base": 1.0, "new": 1.5}


def test_comparing_nothing_fails():
    assert objections({"case": Evidence(errors={"base": "ImportError"})}) == [
        f"{NOT_COMPARED}: case",
        "Nothing could be compared",
    ]


def test_a_clear_verdict_needs_no_more_rounds():
    assert not Evidence([12.1, 11.8]).wants_another_round()
    assert Evidence([1.12, 1.02, 1.07]).wants_another_round()


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([1, 1.1, 1, 1.5, 1.6, 1.5, 1.5], [3]),
        ([1, 1, 1, 3, 1, 1], []),
        ([2, 2, 1, 1, 1, 3, 3], [2, 5]),
        ([1], []),
    ],
)
def test_steps(seconds, expected):
    assert history.steps(seconds) == expected


def test_a_new_machine_is_not_a_step(tmp_path):
    for day, (cpu, seconds, iterations) in enumerate(
        [("A", 1, 5)] * 2 + [("B", 3, 5)] * 2 + [("A", 2, 9)] * 2, 1
    ):
        report = {
            "machine_info": {"cpu": {"brand_raw": cpu, "count": 2}, "python_version": "3.11"},
            "commit_info": {"id": str(day) * 40, "dirty": False},
            "datetime": f"2026-01-0{day}T00:00:00+00:00",
            "benchmarks": [
                {
                    "param": "fit",
                    "stats": {"min": seconds, "median": seconds, "rounds": 5},
                    "extra_info": {"iterations": iterations},
                }
            ],
        }
        (tmp_path / "report").write_text(json.dumps(report))
        history.record(tmp_path / "report", tmp_path)
    notes = history.plot(history.load(tmp_path), tmp_path / "history.png")
    assert notes == ["fit: 2.00 times the time at 5555555", "fit: 5 to 9 iterations at 5555555"]


def test_a_processor_with_no_brand(tmp_path):
    machine, commit = (
        {"cpu": {"arch": "ARM_8", "count": 2}, "python_version": "3.11"},
        {"id": "0" * 40, "dirty": False},
    )
    (tmp_path / "report").write_text(
        json.dumps(
            {"machine_info": machine, "commit_info": commit, "datetime": "2026-01-01", "benchmarks": []}
        )
    )
    assert json.loads(history.record(tmp_path / "report", tmp_path).read_text())["machine"].startswith(
        "ARM_8 ("
    )
