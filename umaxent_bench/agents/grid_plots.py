"""Pictures on a map. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Floats, Integers, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WALL = "0.35"
_LINE = "#D55E00"
_MOST_MARKS, _MOST_ARROWS_ACROSS = 100, 40


class Drawable(Protocol):
    """What a picture needs of a map."""

    @property
    def n_states(self) -> int: ...
    @property
    def n_actions(self) -> int: ...
    @property
    def marks(self) -> NDArray[np.str_]: ...
    @property
    def open(self) -> Mask: ...
    @property
    def cells(self) -> Integers: ...
    @property
    def places(self) -> Floats: ...
    @property
    def moves(self) -> Floats: ...
    @property
    def cell(self) -> float: ...
    @property
    def origin(self) -> tuple[float, float]: ...


class GridPlots:
    def plot_reward(self: Drawable, reward: ArrayLike, *, ax: Axes | None = None) -> Axes:
        """Colour each cell by its reward.

        Parameters
        ----------
        reward : (S,) or (S, A) array
            Of several actions, the mean is shown.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            Those that were drawn on.

        Examples
        --------
        >>> line = ub.grid("A . B")
        >>> axes = line.plot_reward([0, -1, 2])
        """
        table = _by_state(self, "reward", reward, {1: "(S,)", 2: "(S, A)"}, axis=0)
        values = table.reshape(self.n_states, -1).mean(axis=1)
        reach = np.abs(values).max() or 1.0
        return _paint(self, values, ax, "Reward", cmap="RdBu", vmin=-reach, vmax=reach)

    def plot_visits(self: Drawable, visits: ArrayLike, *, ax: Axes | None = None) -> Axes:
        """Colour each cell by its visits.

        Parameters
        ----------
        visits : (S,), (S, A) or (T, S, A) array
            Such as `occupancy` returns.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            Those that were drawn on.

        Examples
        --------
        >>> line = ub.grid("A . B")
        >>> axes = line.plot_visits(ub.occupancy(line.mdp(horizon=5), [0, 0, 1]))
        """
        axis = int(np.ndim(visits) == 3)
        table = np.moveaxis(
            _by_state(self, "visits", visits, {1: "(S,)", 2: "(S, A)", 3: "(T, S, A)"}, axis), axis, 0
        )
        return _paint(self, table.reshape(self.n_states, -1).sum(axis=1), ax, "Visits", cmap="Blues", vmin=0)

    def plot_policy(self: Drawable, policy: ArrayLike, *, step: int = 0, ax: Axes | None = None) -> Axes:
        """Draw each cell's mean move as an arrow.

        Parameters
        ----------
        policy : (S, A) or (T, S, A) array
            The probability of each action.
        step : int
            The step to show, of a policy that has several.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            Those that were drawn on.

        Examples
        --------
        >>> line = ub.grid("A . B")
        >>> axes = line.plot_policy(ub.soft_policy(line.mdp(horizon=5), [0, 0, 1]))
        """
        table = _by_state(self, "policy", policy, {2: "(S, A)", 3: "(T, S, A)"}, axis=-2)
        if table.shape[-1] != self.n_actions or (table.ndim == 3 and not -len(table) <= step < len(table)):
            raise ValueError(
                f"policy has shape {table.shape}, which lacks step {step} or the map's {self.n_actions} moves"
            )
        arrows = (table[step] if table.ndim == 3 else table) @ self.moves
        stride = -(-max(self.open.shape) // _MOST_ARROWS_ACROSS)
        shown = ~(self.cells % stride).any(axis=1)
        ax = _paint(self, np.zeros(self.n_states), ax, None, cmap="Greys", vmin=0, vmax=1)
        ax.quiver(
            *self.places[shown].T,
            *arrows[shown].T,
            angles="xy",
            scale_units="xy",
            scale=1.1 / stride,
            pivot="middle",
            color="#0072B2",
        )
        return ax

    def plot_belief(
        self: Drawable, belief: ArrayLike, *, path: ArrayLike | None = None, ax: Axes | None = None
    ) -> Axes:
        """Colour each cell by the probability of being there.

        Parameters
        ----------
        belief : (S,) or (steps, S) array
            Of several steps, the highest probability is shown.
        path : (steps,) array, optional
            States to join with a line.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            Those that were drawn on.

        Examples
        --------
        >>> line = ub.grid("A . B")
        >>> axes = line.plot_belief([0.1, 0.2, 0.7], path=[0, 1, 2])
        """
        table = _by_state(self, "belief", belief, {1: "(S,)", 2: "(steps, S)"}, axis=-1)
        ax = _paint(self, np.atleast_2d(table).max(axis=0), ax, "Probability", cmap="Blues", vmin=0)
        if path is not None:
            states = np.asarray(path)
            if states.ndim != 1 or states.dtype.kind not in "iu" or np.any(states >= self.n_states):
                raise ValueError(f"path must be a sequence of states, from 0 to {self.n_states - 1}")
            ax.plot(*self.places[states[states >= 0]].T, "o-", color=_LINE, markersize=3)
        return ax


def _by_state(grid: Drawable, name: str, values: ArrayLike, shapes: dict[int, str], axis: int) -> Floats:
    table = arrays.floats(name, values, shapes)
    if table.shape[axis] != grid.n_states:
        raise ValueError(f"{name} has shape {table.shape}, but the map has {grid.n_states} states")
    return table


def _paint(
    grid: Drawable, values: ArrayLike, ax: Axes | None, label: str | None, cmap: str, **limits: float
) -> Axes:
    from matplotlib import colormaps

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    picture = np.full(grid.open.shape, np.nan)
    x, y = grid.origin
    height, width = grid.open.shape
    picture[grid.open] = values
    options: Document = {
        "extent": (x, x + width * grid.cell, y, y + height * grid.cell),
        "interpolation": "nearest",
        **limits,
    }
    image = ax.imshow(picture, colormaps[cmap].with_extremes(bad=_WALL), origin="upper", **options)
    if label:
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    marked = np.flatnonzero(~np.isin(grid.marks[grid.open], [".", " "]))
    for state in marked if len(marked) <= _MOST_MARKS else ():
        look: Document = {
            "ha": "center",
            "va": "center",
            "size": 8,
            "bbox": {"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.7},
        }
        x, y = grid.places[state]
        ax.text(x, y, grid.marks[tuple(grid.cells[state])], parse_math=False, **look)
    return ax
