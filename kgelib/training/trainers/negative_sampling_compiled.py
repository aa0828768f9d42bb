"""The regime `sampled` for trilinear models, on the kernels of `kgelib.kernels.negative_sampling`."""

from functools import partial
from math import ceil
from threading import local
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgelib.data.graph import Graph, Ids
from kgelib.kernels import negative_sampling
from kgelib.kernels.negative_sampling import PreparedBatch, StepHyperparameters, TableSlice
from kgelib.kernels.simd import Array, as_vectors, create_aligned_zeros
from kgelib.kernels.terms import HEAD
from kgelib.kernels.threads import open_thread_pool
from kgelib.models.base import Model
from kgelib.models.trilinear import Trilinear
from kgelib.training.losses import compute_logistic_loss
from kgelib.training.samplers import corrupt_triples
from kgelib.training.settings import Settings
from kgelib.training.trainers.base import Trainer

#: A job takes enough slices to process this many entity occurrences. Smaller jobs are mostly overhead.
MIN_OCCURRENCES_PER_JOB = 8000


class SlicedTable:
    """A zero-padded copy of an embedding table, indexed by (slice, row, part, lane), with Adagrad's state."""

    def __init__(self, table: Tensor, lanes: int, settings: Settings) -> None:
        self.parts = table.detach().unflatten(1, (-1, settings.dim))
        self.lanes, self.width = lanes, self.parts.shape[1] * lanes
        shape = ceil(settings.dim / lanes), len(table), self.width
        self.weights, self.squares = create_aligned_zeros(*shape), create_aligned_zeros(*shape)
        self.squares += settings.accumulator
        dropout_masks = np.zeros(shape[:2], np.uint64) if settings.dropout else None
        self.slices = TableSlice(as_vectors(self.weights), as_vectors(self.squares), dropout_masks)
        #: For each row, the number of this epoch's steps for which its L2 decay has been applied.
        self.decayed_steps = np.zeros(len(table), np.int64)
        for original, copy in self.list_views():
            copy.copy_(original)

    def list_views(self) -> list[tuple[Tensor, Tensor]]:
        """Return, for each slice, the corresponding views of the model's table and of this copy."""
        copies = torch.from_numpy(self.weights).unflatten(2, (-1, self.lanes))
        pairs = zip(self.parts.split(self.lanes, 2), copies, strict=True)
        return [(original, copy[..., : original.shape[2]]) for original, copy in pairs]


