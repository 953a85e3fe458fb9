"""Scores that are means over a few real tracks, with intervals from resampling whole tracks."""

from collections.abc import Sequence

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..contract import Better

_RESAMPLES = 2000


def with_interval(name: str, better: Better = "lower") -> dict[str, Better]:
    return {name: better, f"{name}_low": None, f"{name}_high": None}


def mean_over_tracks(name: str, errors: Sequence[Floats]) -> dict[str, float]:
    """Return the mean over every step that has a truth, and its 95% interval."""
    sums, counts = np.array([(np.nansum(track), np.sum(~np.isnan(track))) for track in errors]).T
    picks = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.quantile(
        sums[picks].sum(axis=1) / np.maximum(counts[picks].sum(axis=1), 1), [0.025, 0.975]
    )
    return {name: sums.sum() / counts.sum(), f"{name}_low": low, f"{name}_high": high}


def misses(found: Sequence[Floats], truth: Sequence[Floats]) -> list[Floats]:
    """Return each step's distance from the truth."""
    tracks = [np.asarray(track, float) for track in found]
    if [track.shape for track in tracks] != [track.shape for track in truth] or not all(
        np.isfinite(track).all() for track in tracks
    ):
        raise ValueError("the method must return a finite x and y for every step of every track")
    return [np.linalg.norm(ours - true, axis=-1) for ours, true in zip(tracks, truth, strict=True)]
