import io
from dataclasses import replace
from datetime import datetime

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb, to_rgba_array
from nbclient import NotebookClient

from snn_tsa.errors import InputError
from snn_tsa.plots import plot_explanations
from snn_tsa.plots.style import BLUE, INK, RED, short_names
from snn_tsa.values.network import Layer, Network, Neuron
from snn_tsa.values.recording import Recording
from snn_tsa.values.results import Counterfactual
from tests.plots.figures import maps, words

CHANNELS, CLASSES = ("$x", r"$\nope$", "<b>", "=1+1"), ("_tea", r"$\lunch$", "bed")


@pytest.fixture
def e(explanation_of):
    values = np.zeros((200, 2, 4))
    values[150, 0, 1], values[155, 0, 2], values[10, 1, 3] = 2, -1, 4
    return explanation_of(values, channels=CHANNELS, classes=CLASSES)


@pytest.fixture
def every_class(e, explanation_of):
    values = np.stack([e.values, 2 * e.values, -3 * e.values])
    return explanation_of(values, e.inputs, channels=CHANNELS, classes=CLASSES)


@pytest.fixture
def recording():
    neuron = Neuron("Leaky", np.array(0.9), np.array(1.0))
    layers = {"$lif^$": Layer((2, 2), neuron), "head": Layer((3,))}
    network = Network((4,), layers, (), "mean", CHANNELS, CLASSES)
    spikes, head = np.zeros((10, 2, 2, 2)), np.arange(60.0).reshape(10, 2, 3)
    spikes[:5, 1, 1, 0] = 1
    return Recording(network, np.ones((10, 2, 4), bool), {"$lif^$": spikes}, {"$lif^$": spikes, "head": head})


def pixels(figure):
    figure.canvas.draw()
    return np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3] / 255


def test_red_supports_blue_opposes_and_zero_is_white(e):
    figure = replace(e, values=np.sign(e.values)).plot()
    drawn, ax = pixels(figure), figure.axes[0]
    for place, colour in (((150.3, 1), RED), ((155.3, 2), BLUE), ((152, 0), "white")):
        x, y = ax.transData.transform(place).astype(int)
        np.testing.assert_allclose(drawn[y, x], to_rgb(colour), atol=0.005)
    assert [segment.mean(0).tolist() for segment in ax.collections[0].get_segments()] == [[150, 1], [155, 2]]


def test_the_default_zoom_holds_the_attribution_and_little_else(e):
    low, high = e.plot().axes[0].get_xlim()
    assert 125 < low < 150 and 155 < high < 180
    assert e.plot(sample=-1).axes[0].get_xlim() == (-0.5, 19.5)
    assert e.plot(steps=(-60, None)).axes[0].get_xlim() == (139.5, 199.5)
    assert e.plot(steps="all").axes[0].get_xlim() == (-0.5, 199.5)


@pytest.mark.parametrize("place", [(0, 0), (2999, 700), (1501, 333)])
def test_one_cell_in_two_million_stays_visible(place, explanation_of):
    values = np.full((3000, 1, 701), 0.01, "float32")
    values[place[0], 0, place[1]] = -1
    drawn = pixels(explanation_of(values).plot(steps="all", colorbar=False))
    assert (np.abs(drawn - to_rgb(BLUE)).max(-1) < 0.05).any()


@pytest.mark.parametrize(
    ("options", "label", "step"),
    [
        ({"start": datetime(2011, 12, 9, 23, 58)}, "00:00:30", 150),
        ({"start": np.datetime64("2011-12-09T10:00"), "step": 60}, "12:30:00", 150),
        ({"start": datetime(2011, 12, 9), "step": 0.01}, "00:00:01.5", 150),
        ({"step": 0.001}, "0.15", 150),
    ],
)
def test_clock_times_lie_at_their_steps(options, label, step, e):
    ticks = {tick.get_text(): tick.get_position()[0] for tick in e.plot(**options).axes[0].get_xticklabels()}
    assert ticks[label] == pytest.approx(step)