class CompiledNegativeSamplingTrainer(Trainer):
    """Threads work on disjoint slices of the embedding dimension, and share only the scores."""

    compiled = True

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        is_trilinear = isinstance(model, Trilinear) and model.has_fused_kernels
        return model.compiled and is_trilinear and settings.optimizer == "adagrad"

    def __init__(self, model: Trilinear, graph: Graph, settings: Settings) -> None:
        super().__init__(model, graph, settings)
        lanes = negative_sampling.SLICE_WIDTH // model.terms.count_parts(HEAD)
        self.tables = [SlicedTable(table, lanes, settings) for table in (model.entity, model.relation)]
        self.kernel_model = model.terms, tuple(table.slices for table in self.tables)
        self.slice_count = len(self.tables[0].weights)
        occurrence_count = self.slice_count * self.batch_size * (2 + (settings.negatives or 0))
        job_count = np.clip(occurrence_count // MIN_OCCURRENCES_PER_JOB, 1, self.slice_count)
        self.job_slices = np.array_split(np.arange(self.slice_count), job_count)
        # Dropout rescales each of a term's three factors, and both factors of a square.
        self.score_scale = (1 - settings.dropout) ** -3
        self.decay = settings.l2 / self.step_count / (1 - settings.dropout) ** 2
        self.thread_state = local()

    def train_epoch(self, rng: np.random.Generator) -> float:
        self.hyperparameters = StepHyperparameters(
            float(self.learning_rate), self.decay, float(self.settings.dropout)
        )
        # Dropout has a separate stream, so that this trainer and the reference sample the same triples.
        dropout_rng = rng.spawn(1)[0]
        batches = (
            self._prepare_batch(*item, rng, dropout_rng) for item in enumerate(self.generate_batches(rng))
        )
        total_loss, prepare_next = 0.0, partial(next, batches, None)
        with open_thread_pool(len(self.job_slices)) as run_jobs:
            batch = prepare_next()
            jobs = (partial(self._run_forward, batch, slices) for slices in self.job_slices)
            next_batch, *_ = run_jobs([prepare_next, *jobs])
            while batch is not None:
                loss, gradients = self._differentiate_loss(batch)
                total_loss += loss / batch.scores.shape[2]
                jobs = (partial(self._run_backward, batch, gradients, next_batch, s) for s in self.job_slices)
                batch, (next_batch, *_) = next_batch, run_jobs([prepare_next, *jobs])
        for table in self.tables:
            table.decayed_steps[:] = 0
        return total_loss / len(self.examples)

    def _prepare_batch(
        self, step_index: int, triples: Ids, rng: np.random.Generator, dropout_rng: np.random.Generator
    ) -> PreparedBatch:
        """Sample negatives and dropout keys for `triples`, and group their occurrences by table row."""
        batch = corrupt_triples(triples, self.model.config.entity_count, self.settings.negatives or 0, rng)
        decays_all_rows = self.decay > 0 and not self.settings.lazy_l2
        entities, relations = (
            negative_sampling.group_row_occurrences(ids, table.decayed_steps, step_index, decays_all_rows)
            for ids, table in zip((batch.ids.ravel(), batch.relations), self.tables, strict=True)
        )
        return PreparedBatch(
            batch,
            (entities, relations),
            negative_sampling.get_gradient_sources(batch.is_tail, entities.uses),
            dropout_rng.integers(2**62, size=(2, self.slice_count)),
            np.empty((self.slice_count, len(triples), batch.ids.shape[1] - 1), np.float32),
        )

    def _run_forward(self, batch: PreparedBatch | None, slices: Array) -> None:
        """Score `batch` on `slices`. After the last batch, apply all deferred L2 decay instead."""
        if batch:
            arguments = batch, self.hyperparameters, slices, self._get_buffers()[0]
            negative_sampling.run_forward_pass(*self.kernel_model, *arguments)
        elif self.decay:
            for table in self.tables:
                step_counts = (self.step_count - table.decayed_steps).astype(np.float32)
                negative_sampling.flush_lazy_l2_decay(table.slices, step_counts, self.hyperparameters, slices)

    def _differentiate_loss(self, batch: PreparedBatch) -> tuple[float, tuple[Array, Array]]:
        """Return the loss of `batch`, its gradient by unscaled score, and a factor per entity occurrence."""
        scores = torch.from_numpy(batch.scores.sum(0)).requires_grad_()
        with torch.enable_grad():
            loss = compute_logistic_loss(scores * self.score_scale, self.settings.clip)
            gradients = torch.autograd.grad(loss, scores)[0].numpy()
        factors = np.hstack([np.ones((len(gradients), 2), np.float32), gradients[:, 1:]])
        return loss.item(), (gradients, factors.take(batch.row_groups[0].uses))

    def _run_backward(
        self, batch: PreparedBatch, gradients: Any, next_batch: PreparedBatch | None, slices: Array
    ) -> None:
        """Update `slices` from the `gradients` of `batch`, and score `next_batch` while they are in cache."""
        arguments = batch, self.hyperparameters, slices, gradients, self._get_buffers()
        negative_sampling.run_backward_pass(*self.kernel_model, *arguments)
        self._run_forward(next_batch, slices)

    def _get_buffers(self) -> tuple[Array, Array, Array, Array]:
        """Return the calling thread's scratch arrays."""
        if not hasattr(self.thread_state, "buffers"):
            self.thread_state.buffers = (
                as_vectors(create_aligned_zeros(2, self.tables[0].width)),
                as_vectors(create_aligned_zeros(4 * self.batch_size, self.tables[0].width)),
                as_vectors(create_aligned_zeros(self.batch_size, self.tables[1].width)),
                np.ones(self.batch_size, np.float32),
            )
        return self.thread_state.buffers

    def sync_weights(self) -> None:
        for original, copy in [*table.list_views() for table in self.tables]:
            original.copy_(copy)

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}.{array}": torch.from_numpy(getattr(table, array))
            for name, table in zip(("entity", "relation"), self.tables, strict=True)
            for array in ("weights", "squares")
        }
