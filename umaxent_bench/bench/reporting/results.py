"""The contents of a result folder, and their format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Document

from ..experiments.claims import Claim
from ..experiments.contract import AnyExperiment
from ..runner.folder import MANIFEST, MANIFEST_KIND
from ..runner.provenance import PACKAGE_FINGERPRINT, machine, versions
from ..runner.run import Outcomes, Run
from ..runner.suite import built_in_arena, parse_suite, suggestion
from ..runner.work import KEYS, OUTCOMES
from . import exports
from .standings import Standings
from .summary import summarise

FORMAT = 1
TRIALS, SUMMARY, CLAIMS = "trials.csv", "summary.csv", "claims.csv"
_CLAIM_TEXT = Claim._fields[1:]


@dataclass(frozen=True)
class Results:
    manifest: Document
    summary: pd.DataFrame
    claims: pd.DataFrame
    trials: pd.DataFrame | None  # A published folder has none.
    shown: Sequence[str] = ()  # The methods of a leaderboard, if not all.

    @property
    def setting_columns(self) -> list[str]:
        return list(self.manifest["settings"][0])

    @property
    def methods(self) -> list[str]:
        return list(self.manifest["methods"])

    @property
    def headline_metric(self) -> str:
        return str(next(iter(self.manifest["metrics"])))

    @cached
    def experiment(self) -> AnyExperiment:
        experiment = parse_suite(self.manifest["suite"], MANIFEST)[1]
        experiment.notes = self.manifest.get("notes", {})
        return experiment

    @cached
    def standings(self) -> Standings | None:
        if not self.experiment.ranks or self.trials is None:
            return None
        given = self.trials, self.methods, self.manifest["controls"], self.manifest["metrics"]
        experiment = self.experiment
        return Standings(
            *given, experiment.divisions(), experiment.edition(), self._title, self._entrants, self.shown
        )

    def showing(self, methods: Sequence[str]) -> "Results":
        if methods and self.standings is None:
            raise ValueError("only the report of an arena can show some of its methods")
        for name in set(methods) - set(self.methods):
            raise ValueError(f"these results have no method {name!r}; {suggestion(name, self.methods)}")
        return replace(self, shown=methods)

    @property
    def _title(self) -> str:
        """Say which run a table is of, so that a quick look cannot pass for the official one."""
        suite, edition = self.manifest["suite"], self.experiment.edition()
        official = built_in_arena()
        is_official = suite["trials"] == official.trials and suite["seed"] == official.seed
        is_official &= "only" not in suite["scenario"]
        parts = [edition, "not the official run" * bool(edition and not is_official)]
        parts += [f"{suite['trials']:,} trial{'s' * (suite['trials'] != 1)}", f"seed {suite['seed']}"]
        return ", ".join(filter(None, parts))

    @property
    def _entrants(self) -> list[str]:
        """The methods that are the user's own."""
        calls = {entry["name"]: entry.get("call") for entry in self.manifest["suite"].get("methods", ())}
        families = (
            name if name in calls or name in self.experiment.methods else name.partition(" (")[0]
            for name in self.methods
        )
        return [
            name
            for name, family in zip(self.methods, families, strict=True)
            if (calls.get(family) or family) not in self.experiment.methods
        ]

    def count(self, column: str) -> int:
        """Return how many fits there were: `trials` in all, `unconverged` or `failed`."""
        if column == "failed" and self.trials is not None:  # In any metric.
            return int(self.trials["error"].notna().sum())
        return int(self.summary.loc[self.summary["metric"] == self.headline_metric, column].sum())

    def data_files(self) -> dict[str, bytes]:
        files = {
            SUMMARY: exports.to_csv(self.summary, "%.7g", self.setting_columns),
            CLAIMS: exports.to_csv(self.claims),
        }
        return files if self.trials is None else {TRIALS: exports.to_csv(self.trials), **files}


def results_of(run: Run, outcomes: Outcomes) -> Results:
    experiment = run.job.experiment
    rows = outcomes.rows
    settings, metrics = experiment.settings(), experiment.directions()
    columns = [*settings[0], *KEYS, *metrics, *OUTCOMES]
    types = {**dict.fromkeys([*metrics, "seconds"], float), "iterations": "Int64"}
    trials = pd.DataFrame(rows, columns=columns).astype(types)
    errors = trials["error"].notna()
    trials["error"] = trials["error"].astype(str).where(errors)  # Before pandas 3, NaN would become text.
    if experiment.ranks:
        trials["applicable"] = [row.get("applicable", True) for row in rows]
    sketches = {row["method"]: row["sketch"] for row in rows if "sketch" in row}
    manifest = {
        "kind": MANIFEST_KIND,
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "suite": run.suite.model_dump(mode="json", exclude_none=True),
        "seed": run.suite.seed,
        "settings": settings,
        "metrics": dict(metrics),
        "methods": {name: method.fingerprint for name, method in run.methods().items()},
        "controls": [name for name, method in run.methods().items() if method.sees_truth],
        "notes": experiment.notes | ({"sketches": sketches} if sketches else {}),
        **({"tuned": outcomes.tuned} if outcomes.tuned else {}),
        "package_fingerprint": PACKAGE_FINGERPRINT,
        "data_fingerprint": run.data_fingerprint,
        "versions": versions(),
        "machine": machine(),
    }
    claims = pd.DataFrame(experiment.claims(trials), columns=Claim._fields).sort_values(
        "number", kind="stable"
    )
    if experiment.from_the_paper and not experiment.is_the_papers:
        claims["case"] += ", changed scenario"
    return Results(manifest, summarise(trials, list(settings[0]), list(metrics)), claims, trials)


def read_results(folder: Path) -> Results:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} is not a result folder: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r}, but this release reads format {FORMAT}")
        setting = manifest["settings"][0]
        text = [name for name, value in setting.items() if isinstance(value, str)]
        text += ["method", "metric", "error", "digest", *_CLAIM_TEXT]

        def table(name: str, *columns: str) -> pd.DataFrame:
            read = exports.from_csv(folder / name, text)
            if lacking := set(columns) - set(read.columns):
                column = min(lacking)
                raise ValueError(f"{name} has no column {column!r}")
            # The manifest has each setting exactly; the first release's tables had only 7 digits.
            for column in set(setting) & set(columns) - set(text):
                exact = np.unique([one[column] for one in manifest["settings"]])
                read[column] = exact[np.abs(read[column].to_numpy()[:, None] - exact).argmin(axis=1)]
            return read

        keys = *setting, "n", "method"
        summary = table(
            SUMMARY,
            *keys,
            "metric",
            "mean",
            "median",
            "mean_low",
            "mean_high",
            "trials",
            "unconverged",
            "failed",
        )
        trials = None
        if (folder / TRIALS).exists():
            trials = table(TRIALS, *keys, "trial", *manifest["metrics"], "converged", "error", "digest")
        return Results(manifest, summary, table(CLAIMS, *Claim._fields).fillna(""), trials)
    except (ValueError, LookupError, TypeError) as error:
        cause = error if isinstance(error, ValueError) else f"{MANIFEST} lacks {error}"
        raise ValueError(f"cannot read the results in {folder}: {cause}") from None
