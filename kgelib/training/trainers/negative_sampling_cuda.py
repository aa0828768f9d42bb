"""The regime `sampled` for trilinear models on a CUDA device, on the kernels of `kgelib.kernels.cuda`."""

from importlib.util import find_spec
from itertools import batched
from math import ceil, inf

import numpy as np
import torch
from torch import Tensor
lazy from triton import next_power_of_2

from kgelib.data.graph import Graph
from kgelib.kernels.terms import HEAD, RELATION, TAIL
from kgelib.models.base import Model
from kgelib.models.trilinear import Trilinear
from kgelib.training.samplers import Corrupted, corrupt_triples
from kgelib.training.settings import Settings
from kgelib.training.trainers.negative_sampling import NegativeSamplingTrainer
lazy from kgelib.kernels import cuda

#: Batches are sampled, transferred and sorted in chunks of about this many ids and table rows.
IDS_PER_CHUNK = 2**21
#: A triple's rows stay in registers, which limits their width.
MAX_WIDTH = 4096
UPDATE_LANES = 256
#: Triton warns unless it is told whether to fuse multiplications and additions.
FUSED = {"enable_fp_fusion": True}


class CudaNegativeSamplingTrainer(NegativeSamplingTrainer):
    """Samples the same triples and dropout masks as the reference trainer, and has the same state."""

    compiled = True

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        """Require Triton, which comes with torch's CUDA builds for Linux and needs compute capability 8."""
        return (
            isinstance(model, Trilinear)
            and model.has_fused_kernels
            and settings.optimizer == "adagrad"
            and model.entity.shape[1] <= MAX_WIDTH
            and model.may_compile
            and model.entity.is_cuda
            and find_spec("triton") is not None
            and torch.cuda.get_device_capability(model.entity.device) >= (8, 0)
        )

    @property
    def state_layout(self) -> str:
        return "torch"

    def __init__(self, model: Trilinear, graph: Graph, settings: Settings) -> None:
        super().__init__(model, graph, settings)
        self.kernels, self.tables = cuda, (model.entity, model.relation)
        entity_parts, relation_parts = map(model.terms.count_parts, (HEAD, RELATION))
        parts, lanes = next_power_of_2(max(entity_parts, relation_parts)), next_power_of_2(settings.dim)
        self.terms = self.to_tensor(model.terms.get_padded_derivatives(parts))
        terms = self.terms.shape[1]
        self.sizes = settings.negatives, settings.dim, entity_parts, relation_parts, terms, parts, lanes
        self.launch_options = FUSED | {"num_warps": int(np.clip(parts * lanes // 256, 1, 16))}
        self.rows = model.entity.new_empty(self.batch_size, cuda.ROWS.value, parts * settings.dim)
        self.factors = model.entity.new_ones(self.batch_size, 2 + (settings.negatives or 0))

    @torch.no_grad()
    def train_epoch(self, rng: np.random.Generator) -> float:
        counts = self.model.config.entity_count, self.settings.negatives or 0
        corrupted = (corrupt_triples(batch, *counts, rng) for batch in self.generate_batches(rng))
        chunk_size = ceil(IDS_PER_CHUNK / (self.factors.numel() + sum(map(len, self.tables))))
        total_loss = self.to_tensor(0.0)
        with torch.cuda.device_of(total_loss):
            for batches in batched(corrupted, chunk_size, strict=False):
                total_loss += self._run_steps(batches)
        return float(total_loss) / (len(self.examples) * (self.factors.shape[1] - 1))

    def _run_steps(self, batches: tuple[Corrupted, ...]) -> Tensor:
        """Take a step on each of `batches`, and return their summed loss."""
        ids, relations, is_tail = map(self.to_tensor, map(np.concatenate, zip(*batches, strict=True)))
        ids, relations, losses = ids.long(), relations.long(), self.rows.new_empty(len(ids))
        occurrences = self._sort_occurrences(ids, relations, is_tail)
        dropout, clip = self.settings.dropout, float(self.settings.clip or inf)
        hyperparameters = float(self.learning_rate), self.settings.l2 / self.step_count, 1 / (1 - dropout)
        by_step = zip(*(x.split(self.batch_size) for x in (ids, relations, is_tail, losses)), strict=True)
        for step, batch in enumerate(by_step):
            outputs = [torch.native_dropout(x, dropout, True) if dropout else (x, None) for x in self.tables]
            dropped, masks = zip(*outputs, strict=True)
            arguments = self.terms, *dropped, *batch, self.rows, self.factors, clip, *self.sizes
            self.kernels.compute_gradients[len(batch[0]),](*arguments, **self.launch_options)
            for table, mask, (starts, *indices) in zip(self.tables, masks, occurrences, strict=True):
                state, (row_count, width) = (table, self.optimizer.state[table]["sum"], mask), table.shape
                gradient = starts[step * row_count :], *indices, self.factors, self.rows
                grid = (row_count * ceil(width / UPDATE_LANES),)
                sizes = width, self.rows.shape[2], UPDATE_LANES
                self.kernels.apply_adagrad[grid](
                    *state, *gradient, *hyperparameters, *sizes, num_warps=2, **FUSED
                )
        return losses.sum()

    def _sort_occurrences(
        self, ids: Tensor, relations: Tensor, is_tail: Tensor
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Sort each table's occurrences by step and row: return row starts, factor indices and sources."""
        cuda, columns = self.kernels, ids.shape[1]
        triples = torch.arange(len(ids), device=ids.device)[:, None]
        steps, batch_indices = triples // self.batch_size, triples % self.batch_size
        queries = torch.where(is_tail, cuda.TAIL_QUERY.value, cuda.HEAD_QUERY.value)
        entity_slots = torch.full_like(batch_indices, HEAD), torch.full_like(batch_indices, TAIL)
        table_ids = (ids, torch.cat([*entity_slots, queries], 1)), (relations[:, None], RELATION)
        occurrences = []
        for table, (rows, slots) in zip(self.tables, table_ids, strict=True):
            keys, order = (steps * len(table) + rows).ravel().sort(stable=True)
            all_keys = torch.arange(ceil(len(ids) / self.batch_size) * len(table) + 1, device=ids.device)
            # A relation uses its head's factor, which is 1.
            factor_indices = batch_indices * columns + torch.arange(rows.shape[1], device=ids.device)
            sources = batch_indices * cuda.ROWS.value + slots
            starts = torch.searchsorted(keys, all_keys)
            occurrences.append((starts, factor_indices.take(order), sources.take(order)))
        return occurrences
