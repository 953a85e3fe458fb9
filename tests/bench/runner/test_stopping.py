"""Time limits, Ctrl-C, and plug-ins that disturb the process."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import wait

import numpy as np
import pytest

import umaxent_bench as ub
from tests.support import plug_in, suite_file, trials_of
from umaxent_bench.bench.runner import dispatch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]

AT_ONE_SIZE = """
import os, re, time

def method(problem):
    if problem.counts.sum() == 64:
{}
    return [0] * problem.features.shape[1]
"""


@pytest.mark.parametrize(
    ("fault", "jobs", "message"),
    [
        ("        time.sleep(600)", 1, "timed out: the fit passed its time limit of 0.3 s"),
        (
            "        while True:\n            try: time.sleep(1)\n            except Exception: pass",
            1,
            "timed out",
        ),
        ("        sum(range(10**15))", 2, "timed out"),  # This never lets go of the interpreter.
        ("        os._exit(1)", 2, "the worker died"),
        ("        raise ValueError('bad \\udc80 name')", 1, "ValueError: bad \\udc80 name"),
        ("        raise GeneratorExit", 1, "GeneratorExit"),
    ],
)
def test_only_the_fit_at_fault_fails(cli, tmp_path, fault, jobs, message):
    suite = suite_file(tmp_path, methods=plug_in(tmp_path, AT_ONE_SIZE.format(fault)), trials=1)
    assert cli("run", suite, "--out", tmp_path / "out", "--jobs", jobs, "--time-limit", 0.3).status == 3
    errors = trials_of(tmp_path / "out")["error"]
    assert (errors.isna().tolist(), errors[1].startswith(message)) == ([True, False], True)


def test_the_limit_holds_where_there_are_no_signals(tmp_path):
    def endless(problem):
        while True:
            time.sleep(0.01)

    def run():
        with pytest.warns(UserWarning, match="2 fits failed"):
            ub.run_suite(
                suite_file(tmp_path, methods="", trials=1),
                out=tmp_path / "out",
                jobs=1,
                methods={"endless": endless},
                time_limit=0.1,
            )

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(120)
    assert trials_of(tmp_path / "out")["error"].str.startswith("timed out").tolist() == [True, True]


def test_a_plug_in_that_changes_directory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    source = AT_ONE_SIZE.format("        os.chdir('/')") + "os.chdir('elsewhere')\n"
    assert (
        cli(
            "run", suite_file(tmp_path, methods=plug_in(tmp_path, source)).name, "--out", "out", "--jobs", 1
        ).status
        == 0
    )
    assert (len(trials_of(tmp_path / "out")), os.getcwd()) == (6, str(tmp_path))


@pytest.fixture
def ctrl_c_works():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("becomes", [SystemError, None])
def test_a_swallowed_ctrl_c_still_stops_the_run(tmp_path, ctrl_c_works, becomes):
    calls = []

    def method(problem):
        calls.append(1)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if becomes:
                raise becomes from None
        return np.zeros(problem.features.shape[1])

    with pytest.raises(KeyboardInterrupt):
        ub.run_suite(suite_file(tmp_path, methods=""), out=tmp_path / "out", jobs=1, methods={"mine": method})
    assert (calls, (tmp_path / "out/trials.csv").exists()) == ([1], False)


@pytest.mark.parametrize("estimator", ["likelihood", "em"])
def test_a_long_maxent_fit_never_goes_deaf_for_a_whole_iteration(estimator, monkeypatch):
    """Ctrl-C is heard between compiled calls, so each must be one evaluation."""
    from umaxent_bench.maxent.kernels import objective as maxent

    rng, evaluations, evaluate = np.random.default_rng(0), [], maxent.Program.evaluate
    data = rng.random((2000, 40)), rng.integers(1, 50, 50), rng.dirichlet(np.full(50, 0.1), 2000)
    expected = ub.fit_maxent(*data, prior_std=0.1, estimator=estimator, tol=1e-5)
    monkeypatch.setattr(maxent.Program, "evaluate", lambda *given: evaluations.append(1) or evaluate(*given))
    assert (
        ub.fit_maxent(*data, prior_std=0.1, estimator=estimator, tol=1e-5).iterations == expected.iterations
    )
    assert len(evaluations) >= expected.iterations * (2 if estimator == "em" else 1)


@pytest.mark.parametrize("fault", ["no workers", "goes away"])
def test_a_scheduler_that_is_no_use(cli, tmp_path, monkeypatch, fault):
    from distributed import Client

    suite, out = suite_file(tmp_path, methods="[[methods]]\nname = 'uMaxEnt'\n"), tmp_path / "out"
    cli("run", suite, "--out", out, "--jobs", 1, "--trials", 1)
    monkeypatch.setattr(
        "umaxent_bench.bench.runner.pools._WAIT_FOR_WORKERS", 1 if fault == "no workers" else 200
    )
    local = "--host=127.0.0.1", "--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    command = [sys.executable, "-m", "dask", "scheduler", *local, f"--scheduler-file={tmp_path / 'at'}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as scheduler:
        try:
            with Client(scheduler_file=tmp_path / "at", timeout=120) as client:
                address = client.scheduler.address
            if fault == "goes away":
                monkeypatch.setattr(
                    dispatch, "wait", lambda *given, **options: scheduler.kill() or wait(*given, **options)
                )
            done = cli("run", suite, "--out", out, "--scheduler", address)
        finally:
            scheduler.kill()
    assert (done.status, ("has no workers." if fault == "no workers" else "has gone away.") in done.err) == (
        2,
        True,
    ), done.err
    assert "(4 computed now)" in cli("run", suite, "--out", out, "--jobs", 1).out
