"""A map of square cells: its MDP, its coordinates, a blur, and pictures."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Matrix
from umaxent_bench.core.sequences import with_gaps
from umaxent_bench.estimation.model.unknown import Learnable
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .grid_plots import GridPlots
from .model.mdp import MDP, changed
from .model.tracks import GAP

# As (rows down, columns right): up, down, left, right; the diagonals; staying put.
_MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1), (0, 0)])
_NEAR_THE_EDGE = 3
_DENSE_BLUR_STATES, _BLUR_REACH = 1500, 6


@dataclass(frozen=True, eq=False, repr=False)
class Grid(GridPlots):
    """A map of square cells. States are the open cells, row by row from the top.

    Attributes
    ----------
    n_states, n_actions : int
        S and A.

    Examples
    --------
    >>> room = ub.grid(["S.#", "..C"])
    >>> room.n_states, room.n_actions, room.cells[-1].tolist()
    (5, 4, [1, 2])
    """

    marks: NDArray[np.str_]  # (rows, columns) characters
    open: Mask  # (rows, columns) booleans
    n_actions: int
    slip: float
    cell: float
    origin: tuple[float, float]

    def __repr__(self) -> str:
        return (
            f"Grid({self.open.shape[0]} x {self.open.shape[1]}, {self.n_states} states, "
            f"{self.n_actions} moves)"
        )

    @property
    def n_states(self) -> int:
        return len(self.cells)

    @cached
    def cells(self) -> Integers:
        """(S, 2) row and column of each state."""
        cells: Integers = arrays.read_only(np.argwhere(self.open))
        return cells

    @cached
    def places(self) -> Floats:
        """(S, 2) x and y of each state's centre. y points up."""
        rows, columns = self.cells.T
        places: Floats = self.origin + self.cell * np.column_stack(
            [columns + 0.5, len(self.open) - rows - 0.5]
        )
        return np.asarray(arrays.read_only(places))

    @property
    def moves(self) -> Floats:
        """(A, 2) x and y that each action tries to add."""
        return np.asarray(self.cell * _MOVES[: self.n_actions, ::-1] * [1, -1])

    def marked(self, marks: str) -> Floats:
        """Say which cells have one of some characters.

        Parameters
        ----------
        marks : str
            The characters.

        Returns
        -------
        (S,) array
            Ones and zeros.

        Examples
        --------
        >>> ub.grid("A . B").marked("AB")
        array([1., 0., 1.])
        """
        own = self.marks[self.open]
        if unknown := set(marks) - set(own.tolist()):
            raise ValueError(
                f"no open cell is marked {min(unknown)!r}; the marks are {''.join(np.unique(own))!r}"
            )
        return np.isin(own, list(marks)).astype(float)

    def states(self, points: ArrayLike) -> Integers:
        """Turn coordinates into states.

        Parameters
        ----------
        points : (..., 2) array
            Each is an x and a y, which points up.

        Returns
        -------
        (...) array
            The nearest state to each point. It is -1, a gap, for NaN and for a point over three cells off the
            map.

        Examples
        --------
        >>> ub.grid("A . B").states([[2.4, 0.5], [np.nan, 0]]).tolist()
        [2, -1]
        """
        from scipy.spatial import KDTree

        if arrays.is_pandas(points) and set(points.axes[-1]) == {"x", "y"}:
            points = points[["x", "y"]]
        given = np.asarray(
            with_gaps("points", points.to_numpy() if arrays.is_pandas(points) else points), float
        )
        if given.shape[-1:] != (2,) or np.isinf(given).any():
            raise ValueError(f"points must be finite pairs of x and y, of shape (..., 2), not {given.shape}")
        states = np.full(given.shape[:-1], GAP)
        known = ~np.isnan(given).any(axis=-1)
        size = self.cell * np.array(self.open.shape[::-1])
        beyond = np.abs(given - self.origin - size / 2) - size / 2
        if (far := (beyond > _NEAR_THE_EDGE * self.cell).any(axis=-1) & known).any():
            warnings.warn(
                f"points: {far.sum():,} of {far.size:,} are over {_NEAR_THE_EDGE} cells off the map, such as "
                f"{given[far][0].tolist()}, and are taken as gaps",
                stacklevel=2,
            )
        known &= ~far
        states[known] = KDTree(self.places).query(given[known])[1]
        return states

    def transitions(self, slip: float | None = None) -> sparse.csr_array:
        """Return the map's moves.

        Parameters
        ----------
        slip : float, optional
            The probability of slipping, in place of the map's own.

        Returns
        -------
        (S * A, S) sparse array
            Row `s * A + a` has the probability of each next state.

        Examples
        --------
        >>> ub.grid("A B").transitions(slip=0.3)[[3]].toarray().round(1)
        array([[0.3, 0.7]])
        """
        slip = _probability("slip", self.slip if slip is None else slip)
        count = self.n_actions
        results = np.column_stack([self._result(move) for move in _MOVES[:count]])
        probabilities = np.where(np.eye(count, dtype=bool), 1 - slip, slip / (count - 1))
        action, move = np.nonzero(probabilities)
        pairs = (np.arange(self.n_states)[:, None] * count + action).ravel()
        entries = np.tile(probabilities[action, move], self.n_states), (pairs, results[:, move].ravel())
        return sparse.csr_array(entries, shape=(self.n_states * count, self.n_states))

    def mdp(
        self,
        features: Matrix | Mapping[str, str | ArrayLike] | None = None,
        *,
        horizon: int | None,
        discount: float = 1.0,
        start: str | Learnable | None = None,
        terminal: str | ArrayLike | None = None,
    ) -> MDP:
        """Return the map's MDP.

        Parameters
        ----------
        features : dict, array or None
            A dict from names to the marks of the cells where each is 1, or as for `MDP`.
        horizon : int or None
            As for `MDP`.
        discount : float
            As for `MDP`.
        start : str or (S,) array, optional
            The marks of the cells to start in, or a distribution. By default every cell is equally likely.
        terminal : str or array, optional
            The marks of the cells at which an episode ends, or as for `MDP`.

        Returns
        -------
        MDP
            Its actions are the map's moves.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"goal": "B"}, horizon=5, start="A")
        >>> mdp.start, mdp.n_features
        (array([1., 0., 0.]), 1)
        """
        if isinstance(features, dict):
            import pandas as pd

            features = pd.DataFrame(
                {
                    name: self.marked(one)
                    if isinstance(one, str)
                    else arrays.validated(f"features[{name!r}]", one)
                    for name, one in features.items()
                }
            )
        if start is None or isinstance(start, str):
            cells = np.ones(self.n_states) if start is None else self.marked(start)
            start = cells / cells.sum()
        ends = self.marked(terminal) == 1 if isinstance(terminal, str) else terminal
        mdp = MDP(self.transitions(), start, features, horizon=horizon, discount=discount, terminal=ends)
        return changed(mdp, cells=self.cells)

    def blur(self, sigma: float, *, reach: float | None = None) -> Floats | sparse.csr_array:
        """Return a channel that names a cell near the true one.

        Parameters
        ----------
        sigma : float
            The standard deviation of the Gaussian noise, in the units of `places`.
        reach : float, optional
            No cell further than this is named, and the channel is then sparse. On a map of over 1,500 states
            it is 6 sigma by default.

        Returns
        -------
        (S, S) array or sparse array
            Row s has the probability of each reading from state s.

        Examples
        --------
        >>> ub.grid("A . B").blur(1.0)[1].round(2)
        array([0.27, 0.45, 0.27])
        """
        sigma = arrays.positive_number("sigma", sigma) / self.cell
        if reach is None and self.n_states <= _DENSE_BLUR_STATES:
            odds = np.exp(-self._squared_distances / (2 * sigma**2))
            return odds / odds.sum(axis=1, keepdims=True)
        radius = _BLUR_REACH * sigma if reach is None else arrays.positive_number("reach", reach) / self.cell
        spans = [np.arange(-(most := int(min(radius, size))), most + 1) for size in self.open.shape]
        shifts = np.array(
            [(down, right) for down in spans[0] for right in spans[1] if down**2 + right**2 <= radius**2]
        )
        limits.check("states * cells within reach", self.n_states * len(shifts), limits.CELLS)
        named = np.column_stack([self._shifted(shift).astype(np.int32) for shift in shifts])
        odds = (named != GAP) * np.exp(-(shifts**2).sum(axis=1) / (2 * sigma**2))
        odds /= odds.sum(axis=1, keepdims=True)
        starts = np.concatenate([[0], (odds > 0).sum(axis=1).cumsum()])
        return sparse.csr_array((odds[odds > 0], named[odds > 0], starts), shape=(self.n_states,) * 2)

    @cached
    def _squared_distances(self) -> Floats:
        return np.asarray(((self.cells[:, None] - self.cells) ** 2).sum(axis=2), float)

    @cached
    def _numbers(self) -> Integers:
        """Each cell's state, with a border of walls."""
        return np.pad(
            np.where(self.open, self.open.cumsum().reshape(self.open.shape) - 1, GAP), 1, constant_values=GAP
        )

    def _shifted(self, shift: Floats | Integers) -> Integers:
        rows, columns = np.clip(self.cells + shift + 1, 0, np.add(self.open.shape, 1)).T
        return np.asarray(self._numbers[rows, columns])

    def _result(self, move: Integers) -> Integers:
        """A blocked move stays put, and a diagonal cannot slip between two walls."""
        target = self._shifted(move)
        squeezed = (self._shifted(move * [1, 0]) == GAP) & (self._shifted(move * [0, 1]) == GAP)
        return np.where((target == GAP) | squeezed, np.arange(self.n_states), target)


