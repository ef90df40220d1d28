"""Channels as a unit, the importance of a unit, and one pass back for the ranking of all layers."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa.analysis.ranking import decisions_kept
from snn_tsa.capture.options import RunOptions
from snn_tsa.methods import path
from snn_tsa.runs.tape_run import TapeRun
from tests.foreign import FOREIGN
from tests.methods.test_lrp import IMAGES, Residual
from tests.runs.test_module_runs import forget_the_neurons  # noqa: F401
from tests.zoo import QUIET, leaky

pytestmark = pytest.mark.filterwarnings("ignore:Inhibition")


@pytest.fixture
def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), leaky(), nn.Flatten(), nn.Linear(36, 8), leaky(0.9, threshold=0.2), nn.Linear(8, 3)
    return nn.Sequential(*layers), (torch.rand(10, 6, 2, 5, 5) < 0.5).float()


def test_a_channel_has_the_summed_relevance_and_the_mean_rate_of_its_neurons(convolutional):
    e = snn_tsa.explain(*convolutional, layer="1")
    ranking = snn_tsa.rank_neurons(*convolutional, by="channel")
    assert list(ranking) == ["layer", "channel", "relevance", "importance", "rate"]
    assert set(ranking.layer) == {"1"} and ranking.relevance.is_monotonic_decreasing
    by_sample = e.values.sum((0, 3, 4))
    expected = np.stack([by_sample.mean(0), abs(by_sample).mean(0), e.inputs.mean((0, 1, 3, 4))], 1)
    np.testing.assert_allclose(ranking.sort_values("channel").iloc[:, 2:], expected, atol=1e-6)


def test_silencing_a_channel_is_cutting_its_weights(convolutional):
    model, x = convolutional
    silenced = snn_tsa.explain(model, x, silence={"1": {"channel": [0, 2]}})
    assert not np.allclose(silenced.scores, snn_tsa.explain(model, x).scores)
    model[3].weight.data.view(8, 4, 9)[:, [0, 2]] = 0
    np.testing.assert_allclose(silenced.scores, snn_tsa.explain(model, x).scores, atol=1e-6)


@pytest.mark.parametrize("method", ["path-s", "gradient"])
def test_a_channels_map_is_the_sum_of_its_neurons_maps(convolutional, method, tmp_path):
    e = snn_tsa.explain(*convolutional, target=("1", {"channel": 2}), method=method)
    each = [snn_tsa.explain(*convolutional, target=("1", n), method=method) for n in range(18, 27)]
    np.testing.assert_allclose(e.values, sum(part.values for part in each), atol=1e-5)
    np.testing.assert_array_equal(e.margin, snn_tsa.record(*convolutional).spikes["1"][:, :, 2].sum((0, 2, 3)))
    e.save(tmp_path / "channel.h5")
    assert "channel 2 of layer 1" in str(snn_tsa.load(tmp_path / "channel.h5")[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": ("1", {"channel": 4})}, "channel must lie between 0 and 3"),
        ({"target": ("4", {"channel": 0})}, "has no channels"),
        ({"silence": {"1": {"channels": [0]}}}, "named as in"),
        ({"silence": {"1": {"channel": [4]}}}, "between 0 and 3"),
    ],
)
def test_a_wrong_channel_is_refused(convolutional, options, message):
    with pytest.raises(snn_tsa.InputError, match=message):
        snn_tsa.explain(*convolutional, **options)


def test_pruning_takes_the_least_important_first_and_counts_right_answers(convolutional):
    model, x = convolutional
    ranking, labels = snn_tsa.rank_neurons(model, x, by="channel"), np.array([0, 1, 2, 0, 1, 2])
    kept = decisions_kept(model, x, ranking, [0, 2], RunOptions(), -1, prune=True, labels=labels)
    pruned = snn_tsa.explain(model, x, silence={"1": {"channel": ranking.nsmallest(2, "importance").channel}})
    expected = [np.mean(e.prediction == labels) for e in (snn_tsa.explain(model, x), pruned)]
    np.testing.assert_allclose(kept["importance"], expected)


def assert_all_layers_at_once_equal_each_alone(model, x, **options):
    whole = snn_tsa.rank_neurons(model, x, **options).sort_values(["layer", "neuron"], ignore_index=True)
    each = pd.concat(snn_tsa.rank_neurons(model, x, layer=name, **options) for name in whole.layer.unique())
    each = each.sort_values(["layer", "neuron"], ignore_index=True)
    pd.testing.assert_frame_equal(whole, each, check_frame_type=False, rtol=1e-3, atol=1e-5)


@QUIET
@pytest.mark.parametrize("name", FOREIGN)
def test_one_pass_ranks_any_model_as_a_pass_for_each_layer_does(name):
    model, x = FOREIGN[name].make()
    try:
        assert_all_layers_at_once_equal_each_alone(model, x)
    except snn_tsa.InputError as error:
        assert "no hidden layer" in str(error)


@QUIET
@pytest.mark.parametrize("method", ["path-s", "gradient", "lrp"])
@pytest.mark.parametrize("steps", [5, 16])
def test_a_deep_network_is_ranked_without_a_pass_for_each_layer(method, steps, monkeypatch):
    model = Residual("lines", steps)
    assert_all_layers_at_once_equal_each_alone(model, IMAGES, method=method, time_axis=None)
    assert_all_layers_at_once_equal_each_alone(snn_tsa.record(model, IMAGES, time_axis=None), None, method=method)
    monkeypatch.setattr(TapeRun, "back", None)
    assert snn_tsa.rank_neurons(model, IMAGES, method=method, time_axis=None).layer.nunique() == 4


@QUIET
def test_layers_whose_shares_explode_are_tamed_in_the_one_pass_too(monkeypatch):
    monkeypatch.setattr(path, "CELL_LIMIT", 0.1)
    model = Residual("lines", 5)
    assert_all_layers_at_once_equal_each_alone(model, IMAGES, method="path-s", time_axis=None)
    assert_all_layers_at_once_equal_each_alone(snn_tsa.record(model, IMAGES, time_axis=None), None, method="path-s")
