"""The code version and the hardware that produced a result."""

import platform
import subprocess
import tomllib
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name

_get_version = cache(version)


@cache
def read_commit(root: Path) -> str | None:
    """Return the commit checked out at `root`, or None unless `root` is a git checkout of kgelib itself."""
    git = ["git", "-C", str(root), "--git-dir=.git"]
    try:
        if tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["name"] != "kgelib":
            return None
        head, changes = (
            subprocess.check_output([*git, *arguments], text=True, stderr=subprocess.DEVNULL).strip()
            for arguments in (["rev-parse", "HEAD"], ["status", "--porcelain", "kgelib"])
        )
    except OSError, ValueError, KeyError, subprocess.CalledProcessError:
        return None
    return f"{head}-modified" if changes else head


def get_provenance(device: str = "cpu") -> dict[str, Any]:
    """Return a record's date, commit, package versions, processor and thread count for a run on `device`."""
    package_versions = {name: _get_version(name) for name in ("kgelib", "torch", "numba", "numpy")}
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "commit": read_commit(Path(__file__).parents[2]),
        "versions": {"python": platform.python_version()} | package_versions,
        "device": device,
        "processor": torch.cuda.get_device_name(device) if device.startswith("cuda") else get_host_cpu_name(),
        "threads": torch.get_num_threads(),
    }
