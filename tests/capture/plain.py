"""Parts from which the tests of this folder build small models, and the checks that they share."""

import numpy as np
import torch
from torch import nn

from tests.zoo import Written

STEPS, BATCH, CHANNELS, HIDDEN, CLASSES = 8, 5, 6, 9, 4


def linear(inputs, outputs, bias=True):
    """A layer whose neurons fire on most input."""
    layer = nn.Linear(inputs, outputs, bias)
    layer.weight.data.mul_(3).add_(0.75 / inputs)
    return layer


def written(body, inputs=CHANNELS, **more):
    """`body(self, x)` with the layers `fc` and `head`. Two of them have the same weights."""
    torch.manual_seed(1)
    return Written(body, **{"fc": linear(inputs, HIDDEN), "head": linear(HIDDEN, CLASSES)} | more)


def spikes(*shape, seed=0):
    return (
        torch.rand(*shape or (STEPS, BATCH, CHANNELS), generator=torch.Generator().manual_seed(seed)) < 0.45
    ).float()


def lif(currents, fire=lambda u: (u > 1).float(), reset=lambda u, s: u - s):
    u, out = 0, []
    for current in currents:
        u = 0.9 * u + current
        out.append(fire(u))
        u = reset(u, out[-1])
    return torch.stack(out)


def assert_close(found, expected, tolerance=1e-4):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_explains(e, scores):
    """The explanation is of these scores, has a map, and on paths adds up."""
    assert_close(e.scores, scores)
    assert e.values.any()
    if e.method == "path-s":
        total = e.values.reshape(*e.values.shape[:2], -1).sum((0, 2), dtype=float) + e.bias_share + e.residual
        np.testing.assert_allclose(total, e.margin, atol=1e-3 * max(1, np.abs(e.scores).max()))
