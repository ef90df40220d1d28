"""A strong recurrent loop makes the surrogate gradient explode, and a stronger one path attribution too."""

import warnings

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa


def looped(steps, strength=5):
    torch.manual_seed(0)
    loop = snn.RLeaky(beta=0.8, linear_features=32, init_hidden=True)
    loop.recurrent.weight.data *= strength
    output = snn.Leaky(beta=0.9, reset_mechanism="none", init_hidden=True)
    model, x = nn.Sequential(nn.Linear(5, 32), loop, nn.Linear(32, 2), output), (torch.rand(steps, 4, 5) < 0.5).float()
    model[0].weight.data *= 4
    return snn_tsa.trace(model, x[:5]), x


@pytest.mark.parametrize(("method", "strength"), [("gradient", 5), ("integrated-gradients", 5), ("path-s", 10)])
def test_it_is_warned_of_and_never_gives_nan(method, strength):
    with pytest.warns(snn_tsa.SnnTsaWarning, match="explodes"):
        snn_tsa.explain(*looped(200, strength), method=method)
    with pytest.raises(snn_tsa.UnsupportedModelError, match="beyond what float32 holds"):
        snn_tsa.explain(*looped(3000, strength), method=method)


def test_a_weak_loop_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        snn_tsa.explain(*looped(200, strength=1), method="gradient")
        snn_tsa.explain(*looped(200), method="path-ns")


def test_lookahead_then_starts_from_the_path_map():
    network, x = looped(2000)
    path = snn_tsa.explain(network, x, method="path-ns").values
    first_pass = snn_tsa.explain(network, x, method="lookahead", passes=1).values
    np.testing.assert_allclose(first_pass, path / np.abs(path).sum((0, 2), keepdims=True), atol=1e-6)
