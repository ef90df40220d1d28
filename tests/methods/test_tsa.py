import numpy as np
import pytest
import snntorch as snn
import torch
from scipy.special import softmax
from torch import nn

import snn_tsa
from tests.zoo import QUIET, STEPS, leaky, made


def linear(weight):
    layer = nn.Linear(len(weight[0]), len(weight), bias=False)
    layer.weight.data = torch.tensor(weight)
    return layer


@pytest.fixture
def tiny():
    """Membranes by hand: (1, 0.5), (-1.5, 3.25), (0.25, 2.125)."""
    model = nn.Sequential(linear([[1.0, -2.0], [0.5, 3.0]]), leaky(0.5, threshold=100))
    return model, np.array([[[1, 0]], [[0, 1]], [[1, 0]]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "tsa-s"}, [[0.5 / 8, 0], [0, 3 / 4], [0.5 / 2, 0]]),
        ({"method": "tsa-ns"}, [[0.5 / 8, -1.5 / 8], [-0.25 / 4, 3 / 4], [0.5 / 2, -1.5 / 2]]),
        ({"method": "sam"}, [[1 / 8, 0], [0, 1 / 4], [1 / 2, 0]]),
        ({"method": "tsa-s", "gamma": np.log(10)}, [[0.5e-3, 0], [0, 3e-2], [0.5e-1, 0]]),
    ],
)
def test_hand_solved_maps(tiny, options, expected):
    e = snn_tsa.explain(*tiny, **options)
    assert (e.prediction, e.readout) == ([1], "membrane")
    np.testing.assert_allclose(e.values[:, 0], np.array(expected) * softmax([0.25, 2.125])[1], rtol=1e-6)


def test_the_printed_form_sums_over_the_past_and_takes_each_steps_probability(tiny):
    e = snn_tsa.explain(*tiny, method="tsa-s", cumulative=True)
    p = softmax([[1, 0.5], [-1.5, 3.25], [0.25, 2.125]], 1)[:, 1:]
    np.testing.assert_allclose(e.values[:, 0], np.array([[1, 0], [0.5, 1], [1.25, 0.5]]) * [0.5, 3] * p, rtol=1e-6)


def test_max_counts_back_from_the_step_that_was_read(tiny):
    e = snn_tsa.explain(*tiny, method="tsa-s", readout="max")
    np.testing.assert_allclose(
        e.values[:, 0], np.array([[0.5 / 4, 0], [0, 3 / 2], [0, 0]]) * softmax([1, 3.25])[1], 1e-6
    )


def by_matrices(model, recording, method, target, decay, weigh):
    """The paper's product, with its diagonal matrices written out."""
    maps = np.zeros(recording.inputs.shape)
    for t, b in np.ndindex(maps.shape[:2]):
        product = np.eye(6)
        for n, fc, lif in (recording.inputs, model.fc1, model.lif1), (recording.spikes["lif1"], model.fc2, model.lif2):
            n = np.where(n[t, b] == 0, -1 / n.shape[2], n[t, b]) if method == "tsa-ns" else n[t, b]
            weight = fc.weight.detach().numpy().T ** (method != "sam")
            beta = (
                np.broadcast_to(lif.beta.detach().clamp(0, 1), fc.out_features) if decay else np.ones(fc.out_features)
            )
            product = product @ np.diag(n) @ weight @ np.diag(beta ** (STEPS - t))
        maps[t, b] = product @ weigh(b, target)
    return maps


@pytest.mark.parametrize("method", ["tsa-s", "tsa-ns", "sam"])
@pytest.mark.parametrize("readout", ["membrane", "count", "mean"])
def test_hidden_layers_follow_the_papers_product(method, readout):
    model, x, _ = made("learned per-neuron parameters")
    recording = snn_tsa.record(model, 2 * x)
    e = snn_tsa.explain(recording, method=method, readout=readout, target="all")
    p = softmax(e.scores / (1 if readout == "membrane" else STEPS), 1)
    for target in range(3):
        expected = by_matrices(
            model, recording, method, target, readout == "membrane", lambda b, c: np.eye(3)[c] * p[b, c]
        )
        np.testing.assert_allclose(e.values[target], expected, rtol=1e-4, atol=1e-6)


