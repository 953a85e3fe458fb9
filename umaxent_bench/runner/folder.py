"""A result folder: one writer at a time, whole files only, and other people's files left alone."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..files.writing import write_file, write_files

MANIFEST = "manifest.json"
MANIFEST_KIND = "umaxent-bench results"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.private = path, path / ".umaxent-bench"
        self._ledger = self.private / "written.json"

    def refuse_to_overwrite(self, names: Iterable[str]) -> None:
        ours = self._written()
        for name in names:
            if name not in ours and os.path.lexists(self.path / name):
                raise ValueError(
                    f"{self.path / name} was not written by a run; move it, or choose another folder"
                )

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace this folder's results by `files`, and remove those that they outdate."""
        self.refuse_to_overwrite(files)
        earlier = self._written()
        contents = {self._ledger: json.dumps(sorted(earlier | set(files))).encode()}
        contents |= {self.path / name: content for name, content in files.items()}
        write_files(contents)
        for name in earlier - set(files):
            (self.path / name).unlink(missing_ok=True)
        write_file(self._ledger, json.dumps(sorted(files)).encode())

    def _written(self) -> set[str]:
        if self._ledger.exists():
            names = json.loads(self._ledger.read_text())
        else:  # A copied or published folder has only its manifest to go by.
            try:
                manifest = json.loads((self.path / MANIFEST).read_bytes())
                names = manifest["files"] if manifest["kind"] == MANIFEST_KIND else []
            except (OSError, ValueError, KeyError, TypeError):
                names = []
        return {name for name in names if Path(name).name == name}


@contextmanager
def locked_folder(path: Path) -> Iterator[Folder]:
    folder = Folder(path)
    folder.private.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.private / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ValueError(f"another run is using {path}; wait for it, or choose another folder") from None
    try:
        yield folder
    finally:
        lock.release()
