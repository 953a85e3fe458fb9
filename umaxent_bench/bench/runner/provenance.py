"""Which code and machine a result came from."""

import ast
import hashlib
import json
import platform
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from umaxent_bench import __version__
from umaxent_bench.core.inputs import Document

from .catalogue import PACKAGE


def fingerprint(*parts: object) -> str:
    """Hash bytes, or anything that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        hasher.update(hashlib.sha256(data).digest())
    return hasher.hexdigest()[:20]


# These only present rows, so an edit to them keeps the stored ones.
_PRESENTING_FILES = (
    "cli/*",
    "tracking/*",
    "tracking/worker/*",
    "reporting/*",
    "workflow.py",
    "torch.py",
    "grid_plots.py",
    "figures.py",
    "*claims.py",
    "intervals.py",
)
_PRESENTING_MEMBERS = {
    "figures",
    "claims",
    "caption",
    "provenance",
    "size_label",
    "data_needed",
    "data_source",
}


def _row_making_code(path: Path) -> bytes:
    lines = path.read_bytes().splitlines()
    if "experiments" in path.relative_to(PACKAGE).parts:
        classes = (node for node in ast.parse(b"\n".join(lines)).body if isinstance(node, ast.ClassDef))
        for member in reversed([member for node in classes for member in node.body]):
            target = member.targets[0] if isinstance(member, ast.Assign) else member
            if getattr(target, "id", getattr(target, "name", "")) in _PRESENTING_MEMBERS:
                del lines[member.lineno - 1 : member.end_lineno]
    return b"\n".join(lines)


# Read at import, so that it describes the code that this process runs.
_SOURCES = sorted(PACKAGE.rglob("*.py"), key=lambda path: path.parts)
PACKAGE_FINGERPRINT = fingerprint(
    *(_row_making_code(path) for path in _SOURCES if not any(map(path.match, _PRESENTING_FILES)))
)


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy", "pandas", "matplotlib")}
    return {"umaxent-bench": __version__, "python": platform.python_version(), **libraries}


def machine() -> Document:
    from joblib import cpu_count

    return {
        "cpu": get_host_cpu_name(),
        "cores": cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
    }
