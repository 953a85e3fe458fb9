"""Each public function, class and method says what it takes and returns, with an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest
from matplotlib import pyplot

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.agents.grids import Grid
from umaxent_bench.agents.inference.beliefs import Inference
from umaxent_bench.agents.inference.gradients import Gradients
from umaxent_bench.estimation.terms.fitted import FittedTerm
from umaxent_bench.routes.inference import RouteInference
from umaxent_bench.routes.network.network import Network

RETURNED = Grid, Inference, Gradients, FittedTerm, Network, RouteInference
NAMED = {name: getattr(ub, name) for name in ub.__all__} | {kind.__name__: kind for kind in RETURNED}
METHODS = {
    method.__qualname__: method
    for kind in filter(inspect.isclass, NAMED.values())
    for name, method in inspect.getmembers(kind, inspect.isroutine)
    if hasattr(method, "__code__")
    and method.__module__.startswith("umaxent_bench")
    and not name.startswith("_")
    and ":meta private:" not in (method.__doc__ or "")
}
PUBLIC = NAMED | METHODS
FUNCTIONS = [name for name, one in PUBLIC.items() if inspect.isroutine(one)]


def run_examples(name, text, **names):
    examples = doctest.DocTestParser().get_doctest(text, {"ub": ub, "np": np, **names}, name, None, 0)
    assert examples.examples
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_an_example(name, tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    run_examples(name, PUBLIC[name].__doc__)
    pyplot.close("all")


def test_the_pytorch_example():
    torch = pytest.importorskip("torch")
    run_examples("torch", ub.torch.log_likelihood.__doc__, torch=torch)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_and_the_result_are_described_and_typed(name):
    _, *parts = re.split(r"^(\w+)\n-{4,}\n", inspect.getdoc(PUBLIC[name]), flags=re.MULTILINE)
    sections, signature = dict(zip(parts[::2], parts[1::2], strict=True)), inspect.signature(PUBLIC[name])
    headings = re.findall(r"^\w[\w, ]*", sections.get("Parameters", ""), re.MULTILINE)
    described = {parameter.strip() for heading in headings for parameter in heading.split(",")}
    assert described == set(signature.parameters) - {"self"}
    assert ("Returns" in sections) == (signature.return_annotation not in (None, "None"))
    assert not any(re.search(r"\bAny\b", str(one.annotation)) for one in signature.parameters.values())


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^   [~\w.]*?(\w+)$", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    assert set(NAMED) <= set(listed)
