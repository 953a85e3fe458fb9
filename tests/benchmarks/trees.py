"""Copies of past commits, each with the libraries that it pins and the kernels that it has compiled."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "pandas", "matplotlib")
_COMPILED = ("*.kernel", "*.nbi", "*.nbc")
_VERSIONS = f"""
import importlib.metadata, json, platform
from umaxent_bench import *
found = {{name: importlib.metadata.version(name) for name in {LIBRARIES}}}
print(json.dumps({{"python": platform.python_version(), **found}}))
"""


class UsageError(Exception):
    """What was asked for cannot be done. The message says why."""


class BuildError(UsageError):
    """A commit cannot be installed or imported."""


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str
    date: str
    depth: int  # The number of its ancestors, which orders commits even where a rebase gave them one date.

    def __str__(self):
        return f"{self.id[:7]} {self.subject}"


@dataclass(frozen=True)
class Tree:
    """A copy of the package that imports."""

    folder: Path
    python: str
    versions: dict[str, str]


class Repository:
    def __init__(self, root=ROOT):
        self.root = root
        self.scratch = root / ".bench"
        self._built = {}

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, encoding="utf-8")

    def commit(self, ref, option="The ref"):
        found = self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if found.returncode:
            raise UsageError(f"{option} is {ref!r}, which is not a commit of this repository")
        name = found.stdout.strip()
        date, _, subject = self.git("log", "-1", "--format=%cI %s", name).stdout.strip().partition(" ")
        return Commit(name, subject, date, int(self.git("rev-list", "--count", name).stdout))

    def between(self, first, last):
        """Return the commits from `first` to `last`, both included, along first parents."""
        if self.git("merge-base", "--is-ancestor", first.id, last.id).returncode:
            raise UsageError(
                f"{first.id[:7]} is not an ancestor of {last.id[:7]}; give the older commit first"
            )
        later = self.git("rev-list", "--first-parent", "--reverse", f"{first.id}..{last.id}").stdout.split()
        return [first, *map(self.commit, later)]

    def working_tree(self):
        return imported(self.root, sys.executable, "The working tree")

    def build(self, commit):
        if commit not in self._built:
            folder = self.check_out(commit)
            label = f"Commit {commit}"
            if not (folder / "umaxent_bench").is_dir():
                raise BuildError(f"{label} does not build: it has no package")
            self._built[commit] = imported(folder, self._interpreter(folder, label), label)
        self._borrow_kernels(self._built[commit].folder)
        return self._built[commit]

    def check_out(self, commit):
        folder = self.scratch / commit.id
        if not folder.exists():
            self.scratch.mkdir(exist_ok=True)
            archive = folder.with_suffix(".zip")
            draft = folder.with_suffix(".draft")
            self.git("archive", "--output", archive, commit.id).check_returncode()
            shutil.unpack_archive(archive, draft)
            archive.unlink()
            draft.rename(folder)
        return folder

    def _borrow_kernels(self, tree):
        """Copy machine code from any other tree whose kernels have the same source."""
        for kernels in (tree / "umaxent_bench").rglob("kernels"):
            sources = _sources(kernels)
            for other in [self.root, *self.scratch.glob("?" * 40)]:
                donor = other / kernels.relative_to(tree)
                if other != tree and _sources(donor) == sources and _compiled(donor) - _compiled(kernels):
                    # Numba's own cache, which early commits use, goes by the sources' times.
                    for name in [*sources, *_compiled(donor)]:
                        (kernels / name).parent.mkdir(exist_ok=True)
                        shutil.copy2(donor / name, kernels / name)

    def _interpreter(self, tree, label):
        """Return this Python if it has the versions that `tree` pins, and otherwise one that does."""
        try:
            project = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            constraints = (tree / "constraints.txt").read_text(encoding="utf-8")
        except (OSError, KeyError, tomllib.TOMLDecodeError) as error:
            raise BuildError(f"{label} does not build: {error}") from error
        needed = [*project.get("dependencies", []), *LIBRARIES]
        if is_installed(needed, constraints):
            return sys.executable
        folder = self.scratch / "envs" / hashlib.sha256(repr((needed, constraints)).encode()).hexdigest()[:16]
        python = str(folder / "bin" / "python")
        if not (folder / "installed").exists():
            print(f"{label} pins other libraries. Installing them apart", file=sys.stderr)
            install = [python, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", *needed]
            for command in ([sys.executable, "-m", "venv", "--clear", folder], install):
                _succeed(command, tree, label)
            (folder / "installed").touch()
        return python


def is_installed(requirements, constraints):
    """Say whether this Python has every requirement, and no library at other than its pinned version."""

    def canonical(text):
        return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", text)[0]).lower()

    installed = {canonical(found.name): found.version for found in metadata.distributions()}
    pins = re.findall(r"^([\w.-]+)==([^\s;]+)", constraints, re.MULTILINE)
    return all(canonical(one) in installed for one in requirements) and all(
        installed.get(canonical(name), version) == version for name, version in pins
    )


def imported(folder, python, label):
    versions = _succeed([python, "-c", _VERSIONS], folder, label).splitlines()[-1]
    return Tree(folder, python, json.loads(versions))


def _succeed(command, folder, label):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].replace(f"{folder}/", "")
        raise BuildError(f"{label} does not build: {reason}")
    return done.stdout


def _sources(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.py")}


def _compiled(folder):
    return {path.relative_to(folder) for pattern in _COMPILED for path in folder.rglob(pattern)}
