"""The int16 matmul and the sampled backward pass, against float64 products."""

import numpy as np
import pytest

from kgelib.kernels.quantized import PANEL_SIZE, multiply_quantized, quantize_candidates
from kgelib.kernels.sampled_gradients import SAMPLE_COUNT, multiply_sampled_gradients


def multiply_rows(queries, candidates):
    out = np.full((len(queries), len(candidates) + -len(candidates) % PANEL_SIZE), np.nan, np.float32)
    multiply_quantized(queries, quantize_candidates(candidates), out)
    return out[:, : len(candidates)]


def sample_gradients(gradients, candidate_count):
    """Return the sample that each product used, by multiplying it with identity matrices."""
    size = max(len(gradients), candidate_count)
    queries, candidates = np.eye(size, dtype=np.float32)[: len(gradients)], np.eye(size, dtype=np.float32)
    by_query, by_candidate = np.full_like(queries, np.nan), np.full_like(candidates[:candidate_count], np.nan)
    multiply_sampled_gradients(gradients, queries, candidates[:candidate_count], by_query, by_candidate)
    np.testing.assert_array_equal(by_query[:, :candidate_count], by_candidate[:, : len(gradients)].T)
    return by_query[:, :candidate_count]


@pytest.mark.parametrize(("query_count", "candidate_count", "width"), [(1, 1, 1), (7, 17, 5), (101, 48, 300)])
def test_int16_products_are_close_at_any_scale(query_count, candidate_count, width):
    rng = np.random.default_rng(0)
    queries, candidates = (
        (rng.normal(size=(count, width)) * 10 ** rng.uniform(-6, 6, (count, 1))).astype(np.float32)
        for count in (query_count, candidate_count)
    )
    candidates[0] = -queries[0]  # the largest magnitude that a sum can have
    norms = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(candidates, axis=1))
    assert (
        abs(multiply_rows(queries, candidates) - queries.astype(float) @ candidates.T) < 1e-4 * norms
    ).all()


def test_int16_products_keep_zero_and_non_finite_rows():
    products = multiply_rows(np.float32([[0, 0], [np.nan, 1], [np.inf, 1]]), np.float32([[1, 2]]))[:, 0]
    assert products[0] == 0
    assert not np.isfinite(products[1:]).any()


def test_sampled_gradients_keep_each_sum_and_have_the_exact_mean():
    rng = np.random.default_rng(0)
    row = np.exp(2 * rng.normal(size=60))
    scales = rng.uniform(0.5, 1, (1000, 1))
    # The last columns are padding.
    gradients = np.pad(scales * row / row.sum(), ((0, 0), (0, 4)), constant_values=9).astype(np.float32)
    sample = sample_gradients(gradients, len(row)) / scales
    np.testing.assert_allclose(sample.sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(sample.mean(0), row / row.sum(), rtol=0.03, atol=0.003)
    assert np.count_nonzero(sample, axis=1).mean() <= SAMPLE_COUNT


def test_few_large_gradients_are_not_sampled():
    gradients = np.float32([[0, 0.5, 0.25, 0, 0.125], [0, 0, 0, 0, 0], [0, 0, 0, 1e-20, 0]])
    np.testing.assert_allclose(sample_gradients(gradients, 5), gradients, rtol=1e-5)
