"""The regime `shared` for trilinear models without autograd: three matmuls, and kernels for the rest."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgelib.data.graph import Graph, Ids
from kgelib.kernels import softmax
from kgelib.kernels.matmul import as_array, get_matmul_dtype, matmul_into, prefers_int16
from kgelib.kernels.quantized import PANEL_SIZE, multiply_quantized, quantize_candidates
from kgelib.kernels.sampled_gradients import multiply_sampled_gradients
from kgelib.kernels.simd import Array
from kgelib.kernels.terms import RELATION, TAIL
from kgelib.kernels.threads import open_thread_pool
from kgelib.models.base import Model
from kgelib.models.trilinear import Trilinear
from kgelib.training.samplers import SharedNegatives, SharedNegativeSampler
from kgelib.training.settings import Settings
from kgelib.training.trainers.base import Trainer

#: With fewer multiplications per step, waking another thread costs more than it saves.
MIN_FLOPS_PER_THREAD = 20_000_000
#: With fewer candidates, exact matmuls are as fast as int16 scores and sampled gradients.
MIN_APPROXIMATED_CANDIDATES = 200


class PreparedStep(NamedTuple):
    """A batch, its negatives, and the sorted occurrences of entity rows and of relation rows."""

    batch: Ids
    negatives: SharedNegatives
    occurrences: tuple[Ids, ...]


class SoftmaxBuffers(NamedTuple):
    """Scratch tensors for a step's softmax over the candidates from one table."""

    queries: Tensor
    query_gradients: Tensor
    scores: Tensor
    #: One copy for each thread.
    candidates: Tensor
    #: Rows for the examples' embeddings, followed by rows for each thread's candidates.
    gradients: Tensor
    #: Whether the scores are computed in int16, with padding columns, and their gradients are sampled.
    is_approximate: bool


