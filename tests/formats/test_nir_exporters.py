"""What snnTorch, Norse and Sinabs export gives their own spikes, or is refused with the way out."""

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError

nir = pytest.importorskip("nir")
pytest.importorskip("nirtorch")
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


def test_snntorch_asks_for_what_changes_the_spikes(path):
    expected = from_snntorch(path, "Leaky", reset_mechanism="zero")
    check_spikes(snn_tsa.load(path, reset="zero"), expected)
    for options in ({}, {"dt": 1e-4}, {"reset": "subtract"}):
        with pytest.raises(InputError, match='reset="subtract" and reset_delay=True'):
            snn_tsa.load(path, **options)
    with pytest.raises(InputError, match="Leave out dt="):
        snn_tsa.load(path, dt=1e-5, reset="zero")


def test_snntorch_reads_our_neurons_without_a_leak(path):
    from snntorch.import_nir import import_from_nir

    model = nn.Sequential(linear(), snn.Leaky(1.0, reset_mechanism="zero", init_hidden=True))
    network = snn_tsa.trace(model, X)
    network.save(path)
    graph = nir.read(path)
    imported = {name: module for name, module in import_from_nir(graph).named_modules() if name}
    first, neurons = (next(m for m in imported.values() if isinstance(m, kind)) for kind in (nn.Linear, snn.Leaky))
    check_spikes(network, torch.stack([neurons(first(frame)) for frame in X]))


def from_norse(path, name, dt, sample):
    norse = pytest.importorskip("norse.torch")
    fields = {"v_leak": 0.1 * ONES, "v_th": ONES, "tau_mem_inv": 100 * ONES}
    cell, gain = {
        "LIFCell": (norse.LIFCell(norse.LIFParameters(tau_syn_inv=200 * ONES, **fields), dt=dt), 1),
        "LIFBoxCell": (norse.LIFBoxCell(norse.LIFBoxParameters(**fields), dt=dt), 5),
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
    with pytest.raises(UnsupportedModelError, match=r"Sinabs.*several spikes.*explain\(model, x\)"):
        snn_tsa.load(path, dt=dt, reset="subtract")


def test_sinabs_with_single_spikes_follows_nirs_equations(path):
    sinabs = pytest.importorskip("sinabs")
    model = nn.Sequential(linear(), sinabs.layers.IAF(spike_fn=sinabs.activation.SingleSpike))
    expected = model(X.transpose(0, 1)).transpose(0, 1)
    nir.write(path, sinabs.to_nir(model, X[None, :, 0]))
    check_spikes(snn_tsa.load(path, dt=1, reset="subtract", exporter="nir"), expected)