def test_a_readout_function_spreads_over_the_neurons_that_feed_its_score():
    model, x, _ = made("analog")
    recording = snn_tsa.record(model, x)
    e = snn_tsa.explain(
        recording,
        method="tsa-ns",
        readout=lambda s, _: torch.stack([s[..., :2].sum((0, 2)), s[..., 2].sum(0)], 1),
        target=0,
    )
    p = softmax(e.scores / STEPS, 1)
    expected = by_matrices(model, recording, "tsa-ns", 0, False, lambda b, _: np.array([1, 1, 0]) * p[b, 0])
    assert e.readout == "function"
    np.testing.assert_allclose(e.values, expected, rtol=1e-4, atol=1e-6)


def test_max_pooling_passes_to_the_winner_and_ties_share():
    model = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), linear([[4.0]]), leaky(1.0, threshold=100))
    x = np.array([[[1, 3], [0, 2]], [[1, 0], [0, 1]]]).reshape(2, 1, 1, 2, 2)
    assert snn_tsa.explain(model, x, method="tsa-s").values.ravel().tolist() == [0, 12, 0, 0, 2, 0, 0, 2]


@pytest.mark.parametrize("method", ["tsa-ns", "sam", "path-ns", "gradient", "integrated-gradients", "lookahead"])
@pytest.mark.parametrize("readout", ["membrane", "count", "max", "first-spike"])
@QUIET
def test_at_explains_the_run_up_to_that_step(method, readout):
    model, x, _ = made("skip connection")
    network, at = snn_tsa.trace(model, x), [3, 11, 0, 7, -2]
    e = snn_tsa.explain(network, x, method=method, readout=readout, at=at)
    for sample, step in enumerate(e.at):
        cut = snn_tsa.explain(network, x[: step + 1, [sample]], method=method, readout=readout)
        np.testing.assert_allclose(e.values[: step + 1, sample], cut.values[:, 0], rtol=1e-3, atol=1e-5)
        assert not e.values[step + 1 :, sample].any()


def test_layer_stops_the_product_at_hidden_spikes():
    model, x, _ = made("analog")
    e = snn_tsa.explain(model, x, method="tsa-s", layer="lif1", target=2)
    spikes = snn_tsa.record(model, x).spikes["lif1"]
    np.testing.assert_array_equal(e.inputs, spikes)
    expected = spikes * model.fc2.weight[2].detach().numpy() * softmax(e.scores / STEPS, 1)[:, 2:]
    np.testing.assert_allclose(e.values, expected, rtol=1e-5)


def test_sam_layer_is_the_sum_of_recent_spikes_resized():
    conv = nn.Conv2d(1, 2, 2, stride=2, bias=False)
    nn.init.ones_(conv.weight)
    hidden = snn.Leaky(beta=0.0, threshold=0.5, reset_mechanism="none", init_hidden=True)
    model = nn.Sequential(conv, hidden, nn.Flatten(), nn.Linear(2, 2))
    x = np.array([1, 0, 1]).reshape(3, 1, 1, 1, 1) * np.ones((2, 2))
    e = snn_tsa.explain(model, x, method="sam-layer", layer="1")
    np.testing.assert_allclose(e.values, np.array([2, 0, 2 * (1 + np.exp(-1))]).reshape(3, 1, 1, 1, 1) * x, rtol=1e-6)


@pytest.mark.parametrize(("name", "words"), [("loop inside", "hidden layers"), ("RLeaky", "recurrent connections")])
def test_the_result_says_what_tsa_leaves_out(name, words):
    model, x, _ = made(name)
    assert repr(snn_tsa.explain(model, x, method="tsa-ns", batch_size=2, readout="mean")).count(words) == 1
