"""Summing messages along edges, each transformed by its relation, without a tensor of all messages."""

import torch
from torch import Tensor

from kgelib.kernels.bounds import check_ids
from kgelib.kernels.differentiable import LANES, Operation, count_vectors
from kgelib.kernels.simd import Array, add_to, as_vectors, kernel, load, zero_like

_MAX_CHUNK_FLOATS = 2**24


def aggregate_messages(nodes: Tensor, weights: Tensor, edges: Tensor, compiled: bool) -> Tensor:
    """Return `out[target, o, k] = Σ weights[relation, o, a, k] * nodes[source, a, k]`, over a and the edges.

    `edges` has rows (target, relation, source), sorted by target.
    """
    outputs, inputs, length = weights.shape[1:]
    if not compiled:
        out = nodes.new_zeros(len(nodes), outputs, length)
        for chunk in edges.split(max(_MAX_CHUNK_FLOATS // weights[0].numel(), 1)):
            targets, relations, sources = chunk.T
            out = out.index_add(0, targets, (weights[relations] * nodes[sources, None]).sum(2))
        return out
    check_ids(edges.numpy()[:, ::2], len(nodes))
    check_ids(edges.numpy()[:, 1], len(weights))
    starts = torch.searchsorted(edges[:, 0].contiguous(), torch.arange(len(nodes) + 1))
    width = count_vectors(length)
    constants = edges.numpy(), starts.numpy(), outputs, inputs, width
    shape = len(nodes), outputs, width * LANES
    operation = Operation(_forward, _backward, constants, shape, len(edges) * weights[0].numel())
    return operation(nodes, weights)[..., :length]


def _forward(inputs: tuple, constants: tuple, out: Array, start: int, stop: int) -> None:
    _sum_messages(inputs, constants, as_vectors(out.reshape(-1, LANES)), start, stop)


def _backward(inputs: tuple, constants: tuple, out: Array, out_grads: Array, *others: object) -> None:
    _sum_grads(inputs, constants, as_vectors(out_grads.reshape(-1, LANES)), *others)


@kernel
def _sum_messages(inputs: tuple, constants: tuple, out: Array, start: int, stop: int) -> None:
    (nodes, weights), (edges, starts, rows, columns, width) = inputs, constants
    for edge in range(starts[start], starts[stop]):
        target, relation, source = edges[edge, 0], edges[edge, 1], edges[edge, 2]
        for o in range(rows):
            for k in range(width):
                message = zero_like(nodes)
                for a in range(columns):
                    weight = load(weights, ((relation * rows + o) * columns + a) * width + k)
                    message += weight * load(nodes, (source * columns + a) * width + k)
                add_to(out, (target * rows + o) * width + k, message)


@kernel
def _sum_grads(
    inputs: tuple, constants: tuple, out_grads: Array, grads: tuple, start: int, stop: int
) -> None:
    (nodes, weights), (edges, starts, rows, columns, width) = inputs, constants
    node_grads, weight_grads = grads
    for edge in range(starts[start], starts[stop]):
        target, relation, source = edges[edge, 0], edges[edge, 1], edges[edge, 2]
        for a in range(columns):
            for k in range(width):
                node_index = (source * columns + a) * width + k
                node, node_grad = load(nodes, node_index), zero_like(nodes)
                for o in range(rows):
                    weight_index = ((relation * rows + o) * columns + a) * width + k
                    out_grad = load(out_grads, (target * rows + o) * width + k)
                    node_grad += load(weights, weight_index) * out_grad
                    add_to(weight_grads, weight_index, node * out_grad)
                add_to(node_grads, node_index, node_grad)