class CompiledSharedNegativesTrainer(Trainer):
    """Each thread differentiates a contiguous part of the batch, then updates a range of table rows."""

    compiled = True

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        is_trilinear = isinstance(model, Trilinear) and model.has_fused_kernels
        is_plain = settings.reciprocal and settings.optimizer == "adagrad" and not settings.dropout
        return model.compiled and is_trilinear and is_plain and settings.loss == "softmax"

    def __init__(self, model: Trilinear, graph: Graph, settings: Settings) -> None:
        super().__init__(model, graph, settings)
        self.terms = model.terms
        self.tables = as_array(model.entity), as_array(model.relation)
        self.slot_tables = tuple(map(self._split_parts, (model.entity, model.relation, model.entity)))
        self.squares = [np.full_like(table, settings.accumulator) for table in self.tables]
        flops = self.batch_size * self.sampler.count * model.entity.shape[1]
        self.thread_count = int(np.clip(flops // MIN_FLOPS_PER_THREAD, 1, torch.get_num_threads()))
        self.relation_candidates = np.arange(len(model.relation) if settings.relation_prediction else 0)
        self.buffers = (
            self._allocate_buffers(2, self.sampler.count, model.entity.shape[1]),
            self._allocate_buffers(1, len(self.relation_candidates), model.relation.shape[1]),
        )

    def _allocate_buffers(self, rows_per_example: int, candidate_count: int, width: int) -> SoftmaxBuffers:
        dtype = get_matmul_dtype(self.settings.mixed_precision, self.model.entity.device)
        empty, size = partial(torch.empty, dtype=dtype), self.batch_size
        # A softmax over most entities is nearly exact, so sampling its gradients would be its main error.
        is_sample = 2 * self.sampler.count <= self.model.config.entity_count
        may_approximate = is_sample and self.settings.mixed_precision and prefers_int16()
        is_approximate = may_approximate and candidate_count >= MIN_APPROXIMATED_CANDIDATES
        scores = empty(size, candidate_count + -candidate_count % PANEL_SIZE * is_approximate)
        candidates = empty(self.thread_count, candidate_count, width)
        gradients = empty(rows_per_example * size + self.thread_count * candidate_count, width)
        queries, query_gradients = empty(2, size, width)
        return SoftmaxBuffers(queries, query_gradients, scores, candidates, gradients, is_approximate)

    def create_examples(self, graph: Graph) -> Ids:
        self.sampler = SharedNegativeSampler(graph, self.settings)
        return self.sampler.examples

    def train_epoch(self, rng: np.random.Generator) -> float:
        steps = (self._prepare_step(batch, rng) for batch in self.generate_batches(rng))
        total_loss, step = 0.0, next(steps, None)
        with open_thread_pool(self.thread_count) as run_jobs:
            while step:
                jobs = [partial(self._compute_gradients, step, thread) for thread in range(self.thread_count)]
                total_loss += sum(run_jobs(jobs))
                step, *_ = run_jobs([partial(next, steps, None), *self._generate_update_jobs(step)])
        return total_loss / len(self.examples)

    def _prepare_step(self, batch: Ids, rng: np.random.Generator) -> PreparedStep:
        negatives = self.sampler.sample_batch(batch, rng)
        entities = np.concatenate([batch[:, 0], batch[:, 2], *[negatives.candidates] * self.thread_count])
        relations = np.concatenate([batch[:, 1], *[self.relation_candidates] * self.thread_count])
        return PreparedStep(batch, negatives, tuple(map(softmax.sort_row_occurrences, (entities, relations))))

    def _split_parts(self, rows: Tensor) -> Array:
        """Return a view of `rows` with shape (row_count, part_count, dim)."""
        return as_array(rows).reshape(len(rows), rows.shape[1] // self.settings.dim, self.settings.dim)

    def _get_thread_rows(self, batch: Ids, thread: int) -> slice:
        return slice(thread * len(batch) // self.thread_count, (thread + 1) * len(batch) // self.thread_count)

    def _run_softmax(
        self, batch: Ids, thread: int, slot: int, negatives: SharedNegatives
    ) -> tuple[float, tuple[Array, ...]]:
        """Predict `slot` for `thread`'s part of `batch`, and write the gradients of the `negatives`.

        Return the summed loss, and the queries, their gradients and the gradients of the target scores.
        """
        (ids, offsets, excluded, starts), rows = negatives, self._get_thread_rows(batch, thread)
        buffers = self.buffers[slot == RELATION]
        queries, query_gradients, scores = (buffer[rows] for buffer in buffers[:3])
        candidates, query_parts = buffers.candidates[thread], self._split_parts(queries)
        softmax.gather_rows(self.slot_tables[slot], ids, self._split_parts(candidates))
        targets = softmax.compute_queries(self.terms.arrays, slot, self.slot_tables, batch[rows], query_parts)
        if buffers.is_approximate:
            multiply_quantized(queries.numpy(), quantize_candidates(candidates.numpy()), scores.numpy())
        else:
            matmul_into(queries, candidates.T, scores)
        exclusions = excluded, starts[rows.start :]
        loss = softmax.compute_softmax_gradients(as_array(scores), targets, offsets, *exclusions)
        start = len(batch) * (1 if slot == RELATION else 2) + thread * len(ids)
        candidate_gradients = buffers.gradients[start : start + len(ids)]
        if buffers.is_approximate:
            tensors = scores, queries, candidates, query_gradients, candidate_gradients
            multiply_sampled_gradients(*map(as_array, tensors))
        else:
            matmul_into(scores, candidates, query_gradients)
            matmul_into(scores.T, queries, candidate_gradients)
        if slot == RELATION:
            candidate_gradients *= self.settings.relation_prediction
        return loss, (query_parts, self._split_parts(query_gradients), targets)

    def _compute_gradients(self, step: PreparedStep, thread: int) -> float:
        """Write the gradients of `thread`'s part of `step` to the buffers, and return its summed loss."""
        settings, batch, rows = self.settings, step.batch, self._get_thread_rows(step.batch, thread)
        loss, tail_results = self._run_softmax(batch, thread, TAIL, step.negatives)
        relation_results = tail_results  # a placeholder of the type that the kernel expects
        if settings.relation_prediction:
            ids, offsets = self.relation_candidates, np.zeros(len(self.relation_candidates), np.float32)
            other_relations = SharedNegatives(ids, offsets, batch[:, 1].copy(), np.arange(len(batch) + 1))
            _, relation_results = self._run_softmax(batch, thread, RELATION, other_relations)
        entities, relations = (buffers.gradients for buffers in self.buffers)
        gradients = tuple(self._split_parts(x[rows]) for x in (entities, relations, entities[len(batch) :]))
        penalty_weights = float(settings.n3), float(settings.dura), float(settings.relation_prediction)
        inputs = self.terms.arrays, self.slot_tables, batch[rows], (tail_results, relation_results)
        softmax.compute_row_gradients(*inputs, penalty_weights, self.terms.is_complex, gradients)
        return loss

    def _generate_update_jobs(self, step: PreparedStep) -> Iterator[Callable[[], None]]:
        """Yield the Adagrad updates of `step`, split between rows so that no two jobs write the same row."""
        for index, job_count in enumerate((self.thread_count, 1)):
            occurrences = step.occurrences[index]  # each has its row in the high 32 bits
            boundaries = occurrences[np.arange(job_count) * len(occurrences) // job_count] >> 32 << 32
            arrays = self.tables[index], self.squares[index], as_array(self.buffers[index].gradients)
            for start, stop in pairwise([*np.searchsorted(occurrences, boundaries), len(occurrences)]):
                arguments = *arrays, occurrences[start:stop], 1 / len(step.batch), self.learning_rate
                yield partial(softmax.apply_sparse_adagrad, *arguments)

    def state_dict(self) -> dict[str, Tensor]:
        squares = zip(("entity.squares", "relation.squares"), self.squares, strict=True)
        return self.model.state_dict() | {name: torch.from_numpy(array) for name, array in squares}
