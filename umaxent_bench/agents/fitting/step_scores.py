"""The scores of tracks and of their single steps, a batch of tracks at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from umaxent_bench.estimation.derivatives import Derivatives, Varying, null_directions
from umaxent_bench.estimation.model.kinds import mixed
from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.kernels.types import Floats

from ..inference.expectation import EStep
from ..inference.smoothing import Agent
from ..inference.tasks import for_each_kind, step_logs, track_logs
from ..model.population import Population
from ..model.sensors import Sensors
from ..model.tracks import Part

_JACOBIAN_CELLS, _LEAST_BATCH = 2 * 10**7, 2 * 10**5


@dataclass(eq=False)
class StepDerivatives(Derivatives):
    _: KW_ONLY
    parts: Sequence[Part]
    population: Population
    agents: Callable[[int, TableValues], tuple[list[Agent], Sensors]]

    def outer_products(self, of: Literal["steps", "units"]) -> Floats:
        products = np.zeros((len(self.directions),) * 2)
        for batch in self._batches():
            products += self._products_in(batch, of, None)
        return products

    def flat_directions(self) -> Floats:
        """Those along which no step's prediction changes. Each batch looks along what is flat so far.

        The Hessian would not do: away from the unpenalised optimum it is curved even along these.
        """
        products = np.zeros((len(self.directions),) * 2)
        flat = np.eye(len(self.directions))
        for batch in self._batches():
            products += flat.T @ self._products_in(batch, "steps", flat) @ flat
            flat = null_directions(products, self.parameters.n)
            if not len(flat):
                break
        return flat

    def _batches(self) -> Iterator[Part]:
        for task, tracks, _ in self.parts:
            mdp = self.population.tasks[task].mdps[0]
            worth_planning_for = max(_LEAST_BATCH, 10 * (mdp.horizon or 100) * mdp.n_actions)
            for some in tracks.batches(min(_JACOBIAN_CELLS / len(self.directions), worth_planning_for)):
                yield Part(task, some, None)

    def _products_in(self, batch: Part, of: str, along: Floats | None) -> Floats:
        if self.by_kind is None or (along is not None and len(along) <= len(self.by_kind[0])):
            scores = self._scores(batch, of, along)
        else:
            together, others = self.by_kind
            scores = np.vstack([self._scores_by_kind(batch, of, together), *self._scores(batch, of, others)])
            scores = scores if along is None else along @ scores
        weights = batch.tracks.sample_weights
        if len(weights):
            scores *= np.sqrt(weights if of == "units" else weights.repeat(batch.tracks.lengths))
        return scores @ scores.T

    def _scores(self, batch: Part, of: str, along: Floats | None) -> Floats:
        """Return the Jacobian of the log-likelihoods `of` a batch's "steps" or "units"."""

        def make() -> Varying:
            e_steps = self._e_steps(batch)

            def logs(x: Floats) -> Floats:
                joint, shared = (step_logs if of == "steps" else track_logs)(
                    *self._agents_at(batch, x), e_steps
                )
                return np.asarray((joint[0] if len(joint) == 1 else mixed(joint)[0]) + shared)

            return logs

        return self.jacobian(make, along)

    def _scores_by_kind(self, batch: Part, of: str, together: Floats) -> Floats:
        """The same in every kind's weights, from nudging one weight of all the kinds at once."""
        tracks = batch.tracks
        firsts, lasts = tracks.offsets[:-1], tracks.offsets[1:]

        def make() -> Varying:
            e_steps = self._e_steps(batch)

            def own_logs(x: Floats) -> Floats:
                agents, sensors = self._agents_at(batch, x)
                return np.array(
                    [e_step.step_logs(one, sensors).own for one, e_step in zip(agents, e_steps, strict=True)]
                )

            return own_logs

        membership = mixed(step_logs(*self._agents_at(batch, self.x), self._e_steps(batch)).own)[1]
        # The score of a track so far is each kind's own, times that kind's membership.
        so_far = np.zeros((len(membership), len(together), 1 + membership.shape[1]))
        np.cumsum(self.jacobian(make, together).swapaxes(0, 1), axis=2, out=so_far[..., 1:])
        so_far[..., 1:] -= so_far[..., firsts].repeat(tracks.lengths, axis=2)
        so_far[..., 1:] *= membership[:, None]
        so_far = so_far.reshape(-1, so_far.shape[2])
        begun = tracks.lengths > 0
        if of == "units":
            return np.asarray(so_far[:, lasts] * begun)
        scores = np.diff(so_far, axis=1)
        scores[:, firsts[begun]] = so_far[:, firsts[begun] + 1]
        return scores

    def _e_steps(self, batch: Part) -> list[EStep]:
        kinds = self.pool.kinds
        return for_each_kind(EStep(batch.tracks), 1 if kinds.learned_switches else kinds.number)

    def _agents_at(self, batch: Part, x: Floats) -> tuple[list[Agent], Sensors]:
        return self.agents(batch.task, self.parameters.tables(x))
