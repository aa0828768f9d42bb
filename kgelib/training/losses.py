"""Loss functions on scores, with one row per true triple or query."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def compute_logistic_loss(scores: Tensor, clip: float | None) -> Tensor:
    """Return the sum of `softplus(-label * score)`, with `scores` clipped to ±`clip` and true in column 0."""
    if clip is not None:
        scores = scores.clamp(-clip, clip)
    negated_labels = scores.new_ones(scores.shape[1])
    negated_labels[0] = -1
    return softplus(scores * negated_labels).sum()


def compute_softmax_loss(positives: Tensor, negatives: Tensor) -> Tensor:
    """Return the mean cross-entropy of each score in `positives` against its row of `negatives`."""
    return -torch.cat([positives[:, None], negatives], dim=1).log_softmax(1)[:, 0].mean()


def compute_adversarial_loss(
    positives: Tensor, negatives: Tensor, margin: float, temperature: float
) -> Tensor:
    """Return RotatE's mean loss, which weights `negatives` by a detached softmax at `temperature`."""
    # The lower bounds avoid slow denormals, and the -inf of an excluded negative.
    logits = (temperature * negatives.detach()).nan_to_num(-1e30, neginf=-1e30)
    weights = (logits - logits.amax(1, keepdim=True)).clamp(min=-30).softmax(1)
    positive_losses = softplus(-positives - margin)
    return (positive_losses + (weights * softplus((negatives + margin).clamp(min=-30))).sum(1)).mean() / 2
