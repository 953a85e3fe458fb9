"""Feeding tasks to a pool in batches, and surviving the death of a worker."""

import math
import pickle
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import replace

from .pools import Pool
from .provenance import PACKAGE_FINGERPRINT
from .stopping import grace, timed_out_message
from .work import Finished, Job, Task, run_remotely

_DIED = "the worker died while running this method"


def dispatch(job: Job, tasks: Sequence[Task], pool: Pool) -> Iterator[list[Finished]]:
    """Yield batches as they finish."""
    payload = pickle.dumps(replace(job, may_exit=pool.replaces_workers))
    waiting = deque(tasks)
    costs = dict[str, float]()
    running: dict[Future[list[Finished]], list[Task]] = {}
    suspects: list[Task] = []

    def submit(batch: list[Task]) -> Future[list[Finished]]:
        try:
            return pool.executor.submit(run_remotely, PACKAGE_FINGERPRINT, payload, batch)
        except (RuntimeError, pool.death) as error:
            pool.check()
            refused: Future[list[Finished]] = Future()
            refused.set_exception(error)
            return refused

    def result(future: Future[list[Finished]]) -> list[Finished]:
        while not wait([future], timeout=1).done and not future.cancelled():
            pool.workers()
        try:
            return future.result()
        except (CancelledError, OSError):
            pool.check()
            raise

    def next_batch(workers: int) -> list[Task]:
        batch = list[Task]()
        seconds = 0.0
        fair_share = math.ceil(len(waiting) / workers)
        while len(batch) < fair_share and seconds < pool.batch_seconds:
            batch.append(waiting.popleft())
            seconds += costs.get(batch[-1].method, math.inf)
        return batch

    while waiting or running:
        workers = pool.workers()
        while waiting and len(running) < 2 * workers and not suspects:
            batch = next_batch(workers)
            running[submit(batch)] = batch
        wait(running, timeout=1, return_when=FIRST_COMPLETED)
        for future in [future for future in running if future.done()]:
            batch = running.pop(future)
            try:
                finished = result(future)
            except pool.death:
                suspects += batch
                continue
            for task, _, seconds in finished:
                costs[task.method] = (costs.get(task.method, seconds) + seconds) / 2
            yield finished
        if suspects and not running:
            # One death fails every batch in flight. Run each fit alone to find the cause, if any.
            pool.recover()
            for task in (whole._replace(sizes=[n]) for whole in suspects for n in whole.sizes):
                began = time.monotonic()
                limit = job.time_limit or math.inf
                try:
                    yield result(submit([task]))
                except pool.death:
                    overran = time.monotonic() - began > limit + grace(limit)
                    yield [job.failed(task, timed_out_message(limit) if overran else _DIED)]
                    pool.recover()
            suspects.clear()
