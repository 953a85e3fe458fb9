"""Times each benchmark on two copies of the package, so that both meet the same disturbances."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import numpy as np

from tests.benchmarks.cases import COMPILE
from tests.benchmarks.decision import Evidence
from tests.benchmarks.trees import ROOT
from tests.benchmarks.worker import SLOW_SECONDS

DIED = "the process died"
BURST_SECONDS, ROUND_SECONDS, FEWEST_PAIRS, MOST_PAIRS = 0.004, 0.06, 3, 16
SHARED_SECONDS = 0.1  # A longer call is too long a turn, so the sides run at once instead.
CAN_PIN = hasattr(os, "sched_setaffinity")


class Worker:
    def __init__(self, tree, stack):
        command = [tree.python, "-m", "tests.benchmarks.worker", tree.folder]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        # In a session of its own, so that Ctrl-C does not pass for a benchmark that failed.
        self.process = stack.enter_context(
            subprocess.Popen(command, cwd=ROOT, env=environment, bufsize=0, start_new_session=True, **pipes)
        )
        stack.callback(self.process.kill)

    def send(self, name, request):
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([name, request]).encode() + b"\n")

    def receive(self):
        return json.loads(self.process.stdout.readline() or json.dumps({"failure": DIED}))

    def use_cores(self, cores):
        if CAN_PIN:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(self.process.pid, cores)


def alone(shared):
    """Return how long two calls would have taken alone, from their times on one shared core."""
    first = min(shared.values())
    return {side: seconds - first / 2 for side, seconds in shared.items()}


def measure(name, evidence, workers):
    """Add one round for one benchmark."""
    cores = os.sched_getaffinity(0) if CAN_PIN else {0}

    def ask(sides, request):
        for side in sides:
            workers[side].send(name, request)
        answers = {side: workers[side].receive() for side in sides}
        for side, answer in answers.items():
            if "failure" in answer:
                evidence.failures[side] = answer["failure"]
                evidence.in_base &= not (side == "base" and answer.get("absent"))
        return answers

    def timed(sides, calls):
        return {side: answer.get("seconds", 1.0) for side, answer in ask(sides, calls).items()}

    for worker in workers.values():
        worker.use_cores(cores)
    if name == COMPILE:  # Each call takes most of a minute, so none is spent on anything but timing.
        evidence.call_seconds = 60.0
    if evidence.call_seconds:
        ask(workers, "set up" if evidence.call_seconds > SLOW_SECONDS else "warm")
    else:
        found = ask(workers, "examine")
        evidence.call_seconds = min(answer.pop("seconds", 1.0) for answer in found.values())
        evidence.answers = {side: answer for side, answer in found.items() if "failure" not in answer}
    if evidence.failures:
        return
    for worker in workers.values():
        worker.use_cores({max(cores)})  # One core for both, since cores differ from moment to moment.
    once, seconds = evidence.call_seconds, []
    calls = int(np.ceil(BURST_SECONDS / once))
    pairs = int(np.clip(ROUND_SECONDS / (calls * once), FEWEST_PAIRS, MOST_PAIRS))
    for pair in range(1 if once > SLOW_SECONDS else pairs):
        first, second = sorted(workers, reverse=bool((pair + len(evidence.ratios)) % 2))
        if CAN_PIN and once > SHARED_SECONDS:
            seconds.append(alone(timed([first, second], calls)))
        else:
            seconds.append(timed([first], calls) | timed([second], calls))
    if not evidence.failures:
        evidence.add_round([one["base"] for one in seconds], [one["new"] for one in seconds])


def time_both(base, new, evidence, unsettled=Evidence.wants_another_round, measured=lambda name: None):
    """Add rounds to each benchmark's evidence while it is `unsettled`, calling `measured` after each."""
    while names := [name for name, found in evidence.items() if not found.failures and unsettled(found)]:
        print(f"  Timing {len(names)} of the benchmarks in a fresh pair of processes", file=sys.stderr)
        with ExitStack() as stack:
            workers = {"base": Worker(base, stack), "new": Worker(new, stack)}
            for name in names:
                measure(name, evidence[name], workers)
                measured(name)
                if DIED in evidence[name].failures.values():
                    break
