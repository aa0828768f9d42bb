"""The recipe `fast`: settings from a graph's size and density, fitted to validation results."""

from math import log2, sqrt

from kgelib.models.base import Model
from kgelib.models.options import Values, is_sparse

#: On very large graphs the entity table shrinks to about this many floats, which is 1 GB.
MAX_TABLE_SIZE = 2**28
#: The maximum multiplications for each side of a validation, and of the test in the record.
VALID_FLOPS, TEST_FLOPS = 5e10, 1e12


def _clip_value(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def is_small(statistics: Values) -> bool:
    """Return whether the graph with these `statistics` has under 5,000 entities."""
    return statistics["entities"] < 5000


def is_large_and_dense(statistics: Values) -> bool:
    """Return whether the graph with these `statistics` needs wider embeddings and less regularization."""
    return not is_small(statistics) and statistics["train"] > 25 * statistics["entities"]


def limit_embedding_width(width: int, statistics: Values) -> int:
    """Reduce `width` to a power of two, at least 64, if the entity table would exceed `MAX_TABLE_SIZE`."""
    return int(_clip_value(2 ** int(log2(MAX_TABLE_SIZE / max(statistics["entities"], 1))), 64, width))


def create_fast_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return the values of the recipe `fast` for `model_class` on a graph with these `statistics`."""
    entity_count, triple_count = max(statistics["entities"], 1), max(statistics["train"], 1)
    density, is_dense = triple_count / entity_count, is_large_and_dense(statistics)
    width, n3 = (512, 0.025) if is_small(statistics) else (1024, 0.012) if is_dense else (512, 0.04)
    width = limit_embedding_width(width, statistics)
    # A sparse graph needs more epochs, as each entity occurs less often, and a small graph has time for more.
    epochs = round(_clip_value(max(38 / sqrt(density), 1e6 / triple_count), 10, 40))
    epochs = max(round(epochs * model_class.recipes.epoch_scale), 5)

    def get_sample_size(split: str, flops: float, minimum: int) -> int | None:
        size = max(int(flops / (entity_count * width * model_class.recipes.score_cost)), minimum)
        return size if size < statistics[split] else None

    return {
        "dim": width // model_class.count_entity_parts(),
        "reciprocal": True,
        "init": "common" if is_sparse(statistics) else "normal",
        "regime": "shared",
        "negatives": 1024 if is_sparse(statistics) else 512,
        "popular_share": 0.5,
        # On other graphs, leaving a query's other true answers among its negatives limits overfitting.
        "filter_negatives": is_dense,
        "batch_size": int(_clip_value(triple_count // 32, 32, 1024)),
        "loss": "softmax",
        "n3": n3,
        "optimizer": "adagrad",
        "learning_rate": round(_clip_value(0.4 / sqrt(density), 0.1, 0.3), 2),
        "final_rate": 0,
        "mixed_precision": True,
        "epochs": epochs,
        "validate_every": max(epochs // 10, 1),
        "patience": 5,
        "valid_sample": get_sample_size("valid", VALID_FLOPS, 500),
        "test_sample": get_sample_size("test", TEST_FLOPS, 1000),
    } | model_class.recipes.fast


def create_compact_recipe(model_class: type[Model], statistics: Values) -> Values:
    """Return the values of the recipe `compact`: `fast` with a smaller embedding, for reranking."""
    values = create_fast_recipe(model_class, statistics)
    if is_small(statistics):
        return values
    return values | {"dim": max(values["dim"] // 2, 32), "negatives": 256}
