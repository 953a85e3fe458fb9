"""Putting new methods beside an arena's stored results, without running its methods again."""

from pathlib import Path

import pandas as pd

from umaxent_bench.core.inputs import Document

from ..runner.catalogue import built_in_suites
from ..runner.run import Run
from ..runner.suite import Entry, built_in_arena, parse_suite, toml_in
from .results import Results, read_results
from .standings import RANKED
from .summary import summarise

_SETTINGS = "sizes", "scenario", "worlds", "experts", "metrics"
_SHARED = "seed", "trials", *_SETTINGS


def stored_results(folder: Path, out: Path) -> Results:
    stored = read_results(folder)
    if stored.standings is None:
        raise ValueError(f"beside: {folder} must be the results of an arena, with its trials.csv")
    version, ours = (
        suite.get("version") for suite in (stored.manifest["suite"]["scenario"], built_in_arena().scenario)
    )
    if version not in (None, ours):
        raise ValueError(
            f"beside: {folder} is of arena version {version}, and this release runs version {ours}, whose "
            "worlds and seeds differ, so their scores cannot be compared; run `make arena` for new ones"
        )
    if folder.resolve() == out.resolve():
        raise ValueError(f"beside: {folder} would be overwritten; choose another folder as out")
    return stored


def same_trials_as(stored: Results, overrides: Document) -> Document:
    """Return overrides of a suite file that make it draw the stored trials, or those of another seed."""
    suite = stored.manifest["suite"]
    if overrides["seed"] in (None, suite["seed"]) and (overrides["trials"] or 0) > suite["trials"]:
        raise ValueError(
            f"beside: the stored results have the seed {suite['seed']}, and {suite['trials']} trials"
        )
    shared = {key: suite.get(key, []) for key in _SHARED}
    return shared | {key: value for key, value in overrides.items() if value is not None}


def refuse_other_settings(path: Path, stored: Results, seed: int | None) -> None:
    """An entry's file may repeat the stored settings. Any others would be ignored, so they are refused."""
    if path.resolve() in (built_in.resolve() for built_in in built_in_suites().values()):
        return
    own, theirs = toml_in(path), stored.manifest["suite"]
    if seed is None and own.get("seed", theirs["seed"]) != theirs["seed"]:
        raise ValueError(f"{path}: seed: the stored one is {theirs['seed']}; for another, give --seed")
    # The stored suite is whole, so it fills in whatever the entry's file leaves out.
    scenario = own.get("scenario", {})
    wanted = {key: own[key] for key in _SETTINGS if own.get(key)}
    wanted |= {"scenario": theirs["scenario"] | scenario} if isinstance(scenario, dict) else {}
    asked, fixed = (parse_suite(theirs | changes, str(path))[0] for changes in (wanted, {}))
    for key in _SETTINGS:
        if getattr(asked, key) != getattr(fixed, key):
            raise ValueError(
                f"{path}: {key}: beside stored results, only methods can be added, and this differs from "
                "theirs. Remove it, or run the whole suite without beside"
            )


def leaders_to_run_again(stored: Results, seed: int | None) -> list[Entry]:
    """On trials of a new seed, the built-in methods that lead any division are run beside the entry."""
    standings, suite = stored.standings, stored.manifest["suite"]
    if seed in (None, suite["seed"]):
        return []
    assert standings is not None
    listed = {entry["name"]: Entry(**entry) for entry in suite["methods"]}
    entries = {
        name: listed.get(name) or Entry(name=name)
        for name in stored.methods
        if name not in standings.controls
    }
    known = [name for name, entry in entries.items() if (entry.call or name) in stored.experiment.methods]
    if not known:
        raise ValueError("beside: the stored results have no built-in method to run on a new seed")
    leaders = set[str]()
    for part in [(), *(("division", name) for name in standings.ranked_divisions)]:
        ranking = standings.ranking(RANKED, *part).loc[known]
        leaders |= {*ranking.index[ranking["bold"]], *ranking["mean"].dropna().sort_values().index[:1]}
    return [entries[name] for name in known if name in leaders]


def check_fits_beside(run: Run, stored: Results) -> None:
    experiment = run.job.experiment
    manifest = stored.manifest
    divisions = experiment.divisions()
    settings = [one for one in manifest["settings"] if not divisions or one["division"] in divisions]
    # Results from before a built-in metric was added do not have it.
    metrics = {
        name: better
        for name, better in experiment.directions().items()
        if name in manifest["metrics"] or name not in experiment.metrics
    }
    if experiment.settings() != settings or metrics != manifest["metrics"]:
        raise ValueError(
            "beside: only methods can be added to stored results, not worlds, experts or metrics"
        )
    if taken := set(run.methods()) & set(stored.methods):
        raise ValueError(f"beside: the stored results have a method {min(taken)!r}; give yours another name")


def joined(stored: Results, new: Results) -> Results:
    assert stored.trials is not None
    assert new.trials is not None
    earlier = stored.trials[stored.trials["trial"].isin(new.trials["trial"])]
    if "division" in new.setting_columns:
        earlier = earlier[earlier["division"].isin(new.trials["division"])]
    trials = pd.concat([earlier.astype({"iterations": "Int64"}), new.trials], ignore_index=True)
    trials = trials.drop(columns=list(new.manifest["metrics"].keys() - stored.manifest["metrics"].keys()))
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
        "metrics": stored.manifest["metrics"],
        "controls": stored.manifest["controls"] + new.manifest["controls"],
        "beside": {key: stored.manifest[key] for key in ("created", "package_fingerprint", "machine")},
        **({"tuned": tuned} if tuned else {}),
    }
    summary = summarise(trials, new.setting_columns, list(manifest["metrics"]))
    return Results(manifest, summary, new.claims, trials)
