"""Which moves an MDP allows, whatever their probabilities, in the forms that the kernels need."""

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.elimination import Elimination, plan_elimination
from umaxent_bench.kernels.extensions.lanes import buffer
from umaxent_bench.kernels.sparse import Rows, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers, Mask

from ..kernels.band_smoothing import Bands, find_bands
from ..kernels.block_smoothing import Edges
from ..kernels.chain_planning import WIDTH, Slots

_MOST_PADDING = 8  # Slots times actions, for each entry of the transitions.


class Pattern:
    """Learned transitions keep their pattern from one evaluation to the next, and so all of this."""

    def __init__(self, transitions: Rows, n_states: int) -> None:
        self._transitions = transitions
        self._n_states = n_states

    @property
    def sources(self) -> Integers:
        """The state that each entry of the transitions leaves."""
        n_actions = (len(self._transitions.starts) - 1) // self._n_states
        return row_of_entry(self._transitions) // n_actions

    @cached
    def edges(self) -> Edges:
        size = self._n_states
        pairs, of_entry = np.unique(self.sources * size + self._transitions.columns, return_inverse=True)
        sources, targets = np.divmod(pairs, size)
        order = np.argsort(targets, kind="stable")
        states = np.arange(size + 1)
        return Edges(
            np.searchsorted(sources, states).astype(np.uint64),
            targets.astype(np.uint32),
            np.searchsorted(targets[order], states).astype(np.uint64),
            order.astype(np.uint32),
            sources[order].astype(np.uint32),
            of_entry.astype(np.uint32),
        )

    @cached
    def bands(self) -> tuple[Bands, Integers]:
        """The moves by their shift, and where among the bands each entry of the transitions lies."""
        return find_bands(self.sources, self._transitions.columns, self._n_states)

    @cached
    def most_targets(self) -> int:
        """The most states that one state can lead to."""
        return int(np.diff(self.edges.out_starts).max())

    @property
    def suits_slots(self) -> bool:
        pairs = len(self._transitions.starts) - 1
        return pairs * self.most_targets <= _MOST_PADDING * len(self._transitions.columns)

    def slot_scratch(self) -> Floats:
        n_actions = (len(self._transitions.starts) - 1) // self._n_states
        return buffer(-(-self._n_states // WIDTH) * (1 + 2 * n_actions + self.most_targets), WIDTH)

    def slots(self, transitions: Rows, is_banded: bool = False) -> Slots:
        """Lay out transitions that have this pattern, for a chain whose moves are by bands or by edges."""
        size, of_entry, edges = self._slots
        probabilities = buffer(size, WIDTH)
        probabilities.fill(0.0)
        probabilities.ravel()[of_entry] = transitions.values
        if is_banded:
            edges = edges.copy()
            edges[self.edges.of_entry, 2] = self.bands[1]
        return Slots(probabilities, edges)

    @cached
    def _slots(self) -> tuple[int, Integers, Integers]:
        """The rows of `Slots.probabilities`, each entry's place among them, and `Slots.edges`."""
        out_starts, targets, *_, edge_of_entry = self.edges
        depth = self.most_targets
        n_actions = (len(self._transitions.starts) - 1) // self._n_states
        sources = row_of_entry(Rows(out_starts, targets, NO_VECTOR))
        numbers = np.arange(len(targets))
        slots = numbers - out_starts.view(np.int64)[sources]
        chunks, lanes = np.divmod(sources, WIDTH)
        edges = np.column_stack([(chunks * depth + slots) * WIDTH + lanes, targets, numbers]).astype(
            np.uint32
        )
        actions = row_of_entry(self._transitions) % n_actions
        of_entry = ((chunks * n_actions * depth + slots) * WIDTH + lanes)[
            edge_of_entry
        ] + actions * depth * WIDTH
        return -(-self._n_states // WIDTH) * n_actions * depth, of_entry, edges

    @cached
    def elimination(self) -> Elimination:
        return plan_elimination(self.sources, self._transitions.columns, self._n_states)

    @cached
    def is_tangled(self) -> bool:
        """Whether no order of the states keeps moves short. Factors then fill in, but mixing is fast."""
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        size, edges = self._n_states, self.edges
        parts = np.ones(len(edges.targets)), edges.targets.astype(np.int32), edges.out_starts.astype(np.int32)
        graph = sparse.csr_array(parts, shape=(size, size))
        place = np.argsort(reverse_cuthill_mckee(graph))
        entries = graph.tocoo()
        return bool(np.abs(place[entries.row] - place[entries.col]).mean() ** 2 > 9 * size)

    def moves_needed(self, usable: Mask, states: Mask, backwards: bool) -> np.ndarray:
        """Return the fewest moves from `states` to each state, or back, along the `usable` entries."""
        from scipy import sparse
        from scipy.sparse.csgraph import dijkstra

        ends = self.sources[usable].astype(np.int32), self._transitions.columns[usable].astype(np.int32)
        places = ends[::-1] if backwards else ends
        graph = sparse.csr_array((np.ones(len(ends[0])), places), shape=(self._n_states,) * 2)
        return np.asarray(dijkstra(graph, indices=np.flatnonzero(states), unweighted=True, min_only=True))
