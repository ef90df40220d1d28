from dataclasses import replace
from datetime import datetime
from functools import cache

import numpy as np
import pytest
import torch

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, UnsupportedModelError, explain, explain_stream
from snn_tsa.streams import windows
from snn_tsa.training.models import LeakyClassifier, PaperNetwork
from snn_tsa.values.readouts import READOUTS
from tests import zoo
from tests.zoo import QUIET

WINDOW = 9
TSA = {"method": "tsa-ns", "window": WINDOW}


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    """A few dozen steps then cross every kind of boundary."""
    for name, value in (("PIECE_CELLS", 1), ("SHORTEST_PIECE", 7), ("SPAN_CELLS", 1)):
        monkeypatch.setattr(windows, name, value)


def spikes_for(network, steps=45, seed=0):
    return (np.random.default_rng(seed).random((steps, *network.input_shape)) < 0.3).astype(np.uint8)


def lively(model):
    with torch.no_grad():
        for fc, _ in model.layers():
            fc.weight.mul_(2).add_(0.05)
    return model


def paper_model(beta=0.8):
    """Its spikes reach the next layer a step later."""
    torch.manual_seed(0)
    return lively(PaperNetwork((6, 7, 5, 3), beta))


@cache
def network_named(name):
    x = torch.rand(12, 2, 6, generator=torch.Generator().manual_seed(0)).round()
    if name == "paper":
        return snn_tsa.trace(paper_model(), x)
    if name.startswith("delayed "):
        network = network_named(name.removeprefix("delayed "))
        return replace(network, connections=tuple(replace(c, delay=1) for c in network.connections))
    if name == "a decay for each neuron":
        torch.manual_seed(0)
        model = lively(LeakyClassifier((6, 4, 3, 3)))
        for _, lif in model.layers():
            lif.beta.data.uniform_(0.5, 1)
        return snn_tsa.trace(model, x)
    model, x, options = zoo.made(name)
    return snn_tsa.trace(model, x, **options)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5 * np.abs(expected).max() + 1e-30)


def assert_sums_match(stream, steps, may_be_empty=False):
    maps = [stream[t] for t in steps]
    expected = np.stack([e.values.sum(0)[0] for e in maps])
    assert expected.any() or may_be_empty
    assert_close(stream.by_channel[steps], expected)
    assert stream.prediction[steps].tolist() == [e.prediction[0] for e in maps]


@pytest.mark.parametrize("name", ["delayed paper", "RSynaptic", "head at each step", "instant reset"])
@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in ("tsa-ns", "tsa-s", "sam", "path-s", "path-ns", "gradient")),
        *({"method": method, "passes": 2} for method in ("integrated-gradients", "lookahead")),
        {"method": "tsa-ns", "cumulative": True},
        {"method": "tsa-ns", "target": "all", "gamma": 0.1},
    ],
    ids=str,
)
@QUIET
def test_a_window_is_the_end_of_the_whole_explanation(name, options):
    network = network_named(name)
    x = spikes_for(network)
    stream = explain_stream(network, x, window=WINDOW, readout="membrane", **options)
    for t in (44, 0, 22):
        whole, e = explain(network, x[: t + 1, None], readout="membrane", **options), stream[t]
        assert_close(e.values, whole.values[..., -WINDOW:, :, :])
        assert_close(e.scores, whole.scores)
        np.testing.assert_array_equal(e.inputs, whole.inputs[-WINDOW:])
        assert e.at.tolist() == [min(t, WINDOW - 1)]


@QUIET
def test_sam_layer_remembers_spikes_before_the_window():
    network = network_named("convolution modules")
    x, options = spikes_for(network), {"method": "sam-layer", "layer": "2"}
    found = explain_stream(network, x, window=WINDOW, **options)[-1].values
    assert found.any()
    assert_close(found, explain(network, x[:, None], **options).values[-WINDOW:])


@pytest.mark.parametrize("method", ["integrated-gradients", "lookahead"])
def test_under_other_readouts_only_the_window_is_changed(network, method):
    x = spikes_for(network)
    stream = explain_stream(network, x, window=WINDOW, method=method, readout=lambda s, m: m[-1])
    assert_close(stream[8].values, explain(network, x[:9, None], method=method, readout="membrane").values)
    assert stream[40].values.shape == (WINDOW, 1, 6)
    assert_close(stream[40].scores, explain(network, x[:41, None], readout="membrane").scores)


