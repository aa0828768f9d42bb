"""The settings of reranking, and their values for a graph."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kgelib.models.options import Count, ModelOptions, Values, is_sparse

#: The name of the model that consists of the reranker alone.
PATHS_MODEL = "paths"


class RerankSettings(BaseModel):
    """The settings of the reranker. Each field is a keyword of `kgelib.train`."""

    model_config = ModelOptions.model_config

    rerank: bool = False
    """Rerank the embedding's best answers with path rules, if that raises the held-out validation MRR."""
    rule_length: Annotated[int, Field(ge=1, le=8)] = 2
    """The maximum number of steps in a rule."""
    path_budget: Annotated[int, Field(ge=8, le=2**16)] = 512
    """The number of paths that a query extends at each step. Beyond it, paths are sampled."""
    rule_queries: Count = 20_000
    """The approximate number of training queries from which rules are counted."""
    ranker_valid_triples: Annotated[int, Field(ge=0)] = 20_000
    """The maximum number of validation triples that the ranker is fitted on. With 0, a second embedding is
    trained without some training triples, which take their role."""
    ranker_train_triples: Annotated[int, Field(ge=0)] = 0
    """The number of training triples, hidden from their own features, that the ranker is fitted on first."""
    ranker_width: Annotated[int, Field(ge=1, le=4096)] = 96
    """The number of units in the ranker's first hidden layer."""
    omit_features: Literal["embedding", "paths", "direct_edges", "degrees"] | None = None
    """A group of features that the ranker does not read."""


def create_rerank_recipe(statistics: Values, has_embedding: bool, is_best: bool = False) -> Values:
    """Return the reranker's settings for a graph with these `statistics`, costlier if `is_best`."""
    density, valid_count = statistics["train"] / max(statistics["entities"], 1), statistics["valid"]
    length = 5 if density < 4 else 4 if is_sparse(statistics) else 3 if density < 30 else 2
    if statistics["relations"] > 50:  # long patterns are then too many to count, and each is rare
        length = min(length, 3)
    # The ranker needs about this many triples. An embedding leaves less for it to learn on a small graph.
    train_count = max(20_000 - valid_count, 5000)
    if has_embedding:
        train_count = max(min(15_000 - valid_count, statistics["train"] // 5), 0)
    values: Values = {
        "rerank": True,
        "rule_length": length,
        "path_budget": 1024 if is_sparse(statistics) else 512,
        "rule_queries": 20_000 if is_sparse(statistics) else 30_000,
        # Each validation query scores every entity.
        "ranker_valid_triples": min(20_000, max(2_000_000_000 // max(statistics["entities"], 1), 3000)),
        "ranker_train_triples": train_count,
    }
    if not is_best:
        return values
    return values | {
        "path_budget": 2048 if density < 4 else 1024,
        "rule_queries": 120_000 if density < 4 else 80_000,
        "ranker_valid_triples": 2 * values["ranker_valid_triples"],
        "ranker_train_triples": max((75_000 if density < 4 else 65_000) - valid_count, 0),
        "ranker_width": 192,
    }
