"""From a suite's entries, or a caller's functions, to methods that can be hashed and sent."""

import inspect
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

import cloudpickle

from ..experiments.contract import Method
from .provenance import fingerprint
from .sources import Snapshot, is_installed
from .suite import MethodEntry, suggestion


@dataclass(frozen=True)
class Runnable:
    name: str
    function: Method
    options: Mapping[str, Any]
    fingerprint: str
    built_in: bool = False

    @property
    def sees_truth(self) -> bool:
        return self.built_in and getattr(self.function, "_sees_truth", False)


@dataclass(frozen=True)
class _PlugIn:
    snapshot: Snapshot
    module: str
    attribute: str

    def load(self) -> Any:
        with self.snapshot.importable():
            return reduce(getattr, self.attribute.split("."), import_module(self.module))

    def __call__(self, problem: Any, /, **options: Any) -> Any:
        function = self.load()
        with self.snapshot.importable():
            return function(problem, **options)


@dataclass(frozen=True)
class _ByValue:
    """A caller's function, which reaches workers with the code and globals that it uses."""

    function: Method
    pickled: bytes | Exception

    def __call__(self, problem: Any, /) -> Any:
        return self.function(problem)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.pickled, Exception):
            raise ValueError(f"{self.function!r} cannot be sent to a worker ({self.pickled}); use jobs=1")
        return cloudpickle.loads, (self.pickled,)


def from_entry(entry: MethodEntry, built_in: Mapping[str, Method], folder: Path) -> Runnable:
    """Resolve a built-in's name, `module:function` or `file.py:function`."""
    call = entry.call or entry.name
    extras = [entry.options, *((folder / name).read_bytes() for name in entry.depends)]
    if call in built_in:
        _check_signature(built_in[call], entry.options)
        return Runnable(entry.name, built_in[call], entry.options, fingerprint(call, *extras), built_in=True)
    if entry.call is None or ":" not in call:
        raise ValueError(
            f"there is no built-in method {call!r}; {suggestion(call, built_in)} "
            '(for your own, set call = "file.py:function" or "module:function")'
        )
    where, _, attribute = call.rpartition(":")
    try:
        plug_in = _plug_in(where, attribute, folder)
        function = plug_in.load()
        plug_in.snapshot.add_imports_of(plug_in.module)  # It may have added to sys.path.
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {call!r}: {type(error).__name__}: {error}") from error
    _check_signature(function, entry.options)
    return Runnable(
        entry.name, plug_in, entry.options, fingerprint(call, plug_in.snapshot.fingerprint(), *extras)
    )


def _plug_in(where: str, attribute: str, folder: Path) -> _PlugIn:
    invalidate_caches()
    if where.endswith(".py"):
        path = (folder / where).absolute()
        snapshot = Snapshot([path.parent])
        # A name of its own, so that a file called random.py hides nothing.
        module = f"_plug_in_{fingerprint(where)}"
        snapshot.add_file(module, path)
    else:
        snapshot, module = Snapshot([folder.absolute(), Path.cwd()]), where
        snapshot.add_module(module, installed_too=True)
        if module not in snapshot.sources:
            raise ModuleNotFoundError(f"no Python module named {module!r} is beside the suite or installed")
    return _PlugIn(snapshot, module, attribute)


def from_callable(name: str, function: Method) -> Runnable:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a method's name must be text, not {name!r}")
    _check_signature(function, {})
    home = inspect.getmodule(getattr(function, "func", function))
    file, snapshot = Path(getattr(home, "__file__", None) or ""), Snapshot([])
    if home is not None and file.suffix == ".py" and file.is_file():
        snapshot.add_file(home.__name__, file, getattr(home, "__path__", None))
        snapshot.add_module(home.__name__)
        snapshot.add_imports_of(home.__name__)
    own = [module for module, source in snapshot.sources.items() if not is_installed(Path(source.path))]
    pickled = _pickled(function, own)
    if isinstance(pickled, Exception):  # Its state cannot be hashed, so its rows are never reused.
        return Runnable(name, _ByValue(function, pickled), {}, uuid.uuid4().hex)
    state = pickled
    for random_id in list(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID):
        state = state.replace(random_id.encode(), b"")
    # The pickle covers what is used of the function's own file, so other edits there cost nothing.
    covered = home.__name__ if home is not None and home.__name__ in own else None
    return Runnable(name, _ByValue(function, pickled), {}, fingerprint(state, snapshot.fingerprint(covered)))


def _pickled(function: Method, own_modules: list[str]) -> bytes | Exception:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in own_modules if name in sys.modules and name not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        return error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _check_signature(function: Any, options: Mapping[str, Any]) -> None:
    if not callable(function):
        raise ValueError(f"{function!r} is not callable")
    try:
        inspect.signature(function).bind(None, **options)
    except TypeError as error:
        raise ValueError(f"it cannot be called as method(problem, **options): {error}") from None
