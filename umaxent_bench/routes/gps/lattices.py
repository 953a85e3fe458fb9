"""The likelihood of GPS trips, as a sum over the routes that their fixes allow.

The true route is a hidden variable, as in the network-free route choice of Bierlaire and Frejinger (2008).
The sum runs over a lattice of the likely routes, by the forward-backward algorithm.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from umaxent_bench.core.caching import cached
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.types import Floats, Integers

from ..choice import costs_under_a_potential
from ..kernels.beam import build_lattices
from ..kernels.beam_parts import Roads, Search
from ..kernels.lattice import (
    END,
    ORIGIN,
    SEEN,
    SKIPPED,
    Edges,
    Layout,
    Posterior,
    count_turns,
    likeliest_paths,
    prune,
    sensor_logs,
    sum_over_routes,
)
from ..kernels.sensor import Sensor
from ..kernels.tidying import MISSING, OFF_MAP, REPEATED, USED, WAITING, WILD
from ..network.network import Network
from ..sums import Pairs, RouteSums
from .directions import Directions
from .sensor import Events, resolutions
from .tidying import LOG_UNEXPLAINED, Tidied

BEAM = 10.0  # A lattice holds the paths that score within this many nats of the best.
LEFT_OUT = ("fixes", "waiting", "off_map", "outliers", "unconnected", "repeated", "breaks")
_PRUNING = 4.0  # An edge is kept if its probability is this many times that at the rim of the beam.
_AT_AN_END = 16.0  # An origin or an end must be this much likelier than an edge, since it costs a sum of G.
_SURE_END, _LEAST_MEMBERSHIP = 0.015, 0.02
_WORK_A_BATCH, _METRES_OF_A_UNIT = 600.0, 400.0  # A short gap is one unit of work.
_EDGES_A_SHARE, _MOST_SHARES = 50_000, 16  # These set how the edges are shared among threads.
_NOTICEABLE = 1e-3  # An event that is less probable teaches the sensor nothing.


class _Graphs(NamedTuple):
    """Lattices end to end."""

    trips: Integers  # These four are of each piece.
    fix_ranges: Integers  # Each piece's first and last fix.
    node_counts: Integers
    edge_counts: Integers
    roles: Integers  # These two are of each node.
    links: Integers
    edges: Edges

    @classmethod
    def joined(cls, parts: Sequence["_Graphs"]) -> "_Graphs":
        if len(parts) == 1:
            return parts[0]
        *plain, edges = zip(*parts, strict=True)
        return cls._make(
            [*map(np.concatenate, plain), Edges._make(map(np.concatenate, zip(*edges, strict=True)))]
        )


class _PairsOfEnds(NamedTuple):
    distinct: Pairs  # The distinct pairs of an origin and an end that some route joins.
    places: Integers  # For each origin and end of each piece, its place among those, or one past the last.
    pieces: Integers  # For each of the same, its piece.


def _starts(counts: Integers) -> Integers:
    starts = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=starts[1:])
    return starts


@dataclass(eq=False)
class Lattices:
    """The routes that some trips' fixes allow. They serve any reward near the one that they were built under.

    Each result has an entry for every trip of `tidied`. One that has no piece here is impossible.
    """

    network: Network
    tidied: Tidied
    graphs: _Graphs
    fixed_logs: Floats  # Of each edge.
    directions: Directions | None = None  # Until it is pruned, each end may face either way.

    @classmethod
    def built(
        cls,
        sums: RouteSums,
        tidied: Tidied,
        sensor: Sensor,
        trips: Integers | None,
        beam: float = BEAM,
        membership: Floats | None = None,
    ) -> "Lattices":
        """Search under one reward, for all the trips or for these, and keep what is at all probable.

        In a mixture, less is kept of a trip that has little `membership` of this kind.
        """
        network = sums.network
        assert network.geometry is not None
        roads = Roads(
            network.geometry.streets, network.turn_lists, np.maximum(costs_under_a_potential(sums)[0], 0)
        )
        search = Search(tidied.reach, beam, resolutions(sensor))
        fix_logs = tidied.fix_logs(sensor)

        def batch(stretches: Integers) -> tuple[_Graphs, Floats]:
            graph, pieces = build_lattices(roads, sensor, search, tidied.stretches, fix_logs, stretches)
            n_nodes, n_edges = graph.sizes
            counts = np.diff(pieces[:, 2:], axis=0, prepend=0).T
            whole = _Graphs(
                tidied.trip_of_stretch[tidied.stretches.starts.searchsorted(pieces[:, 0], "right") - 1],
                pieces[:, :2],
                counts[0],
                counts[1],
                graph.roles[:n_nodes],
                graph.links[:n_nodes],
                Edges._make(own[:n_edges] for own in graph.edges),
            )
            return cls(network, tidied, whole, sensor_logs(sensor, fix_logs, whole.edges))._pruned(
                sums, beam, membership
            )

        graphs, fixed_logs = zip(*in_parallel(batch, _batches(network, tidied, trips)), strict=True)
        lattices = cls(network, tidied, _Graphs.joined(graphs), np.concatenate(fixed_logs))
        lattices.directions = Directions.under(sums, lattices._pairs.distinct, sensor.passing_shares)
        return lattices

    def posterior(self, sums: RouteSums) -> Posterior:
        pair_logs = self._pair_logs(sums)
        found = Posterior(
            np.empty(len(self.graphs.trips)), np.empty(len(self.fixed_logs)), np.empty(len(pair_logs))
        )
        given = self._layout, self.graphs.edges, self.fixed_logs, sums.rewards, pair_logs
        in_parallel(lambda pieces: sum_over_routes(*given, pieces, found), self._shares_of_pieces)
        return found

    def trip_logs(self, posterior: Posterior) -> Floats:
        return np.asarray(self._by_trip(self.graphs.trips, posterior.logs) + self._unexplained_logs)

    @cached
    def has_a_piece(self) -> Integers:
        return np.asarray(self._by_trip(self.graphs.trips) > 0)

    def turn_counts(self, posterior: Posterior, weights: Floats) -> Floats:
        """Return the trips' expected use of each turn, weighted and summed."""
        counts = np.zeros(len(self.network.before))
        turns = self.graphs.edges.turns
        count_turns(self._layout.edge_starts, turns, posterior.of_edges, weights[self.graphs.trips], counts)
        return counts

    def use(self, posterior: Posterior) -> sparse.csr_array:
        """Return each trip's expected use of each turn, as (trips, turns), less what is negligible."""
        turns = self.graphs.edges.turns
        own = np.flatnonzero((turns >= 0) & (posterior.of_edges > _NOTICEABLE))
        trips = self.graphs.trips[self._layout.edge_starts.searchsorted(own, "right") - 1]
        shape = len(self.has_a_piece), len(self.network.before)
        return sparse.csr_array((posterior.of_edges[own], (trips, turns[own])), shape=shape)

    def normaliser_counts(
        self, sums: RouteSums, posterior: Posterior, weights: Floats, in_pivots: Floats | None
    ) -> Floats:
        """Return minus what the model expects of that, given only the ends."""
        return sums.solve(self._pairs.distinct, -self._pair_counts(posterior, weights), in_pivots).counts

    def origin_counts(self, posterior: Posterior, weights: Floats) -> Floats:
        """Return the expected number of pieces that begin on each link."""
        counts = self._pair_counts(posterior, weights)
        return np.bincount(self._pairs.distinct.origins, counts, len(self.network.ids)).astype(float)

    def events(self, posterior: Posterior, weights: Floats) -> Events:
        edges = self.graphs.edges
        of_edges = weights[self.graphs.trips].repeat(self.graphs.edge_counts)
        own = np.flatnonzero((edges.turns < 0) & (posterior.of_edges > _NOTICEABLE) & (of_edges > 0))
        fixes = edges.fixes[own]
        return Events(
            edges.turns[own],
            edges.values[own].astype(float),
            posterior.of_edges[own] * of_edges[own],
            self.tidied.clocks[fixes],
            self.tidied.is_first[fixes],
            self.tidied.deviations[fixes],
            weights[self.graphs.trips],
            self._end_likelihoods(posterior),
        )

    def best_edges(self, sums: RouteSums) -> Integers:
        """Return the edges of each piece's most probable path, in order."""
        given = self._layout, self.graphs.edges, self.fixed_logs, sums.rewards, self._pair_logs(sums)
        return np.flatnonzero(likeliest_paths(*given))

    def drawn_edges(self, posterior: Posterior, rng: np.random.Generator) -> Integers:
        """Return the edges of a path for each piece, drawn backwards by their posterior probabilities."""
        layout, edges = self._layout, self.graphs.edges
        piece_of = np.arange(len(self.graphs.trips)).repeat(self.graphs.edge_counts)
        sources, targets = (layout.node_starts[piece_of] + nodes for nodes in (edges.sources, edges.targets))
        # By the Gumbel-max trick, each edge is drawn in proportion to its probability.
        slowest_first = np.argsort(posterior.of_edges / rng.exponential(size=len(piece_of)))
        way_in = np.full(len(self.graphs.roles), -1)
        way_in[targets[slowest_first]] = slowest_first
        last_edges = slowest_first[self.graphs.roles[targets[slowest_first]] == END]
        latest = np.full(len(self.graphs.trips), -1)
        latest[piece_of[last_edges]] = last_edges
        drawn = [latest := latest[latest >= 0]]
        while len(latest):
            latest = way_in[sources[latest]]
            drawn.append(latest := latest[latest >= 0])
        return np.sort(np.concatenate(drawn))

    def matched_fixes(self, marked: Integers) -> tuple[Integers, Integers, Floats]:
        """Return each fix's status, and its link and metres along that, on the paths with these edges."""
        edges = self.graphs.edges
        seen = marked[edges.turns[marked] == SEEN]
        piece_of = self._layout.edge_starts.searchsorted(seen, "right") - 1
        fixes = self.tidied.numbers[edges.fixes[seen]]
        statuses = np.where(self._fates == USED, WILD, self._fates)
        links, metres = np.full(len(statuses), -1), np.full(len(statuses), np.nan)
        statuses[fixes] = USED
        links[fixes] = self.graphs.links[self._layout.node_starts[piece_of] + edges.targets[seen]]
        metres[fixes] = np.clip(edges.values[seen, 1], 0, edges.values[seen, 2])
        return statuses, links, metres

    def unjoined(self) -> tuple[Integers, Integers]:
        """Count each trip's gaps between fixes, less any jumps; and those of them that no road joins."""
        of_stretches = np.diff(self.tidied.stretches.starts) - 1
        gaps = self._by_trip(self.tidied.trip_of_stretch, of_stretches)
        joined = self._by_trip(self.graphs.trips, np.diff(self.graphs.fix_ranges).ravel())
        return gaps.astype(np.int64), (gaps - joined).astype(np.int64)

    def pieces_along(self, marked: Integers) -> list[list[Integers]]:
        """Return each trip's route on the paths with these edges, as the links of each of its pieces."""
        layout = self._layout
        graphs = self.graphs
        firsts = marked.searchsorted(layout.edge_starts)
        piece_of = np.arange(len(graphs.trips)).repeat(np.diff(firsts))
        links = graphs.links[layout.node_starts[piece_of] + graphs.edges.targets[marked]].astype(np.int64)
        is_new = graphs.edges.turns[marked] >= 0
        is_new[firsts[:-1]] = True  # The first edge is an event on the origin.
        routes: list[list[Integers]] = [[] for _ in self.has_a_piece]
        bounds = np.flatnonzero(is_new).searchsorted(firsts[1:-1])
        for trip, route in zip(graphs.trips.tolist(), np.split(links[is_new], bounds), strict=False):
            routes[trip].append(route)
        return routes

    def left_out(self, posterior: Posterior) -> Integers:
        """Return (trips, LEFT_OUT)."""
        fixes = self.tidied.fixes
        edges = self.graphs.edges
        skips = edges.turns == SKIPPED
        statuses = self._fates.copy()
        skipped = np.bincount(edges.fixes[skips], posterior.of_edges[skips], len(self.tidied.numbers)) > 0.5
        statuses[self.tidied.numbers[skipped]] = WILD
        counts = np.zeros((len(self.has_a_piece), MISSING + 1), np.int64)
        np.add.at(counts, (fixes.trip_of, statuses), 1)
        columns = [
            np.diff(fixes.starts),
            counts[:, WAITING],
            counts[:, OFF_MAP] + counts[:, MISSING],
            counts[:, WILD] * self.has_a_piece,
            ~self.has_a_piece,
            counts[:, REPEATED],
            np.maximum(self._by_trip(self.graphs.trips) - 1, 0),
        ]
        return np.column_stack(columns).astype(np.int64)

    def _by_trip(self, trips: Integers, values: Floats | None = None) -> Floats:
        return np.bincount(trips, values, len(self.tidied.fixes.is_timed)).astype(float)

    @cached
    def _fates(self) -> Integers:
        """A fix that is on no piece is wild."""
        numbers = self.tidied.numbers
        firsts, lasts = self.graphs.fix_ranges.T
        changes = [np.bincount(ends, minlength=len(numbers) + 1) for ends in (firsts, lasts + 1)]
        statuses = self.tidied.statuses.copy()
        statuses[numbers] = WILD
        statuses[numbers[(changes[0] - changes[1]).cumsum()[:-1] > 0]] = USED
        return statuses

    @cached
    def _unexplained_logs(self) -> Floats:
        counts = self._by_trip(self.tidied.fixes.trip_of[(self._fates == WILD) | (self._fates == OFF_MAP)])
        return np.where(self.has_a_piece, counts * LOG_UNEXPLAINED, -np.inf)

    @cached
    def _shares_of_pieces(self) -> list[Integers]:
        count = min(1 + len(self.fixed_logs) // _EDGES_A_SHARE, _MOST_SHARES)
        return [np.arange(first, len(self.graphs.trips), count) for first in range(count)]

    @cached
    def _layout(self) -> Layout:
        graphs = self.graphs
        node_starts = _starts(graphs.node_counts)
        origins, ends = (np.flatnonzero(graphs.roles == role) for role in (ORIGIN, END))
        origin_starts, end_starts = (nodes.searchsorted(node_starts) for nodes in (origins, ends))
        n_origins, n_ends = (starts[1:] - starts[:-1] for starts in (origin_starts, end_starts))
        return Layout(
            node_starts,
            _starts(graphs.edge_counts),
            origin_starts,
            end_starts,
            _starts(n_origins * n_ends),
            origins - node_starts[:-1].repeat(n_origins),
            ends - node_starts[:-1].repeat(n_ends),
        )

    @cached
    def _pairs(self) -> _PairsOfEnds:
        layout = self._layout
        piece = np.arange(len(self.graphs.trips)).repeat(np.diff(layout.pair_starts))
        origin, end = np.divmod(
            np.arange(len(piece)) - layout.pair_starts[piece], np.diff(layout.end_starts)[piece]
        )
        offsets = layout.node_starts[piece]
        origins = self.graphs.links[offsets + layout.origins[layout.origin_starts[piece] + origin]]
        ends = self.graphs.links[offsets + layout.ends[layout.end_starts[piece] + end]]
        size = len(self.network.ids)
        distinct, places = np.unique(origins.astype(np.int64) * size + ends, return_inverse=True)
        origins, ends = np.divmod(distinct, size)
        joined = self.network.connects(origins, ends)
        places = np.where(joined, joined.cumsum() - 1, joined.sum())[places]
        return _PairsOfEnds(Pairs(self.network, origins[joined], ends[joined]), places, piece)

    def _pair_logs(self, sums: RouteSums) -> Floats:
        """Return the log of what divides the sum over each pair's routes: G, over the pair's prior."""
        logs = sums.solve(self._pairs.distinct).logs
        if self.directions is not None:
            logs -= np.log(self.directions.prior.prod(axis=0))
        return np.asarray(np.append(logs, np.inf)[self._pairs.places])

    def _pair_counts(self, posterior: Posterior, weights: Floats) -> Floats:
        """Return the expected number of pieces between each distinct pair of ends."""
        distinct, places, pieces = self._pairs
        of_pairs = weights[self.graphs.trips[pieces]] * posterior.of_pairs
        return np.bincount(places, of_pairs, len(distinct) + 1)[:-1].astype(float)

    def _end_likelihoods(self, posterior: Posterior) -> Floats:
        assert self.directions is not None
        distinct, places, pieces = self._pairs
        joined = places < len(distinct)
        in_passing, prior = (of_pairs[:, places[joined]].T for of_pairs in self.directions)
        stopping = posterior.of_pairs[joined, None] / prior
        found = np.zeros((len(self.graphs.trips), 2, 2))
        np.add.at(found, pieces[joined], np.stack([stopping, stopping * in_passing], axis=2))
        return found

    def _pruned(self, sums: RouteSums, beam: float, membership: Floats | None) -> tuple[_Graphs, Floats]:
        """This one can no longer be used."""
        graphs = self.graphs
        layout = self._layout
        least = np.full(len(graphs.trips), _PRUNING * math.exp(-beam))
        if membership is not None:
            least /= np.maximum(membership[graphs.trips], _LEAST_MEMBERSHIP)
        of_edges = self.posterior(sums).of_edges
        kept = prune(
            layout, graphs.edges, graphs.roles, of_edges, least, np.minimum(_AT_AN_END * least, _SURE_END)
        )
        nodes, edges = map(np.flatnonzero, kept)
        smaller = graphs._replace(
            node_counts=np.diff(nodes.searchsorted(layout.node_starts)),
            edge_counts=np.diff(edges.searchsorted(layout.edge_starts)),
            roles=graphs.roles[nodes],
            links=graphs.links[nodes],
            edges=graphs.edges.chosen(edges),
        )
        return smaller, self.fixed_logs[edges]


def _batches(network: Network, tidied: Tidied, trips: Integers | None) -> list[Integers]:
    """Share out the stretches by the data alone, so that the number of threads changes nothing."""
    stretches = tidied.stretches
    chosen = np.arange(len(tidied.trip_of_stretch))
    chosen = chosen if trips is None else chosen[np.isin(tidied.trip_of_stretch, trips)]
    if len(chosen) < 2:
        return [chosen]
    squares = (np.diff(stretches.positions, axis=0, prepend=0) ** 2).sum(axis=1) * (1 - tidied.is_first)
    work = np.add.reduceat(1 + squares / _METRES_OF_A_UNIT**2, stretches.starts[:-1])[chosen].cumsum()
    count = math.ceil(work[-1] / max(_WORK_A_BATCH, len(network.ids) / 20))
    return np.split(chosen, np.unique(work.searchsorted(np.arange(1, count) * work[-1] / count)))
