"""Which of a project's files are its tests, and where the code under test is imported from."""

from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

_TEST_FILES = "test_*.py", "*_test.py", "conftest.py"
_PYTEST_SETTINGS = "pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg"
_TEST_FOLDERS = {"test", "tests"}
_BENCHMARK_FOLDERS = {"bench", "benches", "benchmark", "benchmarks"}  # Inside a package, these are its code.


class Layout:
    """`named` are the files that the user gave as benchmarks. Every path is relative to the `root`."""

    def __init__(self, root: Path, start: Path, named: Collection[Path]) -> None:
        self._root = root
        self._start = start
        self._named = named

    def is_of_the_tests(self, file: Path) -> bool:
        if file in self._named or any(fnmatch(file.name, own) for own in _TEST_FILES + _PYTEST_SETTINGS):
            return True
        return any(
            folder.name in _TEST_FOLDERS
            or (
                folder.name in _BENCHMARK_FOLDERS
                and not (self._root / folder.parent / "__init__.py").exists()
            )
            for folder in file.parents
        )

    def modules(self, files: Collection[Path]) -> dict[str, Path]:
        """Return each top-level module or package of the code under test, with the folder that holds it."""
        sources = {file for file in files if file.suffix == ".py" and not self.is_of_the_tests(file)}
        packages = {file.parent for file in sources if file.name == "__init__.py"} - {Path()}
        homes = [*self.usual_homes(), *sorted({package.parent for package in packages} - packages)]
        found = dict[str, Path]()
        for home in homes:
            # A package in some other folder, such as lib, counts if that folder is at the top.
            if home in self.usual_homes() or len(home.parts) == 1:
                modules = [file.stem for file in sources if file.parent == home and file.stem != "__init__"]
                for name in [*(package.name for package in packages if package.parent == home), *modules]:
                    found.setdefault(name, home)
        return found

    def usual_homes(self) -> list[Path]:
        return list(dict.fromkeys([self._start / "src", self._start, Path("src"), Path()]))
