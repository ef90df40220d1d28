"""What other tools export gives their own spikes, or is refused with the way out.

Spyx 1.0 and Rockpool 3.1 are not installed for the tests, so their exports of small models are fixtures. Those of Spyx
also hold an input `x`, and the `spikes` that Spyx gave for it.
"""

from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError

nir = pytest.importorskip("nir")
nirtorch = pytest.importorskip("nirtorch")
FIXTURES = Path(__file__).parents[1] / "fixtures"
ONES = torch.ones(5)
X = (torch.rand(60, 3, 4, generator=torch.Generator().manual_seed(0)) < 0.5).float()


def linear(gain=1.0):
    torch.manual_seed(0)
    layer = nn.Linear(4, 5)
    layer.weight.data = gain * (layer.weight.data + 0.3)
    return layer


def check_spikes(network, expected):
    assert 20 < expected.sum() < expected.numel() - 20
    np.testing.assert_array_equal(snn_tsa.record(network, X).spikes[network.output], expected.detach())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nir"


SNNTORCH = {
    "Leaky": lambda **options: snn.Leaky(0.8 * ONES, ONES, **options),
    "without a leak": lambda **options: snn.Leaky(torch.tensor([1, 1, 1, 0.5, 1]), ONES, **options),
    "Synaptic": lambda **options: snn.Synaptic(0.3 * ONES, 0.8 * ONES, ONES, **options),
    "RLeaky": lambda **options: snn.RLeaky(0.8, linear_features=5, **options),
}


def from_snntorch(path, name, **options):
    """Export a model to `path`, and return its spikes."""
    from snntorch.export_nir import export_to_nir

    model = nn.Sequential(linear(), SNNTORCH[name](init_hidden=True, **options))
    spikes = torch.stack([model(frame) for frame in X])
    with np.errstate(divide="ignore"):
        nir.write(path, export_to_nir(model, X[0, :1], ignore_dims=[0]))
    return spikes


@pytest.mark.parametrize("delay", [True, False])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
@pytest.mark.parametrize("name", SNNTORCH)
def test_snntorch_gives_its_own_spikes(path, name, reset, delay):
    expected = from_snntorch(path, name, reset_mechanism=reset, reset_delay=delay)
    network = snn_tsa.load(path, reset=reset, reset_delay=delay)
    check_spikes(network, expected)
    assert network.step is None  # snnTorch writes 1e-4 whatever the real step was.


def test_snntorch_asks_for_its_reset(path):
    expected = from_snntorch(path, "Leaky", reset_mechanism="zero")
    check_spikes(snn_tsa.load(path, reset="zero", reset_delay=True), expected)
    for options in ({}, {"dt": 1e-4}, {"reset": "subtract"}, {"reset": "zero"}):
        with pytest.raises(InputError, match='reset="subtract" and reset_delay=True'):
            snn_tsa.load(path, **options)
    with pytest.raises(InputError, match="Leave out dt="):
        snn_tsa.load(path, dt=1e-5, reset="zero")


@pytest.mark.parametrize("metadata", [{"author": "me"}, {"dt": 1e-4}])
def test_metadata_does_not_hide_an_export(path, metadata):
    expected, graph = from_snntorch(path, "Leaky"), nir.read(path)
    graph.metadata = metadata
    nir.write(path, graph)
    with pytest.raises(InputError, match="reset="):
        snn_tsa.load(path)
    check_spikes(snn_tsa.load(path, reset="subtract", reset_delay=True), expected)


def test_snntorch_reads_our_neurons_without_a_leak(path):
    from snntorch.import_nir import import_from_nir

    model = nn.Sequential(linear(), snn.Leaky(1.0, reset_mechanism="zero", init_hidden=True))
    network = snn_tsa.trace(model, X)
    network.save(path)
    graph = nir.read(path)
    imported = {name: module for name, module in import_from_nir(graph).named_modules() if name}
    first, neurons = (next(m for m in imported.values() if isinstance(m, kind)) for kind in (nn.Linear, snn.Leaky))
    check_spikes(network, torch.stack([neurons(first(frame)) for frame in X]))


