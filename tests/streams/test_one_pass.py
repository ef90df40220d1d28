"""`by_channel` for the gradient and the paths: carried forward where that is right, and else window by window."""

from dataclasses import replace

import numpy as np
import pytest

from snn_tsa import explain_stream
from snn_tsa.streams import windows
from snn_tsa.streams.windows import NetworkWindows
from snn_tsa.values.network.operations import Linear
from tests.streams.test_streams import assert_close, assert_sums_match, network_named, spikes_for
from tests.zoo import QUIET

pytestmark = QUIET
STEPS, WINDOW = 450, 100
SOME = [0, 1, 57, 99, 100, 101, 255, 256, 257, 340, 449]


@pytest.fixture
def alone(monkeypatch):
    """The steps that were explained on their own. The stream has two spans."""
    monkeypatch.setattr(windows, "PIECE_CELLS", 1)
    monkeypatch.setattr(windows, "SPAN_CELLS", 1)
    found, batches = [], NetworkWindows.batches
    monkeypatch.setattr(NetworkWindows, "batches", lambda self, steps: found.extend(steps) or batches(self, steps))
    return found


def with_decays(network, beta):
    def changed(layer):
        neuron = layer.neuron and replace(layer.neuron, beta=np.float32(beta), alpha=layer.neuron.alpha / 2)
        return replace(layer, neuron=neuron)

    return replace(network, layers={name: changed(layer) for name, layer in network.layers.items()})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("delayed paper", {"readout": readout}) for readout in ("membrane", "count", "mean")),
        ("paper", {"target": 1, "against": 2, "readout": "mean"}),
        ("paper", {"layer": "lif1", "readout": "mean"}),
        ("skip connection", {}),
        ("skip connection", {"silence": {"lif1": [0, 3]}, "readout": "membrane"}),
        ("head on the last membrane", {}),
        ("softmax of rates", {}),
        ("sigmoid of one score", {}),
        ("instant reset", {}),
        ("instant zero reset", {}),
        ("graded spikes", {}),
        ("quantized state", {}),
        ("learned initial state", {}),
        ("slicing, padding, joining", {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["gradient", "path-ns"])
def test_shares_are_carried_forward_where_the_past_fades(alone, name, options, method):
    network = with_decays(network_named(name), 0.4)
    stream = explain_stream(network, spikes_for(network, STEPS), window=WINDOW, method=method, **options)
    assert_sums_match(stream, SOME)
    assert len(alone) < STEPS if method == "path-ns" else not alone


@pytest.mark.parametrize("readout", ["membrane", "count"])
def test_a_past_that_does_not_fade_is_left_out_of_each_window(alone, readout):
    network = with_decays(network_named("skip connection"), 0.98)
    stream = explain_stream(network, spikes_for(network, 260), window=WINDOW, readout=readout)
    assert_sums_match(stream, SOME[:-2])
    assert stream.method == "gradient" and len(alone) == 260


def test_a_bound_that_overflows_vouches_for_no_window(alone):
    network = with_decays(network_named("skip connection"), 0.98)
    assert_sums_match(explain_stream(network, spikes_for(network, 60), window=2), range(0, 60, 7))
    assert len(alone) == 60


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RSynaptic", {}),
        ("RLeaky", {"method": "path-ns", "against": 0, "target": 1}),
        ("feedback through two layers", {"readout": "max"}),
        ("convolution modules", {}),
        ("instant zero reset", {"readout": "first-spike"}),
        ("delayed paper", {"layer": "lif1"}),
    ],
    ids=str,
)
def test_loops_frames_and_other_readouts_go_window_by_window(name, options):
    network = network_named(name)
    assert_sums_match(explain_stream(network, spikes_for(network), window=9, **options), range(0, 45, 4))


def test_paths_from_an_output_that_never_fired_are_those_of_each_window(alone):
    network = with_decays(network_named("paper"), 0.4)
    options = {"method": "path-s", "target": 1, "against": 2, "readout": "count"}
    assert_sums_match(explain_stream(network, spikes_for(network, 120), window=WINDOW, **options), SOME[:6])
    assert alone


def test_paths_that_explode_are_tamed_as_in_each_window(alone):
    """Two hidden neurons get a large input that cancels, and fire just above a tiny threshold."""
    network = with_decays(network_named("skip connection"), 0.0)
    hidden, first = network.layers["lif1"], network.connections[0]
    weight = np.ones((8, 6), np.float32)
    weight[:2] = 100, -99.99, 0, 0, 0, 0
    network = replace(
        network,
        layers=network.layers | {"lif1": replace(hidden, neuron=replace(hidden.neuron, threshold=np.float32(1e-3)))},
        connections=(replace(first, operations=(Linear(weight),)), *network.connections[1:]),
    )
    x = spikes_for(network, 60)
    x[:, 1] = x[:, 0]
    stream = explain_stream(network, x, window=20, method="path-s", readout="membrane")
    maps = [stream[t] for t in range(60)]
    tamed = {t for t, e in enumerate(maps) if e.residual[0] != 0}
    assert_close(stream.by_channel, np.stack([e.values.sum(0)[0] for e in maps]))
    assert tamed and tamed <= set(alone) and len(alone) < 60
