"""A forward and a backward kernel as one autograd operation, with its rows split across threads."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgelib.kernels.simd import Array, as_vectors
from kgelib.kernels.threads import open_thread_pool

LANES = 16
#: Each thread of a backward pass has its own copy of the gradients, so more would be slower.
MAX_THREADS = 4
#: Under this many flops, starting a thread costs more than it saves.
WORK_FOR_THREADS = 2**24


class Operation(NamedTuple):
    """Both kernels receive each input as a flat array of vectors, and process the rows `[start:stop]`."""

    #: `(inputs, constants, out, start, stop)`; `out` starts at zero.
    forward: Callable[..., None]
    #: `(inputs, constants, out, out_grads, grads, start, stop)`; it adds to `grads`.
    backward: Callable[..., None]
    constants: tuple[Any, ...]
    shape: tuple[int, ...]
    flops: int

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Apply the operation to `inputs`, with each last axis zero-padded to a multiple of LANES."""
        padded = (pad(x, (0, -x.shape[-1] % LANES)) if x.shape[-1] % LANES else x for x in inputs)
        return _OperationFunction.apply(self, *(x.contiguous() for x in padded))

    def run_on_rows(self, job: Callable[[int, int], Any]) -> list[Any]:
        """Call `job(start, stop)` on one range of rows for each thread, and return the results."""
        thread_count = min(torch.get_num_threads(), MAX_THREADS) if self.flops >= WORK_FOR_THREADS else 1
        if thread_count == 1:
            return [job(0, self.shape[0])]
        bounds = [self.shape[0] * i // thread_count for i in range(thread_count + 1)]
        with open_thread_pool(thread_count) as run_jobs:
            return run_jobs([partial(job, start, stop) for start, stop in pairwise(bounds)])


def count_vectors(length: int) -> int:
    return -(-length // LANES)


def _to_vectors(tensors: Any) -> tuple[Array, ...]:
    return tuple(as_vectors(x.detach().numpy().reshape(-1, LANES)) for x in tensors)


class _OperationFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operation: Operation, *inputs: Tensor) -> Tensor:
        out = torch.zeros(operation.shape)
        arguments = _to_vectors(inputs), operation.constants, out.numpy()
        operation.run_on_rows(partial(operation.forward, *arguments))
        context.operation = operation
        context.save_for_backward(out, *inputs)
        return out

    @staticmethod
    def backward(context: Any, *out_grads: Tensor) -> tuple[Tensor | None, ...]:
        operation, (out, *inputs) = context.operation, context.saved_tensors
        out_grad = np.ascontiguousarray(out_grads[0])
        arguments = _to_vectors(inputs), operation.constants, out.detach().numpy(), out_grad

        def compute_gradients(start: int, stop: int) -> list[Tensor]:
            grads = [torch.zeros_like(x) for x in inputs]
            operation.backward(*arguments, _to_vectors(grads), start, stop)
            return grads

        parts = zip(*operation.run_on_rows(compute_gradients), strict=True)
        return None, *(sum(others, first) for first, *others in parts)
