"""Copies of the project to time: each commit's code, or the working tree's, with the working tree's tests.

The copies live inside the .git folder, and are kept from one command to the next for their compiled code.
"""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from . import libraries
from .layout import Layout
from .repository import Commit, Repository

_MOST_KEPT = 20


@dataclass(frozen=True)
class Tree:
    label: str
    folder: Path
    original: Path  # The working tree, whose code must not be imported in place of this copy's.
    start: Path  # Where pytest runs, relative to `folder`.
    paths: Sequence[str]  # What it collects.
    modules: Sequence[str]  # The top-level names of the code under test, here or in the working tree.
    import_path: Sequence[Path]  # The folders that hold those, then any libraries of its own.
    versions: Mapping[str, str]


@contextmanager
def opened_project(folder: Path, paths: Sequence[str] = ()) -> Iterator["Project"]:
    """`paths` are as for pytest, run in `folder`."""
    repository = Repository(folder)
    scratch = repository.git_folder / "umaxent-bench"
    scratch.mkdir(exist_ok=True)
    try:
        lock = FileLock(scratch / "lock").acquire(blocking=False)
    except Timeout:
        raise ValueError("another track command is running in this repository; wait for it to end") from None
    with lock:
        yield Project(repository, scratch, folder.resolve(), paths)


class Project:
    def __init__(self, repository: Repository, scratch: Path, folder: Path, paths: Sequence[str]) -> None:
        self.repository = repository
        self._scratch = scratch
        self._start = folder.relative_to(root := repository.root)
        self._paths, named = [], []
        for path in paths:
            file, colons, test = path.partition("::")
            place = (folder / file).resolve()
            if not (place.exists() and place.is_relative_to(root)):
                raise ValueError(f"{file} is not a file or a folder of the repository at {root}")
            self._paths.append(os.path.relpath(place, folder) + colons + test)
            named += [place.relative_to(root)] * place.is_file()
        self._layout = Layout(root, self._start, named)
        self._working_files = list(dict.fromkeys([*repository.working_files(), *named]))
        self._built: dict[Commit | None, Tree] = {}

    def working_tree(self) -> Tree:
        if None not in self._built:
            files = {file: self.repository.root / file for file in self._working_files}
            self._built[None] = self._tree("the working tree", "working", files, ())
        return self._built[None]

    def at(self, commit: Commit) -> Tree:
        if commit not in self._built:
            with tempfile.TemporaryDirectory() as temporary:
                exported = Path(temporary, "files")
                names = self.repository.export(commit, exported)
                files = {file: exported / file for file in names if not self._layout.is_of_the_tests(file)}
                pinned = libraries.installed_apart(self.repository, commit, self._scratch / "libraries")
                self._built[commit] = self._tree(f"commit {commit}", commit.id, files, pinned)
        self._share_kernels(self._built[commit].folder)
        return self._built[commit]

    def changed_code(self) -> list[Path]:
        """Return the uncommitted files, other than the tests."""
        return [
            file
            for file in self.repository.uncommitted()
            if not self._layout.is_of_the_tests(
                file / "any" if (self.repository.root / file).is_dir() else file
            )
        ]

    def _tree(self, label: str, name: str, own: Mapping[Path, Path], pinned: Sequence[Path]) -> Tree:
        root, folder = self.repository.root, self._scratch / "trees" / name
        # Tests may read data that is new, or that git ignores. New code must stay out of an older commit.
        added = [
            file for file in self._working_files if file.suffix != ".py" or self._layout.is_of_the_tests(file)
        ]
        added += filter(_is_an_input, self.repository.ignored())
        taken = {*own, *(parent for file in own for parent in file.parents)}
        files = {
            file: root / file for file in added if file not in taken and own.keys().isdisjoint(file.parents)
        }
        _mirror({**files, **own}, folder)
        self._forget_old_trees()
        modules = self._layout.modules(own)
        homes = dict.fromkeys([*modules.values(), *self._layout.usual_homes()])
        return Tree(
            label,
            folder,
            root,
            self._start,
            self._paths,
            sorted({*modules, *self._layout.modules(self._working_files)}),
            [*(folder / home for home in sorted(homes, key=self._precedence)), *pinned],
            libraries.versions(pinned),
        )

    def _precedence(self, home: Path) -> int:
        return [*self._layout.usual_homes(), home].index(home)

    def _forget_old_trees(self) -> None:
        in_use = {tree.folder for tree in self._built.values()}
        trees = sorted((self._scratch / "trees").iterdir(), key=lambda folder: folder.stat().st_mtime)
        for folder in set(trees[:-_MOST_KEPT]) - in_use:
            shutil.rmtree(folder, ignore_errors=True)

    def _share_kernels(self, folder: Path) -> None:
        """umaxent-bench names its machine code by the source, so trees with the same kernels compile once."""
        for kernels in folder.glob("umaxent_bench/**/kernels"):
            cache = kernels.relative_to(folder) / "__pycache__"
            for other in (self._scratch / "trees").iterdir():
                for file in (other / cache).glob("*.kernel"):
                    with suppress(OSError):  # It may be there already.
                        (folder / cache).mkdir(exist_ok=True)
                        os.link(file, folder / cache / file.name)


def _is_an_input(ignored: Path) -> bool:
    """Say whether an ignored file may be data or a generated module, and is no cache or build of the code."""
    is_hidden = any(part.startswith(".") or part == "__pycache__" for part in ignored.parts)
    return not is_hidden and ignored.suffix not in (".pyc", ".so", ".pyd")


def _mirror(sources: Mapping[Path, Path], folder: Path) -> None:
    """Make the folder hold these files. One that is there already keeps its time, by which caches go."""
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    changed = []
    for file in list(_files_in(folder)):
        source = sources.get(file.relative_to(folder))
        if source is None or file.is_symlink() or not (source.is_file() and filecmp.cmp(source, file, False)):
            file.unlink()
            changed.append(file)
    if any(file.suffix == ".py" for file in changed):
        # Python may miss a quick edit, and Numba misses any edit to a function that its caller has inlined.
        for pattern in ("*.pyc", "*.nbi", "*.nbc"):
            for stale in folder.rglob(pattern):
                stale.unlink()
    for name, source in sources.items():
        if not os.path.lexists(file := folder / name):
            file.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():  # A submodule, or an ignored folder.
                with suppress(OSError):  # Windows may not allow links.
                    file.symlink_to(source, target_is_directory=True)
            else:
                shutil.copy(source, file, follow_symlinks=False)


def _files_in(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.is_symlink() or not entry.is_dir():
            yield entry
        elif entry.name != "__pycache__":
            yield from _files_in(entry)
