"""The work between the matrix multiplications of a 1-N or 1-x step, on one block of entities.

`scores` has shape (entities, queries), or that flattened; `positives` are flat indices into it. The smoothed
label is `base`, plus `boost` at the positives. Gradients replace the scores.
"""

import numpy as np

from kgelib.kernels.bounds import check_ids
from kgelib.kernels.scalars import F32, exp, from_f32, inline, log1p, loop_kernel, to_f32
from kgelib.kernels.simd import Array

BETAS, EPSILON = (0.9, 0.999), 1e-8


@inline
def _compute_sigmoid_softplus(score: float) -> tuple[float, float]:
    power, is_positive = exp(-abs(score)), score > 0
    sigmoid = (F32(1) if is_positive else power) / (F32(1) + power)
    return sigmoid, (score if is_positive else F32(0)) + log1p(power)


@loop_kernel
def compute_bce_gradients(scores: Array, positives: Array, base: float, boost: float) -> float:
    """Return the summed binary cross-entropy of the flat `scores`, and replace them by its gradients."""
    check_ids(positives, len(scores))
    positive_scores, loss = scores[positives], F32(0)
    for i in range(len(scores)):
        score = to_f32(scores[i])
        sigmoid, softplus = _compute_sigmoid_softplus(score)
        loss += softplus - F32(base) * score
        scores[i] = from_f32(sigmoid - F32(base), scores)
    total = np.float64(loss)
    for index, stored in zip(positives, positive_scores):  # noqa: B905
        total -= boost * to_f32(stored)
        scores[index] = from_f32(_compute_sigmoid_softplus(to_f32(stored))[0] - F32(base + boost), scores)
    return total


@loop_kernel
def compute_sampled_bce_gradients(
    scores: Array, samples: Array, positives: Array, weights: Array, base: float, boost: float
) -> float:
    """Like `compute_bce_gradients`, on `scores[samples]` only. Each query has one positive and one weight."""
    check_ids(samples, len(scores))
    sampled_scores, total = scores[samples], 0.0
    scores[:] = 0
    for i, index in enumerate(samples):
        score, query = to_f32(sampled_scores[i]), np.uint32(index) % np.uint32(len(positives))
        label = F32(base + boost * (index == positives[query]))
        sigmoid, softplus = _compute_sigmoid_softplus(score)
        total += weights[query] * (softplus - label * score)
        scores[index] = from_f32(weights[query] * (sigmoid - label), scores)
    return total


@loop_kernel
def exponentiate_scores(scores: Array, positives: Array, base: float, boosts: Array) -> tuple:
    """Replace each score by exp(score - its query's maximum). `boosts` has shape (queries,).

    Returns the sum of the scores times their labels, and each query's maximum and sum of exponentials.
    """
    check_ids(positives, scores.size)
    flat_scores, count, positive_sum = scores.ravel(), scores.shape[1], 0.0
    for index in positives:
        positive_sum += boosts[np.uint32(index) % np.uint32(count)] * to_f32(flat_scores[index])
    maxima, score_sums, power_sums = np.full(count, F32(-3e38)), np.zeros(count, F32), np.zeros(count, F32)
    for i in range(len(scores)):
        for j in range(count):
            score = to_f32(scores[i, j])
            maxima[j] = score if score > maxima[j] else maxima[j]
            score_sums[j] += score
    for i in range(len(scores)):
        for j in range(count):
            power = exp(to_f32(scores[i, j]) - maxima[j])
            power_sums[j] += power
            scores[i, j] = from_f32(power, scores)
    return positive_sum + base * float(score_sums.sum()), maxima, power_sums


@loop_kernel
def compute_softmax_gradients(
    exps: Array, scales: Array, positives: Array, base: float, boosts: Array
) -> None:
    """Replace `exps`, which `scales` (queries,) turn into probabilities, by cross-entropy gradients."""
    flat_exps, count = exps.ravel(), exps.shape[1]
    positive_exps = flat_exps[positives]
    for i in range(len(exps)):
        for j in range(count):
            exps[i, j] = from_f32(to_f32(exps[i, j]) * scales[j] - F32(base), exps)
    for i, index in enumerate(positives):
        q = np.uint32(index) % np.uint32(count)
        flat_exps[index] = from_f32(to_f32(positive_exps[i]) * scales[q] - F32(base) - boosts[q], exps)


@loop_kernel
def add_decay(weights: Array, decays: Array, gradient: Array) -> None:
    """Add `decays[i] * weights[i]` to each row i of `gradient` (entities, dim)."""
    for i in range(len(weights)):
        if decays[i]:
            for d in range(weights.shape[1]):
                gradient[i, d] = from_f32(to_f32(gradient[i, d]) + decays[i] * weights[i, d], gradient)


@loop_kernel
def apply_adam(
    weights: Array, means: Array, squares: Array, grads: Array, scale: float, learning_rate: float, step: int
) -> None:
    """Take torch's Adam step on flat arrays, for `scale * grads`. The new weights also replace `grads`."""
    step_size, correction = F32(learning_rate / (1 - BETAS[0] ** step)), F32((1 - BETAS[1] ** step) ** -0.5)
    for i in range(len(weights)):
        gradient = to_f32(grads[i]) * F32(scale)
        mean = F32(BETAS[0]) * means[i] + F32(1 - BETAS[0]) * gradient
        square = F32(BETAS[1]) * squares[i] + F32(1 - BETAS[1]) * gradient * gradient
        weight = weights[i] - step_size * mean / (np.sqrt(square) * correction + F32(EPSILON))
        weights[i], means[i], squares[i], grads[i] = weight, mean, square, from_f32(weight, grads)
