"""The product as a new user meets it: from a wheel, outside the checkout, by the docs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import umaxent_bench as ub
from tests.support import ROOT, python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        home / "site-packages",
    ]
    subprocess.run([*install, *home.glob("*.whl")], check=True, capture_output=True)
    shutil.copytree(ROOT / "examples", home / "examples")
    for compiled in ROOT.glob("umaxent_bench/**/*.kernel"):  # Only to save time.
        copy = home / "site-packages" / compiled.relative_to(ROOT)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(compiled, copy)
    commands = [str(home / "site-packages/bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = os.environ | {"PYTHONPATH": str(home / "site-packages"), "PATH": os.pathsep.join(commands)}

    def run(script, program="bash"):
        flags = ["-e"] if program == "bash" else []
        done = subprocess.run(
            [program, *flags, "-c", script], cwd=home, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("import umaxent_bench as ub; print(ub.__file__)", sys.executable).startswith(str(home))
    return run


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def words(text):
    """Round the numbers, whose last digits depend on the processor."""
    return re.sub(r"-?\d+\.\d+", lambda found: f"{float(found[0]):.3g}", text).split()


@pytest.mark.parametrize("page", ["tutorial", "learning", "using", "episodes", "terms", "behaviour"])
def test_a_page_runs_as_one_script_and_prints_what_it_shows(shell, page):
    code, shown = (
        "\n".join(text for kind, text in blocks(f"docs/{page}.md") if kind == wanted)
        for wanted in ("python", "text")
    )
    assert " ".join(words(shown)) in " ".join(words(shell(code, sys.executable)))
    assert shown
    assert page != "tutorial" or len(list(filter(None, code.splitlines()))) < 30


def test_the_routes_page_runs(shell):
    code = "\n".join(text for kind, text in blocks("docs/routes.md") if kind == "python")
    assert "converged" in shell(code, sys.executable)
    (command,) = (text for kind, text in blocks("docs/routes.md") if kind == "sh")
    assert shell(f"{command}head -1 flows.csv").endswith("link,flow\n")


def test_a_world_a_metric_and_a_method_from_the_docs_appear_beside_every_baseline(shell):
    code, suite, alone = (text for kind, text in blocks("docs/entering.md") if kind in ("python", "toml"))
    files = f"cat > mine.py <<'END'\n{code}END\ncat > mine.toml <<'END'\n{suite}END\n"
    page = shell(files + "umaxent-bench run mine.toml --trials 1 --jobs 1 && cat runs/mine/report.html")
    assert [name for name in [*ub.baselines, "Timid (prior_std=0.3)"] if f"<td>{name}" not in page] == []
    assert "correlation (higher is better)" in page
    assert ">Corridor<" in page
    assert "converged" in shell(code + alone, sys.executable)


def test_the_command_lines_page_runs_and_prints_what_it_shows(shell):
    printed, compared = "", 0
    for language, text in blocks("docs/command-line.md"):
        if language == "text":
            assert " ".join(words(text)) in " ".join(words(printed))
            compared += 1
        elif language in ("sh", "python"):
            printed = shell(text, "bash" if language == "sh" else sys.executable)
    assert compared >= 3


def test_the_readmes_python_runs(shell):
    (code,) = (text for language, text in blocks("README.md") if language == "python")
    assert "converged" in shell(code, sys.executable)


def test_a_built_in_suite_runs(shell):
    assert [line.split()[0] for line in shell("umaxent-bench list").splitlines()] == sorted(
        path.stem for path in ROOT.glob("suites/*.toml")
    )
    output = shell("umaxent-bench run ile --trials 1 && ls runs/ile")
    assert "260 fits (260 computed now): 0 did not converge, 0 failed" in output
    assert {"figure3_scenario.png", "figure4_channel.pdf", "figure5_ile.png", "report.html"} <= set(
        output.split()
    )


def test_the_example_method_appears_beside_the_baselines(shell):
    page = shell("umaxent-bench run examples/plugin/valley.toml --trials 2 && cat runs/valley/report.html")
    assert "<td>Cautious</td>" in page
    assert "<td>uMaxCausalEntIRL</td>" in page


def test_help_imports_nothing_heavy():
    code = (
        "import sys, umaxent_bench.cli.main; print({'numpy', 'numba', 'pandas', 'matplotlib'} & "
        "set(sys.modules))"
    )
    assert python(code) == "set()"
