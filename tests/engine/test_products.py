"""The compiled products and max pooling, against plain torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from snn_tsa.engine.chain import Chain
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.operations import Conv, Linear, MaxPool


def rows(shape):
    """From empty to full, so that some go to the kernel and some to torch."""
    density = torch.tensor([0, 0.02, 0.1, 0.2, 0.6, 1]).reshape(-1, *[1] * len(shape))
    return torch.randn(6, *shape) * (torch.rand(6, *shape) < density)


def chain_of(operation, shape, dtype="float32"):
    return Chain(Network(tuple(shape), {}, (), dtype=dtype), Connection(INPUT, "layer", (operation,)), "cpu")


def assert_equal_at_events(chain, x, dense):
    y = dense(x.requires_grad_())
    g = torch.randn_like(y)
    expected = torch.autograd.grad(y, x, g)[0]
    x = x.detach()
    torch.testing.assert_close(chain.forward(x[None])[0], y, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(chain.backward(g[None], {})[0], expected, atol=1e-4, rtol=1e-4)
    found = chain.backward(g[None], {}, events=x[None])[0]
    torch.testing.assert_close(found * x, expected * x, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("outputs", [1, 16, 41, 600])
@pytest.mark.parametrize("shape", [(1,), (31,), (77,), (3, 50), (700,)])
def test_linear(shape, outputs):
    torch.manual_seed(0)
    weight = torch.randn(outputs, shape[-1])
    assert_equal_at_events(chain_of(Linear(weight.numpy()), shape), rows(shape), lambda x: x @ weight.T)


def test_double_precision_is_kept():
    torch.manual_seed(0)
    weight, x = torch.randn(20, 40, dtype=torch.float64), rows((40,)).double()
    chain = chain_of(Linear(weight.numpy()), (40,), "float64")
    torch.testing.assert_close(chain.forward(x[None])[0], x @ weight.T, atol=1e-12, rtol=0)


@pytest.mark.parametrize("seed", range(12))
def test_convolution(seed):
    torch.manual_seed(seed)
    channels, outputs, *kernel = (torch.randint(1, 6, (4,)) * torch.tensor([1, 1 + seed % 5, 1, 1])).tolist()
    padding, shape = tuple(torch.randint(0, 4, (2,)).tolist()), (channels, 7, 9)
    weight = torch.randn(outputs, channels, *kernel)
    chain = chain_of(Conv(weight.numpy(), (1, 1), padding, (1, 1)), shape)
    assert_equal_at_events(chain, rows(shape), lambda x: F.conv2d(x, weight, padding=padding))


@pytest.mark.parametrize("seed", range(12))
def test_max_pooling(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (tuple(pair) for pair in rng.integers([[2], [1], [1]], [[4], [4], [3]], (3, 2)).tolist())
    pool = MaxPool(kernel, stride, (seed % 2, seed // 6), dilation, seed % 3 == 0)
    x = torch.from_numpy(rng.integers(-2, 1, (3, 1 + 3 * seed, 8, 9))).float()
    chain = chain_of(pool, x.shape[1:])
    best = chain.forward(x[None])[0]
    torch.testing.assert_close(best, F.max_pool2d(x, kernel, stride, pool.padding, dilation, pool.ceil_mode))
    g = torch.from_numpy(rng.normal(size=best.shape)).float()
    shared = chain.backward(g[None], chain.operands(x[None]))[0]
    torch.testing.assert_close(shared, pool.backward_on_paths(g, x))
    torch.testing.assert_close((shared * x).double().sum(), (g * best).double().sum(), atol=1e-4, rtol=0)
