"""The search for the triples with the highest link scores.

A link score is the mean of two directed scores, so a triple beats a threshold only if one of them does. The
search scans queries against all entities, those with most training answers first, and computes the link score
of each answer whose directed score beats the current top. It is exact once the upper bound of every remaining
query is below that top.
"""

import numpy as np

from kgelib.data.graph import Ids
from kgelib.data.query_index import QueryIndex
from kgelib.data.undirected import orient_triples
from kgelib.errors import KgelibError
from kgelib.prediction.link_scores import LinkScorer, combine_queries
from kgelib.prediction.scoring import Scores, select_top

#: The limit on the multiplications of a named or approximate search: a few minutes on two cores.
MAX_FLOPS = 3e13
#: A search is always exact if scanning all of its queries takes at most this many multiplications: seconds.
EXACT_FLOPS = 1e12
#: Only a full scan of scores with no upper bound is exact, so these get this multiple of `EXACT_FLOPS` for
#: each relation, up to the same multiple of `MAX_FLOPS`. That covers every recipe on FB15k-237 and WN18RR.
UNBOUNDED_FLOPS_FACTOR = 4
#: `EXACT_FLOPS` for a search of named heads or tails, whose time should be in proportion to their number.
EXACT_NAMED_FLOPS = 1e9
#: A larger search of scores that have no upper bound scans this many queries for each relation.
UNBOUNDED_QUERIES_PER_RELATION = 1000
#: The queries of the first round. Each later round doubles that.
FIRST_ROUND_SIZE = 128
#: A search of named heads or tails that cannot be exact computes this many link scores for each result.
SHORTLIST_FACTOR = 4
#: Candidates are scored once this many are waiting, which bounds memory.
MAX_PENDING_CANDIDATES = 1_000_000


