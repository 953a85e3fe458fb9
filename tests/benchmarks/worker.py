"""Times benchmarks for the gate, on the package in the tree named by the first argument.

Each line of input is a JSON request, [case, calls], and gets a JSON reply. No calls means set
the case up, check its answer, and say roughly how long one call takes.
"""

import gc
import json
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks.cases import CASES


def timed(run, calls):
    began = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - began) / calls


def serve(tree, replies):
    sys.path.insert(0, str(tree))
    assert Path(find_spec("umaxent_bench").origin).is_relative_to(tree)
    ready = {}
    for line in sys.stdin:
        name, calls = json.loads(line)
        try:
            if calls:
                reply = {"seconds": timed(ready[name], calls)}
            else:
                ready[name], check = CASES[name]()
                began = time.perf_counter()
                answer = ready[name]()
                seconds = time.perf_counter() - began
                reply = {
                    "iterations": check(answer),
                    "seconds": seconds if seconds > 1 else timed(ready[name], 1),
                }
                gc.freeze()  # So that no timing pays for a sweep of the imports.
        except Exception as error:
            reply = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the package prints must not be taken for a reply.
    serve(Path(sys.argv[1]).resolve(), channel)
