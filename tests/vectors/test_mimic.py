import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier

from snn_tsa import InputError, SnnTsaWarning, explanation_vectors
from snn_tsa.vectors import surfaces

POINTS, REFERENCE = np.split(np.random.default_rng(0).normal(size=(230, 3)), [30])


def hard(x):
    return np.array(["b", "a", "c"])[np.argmax(x, axis=1)]


def windows(z, reference, sigma):
    return (-((z[:, None] - torch.tensor(reference)) ** 2).sum(2) / (2 * sigma**2)).softmax(1)


def held_out_agreement(sigma):
    k = windows(torch.tensor(REFERENCE), REFERENCE, sigma).fill_diagonal_(0).numpy()
    return np.mean(np.array(list("abc"))[(k @ (hard(REFERENCE)[:, None] == list("abc"))).argmax(1)] == hard(REFERENCE))


@pytest.mark.parametrize("sigma", [0.1, 0.7, 20])
@pytest.mark.parametrize("positive_class", [None, "c"])
@pytest.mark.filterwarnings("ignore:The mimic agrees")  # The labels are random.
def test_the_closed_form_matches_autograd(sigma, positive_class, monkeypatch):
    monkeypatch.setattr(surfaces, "BLOCK_CELLS", 1500)
    z = torch.tensor(POINTS, requires_grad=True)
    counted = hard(REFERENCE) == positive_class if positive_class else hard(POINTS)[:, None] != hard(REFERENCE)
    (windows(z, REFERENCE, sigma) * torch.tensor(counted)).sum().backward()
    found = explanation_vectors(hard, POINTS, reference=REFERENCE, sigma=sigma, positive_class=positive_class)
    np.testing.assert_allclose(found.vectors, z.grad, rtol=1e-7, atol=1e-12)
    assert found.sigma == sigma and (found.prediction == hard(POINTS)).all()


def test_sigma_is_chosen_by_agreement_on_held_out_points():
    found = explanation_vectors(hard, POINTS, reference=REFERENCE)
    assert found.agreement == held_out_agreement(found.sigma)
    assert found.agreement >= max(map(held_out_agreement, (0.1, 0.2, 1.5, 5)))
    assert f"{found.agreement:.0%}" in repr(found)


def test_units_and_offsets_change_nothing():
    plain = explanation_vectors(hard, POINTS, reference=REFERENCE)
    moved = explanation_vectors(hard, 1e3 * POINTS + 1e10, reference=1e3 * REFERENCE + 1e10)
    np.testing.assert_allclose(1e3 * moved.vectors, plain.vectors, atol=1e-6)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_points_far_from_the_data_give_finite_vectors():
    reference, far = np.array([[-1.0, 0], [-1, 0], [1, 0], [1, 0]]), [[0, 1e6], [1e6, 0], [1e200, -1e200]]
    with pytest.warns(SnnTsaWarning, match="flat at 2 of 3.*sigma="):
        found = explanation_vectors(lambda x: x[:, 0] > 0, far, reference=reference, sigma=0.5)
    np.testing.assert_allclose(found.vectors, [[2, 0], [0, 0], [0, 0]])


def test_between_two_rivals_the_direction_is_their_axis():
    reference = np.repeat([[-1.0, 0], [0, 0], [1, 0]], 2, axis=0)
    found = explanation_vectors(lambda x: abs(x[:, 0]) > 0.5, [[0, 0]], reference=reference, sigma=0.5)
    assert not found.vectors.any() and found.curvatures[0, 0] > 0
    np.testing.assert_allclose(found.directions[0], [[1, 0], [0, 0]], atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_on_iris_a_step_along_the_vector_raises_the_chance_of_another_class():
    frame, species = load_iris(return_X_y=True, as_frame=True)
    train, test = frame[frame.index % 3 > 0], frame[::3]
    model = KNeighborsClassifier(4).fit(train, np.where(species[train.index] == 1, "versicolor", "rest"))
    found = explanation_vectors(model, test, reference=train[train.columns[::-1]])
    other = torch.tensor(model.predict(test)[:, None] != model.predict(train))
    step = 1e-3 * found.vectors / np.linalg.norm(found.vectors, axis=1, keepdims=True)
    before, after = (
        (windows(torch.tensor(z), train.to_numpy(), found.sigma) * other).sum(1)
        for z in (found.points, found.points + step)
    )
    assert (after > before).all() and found.agreement > 0.9 and found.features == tuple(frame)


def test_a_mimic_that_cannot_follow_the_model_warns():
    with pytest.warns(SnnTsaWarning, match="agrees with the model on only"):
        explanation_vectors(lambda x: np.sin(1e4 * x[:, 0]) > 0, POINTS, reference=REFERENCE)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        *((hard, {"sigma": sigma}, "sigma must be a positive") for sigma in (0, -1, np.nan, np.inf, "1")),
        (hard, {"reference": REFERENCE[:, :2]}, "reference has 2 features, but points has 3"),
        (hard, {"reference": REFERENCE * np.nan}, "reference holds NaN"),
        (hard, {"reference": REFERENCE + np.array([99, 0, 0])}, "one class"),
        (hard, {"reference": pd.DataFrame(REFERENCE, columns=list("xyz"))}, "has the columns"),
        (LinearRegression().fit(POINTS, POINTS[:, 0]), {}, "gives values"),
    ],
)
def test_bad_input_is_named(model, options, words):
    with pytest.raises(InputError, match=words):
        explanation_vectors(model, pd.DataFrame(POINTS), **{"reference": REFERENCE} | options)
