"""Gathering many short rows in another precision. torch's backward pass makes a call for each row."""

from typing import Any

import torch
from torch import Tensor

from kgelib.kernels.matmul import as_array
from kgelib.kernels.scalars import loop_kernel, to_f32
from kgelib.kernels.simd import Array


def gather_and_cast(table: Tensor, rows: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `table[rows]` as `dtype`, for a two-dimensional `table`."""
    return _Gather.apply(table, rows, dtype)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, dtype: torch.dtype) -> Tensor:
        context.rows, context.table = rows.numpy(), table.detach()
        return table.to(dtype).index_select(0, rows)

    @staticmethod
    def backward(context: Any, *out_grads: Tensor) -> tuple[Tensor, None, None]:
        table_grads = torch.zeros_like(context.table, memory_format=torch.contiguous_format)
        _add_rows(as_array(out_grads[0].contiguous()), context.rows, table_grads.numpy())
        return table_grads, None, None


@loop_kernel
def _add_rows(out_grads: Array, rows: Array, table_grads: Array) -> None:
    for i, row in enumerate(rows):
        source, destination = out_grads[i], table_grads[row]
        for j in range(len(source)):
            destination[j] += to_f32(source[j])
