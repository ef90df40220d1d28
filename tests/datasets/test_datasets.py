from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, explain, explain_dataset
from snn_tsa.values.explanation import arrays_of
from tests import zoo
from tests.zoo import QUIET


@pytest.fixture
def path(tmp_path):
    return tmp_path / "maps.h5"


def assert_same(found, expected):
    for name, theirs, _ in arrays_of(expected):
        if name != "samples":  # They count from the start of each call's own input.
            np.testing.assert_allclose(getattr(found, name), theirs, rtol=1e-4, atol=1e-5, err_msg=name)
    assert (found.channels, found.classes, found.layer) == (expected.channels, expected.classes, expected.layer)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "path-ns", "target": "all", "readout": "mean"},
        {"method": "path-s", "target": 0, "against": "z", "at": -3, "layer": "lif1"},
        {"method": "integrated-gradients", "passes": 2, "readout": lambda s, m: m[-2:].sum(0)},
    ],
    ids=["default", "all classes", "hidden layer", "function"],
)
def test_samples_of_different_lengths_are_explained_as_if_alone(network, samples, path, options):
    explain_dataset(network, samples[:11], path, batch_size=4, **options)
    explained = snn_tsa.load(path)
    assert len(explained) == 11 and list(path.parent.iterdir()) == [path]
    for (x, label), e in zip(samples[:11], explained, strict=True):
        assert_same(e, explain(network, x[:, None], labels=[label], **options))
    assert explained.labels.tolist() == [label for _, label in samples[:11]]
    assert explained.lengths.tolist() == [len(x) for x, _ in samples[:11]]
    assert explained[[7, 2]].samples.tolist() == [7, 2]


@pytest.mark.parametrize(
    "name", ["loop inside", "loop outside", "time last", "static, own loop", "static, our loop", "convolution modules"]
)
@QUIET
def test_a_module_gives_what_explain_gives(name, path):
    model, x, options = zoo.made(name)
    axis = options.get("time_axis", 0)
    inputs = x if axis is None else x.movedim(axis, 0).transpose(0, 1)
    target = torch.arange(len(inputs)) % 3
    options = {"method": "path-s", "target": target, **options}
    explained = explain_dataset(model, TensorDataset(inputs, target), path, batch_size=2, **options)
    assert_same(explained[:], explain(model, x, **options))
    assert explained.labels.tolist() == explained.target.tolist() == target.tolist()
    assert f"Read {'x as static [batch, ...]' if axis is None else 'each sample as [time, ...]'}," in repr(explained[0])


@pytest.mark.parametrize("layer", [None, "lif1"])
def test_slices_are_padded_and_keep_their_order(network, samples, path, layer):
    explained = explain_dataset(network, [x for x, _ in samples], path, batch_size=4, layer=layer)
    assert explained.labels is None
    chosen = explained[[22, 3, 9, 3]]
    for place, sample in enumerate([22, 3, 9, 3]):
        steps = len(samples[sample][0])
        np.testing.assert_array_equal(chosen.values[:steps, place], explained[sample].values[:, 0])
        assert not chosen.values[steps:, place].any() and not chosen.inputs[steps:, place].any()
    mask = explained.prediction == explained.prediction[0]
    np.testing.assert_array_equal(explained[mask].scores, explained.scores[mask])
    np.testing.assert_array_equal(explained[::-5].at, explained.lengths[::-5] - 1)
    assert_same(explained[torch.tensor(-1)], explained[22])
    with pytest.raises(IndexError):
        explained[23]
    with pytest.raises(InputError, match="selection is empty"):
        explained[5:5]


@pytest.mark.parametrize("target", [None, "all"])
def test_summaries_are_those_of_all_samples_together(network, samples, path, target):
    explained = explain_dataset(network, samples, path, batch_size=6, target=target, readout="membrane")
    for by in ("channel", "step", "class"):
        pd.testing.assert_frame_equal(explained.summary(by), explained[:].summary(by), check_dtype=False, atol=1e-6)


@QUIET
def test_images_are_summarized_by_cell(path):
    model, x, _ = zoo.made("convolution modules")
    explained = explain_dataset(model, x.unbind(1), path, batch_size=2)
    for by in ("channel", "class"):
        pd.testing.assert_frame_equal(explained.summary(by), explained[:].summary(by), check_dtype=False, atol=1e-6)


