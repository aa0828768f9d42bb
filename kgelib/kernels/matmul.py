"""Matrix multiplication, by the fastest routine for the host CPU."""

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from kgelib.kernels.scalars import F32, loop_kernel
from kgelib.kernels.simd import Array

# oneDNN uses AVX-512 on any processor that has it; the BLAS behind torch.mm does so only on Intel's.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below this many queries, oneDNN's set-up costs more than it saves.
_MIN_QUERIES = 16


def get_matmul_dtype(mixed_precision: bool, device: torch.device) -> torch.dtype:
    """Return bfloat16 if `mixed_precision` allows it and `device` supports it natively, else float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and _ONEDNN and get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if mixed_precision and is_native else torch.float32


def prefers_int16() -> bool:
    """Return whether the CPU multiplies int16 faster than its floats: it has AVX2, and no bfloat16."""
    is_float32 = get_matmul_dtype(True, torch.device("cpu")) == torch.float32
    return is_float32 and bool(get_host_cpu_features().get("avx2", False))


def as_array(tensor: Tensor) -> Array:
    """Return a NumPy view of `tensor` for kernels, with bfloat16 as int16."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy()


def matmul_into(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Set `out = left @ right` outside autograd, in a job of `open_thread_pool`."""
    if not _ONEDNN:
        _multiply_in_numpy(left, right, out.numpy())
    elif out.dtype == torch.float32 and len(left) >= _MIN_QUERIES:
        out.copy_(_multiply_in_onednn(left, right.T))
    else:
        torch.mm(left, right, out=out)


@np.errstate(all="ignore")
def _multiply_in_numpy(left: Tensor, right: Tensor, out: Array | None = None) -> Tensor:
    # With AVX2 on AMD's processors, NumPy's BLAS is a quarter faster than torch's.
    return torch.from_numpy(np.matmul(as_array(left), as_array(right), out=out))


def _multiply_in_onednn(rows: Tensor, others: Tensor) -> Tensor:
    # The public route, through `to_mkldnn`, copies and is slower. pyproject.toml bounds torch for this call.
    return torch.ops.mkldnn._linear_pointwise(rows, others, None, "none", [], "")


def compute_dot_products(queries: Tensor, candidates: Tensor) -> Tensor:
    """Return `queries @ candidates.T`, with shape (queries, candidates)."""
    if queries.is_cpu and not torch.is_grad_enabled():
        if queries.shape == (1, candidates.shape[1]):
            return torch.from_numpy(_score_one_query(as_array(queries)[0], as_array(candidates)))
        if _ONEDNN and len(queries) >= _MIN_QUERIES:
            return _multiply_in_onednn(queries, candidates)
        # In a thread pool, torch has one thread and so has NumPy. Elsewhere their idle threads would compete.
        if not _ONEDNN and torch.get_num_threads() == 1 and queries.dtype == torch.float32:
            return _multiply_in_numpy(queries, candidates.T)
    return queries @ candidates.T


@loop_kernel
def _score_one_query(query: Array, candidates: Array) -> Array:
    """Return `candidates @ query` as one row. It is memory-bound, so it reads four rows at a time."""
    count, last = len(candidates), len(candidates) - 1
    scores, quarter = np.empty((1, count), F32), -(-count // 4)
    for a in range(quarter):
        b, c, d = min(a + quarter, last), min(a + 2 * quarter, last), min(a + 3 * quarter, last)
        first = second = third = fourth = F32(0)
        for k in range(len(query)):
            first += query[k] * candidates[a, k]
            second += query[k] * candidates[b, k]
            third += query[k] * candidates[c, k]
            fourth += query[k] * candidates[d, k]
        scores[0, a], scores[0, b], scores[0, c], scores[0, d] = first, second, third, fourth
    return scores
