"""Estimating several kinds of agent that each have weights of their own.

A kind's weights move only its own likelihood. So a Jacobian nudges one weight of every kind at once,
and its cost grows with the number of kinds, not with its square.
"""

import numpy as np

from umaxent_bench.estimation.estimation import Varying
from umaxent_bench.kernels.types import Floats, Integers

from ..inference.expectation import EStep, mixed
from ..inference.tasks import scores
from ..kernels.tracks import running_shares
from ..model.tracks import Part
from .track_estimation import TrackEstimation


class MixtureEstimation(TrackEstimation):
    def first_point(self, seed: int) -> Floats:
        """Equal weights for every kind are a stationary point, so they start apart."""
        x = super().first_point(seed)
        weights = self.parameters.weights
        kinds = self.population.n_kinds
        if kinds > 1:
            apart = np.random.default_rng(seed).normal(size=(kinds, weights.size // kinds))
            x[: weights.size] += 0.1 * (apart - apart.mean(axis=0)).ravel() / weights.ranges
        return x

    def tidied(self, x: Floats) -> Floats:
        kinds = self.population.n_kinds
        size = self.parameters.weights.size
        x = x.copy()
        order = np.argsort(-x[-kinds:], kind="stable")  # The shares' logits come last.
        x[:size], x[-kinds:] = x[:size].reshape(kinds, size // kinds)[order].ravel(), x[-kinds:][order]
        return x

    def information(self, x: Floats, free: Integers) -> Floats:
        """Between two kinds' weights it is the outer product of the tracks' scores. The rest is within."""
        size, kinds = self.parameters.weights.size, self.population.n_kinds
        if not size:
            return super().information(x, free)
        together, others = self._directions(free)
        changes = self.parameters.n * self.jacobian(lambda: self.gradients(free), x, free, together)
        information = np.empty((len(free), len(free)))
        if len(others):
            information[size:] = self.parameters.n * self.jacobian(
                lambda: self.gradients(free), x, free, others
            )
            information[:size, size:] = information[size:, :size].T
        slopes = self._weight_scores(x, free)
        kind_of = np.arange(kinds).repeat(size // kinds)
        same_kind = kind_of[:, None] == kind_of
        between = np.where(same_kind, 0.0, (slopes * self.units().weights) @ slopes.T)
        within = changes[:, :size] - together[:, :size] @ between
        information[:size, :size] = np.where(same_kind, np.tile(within, (kinds, 1)), between)
        return information

    def unit_scores(self, x: Floats, free: Integers, combine: Varying, along: Floats | None = None) -> Floats:
        others = super().unit_scores(x, free, combine, self._directions(free)[1])
        rows = np.array([*map(combine, self._weight_scores(x, free)), *others])
        return rows if along is None else along @ rows

    def batch_scores(self, batch: Part, x: Floats, free: Integers, of: str, along: Floats | None) -> Floats:
        together, others = self._directions(free)
        if not len(together) or (along is not None and len(along) <= len(together)):
            return super().batch_scores(batch, x, free, of, along)
        tracks = batch.tracks
        kinds = self.population.n_kinds
        firsts = tracks.offsets[:-1]
        lasts = tracks.offsets[1:]

        def own_logs() -> Varying:
            e_step = EStep(tracks)
            agents_at = self.agents_in(batch)

            def logs(x: Floats) -> Floats:
                agents, sensors = agents_at(x)
                return np.array([e_step.step_logs([agent], sensors) for agent in agents])

            return logs

        log_shares = np.array([agent.log_share for agent in self.agents_in(batch)(x)[0]])
        joint = np.empty((kinds, tracks.offsets[-1]))
        running_shares(own_logs()(x), log_shares, tracks.offsets, joint)
        # The slope of a track's log-likelihood so far is each kind's own, times that kind's membership.
        so_far = np.zeros((kinds, len(together), 1 + joint.shape[1]))
        np.cumsum(self.jacobian(own_logs, x, free, together).swapaxes(0, 1), axis=2, out=so_far[..., 1:])
        so_far[..., 1:] -= so_far[..., firsts].repeat(tracks.lengths, axis=2)
        so_far[..., 1:] *= mixed(joint)[1][:, None]
        so_far = so_far.reshape(-1, so_far.shape[2])
        begun = tracks.lengths > 0
        if of == "units":
            slopes = so_far[:, lasts] * begun
        else:
            slopes = np.diff(so_far, axis=1)
            slopes[:, firsts[begun]] = so_far[:, firsts[begun] + 1]
        slopes = np.vstack([slopes, *super().batch_scores(batch, x, free, of, others)])
        return slopes if along is None else along @ slopes

    def _directions(self, free: Integers) -> tuple[Floats, Floats]:
        """Return those that move one weight of every kind, and those of the other parameters."""
        size = self.parameters.weights.size
        kinds = self.population.n_kinds
        each = np.eye(len(free))
        return each[:size].reshape(kinds, size // kinds, len(free)).sum(axis=0), each[size:]

    def _weight_scores(self, x: Floats, free: Integers) -> Floats:
        """Return the (weights, N) slopes of the tracks' log-likelihoods."""
        together = self._directions(free)[0]
        if not len(together):
            return np.empty((0, self.sample.size))
        membership = scores(self.model(self.parameters.tables(x)), self.sample).membership
        matters = membership > 1e-100

        def joint_logs(x: Floats) -> Floats:
            logs, shares = scores(self.model(self.parameters.tables(x)), self.sample)
            return np.where(matters, logs + np.log(np.where(matters, shares, 1.0)), 0.0)

        slopes = membership * self.jacobian(lambda: joint_logs, x, free, together)
        return slopes.swapaxes(0, 1).reshape(-1, self.sample.size)
