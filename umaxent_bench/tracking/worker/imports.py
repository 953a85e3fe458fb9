"""Making sure that the code under test comes from this process's copy, and from no installed one."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class _OwnModules:
    """Finds the project's modules in the copy or nowhere, ahead of any editable install's own finder."""

    def __init__(self, names: Sequence[str], folders: Sequence[str]) -> None:
        self._names = set(names) - sys.stdlib_module_names
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._names:
            return None
        spec = PathFinder.find_spec(name, self._folders if path is None else path)
        if spec is None or (path is None and spec.origin is None and not _has_code(spec)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def _has_code(namespace: ModuleSpec) -> bool:
    """A folder may be left with only data from the working tree, in a commit from before its package."""
    return any(any(Path(folder).rglob("*.py")) for folder in namespace.submodule_search_locations or ())


def import_only_from(copy: Path, original: Path, names: Sequence[str], folders: Sequence[str]) -> None:
    kept = [copy.parent.parent, *(Path(own).resolve() for own in (sys.prefix, sys.base_prefix))]
    kept = [folder for folder in kept if folder.is_relative_to(original)]  # Such as a virtual environment.

    def moved(entry: str) -> str:
        """An editable install puts a folder of the working tree on the path."""
        path = Path(entry).resolve()
        if not path.is_relative_to(original) or any(map(path.is_relative_to, kept)):
            return entry
        return str(copy / path.relative_to(original))

    sys.path[:] = map(moved, sys.path)
    sys.meta_path.insert(0, _OwnModules(names, folders))
