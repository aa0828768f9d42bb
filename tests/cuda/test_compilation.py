"""The interpreter accepts code that Triton's compiler refuses, and the compiler needs no GPU."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from kgelib.kernels import cuda

floats, ids, bits, f32 = "*fp32", "*i64", "*i1", "fp32"
for kernel, types, sizes in (
    (cuda.compute_gradients, [*[floats] * 3, ids, ids, bits, *[floats] * 3, f32], [10, 20, 4, 4, 2, 4, 32]),
    (cuda.apply_adagrad, [floats, floats, bits, *[ids] * 3, floats, floats, *[f32] * 3], [80, 80, 256]),
):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(sizes), strict=True))
    source = ASTSource(kernel, signature, dict(zip(kernel.arg_names[len(types) :], sizes, strict=True)))
    print(triton.compile(source, GPUTarget("cuda", 80, 32), {"enable_fp_fusion": True}).asm["cubin"][1:4])
"""


def test_the_kernels_compile_for_the_oldest_device_that_takes_them(tmp_path):
    pytest.importorskip("triton")
    # In a process of its own, since Triton chooses its interpreter when a kernel is defined.
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=env).split() == [b"b'ELF'"] * 2
