"""A commit's libraries: those that are installed, unless it pins others in constraints.txt."""

import hashlib
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from .repository import Commit, Repository

_PINS = Path("constraints.txt")
_REPORTED = "numba", "llvmlite", "numpy", "scipy", "pandas", "matplotlib", "torch", "jax"


class BuildError(ValueError):
    """A commit cannot be installed, or its benchmarks cannot be imported."""


def installed_apart(repository: Repository, commit: Commit, store: Path) -> list[Path]:
    """Return a folder with any versions that the commit pins and the working tree does not."""
    file = repository.root / _PINS
    current = file.read_text(encoding="utf-8") if file.exists() else ""
    if not (wanted := changed_pins(repository.text_of(commit, _PINS), current)):
        return []
    folder = store / hashlib.sha256(repr((wanted, sys.version)).encode()).hexdigest()[:16]
    if not folder.exists():
        print(f"Commit {commit} pins {', '.join(wanted)}. Installing apart", file=sys.stderr)
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            f"--target={draft}",
            *wanted,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise BuildError(f"the libraries that commit {commit} pins cannot be installed: {reason}")
        draft.rename(folder)
    return [folder]


def changed_pins(then: str, now: str) -> list[str]:
    before, after = (
        {
            _canonical(name): version
            for name, version in re.findall(r"^([\w.-]+)==([^\s;]+)", text, re.MULTILINE)
        }
        for text in (then, now)
    )
    installed = _installed(())
    return [
        f"{name}=={version}"
        for name, version in before.items()
        if version not in (after.get(name), installed.get(name)) and (name in installed or name not in after)
    ]


def versions(folders: Sequence[Path]) -> dict[str, str]:
    found = _installed(folders)
    return {"python": platform.python_version(), **{name: found[name] for name in _REPORTED if name in found}}


def _installed(folders: Sequence[Path]) -> dict[str, str]:
    every = list(metadata.distributions(path=[*map(str, folders), *sys.path]))
    headers = (one.metadata for one in reversed(every))
    return {_canonical(header["Name"] or ""): header["Version"] for header in headers}


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
