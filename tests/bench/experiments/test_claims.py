"""Each rule can hold, hold in part, fail and go undecided, on trials made for the purpose."""

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT
from umaxent_bench.bench.experiments.claims import reason_in
from umaxent_bench.bench.runner.suite import read_suite

U = 157.8  # The error of zero weights in the built-in scenario.
KLD = {
    "uMaxEnt": {10: 0.3, 100: 0.1, 1000: 0.05, 10000: 0.0105},
    "Inf Obs": {10: 0.01, 100: 0.01, 1000: 0.01, 10000: 0.01},
    "ML MaxEnt": {10: 0.5, 100: 0.3, 1000: 0.3, 10000: 0.28},
}
STALLING = {1: 150, 8: 110, 64: 105, 256: 110, 1024: 110, 4096: 115}
ILE = {"uMaxCausalEntIRL": STALLING | {4096: 1}} | dict.fromkeys(["WOERR", "cHiddenDataEM"], STALLING)
ILE["ML"] = dict.fromkeys(STALLING, 150)


def table(name, change=None, trials=100):
    return pd.DataFrame(
        {
            "noise": noise,
            "trial": trial,
            "method": method,
            "n": n,
            name: (change or {}).get((noise, method, n), score),
        }
        for noise in (["low", "high"] if name == "ile" else [""])
        for trial in range(trials)
        for method, scores in {"kld": KLD, "ile": ILE}[name].items()
        for n, score in scores.items()
    ).astype({name: float})


def judge(name, trials):
    return list(read_suite(ROOT / f"suites/{name}.toml")[1].claims(trials))


def exceptions(name, trials, case=""):
    return {
        claim.number: f"{claim.verdict}: {reason_in(claim.measured)}"
        for claim in judge(name, trials)
        if claim.verdict != "holds" and case in claim.case
    }


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("kld", {}, {}),
        ("kld", {("", "uMaxEnt", 1000): 0.1}, {1: "in part: It stalls short of Inf Obs"}),
        ("kld", {("", "uMaxEnt", 10): 0.1}, {1: "in part: It does not improve at first"}),
        ("kld", {("", "uMaxEnt", 1000): 0.0105}, {}),  # It has arrived, so it need not fall further.
        ("kld", {("", "uMaxEnt", 10000): 0.0111}, {2: "does not hold: They still differ at the largest N"}),
        ("kld", {("", "ML MaxEnt", 10000): 0.269}, {3: "in part: It improves further"}),
        ("kld", {("", "ML MaxEnt", 10000): 0.331}, {3: "in part: It gets worse"}),
        ("kld", {("", "ML MaxEnt", n): 0.011 for n in (1000, 10000)}, {3: "in part: It ends no higher"}),
        ("ile", {}, {}),
        ("ile", {("low", "cHiddenDataEM", 1): 105}, {4: "in part: It does not improve at first"}),
        ("ile", {("low", "cHiddenDataEM", 1024): 94}, {4: "in part: It improves further"}),
        ("ile", {("low", "cHiddenDataEM", 4096): 126}, {4: "in part: It gets worse"}),
        ("ile", {("low", "cHiddenDataEM", 64): 3}, {4: "in part: Its error gets low"}),
        ("ile", {("low", "ML", 64): 134}, {5: "does not hold: It improves"}),
        ("ile", {("low", "ML", 64): 135}, {}),
        ("ile", {("low", "WOERR", 4096): 94}, {6: "in part: It improves further"}),
        ("ile", {("low", "WOERR", 4096): 126}, {6: "in part: It gets worse"}),
        (
            "ile",
            {("low", "WOERR", 64): 20, ("low", "WOERR", 4096): 150},
            {6: "does not hold: It improves further; it gets worse"},
        ),
        ("ile", {("high", "WOERR", 4096): 94}, {7: "in part: WOERR improves further"}),
        ("ile", {("high", "uMaxCausalEntIRL", 4096): 13}, {8: "in part: uMaxCausalEntIRL is not accurate"}),
        (
            "ile",
            {("low", "ML", 4096): 1, ("high", "ML", 4096): 1},
            {
                5: "does not hold: It improves",
                7: "in part: ML improves further",
                8: "in part: A control is accurate too",
            },
        ),
    ],
)
@pytest.mark.slow
def test_a_part_fails_just_past_its_threshold(name, change, expected):
    assert exceptions(name, table(name, change)) == expected


def test_the_mean_and_the_median_are_judged_apart():
    trials = table("kld")
    trials.loc[(trials["method"] == "ML MaxEnt") & (trials["n"] == 10000) & (trials["trial"] < 20), "kld"] = (
        9.0
    )
    assert exceptions("kld", trials, "mean") == {3: "in part: It gets worse"}
    assert exceptions("kld", trials, "median") == {}


def test_trials_are_paired():
    """A spread between trials, which every size shares, must not blur a change."""
    trials = table("ile", {("low", "WOERR", 4096): 130})
    trials["ile"] += (trials["method"] == "WOERR") * 500.0 * (trials["trial"] % 2)
    assert exceptions("ile", trials) == {6: "in part: It gets worse"}


def test_a_noisy_curve_decides_nothing():
    trials = table("ile")
    ours = (trials["method"] == "ML") & (trials["noise"] == "low") & (trials["n"] > 1)
    trials.loc[ours, "ile"] += np.where(trials.loc[ours, "trial"] % 2, 140, -140)
    assert exceptions("ile", trials) == {5: "undecided: Too few trials to tell whether it never improves"}


@pytest.mark.slow
def test_flat_curves_that_are_all_or_nothing_seldom_fail():
    rng, failures = np.random.default_rng(0), 0
    trials = table("ile")
    ours = trials["method"] == "ML"
    for _ in range(30):
        trials.loc[ours, "ile"] = U * (rng.random(ours.sum()) < 0.6)
        failures += judge("ile", trials)[1].verdict == "does not hold"
    assert failures <= 3


def test_trials_that_all_agree_may_still_be_too_few():
    """Twenty trials with no failure do not rule out one in twenty."""
    assert exceptions("ile", table("ile", trials=20))[8].startswith("undecided: Too few trials")


@pytest.mark.parametrize(
    ("name", "keep", "numbers", "need"),
    [
        ("ile", "n != 8", [6, 7], "a size from 4 to 8"),
        ("ile", "method != 'WOERR'", [6, 7, 8], "trials of WOERR"),
        ("ile", "trial < 19", [4, 5, 6, 7, 8], "20 or more trials"),
        ("kld", "method != 'Inf Obs'", [1, 2], "trials of Inf Obs"),
    ],
)
def test_a_run_that_lacks_something_says_what(name, keep, numbers, need):
    found = exceptions(name, table(name).query(keep))
    assert list(found) == numbers
    assert all(text.startswith("undecided: It needs") and need in text for text in found.values())


def test_failed_fits_are_counted_in_the_verdict():
    trials = table("ile")
    trials.loc[(trials["method"] == "ML") & (trials["trial"] == 0), "ile"] = np.nan
    assert "without 6 failed fits of ML" in judge("ile", trials)[1].measured
