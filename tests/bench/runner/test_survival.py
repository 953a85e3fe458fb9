"""Failures, interruptions, and sharing a folder."""

import errno
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import umaxent_bench as ub
from tests.support import COMMAND, plug_in, suite_file, trials_of
from umaxent_bench.bench.runner.folder import locked_folder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]

BASELINE = "[[methods]]\nname = 'uMaxEnt'\n"
# Logs each call's process, so that a test can act once a run is under way.
SLOW = """
import os, time
from helper import guess

def method(problem):
    if log := os.environ.get("CALL_LOG"):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        time.sleep(0.04)
    return guess(problem)
"""


@pytest.fixture
def slow_suite(tmp_path):
    """A suite, and the table of an unbroken run."""
    (tmp_path / "helper.py").write_text(
        "def guess(problem): return problem.rng.normal(size=problem.features.shape[1])"
    )
    suite = suite_file(tmp_path, methods=plug_in(tmp_path, SLOW) + BASELINE, trials=100)
    ub.run_suite(suite, out=tmp_path / "unbroken", jobs=1)
    return suite, trials_of(tmp_path / "unbroken")


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def calls(log, least=0):
    logged = log.read_text().split() if log.exists() else []
    return logged if len(logged) >= least else []


def started(stack, *command, **options):
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
        **options,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_carries_on(cli, tmp_path, slow_suite, stop):
    (suite, unbroken), log = slow_suite, tmp_path / "log"
    arguments = "run", suite, "--out", tmp_path / "out"
    with ExitStack() as stack:
        process = started(stack, *COMMAND, *arguments, "--jobs", "2", env=os.environ | {"CALL_LOG": str(log)})
        wait_for(lambda: calls(log, 80))
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        output = process.communicate(timeout=60)[0]  # This ends only when the workers have gone too.
    assert process.returncode == (130 if stop == signal.SIGINT else -9)
    assert "Traceback" not in output
    done = cli(*arguments, "--jobs", 1)
    assert 0 < int(done.out.partition(" computed now")[0].rpartition("(")[2]) < 400
    assert_frame_equal(trials_of(tmp_path / "out"), unbroken)


def test_a_full_disk_loses_nothing(cli, tmp_path, slow_suite, monkeypatch):
    (suite, unbroken), connect = slow_suite, sqlite3.connect
    arguments = "run", suite, "--out", tmp_path / "out", "--jobs", 1

    def cramped(path):
        connection = connect(path)
        connection.execute("PRAGMA max_page_count = 8")
        return connection

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for target, fault, message in [
        ("sqlite3.connect", cramped, "disk is full"),
        ("os.fsync", full, "No space left"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(target, fault)
            done = cli(*arguments)
        assert (done.status, message in done.err) == (2, True)
    assert "(0 computed now)" in cli(*arguments).out
    assert_frame_equal(trials_of(tmp_path / "out"), unbroken)


@pytest.mark.parametrize(
    ("fault", "message", "jobs"),
    [
        ("raise KeyError('oops')", "KeyError: 'oops'", 1),
        ("raise SystemExit(4)", "SystemExit: 4", 1),
        ("return [float('nan')] * size", "weights[0] is nan", 1),
        ("return [0] * (size + 1)", "weights has", 1),
        ("return None", "returned None", 1),
        ("problem.counts[0] = 0", "read-only", 1),
        ("os._exit(1)", "the worker died", 2),
    ],
)
def test_a_failure_leaves_a_row_and_is_tried_again(cli, tmp_path, fault, message, jobs):
    source = f"""
import os

def method(problem):
    size = problem.features.shape[1]
    if os.path.exists(os.path.join(os.path.dirname(__file__), "broken")):
        {fault}
    return [0] * size
"""
    suite, out = (
        suite_file(tmp_path, methods=plug_in(tmp_path, source) + BASELINE, trials=2),
        tmp_path / "out",
    )
    (tmp_path / "broken").touch()
    done, trials = cli("run", suite, "--out", out, "--jobs", jobs), trials_of(out)
    assert (done.status, message in done.err) == (3, True)
    assert trials["error"].str.contains(message, regex=False, na=False).equals(trials["method"] == "mine")
    assert pd.read_csv(out / "summary.csv").groupby("method")["failed"].max().to_dict() == {
        "mine": 2,
        "uMaxEnt": 0,
    }
    (tmp_path / "broken").unlink()
    done = cli("run", suite, "--out", out, "--jobs", 1)
    assert (done.status, "(4 computed now)" in done.out) == (0, True)


def test_a_second_run_in_a_busy_folder_is_refused(cli, tmp_path):
    with locked_folder(tmp_path / "out"):
        done = cli("run", suite_file(tmp_path), "--out", tmp_path / "out")
    assert (done.status, "another run is using" in done.err) == (2, True)


def test_only_a_runs_own_files_are_replaced_or_removed(cli, tmp_path):
    (tmp_path / "notes.png").write_text("mine")
    with locked_folder(tmp_path) as folder:
        folder.write({"old.png": b""})
        folder.write({"new.png": b""})
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["new.png", "notes.png"]
    (tmp_path / "summary.csv").write_text("mine")
    done = cli("run", suite_file(tmp_path), "--out", tmp_path)
    assert (done.status, "summary.csv was not written by a run" in done.err) == (2, True)
    assert (tmp_path / "summary.csv").read_text() == (tmp_path / "notes.png").read_text() == "mine"


def test_dask_with_a_killed_worker_and_a_plug_in_that_workers_lack(tmp_path, slow_suite):
    from distributed import LocalCluster

    (suite, unbroken), log = slow_suite, tmp_path / "log"
    with ExitStack() as stack:
        cluster = LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory=tmp_path / "dask"
        )
        address = stack.enter_context(cluster).scheduler_address
        process = started(stack, *COMMAND, "run", suite, "--out", tmp_path / "out", "--scheduler", address)
        wait_for(lambda: cluster.scheduler.tasks)
        for name in ("mine.py", "helper.py"):  # The run has read them; no worker has started.
            (tmp_path / name).unlink()
        for _ in range(2):
            worker = (
                "-m",
                "dask",
                "worker",
                address,
                "--no-nanny",
                "--no-dashboard",
                "--nthreads=1",
                "--host=127.0.0.1",
            )
            started(
                stack, COMMAND[0], *worker, cwd=tmp_path / "unbroken", env=os.environ | {"CALL_LOG": str(log)}
            )
        os.kill(int(wait_for(lambda: calls(log, 60))[-1]), signal.SIGKILL)
        output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    assert len(set(calls(log))) == 2
    assert_frame_equal(trials_of(tmp_path / "out"), unbroken)


def test_a_file_is_flushed_before_it_is_synced(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr("os.fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    with locked_folder(tmp_path) as folder:
        folder.write({"a.csv": b"1234567"})
    assert 7 in sizes
    assert 0 not in sizes
