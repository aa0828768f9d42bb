"""The convolution and linear layer of ConvE on threads, one job per band, fused with Adam's update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kgelib.kernels import k_vs_all
from kgelib.kernels.matmul import as_array
from kgelib.kernels.threads import Jobs
from kgelib.models.conve import Band, Convolutional, project_band


class ThreadedProjection:
    """Replaces the model's projection for an epoch. Its backward pass also updates the linear layer."""

    def __init__(
        self,
        model: Convolutional,
        adam_state: dict[str, Tensor],
        learning_rate: float,
        dtype: torch.dtype,
        run_jobs: Callable[[Jobs], list[Any]],
    ) -> None:
        self.step_count, self.learning_rate, self.run_jobs = adam_state["step"], learning_rate, run_jobs
        tables = model.linear.detach(), adam_state["exp_avg"], adam_state["exp_avg_sq"]
        self.tables = list(zip(*(table.split(model.band_features) for table in tables), strict=True))
        #: Each band's rows of the linear layer, in the matmul dtype.
        self.copies = [weights.to(dtype, copy=True) for weights, *_ in self.tables]

    def __call__(self, bands: list[Band]) -> Tensor:
        return _JoinedBands.apply(self, *(tensor for band in bands for tensor in band))

    def forward(self, index: int, band: Band) -> tuple[Tensor, list[Tensor]]:
        """Return the output of `band`, which has this `index`, and the leaves of its autograd graph."""
        leaves = [x.detach().requires_grad_() for x in (band.image, band.filters, self.copies[index])]
        with torch.enable_grad():
            band = band._replace(image=leaves[0], filters=leaves[1])
            return project_band(band, leaves[2], True), leaves

    def backward(
        self, index: int, hidden: Tensor, leaves: list[Tensor], output_gradient: Tensor
    ) -> list[Tensor | None]:
        """Update the linear rows of band `index` from `output_gradient`, and return the band's gradients."""
        image, filters, linear = torch.autograd.grad(hidden, leaves, output_gradient)
        self.copies[index] = linear = linear.contiguous()
        arrays = (as_array(table).ravel() for table in (*self.tables[index], linear))
        k_vs_all.apply_adam(*arrays, 1.0, self.learning_rate, int(self.step_count))
        return [image, filters, None, None]


class _JoinedBands(torch.autograd.Function):
    """Joins the threads' separate autograd graphs into one node of the caller's graph."""

    @staticmethod
    def forward(context: Any, projection: ThreadedProjection, *tensors: Any) -> Tensor:
        bands = (Band(*tensors[start : start + 4]) for start in range(0, len(tensors), 4))
        context.projection = projection
        context.parts = projection.run_jobs([partial(projection.forward, *item) for item in enumerate(bands)])
        return torch.stack([hidden for hidden, _ in context.parts]).sum(0, dtype=torch.float32)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        projection, output_gradient = context.projection, gradients[0].to(context.parts[0][0].dtype)
        projection.step_count += 1
        jobs = [
            partial(projection.backward, index, *part, output_gradient)
            for index, part in enumerate(context.parts)
        ]
        return None, *(gradient for band in projection.run_jobs(jobs) for gradient in band)
