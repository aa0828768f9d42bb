"""The recipe `best`: `fast` with more computation, allocated by validation results."""

from kgelib.models.base import Model
from kgelib.models.options import Values, is_sparse
from kgelib.recipes.fast import create_fast_recipe, is_large_and_dense, is_small, limit_embedding_width

#: With reranking, the epochs times the training triples are about this many at most.
RERANKED_TRIPLE_VISITS = 5e6


def create_best_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return the values of the recipe `best` for `model_class` on a graph with these `statistics`."""
    values = create_fast_recipe(model_class, statistics)
    width, epochs, changes = 1024, round(1.5 * values["epochs"]), Values()
    density = statistics["train"] / max(statistics["entities"], 1)
    if is_large_and_dense(statistics):
        # Filtered negatives converge sooner, but to a lower MRR.
        epochs, changes = 64, {"n3": 0.008, "negatives": 1024, "filter_negatives": False}
    elif is_sparse(statistics) and not is_small(statistics) and density > 3:
        # Width and negatives improved WN18, where more epochs or a stronger penalty did not.
        width, epochs = 1536, 12
        changes = {"negatives": 4096, "relation_prediction": 0.5, "filter_negatives": True}
        changes["n3"] = 0.04 if density < 6 else 0.008  # YAGO3-10 validated better with the weaker penalty
        # The last epochs differ by less than the noise of a small validation sample.
        sample_size = values["valid_sample"]
        changes |= {"validate_every": 3, "valid_sample": sample_size and 3 * sample_size}
    elif is_sparse(statistics):
        changes = {"n3": round(min(0.2 * statistics["entities"] / max(statistics["train"], 1), 0.1), 3)}
    elif not is_small(statistics):
        epochs, changes = 30, {"n3": 0, "dura": 0.07, "relation_prediction": 2, "filter_negatives": True}
        changes |= {"init": "common", "learning_rate": 0.1}
    if "n3" in changes:
        changes["n3"] *= model_class.recipes.best_n3_scale
    dim = limit_embedding_width(width, statistics) // model_class.count_entity_parts()
    values |= {"dim": dim, "epochs": epochs, "validate_every": max(epochs // 10, 1), "patience": None}
    return values | changes


def create_reranked_best_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return the values of `best` for an embedding that is reranked, and so can be smaller."""
    values = create_best_recipe(model_class, statistics)
    if is_small(statistics):
        return values
    epochs = min(values["epochs"], max(round(RERANKED_TRIPLE_VISITS / max(statistics["train"], 1)), 10))
    return values | {
        "dim": limit_embedding_width(512, statistics) // model_class.count_entity_parts(),
        "negatives": min(values["negatives"], 1024),
        "epochs": epochs,
        "validate_every": max(epochs // 2, 1),
    }
