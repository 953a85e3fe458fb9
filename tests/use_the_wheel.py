"""Run by `make test-wheel`, in an environment that has only the wheel and what it declares."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT, BIN = Path(__file__).resolve().parent.parent, Path(sys.executable).parent


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))


with tempfile.TemporaryDirectory() as home:
    shutil.copytree(ROOT / "examples", Path(home, "examples"))
    for command, expected in [
        ([sys.executable, "-c", python_of("README.md")], "converged"),
        ([sys.executable, "-c", python_of("docs/routes.md")], "converged"),
        ([BIN / "umaxent-bench", "run", "kld", "--trials", "4", "--jobs", "2"], " 0 failed"),
    ]:
        # With this path, no system tool such as pgrep can stand in for a dependency.
        environment = os.environ | {"PATH": str(BIN), "PYTHONPATH": ""}
        output = subprocess.check_output(command, cwd=home, env=environment, text=True, timeout=300)
        assert expected in output, output

toys = runpy.run_path(str(ROOT / "tests/tracking/toy.py"))
with tempfile.TemporaryDirectory() as home:
    toy = toys["Toy"](Path(home))
    toy.start()
    for smooth, status in [(0.02, 0), (0.03, 1)]:
        toy.write({"method.py": toys["method"](smooth=smooth)})
        done = subprocess.run(
            [BIN / "umaxent-bench", "track", "check"], cwd=home, capture_output=True, text=True
        )
        assert (done.returncode, "smooth (method.py)" in done.stdout) == (status, bool(status)), done
print("The wheel works with its declared dependencies alone")
