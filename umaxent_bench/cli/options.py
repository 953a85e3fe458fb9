"""Options that the commands share, and the checks that come before any long work."""

from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

FAILED = 3
_MAP_FORMATS = ".geojson", ".gpkg"
_OTHER_FORMATS = *_MAP_FORMATS, ".shp", ".kml", ".json", ".xlsx", ".xls", ".ods", ".parquet", ".feather"


class Estimator(StrEnum):
    likelihood = "likelihood"
    em = "em"


class ErrorKind(StrEnum):
    auto = "auto"
    hessian = "hessian"
    opg = "opg"
    sandwich = "sandwich"


def table(columns: str) -> object:
    return typer.Option(metavar="CSV", help=f"Columns: {columns}")


PriorStd = Annotated[
    str, typer.Option(metavar="NUMBER|auto|none", help="Standard deviation of the prior on each weight.")
]
Fixed = Annotated[
    list[str] | None,
    typer.Option(metavar="FEATURE=VALUE", help="Hold a weight at this value. May be repeated."),
]
EstimatorOption = Annotated[Estimator, typer.Option(help="em is the paper's algorithm.")]
Tol = Annotated[float, typer.Option(help="The largest residual that counts as converged.")]
MaxIter = Annotated[int, typer.Option(help="The most evaluations of the residual.")]
Errors = Annotated[bool, typer.Option(help="Give standard errors, of the weights and of any terms.")]
ErrorKindOption = Annotated[
    ErrorKind, typer.Option(help="auto is the sandwich if there is enough data for it, and else the Hessian.")
]
Restarts = Annotated[
    int, typer.Option(min=0, help="Also fit from this many random points, and keep the best.")
]
Seed = Annotated[int, typer.Option(min=0, help="For the restarts.")]
Out = Annotated[Path | None, typer.Option(metavar="CSV", help="Write the weights here.")]
Plot = Annotated[Path | None, typer.Option(metavar="PNG|PDF|SVG", help="Draw the weights here.")]
Save = Annotated[
    Path | None, typer.Option(metavar="NPZ", help="Save the fit here, for `infer` or for Python.")
]
Learn = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TABLE=STRENGTH",
        help=(
            "Treat a table as a guess, worth this many observations a row, and learn it: channel=10, "
            "say. May be repeated."
        ),
    ),
]
TablesOut = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write each learned table here, as TABLE.csv.")
]


Number = TypeVar("Number", int, float)


def number_or_none(flag: str, text: str, kind: Callable[[str], Number]) -> Number | None:
    try:
        return None if text.strip().casefold() == "none" else kind(text)
    except ValueError:
        raise ValueError(
            f"{flag} must be a {'whole ' if kind is int else ''}number or 'none', not {text!r}"
        ) from None


def prior_std_of(text: str) -> float | Literal["auto"] | None:
    return "auto" if text.strip().casefold() == "auto" else number_or_none("--prior-std", text, float)


def fixed_weights(fixed: Sequence[str] | None, features: Sequence[str]) -> dict[str, float]:
    from umaxent_bench.core.tables import Names

    names = Names("features", features)
    values = {}
    for text in fixed or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        try:
            number = float(value)
        except ValueError:
            name = ""
        if not name:
            raise ValueError(f"--fixed needs a feature and a number, as in {features[0]}=-1, not {text!r}")
        if (code := names.code(name)) is None:
            raise ValueError(f"--fixed: {name!r} is not one of {names}")
        if features[code] in values:
            raise ValueError(f"--fixed holds {name!r} twice")
        values[features[code]] = number
    return values


def strengths_of(
    learn: Sequence[str] | None, tables: Collection[str], folder: Path | None
) -> dict[str, float]:
    strengths = {}
    by_case = {name.casefold(): name for name in tables}
    for text in learn or ():
        name, _, strength = (part.strip() for part in text.partition("="))
        if name.casefold() not in by_case:
            raise ValueError(
                f"--learn: there is no table {name!r} to learn; "
                f"the choices are {', '.join(tables) or 'none, without --channel'}"
            )
        try:
            strengths[by_case[name.casefold()]] = float(strength)
        except ValueError:
            raise ValueError(f"--learn needs a strength, as in {name}=10, not {text!r}") from None
    if folder is not None and not strengths:
        raise ValueError("--tables-out writes the learned tables, so it needs --learn")
    return strengths


def sensor_files(channels: Sequence[str]) -> dict[str | None, Path]:
    """Read each --channel, which is a path, or NAME=path for one of several sensors."""
    files: dict[str | None, Path] = {}
    for text in channels:
        name, named, path = text.partition("=")
        if not named or Path(text).exists():
            files[None] = Path(text)
        elif not name.replace("-", "_").isidentifier() or name.casefold() in (
            "trajectory",
            "step",
            "action",
            "start",
            "transitions",
            *(str(key).casefold() for key in files),
        ):
            raise ValueError(
                f"--channel: {name!r} cannot name a sensor; use a word that no other sensor, "
                "column or table has"
            )
        else:
            files[name] = Path(path)
    if None in files and len(channels) > 1:
        raise ValueError(
            "with several sensors, give each as --channel NAME=CSV, "
            "where NAME is its column of --trajectories"
        )
    return files


def is_a_map(path: Path | None) -> bool:
    return path is not None and path.suffix.casefold() in _MAP_FORMATS


def check_picture(flag: str, path: Path | None) -> None:
    if path is not None and path.suffix.casefold() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{flag} must end in .png, .pdf or .svg, not {path.name!r}")


def check_outputs(
    inputs: Sequence[Path | None],
    outputs: Sequence[Path | None],
    plot: Path | None = None,
    folder: Path | None = None,
    maps: Sequence[Path | None] = (),
) -> None:
    """Refuse before the fit, which may be long. `folder` will be made if need be. `maps` may be GIS files."""
    for path in filter(None, (*outputs, *maps)):
        if path.suffix.casefold() in _OTHER_FORMATS and not (path in maps and is_a_map(path)):
            raise ValueError(f"{path} cannot be written in the format that its name says; use .csv")
    check_picture("--plot", plot)
    if folder is not None and (folder.is_file() or not folder.parent.is_dir()):
        raise ValueError(
            f"--tables-out must name a folder, or a new one in a folder that exists, not {folder}"
        )
    taken = [path.resolve() for path in inputs if path is not None]
    for path in filter(None, (*outputs, *maps, plot)):
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or an output; choose another name")
        if path.is_dir() or not (path.parent.is_dir() or path.parent == folder):
            raise ValueError(f"{path} must name a file in a folder that exists")
        taken.append(path.resolve())


def end_states_of(terminal: Sequence[str]) -> tuple[list[str], Path | None]:
    """Read each --terminal, which is a state's name or a table of them."""
    tables = [text for text in terminal if Path(text).is_file() and Path(text).suffix]
    if len(tables) > 1:
        raise ValueError(f"--terminal takes one table at most, not {' and '.join(tables)}")
    return [text for text in terminal if text not in tables], Path(tables[0]) if tables else None