@pytest.mark.parametrize("readout", list(READOUTS))
def test_paths_add_up_with_the_past_in_the_bias_share(readout):
    network = network_named("paper")
    e = explain_stream(network, spikes_for(network), window=WINDOW, method="path-s", readout=readout)[33]
    assert e.bias_share[0] != 0
    np.testing.assert_allclose(e.values.sum() + e.bias_share + e.residual, e.margin, atol=1e-4)


def test_scores_are_those_of_snntorch_over_the_window():
    model = paper_model()
    x = spikes_for(network_named("paper"), 130)
    with torch.no_grad():
        spikes, membranes = (values[:, 0].numpy()[111:120] for values in model(torch.tensor(x[:, None]).float()))
    expected = {
        "membrane": membranes[-1],
        "count": spikes.sum(0),
        "mean": membranes.mean(0),
        "max": membranes.max(0),
        "first-spike": np.maximum.accumulate(spikes).sum(0),
        lambda s, m: s.sum(0) - m[0]: spikes.sum(0) - membranes[0],
    }
    assert spikes.any()
    for readout, scores in expected.items():
        subject = model if readout == "count" else network_named("paper")
        assert_close(explain_stream(subject, x, window=WINDOW, readout=readout)[119].scores[0], scores)


def test_spikes_on_their_way_into_the_window_are_seen():
    network = network_named("paper")
    x = spikes_for(network)
    stream = explain_stream(network, x, window=WINDOW, method="tsa-s", readout="count", target=0)
    whole = explain(network, x[:, None], method="tsa-s", readout="count", target=0).values[:, 0]
    whole = whole / np.abs(whole).sum(1, keepdims=True).clip(1e-30)
    firsts = np.stack([stream[t].values[0, 0] for t in range(WINDOW - 1, len(x))])
    assert firsts.any()
    assert_close(firsts / np.abs(firsts).sum(1, keepdims=True).clip(1e-30), whole[: len(firsts)])


@pytest.mark.parametrize("readout", list(READOUTS))
@pytest.mark.parametrize("method", ["tsa-ns", "tsa-s", "sam", "gradient", "path-ns"])
def test_by_channel_sums_the_map_of_every_step(method, readout):
    network = network_named("paper")
    stream = explain_stream(network, spikes_for(network), window=WINDOW, method=method, readout=readout)
    assert_sums_match(stream, range(0, 45, 1 if method == "tsa-ns" else 4))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("delayed paper", {}),
        ("delayed paper", {"readout": "count", "window": 2}),
        ("a decay for each neuron", {}),
        ("a decay for each neuron", {"readout": "max"}),
        ("paper", {"layer": "lif1"}),
        ("paper", {"target": 2, "readout": "first-spike"}),
        ("paper", {"gamma": 0.3, "readout": "count"}),
        ("paper", {"gamma": 30.0}),
        ("paper", {"window": 1000}),
        ("skip connection", {"readout": "membrane"}),
        ("skip connection", {"layer": "lif1"}),
        ("head after a sum", {}),
        ("head on the last membrane", {}),
        ("max pooling of a skip", {"readout": "max"}),
        ("delayed max pooling of spikes", {}),
        ("convolution modules", {"method": "sam", "readout": "membrane"}),
        ("feedback through two layers", {}),
        ("float64", {}),
    ],
    ids=str,
)
def test_by_channel_follows_every_wiring_and_option(name, options):
    network = network_named(name)
    assert_sums_match(explain_stream(network, spikes_for(network), **TSA | options), range(0, 45, 3))


@pytest.mark.parametrize("seed", range(10))
def test_by_channel_on_random_models(seed):
    model, x = zoo.random_model(seed, steps=60)
    stream = explain_stream(model, x[:, 0], method="tsa-ns", window=1 + 3 * seed, readout=list(READOUTS)[seed % 5])
    assert_sums_match(stream, range(2, 60, 6), may_be_empty=seed == 3)  # That one has a decay of zero.


def test_a_mean_keeps_its_order_after_the_membranes_have_faded():
    x = np.zeros((70, 6))
    x[:5] = 1
    torch.manual_seed(0)
    model = PaperNetwork((6, 3), 0.3)
    model.lif1.alpha.zero_()
    stream = explain_stream(model, x, window=30, readout="mean")
    assert stream.prediction[60:].tolist() == [stream[t].prediction[0] for t in range(60, 70)] != [0] * 10


def test_the_order_of_questions_does_not_matter(network):
    x = spikes_for(network)
    early, late = (explain_stream(network, x, window=WINDOW) for _ in range(2))
    x[:] = 0
    prediction, e = early.prediction.copy(), early[40]
    assert e.inputs.any()
    np.testing.assert_array_equal(late[40].values, e.values)
    np.testing.assert_array_equal(late.by_channel, early.by_channel)
    np.testing.assert_array_equal(late.prediction, prediction)
    assert len(list(late)) == len(late) == 45


