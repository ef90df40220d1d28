"""In float, Lava gives what snnTorch gives."""

import h5py
import numpy as np
import pytest
import snn_tsa_lava
import snntorch as snn
import torch
from snn_tsa_lava import running
from snntorch.functional import quant
from torch import nn

import snn_tsa
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.operations import Scale

SIZE = 12
EACH = torch.linspace(0.5, 0.95, SIZE)
NEURONS = {
    "leaky": (snn.Leaky, {"beta": 0.9}, "LIF"),
    "leaky_zero": (snn.Leaky, {"beta": 0.9, "reset_mechanism": "zero"}, "LIF"),
    "leaky_none": (snn.Leaky, {"beta": 0.6, "reset_mechanism": "none"}, "LIF"),
    "leaky_zero_now": (snn.Leaky, {"beta": 0.9, "reset_mechanism": "zero", "reset_delay": False}, "LIF"),
    "leaky_now": (snn.Leaky, {"beta": 0.9, "reset_delay": False}, "RuleLIF"),
    "per_neuron": (snn.Leaky, {"beta": EACH, "threshold": 2 * EACH, "graded_spikes_factor": 0.5}, "LIF"),
    "quantized": (snn.Leaky, {"beta": 0.87, "state_quant": quant.state_quant(num_bits=4)}, "RuleLIF"),
    "synaptic": (snn.Synaptic, {"alpha": 0.6, "beta": 0.8, "threshold": 2 * EACH}, "ATRLIF"),
    "synaptic_none": (snn.Synaptic, {"alpha": 0.3, "beta": 0.6, "reset_mechanism": "none"}, "ATRLIF"),
    "synaptic_now": (snn.Synaptic, {"alpha": 0.6, "beta": 0.8, "reset_delay": False}, "RuleLIF"),
    "synaptic_without_leak": (snn.Synaptic, {"alpha": 0.3, "beta": 1.0}, "RuleLIF"),
    "synaptic_zero": (snn.Synaptic, {"alpha": EACH, "beta": 0.8, "reset_mechanism": "zero"}, "LIFRefractory"),
    "synaptic_zero_now": (
        snn.Synaptic,
        {"alpha": 0.6, "beta": 0.8, "reset_mechanism": "zero", "reset_delay": False},
        "LIF",
    ),
    "lapicque": (snn.Lapicque, {"R": 3.0, "C": 1.0, "time_step": 0.7}, "LIF"),
    "rleaky": (snn.RLeaky, {"beta": 0.8, "linear_features": SIZE}, "LIF"),
    "rsynaptic": (snn.RSynaptic, {"alpha": 0.5, "beta": 0.8, "all_to_all": False, "V": -0.4}, "ATRLIF"),
}


class Zoo(torch.nn.Module):
    """Every kind of neuron, side by side, and a head that reads them all."""

    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(6, SIZE)
        self.cells = torch.nn.ModuleDict({name: kind(**given) for name, (kind, given, _) in NEURONS.items()})
        self.head = torch.nn.Linear(SIZE, 3)

    def forward(self, x):
        self.seen = {name: [] for name in self.cells}
        for cell in self.cells.values():
            cell.reset_mem()
        scores = []
        for frame in x:
            for name, cell in self.cells.items():
                self.seen[name].append(cell(self.fc(frame)))
            scores.append(self.head(sum(seen[-1][0] for seen in self.seen.values())))
        return torch.stack(scores)


@pytest.fixture(scope="module")
def zoo():
    torch.manual_seed(0)
    model, x = Zoo(), torch.poisson(torch.full((60, 4, 6), 0.8))
    network = snn_tsa.trace(model, x)
    with torch.no_grad():
        scores = model(x).numpy()
    return model, scores, network, snn_tsa_lava.run(network, x)


@pytest.mark.parametrize("name", NEURONS)
def test_each_neuron_gives_snntorchs_spikes_and_membranes(zoo, name):
    model, _, _, recording = zoo
    spikes, membranes = (torch.stack([step[i] for step in model.seen[name]]).numpy() for i in (0, -1))
    assert 0.02 < np.mean(spikes != 0) < 0.9
    np.testing.assert_array_equal(recording.spikes[f"cells.{name}"], spikes, strict=True)
    np.testing.assert_allclose(recording.membranes[f"cells.{name}"], membranes, atol=2e-5)


def test_a_head_is_computed_from_lavas_spikes(zoo):
    _, scores, network, recording = zoo
    assert recording.network is network and not recording.rounded
    np.testing.assert_allclose(recording.membranes[recording.output], scores, atol=1e-5)


def test_stock_processes_are_used_wherever_they_are_exact(zoo):
    layers = snn_tsa_lava.to_processes(zoo[2]).layers
    assert {name: type(layer).__name__ for name, layer in layers.items()} == {
        f"cells.{name}": process for name, (_, _, process) in NEURONS.items()
    }


