"""The base class of all models: two embedding tables, and scoring as a query compared with candidates.

A relation id of `relation_count` or more denotes the inverse of relation `id - relation_count`, so that a
head query (?, r, t) is the query with anchor t and the inverse of r.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from kgelib.kernels.dropout import apply_dropout
from kgelib.kernels.matmul import compute_dot_products
from kgelib.models.options import ModelOptions, Recipes

#: `score_relations` works in chunks of about this many entity queries, or relation query elements.
QUERIES_PER_CHUNK, ELEMENTS_PER_CHUNK = 8192, 2**24
#: For each capability, its value in a class that defines one of these hooks and does not declare it.
_UNDECLARED_CAPABILITIES = {
    "has_dot_product_score": (False, {"compare", "match"}),
    "has_relation_query": (True, {"relation_query"}),
    "has_relation_transform": (True, {"operators"}),
    "has_encoder": (True, {"table"}),
    "has_fused_kernels": (False, {"tail_query", "head_query", "compare", "match", "operators", "table"}),
}


@dataclass(frozen=True)
class ModelConfig:
    """The argument of a model's constructor."""

    entity_count: int
    relation_count: int
    dim: int
    #: Whether each inverse relation has a separate embedding.
    reciprocal: bool = False
    #: An instance of the model's `Options`. None selects their defaults.
    options: Any = None
    mixed_precision: bool = False


