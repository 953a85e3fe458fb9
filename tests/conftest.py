import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process."""
    from umaxent_bench.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["umaxent-bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """Skip the drawing, which is most of a tiny run's time."""
    monkeypatch.setattr("umaxent_bench.workflow.report_files", lambda results: {})


@pytest.fixture(params=["blocks", "logs"])
def e_step(request, monkeypatch):
    """Run a test once on each E-step kernel, with no falling back from one to the other."""
    from umaxent_bench.solvers.smoothing import Smoother

    blocks, run_blocks = request.param == "blocks", Smoother._run_blocks

    def strictly(self, plan):
        value = run_blocks(self, plan)
        assert value == value, "the block kernel gave up"
        return value

    monkeypatch.setattr(Smoother, "_suits_blocks", lambda self: blocks)
    monkeypatch.setattr(Smoother, "_run_blocks", strictly)
