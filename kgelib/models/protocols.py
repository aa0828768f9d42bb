"""Optional methods of a model. Each has one caller, which has a default for the models without it."""

from typing import Protocol, runtime_checkable

from torch import Tensor

from kgelib.data.graph import Ids


@runtime_checkable
class SupportsTrainingTriples(Protocol):
    def set_training_triples(self, triples: Ids) -> None:
        """Store the training `triples`, shape (triple_count, 3), on which the model's scores depend."""


@runtime_checkable
class SupportsActivationCount(Protocol):
    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        """Return the approximate floats that a training step of this size holds besides its scores."""


@runtime_checkable
class SupportsModuli(Protocol):
    def compute_moduli(self, vectors: Tensor) -> Tensor:
        """Return the absolute values of the complex or quaternion components of `vectors`, for N3."""


@runtime_checkable
class SupportsCorruptions(Protocol):
    def score_corruptions(self, table: Tensor, operators: Tensor, ids: Tensor, is_tail: Tensor) -> Tensor:
        """Replace `kgelib.models.corruptions.score_corruptions`, in the regime `sampled`."""