def test_names_stay_text_in_every_figure(e, every_class, recording):
    figures = [e.plot(), every_class.plot(by="class"), every_class.plot(by="step"), recording.plot()]
    for figure in [*figures, plot_explanations([e, e], ["$a^$", "b"])]:
        figure.savefig(io.BytesIO(), format="svg")  # As mathematics, these names would not parse.
        assert r"$\lunch$" in words(figure)
    assert tuple(label.get_text() for label in figures[0].axes[0].get_yticklabels()) == CHANNELS
    assert "_tea" in words(figures[2])


def test_sixty_channels_are_all_named(explanation_of):
    names = tuple(f"sensor {number}" for number in range(60))
    ax = explanation_of(np.ones((5, 1, 60)), channels=names).plot().axes[0]
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == names


def test_the_title_says_what_is_explained(e):
    contrast = replace(e, target=np.array([2, 2]), layer="lif1", channels=None, against=np.array([1, 0]))
    ax = contrast.plot(sample=1).axes[0]
    assert ax.get_title().splitlines() == [
        "tsa-s at layer lif1: why bed, not _tea",
        r"Sample 1: predicted $\lunch$ (score -0.357 against -1.61 for bed) at step 199",
    ]
    assert "(p = 0.70)" in words(replace(e, readout="mean", of_spikes=False).plot())
    assert ax.get_ylabel() == "Neuron of lif1"
    assert "why bed, not _tea" in contrast[1].plot().axes[0].get_title()


def test_an_empty_map_says_so(e):
    assert "Every value is zero" in words(replace(e, values=0 * e.values).plot())
    assert "Every value is zero" in words(e.plot(steps=(0, 50)))


def test_classes_share_a_scale_unless_asked(every_class):
    assert [image.get_clim() for image in maps(every_class.plot())] == [(-6, 6)] * 3
    chosen = maps(every_class.plot(targets=["bed", 0], shared_scale=False))
    assert [(image.axes.get_title(), image.get_clim()) for image in chosen] == [
        ("bed", (-6, 6)),
        ("_tea", (-2, 2)),
    ]


def test_methods_share_their_steps_but_not_their_scale(e, every_class):
    late = replace(e, values=np.roll(e.values, 30, 0) / 4, method="sam")
    figure, axes = plt.subplots(1, 3)
    assert plot_explanations([e, late, every_class], ax=axes) is figure
    assert [image.get_clim()[1] for image in maps(figure)] == [2, 0.5, 4]
    ((low, high),) = {ax.get_xlim() for ax in axes}
    assert low < 150 and high > 185
    assert plt.get_fignums() == [figure.number]


def test_analog_input_is_a_trace_and_counts_are_longer_ticks(explanation_of):
    wave = np.sin(np.arange(30.0))[:, None, None]
    (line,) = explanation_of(wave, wave).plot().axes[0].lines
    assert np.corrcoef(line.get_ydata(), wave.ravel())[0, 1] == pytest.approx(-1)  # The y axis points down.
    counts = np.array([1, 0, 4])[:, None, None]
    one, four = explanation_of(counts * 1.0, counts).plot().axes[0].collections[0].get_segments()
    assert np.ptp(four[:, 1]) > 2 * np.ptp(one[:, 1])


def test_a_signal_among_spikes_is_a_trace(explanation_of):
    inputs = np.zeros((60, 1, 5))
    inputs[20:40, 0, 3], inputs[7, 0, 1] = 9 * np.sin(np.arange(20.0)), 1
    ax = explanation_of(inputs, inputs).plot(steps="all").axes[0]
    (trace,), (tick,) = ax.lines, ax.collections[0].get_segments()
    assert round(trace.get_ydata().mean()) == 3 and tick.mean(0).tolist() == [7, 1]


