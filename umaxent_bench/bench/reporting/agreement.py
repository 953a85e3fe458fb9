"""Does a run reproduce a stored one?"""

from collections.abc import Iterator

import numpy as np

from .results import Results

# Another processor rounds differently, which can tip a near tie in one trial, and so move a mean.
_SHARE_OF_INTERVAL = 0.25
_RELATIVE_ROUNDING = 1e-4
_ROUNDING = 1e-6


def disagreements(stored: Results, new: Results) -> Iterator[str]:
    """Yield each way in which two runs differ, other than in their times and by rounding."""
    before = stored.manifest["suite"]
    after = new.manifest["suite"]
    if changed := [key for key in before | after if key != "title" and before.get(key) != after.get(key)]:
        yield f"The suites differ in {', '.join(changed)}"
        return
    claims = stored.claims.merge(new.claims, "outer", ["number", "case"]).fillna("absent")
    for claim in claims[claims["verdict_x"] != claims["verdict_y"]].itertuples():
        yield f"Claim {claim.number} ({claim.case}) was {claim.verdict_x!r}, and is {claim.verdict_y!r}"
    if new.count("failed") != stored.count("failed"):
        yield f"{new.count('failed'):,} fits failed, against {stored.count('failed'):,}"
    keys = [*stored.setting_columns, "n", "method", "metric"]
    both = stored.summary.merge(new.summary, "left", keys, suffixes=("", "_new")).query("metric != 'seconds'")
    for statistic in ("mean", "median"):
        width = (both[f"{statistic}_high"] - both[f"{statistic}_low"]).fillna(0)
        allowed = _SHARE_OF_INTERVAL * width.replace(np.inf, 0) + _ROUNDING
        close = np.isclose(
            both[f"{statistic}_new"], both[statistic], _RELATIVE_ROUNDING, allowed, equal_nan=True
        )
        for (method, metric), moved in both[~close].groupby(["method", "metric"], sort=False):
            last = moved.iloc[-1]
            yield (
                f"{method}'s {statistic} {metric} moved at {len(moved)} of its points. At N = {last['n']:,} "
                f"it was {last[statistic]:.4g}, and is {last[f'{statistic}_new']:.4g}"
            )