def test_convolution_pooling_skips_and_loops_match_the_simulator(maze, maze_on_lava):
    expected, found = snn_tsa.record(*maze), maze_on_lava["float"]
    assert list(found.membranes) == list(expected.membranes)
    for name, spikes in expected.spikes.items():
        assert np.mean(spikes != 0) > 0.02
        np.testing.assert_array_equal(found.spikes[name], spikes, strict=True)
    for name, membranes in expected.membranes.items():
        np.testing.assert_allclose(found.membranes[name], membranes, atol=5e-5)


def test_poolings_and_every_kind_of_process_match_the_simulator(mixed):
    expected, found = snn_tsa.record(*mixed), snn_tsa_lava.run(*mixed)
    for name, spikes in expected.spikes.items():
        assert 0.02 < np.mean(spikes != 0) < 0.9
        np.testing.assert_array_equal(found.spikes[name], spikes, strict=True)
    for name, membranes in expected.membranes.items():
        np.testing.assert_allclose(found.membranes[name], membranes, rtol=1e-5, atol=5e-5)


def test_the_convolutional_network_of_snntorchs_tutorial_gives_its_spikes():
    torch.manual_seed(0)
    first, second, third = (snn.Leaky(beta=0.5, threshold=0.2, init_hidden=True) for _ in range(3))
    model = nn.Sequential(
        nn.Conv2d(1, 12, 5), nn.MaxPool2d(2), first, nn.Conv2d(12, 64, 5), nn.MaxPool2d(2), second,
        nn.Flatten(), nn.Linear(64 * 4 * 4, 10), third,
    )  # fmt: skip
    x, seen = torch.rand(2, 1, 28, 28), {"2": [], "5": [], "8": []}
    recording = snn_tsa_lava.run(snn_tsa.trace(model, x, time_axis=None, steps=8), x, time_axis=None, steps=8)
    for name, spikes in seen.items():
        model[int(name)].reset_mem()
        model[int(name)].register_forward_hook(lambda _, __, output, spikes=spikes: spikes.append(output.detach()))
    for _ in range(8):
        model(x)
    for name, spikes in seen.items():
        assert recording.spikes[name].any()
        np.testing.assert_array_equal(recording.spikes[name], torch.stack(spikes))


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_delays_longer_than_a_synapse_holds_arrive_on_time(one_layer, precision):
    layer = one_layer([[1.0]], beta=0.0, reset="zero-old").layers["lif"]
    weight = (Scale(np.float32(1.5)),)
    connections = Connection(INPUT, "a", weight, 65), Connection("a", "b", weight, 70), Connection("a", "b", weight, 3)
    x = np.zeros((140, 1, 1))
    x[2] = 1
    recording = snn_tsa_lava.run(Network((1,), {"a": layer, "b": layer}, connections), x, precision=precision)
    assert [np.flatnonzero(spikes).tolist() for spikes in recording.spikes.values()] == [[67], [70, 137]]


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_path_attribution_adds_up_on_a_recording_from_lava(maze_on_lava, precision):
    e = snn_tsa.explain(maze_on_lava[precision], method="path-s")
    total = e.values.sum((0, 2, 3, 4)) + e.bias_share + e.residual
    np.testing.assert_allclose(total, e.margin, atol=1e-4)
    assert e.values.any() and e.bias_share.all()
    assert e.residual.any() == (precision == "fixed")


@pytest.mark.parametrize("reset", ["none", "subtract"])
def test_a_huge_threshold_leaves_the_membrane_exact(one_layer, reset):
    network, x = one_layer([[0.3]], alpha=0.5, threshold=1e30, reset=reset), np.ones((5, 1, 1))
    expected = snn_tsa.record(network, x).membranes["lif"]
    np.testing.assert_allclose(snn_tsa_lava.run(network, x).membranes["lif"], expected, rtol=1e-6)


def test_a_static_input_too_large_for_one_run_is_split(one_layer, monkeypatch):
    network, x = one_layer([[0.3, 0.2], [-0.1, 0.7]]), np.array([[1, 0], [0.5, 2], [3, 1]])
    monkeypatch.setattr(running, "SYNAPSES_AT_ONCE", 12)
    found = snn_tsa_lava.run(network, x, time_axis=None, steps=9)
    expected = snn_tsa.record(network, x, time_axis=None, steps=9)
    np.testing.assert_array_equal(found.spikes["lif"], expected.spikes["lif"])
    assert found.time_axis is None


@pytest.mark.filterwarnings("ignore::snn_tsa.SnnTsaWarning")
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("dataset", ["adl", "synthetic"])
def test_the_published_networks_give_the_same_spikes_and_maps(data_dir, dataset, layers):
    with h5py.File(data_dir / "tsa-paper" / "reference_maps.h5") as file:
        x = file[f"{dataset}/{layers}L/long/input"][-200:][:, None].astype(np.float32)
    expected = snn_tsa.record(snn_tsa.paper.published_model(data_dir / "tsa-paper", dataset, layers), x)
    found = snn_tsa_lava.run(expected.network, x)
    for name, spikes in expected.spikes.items():
        np.testing.assert_array_equal(found.spikes[name], spikes)
    maps = [snn_tsa.explain(recording, target="all").values for recording in (found, expected)]
    assert maps[1].any()
    np.testing.assert_allclose(*maps, atol=1e-5 * abs(maps[1]).max())
