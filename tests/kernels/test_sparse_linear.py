import pytest
import torch

from kgelib.kernels.sparse_linear import apply_relu_dropout_linear


def create_inputs(pixels, filters, queries, dim, dropout):
    torch.manual_seed(0)
    factors = (torch.rand(filters, queries) >= dropout) * 1.5
    features, linear = torch.randn(pixels, filters, queries), torch.randn(pixels * filters, dim)
    return features.requires_grad_(), factors, linear.requires_grad_()


@pytest.mark.parametrize("dropout", [0, 0.5, 1])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 8), (7, 13, 37, 72), (5, 16, 128, 200)])
def test_the_product_and_its_gradients_are_the_dense_ones(sizes, dropout):
    features, factors, linear = create_inputs(*sizes, dropout)
    out_grads = torch.randn(sizes[2:])
    dense = torch.einsum("pfq,fq,pfd->qd", features.relu(), factors, linear.view(*sizes[:2], -1))
    actual, expected = (
        (hidden, *torch.autograd.grad(hidden, (features, linear), out_grads))
        for hidden in (apply_relu_dropout_linear(features, factors, linear), dense)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_a_diverged_feature_is_not_hidden():
    features, factors, linear = create_inputs(2, 3, 4, 8, 0)
    features.detach()[1, 2, 3] = torch.nan
    is_nan = apply_relu_dropout_linear(features, factors, linear).isnan().any(1)
    assert is_nan.tolist() == [False, False, False, True]
