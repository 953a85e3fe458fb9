"""A disk cache for machine code, of which no state can fail or hang a fit.

Numba's own keeps an index that two processes can corrupt, and trusts whatever it reads. Here each
entry is one file, named by its key, moved into place whole and checked before use.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
from llvmlite import binding
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.typing import Signature

_DIGEST_BYTES = 32
_SHARED = Path(__file__).parents[1]


@cache
def _fingerprint(folder: Path) -> str:
    """Hash all that a kernel in this folder can call. Numba looks for edits in its own file only.

    A subject's kernels call their own and the shared ones. A shared one may be handed any subject's methods.
    """
    subjects = sorted(_SHARED.parent.glob("*/kernels")) if folder.is_relative_to(_SHARED) else [folder]
    sources = [path for one in (_SHARED, *subjects) for path in sorted(one.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _Entries:
    def __init__(self, folder: str, function: Callable[..., object]) -> None:
        self._folder = Path(folder)
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._sources = _fingerprint(Path(function.__code__.co_filename).parent)

    def _path(self, key: object) -> Path:
        text = repr((self._name, key, self._sources, numba.__version__, sys.version))
        return self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.kernel"

    def load(self, key: object) -> object:
        path = self._path(key)
        content = path.read_bytes()
        whole = content[:_DIGEST_BYTES] == _digest(path, content[_DIGEST_BYTES:])
        return pickle.loads(content[_DIGEST_BYTES:]) if whole else None

    def save(self, key: object, entry: object) -> None:
        path = self._path(key)
        content = serialize.dumps(entry)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(_digest(path, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


class _Stored(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _Entries(self.cache_path, function)

    def _index_key(self, signature: Signature, codegen: Codegen) -> object:
        # Kernels freeze the width of the host's registers, even if Numba is told to compile for another CPU.
        return str(signature), codegen.magic_tuple(), binding.get_host_cpu_features().flatten()

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        # Numba's own version readies its whole compiler first. Stored code needs only the runtime.
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class Cache(caching.NullCache):  # type: ignore[misc]
    """It looks for a folder only when its kernel is first called. With none, every process compiles."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        _fingerprint(Path(function.__code__.co_filename).parent)  # Now, while the files are those imported.

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        with suppress(Exception):
            return _Stored(self._function).load_overload(signature, context)
        return None

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        with suppress(Exception):
            _Stored(self._function).save_overload(signature, result)
