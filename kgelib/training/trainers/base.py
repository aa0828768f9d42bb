"""The interface of a trainer, and its reference implementation with autograd."""

from collections.abc import Iterator
from math import ceil
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import add_inverse_triples
from kgelib.kernels.dropout import apply_dropout
from kgelib.kernels.matmul import get_matmul_dtype
from kgelib.models.base import Model
from kgelib.training.settings import Settings


class Trainer:
    """Trains `model` on `graph` by one regime, an epoch at a time."""

    #: Whether it runs on compiled kernels.
    compiled: ClassVar[bool] = False

    def __init__(self, model: Model, graph: Graph, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.examples = self.create_examples(graph)
        self.batch_size = min(settings.get_batch_size(len(self.examples)), len(self.examples))
        self.step_count = ceil(len(self.examples) / self.batch_size)
        #: The learning rate, which the training loop sets before each epoch.
        self.learning_rate = settings.learning_rate

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        """Return whether this class can train `model`, on its current device, with `settings`."""
        return True

    @property
    def state_layout(self) -> str:
        """The format of `state_dict`. Trainers with equal layouts can resume each other's checkpoints."""
        return "compiled" if self.compiled else "torch"

    def create_examples(self, graph: Graph) -> Ids:
        """Return the rows that an epoch on `graph` visits once each."""
        if self.settings.reciprocal:
            return add_inverse_triples(graph.train, len(graph.relations))
        return graph.train

    def generate_batches(self, rng: np.random.Generator) -> Iterator[Ids]:
        """Yield the examples in batches, shuffled by `rng`."""
        order = rng.permutation(len(self.examples))
        for start in range(0, len(order), self.batch_size):
            yield self.examples.take(order[start : start + self.batch_size], axis=0)

    def train_epoch(self, rng: np.random.Generator) -> float:
        """Train on every example once, sampling with `rng`, and return the mean loss without penalties."""
        raise NotImplementedError

    def sync_weights(self) -> None:
        """Copy the weights into the model, if this trainer works on a copy."""

    def state_dict(self) -> dict[str, Tensor]:
        """Return views of all state that the next epoch depends on. Writing to them restores a checkpoint."""
        raise NotImplementedError


class TorchTrainer(Trainer):
    """A trainer that uses autograd and a torch optimizer, on any device."""

    def __init__(self, model: Model, graph: Graph, settings: Settings) -> None:
        super().__init__(model, graph, settings)
        self.optimizer = _create_optimizer(model, settings)

    def compute_losses(self, batch: Ids, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return the objective to minimize for `batch`, and its mean loss without penalties."""
        raise NotImplementedError

    def to_tensor(self, array: Any) -> Tensor:
        """Return `array` as a tensor on the model's device."""
        device = self.model.entity.device
        if device.type != "cuda":
            return torch.as_tensor(array, device=device)
        # A copy from pageable memory would block until the GPU is idle.
        return torch.as_tensor(array).contiguous().pin_memory().to(device, non_blocking=True)

    def compute_queries(self, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        """Return the query vectors for the embeddings `anchors` and `relation_ids`, with dropout on both."""
        dropout = self.settings.dropout
        return self.model.apply_relations(apply_dropout(anchors, dropout), relation_ids, dropout)

    def score_all(self, queries: Tensor, relation_ids: Tensor, candidates: Tensor) -> Tensor:
        """Score all `candidates` for all `queries`, in bfloat16 where mixed precision applies."""
        is_mixed = self.settings.mixed_precision and self.model.has_dot_product_score
        dtype = get_matmul_dtype(is_mixed, queries.device)
        return self.model.score_all(queries.to(dtype), relation_ids, candidates.to(dtype))

    def apply_gradients(self) -> None:
        """Update the parameters from their gradients."""
        self.optimizer.step()

    def train_step(self, batch: Ids, rng: np.random.Generator) -> Tensor:
        """Take one optimizer step on `batch`, and return its mean loss."""
        objective, loss = self.compute_losses(batch, rng)
        self.optimizer.zero_grad()
        objective.backward()
        self.apply_gradients()
        return loss.detach()

    def train_epoch(self, rng: np.random.Generator) -> float:
        self.model.train()
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        total_loss = self.to_tensor(0.0)
        for batch in self.generate_batches(rng):
            total_loss += self.train_step(batch, rng) * len(batch)
        return float(total_loss) / len(self.examples)

    def state_dict(self) -> dict[str, Tensor]:
        return self.model.state_dict() | {
            f"{name}.{key}": value
            for name, parameter in self.model.named_parameters()
            for key, value in self.optimizer.state[parameter].items()
        }


def _create_optimizer(model: Model, settings: Settings) -> torch.optim.Optimizer:
    """Return the optimizer of `settings` for `model`, with its state already allocated."""
    parameters, learning_rate = list(model.parameters()), settings.learning_rate
    if settings.optimizer == "adagrad":
        initial, fused = settings.accumulator, model.compiled or None
        return torch.optim.Adagrad(parameters, learning_rate, initial_accumulator_value=initial, fused=fused)
    adam = torch.optim.Adam(parameters, learning_rate, fused=True)
    # Adam would allocate its state at the first step, too late for a checkpoint to be read into it.
    for parameter in parameters:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        adam.state[parameter] = {"step": parameter.new_zeros(()), **moments}
    return adam
