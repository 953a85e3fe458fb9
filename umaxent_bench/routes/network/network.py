"""A street network: directed links, and the turns between them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Labels
from umaxent_bench.kernels.elimination import Elimination, plan_elimination
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Array, Floats, Integers, Mask

from ..kernels.walks import TurnLists
from .exports import with_lines
from .geometry import Geometry
from .plots import plot_links
from .tangles import check_tangle

if TYPE_CHECKING:
    import geopandas as gpd
    import pandas as pd
    from matplotlib.axes import Axes
    from scipy import sparse

# A number for each link, a dict or a Series of them by link id, or some routes.
LinkValues: TypeAlias = "ArrayLike | pd.Series | Mapping[Hashable, float] | Sequence[Labels]"


class Ends(NamedTuple):
    """The nodes' ids, and the places among them of each link's two ends."""

    ids: pd.Index
    sources: Integers
    targets: Integers


@dataclass(frozen=True, eq=False, repr=False)
class Network(arrays.Portable):
    """A street network, as `network` makes it.

    Examples
    --------
    >>> import pandas as pd
    >>> nodes = pd.DataFrame({"x": [0, 200, 400], "y": 0}, list("abc"))
    >>> city = ub.network(pd.DataFrame({"source": list("ab"), "target": list("bc")}), nodes)
    >>> city.turns[["from", "to", "length"]].to_numpy().tolist()
    [[0.0, 1.0, 200.0]]
    """

    ids: pd.Index
    before: Integers  # The link that each turn leaves,
    after: Integers  # and the one that it enters.
    geometry: Geometry | None
    ends: Ends | None
    _links: pd.DataFrame
    _turns: pd.DataFrame

    @property
    def links(self) -> pd.DataFrame:
        """A copy of the links, by their ids."""
        return self._links.copy()

    @property
    def turns(self) -> pd.DataFrame:
        """A row for each turn: `from`, `to`, its own attributes, `u_turn`, and so on; see `network`."""
        return self._turns.copy()

    def plot(
        self, values: LinkValues | None = None, *, ax: Axes | None = None, label: str | None = None
    ) -> Axes:
        """Draw the map.

        Parameters
        ----------
        values : (links,) array, Series or list, optional
            A number by which to colour each link; or a route, as a list of link ids.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        label : str, optional
            For the colour bar.

        Returns
        -------
        matplotlib.axes.Axes
            Those that were drawn on.

        Examples
        --------
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"x": [0, 200, 400], "y": 0}, list("abc"))
        >>> city = ub.network(pd.DataFrame({"source": list("ab"), "target": list("bc")}), nodes)
        >>> axes = city.plot(pd.Series([5.0, 2.0]), label="Trips")
        """
        if self.geometry is None:
            raise ValueError("plot needs the network's nodes, or the geometry of its links")
        if isinstance(values, list) and (len(values) != len(self.ids) or self._could_be_a_route(values)):
            values = np.bincount(self.codes("values", values), minlength=len(self.ids))
        if values is not None:
            label = label or getattr(values, "name", None)
            values = arrays.vector("values", values, self.ids.tolist(), "links", fill=0)
        return plot_links(self.geometry, values, ax, label)

    def to_geo(self, values: LinkValues | None = None) -> gpd.GeoDataFrame:
        """Return the links' lines, for a GIS. It needs GeoPandas.

        Parameters
        ----------
        values : Series or DataFrame, optional
            Numbers by link id, such as flows or a link's effects. Or a table with the column `link`, such as
            `seen.to_frame()`.

        Returns
        -------
        GeoDataFrame
            Its `to_file` writes GeoJSON or a GeoPackage. The lines are in longitude and latitude, unless the
            network has plain x and y.

        Examples
        --------
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"x": [0, 200, 400], "y": 0}, list("abc"))
        >>> city = ub.network(pd.DataFrame({"source": list("ab"), "target": list("bc")}), nodes)
        >>> city.to_geo().length.tolist()
        [200.0, 200.0]
        """
        import pandas as pd

        if self.geometry is None:
            raise ValueError("to_geo needs the network's nodes, or the geometry of its links")
        table = pd.DataFrame(index=self.ids) if values is None else values
        if not arrays.is_pandas(table):
            table = pd.Series(arrays.vector("values", values, self.ids.tolist(), "links"), self.ids)
        table = table.to_frame("value" if table.name is None else table.name) if table.ndim == 1 else table
        if "link" not in table:
            table = pd.concat(
                [pd.DataFrame({"link": table.index.tolist()}), table.reset_index(drop=True)], axis=1
            )
        return with_lines(table, self.geometry, self.codes("values", table["link"]))

    def __repr__(self) -> str:
        return f"Network({len(self.ids):,} links, {len(self.before):,} turns)"

    def codes(self, name: str, ids: Labels | Array | pd.Series, are_nodes: bool = False) -> Integers:
        """Return the places of these link ids, or of one; or the same for nodes.

        :meta private:
        """
        noun, code_of = ("node", self.code_of_node) if are_nodes else ("link", self.code_of)
        if isinstance(ids, (str, tuple, int, float, np.generic)) and (
            ids in code_of or not isinstance(ids, tuple)
        ):
            ids = [ids]
        elif not arrays.is_sequence(name, ids):
            raise ValueError(f"{name} must be a {noun} id, or a sequence of them")
        listed = [as_id(one) for one in (ids.tolist() if hasattr(ids, "tolist") else ids)]
        codes = np.array([code_of.get(one, -1) for one in listed], np.int64)
        if len(codes) and codes.min() < 0:
            raise ValueError(
                f"{name}[{codes.argmin()}] is {listed[codes.argmin()]!r}, which is not the id of a {noun}"
            )
        return codes

    def ids_of(self, codes: Integers | Sequence[int]) -> list[Hashable]:
        """For use inside the package.

        :meta private:
        """
        listed = self._listed_ids
        return [listed[code] for code in codes]

    def turn_column(self, name: str, column: str) -> Array:
        """Return one column of `turns`, as an array.

        :meta private:
        """
        if column not in self._turns:
            columns = ", ".join(map(repr, self._turns.columns))
            raise ValueError(f"{name} names the column {column!r}, but city.turns has only {columns}")
        return np.asarray(self._turns[column].to_numpy())

    def find_turns(self, before: Integers, after: Integers) -> Integers:
        """Return the number of the turn between each two links, or -1.

        :meta private:
        """
        keys = (self.before * len(self.ids) + self.after)[self._by_link]
        wanted = before * len(self.ids) + after
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[places] == wanted, self._by_link[places], -1)

    @cached
    def turn_lists(self) -> TurnLists:
        onward = self._by_link
        backward = np.argsort(self.after, kind="stable")
        links = np.arange(len(self.ids) + 1)
        return TurnLists(
            np.searchsorted(self.before[onward], links),
            onward,
            self.after[onward],
            np.searchsorted(self.after[backward], links),
            backward,
            self.before[backward],
        )

    def rows_of(self, values: Floats) -> Rows:
        """Lay out a value for each turn, by the link that it leaves.

        :meta private:
        """
        lists = self.turn_lists
        return Rows(
            lists.out_starts.astype(np.uint64), lists.out_links.astype(np.uint32), values[lists.out_turns]
        )

    def connects(self, origins: Integers, destinations: Integers) -> Mask:
        """Say whether any route leads from each origin to its destination.

        :meta private:
        """
        from scipy.sparse.csgraph import breadth_first_order

        pieces, between = self._pieces
        starts, ends = pieces[origins], pieces[destinations]
        connected: Mask = starts == ends
        apart = np.flatnonzero(~connected)
        apart = apart[np.argsort(starts[apart], kind="stable")]
        for pairs in np.split(apart, np.flatnonzero(np.diff(starts[apart])) + 1) if len(apart) else ():
            reached = breadth_first_order(between, int(starts[pairs[0]]), return_predecessors=False)
            connected[pairs] = np.isin(ends[pairs], reached)
        return connected

    def graph_of_turns(self) -> sparse.csr_array:
        """Return a SciPy matrix with a row for each link, and a 1 for each turn that leaves it.

        :meta private:
        """
        from scipy import sparse

        places = self.before, np.arange(len(self.before))
        return sparse.csr_array((np.ones(len(self.before)), places), shape=(len(self.ids), len(self.before)))

    def graph(self, values: Floats) -> sparse.csr_array:
        """Return a SciPy matrix over links, with a value for each turn.

        :meta private:
        """
        from scipy import sparse

        places = self.before.astype(np.int32), self.after.astype(np.int32)
        return sparse.csr_array((values, places), shape=(len(self.ids),) * 2)

    @property
    def turn_index(self) -> pd.Index:
        return self._turns.index

    @cached
    def code_of(self) -> dict[Hashable, int]:
        return {one: code for code, one in enumerate(self._listed_ids)}

    @cached
    def code_of_node(self) -> dict[Hashable, int]:
        return {} if self.ends is None else {one: code for code, one in enumerate(self.ends.ids.tolist())}

    @cached
    def elimination(self) -> Elimination:
        check_tangle(self.graph(np.ones(len(self.before))))
        return plan_elimination(self.before, self.after, len(self.ids))

    @cached
    def _listed_ids(self) -> list[Hashable]:
        return list(self.ids.tolist())

    @cached
    def _by_link(self) -> Integers:
        return np.lexsort((self.after, self.before))

    @cached
    def _pieces(self) -> tuple[Integers, sparse.csr_array]:
        """Each link's strongly connected piece, and the graph of the turns between pieces."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        count, pieces = connected_components(self.graph(np.ones(len(self.before))), connection="strong")
        places = pieces[self.before], pieces[self.after]
        return pieces, sparse.csr_array((np.ones(len(self.before)), places), shape=(count, count))

    def _could_be_a_route(self, values: list[object]) -> bool:
        codes = np.array([self.code_of.get(as_id(one), -1) for one in values])
        return bool(codes.min() >= 0 and np.all(self.find_turns(codes[:-1], codes[1:]) >= 0))


def as_id(link: Hashable) -> Hashable:
    """OSMnx's ids are tuples, which an array or JSON turns into lists."""
    return tuple(np.asarray(link, object).ravel().tolist()) if isinstance(link, (list, np.ndarray)) else link


def checked_network(city: object, name: str = "city") -> Network:
    if not isinstance(city, Network):
        raise ValueError(f"{name} must be what network(links, nodes) returns, not {type(city).__name__}")
    return city
