"""The suites that ship with the package."""

from pathlib import Path

PACKAGE = Path(__file__).parents[2]


def suites_folder() -> Path:
    """A wheel carries the suites inside the package, and a checkout beside it."""
    return PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parent / "suites"


def built_in_suites() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in suites_folder().glob("*.toml")))