@pytest.mark.parametrize("shape", [(5, 6), (1, 5, 6), (2, 5, 6), (3, 5, 6), (16, 5, 6)])
def test_frames_times_their_steps_add_up_to_the_summed_map(shape, explanation_of):
    values = np.random.default_rng(0).normal(size=(7, 1, *shape))
    total, *frames = (image.get_array() for image in maps(explanation_of(values, values).plot(frames=2)))
    np.testing.assert_allclose(total, values.reshape(-1, 5, 6).sum(0))
    np.testing.assert_allclose(4 * frames[0] + 3 * frames[1], total)


def test_a_static_or_flattened_image_is_one_map(explanation_of):
    values = np.arange(72.0).reshape(3, 1, 24)
    e = explanation_of(values, time_axis=None)
    (image,) = maps(e.plot(shape=(2, 3, 4), channel=1))
    np.testing.assert_array_equal(image.get_array(), values.sum(0)[0, 12:].reshape(3, 4))
    (image,) = maps(e.plot(by="channel", shape=(4, 6)))
    np.testing.assert_array_equal(image.get_array(), values.sum(0).reshape(4, 6))


def test_summaries_show_the_mean_over_samples(e, every_class):
    assert [bar.get_width() for bar in e.plot(by="channel").axes[0].patches] == [0, 1, -0.5, 2]
    line = e.plot(by="step", steps="all").axes[0].lines[-1].get_ydata()
    assert {step: line[step] for step in np.flatnonzero(line)} == {10: 2, 150: 1, 155: -0.5}
    (image,) = maps(every_class.plot(by="class"))
    np.testing.assert_array_equal(image.get_array(), np.outer([0, 1, -0.5, 2], [1, 2, -3]))


def test_a_recording_shows_spikes_rates_and_the_head(recording):
    _, _, raster, rates, head, _ = recording.plot(sample=1).axes
    assert raster.get_title() == "Layer $lif^$: 5 of 40 cells are active"
    assert [bar.get_width() for bar in rates.patches] == [0, 0, 0.5, 0]
    np.testing.assert_array_equal(head.lines[2].get_ydata(), recording.membranes["head"][:, 1, 2])
    assert "0 of 40 cells" in words(recording.plot(layers=["$lif^$"]))
    with pytest.raises(InputError, match="'head'"):
        recording.plot(layers=["tail"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": 2}, "from 0 to 1"),
        ({"steps": (50, 20)}, "in order"),
        ({"steps": (0, 201)}, "within 0 to 200"),
        ({"steps": 40}, "first, stop"),
        ({"steps": range(5, 7)}, "first, stop"),
        ({"start": 100}, "pass steps="),
        ({"step": 0}, "above 0"),
        ({"targets": "bed"}, 'target="all"'),
        ({"targets": "nap"}, "one of"),
        ({"frames": 3}, "image-like"),
        ({"shape": (3, 3)}, "multiply to 4"),
        ({"shape": (2, 2), "channel": 1}, "channel must lie"),
        ({"credit": "noise"}, "credit must be"),
        ({"start": [datetime(2024, 1, 1)]}, "each of the 2 samples"),
        ({"by": "label"}, "labels="),
        ({"ax": "left"}, "Axes"),
        ({"colour": "red"}, "option colour=.*takes .*cmap"),
        ({"by": "neuron"}, "by must be"),
        ({"by": "class", "step": 2}, "only for"),
    ],
)
def test_a_bad_option_is_named_and_leaves_no_figure(options, message, e):
    with pytest.raises(InputError, match=message):
        e.plot(**options)
    assert not plt.get_fignums()


def test_panels_that_do_not_fit_together_are_refused(e, every_class, explanation_of):
    with pytest.raises(InputError, match="3 panels, but got 1"):
        every_class.plot(ax=plt.gca())
    with pytest.raises(InputError, match="same number of steps"):
        plot_explanations([e, explanation_of(np.ones((3, 1, 4)))])
    with pytest.raises(InputError, match="2 names"):
        plot_explanations([e, e], ["one"])


