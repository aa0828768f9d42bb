"""The regime `1-x`, or KvsSample: each triple, in each direction, is scored against sampled false answers."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

from kgelib.data.graph import Graph, Ids
from kgelib.kernels.k_vs_all import compute_sampled_bce_gradients
from kgelib.kernels.matmul import as_array
from kgelib.training.samplers import FilteredNegativeSampler
from kgelib.training.trainers.k_vs_all import BlockGradients, CompiledKvsAllTrainer, KvsAllTrainer


class KvsSampleTrainer(KvsAllTrainer):
    """The reference implementation, which scores only the sampled entities."""

    def create_examples(self, graph: Graph) -> Ids:
        self.sampler = FilteredNegativeSampler(graph, self.settings)
        return self.sampler.examples

    def compute_losses(self, batch: Ids, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        indices, positives, weights = map(self.to_tensor, self.sampler.sample_batch(batch, rng))
        anchor_ids, relation_ids = self.to_tensor(batch[:, :2]).T
        table, rows = self.model.table(), indices % len(batch)
        candidate_ids, columns = torch.unique_consecutive(indices // len(batch), return_inverse=True)
        queries = self.compute_queries(embedding(anchor_ids, table), relation_ids)
        scores = self.score_all(queries, relation_ids, table[candidate_ids]).float()[rows, columns]
        false_target, increment = self.bce_targets
        targets = false_target + increment * (indices == positives[rows])
        loss = binary_cross_entropy_with_logits(scores, targets, weights[rows], reduction="sum")
        return loss, loss


class CompiledKvsSampleTrainer(CompiledKvsAllTrainer):
    """Scores all entities, which is faster than gathering because Adam updates all of them anyway."""

    def create_examples(self, graph: Graph) -> Ids:
        self.sampler = FilteredNegativeSampler(graph, self.settings)
        return self.sampler.examples

    def differentiate_blocks(
        self, queries: Tensor, batch: Ids, rng: np.random.Generator
    ) -> tuple[list[BlockGradients], float]:
        indices, positives, weights = self.sampler.sample_batch(batch, rng)
        scale = float(weights.max())
        relative_weights, block_indices = weights / scale, self.split_indices(indices, len(batch))

        def differentiate_block(index: int) -> BlockGradients:
            scores = self.score_block(queries, index)
            pairs = block_indices[index], positives - self.block_starts[index] * len(batch), relative_weights
            loss = compute_sampled_bce_gradients(as_array(scores).ravel(), *pairs, *self.bce_targets)
            return loss, scores, self.compute_query_gradient(scores, index)

        return self.map_blocks(differentiate_block), scale
