"""Dropout from 16 random bits for each element, several times as fast on a CPU as torch's."""

import torch
from torch import Tensor

LEVELS = 2**16


def apply_dropout(values: Tensor, rate: float, training: bool = True) -> Tensor:
    """Zero each of the `values` with probability `rate`, rounded to 1/65,536, and rescale the others."""
    threshold = min(round(rate * LEVELS), LEVELS - 1)
    if not (training and threshold):
        return values
    words = values.new_empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    keep_mask = words.view(torch.int16)[: values.numel()].view(values.shape) >= threshold - LEVELS // 2
    return values * keep_mask.to(values.dtype).mul_(LEVELS / (LEVELS - threshold))
