"""How well the rest of a graph supports each of its known triples."""

import numpy as np
import torch

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex, add_inverse_triples
from kgelib.errors import KgelibError
from kgelib.prediction.scoring import Scores
from kgelib.reranking.model import RerankedModel

#: The limit on an audit's estimated time, and the approximate multiplications of two cores in a minute.
MAX_MINUTES, FLOPS_PER_MINUTE = 60, 2e14 / 60
#: The cost of one query: a constant, and a multiple of the number of entities.
QUERY_FLOPS, ENTITY_FLOPS = 2e7, 200


def estimate_audit_minutes(graph: Graph, triples: Ids) -> float:
    """Return roughly how long two cores take to score the distinct queries of `triples`."""
    query_count = len(QueryIndex(graph, triples).get_queries())
    return query_count * (QUERY_FLOPS + ENTITY_FLOPS * len(graph.entities)) / FLOPS_PER_MINUTE


def check_audit_size(graph: Graph, triples: Ids) -> None:
    """Raise KgelibError if the audit of `triples` would take more than `MAX_MINUTES`."""
    if estimate_audit_minutes(graph, triples) > MAX_MINUTES:
        raise KgelibError(
            f"Auditing {len(triples):,} triples is over the limit of about an hour. Name fewer relations."
        )


def compute_support(model: RerankedModel, triples: Ids) -> Scores:
    """Return the log-likelihood ratio of each of `triples`: true, against one entity replaced at random.

    `model` has no embedding and knows `triples`, so each is scored without its own edge. A replacement is
    drawn from the entities on the same side of the relation: half uniformly, and half by frequency.
    """
    generator = model.generator
    anchors, relations, answers = add_inverse_triples(triples, model.config.relation_count).T
    log_odds = model.score_directed(*map(torch.tensor, (anchors, relations, answers))).numpy()
    inverses = generator.adjacency.inverses[relations]
    starts, stops = generator.index.get_answer_spans(answers, inverses)
    frequencies = (stops - starts - 1) / generator.adjacency.edge_counts[inverses]
    replacement_rates = (frequencies + 1 / np.diff(generator.adjacency.anchor_starts)[inverses]) / 2
    log_ratios = np.log(replacement_rates) + np.logaddexp(0, -log_odds)
    return (np.log(2) - np.logaddexp(*log_ratios.reshape(2, -1))).astype(np.float32)
