import subprocess
import sys
from os import environ

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_kernels_stay_in_bounds_when_numpy_checks_every_index():
    """With compiling off, the kernels run as Python, where a bad index raises."""
    tests = [
        "tests/agents/test_e_step.py",
        "tests/agents/test_derivatives.py",
        "tests/agents/test_gradients.py::test_a_grid_wider_than_a_register_whose_tracks_need_rescaling",
        "tests/agents/test_fused.py::test_it_is_the_general_likelihood[False-True]",
        "tests/core/test_any_input.py",
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-W", "ignore::RuntimeWarning", *tests]
    command += ["-k", "not (test_counts_and_likelihood and (-1] or -2] or -3]))"]  # One seed will do.
    done = subprocess.run(
        command, cwd=ROOT, env=environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]
