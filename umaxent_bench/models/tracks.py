"""Recorded trajectories, and the evidence that each step gives about the state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels.jit import Floats, Integers
from ..kernels.lanes import COLUMNS
from ..kernels.sparse import Rows, compress, identity, row_of_entry
from . import arrays, limits
from .mdp import MDP

GAP = -1


class ImpossibleTrackError(ValueError):
    def __init__(self, track: int, step: int) -> None:
        super().__init__(track, step)
        self.track, self.step = track, step

    def __str__(self) -> str:
        return (
            f"observations: trajectory {self.track} has probability zero at step {self.step}, under "
            "the start distribution, the transitions and the channel"
        )


@dataclass(frozen=True, eq=False)
class Tracks:
    """Trajectories end to end: number `i` is `symbols[offsets[i]:offsets[i + 1]]`.

    Per-step log-likelihoods fit the same form, with a symbol of its own for every step.
    """

    offsets: Integers  # int64
    symbols: Integers  # int32
    actions: Integers | None  # int32
    longest: int
    n_states: int
    channel: Rows | None  # (S, symbols)
    n_symbols: int
    step_logs: Floats | None = None  # (symbols, S) in place of a channel, each row's peak removed
    log_constant: float = 0.0  # The sum of those peaks.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def table(self) -> Floats:
        """The dense (1 + symbols, S) evidence, flat and padded for the kernel. Its first row is a gap's."""
        flat = np.zeros((1 + self.n_symbols) * self.n_states + COLUMNS)
        table = flat[:-COLUMNS].reshape(-1, self.n_states)
        table[0] = 1
        if self.channel is not None:
            table[self.channel.columns + 1, row_of_entry(self.channel)] = self.channel.values
        elif self.step_logs is not None:
            np.exp(self.step_logs, out=table[1:])
        return flat

    @cached_property
    def log_evidence(self) -> Rows:
        """For each symbol, its log-probability in the states that can emit it."""
        if self.channel is None:
            assert self.step_logs is not None
            return compress(self.step_logs, -np.inf)
        order = np.argsort(self.channel.columns, kind="stable")
        starts = np.searchsorted(self.channel.columns[order], np.arange(self.n_symbols + 1))
        states = row_of_entry(self.channel)[order]
        return Rows(starts.astype(np.uint64), states.astype(np.uint32), np.log(self.channel.values[order]))


def observed_tracks(mdp: MDP, observations: Any, channel: Any, actions: Any) -> Tracks:
    if arrays.is_pandas(observations) and arrays.is_pandas(actions):
        actions = arrays.aligned("actions", actions, observations.index.tolist(), "trajectories")
    observations = _listed("observations", observations)
    step_logs, constant, rows = None, 0.0, None
    if _depth(observations[0]) == 2:
        if channel is not None:
            raise ValueError("observations are per-step log-likelihoods, so channel must be None")
        offsets, step_logs, constant = _log_likelihoods(observations, mdp.n_states)
        n_symbols = len(step_logs)
        symbols: Integers = np.arange(n_symbols, dtype=np.int32)
    else:
        rows, n_symbols = _channel(mdp, channel)
        offsets, symbols = _sequences(
            "observations", observations, n_symbols, "states" if channel is None else "symbols"
        )
    lengths = offsets[1:] - offsets[:-1]
    longest = int(lengths.max())
    if mdp.horizon is not None and longest > mdp.horizon:
        raise ValueError(
            f"observations: trajectory {lengths.argmax()} has {longest} steps, but the horizon is "
            f"{mdp.horizon}"
        )
    taken = None if actions is None else _actions(actions, offsets, mdp.n_actions)
    if taken is None and (longest == 0 or symbols.max() == GAP):
        raise ValueError("observations: nothing was recorded, so there is no data")
    return Tracks(offsets, symbols, taken, longest, mdp.n_states, rows, n_symbols, step_logs, constant)


def _depth(track: Any) -> int:
    if hasattr(track, "ndim"):
        return int(track.ndim)
    return 1 + _depth(track[0] if track else 0) if isinstance(track, (list, tuple)) else 0


def _channel(mdp: MDP, channel: Any) -> tuple[Rows, int]:
    if channel is None:
        return identity(mdp.n_states), mdp.n_states
    if arrays.is_pandas(channel) and channel.ndim == 2:
        channel = arrays.aligned("channel", channel, range(channel.shape[1]), "symbols", axis=1)
    rows, symbols = arrays.channel_rows(channel, range(mdp.n_states), "states")
    return rows, len(symbols)