def test_jupyter_shows_each_figure_once(e, tmp_path, monkeypatch):
    e.save(tmp_path / "e.h5")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = {
        "from snn_tsa import load; e = load('e.h5'); e.plot()": 1,
        "figure = e.plot()": 1,
        "for sample in range(2): e.plot(sample=sample)": 2,
        "import matplotlib.pyplot as plt; e.plot(ax=plt.gca())": 1,
    }
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells])
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)
    shown = [["image/png" in output.get("data", {}) for output in cell.outputs] for cell in notebook.cells]
    assert [sum(outputs) for outputs in shown] == list(cells.values())


def test_a_steady_map_gives_equal_frames(explanation_of):
    _, *frames = maps(explanation_of(np.ones((12, 1, 3, 3))).plot())
    assert [image.get_array().max() for image in frames] == [1] * 5


def test_changes_at_one_pixel_neither_cancel_nor_add_up():
    original, one = np.zeros((3, 1, 2, 2, 2)), np.ones(1, int)
    original[:2, 0, 0, 0, 0] = original[0, 0, 0, 0, 1] = original[0, 0, 0, 1, 0] = 1
    changed = np.zeros_like(original)
    changed[2, 0, 1, 1] = 1
    c = Counterfactual(changed, original, one > 0, 6 * one, 0 * one, one, one, -one, 2 * one)
    for steps, below in ((None, [INK, RED]), ((0, 2), [BLUE, "none"])):
        ax = c.plot(steps=steps).axes[-1]
        (image,) = ax.images
        np.testing.assert_array_equal(image.get_array().reshape(4, 4), to_rgba_array([BLUE, BLUE, *below]))
        assert [text.get_text() for text in ax.get_legend().get_texts()] == ["added", "removed", "both"]


def test_a_notable_bias_share_is_pointed_out(e, every_class):
    e = replace(e, margin=np.array([2.0, 2.0]), bias_share=np.array([-1.5, 0.1]), residual=np.zeros(2))
    assert "bias share -1.5 of the margin 2" in repr(e[0]) and "bias" not in repr(e[1])
    assert "bias share -1.5 of the margin 2" in words(e.plot()) and "bias" not in words(e.plot(sample=1))
    assert "bias share -1.5 of 2" in words(plot_explanations([e, e]))
    shares = np.array([[0, 0], [0, 0], [3.0, 0]])
    every_class = replace(every_class, margin=np.ones((3, 2)), bias_share=shares, residual=0 * shares)
    assert [ax.get_title() for ax in every_class.plot().axes[1:3]] == [CLASSES[1], "bed\nbias share 3 of 1"]


def test_a_single_output_is_raised_and_lowered(e):
    zeros = np.zeros(2, int)
    e = replace(e, scores=np.full((2, 1), 0.5), prediction=None, target=zeros, classes=None, task="regression")
    assert "the output is 0.5; most for: $\\nope$ (+2), most against: <b> (-1)" in repr(e)
    for figure in (e.plot(), e.plot(by="class"), e.plot(shape=(2, 2)), plot_explanations([e, e])):
        assert "← lowers    raises →" in words(figure) and "why" not in words(figure).lower()


def test_an_image_keeps_the_credit_to_spikes_apart_from_that_to_silences(explanation_of):
    inputs = np.zeros((50, 1, 3, 3))
    inputs[7, 0, 1, 1] = 1
    e = explanation_of(np.where(inputs, 0.5, -1), inputs)
    spikes, silences = maps(e.plot(frames=0))
    assert (spikes.get_array()[1, 1], spikes.get_clim()[1], silences.get_array()[1, 1]) == (0.5, 0.5, -49)
    assert "Credit to spikes" in words(e.plot()) and len(maps(e.plot(frames=2))) == 6
    for figure in (e.plot(ax=plt.figure().gca()), e.plot(by="class"), plot_explanations([e])):
        np.testing.assert_array_equal(maps(figure)[0].get_array(), inputs.sum((0, 1)) / 2)
        assert "credit to spikes only" in words(figure)
    for figure in (e.plot(credit="all", frames=0), e.plot(by="class", credit="all")):
        assert [image.get_array()[1, 1] for image in maps(figure)] == [-48.5]


