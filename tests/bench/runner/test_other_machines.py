"""Machines that lack locks or signals, and processes that end untidily."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import umaxent_bench as ub
from tests.support import COMMAND, plug_in, python, suite_file

pytestmark = pytest.mark.slow


def test_a_fit_in_a_thread_that_outlives_the_main_one():
    code = """
import threading, time
import numpy as np
import umaxent_bench as ub
area = ub.grid(np.ones((20, 20), bool), slip=0.1)
mdp, blur = area.mdp(area.places / 20, horizon=40), area.blur(3)
tracks, fit_irl = ub.simulate(mdp, [1, 0], 256, blur, seed=0).observations, ub.fit_irl
threading.Thread(target=lambda: (time.sleep(0.3), print(fit_irl(mdp, tracks, blur,
prior_std=2).converged))).start()
"""
    assert python(code) == "True"


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
@pytest.mark.parametrize("cause", [errno.ENOLCK, errno.ENOSYS])
@pytest.mark.filterwarnings("ignore:.*[fF]lock")
def test_a_file_system_with_no_locks(cause, tmp_path, monkeypatch, no_figures):
    def flock(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr("fcntl.flock", flock)
    assert ub.run_suite(suite_file(tmp_path, trials=1), out=tmp_path / "out", jobs=1)["converged"].all()


def test_a_method_has_one_blas_thread_in_this_process_too(tmp_path, no_figures):
    def count_threads(problem):
        most = max(library["num_threads"] for library in threadpool_info())
        return ub.Estimate(weights=[0] * problem.features.shape[1], iterations=most)

    with threadpool_limits(2):
        rows = ub.run_suite(
            suite_file(tmp_path, methods="", trials=1),
            out=tmp_path / "out",
            methods={"m": count_threads},
            jobs=1,
        )
    assert rows["iterations"].tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs the kernel's help")
def test_workers_stuck_in_c_end_with_a_killed_run(tmp_path):
    source = (
        f"def method(problem):\n    open({str(tmp_path / 'stuck')!r}, 'w').close()\n    sum(range(10**15))\n"
    )
    suite = suite_file(tmp_path, methods=plug_in(tmp_path, source))
    with subprocess.Popen(
        [*COMMAND, "run", suite, "--out", tmp_path / "out", "--jobs", "2"], stderr=subprocess.DEVNULL
    ) as run:
        while not (tmp_path / "stuck").exists() and run.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGKILL)

    def alive():
        found = []
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [child] if child.status() != psutil.STATUS_ZOMBIE else []
        return found

    deadline = time.monotonic() + 30
    while alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    survivors = alive()
    for child in survivors:
        child.kill()
    assert (len(children) >= 2, survivors) == (True, [])
