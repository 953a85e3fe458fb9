"""A snapshot of a plug-in's source, with the user's own modules that it imports.

The snapshot is what gets hashed, sent to workers and run. So a result can never come from
other code than its key names, and a worker needs none of the files.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from umaxent_bench.core.inputs import Document

from .provenance import fingerprint

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
COMPUTED_IMPORTS = frozenset(
    {"import_module", "__import__", "run_path", "run_module", "spec_from_file_location", "exec"}
)


class _Source(NamedTuple):
    path: str
    text: bytes
    folders: list[str] | None  # A package's.


class Snapshot(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # The stubs of its bases disagree.
    def __init__(self, folders: Sequence[Path]) -> None:
        self.sources: dict[str, _Source] = {}
        self._folders = [str(folder) for folder in folders]
        self._libraries: dict[str, int] = {}  # When each installed import was last written.
        self._modules: dict[str, ModuleType] = {}
        self.imports_by_computed_name = False

    def __getstate__(self) -> Document:
        return {**vars(self), "_modules": {}}

    def fingerprint(self) -> str:
        texts = (source.text.replace(b"\r\n", b"\n") for _, source in sorted(self.sources.items()))
        return fingerprint(self._libraries, *texts)

    def add_file(self, name: str, path: Path, folders: list[str] | None = None) -> None:
        self.sources[name] = _Source(str(path), path.read_bytes(), folders)
        self.add_imports_of(name)

    def add_module(self, name: str, installed_too: bool = False) -> None:
        """Add a module and its parents, if they are the user's own Python."""
        parent = name.rpartition(".")[0]
        if parent:
            self.add_module(parent, installed_too)
        if name in self.sources or name == __name__.partition(".")[0]:
            return
        spec = self._find(name, parent)
        if spec is None:
            return
        folders = None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
        if not spec.has_location or spec.origin is None:
            if folders and (installed_too or parent or not is_installed(Path(folders[0]))):
                self.sources[name] = _Source(name, b"", folders)  # A folder with no __init__.py.
            return
        path = Path(spec.origin)
        if path.suffix == ".py" and (installed_too or parent or not is_installed(path)):
            self.add_file(name, path, folders)
        elif path.is_file():
            self._libraries[name] = path.stat().st_mtime_ns

    def add_imports_of(self, name: str) -> None:
        source = self.sources[name]
        package = name if source.folders else name.rpartition(".")[0]
        for node in ast.walk(ast.parse(source.text, source.path)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_module(alias.name)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self.add_module(f"{module}.{alias.name}")
            elif isinstance(node, (ast.Name, ast.Attribute)):
                self.imports_by_computed_name |= (
                    getattr(node, "id", getattr(node, "attr", "")) in COMPUTED_IMPORTS
                )

    def _find(self, name: str, parent: str) -> ModuleSpec | None:
        if parent:
            folders = self.sources[parent].folders if parent in self.sources else None
            return PathFinder.find_spec(name.rpartition(".")[2], folders) if folders else None
        if name in sys.stdlib_module_names:
            return None
        beside = PathFinder.find_spec(name, self._folders)
        if beside is None or not beside.has_location:
            with suppress(ValueError):  # An imported module that has no spec.
                return find_spec(name) or beside
        return beside

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Let these modules be imported, apart from any others of the same names."""
        outer = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}
            sys.modules.update(outer)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self.sources:
            return None
        spec = ModuleSpec(fullname, self, origin=self.sources[fullname].path)
        spec.submodule_search_locations = self.sources[fullname].folders
        spec.has_location = True
        return spec

    def get_filename(self, fullname: str) -> str:
        return self.sources[fullname].path

    def get_data(self, path: str) -> bytes:
        for source in self.sources.values():
            if source.path == path:
                return source.text
        return Path(path).read_bytes()


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(
        _STANDARD_LIBRARY
    )
