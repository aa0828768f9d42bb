"""MapReduce and the runner on Dask. Every process here is started by a test, and listens on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import torch

import kgelib
from kgelib import KgelibError
from kgelib.experiments import runner
from kgelib.experiments.catalogue import Run
from kgelib.pipeline.jobs import RuntimeOptions
from kgelib.tensorfile import read_tensors
from kgelib.training import dask_backend

distributed = pytest.importorskip("distributed")

SETTINGS = {"strategy": "mini-loss", "shards": 3, "epochs": 4, "progress": False}
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def has_same_weights(first, second):
    return all(map(torch.equal, first.module.parameters(), second.module.parameters(), strict=True))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture(scope="module")
def launch():
    """A function that starts Python with its arguments. The processes are killed after the last test."""
    with ExitStack() as stack:

        def start_process(*arguments):
            process = stack.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)]))
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture(scope="module")
def address(launch, tmp_path_factory):
    """A scheduler and two workers, each started as a user would."""
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    launch("-m", "dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file)
    scheduler_address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]
    for _ in range(2):
        launch("-m", "dask", "worker", scheduler_address, *LOOPBACK, "--nthreads", 1, "--no-nanny")
    with distributed.Client(scheduler_address, set_as_default=False) as client:
        client.wait_for_workers(2, 120)
    return scheduler_address


@pytest.mark.parametrize(
    ("name", "strategy"),
    [("transe", "random"), ("transe", "average"), ("transe", "mini-loss"), ("transe", "bgd"), ("cp", "bgd")],
)
def test_dask_gives_the_weights_that_threads_give(family, address, name, strategy, monkeypatch):
    sent, send = [], dask_backend.DaskMapper._scatter_value
    monkeypatch.setattr(
        dask_backend.DaskMapper,
        "_scatter_value",
        lambda *arguments: sent.append(arguments[1]) or send(*arguments),
    )
    settings = SETTINGS | {"strategy": strategy, "shards": 4, "epochs": 2, "syncs": 2}
    expected = kgelib.train(family, name, **settings)  # first, so that the workers find its kernels cached
    assert has_same_weights(kgelib.train(family, name, scheduler=address, **settings), expected)
    assert sum(isinstance(value, dask_backend.Shard) for value in sent) == 4


def test_a_killed_driver_resumes_from_its_checkpoint(family, address, launch, tmp_path):
    settings = SETTINGS | {"epochs": 12, "checkpoint": str(tmp_path), "scheduler": address}
    script = "import kgelib.training.loop as loop, kgelib; loop.CHECKPOINT_SECONDS = 0; "
    driver = launch("-c", f"{script} kgelib.train('family', 'transe', **{settings})")
    (path,) = wait_until(lambda: list(tmp_path.glob("transe-*.compiled.safetensors")))
    driver.kill()
    driver.wait()
    saved = read_tensors(path)[1]["epochs"]
    assert len(saved) < 12
    resumed = kgelib.train(family, "transe", **settings)
    assert resumed.record["history"][: len(saved)] == saved
    assert has_same_weights(resumed, kgelib.train(family, "transe", **SETTINGS | {"epochs": 12}))


def test_the_runner_spreads_whole_runs(address, tmp_path):
    overrides = [{"epochs": 2, "final_rate": 1}, {"epochs": 3, "final_rate": 1}]
    runs = [Run("family", "transe", "margin", settings) for settings in overrides]
    dask_records = dict(
        key_by_name(runner.reproduce(runs, tmp_path / "dask", RuntimeOptions(scheduler=address)))
    )
    local_records = dict(
        key_by_name(runner.reproduce(runs, tmp_path / "here", RuntimeOptions(progress=False)))
    )
    assert [dask_records[run.name]["tasks"] for run in runs] == [
        local_records[run.name]["tasks"] for run in runs
    ]
    assert dask_records[runs[1].name]["history"][0] == dask_records[runs[0].name]["history"][0]  # it resumed
    assert not runner.list_missing_runs(runs, tmp_path / "dask")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_comparison_on_a_scheduler_needs_no_shared_files(family, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers have another working directory
    np.savez("vectors.npz", labels=family.entities[:4], vectors=np.eye(4))
    options = {"seeds": 2, "epochs": 2, "entity_vectors": "vectors.npz"}
    remote = kgelib.compare_models(family, ["transe"], scheduler=address, directory="runs", **options)
    np.testing.assert_equal(
        remote.ranks, kgelib.compare_models(family, ["transe"], threads=1, **options).ranks
    )
    assert sorted(path.suffix for path in (tmp_path / "runs").iterdir()) == [".json"] * 2 + [".npz"] * 2


def key_by_name(pairs):
    return ((run.name, record) for run, record in pairs)


def test_a_worker_killed_in_its_map_task_changes_nothing(family, address, tmp_path, monkeypatch):
    """This is the last test on `address`, since it leaves one worker."""
    expected = kgelib.train(family, "transe", **SETTINGS)
    marker, map_shard = tmp_path / "pid", dask_backend.map_shard

    def map_or_die(shard, table, task):
        if shard.number == 1 and task.learning_rate < 0.006 and not marker.exists():  # in the third epoch
            marker.write_text(str(os.getpid()))
            psutil.Process().kill()
        return map_shard(shard, table, task)

    monkeypatch.setattr(dask_backend, "map_shard", map_or_die)
    assert has_same_weights(kgelib.train(family, "transe", scheduler=address, **SETTINGS), expected)
    assert psutil.Process(int(marker.read_text())).status() == psutil.STATUS_ZOMBIE


def test_a_local_cluster_listens_on_loopback_only_and_ends(family, monkeypatch):
    driver, hosts, worker_pids, run_round = psutil.Process(), set(), set(), dask_backend.DaskMapper._run_round
    before = {child.pid for child in driver.children(recursive=True)}

    def record_listeners(mapper, *arguments):
        worker_pids.update(mapper.client.run(os.getpid).values())
        for process in [
            driver,
            *(child for child in driver.children(recursive=True) if child.pid not in before),
        ]:
            hosts.update(c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
        return run_round(mapper, *arguments)

    monkeypatch.setattr(dask_backend.DaskMapper, "_run_round", record_listeners)
    assert has_same_weights(
        kgelib.train(family, "transe", workers=2, **SETTINGS), kgelib.train(family, "transe", **SETTINGS)
    )
    assert (hosts, len(worker_pids)) == ({"127.0.0.1"}, 2)
    assert not any(map(psutil.pid_exists, worker_pids))


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler_is_named(family, listening, monkeypatch):
    monkeypatch.setattr(dask_backend, "CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        if listening:
            reserved_socket.listen()
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(KgelibError, match=f"Cannot reach a Dask scheduler at {address}"):
            kgelib.train(family, "transe", scheduler=address, **SETTINGS)
