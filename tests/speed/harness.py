"""The definition of a speed case, and the timing of its contenders."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

lazy from kgelib.experiments.speed import list_missed_ratios


@dataclass
class Case:
    """One job, done by each contender in a process of its own.

    A contender is a picklable function that returns seconds, or a dict with `seconds` and more.
    The first is the one that the others are compared with. Contenders that must share a process are
    one function instead, which returns such a dict for each. The target ratios between contenders
    are in `kgelib.experiments.speed`.
    """

    name: str
    description: str
    contenders: dict | Callable
    max_seconds: float | None = None
    max_gb: float | None = None
    #: The contenders alternate this many times and keep their best time, since machine load varies.
    rounds: int = 1
    device: str = "cpu"


def measure_seconds(job, repeats=3, warm_up=True, min_seconds=0):
    """Return the median seconds of at least `repeats` calls of `job` that total `min_seconds` or more."""
    if warm_up:
        job()
    times = []
    while len(times) < repeats or sum(times) < min_seconds:
        start = perf_counter()
        job()
        times.append(perf_counter() - start)
    return median(times)


def measure_short_job(job):
    """Return the median seconds of `job` over 0.2 s, since three calls of a few milliseconds are noisy."""
    return measure_seconds(job, min_seconds=0.2)


def run_with_peak_memory(contender):
    """Return the result of `contender` as a dict, with this process's peak memory as `peak_gb`."""
    result = contender()
    result = result if isinstance(result, dict) else {"seconds": result}
    # Unlike getrusage's peak, this one starts afresh in a new process. Only Linux has it.
    status = Path("/proc/self/status")
    if status.exists():
        result.setdefault("peak_gb", int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e9)
    return result


def run_in_new_process(job, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()


def measure_case(case):
    """Return the fastest result of each contender of `case`, by name."""
    if callable(case.contenders):
        return run_in_new_process(case.contenders)
    results = {}
    for name, contender in [*case.contenders.items()] * case.rounds:
        result = run_in_new_process(run_with_peak_memory, contender)
        results[name] = min(result, results.get(name, result), key=lambda timing: timing["seconds"])
    return results


def list_missed_targets(case, results):
    """Yield a description of each target of `case` that `results` miss."""
    subject = next(iter(results.values()))
    for job, contender, ratio, target in list_missed_ratios(case.name, results):
        yield f"{job} at {ratio:.1f}x {contender}, under {target}x"
    if case.max_seconds and subject["seconds"] > case.max_seconds:
        yield f"over {case.max_seconds} s"
    if case.max_gb and (subject.get("peak_gb") or 0) > case.max_gb:
        yield f"over {case.max_gb} GB"
