"""What is computed again, and what is not."""

import importlib
import os
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import umaxent_bench as ub
from tests.support import COMMAND, ROOT, plug_in, python, suite_file, trials_of
from umaxent_bench.bench.experiments.contract import digest
from umaxent_bench.bench.runner.provenance import PACKAGE_FINGERPRINT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]

CONSTANT = "def method(problem, scale=1):\n    return [scale * {}] * problem.features.shape[1]\n"


@pytest.fixture
def run(cli, tmp_path):
    def computed(suite, *more):
        done = cli("run", suite, "--out", tmp_path / "out", "--jobs", 1, *more)
        assert done.status == 0, done.err
        return int(done.out.partition(" computed now")[0].rpartition("(")[2])

    return computed


def noisy_guess(problem, scale=1.0):
    return scale * problem.rng.normal(size=problem.features.shape[1])


def test_rows_do_not_depend_on_workers_or_on_order(tmp_path):
    def rows(number, names, sizes, jobs):
        methods = "".join(f"[[methods]]\nname = '{name}'\n" for name in names)
        guesses = {"guess": lambda problem: problem.rng.normal(size=11)}
        suite = suite_file(tmp_path, "ile", methods, sizes=sizes)
        table = ub.run_suite(suite, out=tmp_path / str(number), jobs=jobs, methods=guesses)
        return (
            table[table["n"] == 64]
            .drop(columns="seconds")
            .set_index(["noise", "trial", "method"])
            .sort_index()
        )

    names = ["TRUE", "cHiddenDataEM", "uMaxCausalEntIRL", "uMaxCausalEntIRL-MLE"]
    alone = rows(0, names, [64], 1)
    assert_frame_equal(alone, rows(1, names[::-1], [4, 64, 100], 2), check_exact=True)
    assert (alone.groupby(["noise", "trial"])["digest"].nunique() == 1).all()


def test_only_what_is_new_is_computed(run, tmp_path):
    one = "[[methods]]\nname = 'uMaxEnt'\n"
    assert run(suite_file(tmp_path, methods=one)) == 6
    assert run(suite_file(tmp_path, methods=one)) == 0
    assert run(suite_file(tmp_path, methods=one), "--trials", 5) == 4
    assert run(suite_file(tmp_path, methods=one, sizes=[4, 9, 64])) == 3
    assert run(suite_file(tmp_path, methods=plug_in(tmp_path, CONSTANT.format(1)) + one)) == 6
    assert run(suite_file(tmp_path, methods=one), "--seed", 1) == 6
    assert run(suite_file(tmp_path, methods=one, prior_std=1.0)) == 6
    assert run(suite_file(tmp_path, methods=one + "options = { tol = 1e-3 }")) == 6


@pytest.mark.parametrize("call", ["mine.py:method", "mine:method"])
@pytest.mark.parametrize("edited", ["mine.py", "tools/inner.py", "number.txt"])
def test_editing_a_plug_in_or_what_it_uses_gives_fresh_rows(run, tmp_path, call, edited):
    source = """
from pathlib import Path

def method(problem):
    from tools import outer
    scale = 1 * outer.VALUE * int(Path(__file__).with_name("number.txt").read_text())
    return [scale] * problem.features.shape[1]
"""
    suite = suite_file(
        tmp_path, methods=plug_in(tmp_path, source, call=call, extra="depends = ['number.txt']")
    )
    (tmp_path / "tools").mkdir()
    for name, text in {
        "tools/outer.py": "from .inner import VALUE",
        "tools/inner.py": "VALUE = 1",
        "number.txt": "1",
    }.items():
        (tmp_path / name).write_text(text)
    assert (run(suite), run(suite)) == (6, 0)
    before, path = trials_of(tmp_path / "out"), tmp_path / edited
    stamp = path.stat()
    path.write_text(path.read_text().replace("1", "2", 1))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))  # Same size and time: this fools a .pyc.
    assert run(suite) == 6
    assert (trials_of(tmp_path / "out")["kld"] != before["kld"]).all()


def test_a_callable_is_keyed_by_its_code_and_its_values(tmp_path):
    suite = suite_file(tmp_path, methods="")

    def rows(method):
        return ub.run_suite(suite, out=tmp_path / "out", jobs=1, methods={"mine": method})

    def closure(scale):
        return lambda problem: noisy_guess(problem, scale)

    first = rows(partial(noisy_guess, scale=1.0))
    assert_frame_equal(first, rows(partial(noisy_guess, scale=1.0)), check_exact=True)  # Even `seconds`.
    scores = [
        rows(method)["kld"].sum() for method in (partial(noisy_guess, scale=2.0), closure(3.0), closure(4.0))
    ]
    assert np.all(np.diff([first["kld"].sum(), *scores]) > 0)