class LinkSearch:
    """One search for the `top` triples of `relations` that are not in `known_index`.

    `heads` and `tails` are distinct entity ids, or None for all. After `find_top_links`, `triples` and
    `scores` hold the result, and `is_exact` says whether it is certain to equal an exhaustive search's.
    """

    def __init__(
        self,
        links: LinkScorer,
        known_index: QueryIndex | None,
        relations: Ids,
        heads: Ids | None,
        tails: Ids | None,
        top: int,
    ) -> None:
        self.links, self.known_index, self.relations, self.top = links, known_index, relations, top
        self.entity_count, self.relation_count = links.scorer.entity_count, links.scorer.relation_count
        self.query_flops, self.is_named = links.scorer.query_flops, heads is not None or tails is not None
        #: The anchors of tail queries, then those of head queries. Each side's are the other's answers.
        self.anchors = [np.arange(self.entity_count) if ids is None else ids for ids in (heads, tails)]
        self.triples, self.scores = np.empty((0, 3), np.int64), np.empty(0, np.float32)
        #: For tail queries, then head queries: how many each relation has, given the types that it takes.
        self.query_counts = np.array(
            [
                links.scorer.constraints.count_anchors(relations + side * self.relation_count, anchors)
                for side, anchors in enumerate(self.anchors)
            ]
        )
        self.is_exact, self.searched_count = True, int(self.query_counts.prod(0).sum())
        self.named_count = int(self.query_counts[[heads is not None, tails is not None]].sum())
        self.is_excluded = np.ones((2, self.entity_count), bool)
        self.is_excluded[0, self.anchors[1]] = self.is_excluded[1, self.anchors[0]] = False

    @property
    def threshold(self) -> float:
        """The link score that a triple must exceed to enter the result."""
        return float(self.scores[-1]) if len(self.scores) == self.top else -np.inf

    def find_top_links(self) -> None:
        """Search, or raise KgelibError if the named heads and tails need more than `MAX_FLOPS`."""
        if not self.searched_count:
            return
        smaller_side = int(self.query_counts.sum(1).argmin())
        sides = [0, 1] if self.links.is_directional else [smaller_side]
        query_count = int(self.query_counts[sides].sum())
        unbounded_allowance = UNBOUNDED_FLOPS_FACTOR * min(EXACT_FLOPS * len(self.relations), MAX_FLOPS)
        allowance = EXACT_FLOPS if self.links.normalize else unbounded_allowance
        if not self.is_named and query_count * self.query_flops > allowance:
            return self._search_large_graph()
        shortlist_size = max(
            SHORTLIST_FACTOR * self.top, self.named_count, int(EXACT_NAMED_FLOPS / self.query_flops)
        )
        is_exhaustive = not self.is_named or query_count <= max(
            shortlist_size, SHORTLIST_FACTOR * self.named_count
        )
        if (
            self.is_named
            and (query_count if is_exhaustive else self.named_count) * self.query_flops > MAX_FLOPS
        ):
            raise KgelibError(
                f"Searching {self.named_count:,} queries is over the limit of a few minutes' work. "
                "Name fewer relations, heads or tails."
            )
        if is_exhaustive:
            self._scan_above_threshold(self._list_queries(sides))
        else:
            self._search_shortlist(self._list_queries([smaller_side]), shortlist_size)

    def _list_queries(self, sides: list[int]) -> Ids:
        """Return all tail queries (side 0) and head queries (side 1) of the search, for `sides`."""
        parts = [combine_queries(self.anchors[s], self.relations + s * self.relation_count) for s in sides]
        queries = np.concatenate(parts)
        return queries[self.links.scorer.constraints.accepts_anchor(queries)]

    def _compute_bounds(self, queries: Ids) -> np.ndarray:
        return self.links.compute_upper_bounds(queries, include_training=self.known_index is None)

    def _scan_above_threshold(self, queries: Ids) -> None:
        """Scan `queries` in descending order of their bounds, and skip those below the threshold."""
        bounds = self._compute_bounds(queries)
        order = np.argsort(-bounds, kind="stable")
        round_size = FIRST_ROUND_SIZE if self.links.normalize else len(order)
        while len(order := order[bounds[order] > self.threshold]):
            self._search_queries(queries[order[:round_size]])
            order, round_size = order[round_size:], 2 * round_size

    def _search_large_graph(self) -> None:
        """Scan the affordable queries of highest priority, and find out whether the result is exact."""
        queries, limit = self._prioritize_queries(), int(MAX_FLOPS / 3 / self.query_flops)
        if not self.links.normalize:
            limit = min(limit, UNBOUNDED_QUERIES_PER_RELATION * len(self.relations))
        self._scan_above_threshold(queries[:limit])
        # The queries that are not listed have no training answer, and so a bound of 0 if normalized.
        remaining_bound = float(self._compute_bounds(queries[limit:]).max(initial=0))
        self.is_exact = self.links.normalize and self.threshold >= remaining_bound
        if not self.is_exact:
            self.searched_count = min(self.searched_count, len(queries[:limit]) * self.entity_count)

    def _prioritize_queries(self) -> Ids:
        """Return both queries of each entity in each relation that it has in training, best first.

        Normalized queries are ordered by their number of training answers, and so by their bounds. Others
        are ordered by the rank of that number within their relation, so that every relation is searched.
        """
        answered = self.links.get_training_queries(self.relations)
        opposite = np.stack(
            [answered[:, 0], self.links.reverse_triples(answered[:, [0, 1, 0]])[:, 1]], axis=1
        )
        queries = np.concatenate([answered, opposite[self.links.count_training_answers(opposite) == 0]])
        queries = queries[self.links.scorer.constraints.accepts_anchor(queries)]
        queries = queries[np.lexsort((queries[:, 1], -self.links.count_training_answers(queries)))]
        if self.links.normalize:
            return queries
        queries = queries[np.argsort(queries[:, 1], kind="stable")]
        ranks = np.arange(len(queries)) - np.searchsorted(queries[:, 1], queries[:, 1])
        return queries[np.argsort(ranks, kind="stable")]

    def _search_shortlist(self, queries: Ids, shortlist_size: int) -> None:
        """Compute the link scores of the best `shortlist_size` answers to `queries` by directed score."""
        shortlist, shortlist_scores = self.triples, self.scores
        for rows, scores in self.links.scan_queries(queries):
            self._exclude_answers(queries[rows], scores)
            candidates, candidate_scores = _select_candidates(queries[rows], scores, shortlist_size)
            _, order, shortlist_scores = select_top(
                np.r_[shortlist_scores, candidate_scores][None], shortlist_size
            )
            shortlist = np.concatenate([shortlist, candidates])[order]
        self._insert_candidates(shortlist, shortlist_scores)
        self.is_exact = len(shortlist) < shortlist_size

    def _exclude_answers(self, queries: Ids, scores: Scores) -> None:
        """Set the `scores` of known answers, and of entities that are not searched, to minus infinity."""
        if self.is_named:
            scores[self.is_excluded[queries[:, 1] // self.relation_count]] = -np.inf
        if self.known_index:
            scores[self.known_index.get_answer_pairs(*queries.T)] = -np.inf

    def _search_queries(self, queries: Ids) -> None:
        """Insert every answer to `queries` whose directed score and link score beat the threshold."""
        pending: list[tuple[Ids, Scores]] = []
        limit = 2 * self.top if self.links.graph.undirected_relations else self.top  # an edge may occur twice
        for rows, scores in self.links.scan_queries(queries):
            self._exclude_answers(queries[rows], scores)
            if len(self.scores) < self.top or not self.links.is_directional:
                self._insert_candidates(*_select_candidates(queries[rows], scores, limit, self.threshold))
            if self.links.is_directional:
                pending.append(_select_candidates(queries[rows], scores, None, self.threshold))
            if pending and (
                rows.stop >= len(queries) or sum(len(part[1]) for part in pending) > MAX_PENDING_CANDIDATES
            ):
                self._insert_best_first(*map(np.concatenate, zip(*pending, strict=True)))
                pending = []

    def _insert_best_first(self, candidates: Ids, directed_scores: Scores) -> None:
        """Insert `candidates` in growing batches, and skip those that the rising threshold rules out."""
        other_bounds = self._compute_bounds(self.links.reverse_triples(candidates))
        bounds = np.minimum(directed_scores, (directed_scores + other_bounds) / 2)
        order, batch_size = np.argsort(-bounds), 2 * self.top
        while len(order := order[bounds[order] > self.threshold]):
            self._insert_candidates(candidates[order[:batch_size]], directed_scores[order[:batch_size]])
            order, batch_size = order[batch_size:], 4 * batch_size

    def _insert_candidates(self, candidates: Ids, directed_scores: Scores) -> None:
        """Merge the directed triples `candidates` into the result by their link scores, once each.

        The two orientations of an undirected edge count as one triple.
        """
        if len(candidates):
            triples = np.concatenate([self.triples, self.links.to_triples(candidates)])
            scores = np.concatenate([self.scores, self.links.score_links(candidates, directed_scores)])
            oriented = orient_triples(self.links.graph, triples)
            # The other orientation may not have the named heads and tails.
            triples = triples if self.is_named else oriented
            _, distinct = np.unique(self.links.graph.pack_triples(oriented), return_index=True)
            _, order, self.scores = select_top(scores[distinct][None], self.top)
            self.triples = triples[distinct[order]]


def _select_candidates(
    queries: Ids, scores: Scores, limit: int | None, threshold: float = -np.inf
) -> tuple[Ids, Scores]:
    """Return the directed triples whose `scores` exceed `threshold`, at most `limit`, with those scores."""
    _, rows, peaks = select_top(scores.max(1)[None], limit or len(scores))
    rows = rows[peaks > threshold]
    values = scores[rows].ravel()
    indices = select_top(values[None], limit)[1] if limit else np.flatnonzero(values > threshold)
    row_indices, answers = np.divmod(indices, scores.shape[1])
    return np.column_stack([queries[rows[row_indices]], answers]), values[indices]
