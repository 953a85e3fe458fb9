"""Places to run batches: local processes, or a Dask cluster."""

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, Executor
from contextlib import suppress
from functools import partial
from typing import Protocol

_WAIT_FOR_WORKERS = 60  # Seconds.
_SIGNAL_AT_PARENTS_DEATH = 1  # PR_SET_PDEATHSIG
_KEPT = "Finished rows are kept, so the same command carries on"


class Workers(Protocol):
    executor: Executor
    batch_seconds: float  # Enough work to pay for the trip, and little enough to lose.
    death: type[Exception]  # What a batch raises when its worker dies.
    replaces_workers: bool

    def workers(self) -> int:
        """Raise ConnectionError if there is no prospect of any."""

    def check(self) -> None:
        """Raise ConnectionError if the pool itself has gone."""

    def recover(self) -> None: ...
    def close(self) -> None: ...


class LocalPool:
    batch_seconds = 0.4
    death: type[Exception] = BrokenExecutor
    replaces_workers = True

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._start()

    def workers(self) -> int:
        return self._jobs

    def check(self) -> None:
        """Local processes can always be started again."""

    def recover(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._processes.shutdown(wait=True, kill_workers=True)

    def _start(self) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        one_thread = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
        )
        self._processes = ProcessPoolExecutor(
            self._jobs, initializer=_follow, initargs=(os.getpid(),), env=one_thread
        )
        self.executor: Executor = self._processes


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # The kernel can end a method that is stuck in C, as no thread can.
        ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_DEATH, ctypes.c_ulong(signal.SIGKILL))
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class DaskPool:
    batch_seconds = 1.5
    replaces_workers = False

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise ValueError("a scheduler needs the dask extra: pip install 'dask[distributed]'") from None
        try:
            self._client = Client(address, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self.executor: Executor = self._client.get_executor(pure=False)
        self.death: type[Exception] = KilledWorker
        self._address = address
        self._alone_since: float | None = None

    def workers(self) -> int:
        count = self._count()
        if count:
            self._alone_since = None
        elif self._alone_since is None:
            self._alone_since = time.monotonic()
            logging.getLogger(__name__).warning(
                "The scheduler at %s has no workers; waiting %d s for one", self._address, _WAIT_FOR_WORKERS
            )
        elif time.monotonic() - self._alone_since > _WAIT_FOR_WORKERS:
            raise ConnectionError(f"the Dask scheduler at {self._address} has no workers. {_KEPT}")
        return max(count, 1)

    def check(self) -> None:
        self._count()

    def _count(self) -> int:
        with suppress(Exception):
            if self._client.status == "running":
                return len(self._client.nthreads(callback_timeout=30))
        raise ConnectionError(f"the Dask scheduler at {self._address} has gone away. {_KEPT}")

    def recover(self) -> None:
        """The scheduler moves work off a dead worker by itself."""

    def close(self) -> None:
        # Dask logs a traceback for each batch that a lost scheduler leaves behind.
        noisy = [
            logging.getLogger(name) for name in ("distributed", "tornado", "asyncio", "concurrent.futures")
        ]
        levels = [logger.level for logger in noisy]
        for logger in noisy:
            logger.setLevel(logging.CRITICAL)
        for finish in (partial(self.executor.shutdown, wait=False), partial(self._client.close, timeout=10)):
            with suppress(Exception):
                finish()
        for logger, level in zip(noisy, levels, strict=True):
            logger.setLevel(level)
