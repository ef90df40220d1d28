"""Timelines, the silencing curves, and the figures of many samples."""

import io
from dataclasses import replace
from datetime import datetime

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError
from snn_tsa.plots import outcomes, plot_silencing
from snn_tsa.values.network import INPUT, Connection, Layer, Network
from snn_tsa.values.network.operations import Linear
from tests.plots.figures import maps, words
from tests.zoo import leaky

CLASSES = ("_tea", r"$\lunch$", "bed")
ECHO = Network((3,), {"out": Layer((3,))}, (Connection(INPUT, "out", (Linear(np.eye(3)),)),), "mean", classes=CLASSES)
"""Its scores are the means of its three inputs."""


def strips(ax):
    """The spans of the bars under a timeline, as pairs of a first and a last step."""
    boxes = [path.get_extents() for bars in ax.collections for path in bars.get_paths()]
    return [(box.x0 + 0.5, box.x1 - 0.5) for box in boxes]


def test_a_timeline_shows_scores_decisions_labels_and_when_it_settled():
    x = np.array([[0, 0, 0], [1, 0, 0], [0, 3, 0], [0, 0, 1.0]])[:, None]
    timeline = snn_tsa.timeline(ECHO, x, labels=np.array([[2], [2], [1], [1]]))
    figure = timeline.plot()
    figure.savefig(io.BytesIO(), format="svg")
    *lines, settled = figure.axes[0].lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines], timeline.scores[:, 0].T)
    assert settled.get_xdata()[0] == 2 and r"decision for $\lunch$ holds from step 2" in words(figure)
    assert strips(figure.axes[0]) == [(1, 1), (2, 3), (2, 3), (0, 1)]  # Step 0 is a tie.
    assert "holds from 08:00:02" in words(timeline.plot(start=datetime(2024, 1, 1, 8), steps=(1, 4)))
    assert "ends in a tie" in words(snn_tsa.timeline(ECHO, 0 * x).plot())


def test_a_timeline_follows_the_task():
    x = np.array([[1, -1, 0.5], [-3, 3, 0.5]])[:, None]
    figure = snn_tsa.timeline(ECHO, x, labels=x / 3).plot()
    np.testing.assert_allclose([line.get_ydata() for line in figure.axes[0].lines[3:]], x[:, 0].T / 3)
    assert "outputs over time" in words(figure) and "decision" not in words(figure)
    figure = snn_tsa.timeline(ECHO, x, task="multilabel").plot()
    assert strips(figure.axes[0]) == [(0, 0), (1, 1), (0, 1)] and r"$\lunch$, bed holds from step 1" in words(figure)


def test_of_many_classes_a_timeline_keeps_the_true_one():
    network = Network((30,), {"out": Layer((30,))}, (Connection(INPUT, "out"),), "mean")
    text = words(snn_tsa.timeline(network, np.arange(30.0)[None, None], labels=[3]).plot()).splitlines()
    assert {"class 3", "class 29", "Scores of 10 of 30 classes"} <= set(text) and "class 4" not in text


def test_a_class_has_one_colour_in_all_timelines():
    network = Network((30,), {"out": Layer((30,))}, (Connection(INPUT, "out"),), "mean")
    timeline = snn_tsa.timeline(network, np.stack([np.arange(30.0), np.roll(np.arange(30.0), -5)])[None])
    first, second = ([line.get_color() for line in timeline.plot(sample=n).axes[0].lines[:10]] for n in (0, 1))
    assert first[:5] == second[5:] and len({*first, *second}) == 15


def test_silencing_tells_a_relevant_neuron_from_busy_ones():
    model = nn.Sequential(leaky(0.0, reset_mechanism="zero"), nn.Linear(8, 2, bias=False))
    model[1].weight.data[:] = 0.01
    model[1].weight.data[1] = 0
    model[1].weight.data[1, 5] = 9
    x = np.ones((6, 2, 8))
    x[1:, :, 5] = 0
    ranking = snn_tsa.rank_neurons(model, x)
    relevant, active, chance = plot_silencing(model, x, ranking, counts=[0, 1, 8]).axes[0].lines
    assert relevant.get_xydata().tolist() == [[0, 1], [1, 0], [8, 0]] and active.get_ydata().tolist() == [1, 1, 0]
    assert chance.get_ydata()[[0, 2]].tolist() == [1, 0]
    assert plot_silencing(model, x, ranking).axes[0].lines[0].get_xdata().tolist() == [0, 1, 2, 3, 4]
    plt.close("all")
    for options, message in (
        ({"counts": [9]}, "0 to 8"),
        ({"counts": [0.5]}, "whole"),
        ({"task": "regression"}, "no dec"),
    ):
        with pytest.raises(InputError, match=message):
            plot_silencing(model, x, ranking, **options)
    with pytest.raises(InputError, match="rank_neurons"):
        plot_silencing(model, x, ranking["neuron"])
    assert not plt.get_fignums()


