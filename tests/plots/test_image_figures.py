"""Maps of photographs and of convolutional layers, and grids of samples by methods."""

from dataclasses import replace
from datetime import datetime

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from captum.attr import InputXGradient, LayerGradCam
from torch import nn

from snn_tsa import InputError
from snn_tsa.plots import plot_channels, plot_explanations
from tests.plots.figures import maps, words

IMAGES = np.random.default_rng(0).uniform(0.1, 1, (3, 3, 8, 12)).astype("float32")


@pytest.fixture
def e(explanation_of):
    """The maps of three photographs, each shown for two steps."""
    inputs = np.stack([IMAGES, IMAGES])
    return explanation_of(inputs * np.arange(1, 4)[:, None, None, None], inputs, time_axis=None)


@pytest.fixture
def hidden(explanation_of):
    """In sample `n`, channel `n` of three fires in column `n` of its 2 by 3 neurons. Channel 1 matters most."""
    spikes = np.zeros((2, 3, 3, 2, 3))
    spikes[:, range(3), range(3), :, range(3)] = 1
    return explanation_of(spikes * np.array([1, -5, 2])[:, None, None], spikes, layer="conv", time_axis=None)


def test_a_hidden_map_is_enlarged_as_torch_does_and_lies_over_its_own_sample(hidden):
    figure = hidden.plot(sample=2, over=torch.tensor(IMAGES))
    (image,) = maps(figure)
    coarse = torch.tensor(hidden.values[:, 2].sum((0, 1)))[None, None]
    np.testing.assert_allclose(image.get_array(), nn.functional.interpolate(coarse, (8, 12), mode="bilinear")[0, 0])
    picture, veil = figure.axes[0].images[0], image.axes.images[1]
    np.testing.assert_allclose(picture.get_array(), IMAGES[2].transpose(1, 2, 0) / IMAGES[2].max(), rtol=1e-6)
    assert np.corrcoef(veil.get_array()[:, :5, 3].ravel(), IMAGES[2, :, :, :5].mean(0).ravel())[0, 1] < -0.99
    assert veil.get_extent() == pytest.approx(image.get_extent())


def test_frames_of_later_steps_lie_over_their_image(hidden):
    figure = hidden.plot(over=IMAGES, frames=1, steps=(1, 2))
    np.testing.assert_allclose(
        figure.axes[0].images[0].get_array(), IMAGES[0].transpose(1, 2, 0) / IMAGES[0].max(), 1e-6
    )
    assert [image.get_array().max() for image in maps(figure)] == [1, 1]


def test_a_photograph_keeps_every_pixel_and_one_of_them_does_not_fade_the_rest(explanation_of):
    values = np.ones((1, 1, 3, 400, 400))
    values[..., 7, 7] = 100
    (image,) = maps(explanation_of(values).plot())
    assert image.get_array().shape == (400, 400) and image.get_clim() == (-3, 3) and image.colorbar.extend == "both"


def test_a_grid_has_a_row_for_each_sample_and_takes_captums_tensors(e):
    torch.manual_seed(0)
    ann, x = nn.Sequential(nn.Conv2d(3, 2, 4, 4), nn.Flatten(), nn.Linear(12, 3)), torch.tensor(IMAGES)
    fine = InputXGradient(ann).attribute(x.requires_grad_(), target=1)
    coarse = LayerGradCam(ann, ann[0]).attribute(x, target=1)
    figure = plot_explanations([e, fine, coarse], ["ours", "fine", "coarse"], sample=[2, 0], cmap="PiYG")
    expected = [each[n].sum(0) for n in (2, 0) for each in (e.like_input(), fine.detach(), coarse.detach())]
    for image, values in zip(maps(figure), expected, strict=True):
        np.testing.assert_allclose(image.get_array(), values, atol=1e-6)
        assert image.get_cmap().name == "PiYG" and image.get_clim()[1] == pytest.approx(
            float(abs(values).max()), rel=0.2
        )
    titles = [f"{name}, sample {n}\nwhy class 1" for n in (2, 0) for name in ("ours", "fine", "coarse")]
    assert [image.axes.get_title() for image in maps(figure)] == titles and figure.axes[0].get_title() == "Input"


def test_a_tensor_follows_the_layout_of_the_input_and_each_map_names_its_question(explanation_of):
    values = np.arange(1.0, 41).reshape(5, 2, 4)
    e = explanation_of(values, time_axis=1, target=np.array([0, 2]))
    figure = plot_explanations([e, -values.swapaxes(0, 1)], sample=[0, 1])
    np.testing.assert_array_equal(maps(figure)[3].get_array(), -values[:, 1].T)
    assert figure.axes[3].get_title() == "tensor, sample 1\nwhy class 2"


def test_each_channel_shows_its_strongest_samples_and_where_it_fires(hidden):
    figure = plot_channels(hidden, IMAGES, top=1)
    assert [ax.get_title() for ax in figure.axes] == [f"Channel {n}, sample {n}" for n in (1, 2, 0)]
    assert [image.get_array()[0].argmax() // 4 for image in maps(figure)] == [1, 2, 0]
    assert len(maps(plot_channels(hidden, IMAGES, [2], top=9))) == 3 and "Layer conv" in words(figure)


def test_what_does_not_fit_is_refused_and_leaves_no_figure(e, hidden, explanation_of):
    flat = explanation_of(np.ones((2, 3, 4)))
    for draw, message in (
        (lambda: hidden.plot(over=IMAGES[:2]), "each of the 3 samples"),
        (lambda: hidden.plot(over=e.inputs), "sum over them"),
        (lambda: flat.plot(over=IMAGES), "height and a width"),
        (lambda: e.plot(cmap="sunset"), "cmap must be"),
        (lambda: plot_explanations([IMAGES]), "Explanation beside it"),
        (lambda: plot_explanations([e, IMAGES[:2]]), "layout"),
        (lambda: plot_explanations([flat, np.ones((2, 3, 5))]), "layout"),
        (lambda: plot_explanations([e], sample=[]), "at least one"),
        (lambda: plot_explanations([e], sample=[0, 3]), "from 0 to 2"),
        (lambda: plot_explanations([flat], sample=[0, 1], start=datetime(2024, 1, 1)), "only one"),
        (lambda: plot_channels(e, IMAGES), "layer="),
        (lambda: plot_channels(replace(flat, layer="lif"), IMAGES), "convolutional"),
        (lambda: plot_channels(hidden, IMAGES, [3]), "between 0 and 2"),
        (lambda: plot_channels(hidden, IMAGES, []), "channels must"),
    ):
        with pytest.raises(InputError, match=message):
            draw()
    assert not plt.get_fignums()
