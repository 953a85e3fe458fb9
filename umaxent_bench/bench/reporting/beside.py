"""Putting new methods beside an arena's stored results, without running its methods again."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..runner.run import Run
from .results import Results, read_results
from .summary import summarise

_SHARED = "seed", "trials", "sizes", "scenario", "worlds", "experts", "metrics"


def stored_results(folder: Path, out: Path) -> Results:
    stored = read_results(folder)
    if stored.standings is None:
        raise ValueError(f"beside: {folder} must be the results of an arena, with its trials.csv")
    if folder.resolve() == out.resolve():
        raise ValueError(f"beside: {folder} would be overwritten; choose another folder as out")
    return stored


def same_trials_as(stored: Results, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return overrides of a suite file that make it draw the stored trials, or the first few of them."""
    suite = stored.manifest["suite"]
    if overrides["seed"] not in (None, suite["seed"]) or (overrides["trials"] or 0) > suite["trials"]:
        raise ValueError(
            f"beside: the stored results have the seed {suite['seed']}, and {suite['trials']} trials"
        )
    shared = {key: suite.get(key, []) for key in _SHARED}
    return shared | {key: value for key, value in overrides.items() if value is not None}


def check_fits_beside(run: Run, stored: Results) -> None:
    experiment = run.job.experiment
    manifest = stored.manifest
    if experiment.settings() != manifest["settings"] or experiment.directions() != manifest["metrics"]:
        raise ValueError(
            "beside: only methods can be added to stored results, not worlds, experts or metrics"
        )
    if taken := set(run.methods()) & set(stored.methods):
        raise ValueError(f"beside: the stored results have a method {min(taken)!r}; give yours another name")


def joined(stored: Results, new: Results) -> Results:
    assert stored.trials is not None
    assert new.trials is not None
    earlier = stored.trials[stored.trials["trial"].isin(new.trials["trial"])]
    trials = pd.concat([earlier.astype({"iterations": "Int64"}), new.trials], ignore_index=True)
    if trials.groupby([*new.setting_columns, "trial", "n"])["digest"].nunique().max() > 1:
        raise ValueError(
            "beside: this machine or release draws other data than the stored results had, so they cannot "
            "be compared; run the whole suite instead"
        )
    tuned = {
        division: stored.manifest.get("tuned", {}).get(division, {}) | chosen
        for division, chosen in new.manifest.get("tuned", {}).items()
    }
    manifest = new.manifest | {
        "methods": stored.manifest["methods"] | new.manifest["methods"],
        "controls": stored.manifest["controls"] + new.manifest["controls"],
        "beside": {key: stored.manifest[key] for key in ("created", "package_fingerprint", "machine")},
        **({"tuned": tuned} if tuned else {}),
    }
    summary = summarise(trials, new.setting_columns, list(manifest["metrics"]))
    return Results(manifest, summary, new.claims, trials)
