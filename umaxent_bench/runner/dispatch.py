"""Feeding tasks to a pool in batches, and surviving the death of a worker."""

import math
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from .pools import Pool
from .provenance import PACKAGE_FINGERPRINT
from .work import Finished, Job, Task, run_remotely

_DIED = "the worker died while running this method"


def dispatch(job: Job, tasks: Sequence[Task], pool: Pool) -> Iterator[list[Finished]]:
    """Yield batches as they finish."""
    payload = pickle.dumps(replace(job, _warm=set(), _latest=None))
    waiting, costs = deque(tasks), dict[str, float]()
    running: dict[Future[list[Finished]], list[Task]] = {}
    suspects: list[Task] = []

    def submit(batch: list[Task]) -> Future[list[Finished]]:
        try:
            return pool.executor.submit(run_remotely, PACKAGE_FINGERPRINT, payload, batch)
        except pool.death as error:
            refused: Future[list[Finished]] = Future()
            refused.set_exception(error)
            return refused

    def next_batch(workers: int) -> list[Task]:
        batch, seconds, fair_share = list[Task](), 0.0, math.ceil(len(waiting) / workers)
        while len(batch) < fair_share and seconds < pool.batch_seconds:
            batch.append(waiting.popleft())
            seconds += costs.get(batch[-1].method, math.inf)
        return batch

    while waiting or running:
        workers = pool.workers()
        while waiting and len(running) < 2 * workers and not suspects:
            batch = next_batch(workers)
            running[submit(batch)] = batch
        for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
            batch = running.pop(future)
            try:
                finished = future.result()
            except pool.death:
                suspects += batch
                continue
            for task, _, seconds in finished:
                costs[task.method] = (costs.get(task.method, seconds) + seconds) / 2
            yield finished
        if suspects and not running:
            # One death fails every batch in flight. Run each task alone to find the cause, if any.
            pool.recover()
            for task in suspects:
                try:
                    yield submit([task]).result()
                except pool.death:
                    yield [job.failed(task, _DIED)]
                    pool.recover()
            suspects.clear()
