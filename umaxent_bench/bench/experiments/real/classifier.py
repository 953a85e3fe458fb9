"""Recovering a mix of classes from a real classifier's predictions, whose errors are the channel."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from umaxent_bench import MaxEntFit, Unknown, fit_maxent
from umaxent_bench.core import arrays, limits
from umaxent_bench.core.tables import read_table
from umaxent_bench.kernels.types import Floats, Integers

from ...datasets import files
from ...methods.contract import MaxEntProblem, Method, stream
from ..contract import Better, Experiment, Positive, Section, Setting
from ..figures import Curves, Figure
from ..paper.programs import KLD_LABEL, ProgramTrial, uncertain_maxent

if TYPE_CHECKING:
    import pandas as pd


class Scenario(Section):
    mix_concentration: Positive
    pseudocount: Positive
    prior_std: Positive


def count_predictions(problem: MaxEntProblem, tol: float = 1e-6) -> MaxEntFit:
    """Take each prediction as right. The prior is uMaxEnt's, so only the channel differs."""
    return fit_maxent(problem.features, problem.counts, prior_std=problem.prior_std, tol=tol)


def estimated_channel(problem: MaxEntProblem, tol: float = 1e-8) -> MaxEntFit:
    """Treat each row of the confusion matrix as the estimate that it is, worth its own sample size."""
    assert problem.channel_counts is not None
    channel = Unknown(problem.channel, strength=problem.channel_counts)
    return fit_maxent(problem.features, problem.counts, channel, prior_std=problem.prior_std, tol=tol)


class _Trial(ProgramTrial):
    """The learner's channel comes from one half of the images, and the data from the other."""

    def __init__(self, scenario: Scenario, confusion: Integers, seed: int, trial: int) -> None:
        rng = stream(seed, trial, "split")
        known = np.array([rng.multivariate_hypergeometric(row, row.sum() // 2) for row in confusion])
        self._held_out = _normalised(confusion - known)
        mix = rng.dirichlet(np.full(len(confusion), scenario.mix_concentration))
        channel = _normalised(known + scenario.pseudocount)
        self.channel_counts = arrays.read_only((known + scenario.pseudocount).sum(axis=1))
        with np.errstate(divide="ignore"):
            super().__init__(np.eye(len(mix)), np.log(mix), channel, scenario.prior_std, (seed, trial))

    def emit(self, elements: Integers, rng: np.random.Generator) -> Integers:
        return np.asarray(rng.multinomial(elements, self._held_out).sum(axis=0))


def _normalised(counts: Floats) -> Floats:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


class ClassifierPredictions(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        "uMaxEnt": uncertain_maxent,
        "uMaxEnt, matrix estimated": estimated_channel,
        "Counting predictions": count_predictions,
    }
    metrics: ClassVar[Mapping[str, Better]] = {"kld": "lower"}
    size_label = "Predictions, N"
    provenance = (
        "The classifier's errors are real. The published results use the CIFAR-10 test labels (Krizhevsky, "
        "2009) and the predictions of Northcutt, Athalye and Mueller. The class mixes and the parameters "
        "below are ours."
    )
    data_needed = "a CSV file of a classifier's test results, with the columns label and prediction"
    data_source = "make cifar10_predictions.csv from github.com/cleanlab/label-errors"

    def load(self, path: Path) -> Sequence[Path]:
        path = files.only(path, "cifar10_predictions.csv") if path.is_dir() else path
        table = read_table(path, ["label", "prediction"])
        classes = table.names("labels", "label")
        limits.check(f"the number of classes in {path}", len(classes), limits.DIAGNOSED_WEIGHTS)
        self.data = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(self.data, (table.codes("label", classes), table.codes("prediction", classes)), 1)
        return [path]

    def draw(self, seed: int, setting: Setting, trial: int) -> ProgramTrial:
        return _Trial(self.scenario, self.data, seed, trial)

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        caption = (
            "Error in the recovered mix of classes. uMaxEnt's floor is the error in its estimated "
            "confusion matrix."
        )
        yield Curves("classifier_kld", caption, "kld", KLD_LABEL, statistics=("mean", "median"))


EXPERIMENT = ClassifierPredictions