def test_models_that_no_network_can_stand_in_for_run_themselves(samples, tmp_path):
    model, x, options = zoo.made("rate code in forward")
    drawn = explain_dataset(model, [x[0]] * 4, tmp_path / "a.h5", batch_size=2, **options)[:].inputs
    assert set(np.unique(drawn)) == {0, 1} and (drawn[:, :2] != drawn[:, 2:]).any()
    model = zoo.Case(lambda: zoo.dense(between=lambda m, s: m.fc2(s).tanh())).make()[0]
    for _ in range(2):
        explained = explain_dataset(model, samples[:2], tmp_path / "b.h5", method="gradient")
    assert_same(explained[1], explain(model, samples[1][0][:, None], labels=[1], method="gradient"))


@QUIET
def test_a_model_that_depends_on_the_length_is_not_run_as_another(samples, path):
    model = zoo.Case(lambda: zoo.dense(between=lambda m, s: m.fc2(s) / m.steps)).make()[0]
    model.register_forward_pre_hook(lambda m, given: setattr(m, "steps", len(given[0])))
    expected = [snn_tsa.explain(model, x[:, None]).scores[0] for x, _ in samples]
    np.testing.assert_array_equal(explain_dataset(model, samples, path).scores, expected)


@QUIET
def test_a_trace_on_spikes_does_not_vouch_for_other_values(samples, path):
    model, x = zoo.on_frames(lambda x: (frame.bool().float() for frame in x)), samples[0][0]
    explained = explain_dataset(model, [x] * 8 + [x * 2], path)
    np.testing.assert_array_equal(explained.scores[8], explained.scores[0])


@QUIET
def test_a_model_that_draws_is_noticed_even_on_zeros_and_ones(samples, path):
    model, x = zoo.on_frames(lambda x: map(torch.bernoulli, x)), samples[0][0]
    drawn = explain_dataset(model, [x] * 8 + [x * 0.5], path)[8].inputs
    assert set(np.unique(drawn)) == {0, 1} and drawn.sum() < x.sum()


def test_a_module_is_traced_on_enough_steps_to_show_its_loops(path):
    model, sparse = zoo.made("RSynaptic")[0], np.eye(9, 6, 3, np.float32)
    explained = explain_dataset(model, [np.ones((1, 6)), sparse], path, method="path-s")
    assert_same(explained[1], explain(model, sparse[:, None], method="path-s"))


def test_warnings_speak_of_the_whole_dataset(network, samples, path):
    silent = replace(network, layers=network.layers | {"lif2": _never_firing(network.layers["lif2"])})
    with pytest.warns(SnnTsaWarning) as caught:
        explain_dataset(silent, samples, path, batch_size=5, method="path-s")
    assert ["23 of 23 samples" in str(warning.message) for warning in caught] == [True]


def _never_firing(layer):
    return replace(layer, neuron=replace(layer.neuron, threshold=np.array(1e6)))


def test_bad_calls_are_refused_and_write_nothing(network, samples, path):
    for dataset, options, message in [
        (np.zeros((4, 5, 6)), {}, r"list\(x\)"),
        (DataLoader(samples), {}, r"\.dataset"),
        (iter(samples), {}, "length"),
        ([], {}, "empty"),
        ([np.zeros(4, [("t", int), ("x", int)])], {}, "sample 0.*ToFrame"),
        (samples, {"target": [0, 1]}, "each of 23"),
        (samples, {"target": 7}, "target"),
        (samples, {"channels": ["a"]}, "6 names"),
        (samples, {"executor": 2}, "Dask client"),
        (samples, {"batch_size": 0}, "batch_size"),
    ]:
        with pytest.raises(InputError, match=message):
            explain_dataset(network, dataset, path, **options)
    for name in ("maps.csv", "missing/maps.h5", ""):
        with pytest.raises(InputError, match="Cannot"):
            explain_dataset(network, samples, path.parent / name)
    assert not list(path.parent.iterdir())


def test_a_file_of_another_kind_is_left_alone_unless_it_is_empty(network, samples, path):
    path.touch()
    assert len(explain_dataset(network, samples[:1], path)) == 1
    network.save(path)
    with pytest.raises(InputError, match="holds a saved Network"):
        explain_dataset(network, samples, path)
    assert isinstance(snn_tsa.load(path), snn_tsa.Network)


@pytest.mark.parametrize("unknown", [0, 5])
def test_a_file_reads_whole_if_only_some_of_its_parts_have_rivals(network, samples, path, unknown):
    """So it is if a label is no class, or if release 0.2.0 began the file."""
    dataset = [(x, -1 if n == unknown else label) for n, (x, label) in enumerate(samples[:6])]
    explained = explain_dataset(network, dataset, path, batch_size=3)
    e, rivals = explained[:], np.array([label for _, label in dataset])
    without = np.arange(6) // 3 == unknown // 3
    assert e.against.tolist() == np.where(without, e.target, rivals).tolist()
    explained.save(path.with_suffix(".html"))
