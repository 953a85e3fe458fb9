"""What an arena's suite file says: which worlds meet which sensors and experts."""

from typing import Annotated, Literal

from pydantic import Field

from ..contract import Positive, Section

Sensor = Literal["exact", "blur", "confusion", "occlusion", "dropout", "aliasing", "by action"]
Sensors = Annotated[list[Sensor], Field(min_length=1)]
Levels = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1)]
Knowledge = Annotated[list[Literal["right", "rough sensor", "rough moves"]], Field(min_length=1)]
Names = Annotated[list[str], Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]


class Cross(Section):
    """A further cross. What it leaves out is the scenario's."""

    sensors: Sensors | None = None
    levels: Levels | None = None
    knowledge: Knowledge | None = None
    experts: Names | None = None


class Division(Cross):
    """A cross that counts towards a division. Parts of one name make one division."""

    name: Annotated[str, Field(pattern=r"\S")]
    sizes: Annotated[list[Count], Field(min_length=1)]
    worlds: Names | None = None
    ranked_by: Literal["regret", "new_map", "nothing"] = "regret"
    steps: Count | None = None  # Tracks are cut to this length.


class Tuning(Section):
    """The budget is the number of `prior_stds`. A method with a `sweep` spends it on that instead."""

    trials: Annotated[int, Field(ge=1, le=1000)]
    prior_stds: Annotated[list[Positive], Field(min_length=1)]


class Scenario(Section):
    version: Literal[1, 2, 3] | None = None  # Only the built-in suite keeps it.
    sensors: Sensors = ["exact", "blur", "confusion", "occlusion", "dropout", "aliasing"]  # noqa: RUF012
    levels: Levels = [0.5]  # noqa: RUF012
    knowledge: Knowledge = ["right"]  # noqa: RUF012
    experts: Names = ["soft"]  # noqa: RUF012
    also: list[Cross] = Field(default_factory=list)
    divisions: Annotated[list[Division], Field(min_length=1)] | None = None
    only: str | None = None  # The one division to run. Its rows are those of the whole arena.
    tuning: Tuning | None = None
    prior_std: Positive = 2.0
    baselines: bool | None = None
