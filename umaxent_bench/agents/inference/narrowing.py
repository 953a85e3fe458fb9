"""A rough E-step for a search, which keeps to the states that its first run found probable.

It is sparse forward-backward (Pal, Sutton and McCallum, 2006) on fixed lists of states. The search's last
evaluations are exact, so the result does not depend on the lists.
"""

import numpy as np

from umaxent_bench.kernels.types import NO_VECTOR, Floats, Mask

from ..kernels.list_smoothing import smooth_lists
from .evidence import Evidence
from .shortlists import ShortlistEvidence
from .smoothing import Agent, Posterior, Smoother

# On the first run, a state below this belief leads nowhere; and the beam takes any track with a step that is
# this improbable, which might have needed such a state.
_NEGLIGIBLE, _SURPRISING = 1e-12, 1e-6


class Narrowing:
    """It serves one set of tracks and sensors, and is exact once it is off."""

    def __init__(self) -> None:
        self.is_on = True
        self.was_used = False  # By the latest run.
        self._evidence: Evidence | None = None

    def expect(
        self, smoother: Smoother, agent: Agent, evidence: Evidence, sample_weights: Floats, unit: float
    ) -> Posterior:
        self.was_used = self.is_on and isinstance(evidence, ShortlistEvidence)
        if not (self.is_on and isinstance(evidence, ShortlistEvidence)):
            return smoother.expect(agent, evidence, sample_weights, unit)
        weights = sample_weights if len(sample_weights) else np.ones(len(smoother.tracks))
        if self._evidence is not None:
            return self._run(smoother, agent, self._evidence, weights, unit, NO_VECTOR)
        posterior = np.zeros(len(evidence.log_rows.values))
        self._list(smoother, evidence, evidence.symbols < 0)
        found = self._run(smoother, agent, evidence, weights, unit, posterior)
        self._evidence = narrowed = evidence.narrowed(posterior)
        self._list(smoother, narrowed, (narrowed.symbols < 0) | (narrowed.rest > -np.inf))
        return found

    def _list(self, smoother: Smoother, evidence: Evidence, is_open: Mask) -> None:
        """The beam keeps any track with recorded actions, or with a step that `is_open`."""
        tracks = smoother.tracks
        self._lists = evidence.log_rows._replace(values=np.exp(evidence.log_rows.values))
        open_steps = np.diff(np.append(0, is_open.cumsum())[tracks.offsets])
        self._needs_the_beam = (open_steps > 0) | (tracks.actions is not None)

    def _run(
        self,
        smoother: Smoother,
        agent: Agent,
        evidence: Evidence,
        weights: Floats,
        unit: float,
        posterior: Floats,
    ) -> Posterior:
        """Only a first run has a `posterior` to fill."""
        mdp, plan, _ = agent
        counts = smoother.no_counts(agent)
        left = self._needs_the_beam.copy()
        bounds = (_NEGLIGIBLE, _SURPRISING) if len(posterior) else (0.0, 0.0)
        model = mdp.transition_rows, mdp.start_vector, plan
        lists = self._lists, smoother.tracks.offsets, unit * weights
        value = smooth_lists(*model, *lists, *bounds, left, counts.taken, counts.first, posterior)
        if (weights * left).any():
            value += smoother.add_by_beam(agent, evidence, weights * left, unit, counts, posterior)
        return Posterior(value, counts, {})
