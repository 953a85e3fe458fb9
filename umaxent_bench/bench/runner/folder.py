"""A result folder: one writer at a time, whole files only, and other people's files left alone."""

import errno
import json
import logging
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from umaxent_bench.core.writing import write_file, write_files

MANIFEST = "manifest.json"
MANIFEST_KIND = "umaxent-bench results"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.private = path / ".umaxent-bench"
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
    if not _acquired(lock):
        spare = FileLock(folder.private / f"lock-{uuid.uuid4().hex}")
        has_locks = _acquired(spare)
        spare.release()
        Path(spare.lock_file).unlink(missing_ok=True)
        if has_locks:
            raise ValueError(f"another run is using {path}; wait for it, or choose another folder")
        logging.getLogger(__name__).warning(
            "Note: the file system of %s has no locks, so nothing keeps a second run out of it", path
        )
    try:
        yield folder
    finally:
        lock.release()


def _acquired(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=0)
    except (Timeout, NotImplementedError):
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        return False
    return True
