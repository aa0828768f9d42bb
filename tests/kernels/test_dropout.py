import pytest
import torch

from kgelib.kernels.dropout import apply_dropout


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_masks_every_column_at_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = apply_dropout(torch.ones(50_001, 4), rate)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert torch.corrcoef(dropped.T).triu(1).abs().max() < 0.02
