"""However a connection is spelled, its Network gives the model's own membranes."""

import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F

import snn_tsa
from tests.zoo import Written

WEIGHTS = torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0))
KERNEL = WEIGHTS[:2, :, :2].reshape(2, 2, 2, 2)

CONNECTIONS = {
    "the signal on the right": lambda x: WEIGHTS[0] @ x,
    "a matrix for each channel": lambda x: x @ WEIGHTS[:2],
    "a vector of weights": lambda x: x @ WEIGHTS[0, 0],
    "one sample at a time": lambda x: torch.stack([WEIGHTS[0].mv(each[0, 0]) for each in x]),
    "addmm with factors": lambda x: torch.addmm(x[:, 1, 0], x[:, 0, 0], WEIGHTS[0], beta=0.5, alpha=2),
    "a running sum": lambda x: x.cumsum(2),
    "a mean over two axes": lambda x: x.mean((1, -1)),
    "a maximum of a sum": lambda x: (x + x.flip(2)).amax(2),
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x, (2, 1)),
    "uneven windows": lambda x: F.adaptive_avg_pool2d(x, 3),
    "pooling with a divisor": lambda x: F.avg_pool2d(x, 2, 1, 1, divisor_override=3),
    "max pooling that rounds up": lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
    "a transposed convolution": lambda x: F.conv_transpose2d(x, KERNEL, WEIGHTS[2, 0, :2]),
    "a convolution of each channel": lambda x: F.conv1d(x.flatten(0, 1), WEIGHTS).unflatten(0, x.shape[:2]),
}


@pytest.mark.parametrize("name", CONNECTIONS)
def test_the_network_gives_the_models_own_membranes(name):
    def body(model, x):
        membranes, steps = model.lif.init_leaky(), []
        for frame in x:
            membranes = model.lif(CONNECTIONS[name](frame), membranes)[1]
            steps.append(membranes)
        return torch.stack(steps)

    torch.manual_seed(0)
    model, (x, other) = Written(body, lif=snn.Leaky(0.8)), torch.rand(2, 6, 5, 2, 4, 4)
    recording = snn_tsa.record(snn_tsa.trace(model, x, time_axis=0, readout="membrane"), other)
    np.testing.assert_allclose(recording.membranes["lif"], model(other), atol=1e-5)
