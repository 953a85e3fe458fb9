"""Each public name has an example, which runs and prints what it shows."""

import doctest

import numpy as np
import pytest

import umaxent_bench as ub
from umaxent_bench.agents.inference.beliefs import Inference

PUBLIC = {name: getattr(ub, name) for name in ub.__all__} | {"Inference": Inference}


def run_examples(name, text, **names):
    examples = doctest.DocTestParser().get_doctest(text, {"ub": ub, "np": np, **names}, name, None, 0)
    assert examples.examples
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_an_example(name, tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    run_examples(name, PUBLIC[name].__doc__)


def test_the_pytorch_example():
    torch = pytest.importorskip("torch")
    run_examples("torch", ub.torch.log_likelihood.__doc__, torch=torch)
