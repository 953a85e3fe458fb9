"""Choosing each method's settings on development trials, whose seeds no scored trial uses."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .plug_ins import Runnable
from .provenance import fingerprint
from .work import Row


def candidates(methods: Mapping[str, Runnable], prior_stds: Sequence[float]) -> dict[str, Runnable]:
    """A method with a sweep is tried at each of its settings, and any other at each prior."""
    found = {}
    counts = Counter(method.family for method in methods.values())
    for name, method in methods.items():
        if counts[method.family] > len(prior_stds):
            raise ValueError(
                f"method {method.family!r}: its sweep has {counts[method.family]} settings, but every "
                f"method is tuned on at most {len(prior_stds)}"
            )
        if name != method.family or method.chooses_its_prior:
            found[name] = method
            continue
        for prior_std in prior_stds:
            key = fingerprint(method.fingerprint, prior_std)
            found[f"{name} (prior_std={prior_std:g})"] = replace(method, prior_std=prior_std, fingerprint=key)
    return found


def best_candidates(
    scored: Iterable[tuple[str, str, Row]], methods: Mapping[str, Runnable]
) -> dict[str, dict[str, str]]:
    """From each (division, metric, row), return the best candidate by division and method.

    The fewest fits without a score comes first, then the mean score, then the order of the candidates.
    """
    scores = defaultdict[tuple[str, str], list[float]](list)
    for division, metric, row in scored:
        scores[division, row["method"]].append(row.get(metric, math.nan))

    def standing(key: tuple[str, str]) -> tuple[int, float]:
        return sum(map(math.isnan, scores[key])), sum(one for one in scores[key] if not math.isnan(one))

    best: dict[str, dict[str, str]] = {}
    for division, name in sorted(scores, key=standing):
        best.setdefault(division, {}).setdefault(methods[name].family, name)
    return best
