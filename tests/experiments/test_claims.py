"""Each rule can hold, fail, and go untested."""

import pandas as pd
import pytest

from tests.support import ROOT
from umaxent_bench.runner.suite import read_suite

KLD = {
    "uMaxEnt": {100: 0.1, 1000: 0.05, 10000: 0.0105},
    "Inf Obs": {100: 0.01, 1000: 0.01, 10000: 0.01},
    "ML MaxEnt": {100: 0.3, 1000: 0.3, 10000: 0.28},
}
STALLING = {1: 150, 4: 140, 16: 120, 64: 100, 256: 110, 4096: 140}
ILE = {"uMaxCausalEntIRL": STALLING | {4096: 7}} | dict.fromkeys(["ML", "WOERR", "cHiddenDataEM"], STALLING)


def verdicts(name, curves, change=None, without=None):
    rows = [
        {
            "noise": noise,
            "trial": trial,
            "method": method,
            "n": n,
            name: (change or {}).get((noise, method, n), score),
        }
        for noise in (["low", "high"] if name == "ile" else [""])
        for trial in range(3)
        for method, scores in curves.items()
        for n, score in scores.items()
        if n != without
    ]
    claims = read_suite(ROOT / f"suites/{name}.toml")[1].claims(pd.DataFrame(rows))
    return {
        claim.number: claim.verdict
        for claim in claims
        if "argmax" not in claim.case and claim.verdict != "holds"
    }


@pytest.mark.parametrize(
    ("name", "change", "failing"),
    [
        ("kld", {}, []),
        ("kld", {("", "uMaxEnt", 1000): 0.1}, [1]),
        ("kld", {("", "uMaxEnt", 10000): 0.0111}, [2]),
        ("kld", {("", "ML MaxEnt", 10000): 0.26}, [3]),
        ("kld", {("", "ML MaxEnt", 10000): 0.1, ("", "ML MaxEnt", 1000): 0.1}, [3]),
        ("ile", {}, []),
        ("ile", {("low", "cHiddenDataEM", 64): 150}, [4]),
        ("ile", {("low", "cHiddenDataEM", 4096): 98}, [4]),
        ("ile", {("low", "cHiddenDataEM", 4096): 15, ("low", "cHiddenDataEM", 256): 15}, [4]),
        ("ile", {("low", "ML", 4096): 134}, [5]),
        ("ile", {("low", "WOERR", 4096): 107}, [6]),
        ("ile", {("low", "WOERR", 4096): 1}, [6]),
        ("ile", {("high", "WOERR", 4096): 125}, [7]),
        ("ile", {("high", "uMaxCausalEntIRL", 4096): 8}, [8]),
        ("ile", {("low", "ML", 4096): 7, ("high", "ML", 4096): 7}, [5, 7, 8]),
    ],
)
def test_a_rule_fails_just_past_its_threshold(name, change, failing):
    assert verdicts(name, KLD if name == "kld" else ILE, change) == dict.fromkeys(failing, "does not hold")


def test_a_run_too_small_for_a_rule_does_not_test_it():
    assert verdicts("ile", ILE, without=16) == {6: "not tested"}
    assert verdicts("kld", KLD, without=10000)[3] == "not tested"
