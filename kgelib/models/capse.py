"""CapsE: ConvKB's feature maps, routed to an output capsule."""

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor, nn

from kgelib.kernels.indexed_scores import EPSILON
from kgelib.models.base import ModelConfig
from kgelib.models.convkb import FAST_VALUES, TripleFilters
from kgelib.models.options import Count, Recipes

#: A score is this times the logit of the output capsule's length, so that a softmax can separate lengths.
SCORE_SCALE = 4


class CapsE(TripleFilters):
    """The features of each embedding dimension form a capsule, which votes for one output capsule."""

    formula = r"\Vert \mathrm{route}(g([h, r, t] \star w)) \Vert"
    recipes = Recipes(
        fast=FAST_VALUES | {"dim": 32, "negatives": 32, "capsule": 4, "routing": 1},
        epoch_scale=0.5,
        score_cost=8,
    )

    class Options(TripleFilters.Options):
        adjustable = ("routing",)
        capsule: Count
        """The size of CapsE's output capsule."""
        routing: Count
        """The number of CapsE's routing iterations. The first weights all votes equally."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        #: For each dimension, the matrix that maps its features to its vote.
        self.weights = nn.Parameter(torch.empty(config.options.filters, config.dim, config.options.capsule))

    @property
    def uses_kernels(self) -> bool:
        return self.compiled and self.config.options.routing == 1

    @property
    def score_flops(self) -> int:
        return self.config.options.capsule * self.config.options.routing**2 * super().score_flops

    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        capsule, routing = self.config.options.capsule, self.config.options.routing
        if self.may_compile and routing == 1:
            return query_count * (8 * self.feature_count + 3 * capsule * candidate_count)
        return query_count * candidate_count * (2 * self.feature_count + routing * capsule * self.config.dim)

    def reset_parameters(self, generator: torch.Generator) -> None:
        super().reset_parameters(generator)
        self.weights.normal_(0, sqrt(self.config.dim / len(self.weights)), generator=generator)
        # Filter 0 starts as a constant from which the others subtract, so a small distance scores high.
        self.filters[:, 0], self.bias[0] = 0, 1
        self.weights[0, :, 0] = 2 * SCORE_SCALE + sqrt(self.config.dim)
        self.weights[1:, :, 0] = -2 * self.config.dim / len(self.weights)

    def score_weighted_sums(self, sum_features: Callable[[Tensor], Tensor]) -> Tensor:
        component_weights = (self.weights / self.config.dim).unbind(-1)
        return _score_capsules(torch.stack(list(map(sum_features, component_weights)), -1))

    def score_features(self, features: Tensor) -> Tensor:
        # The first iteration weights all votes equally, which is one matmul.
        capsules = features.flatten(-2) @ self.weights.flatten(0, 1) / self.config.dim
        if iteration_count := self.config.options.routing - 1:
            votes = torch.einsum("...fd,fdo->...do", features, self.weights)
            for _ in range(iteration_count):
                squares = capsules.square().sum(-1, keepdim=True)
                squashed = capsules * (squares + EPSILON).sqrt() / (1 + squares)
                agreement = (votes * squashed[..., None, :]).sum(-1, keepdim=True)
                capsules = (agreement.softmax(-2) * votes).sum(-2)
        return _score_capsules(capsules)


def _score_capsules(capsules: Tensor) -> Tensor:
    """Return the scaled logit of the squashed length |s|² / (1 + |s|²) of each of `capsules`."""
    return SCORE_SCALE * (capsules.square().sum(-1) + EPSILON).log()
