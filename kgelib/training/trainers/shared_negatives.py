"""The regime `shared`: each true answer is scored against negatives that its batch shares."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

from kgelib.data.graph import Graph, Ids
from kgelib.kernels.matmul import as_array
from kgelib.kernels.softmax import apply_sparse_adagrad, compute_softmax_gradients, sort_row_occurrences
from kgelib.models.base import Model, compute_operators
from kgelib.models.protocols import SupportsModuli
from kgelib.training.losses import compute_adversarial_loss, compute_softmax_loss
from kgelib.training.samplers import SharedNegatives, SharedNegativeSampler
from kgelib.training.settings import Settings
from kgelib.training.trainers.base import TorchTrainer


class SharedNegativesTrainer(TorchTrainer):
    """The reference implementation."""

    def create_examples(self, graph: Graph) -> Ids:
        self.sampler = SharedNegativeSampler(graph, self.settings)
        return self.sampler.examples

    def compute_losses(self, batch: Ids, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        model, negatives = self.model, self.sampler.sample_batch(batch, rng)
        anchor_ids, relation_ids, target_ids = self.to_tensor(batch[:, :3]).T
        ids = torch.cat([anchor_ids, target_ids, self.to_tensor(negatives.candidates)])
        rows = embedding(ids, model.table(), sparse=model.sparse_gradients)
        anchors, targets, candidates = rows.split([len(batch), len(batch), len(negatives.candidates)])
        queries = self.compute_queries(anchors, relation_ids)
        target_scores = model.score_pairs(queries, relation_ids, targets)
        negative_scores = self.score_all(queries, relation_ids, candidates)
        loss = self.compute_mean_loss(target_scores, negative_scores, negatives)
        return loss + self._sum_penalties(anchors, relation_ids, targets, queries) / len(batch), loss

    def compute_mean_loss(self, target_scores: Tensor, scores: Tensor, negatives: SharedNegatives) -> Tensor:
        """Return the loss of `target_scores` against the `scores` of `negatives`, except excluded ones."""
        _, offsets, excluded, starts = map(self.to_tensor, negatives)
        rows = torch.repeat_interleave(starts.diff())
        scores = scores.float().index_put((rows, excluded), self.to_tensor(-torch.inf))
        if margin := self.settings.margin:
            return compute_adversarial_loss(target_scores, scores, margin, self.settings.temperature)
        return compute_softmax_loss(target_scores, scores + offsets)

    def _sum_penalties(
        self, anchors: Tensor, relation_ids: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        """Return the weighted N3, DURA and relation prediction terms, summed over the examples."""
        model, settings, total = self.model, self.settings, anchors.new_zeros(())
        if settings.n3:
            total = total + settings.n3 * self._sum_n3(anchors, relation_ids, targets)
        if settings.dura:
            terms = [queries, targets]
            # Without reciprocal relations, the triple's example in the other direction adds these two.
            if settings.reciprocal and not model.requires_reciprocal:
                terms += [model.head_query(compute_operators(model, relation_ids), targets), anchors]
            total = total + settings.dura * sum(vectors.square().sum() for vectors in terms)
        if settings.relation_prediction:
            operators = compute_operators(model, self.to_tensor(np.arange(len(model.relation))))
            scores = model.compare(model.relation_query(anchors, targets), operators)
            relation_loss = cross_entropy(scores, relation_ids, reduction="sum")
            total = total + settings.relation_prediction * relation_loss
        return total

    def _sum_n3(self, anchors: Tensor, relation_ids: Tensor, targets: Tensor) -> Tensor:
        """Return the sum of the cubed moduli of `anchors`, `targets` and the relations `relation_ids`."""
        model, part_count = self.model, self.model.n3_relation_parts
        compute_moduli = model.compute_moduli if isinstance(model, SupportsModuli) else torch.abs
        total = compute_moduli(anchors).pow(3).sum() + compute_moduli(targets).pow(3).sum()
        if part_count == 0:
            return total
        unique_ids, counts = relation_ids.unique(return_counts=True)
        relations = model.get_relation_embeddings(unique_ids)
        moduli = compute_moduli(relations[:, : part_count * self.settings.dim] if part_count else relations)
        return total + (moduli.pow(3).flatten(1).sum(1) * counts).sum()


class FusedSharedNegativesTrainer(SharedNegativesTrainer):
    """Autograd computes the scores. Kernels compute the softmax, and update only the rows in the batch.

    With an encoder, every row has a gradient, so the torch optimizer does the update.
    """

    compiled = True

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        return model.compiled and (settings.optimizer == "adagrad" or model.has_encoder)

    def train_epoch(self, rng: np.random.Generator) -> float:
        self.model.sparse_gradients = not self.model.has_encoder
        try:
            return super().train_epoch(rng)
        finally:
            self.model.sparse_gradients = False

    def compute_mean_loss(self, target_scores: Tensor, scores: Tensor, negatives: SharedNegatives) -> Tensor:
        if self.settings.loss != "softmax":
            return super().compute_mean_loss(target_scores, scores, negatives)
        return _FusedSoftmaxLoss.apply(target_scores, scores, negatives) / len(scores)

    def apply_gradients(self) -> None:
        if self.model.has_encoder:
            return super().apply_gradients()
        for parameter in self.model.parameters():
            if (gradient := parameter.grad) is None or not gradient.numel():
                continue
            if gradient.is_sparse:
                # Unlike `values` and `indices`, these accept an uncoalesced gradient.
                gradient, rows = gradient._values(), gradient._indices()[0].numpy()
            else:
                rows = np.arange(len(parameter) if parameter.dim() else 1)
            tensors = parameter, self.optimizer.state[parameter]["sum"], gradient.contiguous()
            matrices = (as_array(tensor).reshape(len(tensor), -1) for tensor in torch.atleast_1d(tensors))
            apply_sparse_adagrad(*matrices, sort_row_occurrences(rows), 1.0, self.learning_rate)


class _FusedSoftmaxLoss(torch.autograd.Function):
    """The summed softmax loss, from a kernel that computes its gradients in the same pass."""

    @staticmethod
    def forward(context: Any, target_scores: Tensor, scores: Tensor, negatives: SharedNegatives) -> Tensor:
        inputs = scores.detach(), target_scores.detach()
        context.gradients = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        return torch.tensor(compute_softmax_gradients(*map(as_array, context.gradients), *negatives[1:]))

    @staticmethod
    def backward(context: Any, *scale: Tensor) -> tuple[Tensor | None, ...]:
        score_gradient, target_gradient = (gradient.mul_(scale[0]) for gradient in context.gradients)
        return target_gradient, score_gradient, None
