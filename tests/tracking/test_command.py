"""The command on other people's repositories, with real processes and a clock that the code moves."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.support import COMMAND
from tests.tracking.toy import BENCHMARK, LAYOUTS, Toy, method
from umaxent_bench.tracking import history
from umaxent_bench.tracking.evidence import Comparison
from umaxent_bench.tracking.timing import profile_both
from umaxent_bench.tracking.trees import opened_project

pytestmark = pytest.mark.slow


@pytest.fixture
def toy(tmp_path, monkeypatch):
    made = Toy(tmp_path / "their project")
    monkeypatch.chdir(made.root)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Ours are slow to import.
    return made


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("installed", ["editable", "copied"])
def test_a_slowed_function_is_named_whatever_is_installed(cli, toy, layout, installed, tmp_path, monkeypatch):
    toy.start(LAYOUTS[layout])
    toy.write({LAYOUTS[layout]: method(smooth=0.03)})
    (tmp_path / "method.py").write_text(method())
    monkeypatch.setenv(
        "PYTHONPATH", str(tmp_path if installed == "copied" else toy.root / ("src" * (layout == "src")))
    )
    before = toy.state()
    done = cli("track", "check", "--base=HEAD", "tests", f"--report={tmp_path}")
    assert (done.status, done.out.splitlines()[-1]) == (1, "Speed regression: tests/test_fit.py::test_fit")
    assert "uncommitted changes, which are timed" in done.err
    (found,) = json.loads((tmp_path / "gate.json").read_text())["benchmarks"].values()
    assert (found["ratio"], found["iterations"]) == (pytest.approx(1.25), {"base": 7, "new": 7})
    ((function, seconds),) = found["functions"].items()
    assert (function.split()[0], seconds) == ("smooth", pytest.approx([0.02, 0.03]))
    assert function in done.out
    assert toy.state() == before


def test_the_threshold_and_a_projects_own_pytest_settings(cli, toy, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    toy.start()
    settings = "[pytest]\naddopts = --strict-markers -n 2 --benchmark-skip --benchmark-sort name\n"
    marked = "import pytest\n" + BENCHMARK.format(module="method").replace(
        "def ", "@pytest.mark.benchmark(group='a')\ndef "
    )
    toy.write({"method.py": method(smooth=0.022), "pytest.ini": settings, "tests/test_fit.py": marked})
    assert cli("track", "check").status == 0
    assert cli("track", "check", "--threshold=0.03").status == 1


def test_fixtures_setups_data_and_losses(cli, toy, tmp_path):
    toy.start()
    benchmarks = """
import pathlib, time, pytest, method

@pytest.fixture(scope="module")
def size():
    yield int(pathlib.Path("data/size.txt").read_text())

def test_setup(benchmark, size):
    def setup():
        time.now += 100
        return ([0] * size,), {}
    assert benchmark.pedantic(lambda items: method.plan() or items.pop(), setup=setup, rounds=3) == 0
    assert benchmark.stats["mean"] == pytest.approx(0.02) == benchmark.stats.stats.min

def test_once(benchmark, size):
    items = [0] * size
    benchmark.pedantic(lambda: method.plan() or items.pop(), rounds=1)

def test_new(benchmark):
    benchmark(method.added)

def test_skipped(benchmark):
    pytest.skip()

def test_losses(benchmark):
    benchmark.extra_info["losses"] = {"regret": [trial * method.fit() for trial in range(1, 6)]}

def test_no_benchmark():
    raise SystemExit
