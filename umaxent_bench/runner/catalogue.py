"""The suites that ship with the package."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent


def built_in_suites() -> dict[str, Path]:
    # A wheel carries them inside the package, and a checkout beside it.
    folder = PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}