@pytest.mark.parametrize("by", ["neuron", "channel"])
def test_pruning_keeps_the_accuracy_until_the_one_unit_that_matters_goes(by):
    """Of four channels with one neuron each, only the rarely firing third speaks for class 1."""
    model = nn.Sequential(leaky(0.0, reset_mechanism="zero"), nn.Flatten(), nn.Linear(4, 2, bias=False))
    model[2].weight.data = torch.tensor([[0.01] * 4, [0, 0, 9, 0]])
    x = np.ones((6, 2, 4, 1, 1))
    x[1:, :, 2] = 0
    ranking = snn_tsa.rank_neurons(model, x, by=by)
    ax = plot_silencing(model, x, ranking, prune=True, labels=[1, 1]).axes[0]
    important, active, _ = ax.lines
    assert important.get_xydata().tolist() == [[0, 1], [1, 1], [2, 1], [3, 1], [4, 0]]
    assert active.get_ydata().tolist() == [1, 0, 0, 0, 0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == (f"{by.capitalize()}s silenced, of 4", "Accuracy")


def test_a_data_set_plots_its_confusions_and_its_means_by_label(tmp_path):
    samples = [np.eye(3)[[predicted] * length] for predicted, length in ((0, 2), (1, 4), (1, 3), (2, 2), (1, 5))]
    dataset = list(zip(samples, [0, 1, 1, 1, 0], strict=True))
    explained = snn_tsa.explain_dataset(ECHO, dataset, tmp_path / "all.h5", batch_size=2)
    overview = explained.plot()
    overview.savefig(io.BytesIO(), format="svg")
    counts = {text.get_position()[::-1]: text.get_text() for text in overview.axes[0].texts}
    assert counts == {(0, 0): "1", (0, 1): "1", (1, 1): "2", (1, 2): "1"} and "3 of 5 right" in words(overview)
    groups = {image.axes.get_title().replace("\n", " "): image.get_array() for image in maps(overview)[1:]}
    assert list(groups) == [
        "why _tea 1 sample of _tea",
        r"why $\lunch$ 2 samples of $\lunch$",
        r"why $\lunch$, not _tea 1 sample of _tea, taken for $\lunch$",
        r"why bed, not $\lunch$ 1 sample of $\lunch$, taken for bed",
    ]
    np.testing.assert_allclose(groups[r"why $\lunch$ 2 samples of $\lunch$"][1], [1, 1, 1, 3 / 7, 0], rtol=1e-6)
    for figure in (explained.plot(by="label"), explained[:].plot(by="label")):
        np.testing.assert_allclose(maps(figure)[0].get_array(), explained[:].summary("label", "spikes").T, atol=1e-6)
        assert {"_tea, 2 samples", r"$\lunch$, 3 samples"} <= set(words(figure).splitlines())
        assert "the predicted class against the true class, where they differ" in words(figure)
    starts = [datetime(2024, 1, 1, hour) for hour in range(5)]
    assert "Sample 3: predicted bed" in (title := words(explained.plot(sample=3, start=starts))) and "03:00:01" in title
    with pytest.raises(InputError, match=r"\.html"):
        explained.save(tmp_path / "copy.h5")


def test_a_data_set_follows_the_task(tmp_path):
    x = np.array([[2, -1, 2.0], [-1, -1, 3]])[:, None]
    values = snn_tsa.explain_dataset(ECHO, list(x), tmp_path / "a.h5", task="regression", labels=x[:, 0] + 0.5).plot()
    assert values.axes[0].lines[2].get_xydata().tolist() == [[2.5, 2], [3.5, 3]]
    assert "mean absolute error 0.5" in words(values) and "raises" in words(values) and "class" not in words(values)
    several = snn_tsa.explain_dataset(
        ECHO, list(x), tmp_path / "b.h5", task="multilabel", labels=[[1, 0, 1], [1, 0, 0]]
    )
    assert outcomes.Outcomes(several[:]).tally.counts.tolist() == [[1, 0, 0, 1], [0, 2, 0, 0], [1, 0, 1, 0]]
    assert "1 of 2 right in every label" in words(several.plot())


def test_each_image_of_a_summary_has_its_number_of_samples(explanation_of):
    e = explanation_of(np.arange(3.0).reshape(1, 3, 1, 1) * np.ones((2, 3, 4, 4)), labels=np.array([2, 0, 2]))
    found = [(image.axes.get_title(), image.get_array().max()) for image in maps(e.plot(by="label"))]
    assert found == [("class 0, 1 sample", 2), ("class 2, 2 samples", 2)]
    assert "neuron 1 of layer lif" in words(replace(e, target_layer="lif").plot(by="class"))


def test_a_confusion_matrix_of_many_classes_keeps_the_confused_ones_and_every_sample(explanation_of):
    labels, predicted = np.arange(100), np.array([*range(99), 70])
    e = explanation_of(np.ones((1, 100, 1)), scores=np.eye(100)[predicted], prediction=predicted, labels=labels)
    tally = outcomes.Outcomes(e).tally
    assert tally.counts[tally.rows.index("99"), tally.columns.index("70")] == 1
    assert (tally.counts.sum(), tally.rows[-1], tally.counts[-1, -1]) == (100, "all others", 60)


def test_a_summary_shows_what_the_spikes_did():
    """Output k counts the spikes of channel k, so they are the evidence for class k, however many its silences."""
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), leaky(output=True))
    model[0].weight.data, labels = 0.9 * torch.eye(2), torch.arange(20) % 2
    x = torch.rand(60, 20, 2, generator=torch.Generator().manual_seed(0)) < 0.02 + 0.2 * torch.eye(2)[labels]
    ax = snn_tsa.explain(model, x, labels=labels).plot(by="label").axes[0]
    assert np.sign(ax.images[0].get_array()).tolist() == [[1, -1], [-1, 1]] and "credit to spikes" in ax.get_title()


def test_a_summary_of_several_labels_is_drawn_where_the_targets_differ():
    x = np.array([[[2, -1, 1.0], [-1, 3, 1]]])
    e = snn_tsa.explain(ECHO, x, task="multilabel", labels=[[1, 0, 1], [0, 1, 0]], against=2)
    assert e.target.tolist() == [0, 1]
    assert "each map explains its own target against its rival" in words(e.plot(by="channel"))
