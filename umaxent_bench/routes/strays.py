"""Strays: trips with no destination, such as a taxi that cruises for fares, or one parked with a poor signal.

A stray chooses each turn by a logit over the features, and stops after each link with a fixed probability.
That is a route model whose reward is the log of those probabilities, so it is always feasible, and it is
conditioned on a trip's two ends like any other. A trip's likelihood is a mixture of that and the purposeful
model's, which bounds how far one trip can move the weights.

A taxi that circles one block would be hardly likelier as such a stray than as a driver who pays little for
length. So on a link that it has used before, a stray repeats its earlier turn half of the time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from umaxent_bench.kernels.types import Floats

from .features import TurnFeatures
from .sums import RouteSums

# With more, the weights would describe a minority of the trips. A fit begins there, since a stray that has
# already flattened the weights does not stand out under them.
_MOST_SHARE = 0.5
_IMAGINED_STRAYS = 0.1  # So that a fit to clean trips can still meet one.
_REPEATING = 0.5
_SHARE_ROUNDS = 50
_PRIOR_STD = 3.0  # This is the prior on the logit's weights, in standardised units.


class Strays(NamedTuple):
    weights: Floats  # (K,), of the logit.
    stop: float  # The probability of stopping after a link.
    share: float  # Of the trips.

    def reward(self, features: TurnFeatures) -> Floats:
        return np.asarray(_log_choices(features, self.weights) + np.log1p(-self.stop))

    def for_circling(self, sums: RouteSums, use: sparse.csr_array) -> Floats:
        """Return what repeating its turns adds to each trip's log-likelihood under the strays' `sums`.

        `use` is (trips, turns). The sum over the routes between two ends is taken to be unchanged.
        """
        counts = use.tocoo()
        repeats = np.maximum(counts.data - 1, 0)
        choices = np.exp(sums.rewards[counts.col]) / (1 - self.stop)
        gains = repeats * np.log1p(_REPEATING / (1 - _REPEATING) / np.maximum(choices, 1e-100))
        visits = sparse.coo_array(use @ sums.network.graph_of_turns().T)
        revisits = np.bincount(visits.row, np.maximum(visits.data - 1, 0), use.shape[0])
        return np.asarray(np.bincount(counts.row, gains, use.shape[0]) + revisits * np.log1p(-_REPEATING))

    def mixed(self, purposeful: Floats, astray: Floats) -> tuple[Floats, Floats]:
        """From each trip's two log-likelihoods, return the mixture's, and its probability of straying."""
        astray = astray + np.log(self.share)
        logs = np.logaddexp(purposeful + np.log1p(-self.share), astray)
        return logs, np.exp(astray - np.where(logs > -np.inf, logs, 0.0))

    def with_best_share(self, probabilities: Floats, counts: Floats) -> "Strays":
        """Maximise the likelihood in the share, by EM. `probabilities` are under the present one."""
        astray, purposeful = probabilities / self.share, (1 - probabilities) / (1 - self.share)
        share = _MOST_SHARE / 10
        for _ in range(_SHARE_ROUNDS):
            expected = np.sum(counts * share * astray / (share * astray + (1 - share) * purposeful))
            share = min(float((expected + _IMAGINED_STRAYS) / (counts.sum() + _IMAGINED_STRAYS)), _MOST_SHARE)
        return self._replace(share=share)


def fitted_strays(tables: Sequence[TurnFeatures], turn_counts: Sequence[Floats], n_routes: float) -> Strays:
    """Fit the logit to each task's counts of the turns in all the routes, whether strays or not."""
    from scipy.optimize import minimize

    ranges = np.max([table.ranges for table in tables], axis=0)
    total = sum(counts.sum() for counts in turn_counts)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        value, gradient = scaled @ scaled / (2 * _PRIOR_STD**2), scaled / _PRIOR_STD**2
        for table, counts in zip(tables, turn_counts, strict=True):
            before = table.network.before
            logs = _log_choices(table, scaled / ranges)
            value -= np.sum(counts * logs)
            gradient -= table.totals(counts - np.bincount(before, counts)[before] * np.exp(logs)) / ranges
        return float(value / (1 + total)), gradient / (1 + total)

    best = minimize(loss, np.zeros(len(ranges)), jac=True, method="L-BFGS-B", tol=1e-8).x
    return Strays(best / ranges, 1 / max(1 + total / n_routes, 2.0), _MOST_SHARE)


def _log_choices(features: TurnFeatures, weights: Floats) -> Floats:
    """Return the log-probability of each turn, among those that leave its link."""
    before = features.network.before
    scores = features.reward(weights)
    peaks = np.full(len(features.network.ids), -np.inf)
    np.maximum.at(peaks, before, scores)
    scores -= peaks[before]
    return np.asarray(scores - np.log(np.bincount(before, np.exp(scores))[before]))
