import numpy as np
import pytest

import snn_tsa
from tests.zoo import made


@pytest.fixture(scope="session")
def samples():
    """23 labelled samples of 5 to 19 steps."""
    random = np.random.default_rng(0)
    return [((random.random((random.integers(5, 20), 6)) < 0.3).astype("float32"), i % 3) for i in range(23)]


@pytest.fixture(scope="session")
def network():
    """Six inputs, a hidden layer and three classes, with names."""
    model, x, _ = made("Synaptic")
    return snn_tsa.trace(model, x, channels=list("abcdef"), classes=["$x", "_y", "z"])