def _probability(name: str, value: float) -> float:
    if not (value == 0 or arrays.positive_number(name, value) <= 1):
        raise ValueError(f"{name} must be a probability from 0 to 1, not {value}")
    return float(value)


def _spaces_may_be_cells(lines: list[str], listed: bool) -> bool:
    """Spaces around a map, or between all its marks, are dropped. Say whether that could lose open cells."""
    marked = [number for number, line in enumerate(lines) if line.strip()]
    lines = lines if listed or not marked else lines[marked[0] : marked[-1] + 1]
    is_a_block = len(set(map(len, lines))) == 1
    if is_a_block and any(line.isspace() for line in lines):
        return True
    if any(len(word) > 1 for line in lines for word in line.split()):
        return listed and is_a_block and any(all(line[edge] == " " for line in lines) for edge in (0, -1))
    columns = {
        tuple(place for place, mark in enumerate(line) if mark != " ") for line in lines if line.strip()
    }
    if len(columns) != 1:
        return is_a_block
    (places,) = columns
    strides = set(np.diff(places).tolist())
    if len(places) == 1:
        return listed and len(lines[0]) > 1
    return len(strides) > 1 or (len(places) == 2 and strides != {2})


def _characters(text: str, listed: bool) -> NDArray[np.str_]:
    if _spaces_may_be_cells(text.replace("\r", "").split("\n"), listed):
        raise ValueError(
            "layout: its spaces could be open cells, or only set the cells apart; write an open cell as '.'"
        )
    rows = [row.rstrip() for row in textwrap.dedent(text.replace("\r", "")).split("\n") if row.strip()]
    if all(len(word) == 1 for row in rows for word in row.split()):
        rows = ["".join(row.split()) for row in rows]
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise ValueError(f"layout: row {number} has {len(row)} cells, but row 1 has {len(rows[0])}")
    return np.array([list(row) for row in rows], "U1")


