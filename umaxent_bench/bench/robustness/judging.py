"""Run one scenario, as far as the rules need, and judge the claims on it."""

from pathlib import Path

import pandas as pd

from ..experiments.claims import reason_in
from ..experiments.paper.curve_claims import FEWEST_TRIALS
from ..experiments.paper.irl_claims import INACCURATE, OURS
from ..runner.plug_ins import resolved
from ..runner.suite import parse_suite
from ..runner.work import Assignment, Job, Row
from .scenarios import Scenario

_MOST_EM_TRIALS = 70  # Showing that it is accurate takes over 60.


def judge(scenario: Scenario) -> Row:
    """Return one scenario's claims, and its counts of fits.

    The paper's IRL method is most of the work, and only claim 8 needs it, at the largest N. It runs on a few
    trials first, and no further if those already show that it is not accurate.
    """
    suite, experiment = parse_suite(scenario.suite, "A drawn scenario")
    job = Job(experiment, resolved("method", suite.methods, {}, experiment.methods, Path()), suite.seed)
    sizes = suite.sizes or []
    columns = [*experiment.settings()[0], "trial", "n", "method", suite.experiment, "converged", "error"]

    def fitted(methods: list[str], trials: range, sizes: list[int]) -> list[Row]:
        tasks = [
            Assignment(one, trial, name, sizes)
            for one in experiment.settings()
            for trial in trials
            for name in methods
        ]
        return [
            {**task.setting, "trial": task.trial, "n": n, "method": task.method, **row}
            for task, rows, _ in job.run(tasks)
            for n, row in zip(sizes, rows, strict=True)
        ]

    every = range(suite.trials)
    rows = fitted([name for name in job.methods if name != OURS], every, sizes)
    if OURS in job.methods:
        rows += fitted([OURS], every[:FEWEST_TRIALS], sizes[-1:])
        so_far = experiment.claims(pd.DataFrame(rows, columns=columns))
        if not any(INACCURATE in reason_in(claim.measured) for claim in so_far):
            rows += fitted([OURS], every[FEWEST_TRIALS:_MOST_EM_TRIALS], sizes[-1:])
    trials = pd.DataFrame(rows, columns=columns)
    failed = trials["error"].notna()
    return {
        # The reading is one of the drawn values, so it does not make a case of its own.
        "claims": [
            {"number": one.number, "claim": one.claim, "case": "" if "reading" in one.case else one.case}
            | {"verdict": one.verdict, "measured": one.measured}
            for one in sorted(experiment.claims(trials))
        ],
        "fits": len(trials),
        "unconverged": int((~trials["converged"] & ~failed).sum()),
        "failed": int(failed.sum()),
    }
