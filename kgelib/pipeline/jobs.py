"""The inputs of a training run: those that determine its weights, and those that do not."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Self

from kgelib.data.graph import Graph
from kgelib.errors import KgelibError
from kgelib.models import get_model_class, resolve_model_name
from kgelib.models.base import Model
from kgelib.pipeline.entity_vectors import EntityVectors, match_entity_vectors
from kgelib.recipes.registry import (
    DEFAULT_MODEL,
    Values,
    get_default_recipe,
    resolve_paths_settings,
    resolve_settings,
)
from kgelib.reranking.settings import PATHS_MODEL, RerankSettings
from kgelib.training.checkpoints import compute_fingerprint


@dataclass(frozen=True)
class TrainingJob:
    """The inputs that determine the weights that a run learns."""

    graph: Graph
    model: str
    recipe: str
    #: `Settings`, unless the model is the reranker alone.
    settings: RerankSettings
    seed: int
    entity_vectors: EntityVectors | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**63:
            raise KgelibError(f"seed must be an integer from 0 to 2^63 - 1, not {self.seed!r}.")
        object.__setattr__(self, "seed", int(self.seed))  # JSON cannot encode a NumPy integer

    @classmethod
    def from_recipe(
        cls, graph: Graph, model: str | type[Model] | None, recipe: str | None, seed: int, overrides: Values
    ) -> Self:
        """Return the job with `recipe`'s settings for `model` on `graph`, updated by `overrides`.

        `overrides` may hold the keyword `entity_vectors` of `train`, which gives `dim` its default.
        """
        overrides, vectors = dict(overrides), None
        source, is_default = overrides.pop("entity_vectors", None), model is None and recipe is None
        if model == PATHS_MODEL:
            if source is not None:
                raise KgelibError(f"{model} has no embedding, and so takes no entity_vectors.")
            recipe = recipe or "fast"
            return cls(
                graph, PATHS_MODEL, recipe, resolve_paths_settings(recipe, graph.stats(), overrides), seed
            )
        name = resolve_model_name(model or DEFAULT_MODEL)
        if source is not None:
            vectors = match_entity_vectors(graph, source)
            overrides.setdefault("dim", vectors.infer_dim(get_model_class(name)))
        recipe = recipe or get_default_recipe(name, overrides)
        if is_default and recipe == "fast" and overrides.setdefault("rerank", True):
            recipe = "compact"
        settings = resolve_settings(recipe, name, graph.stats(), overrides)
        return cls(graph, name, recipe, settings, seed, vectors)

    @property
    def fingerprint(self) -> str:
        """The identifier that names this job's checkpoint."""
        suffix = f"-{self.entity_vectors.checksum[:16]}" if self.entity_vectors else ""
        return compute_fingerprint(self.graph, self.model, self.settings, self.seed) + suffix


@dataclass(frozen=True)
class RuntimeOptions:
    """The keywords of `train` that affect only rounding and dropout masks, or no result at all."""

    device: str = "cpu"
    threads: int | None = None
    compiled: bool = True
    checkpoint: Path | None = None
    progress: bool | None = None
    workers: int | None = None
    scheduler: str | None = None

    @property
    def on_dask(self) -> bool:
        return self.workers is not None or self.scheduler is not None
