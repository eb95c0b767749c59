"""The process pool for lanes and sweeps. Its workers never outlive the process that started them."""

import gc
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import cache
from threading import Thread
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from arena.core.errors import Halt

_POLL_SECONDS = 0.1


def get_core_count() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def execute_jobs[T](
    jobs: Sequence[Callable[[], T]],
    worker_count: int,
    poll: Callable[[], object],
    local_job: Callable[[], object] | None = None,
) -> list[T]:
    """Run `jobs` in worker processes, and raise the first error at once.

    Args:
        poll: Called ten times a second.
        local_job: Work that this process does first, beside the workers.
    """
    from joblib.externals import loky

    thread_count = str(max(1, get_core_count() // (worker_count + bool(local_job))))
    environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), thread_count)
    pool = loky.ProcessPoolExecutor(
        worker_count, initializer=_start_parent_watchdog, initargs=[os.getpid()], env=environment
    )
    try:
        futures = [pool.submit(job) for job in jobs]
        if local_job:
            local_job()
        while True:
            done, running = wait(futures, _POLL_SECONDS)
            poll()
            results = [future.result() for future in futures if future in done]
            if not running:
                return results
    except loky.BrokenProcessPool as error:
        raise Halt("A worker process died, perhaps for lack of memory.") from error
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def configure_numeric_runtime() -> Iterator[None]:
    """Use one BLAS thread, so that results are equal on any number of cores, and collect garbage rarely."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, *thresholds[1:])
    try:
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        gc.set_threshold(*thresholds)


@cache
def _get_threadpool_controller() -> Any:
    import scipy.linalg  # noqa: F401  # loads a second BLAS

    return ThreadpoolController()


def _start_parent_watchdog(parent_pid: int) -> None:
    """Exit this worker when process `parent_pid` ends, so that a resumed run has one writer."""

    def wait_for_parent() -> None:
        try:
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    Thread(target=wait_for_parent, daemon=True).start()