class Model(nn.Module):
    """A knowledge graph embedding model. A subclass defines `tail_query` and `head_query`.

    Hooks take embeddings whose leading dimensions broadcast. The `score_*` methods take ids. A subclass that
    defines another hook and omits the matching `has_*` capability gets the value that is safe for that hook.
    Methods that only some models need are declared in `kgelib.models.protocols`.

    Args:
        config: The sizes and options.
        relation_parts: The number of `dim`-sized parts in a row of the relation table.
    """

    #: The display name, by default the name of the class, and the score function in LaTeX.
    title: ClassVar[str]
    formula: ClassVar[str] = ""
    Options: ClassVar[type[ModelOptions]] = ModelOptions
    recipes: ClassVar[Recipes] = Recipes()
    #: Whether `compare` and `match` are plain dot products.
    has_dot_product_score: ClassVar[bool] = True
    #: Whether the model defines `relation_query`, `operators` and `table`, respectively.
    has_relation_query: ClassVar[bool] = False
    has_relation_transform: ClassVar[bool] = False
    has_encoder: ClassVar[bool] = False
    #: Whether compiled trainers can compute its gradients without calling the hooks.
    has_fused_kernels: ClassVar[bool] = False
    #: Whether it has no `head_query`, and so answers head queries only through reciprocal relations.
    requires_reciprocal: ClassVar[bool] = False
    #: Whether it answers by walking the graph, and so trains only in the regime `reinforce`.
    is_path_based: ClassVar[bool] = False
    #: Whether `transe_epochs` can initialize its entities and the first part of its relations.
    starts_from_transe: ClassVar[bool] = False
    #: Whether every `dim` is valid, so that `kgelib.tune` may search it.
    supports_any_dim: ClassVar[bool] = True
    #: The number of leading `dim`-sized parts of a relation that the N3 penalty covers. None means all.
    n3_relation_parts: ClassVar[int | None] = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.title = vars(cls).get("title", cls.__name__)
        for capability, (value, hooks) in _UNDECLARED_CAPABILITIES.items():
            nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & {capability, *hooks})
            setattr(cls, capability, nearest.get(capability, value))

    def __init__(self, config: ModelConfig, relation_parts: int = 1) -> None:
        super().__init__()
        self.config = replace(config, options=config.options or self.Options())
        relation_rows = config.relation_count * (2 if config.reciprocal else 1)
        self.entity = nn.Parameter(torch.empty(config.entity_count, self.count_entity_parts() * config.dim))
        self.relation = nn.Parameter(torch.empty(relation_rows, relation_parts * config.dim))
        #: Set by a trainer that updates only the rows in a batch.
        self.sparse_gradients = False
        #: False selects the reference implementation in torch.
        self.may_compile = True

    @classmethod
    def count_entity_parts(cls) -> int:
        """Return the number of `dim`-sized parts in a row of the entity table."""
        return 1

    @property
    def compiled(self) -> bool:
        """Whether operations run on compiled CPU kernels."""
        return self.may_compile and self.entity.is_cpu and self.entity.dtype == torch.float32

    @property
    def embeddings(self) -> Tensor:
        """The entity vectors of `table`, without any bias column."""
        return self.table()

    @property
    def query_flops(self) -> int:
        """The approximate multiplications in one query vector, or 0 if they are negligible."""
        return 0

    @property
    def score_flops(self) -> int:
        """The approximate cost of one score, in multiplications of a matmul."""
        return self.entity.shape[1]

    def count_parameters(self) -> int:
        """Return the number of trainable scalars."""
        return sum(parameter.numel() for parameter in self.parameters())

    def reset_parameters(self, generator: torch.Generator) -> None:
        """Initialize parameters from `generator`, after the setting `init` has filled both tables."""

    def table(self) -> Tensor:
        """Return the entity vectors that are scored, shape (entity_count, width), from any encoder."""
        return self.entity

    def operators(self, relation_rows: Tensor) -> Tensor:
        """Transform `relation_rows` of the relation table into the operators that the query hooks take."""
        return relation_rows

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return the vectors to compare with candidate tails, from `head` and the operator `relation`."""
        raise NotImplementedError

    def head_query(self, relation: Tensor, tail: Tensor) -> Tensor:
        """Return the vectors to compare with candidate heads, from the operator `relation` and `tail`."""
        raise NotImplementedError

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        """Return the vectors to compare with candidate operators, from `head` and `tail`. Optional."""
        raise NotImplementedError

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score all `candidates` for all `queries`, giving shape (query_count, candidate_count)."""
        return compute_dot_products(queries, candidates)

    def match(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score each of `queries` with the corresponding one of `candidates`, reducing the last dimension."""
        return (queries * candidates).sum(-1)

    def get_relation_embeddings(self, relation_ids: Tensor) -> Tensor:
        """Return the rows of the relation table for `relation_ids`, which may denote inverses."""
        return embedding(relation_ids % len(self.relation), self.relation, sparse=self.sparse_gradients)

    def compute_queries(self, anchor_ids: Tensor, relation_ids: Tensor) -> Tensor:
        """Return the query vectors for the entities `anchor_ids` and the relations `relation_ids`."""
        return self.apply_relations(embedding(anchor_ids, self.table()), relation_ids)

    def apply_relations(self, anchors: Tensor, relation_ids: Tensor, dropout: float = 0) -> Tensor:
        """Return the query vectors for the embeddings `anchors`, with `dropout` on the relations."""
        relation = apply_dropout(compute_operators(self, relation_ids), dropout)
        if self.config.reciprocal or (is_tail := relation_ids[..., None] < self.config.relation_count).all():
            return self.tail_query(anchors, relation)
        return torch.where(is_tail, self.tail_query(anchors, relation), self.head_query(relation, anchors))

    def score_all(self, queries: Tensor, relation_ids: Tensor, candidates: Tensor) -> Tensor:
        """Apply `compare`, after any projection of `candidates` by each query's entry in `relation_ids`."""
        return self.compare(queries, candidates)

    def score_pairs(self, queries: Tensor, relation_ids: Tensor, candidates: Tensor) -> Tensor:
        """Apply `match`, after any projection of `candidates` by each query's entry in `relation_ids`."""
        return self.match(queries, candidates)

    def score_answers(self, anchor_ids: Tensor, relation_ids: Tensor) -> Tensor:
        """Score every entity as the answer to each query.

        Args:
            anchor_ids: The known entity of each query, shape (batch_size,).
            relation_ids: Its relation, plus `relation_count` for a head query, shape (batch_size,).

        Returns:
            Scores of shape (batch_size, entity_count). Higher is more plausible.
        """
        return self.score_all(self.compute_queries(anchor_ids, relation_ids), relation_ids, self.table())

    def score_directed(self, anchor_ids: Tensor, relation_ids: Tensor, answer_ids: Tensor) -> Tensor:
        """Return the entries of `score_answers(anchor_ids, relation_ids)` at `answer_ids`, one per query."""
        queries = self.compute_queries(anchor_ids, relation_ids)
        return self.score_pairs(queries, relation_ids, embedding(answer_ids, self.table()))

    def score_triples(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Score triples given as the id tensors `heads`, `relations` and `tails`, which broadcast.

        Returns:
            Scores of the broadcast shape. With reciprocal relations, each is the mean of both directions.
        """
        heads, relations, tails = torch.broadcast_tensors(heads, relations, tails)
        scores = self.score_directed(heads.ravel(), relations.ravel(), tails.ravel())
        if self.config.reciprocal:
            inverses = relations.ravel() + self.config.relation_count
            scores = (scores + self.score_directed(tails.ravel(), inverses, heads.ravel())) / 2
        return scores.view(heads.shape)

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Score every relation between the ids `heads` and `tails`, each of shape (batch_size,).

        Returns:
            The values of `score_triples`, with shape (batch_size, relation_count).
        """
        relation_count = self.config.relation_count

        def score_chunk(heads: Tensor, tails: Tensor) -> Tensor:
            if not self.has_relation_query:
                relations = torch.arange(relation_count, device=heads.device)
                return self.score_triples(heads[:, None], relations, tails[:, None])
            head, tail = self.table()[heads], self.table()[tails]
            forward, *inverse = self.operators(self.relation).split(relation_count)
            scores = self.compare(self.relation_query(head, tail), forward)
            if inverse:
                return (scores + self.compare(self.relation_query(tail, head), *inverse)) / 2
            return scores

        size = QUERIES_PER_CHUNK / relation_count
        size = ceil(ELEMENTS_PER_CHUNK / self.relation.shape[1] if self.has_relation_query else size)
        return torch.cat(list(map(score_chunk, heads.split(size), tails.split(size), strict=True)))


def compute_unique_operators(model: Model, relation_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Return the operators of the distinct relations in `relation_ids`, and each id's index among them."""
    unique_ids, indices = (relation_ids % len(model.relation)).unique(return_inverse=True)
    return model.operators(model.get_relation_embeddings(unique_ids)), indices


def compute_operators(model: Model, relation_ids: Tensor) -> Tensor:
    """Return the operator of each of `relation_ids`. `model` transforms each distinct relation once."""
    if not model.has_relation_transform:
        return model.get_relation_embeddings(relation_ids)
    return torch.embedding(*compute_unique_operators(model, relation_ids))
