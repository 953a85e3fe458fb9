"""The one writer of every output. It never harms the file that is there."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    write_files({Path(path): content})


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write every draft before moving any into place, so that a full disk leaves all the old files whole.

    A file keeps its mode, and a link keeps leading to it. A pipe or a device is written to as it is.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            with _naming(path):
                if path.is_file() or not path.exists():
                    drafts[path] = path.resolve().with_name(f".{uuid.uuid4().hex}.draft")
                    _write_draft(drafts[path], path, content)
        for path, content in contents.items():
            with _naming(path):
                if path in drafts:
                    drafts[path].replace(path.resolve())
                else:
                    path.write_bytes(content)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _write_draft(draft: Path, path: Path, content: bytes) -> None:
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    with open(
        draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o666 if mode is None else 0o600)
    ) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if mode is not None:
        with suppress(OSError):  # Some file systems have no modes.
            draft.chmod(mode)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
