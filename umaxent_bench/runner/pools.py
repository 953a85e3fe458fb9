"""Places to run batches: local processes, or a Dask cluster."""

import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, Executor
from typing import Protocol


class Pool(Protocol):
    executor: Executor
    batch_seconds: float  # Enough work to pay for the trip, and little enough to lose.
    death: type[Exception]  # What a batch raises when its worker dies.

    def workers(self) -> int: ...
    def recover(self) -> None: ...
    def close(self) -> None: ...


class LocalPool:
    batch_seconds = 0.4
    death: type[Exception] = BrokenExecutor

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._start()

    def workers(self) -> int:
        return self._jobs

    def recover(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._processes.shutdown(wait=True, kill_workers=True)

    def _start(self) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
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
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class DaskPool:
    batch_seconds = 1.5

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise ValueError("a scheduler needs the dask extra: pip install 'dask[distributed]'") from None
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self.executor: Executor = self._client.get_executor(pure=False)
        self.death: type[Exception] = KilledWorker

    def workers(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def recover(self) -> None:
        """The scheduler moves work off a dead worker by itself."""

    def close(self) -> None:
        self.executor.shutdown(wait=False)
        self._client.close()
