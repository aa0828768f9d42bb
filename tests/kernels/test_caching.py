import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from numba.core.caching import FunctionCache

import kgelib
from kgelib.kernels.caching import compile_cached

CALLER = """
from kgelib.kernels.helper import number
from kgelib.kernels.scalars import loop_kernel
from kgelib.kernels.simd import kernel

@kernel
def first():
    return number()

@loop_kernel
def second():
    return number()

print(*(f"{call()}:{len(call.stats.cache_hits)}" for call in (first, second)))
"""
COMMAND = [sys.executable, "-B", "-c", "import kgelib.kernels.caller"]
HELPER = "from kgelib.kernels.scalars import inline\nnumber = inline(lambda: {})\n"


def copy_package(directory):
    shutil.copytree(Path(kgelib.__file__).parent, directory / "kgelib", ignore=lambda *_: ["__pycache__"])
    (directory / "kgelib/kernels/caller.py").write_text(CALLER)
    return directory / "kgelib/kernels"


def test_a_kernel_is_cached_until_a_helper_in_another_file_changes(tmp_path):
    kernels = copy_package(tmp_path)

    def get_values_and_cache_hits(number):
        (kernels / "helper.py").write_text(HELPER.format(number))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(COMMAND, cwd=tmp_path, env=environment, text=True).strip()

    assert [get_values_and_cache_hits(number) for number in (1, 1, 2)] == ["1:0 1:0", "1:1 1:1", "2:0 2:0"]


def test_kernels_run_where_no_cache_directory_is_writable(tmp_path):
    kernels = copy_package(tmp_path)
    (kernels / "helper.py").write_text(HELPER.format(7))
    # A file in the way blocks a directory for root too, unlike permissions.
    (blocked := kernels / "__pycache__").touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert subprocess.check_output(COMMAND, cwd=tmp_path, env=environment, text=True).split() == ["7:0"] * 2


def test_a_kernel_is_saved_under_the_lock_of_its_cache_directory(monkeypatch):
    saved_signatures = []

    def check_lock(cache, signature, compiled):
        with pytest.raises(Timeout):
            FileLock(Path(cache.cache_path, "index.lock")).acquire(timeout=0)
        saved_signatures.append(signature)

    monkeypatch.setattr(FunctionCache, "save_overload", check_lock)
    assert compile_cached()(lambda: 1)() == 1
    assert saved_signatures == [()]
