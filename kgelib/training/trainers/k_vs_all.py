"""The regime `1-n`, or KvsAll: each distinct query is scored against all entities."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, embedding

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex
from kgelib.kernels import k_vs_all
from kgelib.kernels.matmul import as_array, get_matmul_dtype, matmul_into
from kgelib.kernels.simd import Array
from kgelib.kernels.threads import open_thread_pool
from kgelib.models.base import Model
from kgelib.models.conve import Convolutional
from kgelib.training.settings import Settings
from kgelib.training.trainers.base import TorchTrainer
from kgelib.training.trainers.threaded_projection import ThreadedProjection

ENTITIES_PER_BLOCK = 1024
#: A block's summed loss, and its gradients with respect to the block's scores and to the queries.
BlockGradients = tuple[float, Tensor, Tensor]


class KvsAllTrainer(TorchTrainer):
    """The reference implementation, with binary or softmax cross-entropy."""

    def create_examples(self, graph: Graph) -> Ids:
        """Return rows (anchor, relation id), each repeated as the setting `visits` specifies."""
        self.answers = QueryIndex(graph, graph.train)
        queries = self.answers.get_queries()
        start, stop = self.answers.get_answer_spans(*queries.T)
        return queries.repeat(np.rint((stop - start) ** self.settings.visits).astype(np.int64), axis=0)

    @property
    def bce_targets(self) -> tuple[float, float]:
        """The smoothed target of a false answer, and the increment for a true one."""
        smoothing = self.settings.label_smoothing
        return (1 / self.model.config.entity_count if smoothing else 0.0), 1 - smoothing

    def compute_answer_weights(self, batch: Ids) -> Array:
        """Return each entity's total weight as an answer in `batch`, where a query's weights sum to 1."""
        rows, answers = self.answers.get_answer_pairs(*batch.T)
        weights = np.bincount(answers, 1 / np.bincount(rows)[rows], self.model.config.entity_count)
        return weights.astype(np.float32)

    def compute_losses(self, batch: Ids, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        anchor_ids, relation_ids = self.to_tensor(batch).T
        table = self.model.table()
        queries = self.compute_queries(embedding(anchor_ids, table), relation_ids)
        scores = self.score_all(queries, relation_ids, table).float()
        pairs = tuple(map(self.to_tensor, self.answers.get_answer_pairs(*batch.T)))
        labels = torch.zeros_like(scores).index_put_(pairs, scores.new_ones(()))
        if self.settings.loss == "softmax":
            targets = labels / labels.sum(1, keepdim=True)
            loss = cross_entropy(scores, targets, label_smoothing=self.settings.label_smoothing)
        else:
            false_target, increment = self.bce_targets
            loss = binary_cross_entropy_with_logits(scores, false_target + increment * labels)
        if not self.settings.dura:
            return loss, loss
        answer_weights = self.to_tensor(self.compute_answer_weights(batch))
        squares = queries.square().sum() + answer_weights @ table.square().sum(1)
        return loss + self.settings.dura * squares / len(batch), loss


class CompiledKvsAllTrainer(KvsAllTrainer):
    """Autograd computes the queries. Kernels score and update the entity table in cache-sized blocks."""

    compiled = True

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        is_plain = model.has_dot_product_score and not model.has_encoder
        return model.compiled and is_plain and settings.optimizer == "adam"

    def __init__(self, model: Model, graph: Graph, settings: Settings) -> None:
        super().__init__(model, graph, settings)
        self.dtype = get_matmul_dtype(settings.mixed_precision, model.entity.device)
        self.entity_state = self.optimizer.state[model.entity]
        self.block_starts = range(0, model.config.entity_count, ENTITIES_PER_BLOCK)

    def train_epoch(self, rng: np.random.Generator) -> float:
        # Each block holds in turn the candidates, their gradient, and the next step's candidates.
        self.blocks = self.model.entity.detach().to(self.dtype, copy=True).split(ENTITIES_PER_BLOCK)
        with open_thread_pool() as self.run_jobs:
            if not isinstance(model := self.model, Convolutional):
                return super().train_epoch(rng)
            adam_state = self.optimizer.state[model.linear]
            model.projector = ThreadedProjection(
                model, adam_state, self.learning_rate, self.dtype, self.run_jobs
            )
            try:
                return super().train_epoch(rng)
            finally:
                model.projector = None

    def train_step(self, batch: Ids, rng: np.random.Generator) -> Tensor:
        anchor_ids, relation_ids = self.to_tensor(batch[:, :2]).T
        anchors = self.model.entity.detach()[anchor_ids].requires_grad_()
        queries = self.compute_queries(anchors, relation_ids)
        cast_queries = queries.detach().to(self.dtype)
        results, scale = self.differentiate_blocks(cast_queries.T.contiguous(), batch, rng)
        losses, score_gradients, query_gradients = zip(*results, strict=True)
        query_gradient, decays = torch.stack(query_gradients).sum(0, dtype=torch.float32) * scale, None
        if dura_factor := 2 * self.settings.dura / len(batch):
            query_gradient.add_(queries.detach(), alpha=dura_factor)
            decays = self.compute_answer_weights(batch) * (dura_factor / scale)
        self.optimizer.zero_grad()
        queries.backward(query_gradient)
        self.entity_state["step"] += 1
        assert anchors.grad is not None
        anchor_gradients = (anchors.grad / scale).to(self.dtype)

        def update_block(index: int) -> None:
            """Apply Adam to block `index`, with its gradients as candidates, as anchors and from DURA."""
            block, start = self.blocks[index], self.block_starts[index]
            matmul_into(score_gradients[index], cast_queries, block)
            rows = np.flatnonzero(batch[:, 0] // ENTITIES_PER_BLOCK == index)
            block.index_add_(0, torch.from_numpy(batch[rows, 0] - start), anchor_gradients[rows])
            tables = self.model.entity, self.entity_state["exp_avg"], self.entity_state["exp_avg_sq"]
            arrays = [as_array(table)[start : start + len(block)] for table in tables] + [as_array(block)]
            if decays is not None:
                k_vs_all.add_decay(arrays[0], decays[start:], arrays[-1])
            step_count = int(self.entity_state["step"])
            k_vs_all.apply_adam(*(array.ravel() for array in arrays), scale, self.learning_rate, step_count)

        # The optimizer skips the entity table, which has no gradient from autograd.
        self.run_jobs([self.optimizer.step, *(partial(update_block, i) for i in range(len(self.blocks)))])
        return torch.tensor(sum(losses) * scale)

    def differentiate_blocks(
        self, queries: Tensor, batch: Ids, rng: np.random.Generator
    ) -> tuple[list[BlockGradients], float]:
        """Return each block's gradients for the transposed `queries`, and the factor for a mean loss."""
        rows, answers = self.answers.get_answer_pairs(*batch.T)
        positives = self.split_indices(np.sort(answers * len(batch) + rows), len(batch))
        if self.settings.loss == "softmax":
            return self._differentiate_softmax(queries, batch, positives), 1 / len(batch)

        def differentiate_block(index: int) -> BlockGradients:
            scores, targets = self.score_block(queries, index), self.bce_targets
            loss = k_vs_all.compute_bce_gradients(as_array(scores).ravel(), positives[index], *targets)
            return loss, scores, self.compute_query_gradient(scores, index)

        return self.map_blocks(differentiate_block), 1 / (len(batch) * self.model.config.entity_count)

    def _differentiate_softmax(
        self, queries: Tensor, batch: Ids, positives: list[Ids]
    ) -> list[BlockGradients]:
        """Pass over the blocks twice: for the softmax's normalizer, which spans them, then for gradients."""
        smoothing, (start, stop) = self.settings.label_smoothing, self.answers.get_answer_spans(*batch.T)
        targets = smoothing / self.model.config.entity_count, np.float32((1 - smoothing) / (stop - start))

        def exponentiate_block(index: int) -> tuple[Any, ...]:
            scores = self.score_block(queries, index)
            return scores, *k_vs_all.exponentiate_scores(as_array(scores), positives[index], *targets)

        exponentials, target_scores, maxima, sums = zip(*self.map_blocks(exponentiate_block), strict=True)
        maximum = np.max(maxima, 0)
        factors = np.exp(np.maximum(np.stack(maxima) - maximum, -40))  # the bound avoids slow denormals
        normalizers = (factors * sums).sum(0)
        factors /= normalizers
        log_normalizer = float((maximum + np.log(normalizers)).sum()) / len(self.blocks)

        def differentiate_block(index: int) -> BlockGradients:
            values = exponentials[index]
            k_vs_all.compute_softmax_gradients(as_array(values), factors[index], positives[index], *targets)
            return log_normalizer - target_scores[index], values, self.compute_query_gradient(values, index)

        return self.map_blocks(differentiate_block)

    def split_indices(self, indices: Ids, query_count: int) -> list[Ids]:
        """Split sorted flat `indices` of (entity_count, `query_count`) scores into per-block indices."""
        starts = np.array(self.block_starts) * query_count
        parts = np.split(indices, np.searchsorted(indices, starts[1:]))
        return [part - start for part, start in zip(parts, starts, strict=True)]

    def map_blocks(self, function: Callable[[int], Any]) -> list[Any]:
        """Call `function` with each block's index, on the thread pool."""
        return self.run_jobs([partial(function, index) for index in range(len(self.blocks))])

    def score_block(self, queries: Tensor, index: int) -> Tensor:
        """Return the (block_size, query_count) scores of block `index` for the transposed `queries`."""
        block = self.blocks[index]
        matmul_into(block, queries, scores := block.new_empty(len(block), queries.shape[1]))
        return scores

    def compute_query_gradient(self, score_gradient: Tensor, index: int) -> Tensor:
        """Propagate the `score_gradient` of block `index` to the queries."""
        block = self.blocks[index]
        gradient = block.new_empty(score_gradient.shape[1], block.shape[1])
        matmul_into(score_gradient.T, block, gradient)
        return gradient
