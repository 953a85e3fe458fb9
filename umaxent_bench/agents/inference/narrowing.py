"""An E-step that keeps to the states that its first run found probable."""

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..kernels.list_smoothing import smooth_lists
from .evidence import Evidence
from .shortlists import ShortlistEvidence
from .smoothing import Agent, Posterior, Smoother


class Narrowing:
    """It serves one set of tracks and sensors, and is exact on its first run and once it is off."""

    def __init__(self) -> None:
        self.is_on = True
        self.was_used = False  # By the latest run.
        self._narrowed: Evidence | None = None

    def expect(
        self, smoother: Smoother, agent: Agent, evidence: Evidence, sample_weights: Floats, unit: float
    ) -> Posterior:
        self.was_used = self.is_on and self._narrowed is not None
        if not (self.is_on and isinstance(evidence, ShortlistEvidence)):
            return smoother.expect(agent, evidence, sample_weights, unit)
        if self._narrowed is None:
            posterior = np.zeros(len(evidence.log_rows.values))
            found = smoother.expect(agent, evidence, sample_weights, unit, listed=posterior)
            self._narrow(smoother, evidence.narrowed(posterior), sample_weights)
            return found
        found = smoother.expect(agent, self._narrowed, self._in_the_beam, unit)
        model = agent.mdp.transition_rows, agent.mdp.start_vector, agent.plan
        lists = self._lists, smoother.tracks.offsets, unit * self._in_the_lists
        more = smooth_lists(*model, *lists, found.counts.taken, found.counts.first)
        return found._replace(log_likelihood=found.log_likelihood + more)

    def _narrow(self, smoother: Smoother, narrowed: Evidence, sample_weights: Floats) -> None:
        """The beam keeps any track with recorded actions, a gap, or a row that could not be narrowed."""
        tracks = smoother.tracks
        is_open = (narrowed.symbols < 0) | (narrowed.rest > -np.inf) | (tracks.actions is not None)
        needs_the_beam = np.diff(np.append(0, is_open.cumsum())[tracks.offsets]) > 0
        weights = sample_weights if len(sample_weights) else np.ones(len(tracks))
        self._narrowed = narrowed
        self._lists = narrowed.log_rows._replace(values=np.exp(narrowed.log_rows.values))
        self._in_the_beam, self._in_the_lists = weights * needs_the_beam, weights * ~needs_the_beam
