"""ConvKB, and the convolution that it shares with CapsE: 1 × 3 filters over [head, relation, tail]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from kgelib.kernels.convkb import compute_convkb_scores
from kgelib.models.base import Model, ModelConfig
from kgelib.models.corruptions import score_corruptions
from kgelib.models.options import Count, ModelOptions, Recipes, Values

#: Without kernels, `compare` works in chunks whose feature maps have about this many elements.
ELEMENTS_PER_CHUNK = 2**19
FAST_VALUES: Values = {"reciprocal": False, "init": "normal", "n3": 0, "transe_epochs": 100, "filters": 8}


class TripleFilters(Model):
    """For each filter, a query has the feature map without the candidate's term, then that term's weight."""

    has_dot_product_score = False
    starts_from_transe = True

    class Options(ModelOptions):
        filters: Count
        """The number of convolution filters."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.feature_count = config.options.filters * config.dim
        #: The three rows weight the head, the relation and the tail.
        self.filters = nn.Parameter(torch.empty(3, config.options.filters, 1))
        self.bias = nn.Parameter(torch.zeros(config.options.filters, 1))

    @property
    def uses_kernels(self) -> bool:
        """Whether scores come from `score_weighted_sums`, which never materializes the feature maps."""
        return self.compiled

    @property
    def query_flops(self) -> int:
        return 20 * self.feature_count

    @property
    def score_flops(self) -> int:
        return 4 * self.feature_count

    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        return query_count * self.feature_count * (8 if self.may_compile else 2 * candidate_count)

    def reset_parameters(self, generator: torch.Generator) -> None:
        """Initialize the filters near ±(h + r − t), so that the model starts near TransE."""
        signs = 1 - 2 * (torch.arange(len(self.bias)) % 2)
        self.filters.normal_(0, 0.1, generator=generator)
        self.filters.add_(torch.tensor([1.0, 1, -1])[:, None, None] * signs[:, None])

    def score_features(self, features: Tensor) -> Tensor:
        """Return scores from the rectified feature maps `features`, of shape (..., filters, dim)."""
        raise NotImplementedError

    def score_weighted_sums(self, sum_features: Callable[[Tensor], Tensor]) -> Tensor:
        """Return scores from `sum_features`, which sums each pair's feature maps with given weights."""
        raise NotImplementedError

    def _compute_partial_maps(self, anchor: Tensor, relation: Tensor, anchor_weights: Tensor) -> Tensor:
        """Return the feature maps of `anchor` and `relation`, without the candidate's term."""
        relation_maps = self.bias.addcmul(self.filters[1], relation[..., None, :])
        return relation_maps.addcmul(anchor_weights, anchor[..., None, :])

    def _pack_query(self, anchor: Tensor, relation: Tensor, anchor_row: int) -> Tensor:
        """Return the query for an `anchor` that meets row `anchor_row` of the filters: 0 or 2."""
        anchor_weights, candidate_weights = self.filters[anchor_row], self.filters[2 - anchor_row]
        maps = self._compute_partial_maps(anchor, relation, anchor_weights)
        return torch.cat([maps, candidate_weights.expand(*maps.shape[:-1], 1)], -1).flatten(-2)

    def _unpack_queries(self, queries: Tensor) -> tuple[Tensor, ...]:
        """Split `queries` into the partial feature maps and each filter's weight of the candidate."""
        return queries.unflatten(-1, (-1, self.config.dim + 1)).split(self.config.dim, -1)

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return self._pack_query(head, relation, 0)

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        return self._pack_query(tail, relation, 2)

    def compute_feature_maps(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return the feature maps before ReLU for each of `queries` and the corresponding candidate."""
        partial_maps, weights = self._unpack_queries(queries)
        return partial_maps.addcmul(weights, candidates[..., None, :])

    def match(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return self.score_features(self.compute_feature_maps(queries, candidates).relu_())

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if self.uses_kernels:
            ids = torch.arange(len(candidates)).expand(len(queries), -1)
            maps, weights = (part.contiguous() for part in self._unpack_queries(queries))
            sum_features = partial(compute_convkb_scores, maps, weights[..., 0], candidates, ids)
            return self.score_weighted_sums(sum_features)
        pair_count = max(ELEMENTS_PER_CHUNK // self.feature_count, 1)
        row_chunks = queries[:, None].split(max(pair_count // max(len(candidates), 1), 1))
        chunks = candidates.split(pair_count)
        return torch.cat([torch.cat([self.match(rows, chunk) for chunk in chunks], 1) for rows in row_chunks])

    def score_corruptions(self, table: Tensor, operators: Tensor, ids: Tensor, is_tail: Tensor) -> Tensor:
        """Skip packing the feature maps into queries, which would take as long as scoring them."""
        if not self.uses_kernels:
            return score_corruptions(self, table, operators, ids, is_tail)
        sides = self.filters[::2]
        maps = self._compute_partial_maps(torch.embedding(table, ids[:, :2]), operators[:, None], sides)
        weights, candidate_ids = sides[..., 0].flip(0).repeat(len(ids), 1), ids[:, 1:].repeat_interleave(2, 0)
        sum_features = partial(compute_convkb_scores, maps.flatten(0, 1), weights, table, candidate_ids)
        as_tails, as_heads = self.score_weighted_sums(sum_features).unflatten(0, (-1, 2)).unbind(1)
        return torch.where(is_tail, as_tails, as_heads)


class ConvKB(TripleFilters):
    """The score is a weighted sum of the rectified feature maps."""

    formula = r"\mathrm{vec}\, g([h, r, t] \star w) \cdot W"
    recipes = Recipes(fast=FAST_VALUES | {"dim": 64, "negatives": 64}, epoch_scale=0.5, score_cost=4)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.weights = nn.Parameter(torch.empty(config.options.filters, config.dim))

    def reset_parameters(self, generator: torch.Generator) -> None:
        super().reset_parameters(generator)
        self.weights.uniform_(-2 / len(self.weights), 0, generator=generator)

    def score_features(self, features: Tensor) -> Tensor:
        return features.flatten(-2) @ self.weights.flatten()

    def score_weighted_sums(self, sum_features: Callable[[Tensor], Tensor]) -> Tensor:
        return sum_features(self.weights)
