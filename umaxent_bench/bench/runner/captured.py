"""A caller's function, with all of their own code and values that it reaches: hashed, and sent by value."""

import dis
import io
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .provenance import fingerprint
from .sources import COMPUTED_IMPORTS, Snapshot, is_installed

_PACKAGE = __name__.partition(".")[0]
_BOOKKEEPING = {"__dict__", "__weakref__", "__firstlineno__", "_abc_impl", "__slotnames__"}


@dataclass(frozen=True)
class ByValue:
    function: Callable[..., object]
    pickled: bytes | Exception

    def __call__(self, *arguments: object) -> object:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        if isinstance(self.pickled, Exception):
            raise ValueError(f"{self.function!r} cannot be sent to a worker ({self.pickled}); use jobs=1")
        return cloudpickle.loads, (self.pickled,)


def _is_own(name: str | None) -> bool:
    """Say whether a module is the user's, as is a notebook, and anything that cannot be imported."""
    module = sys.modules.get(name or "")
    if module is None or name == "__main__":
        return True
    top = module.__name__.partition(".")[0]
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if place is None:
        return top not in sys.stdlib_module_names and (top == module.__name__ or _is_own(top))
    return (
        top != _PACKAGE and (place.endswith(".py") or Path(place).is_dir()) and not is_installed(Path(place))
    )


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


class _Describer(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's code as it is in memory, less file names and line numbers. It cannot be loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.reached: set[str] = set()
        self.imports_by_computed_name = False

    def reducer_override(self, value: Any) -> object:
        if isinstance(value, CodeType):
            constants = [
                sorted(map(repr, one)) if isinstance(one, frozenset) else one for one in value.co_consts
            ]
            return (
                list,
                (),
                None,
                iter([value.co_code, constants, value.co_names, value.co_varnames, value.co_exceptiontable]),
            )
        named = isinstance(value, (FunctionType, type)) or "__wrapped__" in getattr(value, "__dict__", ())
        home = (
            value.__name__
            if isinstance(value, ModuleType)
            else getattr(value, "__module__", None)
            if named
            else None
        )
        if home or isinstance(value, FunctionType):
            self.reached.add(home or "")
            if _is_own(home):
                return list, (), None, iter(self._parts(value))
        return super().reducer_override(value)

    def _parts(self, value: Any) -> list[object]:
        if isinstance(value, ModuleType):
            return [item for item in vars(value).items() if not item[0].startswith("__")]
        parts = [
            getattr(value, "__qualname__", ""),
            *(item for item in vars(value).items() if item[0] not in _BOOKKEEPING),
        ]
        if not isinstance(value, FunctionType):
            return [*parts, getattr(value, "__bases__", ())]
        codes = list(_within(value.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        self.imports_by_computed_name |= not COMPUTED_IMPORTS.isdisjoint(names)
        imported = sorted(
            {name for code in codes for name in _imports(code, value.__globals__.get("__package__"))}
        )
        self.reached.update(imported)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # An empty cell.
                parts.append(cell.cell_contents)
        used = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
        # One that is loaded already runs as it is in memory, whatever its file now says.
        loaded = [sys.modules[name] for name in imported if name in sys.modules and _is_own(name)]
        return [*parts, value.__code__, value.__defaults__, value.__kwdefaults__, used, loaded]


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            module = resolve_name("." * level.argval + step.argval, package)
            yield from (module, *(f"{module}.{name}" for name in names.argval or ()))


def captured(function: Callable[..., object]) -> tuple[ByValue, str]:
    """Return the function ready to send, and its fingerprint: in any doubt, a new one each time."""
    description = io.BytesIO()
    snapshot = Snapshot([])
    unloaded = Snapshot([])
    describer = _Describer(description)
    home = getattr(getattr(function, "func", function), "__module__", None)
    try:
        describer.dump(function)
        for name in sorted(describer.reached - {"", "__main__", home if _is_own(home) else ""}):
            snapshot.add_module(name)
            if name not in sys.modules:
                unloaded.add_module(name)
        # A module that is yet to be loaded may import one that is in memory, and older than its file.
        describer.dump([sys.modules[name] for name in sorted(unloaded.sources) if name in sys.modules])
        certain = not (describer.imports_by_computed_name or snapshot.imports_by_computed_name)
    except Exception:
        certain = False
    own = [name for name in {*describer.reached, *snapshot.sources} if name in sys.modules and _is_own(name)]
    key = fingerprint(description.getvalue(), snapshot.fingerprint()) if certain else uuid.uuid4().hex
    return ByValue(function, _pickled(function, own)), key


def _pickled(function: Callable[..., object], own_modules: list[str]) -> bytes | Exception:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = {sys.modules[name] for name in own_modules if name != "__main__"}
    modules = {
        module for module in modules if module.__name__ in sys.modules and module.__name__ not in registered
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        return error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
