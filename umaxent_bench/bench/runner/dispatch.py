"""Running tasks in batches, here or in a pool, and surviving the death of a worker."""

import math
import pickle
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import replace

from .pools import Workers
from .provenance import PACKAGE_FINGERPRINT
from .stopping import grace, timed_out_message
from .work import Assignment, Finished, Job, run_remotely

_DIED = "the worker died while running this method"
_BATCH_SECONDS_HERE = 0.05  # Starting and storing a batch costs as much as a small fit.


class _Waiting(deque[Assignment]):
    """Tasks that leave in batches, sized by what each method has taken so far."""

    def __init__(self, tasks: Sequence[Assignment]) -> None:
        super().__init__(tasks)
        self._costs = dict[str, float]()

    def batch(self, seconds: float, workers: int = 1) -> list[Assignment]:
        batch = list[Assignment]()
        fair_share = math.ceil(len(self) / workers)
        while len(batch) < fair_share and seconds > 0:
            batch.append(self.popleft())
            seconds -= self._costs.get(batch[-1].method, math.inf)
        return batch

    def learn_costs(self, finished: list[Finished]) -> None:
        for task, _, seconds in finished:
            self._costs[task.method] = (self._costs.get(task.method, seconds) + seconds) / 2


def run_here(job: Job, tasks: Sequence[Assignment]) -> Iterator[list[Finished]]:
    """Yield batches as they finish, in this process."""
    waiting = _Waiting(tasks)
    while waiting:
        finished = job.run(waiting.batch(_BATCH_SECONDS_HERE))
        waiting.learn_costs(finished)
        yield finished


def dispatch(job: Job, tasks: Sequence[Assignment], pool: Workers) -> Iterator[list[Finished]]:
    """Yield batches as they finish."""
    payload = pickle.dumps(replace(job, may_exit=pool.replaces_workers))
    waiting = _Waiting(tasks)
    running: dict[Future[list[Finished]], list[Assignment]] = {}
    suspects: list[Assignment] = []

    def submit(batch: list[Assignment]) -> Future[list[Finished]]:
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

    while waiting or running:
        workers = pool.workers()
        while waiting and len(running) < 2 * workers and not suspects:
            batch = waiting.batch(pool.batch_seconds, workers)
            running[submit(batch)] = batch
        wait(running, timeout=1, return_when=FIRST_COMPLETED)
        for future in [future for future in running if future.done()]:
            batch = running.pop(future)
            try:
                finished = result(future)
            except pool.death:
                suspects += batch
                continue
            waiting.learn_costs(finished)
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
