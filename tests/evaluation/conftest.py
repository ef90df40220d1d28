import pytest
import snntorch as snn
import torch
from torch import nn


@pytest.fixture
def adder():
    """Makes a model whose scores are `weights @ x`, summed over time with the decay `beta`."""

    def make(weights, beta=1.0):
        weights = torch.tensor(weights, dtype=torch.float32)
        linear = nn.Linear(*weights.T.shape, bias=False)
        linear.weight.data = weights
        return nn.Sequential(linear, snn.Leaky(beta, 1e6, reset_mechanism="none", init_hidden=True, output=True))

    return make
