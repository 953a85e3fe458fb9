"""Suite files: finding, reading and checking them."""

import difflib
import pkgutil
import tomllib
from collections.abc import Hashable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import Field, ValidationError, field_validator

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Document

from .. import experiments
from ..experiments.contract import AnyExperiment, Section
from .catalogue import built_in_suites

FORMAT = 1
SomeSection = TypeVar("SomeSection", bound=Section)


class Entry(Section):
    """A method, a world or an expert."""

    name: Annotated[str, Field(pattern=r"\S")]
    call: str | None = None
    options: Document = Field(default_factory=dict)
    sweep: dict[str, Annotated[list[Hashable], Field(min_length=1)]] = Field(default_factory=dict)
    depends: list[str] = Field(default_factory=list)


class MetricEntry(Entry):
    better: Literal["lower", "higher"] | None = None


class Suite(Section):
    format: int
    experiment: str
    title: str = ""
    seed: Annotated[int, Field(ge=0)] = 0
    trials: Annotated[int, Field(ge=1)]
    sizes: Annotated[list[Annotated[int, Field(ge=1, le=10**15)]], Field(min_length=1)] | None = None
    time_limit: Annotated[float, Field(gt=0, le=1e7)] | None = None
    data: str | None = None
    scenario: Document = Field(default_factory=dict)
    methods: list[Entry] = Field(default_factory=list)
    worlds: list[Entry] = Field(default_factory=list)
    experts: list[Entry] = Field(default_factory=list)
    metrics: list[MetricEntry] = Field(default_factory=list)

    @field_validator("trials")
    @classmethod
    def _within_limit(cls, trials: int) -> int:
        limits.check("the number of trials", trials, limits.TRIALS)
        return trials

    @field_validator("sizes", mode="before")
    @classmethod
    def _allow_exponents(cls, sizes: object) -> object:
        """TOML reads 1e6 as a float."""
        if not isinstance(sizes, list):
            return sizes
        return [int(size) if isinstance(size, float) and size.is_integer() else size for size in sizes]

    @field_validator("sizes")
    @classmethod
    def _ascending(cls, sizes: list[int]) -> list[int]:
        return sorted(set(sizes))


_ENTRIES: dict[str | int, type[Section]] = {
    "methods": Entry,
    "worlds": Entry,
    "experts": Entry,
    "metrics": MetricEntry,
}


def suggestion(word: str, choices: Iterable[str]) -> str:
    by_case = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_case, n=1)
    return (
        f"did you mean {by_case[close[0]]!r}?" if close else f"the choices are {', '.join(by_case.values())}"
    )


def locate(suite: str | Path) -> Path:
    known = built_in_suites()
    if isinstance(suite, str) and suite in known:
        return known[suite]
    if not Path(suite).is_file():
        raise ValueError(
            f"{str(suite)!r} is neither a file nor a built-in suite; {suggestion(str(suite), known)}"
        )
    return Path(suite)


def toml_in(path: Path) -> Document:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None


def read_suite(path: Path, division: str | None = None, **overrides: object) -> tuple[Suite, AnyExperiment]:
    content: Document = toml_in(path) | {key: value for key, value in overrides.items() if value is not None}
    if division is not None:
        if content.get("experiment") != "arena":
            raise ValueError(f'division needs experiment = "arena", but {path} has another')
        content["scenario"] = {**content.get("scenario", {}), "only": division}
    return parse_suite(content, str(path))


def parse_suite(content: Document, source: str) -> tuple[Suite, AnyExperiment]:
    if content.get("format", FORMAT) != FORMAT:
        raise ValueError(f"{source}: format is {content['format']!r}, but this release reads format {FORMAT}")
    suite = _validated(Suite, content, source, ())
    kind = _experiment_type(suite.experiment, source)
    scenario = _validated(kind.scenario_type, suite.scenario, source, ("scenario",))
    experiment = kind(scenario)
    if kind.from_the_paper and suite.experiment in built_in_suites():
        built_in = tomllib.loads(built_in_suites()[suite.experiment].read_text(encoding="utf-8"))
        options = {entry["name"]: entry.get("options", {}) for entry in built_in["methods"]}
        same_methods = all(
            entry.call is None and all(item in options[entry.name].items() for item in entry.options.items())
            for entry in suite.methods
            if entry.name in options
        )
        same_scenario = scenario == kind.scenario_type.model_validate(built_in["scenario"])
        experiment.is_the_papers = same_methods and same_scenario
    return suite.model_copy(update={"scenario": scenario.model_dump(exclude_none=True)}), experiment


def built_in_arena() -> Suite:
    return read_suite(built_in_suites()["arena"])[0]


def versioned_if_built_in(suite: Suite, is_extended: bool, source: str) -> tuple[Suite, AnyExperiment]:
    """An arena with other worlds, experts or settings cannot be compared with any version's tables."""
    ours = built_in_arena()
    content = suite.model_dump(exclude_none=True)
    scenario = {key: value for key, value in suite.scenario.items() if key != "only"}
    if is_extended or (scenario, suite.worlds, suite.experts) != (
        ours.scenario,
        ours.worlds,
        ours.experts,
    ):
        del content["scenario"]["version"]
    return parse_suite(content, source)


def _experiment_type(name: str, source: str) -> type[AnyExperiment]:
    found_modules = pkgutil.walk_packages(experiments.__path__, f"{experiments.__name__}.")
    modules = {module.name.rpartition(".")[2]: module.name for module in found_modules if not module.ispkg}

    def found(module: str) -> type[AnyExperiment] | None:
        return getattr(import_module(modules[module]), "EXPERIMENT", None)

    kind: type[AnyExperiment] | None = found(name) if name in modules else None
    if kind is None:
        raise ValueError(
            f"{source}: experiment: there is no {name!r}; {suggestion(name, filter(found, modules))}"
        )
    return kind


def _validated(kind: type[SomeSection], content: object, source: str, within: tuple[str, ...]) -> SomeSection:
    try:
        return kind.model_validate(content)
    except ValidationError as failure:
        lines = []
        for error in failure.errors():
            steps = (*within, *error["loc"])
            place = "".join(
                f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps
            ).lstrip(".")
            message = error["msg"].removeprefix("Value error, ")
            if error["type"] == "extra_forbidden":
                owner = kind if len(error["loc"]) == 1 else _ENTRIES.get(steps[0])
                message = "unknown key" + (
                    f"; {suggestion(str(steps[-1]), owner.model_fields)}" if owner else ""
                )
            lines.append(f"{source}: {place}: {message}")
        raise ValueError("\n".join(lines)) from None
