"""Times each benchmark on two copies of the package, so that both meet the same disturbances."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from tests.benchmarks.worker import SLOW_SECONDS

ROOT = Path(__file__).resolve().parents[2]
BURST_SECONDS, ROUND_SECONDS, FEWEST_PAIRS, MOST_PAIRS = 0.004, 0.06, 3, 16
SHARED_SECONDS = 0.1  # A longer call is too long a turn, so the sides run at once instead.
CAN_PIN = hasattr(os, "sched_setaffinity")


class Worker:
    def __init__(self, tree, stack):
        command = [sys.executable, "-m", "tests.benchmarks.worker", tree]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = stack.enter_context(
            subprocess.Popen(command, cwd=ROOT, env=environment, bufsize=0, **pipes)
        )

    def send(self, name, request):
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([name, request]).encode() + b"\n")

    def receive(self):
        return json.loads(self.process.stdout.readline() or '{"error": "the process died"}')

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
            if "error" in answer:
                evidence.errors[side] = answer["error"]
                evidence.in_base &= not (side == "base" and answer.get("absent"))
        return answers

    def timed(sides, calls):
        return {side: answer.get("seconds", 1.0) for side, answer in ask(sides, calls).items()}

    for worker in workers.values():
        worker.use_cores(cores)
    if evidence.ratios:
        ask(workers, "set up" if evidence.call_seconds > SLOW_SECONDS else "warm")
    else:
        found = ask(workers, "examine")
        evidence.iterations = {side: answer.get("iterations") for side, answer in found.items()}
        evidence.peak_bytes = {side: one["peak_bytes"] for side, one in found.items() if "peak_bytes" in one}
        evidence.call_seconds = min(answer.get("seconds", 1.0) for answer in found.values())
    if evidence.errors:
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
    if not evidence.errors:
        evidence.add_round([one["base"] for one in seconds], [one["new"] for one in seconds])


def time_both(trees, evidence):
    while names := [name for name, found in evidence.items() if found.wants_another_round()]:
        print(f"Timing {len(names)} benchmarks in a fresh pair of processes", file=sys.stderr)
        with ExitStack() as stack:
            workers = {side: Worker(tree, stack) for side, tree in trees.items()}
            for name in names:
                measure(name, evidence[name], workers)
                if any("died" in error for error in evidence[name].errors.values()):
                    break
