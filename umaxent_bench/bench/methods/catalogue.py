"""The IRL baselines, by name."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from umaxent_bench.kernels.types import Floats

from . import decoding, deep, divergences, imitation, kernel, terms, uncertain, variants
from .contract import IRLProblem, Method

CONTROLS = ("ML", "WOERR", "cHiddenDataEM")
ARGMAX = " (argmax)"


def zero_weights(problem: IRLProblem) -> Floats:
    """Ignore the data. This marks chance."""
    return np.zeros(problem.mdp.n_features)


class _Baselines(Mapping[str, Method]):
    """The built-in IRL methods by name. Call one on an `IRLProblem`: `baselines[name](problem)`.

    Examples
    --------
    >>> problem = ub.IRLProblem(mdp=ub.grid("A B").mdp(horizon=3), observations=[[0, 1, 1]], prior_std=2)
    >>> ub.baselines["Cloning"](problem).policy.shape
    (2, 4)
    """

    def __init__(self, methods: dict[str, Method]) -> None:
        self._methods = methods

    def __getitem__(self, name: str) -> Method:
        return self._methods[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._methods)

    def __len__(self) -> int:
        return len(self._methods)

    def __repr__(self) -> str:
        return f"baselines({', '.join(self)})"


baselines = _Baselines(
    {
        "TRUE": decoding.true_states,
        "ML": decoding.most_likely,
        "WOERR": decoding.without_errors,
        "cHiddenDataEM": decoding.hidden_data_em,
        "uMaxCausalEntIRL": uncertain.uncertain_em,
        "uMaxCausalEntIRL-MLE": uncertain.uncertain_likelihood,
        "uMaxCausalEntIRL-Learned": uncertain.learned_channel,
        "OnePass": uncertain.one_pass,
        "MaxEntIRL": decoding.noncausal_true_states,
        "HiddenDataEM": partial(decoding.hidden_data_em, causal=False),
        "Viterbi": decoding.viterbi,
        "RobustIRL": partial(uncertain.uncertain_em, causal=False),
        "Cloning": imitation.cloning,
        "Projection": imitation.projection,
        "Zero weights": zero_weights,
        "DeepMaxEnt": deep.deep_maxent,
        "Kernel": kernel.kernel,
        "Bayesian": variants.bayesian,
        "Discounted": variants.discounted,
        "Mixture": variants.mixture,
        "Tabular": variants.tabular,
        "Terms": terms.terms,
        "IQ-Learn": divergences.iq_learn,
        "AIRL": divergences.airl,
        "f-IRL": divergences.f_irl,
    }
)
# Every IRL suite can name these too.
EVERY_METHOD: Mapping[str, Method] = {
    **baselines,
    **{name + ARGMAX: partial(baselines[name], reading="argmax") for name in CONTROLS},
    "uMaxCausalEntIRL-LearnedSigma": uncertain.learned_parameter,
    "uMaxCausalEntIRL-LearnedMoves": uncertain.learned_moves,
}
