"""The map matcher `fastmm`, after Yang and Gidófalvi (2018), which is a peer of our decoder."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import Floats
from umaxent_bench.routes.network.network import Network

if TYPE_CHECKING:
    import fastmm

_CANDIDATES = 8


@contextmanager
def _quietly() -> Iterator[None]:
    """It logs from C++, straight to the standard output."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


class FastMatcher:
    """It first tabulates every shortest path of up to `longest` metres."""

    def __init__(self, network: Network, longest: float) -> None:
        try:
            import fastmm
        except ImportError:
            raise ValueError("this method needs fastmm; install it with: pip install fastmm") from None
        assert network.geometry is not None
        assert network.ends is not None
        self._fastmm = fastmm
        ends = zip(network.ends.sources.tolist(), network.ends.targets.tolist(), strict=True)
        points = list(map(tuple, network.geometry.points.tolist()))
        starts = network.geometry.starts.tolist()
        with tempfile.TemporaryDirectory() as folder, _quietly():
            self._streets = fastmm.Network()
            for link, (source, target) in enumerate(ends):
                self._streets.add_edge(link, source, target, points[starts[link] : starts[link + 1]])
            self._streets.finalize()
            self._matcher = fastmm.FastMapMatch(
                self._streets, fastmm.TransitionMode.SHORTEST, longest, cache_dir=folder
            )

    def pieces(self, positions: Floats, radius: float, error: float, backwards: float) -> list[list[int]]:
        """Match fixes in metres, and return the places of the links of each piece that it could.

        Candidates lie within `radius`, and a fix may seem to move `backwards` along its link.
        """
        if len(positions) < 2:
            return []
        found: fastmm.MatchResult = self._matcher.match(
            self._fastmm.Trajectory.from_xy_tuples(list(map(tuple, positions.tolist()))),
            max_candidates=_CANDIDATES,
            candidate_search_radius=radius,
            gps_error=error,
            reverse_tolerance=backwards,
        )
        pieces = []
        for piece in found.subtrajectories:
            links = np.array([edge.edge_id for segment in piece.segments for edge in segment.edges], np.int64)
            if len(links):
                pieces.append(links[np.diff(links, prepend=-1) != 0].tolist())
        return pieces