def from_norse(path, name, dt, sample, tau_mem_inv=100):
    norse = pytest.importorskip("norse.torch")
    fields = {"v_leak": 0.1 * ONES, "v_th": ONES, "tau_mem_inv": tau_mem_inv * ONES}
    cell, gain = {
        "LIFCell": (norse.LIFCell(norse.LIFParameters(tau_syn_inv=200 * ONES, **fields), dt=dt), 1),
        "LIFBoxCell": (norse.LIFBoxCell(norse.LIFBoxParameters(**fields), dt=dt), 500 / tau_mem_inv),
        "IAFCell": (norse.IAFCell(norse.IAFParameters(v_th=ONES)), 1),
    }[name]
    model, state, spikes = norse.SequentialState(linear(gain), cell), None, []
    for frame in X:
        fired, state = model(frame, state)
        spikes.append(fired)
    nir.write(path, norse.to_nir(model, sample, dt=dt))
    return torch.stack(spikes)


@pytest.mark.parametrize("sample", [X[0], X[0, :1], X[0, 0]])
@pytest.mark.parametrize(("name", "dt"), [("LIFCell", 1e-3), ("LIFCell", 2e-3), ("LIFBoxCell", 1e-3)])
def test_norse_gives_its_own_spikes(path, name, dt, sample):
    expected = from_norse(path, name, dt, sample)
    with pytest.raises(InputError, match="Pass dt="):
        snn_tsa.load(path)
    network = snn_tsa.load(path, dt=dt)
    assert (network.input_shape, network.step) == ((4,), dt)
    check_spikes(network, expected)


def test_norses_neurons_without_a_leak_cannot_be_told_from_those_of_sinabs(path):
    expected = from_norse(path, "IAFCell", 1e-3, X[0])
    with pytest.raises(UnsupportedModelError, match='exporter="norse"'):
        snn_tsa.load(path, dt=1e-3)
    check_spikes(snn_tsa.load(path, dt=1e-3, exporter="norse"), expected)


@pytest.mark.parametrize("dt", [None, 1e-3, 1])
@pytest.mark.parametrize("name", ["LIF", "IAF"])
def test_sinabs_is_refused_with_the_way_out(path, name, dt):
    sinabs = pytest.importorskip("sinabs")
    neurons = sinabs.layers.IAF() if name == "IAF" else sinabs.layers.LIF(10 * ONES, spike_threshold=ONES)
    nir.write(path, sinabs.to_nir(nn.Sequential(linear(), neurons), X[None, :, 0]))
    with pytest.raises(UnsupportedModelError, match=r"from Sinabs.*several spikes.*explain\(model, x\)"):
        snn_tsa.load(path, dt=dt, reset="subtract")


def test_sinabs_with_single_spikes_follows_nirs_equations(path):
    sinabs = pytest.importorskip("sinabs")
    model = nn.Sequential(linear(), sinabs.layers.IAF(spike_fn=sinabs.activation.SingleSpike))
    expected = model(X.transpose(0, 1)).transpose(0, 1)
    nir.write(path, sinabs.to_nir(model, X[None, :, 0]))
    check_spikes(snn_tsa.load(path, dt=1, reset="subtract", exporter="nir"), expected)


def test_slow_neurons_of_norse_are_not_taken_for_nirs(path):
    expected = from_norse(path, "LIFBoxCell", 1e-3, X[0, 0], tau_mem_inv=0.5)
    with pytest.raises(UnsupportedModelError, match='exporter="norse"'):
        snn_tsa.load(path, dt=1e-3)
    check_spikes(snn_tsa.load(path, dt=1e-3, exporter="norse"), expected)


