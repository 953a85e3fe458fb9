"""Recorded trajectories, end to end in flat arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Array, Floats, Integers

from ..kernels.tracks import first_copies, longest_of

if TYPE_CHECKING:
    import pandas as pd

SensorKey = Hashable  # A sensor's name, or None for a lone one.

GAP = -1
NO_ACTIONS: Integers = np.empty(0, np.int32)
_LISTED = 5
_PROJECTED_STEPS = 2 * 10**4  # At a time, to bound the memory.


class ImpossibleTrackError(ValueError):
    def __init__(self, places: list[tuple[int, int]]) -> None:
        super().__init__(places)
        self.places = places  # Each such trajectory, and its first impossible step.

    @property
    def remedies(self) -> str:
        return (
            "Remove such trajectories, mark the readings at fault as gaps, or give what they show a small "
            "probability in the channel, the transitions or the start"
        )

    def __str__(self) -> str:
        track, step = self.places[0]
        others = self.places[1:_LISTED]
        listed = "".join(f", trajectory {track} at step {step}" for track, step in others)
        more = ", and more" if len(self.places) > _LISTED else ""
        count = f"{len(self.places):,} trajectories are impossible: " if others else ""
        return (
            f"observations: {count}trajectory {track} has probability zero at step {step}{listed}{more}, "
            f"under the start distribution, the transitions and the channel. {self.remedies}"
        )


class Tracks:
    """Trajectories end to end: number `i` has the steps from `offsets[i]` to `offsets[i + 1]`."""

    def __init__(
        self,
        offsets: Integers,
        readings: Mapping[SensorKey, Array],
        actions: Integers | None,
        sample_weights: Floats,
    ) -> None:
        self.offsets = offsets  # int64
        self.readings = readings  # For each sensor: int32 symbols, or a row of floats for each step.
        self.actions = actions  # int32
        self.sample_weights = sample_weights  # Empty where every trajectory counts once.
        self.longest = longest_of(offsets)
        self.total_weight = float(sample_weights.sum()) if len(sample_weights) else len(offsets) - 1.0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached
    def lengths(self) -> Integers:
        return self.offsets[1:] - self.offsets[:-1]

    def between(self, first: int, last: int) -> Tracks:
        if last - first == len(self):
            return self
        steps = slice(self.offsets[first], self.offsets[last])
        return self._picked(
            self.offsets[first : last + 1] - self.offsets[first], steps, self.sample_weights[first:last]
        )

    def batches(self, most_steps: float) -> Iterator[Tracks]:
        """Split between trajectories, about every `most_steps` steps."""
        if self.offsets[-1] <= most_steps:
            yield self
            return
        cuts = np.searchsorted(self.offsets, np.arange(0, self.offsets[-1], max(int(most_steps), 1)))
        yield from (self.between(*bounds) for bounds in pairwise(np.unique([*cuts, len(self)]).tolist()))

    def compacted(self) -> Tracks:
        """Return data with the same likelihood: repeats weighted, and lengths in order to fill blocks."""
        sample_weights = self.sample_weights
        symbols, *others = self.readings.values()
        if len(self) <= 8 and not len(sample_weights):
            return self
        if not others and symbols.ndim == 1 and len(self) > 64:
            firsts = first_copies(self.offsets, symbols, NO_ACTIONS if self.actions is None else self.actions)
            merged = np.bincount(firsts, sample_weights if len(sample_weights) else None, len(self))
            if np.count_nonzero(merged) < 0.8 * len(self):
                sample_weights = merged.astype(float)
        ragged = self.longest * len(self) > 1.2 * self.offsets[-1]
        if not ragged and sample_weights.all():
            return (
                Tracks(self.offsets, self.readings, self.actions, sample_weights)
                if len(sample_weights)
                else self
            )
        kept = np.flatnonzero(sample_weights) if len(sample_weights) else np.arange(len(self))
        kept = kept[np.argsort(-self.lengths[kept], kind="stable")]
        return self.chosen(kept, sample_weights)[0]

    def chosen(self, numbers: Integers, sample_weights: Floats) -> tuple[Tracks, Integers]:
        """Return some tracks with their share of `sample_weights`, and the places of their steps."""
        offsets = np.concatenate([[0], self.lengths[numbers].cumsum()])
        steps = np.arange(offsets[-1]) + (self.offsets[numbers] - offsets[:-1]).repeat(self.lengths[numbers])
        return self._picked(
            offsets, steps, sample_weights[numbers] if len(sample_weights) else sample_weights
        ), steps

    def subsample(self, size: int) -> Tracks:
        """Return about `size` tracks that stand for all, and that do not depend on their order.

        The tracks are sorted by a projection of their readings, and taken at equal steps of weight.
        """
        if len(self) <= size:
            return self
        order = np.argsort(np.concatenate([batch._projections() for batch in self.batches(_PROJECTED_STEPS)]))
        weights = self.sample_weights[order] if len(self.sample_weights) else np.ones(len(self))
        places = np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) * (self.total_weight / size))
        counts = np.bincount(order[places], minlength=len(self)).astype(float)
        return self.chosen(order[np.unique(places)], counts)[0]

    def _projections(self) -> Floats:
        """Return a number for each track that depends on its readings alone, and seldom equals another's."""
        steps = np.arange(self.offsets[-1]) - self.offsets[:-1].repeat(self.lengths)
        of_steps = np.zeros(len(steps) + 1)  # The last is for an empty track at the end.
        every = *self.readings.values(), *([] if self.actions is None else [self.actions])
        for number, values in enumerate(every):
            if values.ndim == 2:
                values = np.einsum(
                    "sd,d", np.where(np.isfinite(values), values, 0), _jumble(values.shape[1], 0)
                )
            of_steps[:-1] += values * _jumble(self.longest, number)[steps]
        return np.asarray(np.add.reduceat(of_steps, self.offsets[:-1]) * (self.lengths > 0))

    def _picked(self, offsets: Integers, steps: Integers | slice, sample_weights: Floats) -> Tracks:
        readings = {key: values[steps] for key, values in self.readings.items()}
        return Tracks(
            offsets, readings, None if self.actions is None else self.actions[steps], sample_weights
        )


def _jumble(size: int, shift: int) -> Floats:
    """Return fixed numbers with no pattern. A generator would take longer to seed."""
    return np.asarray(np.sin(np.arange(1.0, size + 1) ** 2 + shift))


class Part(NamedTuple):
    """The tracks of one task."""

    task: int
    tracks: Tracks
    numbers: Integers | None  # Theirs among all the tracks, unless they are all.


class Sample(NamedTuple):
    """All the tracks of one call."""

    parts: Sequence[Part]  # A task with no track has none.
    size: int
    total_weight: float
    labels: pd.Index | None = None  # A pandas index, if the tracks came with one.

    @classmethod
    def of(cls, tracks: Tracks) -> Sample:
        return cls([Part(0, tracks, None)], len(tracks), tracks.total_weight)

    def locate(self, trajectory: int) -> tuple[Part, int]:
        """Return the part that holds a trajectory, and its place there."""
        if arrays.whole_number("trajectory", trajectory, least=0) >= self.size:
            raise ValueError(f"trajectory is {trajectory}, but they are numbered 0 to {self.size - 1}")
        for part in self.parts:
            if part.numbers is None:
                return part, int(trajectory)
            place = int(np.searchsorted(part.numbers, trajectory))
            if place < len(part.numbers) and part.numbers[place] == trajectory:
                return part, place
        raise AssertionError("every trajectory is in some part")
