"""Every model of the zoo is recorded, replayed and explained."""

import numpy as np
import pytest
import torch

import snn_tsa
from tests.zoo import CASES, QUIET, made, spied

pytestmark = pytest.mark.parametrize("name", CASES)


def users_run(name):
    """A model that draws its spikes is given those that snn_tsa's generator drew."""
    model, x, options = made(name)
    if CASES[name].values == "rates":
        model, x = made("event counts")[0], torch.tensor(snn_tsa.record(model, x, **options).inputs)
    with torch.no_grad():
        return spied(model, lambda: CASES[name].run(model, x))


def test_recording_and_replay_give_snntorchs_spikes(name, tmp_path):
    spikes, membranes, _ = users_run(name)
    model, x, options = made(name)
    recording = snn_tsa.record(model, x, **options)
    recording.network.save(tmp_path / "network.h5")
    replay = snn_tsa.record(snn_tsa.load(tmp_path / "network.h5"), recording.inputs)

    assert recording.spikes.keys() == spikes.keys()
    assert all(values.any() for layer, values in spikes.items() if layer != recording.output)
    for layer in spikes:
        np.testing.assert_array_equal(recording.spikes[layer], spikes[layer])
        np.testing.assert_allclose(recording.membranes[layer], membranes[layer], atol=5e-6)
        np.testing.assert_array_equal(replay.spikes[layer], spikes[layer])
    for layer, values in recording.membranes.items():
        np.testing.assert_allclose(replay.membranes[layer], values, atol=2e-5)


@QUIET
def test_a_recorder_sees_the_same(name):
    model, x, options = made(name)
    expected = snn_tsa.explain(model, x, method="path-s", **options)
    for context in (torch.enable_grad, torch.inference_mode):
        model, x, _ = made(name)
        torch.manual_seed(0)
        with context(), snn_tsa.Recorder(model) as recorder:
            CASES[name].run(model, x)
        found = snn_tsa.explain(recorder.recording, method="path-s")
        if CASES[name].values == "rates":  # The user's own run draws other spikes.
            expected = snn_tsa.explain(made("event counts")[0], found.inputs, method="path-s")
        assert found.readout == expected.readout
        np.testing.assert_allclose(found.values, expected.values, atol=1e-4, err_msg=context.__name__)


@QUIET
def test_auto_explains_the_models_own_decision(name):
    model, x, options = made(name)
    e = snn_tsa.explain(model, x, **options)
    assert e.readout == CASES[name].readout
    assert e.like_input().shape == x.shape
    assert np.isfinite(e.values).all() and e.values.any()
    if CASES[name].returns_scores:
        returned = users_run(name)[2].numpy()
        np.testing.assert_array_equal(e.prediction, returned.reshape(len(returned), -1).argmax(1))
        if not name.startswith(("softmax", "log-softmax", "sigmoid")):
            np.testing.assert_allclose(e.scores, returned, rtol=1e-4, atol=1e-5)


@QUIET
def test_a_sample_does_not_depend_on_its_batch(name):
    model, x, options = made(name)
    together = snn_tsa.explain(model, x, **options)
    alone = snn_tsa.explain(model, x, batch_size=1, **options)
    np.testing.assert_allclose(alone.values, together.values, atol=1e-5 * np.abs(together.values).max())