def test_editing_the_package_gives_fresh_rows(tmp_path):
    shutil.copytree(ROOT / "umaxent_bench", tmp_path / "umaxent_bench")
    suite = suite_file(tmp_path, methods=plug_in(tmp_path, CONSTANT.format(1)))

    def scores():
        subprocess.run(
            [*COMMAND, "run", suite, "--out", "out", "--jobs", "1"],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
        return trials_of(tmp_path / "out")["kld"].astype(float)

    before, source = scores(), tmp_path / "umaxent_bench/bench/experiments/paper/programs.py"
    source.write_text(source.read_text().replace('{"kld": max(', '{"kld": 2 * max('))
    assert scores().equals(2 * before)


NOTEBOOKS = {
    "a module": "import helper\ndef method(problem): return [helper.value()] * problem.features.shape[1]",
    "a function": (
        "from helper import value\ndef method(problem): return [value()] * problem.features.shape[1]"
    ),
    "a late import": (
        "def method(problem):\n    from helper import value\n    return [value()] * problem.features.shape[1]"
    ),
    "a computed import": "from importlib import import_module\n"
    "def method(problem): return [import_module('hel' + 'per').value()] * problem.features.shape[1]",
    "a class and a cache": """
import functools, helper
@functools.cache
def cached(): return helper.value()
class Method:
    def __call__(self, problem): return [cached()] * problem.features.shape[1]
method = Method()""",
}


@pytest.mark.parametrize("uses", NOTEBOOKS)
def test_a_notebooks_method_follows_the_modules_that_it_reaches(tmp_path, monkeypatch, uses):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "helper.py").write_text("def value():\n    import deeper\n    return deeper.VALUE")

    def rows(value, reload=True):
        (tmp_path / "deeper.py").write_text(f"VALUE = {value}")
        for name in ("helper", "deeper") if reload else ():
            sys.modules.pop(name, None)
        cell = {"__name__": "__main__"}
        exec(NOTEBOOKS[uses], cell)
        suite = suite_file(tmp_path, methods="")
        return ub.run_suite(suite, out=tmp_path / "out", jobs=1, methods={"mine": cell["method"]})

    first = rows(1)
    assert first["seconds"].equals(rows(1)["seconds"]) == (uses != "a computed import")
    importlib.import_module("deeper")
    assert rows(9, reload=False)["kld"].equals(first["kld"])  # The old code is still in memory.
    assert (rows(9)["kld"] > first["kld"]).all()


def test_windows_line_ends_are_the_same_plug_in(run, tmp_path):
    suite = suite_file(tmp_path, methods=plug_in(tmp_path, CONSTANT.format(1)))
    assert run(suite) == 6
    (tmp_path / "mine.py").write_text(CONSTANT.format(1), newline="\r\n")
    assert run(suite) == 0


def test_only_code_that_can_change_a_row_is_in_the_fingerprint(tmp_path):
    package = shutil.copytree(
        ROOT / "umaxent_bench", tmp_path / "umaxent_bench", ignore=shutil.ignore_patterns("*.kernel")
    )

    def edited(name, old, new):
        text = (package / name).read_text(encoding="utf-8")
        assert old in text
        (package / name).write_text(text.replace(old, new), encoding="utf-8")
        return python(
            "from umaxent_bench.bench.runner.provenance import *; print(PACKAGE_FINGERPRINT)", tmp_path
        )

    assert edited("bench/reporting/styles.py", "#0072B2", "#000000") == PACKAGE_FINGERPRINT
    assert edited("bench/experiments/paper/kld.py", "floor under the mean", "floor") == PACKAGE_FINGERPRINT
    assert (
        edited("bench/experiments/paper/kld.py", "tol: float = 1e-6", "tol: float = 1e-5")
        != PACKAGE_FINGERPRINT
    )


def test_different_data_have_different_digests():
    assert len({digest([0.25, 1]), digest([0.75, 1]), digest([0, 1]), digest([np.nan, 1])}) == 4
    assert digest([0.0, 1.0]) == digest(np.array([0, 1], np.int8))
