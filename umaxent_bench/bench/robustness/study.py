"""Run each scenario, judge the claims on it, and write the result folder."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from joblib import Parallel, cpu_count, delayed

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.progress import run_progress

from .. import experiments
from ..reporting import exports
from ..runner.folder import MANIFEST, MANIFEST_KIND, locked_folder
from ..runner.provenance import PACKAGE_FINGERPRINT, fingerprint, machine, versions
from ..runner.store import Store, opened_store
from ..runner.work import Row
from . import summary
from .judging import judge
from .scenarios import RANGES, TRIALS, Scenario, draw

FORMAT = 1
PICTURE = "robustness.png"
_MOST_SCENARIOS = 10_000
_COUNTS = ["fits", "unconverged", "failed"]
_FILES = (MANIFEST, PICTURE, "shares.csv", "claims.csv", *(f"{name}_scenarios.csv" for name in RANGES))


class Study(NamedTuple):
    shares: pd.DataFrame
    counts: dict[str, int]  # Of fits: all, unconverged and failed.


def run_study(out: Path, scenarios: int, trials: int | None, seed: int, jobs: int | None) -> Study:
    limits.check("scenarios", arrays.whole_number("scenarios", scenarios), _MOST_SCENARIOS)
    jobs = cpu_count() if jobs is None else arrays.whole_number("jobs", jobs)
    limits.check("jobs", jobs, max(limits.JOBS, cpu_count()))
    arrays.whole_number("seed", seed, least=0)
    sizes = TRIALS if trials is None else dict.fromkeys(TRIALS, arrays.whole_number("trials", trials))
    limits.check("the number of trials", max(sizes.values()), limits.TRIALS)
    drawn = {
        (name, number): draw(name, seed, number, sizes[name])
        for name in RANGES
        for number in range(scenarios)
    }
    with locked_folder(out) as folder:
        folder.refuse_to_overwrite(_FILES)
        with opened_store(folder.private) as store:
            outcomes = dict(zip(drawn, _outcomes(list(drawn.values()), store, jobs), strict=True))
        claims = pd.DataFrame(
            {"experiment": name, "scenario": number} | claim
            for (name, number), outcome in outcomes.items()
            for claim in outcome["claims"]
        )
        tables = {
            name: pd.DataFrame(
                drawn[name, number].values | {count: outcomes[name, number][count] for count in _COUNTS}
                for number in range(scenarios)
            ).rename_axis("scenario")
            for name in RANGES
        }
        shares = summary.summarise(
            claims, {name: table.drop(columns=_COUNTS) for name, table in tables.items()}
        )
        manifest = {
            "kind": MANIFEST_KIND,
            "study": "robustness",
            "format": FORMAT,
            "seed": seed,
            "scenarios": scenarios,
            "trials": sizes,
            "package_fingerprint": PACKAGE_FINGERPRINT,
            "versions": versions(),
            "machine": machine(),
            "files": sorted(_FILES),
        }
        folder.write(
            {
                **{
                    f"{name}_scenarios.csv": exports.to_csv(table.reset_index())
                    for name, table in tables.items()
                },
                "claims.csv": exports.to_csv(claims.drop(columns="claim")),
                "shares.csv": exports.to_csv(shares, "%.3g"),
                PICTURE: summary.picture(shares),
                MANIFEST: (json.dumps(manifest, indent=1) + "\n").encode(),
            }
        )
    return Study(shares, {count: sum(outcome[count] for outcome in outcomes.values()) for count in _COUNTS})


def _outcomes(scenarios: list[Scenario], store: Store, jobs: int) -> list[Row]:
    # The package's fingerprint leaves out the rules, since they do not change a fit.
    rules = [path.read_bytes() for path in sorted(Path(experiments.__file__).parent.rglob("*claims.py"))]
    code = fingerprint(PACKAGE_FINGERPRINT, versions(), *rules)
    cells = [(fingerprint(code, scenario), 0, 0) for scenario in scenarios]
    known = {cell: row for key, *_ in cells for cell, row in store.rows(key).items()}
    missing = [(cell, scenario) for cell, scenario in zip(cells, scenarios, strict=True) if cell not in known]
    # Compile here once, instead of once in each worker.
    for scenario in {scenario.suite["experiment"]: scenario for _, scenario in missing}.values():
        judge(scenario._replace(suite=scenario.suite | {"trials": 1}))
    finished = Parallel(jobs, return_as="generator", batch_size=1)(delayed(judge)(one) for _, one in missing)
    with run_progress("Judging scenarios") as progress:
        progress(len(known), len(cells))
        for outcome, (cell, _) in zip(finished, missing, strict=True):
            store.add([(cell, outcome)])
            known[cell] = outcome
            progress(len(known), len(cells))
    return [known[cell] for cell in cells]