class OneStep(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.linear, self.cell = linear(), cell

    def forward(self, x):
        return self.cell(self.linear(x))


class Sequential(OneStep):
    def forward(self, input_tensor):
        return self.cell(self.linear(input_tensor))


@pytest.mark.parametrize("wrapper", [OneStep, Sequential])
@pytest.mark.parametrize("name", ["LIFCell", "IAFCell"])
def test_the_form_of_norse_after_1_1_gives_norses_spikes(path, name, wrapper):
    """That exporter is not released. It traces with torch.fx, and writes seconds, gains of one and `v_reset`."""
    norse, ones = pytest.importorskip("norse.torch"), ONES.numpy()
    if name == "LIFCell":
        cell = norse.LIFCell(norse.LIFParameters(200 * ONES, 100 * ONES, 0.1 * ONES, ONES, -0.2 * ONES))
        node = nir.CubaLIF(ones / 200, ones / 100, ones, 0.1 * ones, ones, -0.2 * ones, ones)
    else:
        cell, node = norse.IAFCell(norse.IAFParameters(ONES, -0.3 * ONES)), nir.IF(ones, ones, -0.3 * ones)
    model, state, expected = wrapper(cell), None, []
    for frame in X:
        fired, state = cell(model.linear(frame), state)
        expected.append(fired)
    nir.write(path, nirtorch.torch_to_nir(model, {type(cell): lambda _: node}))
    if wrapper is OneStep:  # Only the name `input_tensor` is Norse's own.
        with pytest.raises(UnsupportedModelError, match=r'exporter="norse".*exporter="nir"'):
            snn_tsa.load(path, dt=1e-3)
    else:
        check_spikes(snn_tsa.load(path, dt=1e-3), torch.stack(expected))
    check_spikes(snn_tsa.load(path, dt=1e-3, exporter="norse"), torch.stack(expected))


def from_spikingjelly(path, name, options, dt=1e-4):
    """The weights are in quarters, so that membranes often equal the threshold."""
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    from spikingjelly.activation_based.nir_exchange import export_to_nir

    model = nn.Sequential(linear(), getattr(neuron, name)(**options))
    for parameter in model[0].parameters():
        parameter.data = (parameter.data * 4).round() / 4
    export_to_nir(model, X[0], path, dt=dt)
    return torch.stack([model(frame) for frame in X])


@pytest.mark.parametrize("dt", [1e-4, 1e-3])
@pytest.mark.parametrize("v_reset", [0.0, -0.5])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("IFNode", {}),
        ("LIFNode", {"v_threshold": 0.5}),
        ("LIFNode", {"decay_input": False}),
        ("ParametricLIFNode", {"decay_input": False}),
        ("CUBALIFNode", {}),
    ],
)
def test_spikingjelly_gives_its_own_spikes(path, name, options, v_reset, dt):
    expected = from_spikingjelly(path, name, options | {"v_reset": v_reset}, dt)
    check_spikes(snn_tsa.load(path, dt=dt), expected)


def test_the_step_of_spikingjellys_export_is_taken_from_it_or_asked_for(path):
    expected = from_spikingjelly(path, "CUBALIFNode", {})
    with pytest.raises(InputError, match="Leave out dt="):
        snn_tsa.load(path, dt=1e-5)
    check_spikes(snn_tsa.load(path), expected)
    expected = from_spikingjelly(path, "LIFNode", {"v_threshold": 0.5})
    with pytest.raises(InputError, match=r"Pass dt=.*0\.0001 in SpikingJelly"):
        snn_tsa.load(path)
    check_spikes(snn_tsa.load(path, dt=1e-4), expected)


@pytest.mark.parametrize("name", ["LIF", "IF", "PSU_LIF"])
def test_spyx_gives_its_own_spikes_once_it_is_named(name):
    path = FIXTURES / f"spyx-{name}.nir"
    with pytest.raises(UnsupportedModelError, match=r'from Spyx.*exporter="spyx"'):
        snn_tsa.load(path)
    with pytest.raises(InputError, match=r"Pass dt=.* 1 in Spyx"):
        snn_tsa.load(path, exporter="spyx")
    network = snn_tsa.load(path, dt=1, exporter="spyx")
    with h5py.File(path) as file:
        np.testing.assert_array_equal(snn_tsa.record(network, file["x"][()]).spikes[network.output], file["spikes"])


def test_an_export_of_spyx_that_is_not_its_model_is_refused():
    with pytest.raises(UnsupportedModelError, match=r"recurrent.*PyTorch"):
        snn_tsa.load(FIXTURES / "spyx-RLIF.nir", dt=1, exporter="spyx")


@pytest.mark.parametrize("dt", [None, 1e-3])
def test_rockpool_is_refused_with_the_way_out(dt):
    with pytest.raises(UnsupportedModelError, match=r"from Rockpool.*explain\(model, x\)"):
        snn_tsa.load(FIXTURES / "rockpool.nir", dt=dt)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ends", [("input", "output"), ("in", "out")])
def test_a_graph_that_follows_nir_is_taken_for_no_export(path, ends, dtype):
    """Half of the way from 0 to 2 is the threshold, which NIR's neuron must exceed. Then it starts from 0 again."""
    one = np.ones(1, dtype)
    layers = {"fc": nir.Affine(2 * one[None], 0 * one), "lif": nir.LIF(one / 512, one, 0 * one, one)}
    nodes = {ends[0]: nir.Input(np.array([1])), **layers, ends[1]: nir.Output(np.array([1]))}
    nir.write(path, nir.NIRGraph(nodes, list(pairwise(nodes))))
    spikes = snn_tsa.record(snn_tsa.load(path, dt=1 / 1024), np.ones((4, 1, 1))).spikes["lif"]
    assert spikes.ravel().tolist() == [0, 1, 0, 1]
