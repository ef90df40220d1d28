import numpy as np
import pytest

from snn_tsa.values.explanation import Explanation


@pytest.fixture(scope="session")
def explanation_of():
    """Makes an Explanation of three classes that predicts class 1. A class axis in `values` means "all"."""

    def make(values, inputs=None, **fields):
        inputs = values != 0 if inputs is None else inputs
        steps, batch = inputs.shape[:2]
        prediction, probabilities = np.ones(batch, int), np.tile([0.1, 0.7, 0.2], (batch, 1))
        every = np.arange(3)[:, None].repeat(batch, 1)
        defaults = {
            "prediction": prediction,
            "target": every if values.ndim > inputs.ndim else prediction,
            "at": np.full(batch, steps - 1),
            "scores": np.log(probabilities),
            "probabilities": probabilities,
            "method": "tsa-s",
            "readout": "count",
        }
        return Explanation(values, inputs, **defaults | fields)

    return make
