"""What a method is given and returns, and what an experiment provides to the runner."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ..kernels.jit import Floats, Integers
from ..models.mdp import MDP
from .claims import Claim
from .figures import Figure

if TYPE_CHECKING:
    import pandas as pd

Method = Callable[..., Any]
Setting = Mapping[str, str | float]
Better = Literal["lower", "higher"] | None
Positive = Annotated[float, Field(gt=0, le=1e6)]
Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """A method's answer, when it is not a vector of weights or a fit.

    Give `distribution` (X,) for a MaxEnt problem. For an IRL problem give `reward`, (S,) or
    (S, A), and `policy` if it is not that reward's soft policy. `weights` stand in for either.
    """

    weights: Any = None
    distribution: Any = None
    reward: Any = None
    policy: Any = None
    converged: bool = True
    iterations: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class _Problem:
    prior_std: float | None
    _seed: Any

    @cached_property
    def rng(self) -> np.random.Generator:
        """The method's own generator. Seeding one takes longer than some fits, so it is lazy."""
        return stream(self._seed)


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxEntProblem(_Problem):
    features: Floats
    counts: Floats
    channel: Floats | None
    visible: Integers | None = None  # Where elements have a hidden part: each one's visible part.


@dataclass(frozen=True, kw_only=True, eq=False)
class IRLProblem(_Problem):
    mdp: MDP
    observations: Integers
    channel: Floats | None
    actions: Integers | None = None
    own_starts: bool = False  # Whether feature matching should start from the data's first states.


def sees_truth(method: Method) -> Method:
    """Mark a control that the truth defines. Its problem holds perfect data in place of the sample."""
    vars(method)["_sees_truth"] = True
    return method


def stream(*names: Any) -> np.random.Generator:
    """Return a generator that depends on these values alone, never on a position in a list."""
    text = json.dumps(names, sort_keys=True).encode()
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text).digest()[:16]))


def digest(*data: Any) -> str:
    """Identify whole-number data."""
    return hashlib.sha256(b"".join(np.asarray(part, "<i8").tobytes() for part in data)).hexdigest()[:12]


class Table(BaseModel):
    """A table of a suite file, in which a mistyped key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True)


class Trial(ABC):
    """One random draw of the truth, which every method and size shares."""

    @abstractmethod
    def problem(self, n: int, seed: Any, perfect: bool) -> Any:
        """Return what a method is given. `perfect` is for the controls that see the truth."""

    @abstractmethod
    def digest(self, n: int) -> str:
        """Identify the data of size `n`."""

    @abstractmethod
    def score(self, answer: Any) -> dict[str, float]:
        """Return each metric of what a method returned, or raise ValueError."""


Scenario = TypeVar("Scenario", bound=Table)


@dataclass
class Experiment(ABC, Generic[Scenario]):
    scenario_type: ClassVar[type[Table]]
    methods: ClassVar[Mapping[str, Method]]
    metrics: ClassVar[Mapping[str, Better]]  # The first is the headline.
    size_label: ClassVar[str]
    provenance: ClassVar[str]  # Which parameters come from a source, and which are ours.
    data_needed: ClassVar[str | None] = None

    scenario: Scenario
    data: Any = field(default=None, init=False)

    def load(self, path: Path) -> None:
        """Read the file that `data_needed` describes into `data`."""
        raise NotImplementedError

    def check_sizes(self, sizes: Sequence[int]) -> None:
        """Refuse sizes that this experiment cannot draw."""
        return

    def settings(self) -> list[Setting]:
        return [{}]

    @abstractmethod
    def draw(self, seed: int, setting: Setting, trial: int) -> Trial: ...

    def claims(self, trials: "pd.DataFrame") -> Iterator[Claim]:
        return iter(())

    @abstractmethod
    def figures(self, summary: "pd.DataFrame", claims: "pd.DataFrame") -> Iterator[Figure]: ...
