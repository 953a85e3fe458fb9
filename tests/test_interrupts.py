"""Ctrl-C stops any call, and leaves the interpreter as it was."""

import json
import signal
import subprocess
import sys

import pytest
from numba.core import event

from tests.interrupting import INTERRUPTS
from tests.support import ROOT
from umaxent_bench.kernels.extensions.jit import kernel

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("subject", ["agents", "routes"])
def test_every_long_call_survives_interrupts(subject):
    printed = subprocess.check_output([sys.executable, "-m", "tests.interrupting", subject], cwd=ROOT)
    found = json.loads(printed)
    assert found == {call: {"KeyboardInterrupt": INTERRUPTS, "same": True} for call in found}


def test_an_interrupt_waits_for_the_kernel_that_is_being_compiled():
    steps = []

    class Pressing(event.Listener):
        def on_start(self, _):
            signal.raise_signal(signal.SIGINT)

        def on_end(self, _):
            steps.append("finished")

    double = kernel(lambda x: 2 * x)
    double._cache.load_overload = lambda *_: None
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with event.install_listener("numba:run_pass", Pressing()), pytest.raises(KeyboardInterrupt):
            double(2)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert len(steps) > 10
    assert double(2) == 4
