"""The check, before training starts, that a run fits in the available memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from kgelib.data.graph import Graph
from kgelib.errors import KgelibError
from kgelib.models.protocols import SupportsActivationCount
from kgelib.training.factory import create_meta_model
from kgelib.training.settings import Settings

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller, for cgroup v2 and v1: the limit's file, the usage's file, and the prefix in memory.stat.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
#: Both directions of a triple, as examples and in the index of known answers.
_BYTES_PER_TRIPLE = 200


def estimate_training_bytes(model: str, graph: Graph, settings: Settings, compiled: bool = True) -> int:
    """Return the approximate peak memory of training `model` on `graph`, excluding the graph itself."""
    entity_count = len(graph.entities)
    meta_model = create_meta_model(model, entity_count, len(graph.relations), settings)
    meta_model.may_compile = compiled
    parameters = meta_model.count_parameters()
    # The weights, the best ones so far, and the optimiser's state; all but `shared` work on one more copy.
    copies = 3 + (settings.optimizer == "adam") + (settings.regime != "shared")
    batch = min(settings.get_batch_size(len(graph.train)), 2 * len(graph.train))
    if settings.regime == "sampled":
        candidates = 1 + (settings.negatives or 1)
        scores = batch * (candidates - 1) * (12 + settings.dim // 8)
        # RESCAL gathers a matrix for each triple, which takes a gradient from each side.
        scores += batch * 3 * meta_model.query_flops
    else:
        negatives = settings.negatives if settings.regime != "1-x" else None
        candidates = min(negatives or entity_count, entity_count)
        candidates = settings.rollouts if settings.regime == "reinforce" else candidates
        scores = batch * candidates
    if isinstance(meta_model, SupportsActivationCount):
        scores += meta_model.estimate_activation_count(batch, candidates)
    if settings.dura or settings.relation_prediction:
        scores += 3 * batch * sum(meta_model.relation.shape)
    return 4 * (parameters * copies + scores) + _BYTES_PER_TRIPLE * len(graph.triples)


def _read_cgroup_free_bytes() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup and of each ancestor that has one."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            limit_file, usage_file, prefix = _CGROUP_FILES[controller]
            for ancestor in Path(group, limit_file).parents:
                directory = _CGROUP_ROOT / controllers / ancestor.relative_to("/")
                # A container mounts only its own subtree, and v2 writes "max" for no limit.
                with suppress(OSError, ValueError):
                    limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                    counts = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                    page_cache = (counts.get(prefix + key, 0) for key in ("active_file", "inactive_file"))
                    yield limit - usage + sum(map(int, page_cache))


def get_available_bytes() -> int:
    """Return the bytes that this process can still allocate, under the system, its cgroups and rlimits."""
    free_bytes = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free_bytes.append(limit - used_bytes)
        with suppress(FileNotFoundError):
            free_bytes += _read_cgroup_free_bytes()
    return max(min(free_bytes), 0)


def check_memory(model: str, graph: Graph, settings: Settings, compiled: bool) -> None:
    """Raise a KgelibError if training `model` on `graph` with `settings` would run out of memory."""
    needed, free = estimate_training_bytes(model, graph, settings, compiled), get_available_bytes()
    if needed > free:
        raise KgelibError(
            f"This run needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is available. "
            f"Lower dim (now {settings.dim:,}), batch_size or negatives."
        )
