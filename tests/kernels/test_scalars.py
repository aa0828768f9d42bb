import numpy as np
import torch
from numba import njit

from kgelib.kernels import scalars
from kgelib.kernels.matmul import as_array
from kgelib.kernels.softmax import gather_rows


def test_exp_and_log1p_meet_their_documented_tolerances():
    exp, log1p = njit(lambda x: scalars.exp(x)), njit(lambda x: scalars.log1p(x))
    for x in np.linspace(-20, 0, 301, dtype=np.float32):
        np.testing.assert_allclose(exp(x), np.exp(float(x)), rtol=2e-6)
    for x in np.linspace(0, 1, 101, dtype=np.float32):
        np.testing.assert_allclose(log1p(x), np.log1p(float(x)), rtol=1e-6)
    assert 0 <= exp(np.float32(-np.inf)) < 1e-25


def test_from_f32_rounds_to_bfloat16_as_torch_does():
    table = torch.randn(3, 1, 200, generator=torch.Generator().manual_seed(0))
    out = torch.empty(2, 1, 200, dtype=torch.bfloat16)
    gather_rows(table.numpy(), np.array([2, 0]), as_array(out))
    assert torch.equal(out, table[[2, 0]].bfloat16())
