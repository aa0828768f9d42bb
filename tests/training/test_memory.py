import psutil
import pytest

import kgelib
from kgelib.training import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="cgroups and psutil's rlimits need Linux")

MB = 10**6
V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
V2 = "memory.max", "memory.current", ""
V1_UNLIMITED = 2**63 - 4096


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", V2, {".": 90 * MB}),
        ("0::/slurm/job/step", V2, {"slurm": 500 * MB, "slurm/job": 90 * MB, "slurm/job/step": "max"}),
        ("0::/job", V2, {"job": 90 * MB, "another_job": 1}),
        ("5:cpu:/\n4:memory:/job/step\n0::/", V1, {"memory/job": 90 * MB, "memory/job/step": V1_UNLIMITED}),
        ("4:memory:/docker/not_mounted", V1, {"memory": 90 * MB}),
    ],
)
def test_the_tightest_cgroup_counts_less_its_unreclaimable_usage(
    tmp_path, monkeypatch, membership, files, limits
):
    limit_file, usage_file, prefix = files
    for group, limit in limits.items():
        directory = tmp_path / group
        directory.mkdir(parents=True, exist_ok=True)
        (directory / limit_file).write_text(f"{limit}\n")
        (directory / usage_file).write_text(f"{50 * MB}\n")
        (directory / "memory.stat").write_text(f"{prefix}active_file {MB}\n{prefix}inactive_file {9 * MB}\n")
    (tmp_path / "membership").write_text(membership + "\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_available_bytes() == (90 - 50 + 10) * MB


@pytest.mark.parametrize(("resource_name", "usage_name"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_run_that_exceeds_an_rlimit_is_an_error(family, resource_name, usage_name):
    kgelib.train(family, "complex", dim=8, epochs=1, threads=1)  # completes the imports
    process, resource = psutil.Process(), getattr(psutil, resource_name)
    soft_limit, hard_limit = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), usage_name) + 300 * MB, hard_limit))
    try:
        with pytest.raises(kgelib.KgelibError, match=r"and 0\.3 GB is available"):
            kgelib.train(family, "complex", dim=100_000, epochs=1, threads=1)
    finally:
        process.rlimit(resource, (soft_limit, hard_limit))
