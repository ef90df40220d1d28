import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.quiver import Quiver

from snn_tsa import InputError, SnnTsaWarning, explanation_vectors
from snn_tsa.plots import style

X = np.random.default_rng(0).normal(size=(20, 40))


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_two_features_give_four_panels_with_literal_names():
    found = explanation_vectors(lambda x: x * [1, 3], pd.DataFrame(X[:, :2], columns=[r"$\bad$", "b"]))
    figure = found.plot()
    figure.canvas.draw()
    lengths, directions = (next(c for c in ax.collections if isinstance(c, Quiver)) for ax in figure.axes[2:4])
    np.testing.assert_allclose(lengths.V / lengths.U, -3)
    np.testing.assert_allclose(np.hypot(directions.U, directions.V), 1)
    for label, line in zip((0, 1), figure.axes[0].lines, strict=True):
        np.testing.assert_array_equal(line.get_xydata(), found.points[found.prediction == label])
    assert figure.axes[0].get_xlabel() == r"$\bad$"


def test_more_features_give_bars_of_the_largest():
    found, (_, ax) = explanation_vectors(lambda x: x @ np.arange(40.0), X), plt.subplots()
    assert found.plot(sample=3, ax=ax) is ax.figure
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], np.arange(15, 40), atol=1e-6)


def test_bars_show_each_predicted_classs_mean():
    found = explanation_vectors(lambda x: x, X[:, :3])
    for label, ax in enumerate(found.plot().axes):
        np.testing.assert_allclose(
            [bar.get_width() for bar in ax.patches], found.vectors[found.prediction == label].mean(0)
        )
    with pytest.raises(InputError, match="sample must be"):
        found.plot(sample=20)


@pytest.mark.parametrize(
    ("options", "colours", "words"),
    [
        ({}, [style.BLUE, style.RED], "← supports    opposes →\nclass 1"),
        ({"positive_class": 1}, [style.BLUE, style.RED], "← opposes    supports →\nclass 1"),
        ({"positive_class": 0}, [style.RED, style.BLUE], "← opposes    supports →\nclass 0"),
    ],
)
def test_a_red_bar_supports_the_class_that_is_named_under_it(options, colours, words):
    (ax,) = explanation_vectors(lambda x: x, [[0, 2]], **options).plot(sample=0).axes
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == colours
    assert ax.get_xlabel().startswith(words)


def test_among_three_classes_the_landscape_is_high_where_the_model_is_sure():
    ax = explanation_vectors(lambda x: x @ [[9, 0, 0], [0, 9, 0]], [[-1, -1], [1, 1]]).plot().axes[1]
    assert ax.get_title() == "(b) P(likeliest class)" and ax.collections[0].get_array()[0, 0] > 0.99


def test_a_flat_model_has_arrows_of_no_length():
    with pytest.warns(SnnTsaWarning, match="flat"):
        figure = explanation_vectors(lambda x: np.zeros(len(x)), X[:1, :2]).plot()
    figure.canvas.draw()
    (arrows,) = figure.axes[2].collections
    assert arrows.U.tolist() == arrows.V.tolist() == [0]
