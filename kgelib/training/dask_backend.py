"""The Dask back end: connecting to a cluster, and running map tasks or whole runs on its workers."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from threading import Lock
from typing import Any

lazy from distributed import KilledWorker, LocalCluster, Security, as_completed, comm

from kgelib.errors import KgelibError
from kgelib.kernels.simd import Array
from kgelib.training.mapreduce import MapOutput, Round, Shard, map_shard

CONNECT_SECONDS = 5
#: How long a cluster may be without a worker.
WORKER_SECONDS = 60
#: Attempts at a round. Each may lose another worker.
MAX_ATTEMPTS = 5
#: Runs in one process share torch's random state, so a worker trains one at a time.
WORKER_LOCK = Lock()


@contextmanager
def connect_to_cluster(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """Yield a Dask client of the cluster at the address `scheduler`, or of `workers` new local processes."""
    if not (workers is None if scheduler else isinstance(workers, int) and workers >= 1):
        raise KgelibError("Give either workers, a whole number from 1, or a scheduler's address.")
    try:
        from distributed import Client
    except ImportError:
        raise KgelibError("workers and scheduler need Dask: pip install 'dask[distributed]'.") from None
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(_start_local_cluster(workers))
        if scheduler:
            # In a separate thread, since a notebook's main thread already runs an event loop.
            executor = stack.enter_context(ThreadPoolExecutor(1))
            executor.submit(asyncio.run, _check_scheduler(scheduler)).result()
        client = Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=True)
        stack.callback(client.close)
        yield client


async def _check_scheduler(scheduler: str) -> None:
    """Raise unless `scheduler` responds. Dask has no timeout for a port that accepts and stays silent."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await (await comm.connect(scheduler, **Security().get_connection_args("client"))).close()
    except (OSError, ValueError) as error:
        cause = str(error) or f"no answer in {CONNECT_SECONDS} seconds"
        raise KgelibError(f"Cannot reach a Dask scheduler at {scheduler}: {cause}.") from None


def _start_local_cluster(workers: int | None) -> Any:
    try:
        # Dask's defaults would serve a dashboard on every network interface.
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.ERROR,
        )
    except RuntimeError as error:
        raise KgelibError(
            f"The local Dask workers did not start ({error}). Each imports the running script, "
            "so a script must train under `if __name__ == '__main__':`."
        ) from None


def list_live_workers(client: Any) -> list[str]:
    """Return the addresses of the workers of `client`, waiting up to WORKER_SECONDS for the first."""
    if not (threads := client.nthreads()):
        try:
            client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError:
            raise KgelibError(f"The Dask cluster has had no worker for {WORKER_SECONDS} seconds.") from None
        threads = client.nthreads()
    return sorted(threads)


class DaskMapper:
    """Sends each shard once, and the table every round. A lost worker's shards are sent to the others."""

    def __init__(self, client: Any, shards: list[Shard]) -> None:
        self.client, self.shards = client, shards
        self.workers: list[str] = []
        self.shard_futures: list[Any] = []

    def __call__(self, table: Array, task: Round) -> list[MapOutput]:
        for _ in range(MAX_ATTEMPTS):
            with suppress(CancelledError, KilledWorker, OSError):
                return self._run_round(table, task)
            if self.client.status != "running":
                break
            self.workers = []
        raise KgelibError(
            "The Dask cluster has lost its scheduler, or keeps losing workers, perhaps for lack of memory. "
            "A run with a checkpoint directory can be resumed."
        )

    def _scatter_value(self, value: Any, worker: str) -> Any:
        return self.client.scatter([value], [worker], hash=False)[0]

    def _run_round(self, table: Array, task: Round) -> list[MapOutput]:
        workers = list_live_workers(self.client)[: len(self.shards)]
        if workers != self.workers:
            self.shard_futures = list(map(self._scatter_value, self.shards, cycle(workers)))
            self.workers = workers
        futures = list(self.shard_futures)
        for first, worker in enumerate(workers):
            # A worker starts as soon as it has its copy, while the next one's is sent.
            table_future = self._scatter_value(table, worker)
            # A task that could run only on a dead worker would wait for ever.
            options = {"workers": [worker], "allow_other_workers": True, "pure": False}
            for i in range(first, len(self.shards), len(workers)):
                futures[i] = self.client.submit(map_shard, futures[i], table_future, task, **options)
        return [future.result() for future in futures]


def map_runs[T](
    client: Any, function: Callable[[Any, Any], T], shared_value: Any, arguments: dict[str, Any]
) -> Iterator[tuple[str, T]]:
    """Yield each key of `arguments` with `function(shared_value, argument)`, as the workers finish them."""
    list_live_workers(client)
    (shared_future,) = client.scatter([shared_value], broadcast=True, hash=False)
    names = {
        client.submit(_call_exclusively, function, shared_future, argument, pure=False, priority=-index): name
        for index, (name, argument) in enumerate(arguments.items())
    }
    yield from collect_runs(client, names)


def collect_runs(client: Any, names: dict[Any, str]) -> Iterator[tuple[str, Any]]:
    """Yield the name and result of each future in `names` as it completes, or raise KgelibError if lost."""
    for future in as_completed(names, loop=client.loop):
        try:
            result = future.result()
        except (CancelledError, KilledWorker) as error:
            raise KgelibError(f"The Dask cluster lost the run {names[future]}: {error}") from None
        yield names[future], result


def _call_exclusively[T](function: Callable[..., T], *arguments: Any) -> T:
    with WORKER_LOCK:
        return function(*arguments)
