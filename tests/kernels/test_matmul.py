from contextlib import contextmanager
from itertools import product

import pytest
import torch

from kgelib.kernels import matmul


@pytest.fixture(params=[False, True], ids=["numpy", "onednn"])
def routine(request, monkeypatch):
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("torch has no oneDNN here")
    monkeypatch.setattr(matmul, "_ONEDNN", request.param)


@pytest.mark.parametrize("rows", [0, 1, 40])
def test_matmul_fills_its_rows_from_any_layout(routine, rows):
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randint(-9, 9, shape, generator=generator) for shape in ((rows, 7), (7, 5)))
    layouts = ((x.float(), x.float().T.contiguous().T) for x in (left, right))
    for operands in product(*layouts):
        buffer = torch.full((rows + 2, 5), torch.nan)
        matmul.matmul_into(*operands, buffer[1:-1])
        assert buffer[1:-1].tolist() == (left @ right).tolist()
        assert buffer[[0, -1]].isnan().all()


@pytest.mark.filterwarnings("error")
def test_an_overflow_is_left_for_the_loop_to_report(routine):
    large, out = torch.full((20, 20), 1e30), torch.empty(20, 20)
    matmul.matmul_into(large, large, out)
    assert out.isinf().all()


def test_bfloat16_support_is_that_of_the_chosen_gpu(monkeypatch):
    current_index = [0]

    @contextmanager
    def select_device(device):
        current_index.append(device.index)
        yield
        current_index.pop()

    monkeypatch.setattr(torch.cuda, "device", select_device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current_index[-1] == 1)
    dtypes = [matmul.get_matmul_dtype(True, torch.device("cuda", index)) for index in range(2)]
    assert dtypes == [torch.float32, torch.bfloat16]