def test_over_time_the_credit_to_silences_is_hatched_and_has_a_legend(explanation_of):
    inputs = np.zeros((4, 1, 2))
    inputs[:, 0, 0] = 1
    e = explanation_of(np.ones_like(inputs), inputs)
    figure = e.plot()
    drawn, ax = pixels(figure), figure.axes[0]
    for row, is_solid in ((0, True), (1, False)):
        (left, y), (right, _) = ax.transData.transform([(1.2, row), (1.8, row)]).astype(int)
        is_red = np.abs(drawn[y, left:right] - to_rgb(RED)).max(-1) < 0.01
        assert is_red.any() and is_red.all() == is_solid
    assert "credit to a silence" in words(figure) and len(plot_explanations([e, e]).legends) == 1
    assert not e.plot(credit="spikes").legends


def test_an_added_spike_is_no_credit_to_a_silence():
    original, one = np.zeros((3, 1, 2)), np.ones(1, int)
    c = Counterfactual(original + 1, original, one > 0, 6 * one, 0 * one, one, one, -one, 2 * one)
    assert "silence" not in words(c.plot())


@pytest.mark.parametrize(("of_spikes", "expected"), [(0.5, 0.5), (0, 0)])
def test_a_summary_and_its_plot_both_count_the_spikes(of_spikes, expected, explanation_of):
    inputs = np.array([1, 0, 0])[:, None, None]
    e = explanation_of(np.where(inputs, of_spikes, -1.0), inputs)
    (bar,) = e.plot(by="channel").axes[0].patches
    assert e.summary()["value"].tolist() == [bar.get_width()] == [expected]
    assert e.summary(credit="all")["value"].tolist() == [expected - 2]


def test_a_zoom_leaves_rounding_errors_white(e):
    (image,) = maps(replace(e, values=e.values + 1e-12).plot(steps=(0, 50)))
    assert image.get_clim()[1] == pytest.approx(0.02)


def test_each_sample_has_its_own_start(e):
    first_of_two = pd.Timestamp("2024-10-27 00:58", tz="UTC").tz_convert("Europe/Berlin")
    starts = [datetime(2024, 1, 1, 8), first_of_two]
    assert "at 08:03:19" in words(e.plot(start=starts))
    assert "at 02:01:19" in words(e.plot(start=starts, sample=1))


def test_the_truth_follows_the_time_in_a_title(e):
    assert "for bed) at step 199, but it is bed (score -1.61)" in words(replace(e, labels=np.array([2, 1])).plot())
    e = replace(e, labels=np.array([0, 1]))
    assert "for bed) at step 199, but it is _tea (score -2.3)" in words(e.plot())
    assert "(p = 0.70) at step 199, but it is _tea (p = 0.10)" in words(replace(e, of_spikes=False).plot())


@pytest.mark.parametrize("most", [11, 40])
def test_long_names_stay_apart(most):
    names = [
        f"{'accelerometer of the wrist, ' * 2}{a} axis, {'filtered ' * 5}{b}{', raw' * 6}" for a in "xy" for b in "12"
    ]
    for some in (names, names[::2], [*names[:2], "short", "short"]):
        found = short_names(some, most)
        assert len(set(found)) == len(set(some)) and max(map(len, found)) <= most + 4


def test_a_recording_without_a_network_is_drawn(recording):
    figure = replace(recording, network=None).plot(sample=1)
    assert "$lif^$: 5 of 40" in words(figure) and "head: membranes" in words(figure)
