"""On a long input, `explain` runs a Network in place of the tape, but only if that gives the model's own output."""

import numpy as np
import pytest
import torch

import snn_tsa
from snn_tsa.capture.options import RunOptions
from snn_tsa.runs.runner import open_runner
from tests.lowering.test_any_neuron import made
from tests.runs.test_module_runs import assert_close, by_operations

STEPS = 70


def has_network(model, x):
    return open_runner(model, x, RunOptions(), eager=True).run(slice(0, x.shape[1])).network is not None


@pytest.mark.parametrize("name", ["zero_reset", "adaptive_threshold", "an integrator as the head"])
def test_the_network_gives_the_map_of_the_tape(name):
    model, x, _, _ = made(name, STEPS)
    assert has_network(model, x)
    for method in ("gradient", "path-s"):
        assert_close(snn_tsa.explain(model, x, method=method).values, by_operations(model, x, method).values, 1e-4)


@pytest.mark.filterwarnings("ignore::snn_tsa.SnnTsaWarning")
@pytest.mark.parametrize("threshold", [1, 100], ids=["firing on the probe", "silent on the probe too"])
def test_a_late_step_that_differs_is_explained_as_it_is_though_the_samples_are_silent(threshold):
    def model(x):
        u, spikes = 0, []
        for t, frame in enumerate(x):
            u = 0.5 * u + frame @ torch.tensor([0.4, 0.2, 0.1]).expand(6, 3) * (-1 if t == 50 else 1)
            spikes.append((u > threshold).float())
            u = u * (1 - spikes[-1])
        return torch.stack(spikes)

    x = np.zeros((STEPS, 3, 6), np.float32)
    assert not has_network(model, x)
    values = snn_tsa.explain(model, x, target=0).values
    assert (values[50] * values[49] < 0).all()
