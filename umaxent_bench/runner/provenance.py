"""Which code and machine a result came from."""

import hashlib
import json
import platform
from importlib.metadata import version
from typing import Any

from llvmlite.binding import get_host_cpu_name

from .. import __version__
from .catalogue import PACKAGE


def fingerprint(*parts: Any) -> str:
    """Hash bytes, or anything that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        hasher.update(hashlib.sha256(data).digest())
    return hasher.hexdigest()[:20]


# Read at import, so that it describes the code that this process runs.
PACKAGE_FINGERPRINT = fingerprint(*(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))))


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy", "pandas", "matplotlib")}
    return {"umaxent-bench": __version__, "python": platform.python_version(), **libraries}


def machine() -> dict[str, Any]:
    from joblib import cpu_count

    return {
        "cpu": get_host_cpu_name(),
        "cores": cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
    }
