"""The regime `pairwise`: margin ranking against one negative per triple, on one thread or by MapReduce."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import ceil
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgelib.data.graph import Graph, Ids
from kgelib.kernels import margin, row_merge
from kgelib.kernels.simd import Array, as_vectors, create_aligned_zeros
from kgelib.kernels.terms import HEAD, Terms
from kgelib.kernels.threads import open_thread_pool
from kgelib.models.base import Model
from kgelib.models.trilinear import Trilinear
from kgelib.training.mapreduce import (
    MapOutput,
    Round,
    map_shard,
    reduce_keys,
    sample_round_examples,
    split_into_shards,
)
from kgelib.training.samplers import compute_tail_probabilities
from kgelib.training.settings import Settings
from kgelib.training.trainers.base import Trainer

#: The keys that one thread reduces at a time take about this many bytes, so that they stay in its cache.
REDUCE_BYTES = 2**20


def _get_kernel_formula(model: Model) -> int | Terms:
    """Return the terms of a trilinear `model`, or the norm of TransE."""
    if not isinstance(model, Trilinear):
        return model.config.options.norm
    # A term of weight 0 gives relations as many parts as entities, whose table they share.
    return Terms((*model.terms.rows, (0, 0, model.terms.count_parts(HEAD) - 1, 0)))


def _split_range(length: int, count: int) -> list[tuple[int, int]]:
    """Split `range(length)` into `count` nearly equal (start, stop) pairs."""
    return list(pairwise(length * i // count for i in range(count + 1)))


class PairwiseTrainer(Trainer):
    """Trains a copy of both embedding tables, stacked as one table with the entities first."""

    compiled = True

    @classmethod
    def supports_model(cls, model: Model, settings: Settings) -> bool:
        return model.compiled and model.has_fused_kernels

    def __init__(self, model: Model, graph: Graph, settings: Settings) -> None:
        super().__init__(model, graph, settings)
        self.formula, self.entity_count = _get_kernel_formula(model), model.config.entity_count
        tail_probabilities = compute_tail_probabilities(graph, settings.corruption)
        self.shards = split_into_shards(self.examples, settings.shards, tail_probabilities)
        #: If set, it runs the map phase of a round in place of this process's threads.
        self.mapper: Callable[[Array, Round], list[MapOutput]] | None = None

        row_count = self.entity_count + model.config.relation_count
        shape = row_count, ceil(settings.dim / margin.LANES), model.count_entity_parts() * margin.LANES
        self.table = create_aligned_zeros(*shape)
        for original, copy in self._list_views():
            copy.copy_(original)
        self.merged = create_aligned_zeros(*shape) if settings.strategy == "bgd" else self.table
        self.squares = create_aligned_zeros(shape[0] if settings.optimizer == "adagrad" else 0, *shape[1:])
        self.squares += settings.accumulator
        #: For entities and for relations, summed over all rounds: the number of keys by writer count.
        self.writers = np.zeros((2, settings.shards + 1), np.int64)
        #: The wall-clock time of `map` and `reduce`, and `work` summed over the map tasks.
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]

    def create_examples(self, graph: Graph) -> Ids:
        """Return the triples in a fixed random order, so that each shard and round is an unbiased sample."""
        return graph.train.take(np.random.default_rng(0).permutation(len(graph.train)), 0)

    def train_epoch(self, rng: np.random.Generator) -> float:
        settings, total_loss = self.settings, 0.0
        assert settings.margin
        ranges = _split_range(len(self.examples), min(settings.syncs, len(self.examples)))
        with open_thread_pool(settings.shards) as run_jobs:
            for i in rng.permutation(len(ranges)):
                seed = int(rng.integers(2**62))
                task = Round(
                    settings.strategy, self.formula, settings.margin, self.learning_rate, seed, *ranges[i]
                )
                total_loss += self._map_and_reduce(task, run_jobs) if task.strategy else self._run_sgd(task)
            if settings.unit_entities:
                parts = np.array_split(as_vectors(self.table)[: self.entity_count], settings.shards)
                run_jobs([partial(margin.normalize_rows, part) for part in parts])
        return total_loss / len(self.examples)

    def _run_sgd(self, task: Round) -> float:
        """Run `task` as the sequential SGD of Algorithm 1, and return its summed loss."""
        rows, losses = as_vectors(self.table), np.zeros(len(self.table), np.float32)
        examples = sample_round_examples(self.shards[0], self.table, task)
        return margin.run_margin_sgd(
            task.formula, rows, rows, examples, task.margin, task.learning_rate, losses
        )

    def _map_and_reduce(self, task: Round, run_jobs: Callable[..., list[Any]]) -> float:
        """Run `task` as one MapReduce round through `run_jobs`, and return its summed loss."""
        start_time = perf_counter()
        if self.mapper:
            outputs = self.mapper(self.table, task)
        else:
            outputs = run_jobs([partial(map_shard, shard, self.table, task) for shard in self.shards])
        map_end_time = perf_counter()
        ranges = _split_range(len(self.table), min(ceil(self.table.nbytes / REDUCE_BYTES), len(self.shards)))
        jobs = [partial(self._reduce_range, task, outputs, *keys) for keys in ranges]
        writers = np.concatenate(run_jobs(jobs))
        for counts, writer_counts in zip(self.writers, np.split(writers, [self.entity_count]), strict=True):
            counts += np.bincount(writer_counts, minlength=len(counts))
        work = sum(part.seconds for part in outputs)
        self.seconds.update(map=map_end_time - start_time, work=work, reduce=perf_counter() - map_end_time)
        return sum(part.loss for part in outputs)

    def _reduce_range(self, task: Round, outputs: list[MapOutput], start: int, stop: int) -> Array:
        """Merge the `outputs` for the keys from `start` to `stop`, and return each key's writer count."""
        assert task.strategy
        writers = reduce_keys(task.strategy, outputs, start, stop, self.merged)
        if task.strategy == "bgd":
            tables = map(as_vectors, (self.table, self.merged, self.squares))
            row_merge.apply_gradient_step(*tables, start + np.flatnonzero(writers), task.learning_rate)
        return writers

    def _list_views(self) -> list[tuple[Tensor, Tensor]]:
        """Return corresponding views of the model's weights and of the table."""
        table = torch.from_numpy(self.table).unflatten(2, (-1, margin.LANES))
        pairs, tables = [], table.tensor_split([self.entity_count])
        for weights, rows in zip((self.model.entity, self.model.relation), tables, strict=True):
            blocks = weights.detach().unflatten(1, (-1, self.settings.dim)).split(margin.LANES, 2)
            pairs += [(x, rows[:, b, : x.shape[1], : x.shape[2]]) for b, x in enumerate(blocks)]
        return pairs

    def sync_weights(self) -> None:
        for original, copy in self._list_views():
            original.copy_(copy)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(getattr(self, name)) for name in ("table", "squares", "writers")}