def _listed(name: str, tracks: Any) -> Any:
    if arrays.is_pandas(tracks) and tracks.ndim == 2:
        if set(tracks.columns) != set(range(tracks.shape[1])):
            raise ValueError(
                f"{name} is a DataFrame whose columns are not the steps 0, 1, 2 and so on. Pivot a "
                "long-form table to one row per trajectory, or pass a list of sequences"
            )
        tracks = tracks.sort_index(axis=1).to_numpy()
    if isinstance(tracks, np.ma.MaskedArray):
        tracks = np.ma.filled(tracks.astype(float), GAP if tracks.ndim == 2 else np.nan)
    if isinstance(tracks, np.ndarray) and tracks.ndim:
        limits.check(f"the number of entries in {name}", max(tracks.size, len(tracks)), limits.CELLS)
    elif isinstance(tracks, Iterable) and not isinstance(tracks, (str, bytes, Mapping, np.ndarray)):
        tracks = list(tracks)
    else:
        raise ValueError(f"{name} must be an (N, T) array or a list of sequences")
    if len(tracks) == 0:
        raise ValueError(f"{name} is empty: there is no data")
    return tracks


def _offsets(name: str, tracks: list[Any]) -> Integers:
    limits.check(f"the number of entries in {name}", sum(track.size for track in tracks), limits.CELLS)
    return np.cumsum([0, *map(len, tracks)], dtype=np.int64)


def _in_step_order(name: str, track: Any) -> Any:
    if arrays.is_pandas(track) and not track.index.is_monotonic_increasing:
        raise ValueError(f"{name} has an unsorted index; sort it, or pass .to_numpy() to keep this order")
    return track


def _sequences(name: str, tracks: Any, count: int, of: str) -> tuple[Integers, Integers]:
    if isinstance(tracks, np.ndarray) and tracks.ndim == 2:
        offsets, flat = np.arange(len(tracks) + 1, dtype=np.int64) * tracks.shape[1], tracks.ravel()
    else:
        parts = []
        for number, track in enumerate(tracks):
            try:
                parts.append(np.asarray(_in_step_order(f"{name}[{number}]", track)))
            except ValueError as error:
                raise ValueError(f"{name}[{number}] must be a sequence of whole numbers: {error}") from None
            if parts[-1].ndim != 1:
                raise ValueError(
                    f"{name}[{number}] must be a sequence of whole numbers, not of shape "
                    f"{parts[-1].shape}. Put a single trajectory in a list of its own"
                )
        offsets, flat = _offsets(name, parts), np.concatenate(parts)
    if flat.dtype.kind not in "iu" and flat.size:
        flat = arrays.floats(name, flat, {1: ""})
    # NaN fails the comparisons, so it is caught with the rest.
    in_range = flat.size == 0 or (flat.min() >= GAP and flat.max() < count)
    if not in_range or (flat.dtype.kind == "f" and np.any(flat != np.floor(flat))):
        where = int(np.argmin((flat >= GAP) & (flat < count) & (flat == np.floor(flat))))
        track, step = _place(offsets, where)
        raise ValueError(
            f"{name}: trajectory {track}, step {step} is {flat[where]}; the {of} are the whole "
            f"numbers 0 to {count - 1}, and -1 means that nothing was recorded"
        )
    return offsets, flat.astype(np.int32)


def _place(offsets: Integers, where: int) -> tuple[int, int]:
    track = int(np.searchsorted(offsets, where, side="right")) - 1
    return track, where - int(offsets[track])


def _actions(actions: Any, offsets: Integers, n_actions: int) -> Integers | None:
    own, taken = _sequences("actions", _listed("actions", actions), n_actions, "actions")
    if len(own) != len(offsets):
        raise ValueError(f"actions has {len(own) - 1} trajectories, but observations has {len(offsets) - 1}")
    for track in np.flatnonzero(np.diff(own) != np.diff(offsets)):
        raise ValueError(
            f"actions: trajectory {track} has {np.diff(own)[track]} steps, but its observations have "
            f"{np.diff(offsets)[track]}. Use -1 where nothing was recorded"
        )
    return taken if np.any(taken != GAP) else None


def _log_likelihoods(tracks: Any, n_states: int) -> tuple[Integers, Floats, float]:
    parts = []
    for number, track in enumerate(tracks):
        name = f"observations[{number}]"
        if arrays.is_pandas(track) and track.ndim == 2:
            track = arrays.aligned(name, _in_step_order(name, track), range(n_states), "states", axis=1)
        parts.append(arrays.floats(name, track, {2: "(steps, states)"}))
        if parts[-1].shape[1] != n_states:
            raise ValueError(
                f"{name} has {parts[-1].shape[1]} log-likelihoods a step, but there are {n_states} states"
            )
    offsets, logs = _offsets("observations", parts), np.concatenate(parts)
    peaks = logs.max(axis=1)
    for where in np.flatnonzero(~(np.abs(peaks) <= limits.MAGNITUDE)):
        track, step = _place(offsets, int(where))
        if peaks[where] == -np.inf:
            raise ImpossibleTrackError(track, step)
        raise ValueError(
            f"observations: trajectory {track}, step {step} has the log-likelihood {peaks[where]}. "
            "Use a row of zeros where nothing was recorded"
        )
    logs -= peaks[:, None]
    return offsets, logs, float(peaks.sum())
