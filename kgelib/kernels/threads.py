"""Threads for kernels that release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

Jobs = Sequence[Callable[[], Any]]
_get_controller = cache(ThreadpoolController)


def _stop_openmp_threads() -> None:
    """Make GNU OpenMP discard its threads, for which a forked child would wait. It restarts them on use."""
    for library in _get_controller().select(prefix="libgomp").lib_controllers:
        if hasattr(library.dynlib, "omp_pause_resource_all"):
            library.dynlib.omp_pause_resource_all(1)  # omp_pause_soft


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_openmp_threads)


@contextmanager
def limit_torch_threads(thread_count: int | None) -> Iterator[None]:
    """Run the block with `thread_count` torch threads, or with the current number if it is None."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def open_thread_pool(max_threads: int | None = None) -> Iterator[Callable[[Jobs], list[Any]]]:
    """Yield a function that runs jobs on as many threads as torch has, and returns their results in order.

    torch and NumPy use one thread meanwhile: their idle threads would spin on the workers' cores.
    """
    thread_count = min(torch.get_num_threads(), max_threads or 2**31)

    def run_jobs(jobs: Jobs) -> list[Any]:
        results: list[Any] = [None] * len(jobs)
        queue = iter(list(enumerate(jobs)))

        def drain_queue() -> None:
            for index, job in queue:
                results[index] = job()

        futures = [pool.submit(drain_queue) for _ in range(min(thread_count, len(jobs)) - 1)]
        drain_queue()
        for future in futures:
            future.result()
        return results

    pool = ThreadPoolExecutor(thread_count)
    with limit_torch_threads(1), _get_controller().limit(limits=1, user_api="blas"), pool:
        yield run_jobs
