"""The one interface through which prediction reads a model's scores, and top-k selection."""

from collections.abc import Callable, Iterator
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgelib.data.constraints import LinkConstraints
from kgelib.data.graph import Graph, Ids
from kgelib.errors import KgelibError
from kgelib.evaluation.ranking import get_query_chunk_size, to_finite_array
from kgelib.models.base import Model

Scores = NDArray[np.float32]
TRIPLES_PER_CHUNK = 2048
#: The cost of normalizing and selecting one score, in multiplications of a matrix product.
SELECTION_FLOPS = 64
#: Scoring one triple costs about this many times one entry of a score matrix.
SINGLE_TRIPLE_COST = 200


class Scorer:
    """Scores of `module` for arrays of ids, as NumPy arrays that are checked to be finite.

    A query is a row (anchor, directed relation): see `kgelib.data.query_index`. `score_answers` and
    `score_relations` give minus infinity to a triple that `constraints` excludes. A triple of an
    undirected relation gets the mean score of its two orientations.
    """

    def __init__(self, module: Model, graph: Graph) -> None:
        self._module, self._is_undirected = module, graph.is_undirected
        self.constraints = LinkConstraints(graph)
        self.entity_count, self.relation_count = len(graph.entities), len(graph.relations)
        self.chunk_size = get_query_chunk_size(self.entity_count)
        #: Whether a triple's score as the answer to its head query differs from that for its tail query.
        self.is_directional = module.config.reciprocal
        #: The estimated multiplications for all answers of one query, and for one triple.
        self.query_flops = module.query_flops + self.entity_count * (module.score_flops + SELECTION_FLOPS)
        self.triple_flops = 2 * module.query_flops + SINGLE_TRIPLE_COST * module.score_flops

    @torch.no_grad()
    def score_triples(self, triples: Ids) -> Scores:
        """Return one score for each row of `triples`."""
        scores = np.empty(len(triples), np.float32)
        for rows in split_range(len(triples), TRIPLES_PER_CHUNK):
            scores[rows] = self._compute_scores(self._module.score_triples, triples[rows])
            if len(indices := rows.start + np.flatnonzero(self._is_undirected[triples[rows, 1]])):
                scores[indices] += self._compute_scores(self._module.score_triples, triples[indices, ::-1])
                scores[indices] /= 2
        return scores

    @torch.no_grad()
    def score_answers(self, queries: Ids) -> Scores:
        """Return the scores of all entities as answers to `queries`: shape (queries, entities)."""
        scores = self._compute_scores(self._module.score_answers, queries)
        if len(rows := np.flatnonzero(self._is_undirected[queries[:, 1] % self.relation_count])):
            opposite = queries[rows]
            opposite[:, 1] = (opposite[:, 1] + self.relation_count) % (2 * self.relation_count)
            scores[rows] = (scores[rows] + self._compute_scores(self._module.score_answers, opposite)) / 2
        self.constraints.mask_answers(queries, scores)
        return scores

    @torch.no_grad()
    def score_relations(self, pairs: Ids) -> Scores:
        """Return the scores of all relations for rows (head, tail) of `pairs`: shape (pairs, relations)."""
        scores = self._compute_scores(self._module.score_relations, pairs)
        if self._is_undirected.any():
            opposite_scores = self._compute_scores(self._module.score_relations, pairs[:, ::-1])
            scores = np.where(self._is_undirected, (scores + opposite_scores) / 2, scores)
        relations = np.tile(np.arange(self.relation_count), len(pairs))
        triples = np.insert(pairs.repeat(self.relation_count, axis=0), 1, relations, axis=1)
        scores[~self.constraints.is_candidate(triples).reshape(scores.shape)] = -np.inf
        return scores

    def _compute_scores(self, method: Callable[..., Tensor], ids: Ids) -> Scores:
        """Call the module's `method` with the columns of `ids`."""
        device = self._module.entity.device
        return to_finite_array(method(*(torch.tensor(column.copy(), device=device) for column in ids.T)))


@torch.no_grad()
def compute_similarities(module: Model, entity: int) -> Scores:
    """Return the cosine of the embedding of `entity` with each entity's, and minus infinity with its own.

    The embeddings are centered first, since a component that all entities have says nothing of similarity.
    """
    embeddings = module.embeddings
    mean = embeddings.mean(0)
    norms = torch.cdist(embeddings, mean[None], compute_mode="donot_use_mm_for_euclid_dist")[:, 0]
    norms, centered = norms.clamp(min=1e-12), embeddings[entity] - mean
    similarities = to_finite_array((embeddings @ centered - mean @ centered) / (norms * norms[entity]))
    similarities[entity] = -np.inf
    return similarities


def split_range(length: int, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `chunk_size` items that cover `length` items."""
    return (slice(start, start + chunk_size) for start in range(0, length, chunk_size))


def validate_top(top: int) -> None:
    """Raise KgelibError unless `top` is a positive integer."""
    if not isinstance(top, Integral) or top < 1:
        raise KgelibError(f"top must be a positive integer, not {top!r}.")


def select_top(scores: Scores, top: int) -> tuple[Ids, Ids, Scores]:
    """Return row, column and value of each row's `top` highest `scores` above minus infinity, best first."""
    values, columns = (part.numpy() for part in torch.from_numpy(scores).topk(min(top, scores.shape[1])))
    rows, ranks = np.nonzero(values > -np.inf)
    return rows, columns[rows, ranks], values[rows, ranks]
