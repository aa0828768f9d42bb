"""Knowledge graph embeddings on a CPU."""

from kgelib.errors import KgelibError

# Lazy, so that `kgelib --help` does not wait for torch.
lazy from kgelib.data.graph import Graph
lazy from kgelib.data.loading import load_graph
lazy from kgelib.models import MODELS
lazy from kgelib.pipeline.comparison import compare_models
lazy from kgelib.pipeline.external import evaluate_scores
lazy from kgelib.pipeline.incremental import add_triples, apply_to_graph, refit, update
lazy from kgelib.pipeline.training import train
lazy from kgelib.pipeline.tuning import tune
lazy from kgelib.prediction.model import TrainedModel, load_model

__all__ = [
    "MODELS",
    "Graph",
    "KgelibError",
    "TrainedModel",
    "add_triples",
    "apply_to_graph",
    "compare_models",
    "evaluate_scores",
    "load_graph",
    "load_model",
    "refit",
    "train",
    "tune",
    "update",
]
