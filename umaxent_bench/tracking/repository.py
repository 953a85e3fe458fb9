"""A git repository's commits and files. Only git's plumbing is used, which users' settings do not change.

Nothing here writes to the working tree, the index or any ref.
"""

import os
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str
    date: str  # The latest of its own and its ancestors', so that dates never run backwards along a branch.
    depth: int  # The number of its ancestors, which orders the commits to which a rebase gave one date.

    @property
    def order(self) -> tuple[datetime, int]:
        return datetime.fromisoformat(self.date), self.depth

    @property
    def short(self) -> str:
        return self.id[:7]

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


class Repository:
    """The one that holds `folder`."""

    def __init__(self, folder: Path) -> None:
        self.root = folder
        try:
            self.root = Path(self._git("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        except ValueError as error:
            raise ValueError(f"{folder} is not in a git repository's working tree. {error}") from None
        self.git_folder = (self.root / self._git("rev-parse", "--git-dir").removesuffix("\n")).resolve()

    @property
    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    def find(self, ref: str) -> Commit | None:
        try:
            named = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", ref).strip()
            name = self._git("rev-parse", "--verify", "--quiet", f"{named}^{{commit}}").strip()
        except ValueError:
            return None
        message = self._git("cat-file", "commit", name).partition("\n\n")[2]
        subject = " ".join(message.partition("\n\n")[0].split()).encode(errors="replace").decode()
        times = [int(line.split()[0]) for line in self._git("rev-list", "--timestamp", name).splitlines()]
        return Commit(name, subject, datetime.fromtimestamp(max(times), UTC).isoformat(), len(times))

    def commit(self, ref: str, option: str = "The ref") -> Commit:
        if (found := self.find(ref)) is None:
            advice = ". It is a shallow clone; run git fetch --unshallow" if self.is_shallow else ""
            raise ValueError(f"{option} is {ref!r}, which is not a commit of this repository{advice}")
        return found

    def descendants(self, first: str, last: str) -> dict[str, list[str]]:
        """Return the parents of each commit that descends from `first` and leads to `last`."""
        lines = self._git("rev-list", "--ancestry-path", "--parents", f"{first}..{last}").splitlines()
        return {name: parents for name, *parents in map(str.split, lines)}

    def between(self, first: Commit, last: Commit) -> list[Commit]:
        """Return a line of descent with both its ends, which keeps to first parents wherever it can."""
        parents = self.descendants(first.id, last.id)
        if first != last and not parents:
            raise ValueError(f"{first.short} is not an ancestor of {last.short}; give the older commit first")
        line = [last.id]
        while line[-1] != first.id:
            line.append(next(one for one in parents[line[-1]] if one in parents or one == first.id))
        return [self.commit(name) for name in reversed(line)]

    def export(self, commit: Commit, folder: Path) -> list[Path]:
        """Write the commit's files into `folder`, through an index of its own, and return their names."""
        index = {"GIT_INDEX_FILE": f"{folder}.index"}
        self._git("read-tree", commit.id, **index)
        self._git("checkout-index", "--all", f"--prefix={folder.as_posix()}/", **index)
        return self._listed("ls-files", "-z", **index)

    def text_of(self, commit: Commit, file: Path) -> str:
        """Return nothing if the commit lacks that file."""
        try:
            return self._git("cat-file", "blob", f"{commit.id}:{file.as_posix()}")
        except ValueError:
            return ""

    def working_files(self) -> list[Path]:
        """Return those that are tracked, and those that are new and not ignored."""
        listed = self._listed("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return [file for file in listed if os.path.lexists(self.root / file)]

    def ignored(self) -> list[Path]:
        """Return the ignored files, and the ignored folders without their contents."""
        return self._listed("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")

    def uncommitted(self) -> list[Path]:
        options = "--porcelain=v1", "-z", "--no-renames", "--no-branch", "--untracked-files=normal"
        lines = self._git("--no-optional-locks", "status", *options).split("\0")
        return [Path(line[3:]) for line in lines if line]

    def _listed(self, *arguments: str, **variables: str) -> list[Path]:
        return [Path(name) for name in self._git(*arguments, **variables).split("\0") if name]

    def _git(self, *arguments: str, **variables: str) -> str:
        done = subprocess.run(
            ["git", *arguments], cwd=self.root, env=os.environ | variables, capture_output=True
        )
        if done.returncode:
            raise ValueError(f"git says: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout)