"""
    toy.write({".gitignore": "data", "data/size.txt": "1", "tests/test_more.py": benchmarks})
    toy.write({"method.py": method(answer=50) + "added = plan\n"})
    done = cli("track", "check", "tests/test_more.py", f"--report={tmp_path}")
    found = json.loads((tmp_path / "gate.json").read_text())["benchmarks"]
    assert {name.partition("::test_")[2]: one["verdict"] for name, one in found.items()} == {
        "setup": "same",
        "once": "same",
        "new": "new",
        "skipped": "skipped",
        "losses": "less accurate",
    }
    assert (done.status, found["tests/test_more.py::test_setup"]["base_seconds"]) == (1, pytest.approx(0.02))


@pytest.mark.parametrize(
    ("committed", "working", "arguments", "status", "message"),
    [
        ({}, {"tests/test_fit.py": "def test(): pass"}, [], 2, "there are no benchmarks in tests"),
        (
            {"method.py": "def"},
            {"method.py": method()},
            [],
            2,
            "cannot import or run any of the benchmarks: SyntaxError",
        ),
        (
            {},
            {"method.py": "import absent"},
            [],
            2,
            "In tests/test_fit.py: ModuleNotFoundError: No module named 'absent'",
        ),
        ({}, {"tests/conftest.py": "import absent"}, [], 2, "In conftest.py: ModuleNotFoundError"),
        ({}, {"method.py": method(answer=1)}, [], 3, "Failing benchmark: tests/test_fit.py::test_fit"),
        ({}, {"method.py": method(answer="__import__('os')._exit(1)")}, [], 3, "the process died"),
        (
            {},
            {"new.py": method(), "tests/test_fit.py": BENCHMARK.format(module="new")},
            [],
            2,
            "No module named 'new'",
        ),
        ({}, {}, ["--base=nope"], 2, "--base is 'nope', which is not a commit"),
        ({}, {}, ["--only=ft"], 2, "'ft', which is in none of these names: tests/test_fit.py::test_fit"),
        ({}, {}, ["--threshold=5"], 2, "for 5%, give 0.05"),
        ({}, {}, ["absent.py"], 2, "absent.py is not a file or a folder"),
    ],
)
def test_what_cannot_be_checked_is_explained(
    cli, toy, committed, working, arguments, status, message, monkeypatch
):
    toy.start()
    toy.commit(committed)
    toy.write(working)
    monkeypatch.setenv("PYTHONPATH", str(toy.root))
    done = cli("track", "check", "tests", *arguments)
    assert (done.status, message in done.out + done.err) == (status, True), done


def test_outside_a_repository(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is not in a git repository" in cli("track", "check").err


def test_six_commits_are_bisected_and_recorded_from_a_subfolder(cli, toy, monkeypatch):
    commits = [toy.start("src/method/__init__.py")]
    for number in range(1, 6):
        source = method(plan=0.03 if number >= 3 else 0.02) + f"# {number}"
        commits.append(toy.commit({"src/method/__init__.py": source}, f"Number {number}"))
    toy.git("config", "log.showSignature", "true")
    monkeypatch.chdir(toy.root / "tests")
    before = toy.state()
    done = cli("track", "bisect", "--good=HEAD~5", "test_fit.py")
    *_, function, last = done.out.splitlines()
    assert (done.status, last, function.split()[0]) == (
        0,
        f"The step is at {commits[3][:7]} Number 3",
        "plan",
    )
    assert toy.state() == before
    assert cli("track", "record", "--range=HEAD~5..HEAD", "--steps=2", ".").status == 0
    assert [record.commit.id for record in history.records(toy.root / "results/history")] == commits[::5]
    assert "worse  tests/test_fit.py::test_fit: 1.25 times the time" in cli("track", "history").out


def test_a_kernel_is_profiled_under_its_own_name(toy):
    kernel = """
import numba
@numba.njit(cache=True)
def backup():
    x = 0.0
    for _ in range(10**6):
        x = x / 2 + 0.5
    return round(x)
"""
    toy.commit(
        {
            "method.py": kernel + "def fit():\n    return 42\n",
            "test_fit.py": BENCHMARK.format(module="method"),
        }
    )
    toy.write({"method.py": kernel + "def fit():\n    return 41 + backup()\n"})
    found = Comparison([2.0, 2.0], call_seconds=1e-3)
    with opened_project(toy.root) as project:
        trees = project.at(project.repository.commit("HEAD")), project.working_tree()
        profile_both(*trees, {"test_fit.py::test_fit": found})
    assert found.functions["backup (method.py)"][0] == 0


def test_an_interrupt_leaves_no_trace_and_no_process(toy, tmp_path):
    toy.start()
    waiting = f"""
import os, pathlib, time
def fit():
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
    time.sleep(600)
"""
    toy.write({"method.py": waiting})
    before = toy.state()
    with subprocess.Popen(
        [*COMMAND, "track", "check"], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as command:
        while command.poll() is None and not ((tmp_path / "pid").exists() and (tmp_path / "pid").read_text()):
            time.sleep(0.05)
        command.send_signal(signal.SIGINT)
    assert (command.returncode, toy.state()) == (130, before)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
