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
    monkeypatch.setattr("umaxent_bench.bench.workflow.report_files", lambda results: {})


@pytest.fixture(
    params=[
        "bands",
        "single bands",
        "wide blocks",
        "narrow blocks",
        "single tracks",
        "whole beam",
        "pruned beam",
    ]
)
def e_step(request, monkeypatch):
    """Run a test once on each E-step kernel, with no falling back from one to another."""
    from umaxent_bench.agents.inference import beam, scaled, shortlists, smoothing
    from umaxent_bench.kernels.extensions.lanes import WIDTH

    widths = {"bands": 8, "single bands": 1, "wide blocks": WIDTH, "narrow blocks": 8, "single tracks": 1}
    width, run = widths.get(request.param), scaled.ScaledPass.smooth

    def shape(mdp, tracks, shortest):
        return scaled.Shape(width, 0.0, banded="bands" in request.param and tracks.actions is None)

    def strictly(*arguments, **options):
        value, left = run(*arguments, **options)
        assert left is None, "the block kernel gave up"
        return value, left

    if request.param == "pruned beam":  # So narrow that most tracks are widened, some more than once.
        monkeypatch.setattr(beam, "_FEW_STATES", 0)
        monkeypatch.setattr(beam, "_DEPTH", 0.5)
        monkeypatch.setattr(beam, "_TOLERANCE", 1e-15)
        for name, value in {"_FEWEST_STATES": 0, "_FEWEST_CELLS": 1, "_MOST_LISTED": (1, 1)}.items():
            monkeypatch.setattr(shortlists, name, value)

    monkeypatch.setattr(smoothing.Smoother, "_suits_scaling", lambda *_: width is not None)
    monkeypatch.setattr(smoothing, "best_shape", shape)
    monkeypatch.setattr(smoothing, "_BRIEF_IN_A_BEAM", 0)
    monkeypatch.setattr(scaled.ScaledPass, "smooth", strictly)
