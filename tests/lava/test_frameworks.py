"""Neurons of other frameworks on Lava, held against the models' own spikes."""

import numpy as np
import pytest
import snn_tsa_lava
import torch
from torch import nn

import snn_tsa
from snn_tsa import UnsupportedModelError
from tests.lowering.test_any_neuron import made
from tests.runs.test_module_runs import assert_close


def in_a_loop(neuron):
    """A neuron of Sinabs, for one step [batch, neurons]."""
    return nn.Sequential(nn.Unflatten(1, (1, -1)), neuron, nn.Flatten())


class SideBySide(nn.Module):
    def __init__(self):
        super().__init__()
        jelly = pytest.importorskip("spikingjelly.activation_based.neuron")
        norse, sinabs = pytest.importorskip("norse.torch"), pytest.importorskip("sinabs")
        single = {"spike_fn": sinabs.activation.SingleSpike}
        self.cells = nn.ModuleDict(
            {
                "if": jelly.IFNode(),
                "if_soft": jelly.IFNode(v_reset=None),
                "lif": jelly.LIFNode(3.0, v_threshold=0.5),
                "lif_soft": jelly.ParametricLIFNode(v_reset=None, v_threshold=0.5),
                "lif_potential": jelly.LIFNode(v_reset=-0.25, v_threshold=0.5),
                "sinabs": in_a_loop(sinabs.layers.LIF(5.0, tau_syn=2.0, norm_input=False, **single)),
                "sinabs_slow": in_a_loop(sinabs.layers.LIF(500.0, tau_syn=2.0, norm_input=False, **single)),
            }
        )
        self.norse, self.fc, self.head = norse.LIFCell(dt=0.002), nn.Linear(6, 8, bias=False), nn.Linear(8, 3)
        self.fc.weight.data = torch.randint(-1, 3, (8, 6)) / 4  # So that membranes often just reach a threshold.

    def forward(self, x):
        state, scores, self.seen = None, [], []
        for current in self.fc(x):
            fired, state = self.norse(current, state)
            self.seen.append([fired, *(cell(current) for cell in self.cells.values())])
            scores.append(self.head(sum(self.seen[-1])))
        return torch.stack(scores)


@pytest.fixture(scope="module")
def side_by_side():
    torch.manual_seed(0)
    model, x = SideBySide().eval(), (torch.rand(30, 4, 6) < 0.5).float()
    network = snn_tsa.trace(model, x)
    with torch.no_grad():
        model(x)
    names = ["norse", *(f"cells.{name}" + ".1" * ("sinabs" in name) for name in model.cells)]
    return network, x, dict(zip(names, map(np.array, zip(*model.seen, strict=True)), strict=True))


def test_float_gives_each_frameworks_own_spikes(side_by_side):
    network, x, spikes = side_by_side
    on_lava, on_engine = snn_tsa_lava.run(network, x), snn_tsa.record(network, x)
    for name, own in spikes.items():
        assert 0 < own.mean() < 1
        np.testing.assert_array_equal(on_lava.spikes[name].reshape(own.shape), own, name)
        assert_close(on_lava.membranes[name], on_engine.membranes[name])
    assert_close(*(snn_tsa.explain(recording).values for recording in (on_lava, on_engine)), 1e-4)


def test_fixed_point_fires_on_reaching_the_threshold(side_by_side):
    network, x, spikes = side_by_side
    on_lava = snn_tsa_lava.run(network, x, precision="fixed")
    np.testing.assert_array_equal(on_lava.spikes["cells.if"], spikes["cells.if"])
    for name, own in spikes.items():  # Lava's `u` always leaks a little, so a spike may come a step later.
        assert np.abs(on_lava.spikes[name].reshape(own.shape).sum(0) - own.sum(0)).max() <= 1, name


@pytest.mark.parametrize(("name", "words"), [("Sinabs, IAF", "several spikes"), ("resonating", "further state")])
def test_what_lava_lacks_is_refused_by_name(name, words):
    model, x, _, axis = made(name)
    with pytest.raises(UnsupportedModelError, match=words):
        snn_tsa_lava.run(snn_tsa.trace(model, x), x.movedim(axis, 0))
