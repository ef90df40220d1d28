import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, explanation_vectors
from tests import zoo

BOUNDARIES = [  # Rates of x1 and x2 between two classes, and the channel that separates those.
    ((0.5, 0.05), 1), ((0.5, 0.95), 1), ((0.05, 0.5), 2), ((0.95, 0.5), 2),
]  # fmt: skip


def drawn(rates, steps=30, seed=0):
    """The synthetic task's channels, with x1 and x2 firing at `rates`."""
    return 1.0 * (np.random.default_rng(seed).random((steps, len(rates), 3)) < np.c_[np.ones(len(rates)), rates])


@pytest.fixture(scope="module")
def trained():
    task = snn_tsa.data.synthetic()
    rows = np.random.default_rng(0).integers(task.train.stop, size=64)
    x, labels = torch.tensor(task.spikes[rows]).float().expand(10, -1, -1), torch.tensor(task.labels[rows])
    torch.manual_seed(0)
    model = zoo.looped(
        lambda m, frame: m.lif(m.fc(frame)),
        fc=nn.Linear(3, 4),
        lif=zoo.leaky(0.9, reset_mechanism="none", output=True),
        ending=lambda out: torch.stack([mem for _, mem in out]).mean(0),
    )
    for _ in range(40):
        model.lif.reset_mem()
        model.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        for parameter in model.fc.parameters():
            parameter.data -= 0.5 * parameter.grad
    model.lif.reset_mem()
    assert (model(x).argmax(1) == labels).all()
    model.channels, model.classes = task.channels, task.classes
    return model


def check_channels(found):
    """Near each boundary the vector lies along the separating channel, and points across."""
    for rates, channel in BOUNDARIES:
        near = np.abs(found.points[:, 1:] - rates).max(1) < 0.2
        sizes = np.abs(found.vectors[near]).mean(0)
        assert sizes.argmax() == channel and sizes[0] == 0
        is_on = np.isin(found.prediction[near], ["both", f"x{channel} only"])
        assert np.mean((found.vectors[near, channel] < 0) == is_on) > 0.9


@pytest.mark.filterwarnings("error")
def test_a_trained_networks_vectors_point_along_the_channel_that_separates_the_classes(trained):
    x = drawn(np.random.default_rng(1).random((600, 2)))
    found = explanation_vectors(trained, x)
    np.testing.assert_allclose(found.points, x.mean(0))
    assert found.features == ("bias", "x1", "x2") and found.agreement > 0.85
    check_channels(found)


def test_so_do_those_of_the_published_network(data_dir):
    model = snn_tsa.paper.published_model(data_dir / "tsa-paper", "synthetic", 1)
    check_channels(explanation_vectors(model, drawn(np.random.default_rng(1).random((600, 2)))))


def test_a_module_its_network_and_its_recording_agree(trained):
    x, reference = (drawn(np.random.default_rng(seed).random((60, 2)), seed=seed) for seed in (1, 2))
    recording, other = snn_tsa.record(trained, x), snn_tsa.record(trained, reference)
    expected = explanation_vectors(trained, x, reference=reference).vectors
    for found in (
        explanation_vectors(recording, reference=reference),
        explanation_vectors(recording, reference=other),
        explanation_vectors(trained, recording, reference=other),
        explanation_vectors(
            recording.network, x.swapaxes(0, 1), reference=reference.swapaxes(0, 1), time_axis=1, batch_size=7
        ),
    ):
        np.testing.assert_allclose(found.vectors, expected, atol=1e-9)
    np.testing.assert_allclose(explanation_vectors(recording, at=9).points, x[:10].mean(0))


def test_a_reference_recording_must_have_the_same_channels(trained):
    x = drawn(np.random.default_rng(1).random((20, 2)))
    with pytest.raises(InputError, match="reference has the columns"):
        explanation_vectors(trained, x, reference=snn_tsa.record(trained, x, channels=["a", "b", "c"]))


def test_a_decision_by_timing_gets_a_warning():
    model = nn.Sequential(zoo.leaky(0.1, reset_mechanism="none"))
    with pytest.warns(SnnTsaWarning, match="agrees with the model on only.*timing"):
        explanation_vectors(model, np.random.default_rng(0).random((50, 200, 2)))


def test_bad_input_is_named(trained):
    x = drawn(np.ones((5, 2)))
    for points, options, words in [
        (x, {}, "one class"),
        (None, {}, "missing"),
        (x, {"method": "sam"}, "Unknown option"),
    ]:
        with pytest.raises(InputError, match=words):
            explanation_vectors(trained, points, **options)


def test_a_spiking_regression_is_told_to_be_no_classifier():
    with pytest.raises(InputError, match="needs a classifier"):
        explanation_vectors(*zoo.made("regression")[:2])
