"""Construction of a model and its trainer from settings."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from math import sqrt

import numpy as np
import torch

from kgelib.data.graph import Graph
from kgelib.errors import KgelibError
from kgelib.models import get_model_class
from kgelib.models.base import Model, ModelConfig
from kgelib.models.protocols import SupportsTrainingTriples
from kgelib.training.settings import Settings
from kgelib.training.trainers.base import Trainer
from kgelib.training.trainers.k_vs_all import CompiledKvsAllTrainer, KvsAllTrainer
from kgelib.training.trainers.k_vs_sample import CompiledKvsSampleTrainer, KvsSampleTrainer
from kgelib.training.trainers.negative_sampling import NegativeSamplingTrainer
from kgelib.training.trainers.negative_sampling_compiled import CompiledNegativeSamplingTrainer
from kgelib.training.trainers.negative_sampling_cuda import CudaNegativeSamplingTrainer
from kgelib.training.trainers.pairwise import PairwiseTrainer
from kgelib.training.trainers.reinforce import ReinforceTrainer
from kgelib.training.trainers.shared_negatives import FusedSharedNegativesTrainer, SharedNegativesTrainer
from kgelib.training.trainers.shared_negatives_compiled import CompiledSharedNegativesTrainer

#: The trainers of each regime, fastest first.
TRAINERS: dict[str, tuple[type[Trainer], ...]] = {
    "sampled": (CompiledNegativeSamplingTrainer, CudaNegativeSamplingTrainer, NegativeSamplingTrainer),
    "1-n": (CompiledKvsAllTrainer, KvsAllTrainer),
    "1-x": (CompiledKvsSampleTrainer, KvsSampleTrainer),
    "shared": (CompiledSharedNegativesTrainer, FusedSharedNegativesTrainer, SharedNegativesTrainer),
    "pairwise": (PairwiseTrainer,),
    "reinforce": (ReinforceTrainer,),
}


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and `random` from `seed`, and restore them on exit."""
    # A derived seed keeps a constructor's samples independent of those in the embedding tables.
    derived_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng([]):
            for set_seed in torch.default_generator.manual_seed, np.random.seed, random.seed:
                set_seed(derived_seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _construct_model(name: str, entity_count: int, relation_count: int, settings: Settings) -> Model:
    """Call the constructor of the model `name`, and report sizes that torch cannot represent or allocate."""
    sizes = entity_count, relation_count, settings.dim
    try:
        config = ModelConfig(*sizes, settings.reciprocal, settings.options, settings.mixed_precision)
        return get_model_class(name)(config)
    except (RuntimeError, TypeError) as error:
        if not any(cause in str(error).lower() for cause in ("overflow", "allocate memory")):
            raise
        raise KgelibError(f"{name} does not fit in memory with {settings.get_structure()}.") from None


def create_meta_model(name: str, entity_count: int, relation_count: int, settings: Settings) -> Model:
    """Return the model `name` on torch's meta device, where it has shapes and takes no memory."""
    with _seed_global_generators(0), torch.device("meta"):
        return _construct_model(name, entity_count, relation_count, settings)


def create_uninitialized_model(name: str, graph: Graph, settings: Settings, seed: int = 0) -> Model:
    """Return the model `name` for `graph` with uninitialized tables. `seed` covers its constructor."""
    with _seed_global_generators(seed):
        model = _construct_model(name, len(graph.entities), len(graph.relations), settings)
        if isinstance(model, SupportsTrainingTriples):
            model.set_training_triples(graph.train)
    return model


@torch.no_grad()
def create_model(name: str, graph: Graph, settings: Settings, seed: int = 0) -> Model:
    """Return an initialized model on the CPU, so that every device starts from the same weights.

    Args:
        name: The model's name in `kgelib.MODELS`.
        graph: The graph that it will be trained on.
        settings: The result of `resolve_settings` for this model.
        seed: Determines all weights, including those that the constructor samples from global generators.
    """
    model = create_uninitialized_model(name, graph, settings, seed)
    generator = torch.Generator().manual_seed(seed)
    for table in model.entity, model.relation:
        if settings.init in ("uniform", "unit"):
            bound = 6 / sqrt(settings.dim)
            table.uniform_(-bound, bound, generator=generator)
            if settings.init == "unit":
                table.div_(table.norm(dim=1, keepdim=True))
        else:
            deviation = sqrt(2 / (len(table) + settings.dim)) if settings.init == "xavier" else 0.001
            table.normal_(0, deviation, generator=generator)
    if settings.init == "common":
        # A component that all entities share lets a relation favour its frequent answers for a rare anchor.
        model.entity[:, : settings.dim // 16] += 2
    with _seed_global_generators(seed + 1):
        model.reset_parameters(generator)
    return model


def create_trainer(model: Model, graph: Graph, settings: Settings, compiled: bool = True) -> Trainer:
    """Return the fastest trainer of `settings.regime` for `model` and `graph`, in torch unless `compiled`.

    Raises:
        KgelibError: If `graph` is too small, has ids that `model` lacks, or no trainer supports `model`.
    """
    if not len(graph.train) or len(graph.entities) < 2:
        raise KgelibError("Training needs at least one training triple and two entities.")
    # Kernels index the tables with these ids, without bounds checks.
    counts = model.config.entity_count, model.config.relation_count
    if counts != (len(graph.entities), len(graph.relations)):
        raise KgelibError(f"The model is sized for {counts} entities and relations, which the graph is not.")
    if graph.train.min() < 0 or any(graph.train[:, i].max() >= counts[i % 2] for i in range(3)):
        raise KgelibError("The training triples have an entity id or a relation id that is out of range.")
    if (settings.dim, settings.reciprocal) != (model.config.dim, model.config.reciprocal):
        raise KgelibError("dim and reciprocal must be those with which the model was created.")
    model.may_compile = compiled
    for trainer_class in TRAINERS[settings.regime]:
        if trainer_class.supports_model(model, settings):
            return trainer_class(model, graph, settings)
    raise KgelibError(
        f"The regime {settings.regime!r} runs only compiled, on a CPU, for TransE and the trilinear models. "
        "The recipe 'fast' runs anywhere."
    )


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name` with its index, or raise `KgelibError` if it cannot be used."""
    try:
        return torch.zeros(1, device=name).cpu().new_zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise KgelibError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
