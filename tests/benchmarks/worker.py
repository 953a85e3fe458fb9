"""Times benchmarks for the gate, on the package in the tree named by the first argument.

Each line of input is JSON, [case, request], and gets a JSON reply. A request is a number of calls to
time; "set up"; "warm", which also calls it once; or "examine", which also checks its answer, traces
its memory and says roughly how long a call takes.
"""

import gc
import json
import os
import sys
import time
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks.cases import CASES, PROCESSES, Absent

SLOW_SECONDS = 0.5  # Such a case draws figures or starts a process. It gets no warm-up.


def timed(run, calls):
    began = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - began) / calls


def processor_seconds():
    """Children included. Unlike the clock, this does not count the other side's turns on a shared core."""
    return time.process_time() + sum(os.times()[2:4])


def examined(name, run, check):
    found = check(run())
    began = processor_seconds()
    run()
    found["seconds"] = max(processor_seconds() - began, 1e-5)
    if name not in PROCESSES:
        tracemalloc.start()
        try:
            run()
            found["peak_bytes"] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return found


def serve(tree, replies):
    sys.path.insert(0, str(tree))
    assert Path(find_spec("umaxent_bench").origin).is_relative_to(tree)
    ready = {}
    for line in sys.stdin:
        name, request = json.loads(line)
        try:
            if isinstance(request, int):
                reply = {"seconds": timed(ready[name], request)}
            else:
                ready[name], check = CASES[name]()
                reply = examined(name, ready[name], check) if request == "examine" else {}
                if request == "warm":
                    ready[name]()
                gc.freeze()  # So that no timing pays for a sweep of the imports.
        except Exception as error:
            text = " ".join(f"{type(error).__name__}: {error}".split())
            text = text.replace(f"{tree}/", "")[:200]
            reply = {"failure": text, "absent": isinstance(error, Absent)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the package prints must not be taken for a reply.
    serve(Path(sys.argv[1]).resolve(), channel)
