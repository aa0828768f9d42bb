"""The regime `sampled`, or negative sampling: each true triple is scored against its corruptions."""

import numpy as np
from torch import Tensor
from torch.nn.functional import dropout, embedding, pad

from kgelib.data.graph import Ids
from kgelib.models.corruptions import score_corruptions
from kgelib.models.protocols import SupportsCorruptions
from kgelib.training.losses import compute_logistic_loss
from kgelib.training.samplers import corrupt_triples
from kgelib.training.trainers.base import TorchTrainer


class NegativeSamplingTrainer(TorchTrainer):
    """The reference implementation."""

    def apply_table_dropout(self) -> list[Tensor]:
        """Return the entity table and the relation table after one step's dropout."""
        return [dropout(table, self.settings.dropout) for table in (self.model.table(), self.model.relation)]

    def compute_losses(self, batch: Ids, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        model, settings = self.model, self.settings
        corrupted = corrupt_triples(batch, model.config.entity_count, settings.negatives or 0, rng)
        ids, relation_ids, is_tail = map(self.to_tensor, corrupted)
        entity, relation = self.apply_table_dropout()
        operators = embedding(relation_ids.long(), model.operators(relation))
        inputs = entity, operators, ids.long(), pad(is_tail, (1, 0), value=True)
        if isinstance(model, SupportsCorruptions):
            scores = model.score_corruptions(*inputs)
        else:
            scores = score_corruptions(model, *inputs)
        loss = compute_logistic_loss(scores, settings.clip)
        squares = entity.square().sum() + relation.square().sum() if settings.l2 else 0
        return loss + settings.l2 * 0.5 * squares / self.step_count, loss / scores.numel()