def test_a_batch_first_model_takes_a_stream():
    model, x, options = zoo.made("batch first")
    assert_close(explain_stream(model, x[0], **options)[-1].values, explain(model, x[:1], **options).values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "integrated-gradients", "passes": 2}, r"stream\[t\]"),
        ({"method": "sam", "cumulative": True}, "cumulative"),
        ({"readout": lambda s, m: s.sum(0)}, "named readout"),
        ({"target": "all"}, "one class"),
    ],
)
def test_by_channel_says_what_it_does_not_support(network, options, message):
    stream = explain_stream(network, spikes_for(network), **options)
    assert stream[20].values.any()
    with pytest.raises(InputError, match=message):
        _ = stream.by_channel


def test_bad_input_is_refused_at_the_call(network):
    x = spikes_for(network)
    for spikes, options, message in [
        (x[:, None], {}, "no batch axis"),
        (x[:, 0], {}, "time, channels"),
        (x * np.nan, {}, "NaN"),
        (x, {"window": 0}, "window"),
        (x, {"target": 3}, "target"),
        (x, {"at": 3}, "Unknown option"),
        (x, {"method": "sam", "gamma": "1"}, "gamma"),
    ]:
        with pytest.raises(InputError, match=message):
            explain_stream(network, spikes, **options)
    for step in (45, 1.0, slice(3)):
        with pytest.raises(InputError, match="step"):
            explain_stream(network, x)[step]


def test_models_of_a_fixed_length_or_with_their_own_draws_are_refused(network):
    x = spikes_for(network)
    with pytest.raises(InputError, match=r"snn_tsa\.trace"):
        explain_stream(zoo.Tutorial(), x)
    one_rate = np.concatenate([np.ones((150, 6)), np.eye(60, 6, 5) / 2])  # The busiest steps leave nothing to draw.
    with pytest.raises(UnsupportedModelError, match="draws"):
        explain_stream(zoo.on_frames(lambda x: (torch.bernoulli(frame) for frame in x)), one_rate)


def test_a_silent_output_is_warned_of_once():
    network = network_named("output never fires")
    with pytest.warns(SnnTsaWarning) as caught:
        _ = explain_stream(network, spikes_for(network), window=WINDOW, readout="count").by_channel
    assert sum("45 of 45 steps" in str(w.message) for w in caught) == 1


def test_the_plot_shows_predictions_and_sums_along_clock_time(network):
    stream = explain_stream(network, spikes_for(network), window=WINDOW)
    figure = stream.plot(start=datetime(2012, 11, 11), step=3600 * 3, steps=(5, 40))
    top, bottom = figure.axes[:2]
    figure.canvas.draw()
    assert_close(bottom.images[0].get_array(), stream.by_channel[5:40].T)
    assert top.images[0].get_array()[..., 3].argmax(0).tolist() == stream.prediction[5:40].tolist()
    assert [label.get_text() for label in top.get_yticklabels()] == ["$x", "_y", "z"]
    assert "credit to silences is added" in bottom.get_title()
    assert "13 Nov" in "".join(label.get_text() for label in bottom.get_xticklabels())
    (truth,) = stream.plot(labels=np.arange(45) // 20).axes[0].lines
    assert truth.get_xydata().tolist() == [[step, step // 20] for step in range(45)]
    with pytest.raises(InputError, match="each of the 45 steps"):
        stream.plot(labels=[0, 1])


def test_a_regression_is_plotted_without_classes():
    model, x, _ = zoo.made("regression")
    stream = explain_stream(model, x[:, 0], window=WINDOW)
    attribution, scale = stream.plot().axes
    assert (
        attribution.get_title().startswith("Attribution to the output by gradient") and "raises" in scale.get_ylabel()
    )
    with pytest.raises(InputError, match="is a regression"):
        stream.plot(labels=np.zeros(len(x), int))


def test_a_batch_axis_is_not_taken_for_classes():
    model, x, _ = zoo.made("regression")
    with pytest.raises(InputError, match=r"Axis 1 .* looks like a batch axis"):
        explain_stream(model, x)


def test_a_plot_that_cannot_be_drawn_is_refused(network):
    with pytest.raises(InputError, match=r"plot\(\) need a method of one pass.* stream\[t\]"):
        explain_stream(network, spikes_for(network), method="lookahead", passes=1).plot()
