from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from scipy.special import softmax
from torch import nn

import snn_tsa
from tests.zoo import CASES, QUIET, STEPS, made, random_model

READOUTS = ["membrane", "count", "mean", "max", "first-spike", lambda s, u: (s * u).sum(0) + u[-1] ** 2]


def assert_adds_up(e):
    total = e.values.reshape(*e.values.shape[:2], -1).sum((0, 2), dtype=float) + e.bias_share + e.residual
    np.testing.assert_allclose(total, e.margin, rtol=1e-4, atol=1e-4)


def one_neuron(inputs, **options):
    model = nn.Sequential(snn.Leaky(beta=0.5, init_hidden=True, **options))
    return model, np.array(inputs).reshape(-1, 1, 1)


def test_a_subtract_reset_takes_from_all_that_is_in_the_membrane():
    e = snn_tsa.explain(*one_neuron([1.2, 0.6, 0.3]), method="path-s", readout="membrane")
    np.testing.assert_allclose(e.values.ravel(), [-0.2, 0.3, 0.3], atol=1e-6)
    np.testing.assert_allclose([e.margin[0], e.bias_share[0], e.residual[0]], [0.4, 0, 0], atol=1e-6)


def test_a_zero_reset_cuts_the_past_and_a_silence_gets_what_a_spike_would_have_cost():
    e = snn_tsa.explain(*one_neuron([1.2, 0.6, 0, 0.3], reset_mechanism="zero"), method="path-ns", readout="membrane")
    np.testing.assert_allclose(e.values.ravel(), [0, 0.15, -0.5, 0.3], atol=1e-6)


def test_a_spike_is_shared_by_what_made_its_membrane():
    e = snn_tsa.explain(*one_neuron([0.8, 1.2, 0.1]), method="path-s", readout="count")
    np.testing.assert_allclose(e.values.ravel(), [0.25, 0.75, 0], atol=1e-6)


def test_what_rounding_adds_is_the_residual():
    """On levels half a unit apart, 0.9 becomes 1.0, and then 0.5 + 0.2 becomes 0.5. So the residual is 0.05 - 0.2."""
    model, x = one_neuron([0.9, 0.2], threshold=2.0)
    network = snn_tsa.trace(model, np.ones((5, 3, 1)))
    layer = network.layers["0"]
    layer = replace(layer, neuron=replace(layer.neuron, levels=np.arange(0, 3, 0.5, np.float32)))
    e = snn_tsa.explain(replace(network, layers={"0": layer}), x, method="path-s", readout="membrane")
    np.testing.assert_allclose([*e.values.ravel(), *e.bias_share, *e.residual], [0.45, 0.2, 0, -0.15], atol=1e-6)


def test_biases_have_their_own_share():
    model = nn.Sequential(nn.Linear(1, 1), snn.Leaky(beta=0.5, reset_mechanism="none", init_hidden=True))
    model[0].weight.data[:], model[0].bias.data[:] = 2, 3
    e = snn_tsa.explain(model, np.ones((2, 1, 1)), method="path-s")
    assert (e.values.ravel().tolist(), e.bias_share.tolist()) == ([1, 2], [4.5])


@pytest.mark.parametrize("name", CASES)
@QUIET
def test_path_s_adds_up_on_every_model(name):
    model, x, options = made(name)
    recording = snn_tsa.record(model, x, **options)
    for readout in ("auto", "max"):
        e = snn_tsa.explain(recording, method="path-s", readout=readout)
        assert_adds_up(e)
        assert e.residual.any() == (name == "quantized state")
    for layer in list(recording.spikes)[:-1]:
        assert_adds_up(snn_tsa.explain(recording, method="path-s", layer=layer))


@pytest.mark.parametrize("seed", range(40))
@QUIET
def test_path_s_adds_up_on_random_networks_from_any_state(seed):
    model, x = random_model(seed)
    with torch.no_grad():
        for frame in x[:5]:
            model(frame)
        with snn_tsa.Recorder(model) as recorder:
            for frame in x[5:]:
                model(frame)
    for readout in READOUTS:
        assert_adds_up(snn_tsa.explain(recorder.recording, method="path-s", readout=readout, at=[19, 4, 11, 19]))


def test_the_margin_is_the_lead_over_the_other_classes_or_over_one():
    model, x, _ = made("analog")
    e = snn_tsa.explain(model, x, method="path-s", readout="mean", target="all")
    assert e.values.shape == (3, STEPS, 5, 6) and e.margin.shape == e.bias_share.shape == e.target.shape == (3, 5)
    others = e.scores[:, 1:]
    np.testing.assert_allclose(e.margin[0], e.scores[:, 0] - (softmax(others, 1) * others).sum(1), atol=1e-5)

    options = {"method": "path-s", "readout": "mean", "classes": ["a", "b", "c"]}
    this, that = (snn_tsa.explain(model, x, target=t, against=a, **options) for t, a in (("a", "c"), (2, 0)))
    np.testing.assert_allclose(this.margin, e.scores[:, 0] - e.scores[:, 2], atol=1e-6)
    np.testing.assert_allclose(this.values, -that.values)
    assert_adds_up(this)
