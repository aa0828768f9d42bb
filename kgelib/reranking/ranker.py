"""The ranker: a perceptron that scores a candidate's features, fitted by a listwise softmax loss."""

from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, softplus

from kgelib.data.graph import Ids
from kgelib.reranking.kernels.buffers import Floats
from kgelib.reranking.kernels.columns import FEATURE_COUNT, LOG_PROBABILITY

EPOCH_COUNT, WARMUP_STEPS = 4, 10
#: After the first epoch, a false candidate is sampled at this multiple of its softmax probability, and at
#: least at `MIN_SAMPLING_RATE`.
SAMPLES_PER_QUERY, MIN_SAMPLING_RATE = 16, 0.08


class Examples(NamedTuple):
    """The unknown candidates of held-out queries. Query `q` has `row_counts[q]` consecutive rows."""

    queries: Ids
    row_counts: Ids
    features: Floats
    is_true: NDArray[np.bool_]


class Ranker(nn.Module):
    """A perceptron with a bias for each directed relation, and a linear term, initialized from `seed`.

    Its first hidden layer has `width` units.
    """

    means: Tensor
    #: The reciprocal standard deviation of each feature, or 0 if the ranker does not read it.
    scales: Tensor

    def __init__(self, direction_count: int, width: int, seed: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        sizes = FEATURE_COUNT, width, max(width // 4, 32), 1
        self.weights = nn.ParameterList(
            torch.randn(size, inputs, generator=generator) / (3 * inputs) ** 0.5
            for inputs, size in pairwise(sizes)
        )
        self.relation_biases = nn.Parameter(torch.zeros(direction_count, width))
        self.biases = nn.ParameterList(torch.zeros(size) for size in sizes[1:3])
        self.linear = nn.Parameter(torch.zeros(FEATURE_COUNT))
        self.register_buffer("means", torch.zeros(FEATURE_COUNT))
        self.register_buffer("scales", torch.zeros(FEATURE_COUNT))

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """Return the logit of each row of `features`, given the directed `relations` of their queries."""
        first, second, last = self.weights
        first = first * self.scales
        hidden = embedding(relations, self.relation_biases + (self.biases[0] - first @ self.means))
        hidden = linear(hidden.addmm_(features, first.T).relu_(), second, self.biases[1]).relu_()
        return hidden @ last[0] + features @ (self.linear * self.scales)

    @torch.no_grad()
    def enable_features(
        self, features: Floats, is_enabled: NDArray[np.bool_], embedding_weight: float
    ) -> None:
        """Begin to read the columns `is_enabled`, standardized as in `features`.

        A ranker that gains the embedding's columns starts as a mean of itself and the embedding's
        log-probability, which has `embedding_weight`.
        """
        sample = torch.from_numpy(features[:: max(len(features) // 100_000, 1)])
        is_new, is_fitted = torch.from_numpy(is_enabled) & (self.scales == 0), bool(self.scales.any())
        self.means[is_new], self.scales[is_new] = (
            sample.mean(0)[is_new],
            1 / (sample.std(0, correction=0)[is_new] + 0.05),
        )
        if is_new[LOG_PROBABILITY]:
            if is_fitted:
                self.weights[0][:, is_new] = 0
                self.weights[-1].mul_(1 - embedding_weight)
                self.linear.mul_(1 - embedding_weight)
            self.linear[LOG_PROBABILITY] = embedding_weight / self.scales[LOG_PROBABILITY]


def compute_logsumexp(logits: Tensor, query_indices: Tensor, query_count: int) -> Tensor:
    """Return the log of the summed exponentials of each query's `logits`. It is very low if there is none."""
    peaks = logits.new_full((query_count,), -1e4).scatter_reduce(0, query_indices, logits.detach(), "amax")
    return (
        peaks
        + logits.new_full((query_count,), 1e-9)
        .index_add(0, query_indices, (logits - peaks[query_indices]).exp())
        .log()
    )


def fit_ranker(
    ranker: Ranker, examples: Examples, query_indices: Ids, learning_rate: float, seed: list[int]
) -> None:
    """Fit `ranker` to the `examples` at `query_indices`: each true candidate against the false ones."""
    rng, features = np.random.default_rng(seed), torch.from_numpy(examples.features)
    stops, sampling_rates = np.cumsum(examples.row_counts), np.ones(len(features), np.float32)
    batch_count = ceil(len(query_indices) / np.clip(len(query_indices) // 40, 16, 128))
    optimizer = torch.optim.AdamW(ranker.parameters(), fused=True)
    step_count = EPOCH_COUNT * batch_count
    for step in range(step_count):
        if step % batch_count == 0:
            batches = np.array_split(rng.permutation(query_indices), batch_count)
        batch = batches[step % batch_count]
        counts = examples.row_counts[batch]
        rows = np.arange(counts.sum()) + np.repeat(stops[batch] - np.cumsum(counts), counts)
        is_sampled = rng.random(len(rows), np.float32) < sampling_rates[rows]
        rows, owners = (
            rows[is_sampled],
            torch.from_numpy(np.repeat(np.arange(len(batch)), counts)[is_sampled]),
        )
        is_true = torch.from_numpy(examples.is_true[rows])
        relations = torch.from_numpy(examples.queries[batch, 1])[owners]
        logits = ranker(features.index_select(0, torch.from_numpy(rows)), relations)
        weighted = (logits - torch.from_numpy(sampling_rates[rows]).log()).masked_fill(is_true, -1e4)
        gaps = compute_logsumexp(weighted, owners, len(batch))[owners] - logits
        optimizer.param_groups[0]["lr"] = (
            learning_rate * min((step + 1) / WARMUP_STEPS, 1) * (1 - step / step_count)
        )
        optimizer.zero_grad()
        (softplus(gaps[is_true]).sum() / len(batch)).backward()
        optimizer.step()
        rates = (SAMPLES_PER_QUERY * (-gaps.detach()).exp()).clamp(MIN_SAMPLING_RATE, 1)
        sampling_rates[rows] = rates.masked_fill(is_true, 1).numpy()