def grid(
    layout: str | Sequence[str] | ArrayLike,
    *,
    moves: int = 4,
    slip: float = 0.0,
    walls: str = "#",
    cell: float = 1.0,
    origin: ArrayLike = (0.0, 0.0),
) -> Grid:
    """Make a map, which gives an MDP, a blur, the cells' places, and plots.

    Parameters
    ----------
    layout
        Text, or a list of its lines, with a character for each cell; or a 2-D mask, True where open.
    moves
        4 (up, down, left, right), 8 (with the diagonals) or 9 (with staying put).
    slip : float
        The probability that a move has the result of one of the others. A blocked move stays put.
    walls
        The characters that cannot be entered.
    cell, origin
        A cell's width, and the x and y of the map's lower left corner.

    Returns
    -------
    Grid
        Its states are the open cells, row by row from the top.

    Examples
    --------
    >>> room = ub.grid(["S.#", "..G"], slip=0.1)
    >>> room.mdp({"goal": "G"}, horizon=5, start="S"), room.blur(0.5).shape
    (MDP(5 states, 4 actions, 1 features, horizon=5, discount=1.0), (5, 5))
    """
    if listed := isinstance(layout, (list, tuple)) and all(isinstance(row, str) for row in layout):
        layout = "\n".join(layout)
    if isinstance(layout, str):
        marks = _characters(layout, listed)
        is_open = ~np.isin(marks, list(walls))
    else:
        mask = arrays.floats("layout", layout, {2: "(rows, columns)"})
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("layout, as a mask, must hold only True (open) and False (wall)")
        marks = np.where(mask, ".", "#")
        is_open = mask == 1
    if not is_open.any():
        raise ValueError("layout has no open cell")
    if arrays.whole_number("moves", moves) not in (4, 8, 9):
        raise ValueError(f"moves must be 4, 8 or 9, not {moves}")
    x, y = arrays.vector("origin", origin, "xy", "coordinates").tolist()
    frozen = arrays.read_only(marks), arrays.read_only(is_open)
    return Grid(*frozen, moves, _probability("slip", slip), arrays.positive_number("cell", cell), (x, y))
