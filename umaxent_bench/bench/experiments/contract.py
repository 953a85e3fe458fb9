"""What an experiment provides to the runner."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field

from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Array

from ..methods.contract import Answer, Method, Seed
from .claims import Claim
from .figures import Figure

if TYPE_CHECKING:
    import pandas as pd

Setting = Mapping[str, str | float]
Better = Literal["lower", "higher"] | None
Scored = Mapping[str, float | None]  # None where a metric does not apply.
Positive = Annotated[float, Field(gt=0, le=1e6)]
Probability = Annotated[float, Field(ge=0, le=1)]


class BlameError(ValueError):
    """A world, an expert or a metric failed, not the method. The message names it."""


class MetricError(BlameError):
    """Some metrics failed, and `scores` has the others."""

    def __init__(self, faults: Mapping[str, BaseException], scores: Scored) -> None:
        reasons = (f"metric {name!r}: {type(error).__name__}: {error}" for name, error in faults.items())
        super().__init__("; ".join(reasons))
        self.scores = scores
        self.__cause__ = next(iter(faults.values()))


class Extension(NamedTuple):
    """A world, an expert or a metric, ready to call with its options."""

    function: Callable[..., Any]
    fingerprint: str
    family: str  # Its name before any sweep, from which its seeds derive.
    better: Better = None


Extensions = Mapping[str, Extension]


def digest(*data: ArrayLike | Mapping[Hashable, Array]) -> str:
    """Identify arrays by their values, or dicts of them. Whole numbers hash alike in any type."""
    hasher = hashlib.sha256()
    for part in data:
        for array in map(np.asarray, part.values() if isinstance(part, Mapping) else [part]):
            whole = array.dtype.kind in "iub" or np.all((np.abs(array) < 2**62) & (array == np.floor(array)))
            hasher.update(np.asarray(array, "<i8" if whole else "<f8").tobytes())
    return hasher.hexdigest()[:12]


class Section(BaseModel):
    """A section of a suite file, in which a mistyped key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True)


class Trial(ABC):
    """One random draw of the truth, which every method and size shares."""

    @abstractmethod
    def problem(self, n: int, seed: Seed, perfect: bool) -> object:
        """Return what a method is given. `perfect` is for the controls that see the truth."""

    @abstractmethod
    def digest(self, n: int) -> str:
        """Identify the data of size `n`."""

    @abstractmethod
    def score(self, answer: Answer, n: int = 0) -> Scored:
        """Return each metric of what a method returned at size `n`, or raise ValueError."""

    def sketch(self, answer: Answer) -> object:
        """Return a little JSON from which to draw a picture of the answer, or None."""
        return None


Scenario = TypeVar("Scenario", bound=Section)


@dataclass
class Experiment(ABC, Generic[Scenario]):
    scenario_type: ClassVar[type[Section]]
    methods: ClassVar[Mapping[str, Method]]
    metrics: ClassVar[Mapping[str, Better]]  # The first is the headline.
    size_label: ClassVar[str]
    provenance: ClassVar[str]  # Which parameters come from a source, and which are ours.
    data_needed: ClassVar[str | None] = None
    data_source: ClassVar[str] = ""  # Where to get it.
    from_the_paper: ClassVar[bool] = False  # Whether its built-in scenario is the paper's.
    long_fits: ClassVar[bool] = False  # Whether each takes seconds.
    ranks: ClassVar[bool] = False  # Whether it has a leaderboard, worlds and metrics of users' own.
    seeds_methods_alike: ClassVar[bool] = False  # So that an entry cannot draw again under a new name.
    compares_each_setting: ClassVar[bool] = False  # Whether `compare` judges each apart, or pools them.

    scenario: Scenario
    data: Any = field(default=None, init=False)
    is_the_papers: bool = field(default=False, init=False)
    # What claims and figures need to know of the data, and under "sketches" of each method's answer.
    notes: Document = field(default_factory=dict, init=False)

    def load(self, path: Path) -> Sequence[Path]:
        """Read what `data_needed` describes into `data`, and return the files."""
        raise NotImplementedError

    def extend(self, worlds: Extensions, experts: Extensions, metrics: Extensions, seed: int) -> None:
        """Take the suite's worlds, experts and metrics, if it `ranks`."""
        raise NotImplementedError

    def sizes_of(self, setting: Setting, sizes: Sequence[int]) -> Sequence[int]:
        """Return those of the suite's sizes at which this setting runs."""
        return sizes

    def trials_of(self, setting: Setting, trials: range) -> range:
        """Return those of the suite's trials that this setting runs."""
        return trials

    def runs(self, setting: Setting, method: str) -> bool:
        """Say whether a method, by its name before any sweep, runs in this setting."""
        return True

    def tuning(self) -> tuple[int, Sequence[float]] | None:
        """Return the number of development trials and the priors to try, if methods are to be tuned."""
        return None

    def divisions(self) -> Mapping[str, str | None]:
        """Return the metric by which each division is ranked, or None for one that is only shown."""
        return {}

    def edition(self) -> str:
        """Name the benchmark and its version, for the title of every table."""
        return ""

    def directions(self) -> Mapping[str, Better]:
        """Return every metric, the suite's own included."""
        return self.metrics

    def default_methods(self, any_listed: bool) -> Sequence[str]:
        return ()

    def default_sizes(self) -> Sequence[int]:
        """Return the sizes for a suite that gives none."""
        return ()

    def scenario_key(self) -> object:
        """Return all of the scenario that can change a row."""
        return self.scenario.model_dump(exclude_none=True)

    def code_of(self, setting: Setting) -> object:
        """Return fingerprints of the outside code on which this setting's rows depend."""
        return None

    def check_sizes(self, sizes: Sequence[int]) -> None:
        """Refuse sizes that this experiment cannot draw."""
        return

    def settings(self) -> list[Setting]:
        return [{}]

    @abstractmethod
    def draw(self, seed: int, setting: Setting, trial: int) -> Trial: ...

    def remark(self) -> str:
        """Say what the report should know of the data that was read."""
        return ""

    def caption(self, figure: int, text: str) -> str:
        return f"The paper's Figure {figure}. {text}" if self.is_the_papers else text

    def own_table(self, summary: pd.DataFrame) -> tuple[str, pd.DataFrame] | None:
        """Return a title and a table, to show in place of each metric's mean at each size."""
        return None

    def claims(self, trials: pd.DataFrame) -> Iterator[Claim]:
        return iter(())

    @abstractmethod
    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]: ...


AnyExperiment = Experiment[Any]
