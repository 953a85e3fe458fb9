"""From a suite's entries, or a caller's functions, to methods, worlds, experts and metrics ready to send."""

import inspect
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module, invalidate_caches
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

from umaxent_bench.core.inputs import Document

from ..experiments.contract import Better, Extension
from .captured import captured
from .provenance import fingerprint
from .sources import Snapshot
from .suite import Entry, suggestion

Function = Callable[..., Any]
_ARGUMENTS = {
    "method": ["problem"],
    "world": ["rng"],
    "expert": ["world", "rng"],
    "metric": ["world", "estimate"],
}


@dataclass(frozen=True)
class Runnable:
    family: str  # Its name before any sweep.
    function: Function
    options: Document
    fingerprint: str
    built_in: bool = False
    better: Better = "lower"
    prior_std: float | None = None  # In place of the problem's own.

    @property
    def sees_truth(self) -> bool:
        return self.built_in and getattr(self.function, "sees_truth", False)

    @property
    def chooses_its_prior(self) -> bool:
        return self.built_in and getattr(self.function, "chooses_its_prior", False)

    def extension(self) -> Extension:
        return Extension(partial(self.function, **self.options), self.fingerprint, self.family, self.better)


@dataclass(frozen=True)
class _PlugIn:
    snapshot: Snapshot
    module: str
    attribute: str

    def load(self) -> Function:
        with self.snapshot.importable():
            return cast(Function, attrgetter(self.attribute)(import_module(self.module)))

    def __call__(self, /, *arguments: object, **options: object) -> object:
        function = self.load()
        with self.snapshot.importable():
            return function(*arguments, **options)


def resolved(
    kind: str,
    entries: Sequence[Entry],
    callables: Mapping[str, Function],
    built_in: Mapping[str, Function],
    suite: Path,
) -> dict[str, Runnable]:
    """Return every method, world, expert or metric by name, with each sweep spread out."""
    found: list[tuple[str, Runnable]] = []
    for entry in entries:
        try:
            found += _from_entry(kind, entry, built_in, suite.parent)
        except ValueError as error:
            raise ValueError(f"{suite}: {kind} {entry.name!r}: {error}") from error
    for name, function in callables.items():
        if (
            not isinstance(name, str)
            or not name.strip()
            or any("\ud800" <= letter <= "\udfff" for letter in name)
        ):
            raise ValueError(f"a {kind}'s name must be text, not {name!r}")
        try:
            found.append((name, _from_callable(kind, name, function, built_in)))
        except ValueError as error:
            raise ValueError(f"{kind} {name!r}: {error}") from error
    names = [name for name, _ in found]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{suite}: {kind}s: two are named {name!r}")
    return dict(found)


def _swept(entry: Entry) -> Iterator[tuple[str, Document]]:
    if both := set(entry.sweep) & set(entry.options):
        name = min(both)
        raise ValueError(f"{name} is in both options and sweep")
    for values in product(*entry.sweep.values()):
        chosen = dict(zip(entry.sweep, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in chosen.items())
        yield f"{entry.name} ({label})" if label else entry.name, entry.options | chosen


def _from_entry(
    kind: str, entry: Entry, built_in: Mapping[str, Function], folder: Path
) -> Iterator[tuple[str, Runnable]]:
    """Resolve a built-in's name, `module:function` or `file.py:function`."""
    call = entry.call or entry.name
    code: list[object] = [call, *((folder / name).read_bytes() for name in entry.depends)]
    if call in built_in:
        function = loaded = built_in[call]
    elif entry.call is None or ":" not in call:
        choices = f"; {suggestion(call, built_in)}" if built_in else ""
        raise ValueError(
            f"there is no built-in {kind} {call!r}{choices} (for your own, "
            'set call = "file.py:function" or "module:function")'
        )
    else:
        try:
            function = plug_in = _plug_in(*call.rpartition(":")[::2], folder)
            loaded = plug_in.load()
            plug_in.snapshot.add_imports_of(plug_in.module)  # It may have added to sys.path.
        except (Exception, SystemExit) as error:
            raise ValueError(f"cannot load {call!r}: {type(error).__name__}: {error}") from error
        in_doubt = plug_in.snapshot.imports_by_computed_name and not entry.depends
        code.append(uuid.uuid4().hex if in_doubt else plug_in.snapshot.fingerprint())
    better = getattr(entry, "better", None) or _direction(loaded)
    for name, options in _swept(entry):
        _check_signature(kind, loaded, options)
        yield (
            name,
            Runnable(entry.name, function, options, fingerprint(options, *code), call in built_in, better),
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
        snapshot = Snapshot([folder.absolute(), Path.cwd()])
        module = where
        snapshot.add_module(module, installed_too=True)
        if module not in snapshot.sources:
            raise ModuleNotFoundError(f"no Python module named {module!r} is beside the suite or installed")
    return _PlugIn(snapshot, module, attribute)


def _from_callable(kind: str, name: str, function: Function, built_in: Mapping[str, Function]) -> Runnable:
    _check_signature(kind, function, {})
    for call, known in built_in.items():
        if function is known:
            return Runnable(name, function, {}, fingerprint({}, call), built_in=True)
    sendable, key = captured(function)
    return Runnable(name, sendable, {}, key, better=_direction(function))


def _direction(function: Function) -> Better:
    better = getattr(function, "better", "lower")
    if better not in ("lower", "higher"):
        raise ValueError(f"its attribute `better` must be 'lower' or 'higher', not {better!r}")
    return "higher" if better == "higher" else "lower"


def _check_signature(kind: str, function: Function, options: Document) -> None:
    if not callable(function):
        raise ValueError(f"{function!r} is not callable")
    try:
        inspect.signature(function).bind(*_ARGUMENTS[kind], **options)
    except TypeError as error:
        raise ValueError(
            f"it cannot be called as {kind}({', '.join(_ARGUMENTS[kind])}, **options): {error}"
        ) from None
