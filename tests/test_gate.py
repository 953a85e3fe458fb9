"""The gate's rule on synthetic samples, and its reports. Nothing here depends on a time."""

import json

import numpy as np
import pytest

from tests.benchmarks import accuracy, commands, gate
from tests.benchmarks.decision import Evidence, objections
from tests.benchmarks.timing import alone, time_both
from tests.benchmarks.trees import Commit, Repository, UsageError, is_installed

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
        (
            Evidence([1.0] * 3, answers={"base": {"peak_bytes": 1e7}, "new": {"peak_bytes": 2e7}}),
            "more memory",
            "Memory regression: case",
        ),
        (Evidence([1.25, 1.26, 1.24]), "regression", "Speed regression: case"),
        (Evidence([0.5, 0.51, 0.49]), "faster", None),
        (Evidence(in_new=False), "removed", None),
        (Evidence(in_base=False, failures={"base": "ImportError"}), "new", None),
        (Evidence(failures={"base": "AssertionError"}), "not compared", f"{NOT_COMPARED}: case"),
        (Evidence([1.0, 1.0], failures={"new": "AssertionError"}), "failing", "Failing benchmark: case"),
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
    assert objections({"case": Evidence(failures={"base": "ImportError"})}) == [
        f"{NOT_COMPARED}: case",
        "Nothing could be compared",
    ]


def test_a_clear_verdict_needs_no_more_rounds():
    assert not Evidence([12.1, 11.8]).wants_another_round()
    assert Evidence([1.12, 1.02, 1.07]).wants_another_round()


def test_the_gate_runs_a_benchmark_on_both_sides():
    tree, name = Repository().working_tree(), "fit/maxent-classic/N=100"
    found = Evidence()
    time_both(tree, tree, {name: found}, lambda evidence: len(evidence.ratios) < 2)
    assert (len(found.ratios), found.failures) == (2, {})
    assert found.by_side("iterations")["new"] == found.by_side("iterations")["base"] > 1
    assert 0 < found.by_side("error")["new"] < 1.01e-8
    assert found.by_side("peak_bytes")["new"] > 1000


def test_the_verdict_is_written_as_json_and_markdown(tmp_path):
    evidence = {
        "slower": Evidence([1.25, 1.26, 1.24], [0.002] * 3),
        "broken": Evidence(failures={"new": "KeyError: <b>|"}),
    }
    versions = {"base": {"numba": "0.61.0", "numpy": "2.0"}, "new": {"numba": "0.62.0", "numpy": "2.0"}}
    outcomes = {"accuracy/kld": accuracy.Outcome("regression", "")}
    gate.write(gate.report_of(Commit("a" * 40, "", "", 1), versions, evidence, outcomes), tmp_path)
    report = json.loads((tmp_path / "gate.json").read_text())
    assert (report["format"], report["passed"]) == (1, False)
    assert report["objections"] == [
        "Accuracy regression: accuracy/kld",
        "Speed regression: slower",
        "Failing benchmark: broken",
    ]
    assert report["benchmarks"]["slower"]["ratio"] == pytest.approx(1.25, abs=1e-4)
    text = (tmp_path / "gate.md").read_text()
    assert text.startswith("# The gate failed")
    assert "| numba | 0.61.0 | 0.62.0 |" in text
    assert "numpy" not in text
    assert r"KeyError: \<b\>\|" in text


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.0, "same"), (1.01, "same"), (0.8, "same"), (1.1, "regression")]
)
def test_gps_errors_are_paired_by_town(factor, verdict):
    errors = np.geomspace(0.01, 0.3, 12)
    assert accuracy.paired(errors, factor * errors).verdict == verdict


def test_only_chooses_by_name(monkeypatch):
    monkeypatch.setenv("ONLY", "Routes")
    assert commands.chosen(gate.NAMES) == ["fit/routes", "fit/routes_by_gps", "accuracy/routes_by_gps"]
    monkeypatch.setenv("ONLY", "rutes")
    with pytest.raises(UsageError, match="'rutes', which is in none of these names: log_likelihood"):
        commands.chosen(gate.NAMES)


def test_a_changed_pin_or_a_missing_library_needs_an_environment_of_its_own():
    assert is_installed(["NumPy>=2", "lazy_loader"], f"# Pins\nnumpy=={np.__version__}\nabsent-tool==1")
    assert not is_installed(["numpy>=1"], "numpy==1.0")
    assert not is_installed(["absent-library"], "")
