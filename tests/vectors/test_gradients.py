import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from snn_tsa import InputError, SnnTsaWarning, explanation_vectors

X = np.random.default_rng(0).normal(size=(80, 3))
W = np.array([[1.0, -2, 0.5], [0.3, 1, 1], [-1, 0, 2]])
Y = (X @ W[0] > 0).astype(int)


def away_from_predicted(logits, weight):
    p = softmax(logits, axis=1)
    return -p.max(1, keepdims=True) * (weight[p.argmax(1)] - p @ weight)


@pytest.mark.filterwarnings("error")
def test_logistic_regression_matches_its_closed_form():
    model = LogisticRegression().fit(X, np.array(["no", "yes"])[Y])
    p = model.predict_proba(X)[:, 1:]
    towards_yes = p * (1 - p) * model.coef_
    np.testing.assert_allclose(explanation_vectors(model, X, positive_class="yes").vectors, towards_yes, atol=1e-9)
    found = explanation_vectors(model, X)
    np.testing.assert_allclose(found.vectors, np.where(p > 0.5, -1, 1) * towards_yes, atol=1e-9)
    assert (found.prediction == model.predict(X)).all()
    assert found.sigma is found.agreement is None


def test_linear_regression_gives_its_coefficients():
    found = explanation_vectors(LinearRegression().fit(X, X @ W[0] + 1e3), X)
    np.testing.assert_allclose(found.vectors, np.tile(W[0], (80, 1)), atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_pipeline_gets_its_columns_by_name_at_any_scale():
    scales = np.array([1e-7, 1, 1e5])
    frame = pd.DataFrame(X * scales + [0, 0, 1e9], columns=["a", "$b", "=c"], index=range(100, 180))
    model = make_pipeline(make_column_transformer((StandardScaler(), list(frame))), LogisticRegression()).fit(frame, Y)
    p, columns = model.predict_proba(frame)[:, 1:], ["=c", "a", "$b"]
    expected = pd.DataFrame(p * (1 - p) * model[-1].coef_ / frame.std(ddof=0).to_numpy(), frame.index, frame.columns)
    found = explanation_vectors(model, frame[columns], positive_class=1).to_frame()
    assert (list(found), list(found.index)) == (columns, list(frame.index))
    np.testing.assert_allclose(found[list(frame)] * scales, expected * scales, atol=1e-6)
    assert found.to_csv().startswith(",'=c,")


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_a_module_runs_in_eval_mode_and_is_left_as_it_was(ending):
    model = nn.Sequential(nn.Dropout(0.5), nn.Linear(3, 3, bias=False), ending)
    model[1].weight.data = torch.tensor(W).float()
    with torch.no_grad():
        found = explanation_vectors(model, X)
    np.testing.assert_allclose(found.vectors, away_from_predicted(X @ W.T, W), atol=1e-5)
    assert model[0].training and model[1].weight.grad is None


@pytest.mark.parametrize(
    ("function", "points", "tolerance"),
    [
        (lambda x: softmax(x @ W.T, axis=1), X, 1e-9),
        (lambda x: x @ W.T, pd.DataFrame(X), 1e-9),
        (lambda x: softmax(x.astype("f4") @ W.T.astype("f4"), axis=1).astype("f8"), X, 2e-4),
        (lambda x: x @ torch.tensor(W).T, torch.tensor(X), 1e-14),
        (lambda x: x.numpy() @ W.T, torch.tensor(X), 1e-9),
    ],
)
def test_functions_match_the_closed_form(function, points, tolerance):
    found = explanation_vectors(function, points).vectors
    np.testing.assert_allclose(found, away_from_predicted(X @ W.T, W), atol=tolerance)


@pytest.mark.parametrize("as_points", [np.array, torch.tensor])
def test_one_column_is_a_value_unless_it_is_said_to_be_more(as_points):
    def logit(x):
        return x @ as_points(W[0])

    p, points = expit(X @ W[0])[:, None], as_points(X)
    np.testing.assert_allclose(explanation_vectors(logit, points).vectors[0], W[0], atol=1e-8)
    found = explanation_vectors(logit, points, output="logits", positive_class=1)
    np.testing.assert_allclose(found.vectors, p * (1 - p) * W[0], atol=1e-8)
    found = explanation_vectors(lambda x: 1 / (1 + np.e ** -logit(x)), points, positive_class=0)
    np.testing.assert_allclose(found.vectors, -p * (1 - p) * W[0], atol=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [nn.Linear(3, 2), nn.Sigmoid(), lambda x: x @ W.T])
def test_several_outputs_are_not_silently_read_as_logits(model):
    guessed = explanation_vectors(model, X)
    assert "read as the logits of classes" in repr(guessed)
    np.testing.assert_array_equal(explanation_vectors(model, X, output="logits").vectors, guessed.vectors)
    assert explanation_vectors(model, X, positive_class=1).quantity == "P(1)"
    assert explanation_vectors(nn.LogSoftmax(1), X).quantity == "P(another class)"


def test_an_estimator_is_what_output_says():
    found = explanation_vectors(LinearRegression().fit(X, X @ W.T), X, output="logits")
    np.testing.assert_allclose(found.vectors, away_from_predicted(X @ W.T, W), atol=1e-8)


def test_the_vector_leads_away_from_the_decision_of_a_tuned_threshold():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, Y)
    found, decided = explanation_vectors(model, X), model.predict(X)
    assert (found.prediction == decided).all() and (decided != model.predict_proba(X).argmax(1)).any()
    assert ((found.vectors @ W[0] < 0) == decided).all()


def test_the_triangle_has_one_component_along_its_edges_and_two_along_its_hypotenuse():
    grid = np.stack(np.meshgrid(*[np.linspace(-0.46, 1.38, 24)] * 2), -1).reshape(-1, 2)
    inside = (grid > 0).all(1) & (grid.sum(1) < 1)
    model = GaussianProcessClassifier(25 * RBF(0.25), optimizer=None).fit(grid, inside)
    left, bottom, slope = explanation_vectors(model, [[0, 0.4], [0.4, 0], [0.5, 0.5]], positive_class=True).vectors
    assert abs(left[1]) < 0.1 * left[0] and abs(bottom[0]) < 0.1 * bottom[1]
    assert slope[0] < -1 and slope[1] == pytest.approx(slope[0], rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", [np, torch])
def test_where_the_vector_is_zero_the_hessian_gives_directions(library):
    def hill(x):
        return library.sin(0.6 * x[:, 0] + 0.8 * x[:, 1]) + 0.1 * (x[:, 2] - 0.3) ** 2

    found = explanation_vectors(hill, library.asarray([[0.3 * np.pi, 0.4 * np.pi, 0.3], [0.0, 0, 0]]))
    assert not found.vectors[0].any() and not found.directions[1].any() and not found.flat.any()
    np.testing.assert_allclose(found.directions[0], [[0.6, 0.8, 0], [0, 0, 1], [0, 0, 0]], atol=1e-3)
    np.testing.assert_allclose(found.curvatures[0], [-1, 0.2, 0], atol=1e-3)


def test_a_forest_is_said_to_be_flat():
    with pytest.warns(SnnTsaWarning, match="flat at 80 of 80.*reference="):
        found = explanation_vectors(RandomForestClassifier(10, random_state=0).fit(X, Y), X)
    assert found.flat.all() and "zero at 80" in repr(found)


def test_a_jump_is_not_taken_for_a_slope():
    with pytest.warns(SnnTsaWarning, match="jumps or has a kink at 1"):
        assert not explanation_vectors(DecisionTreeClassifier().fit([[0], [2]], [0, 1]), [[1.0]]).vectors.any()


@pytest.mark.parametrize(
    ("model", "points", "options", "words"),
    [
        (LogisticRegression().fit(X, Y), [[0, np.nan, 0]], {}, "NaN"),
        (LogisticRegression().fit(X, Y), X[:, :2], {}, "2 features.*3 features"),
        (nn.Linear(3, 2), X[:, :2], {}, r"shape \(80, 2\)"),
        (LogisticRegression().fit(X, Y), X[0], {}, "For one point"),
        (LogisticRegression().fit(X, Y), X, {"positive_class": "yes"}, r"one of \[0, 1\]"),
        (LogisticRegression().fit(X, Y), X, {"sigma": 1.0}, "needs reference="),
        (LogisticRegression().fit(X, Y), X, {"readout": "count"}, "Unknown option readout"),
        (LogisticRegression().fit(X, Y), pd.DataFrame({"a": ["x"]}), {}, "numeric"),
        (LogisticRegression().fit(pd.DataFrame(X, columns=list("abc")), Y), pd.DataFrame(X), {}, "has the columns"),
        (LogisticRegression(), X, {}, "not fitted"),
        (lambda x: x, X, {"output": "labels", "reference": X}, "one label for each"),
        (SVC().fit(X, Y), X, {}, "reference="),
        (lambda x: x[:, 0] > 0, X, {}, "reference="),
        (lambda x: x.sum(), X, {}, "one row each"),
        (lambda x: np.where(x[:, 0] > 0, np.nan, 1), X, {}, "gives NaN"),
        (lambda x: x, X, {"output": "probabilities"}, "add up to 1"),
        (lambda x: x, X, {"output": "scores"}, "output must be"),
        (LinearRegression().fit(X, X), X, {}, "picks one"),
        (nn.Linear(3, 2), X, {"output": "values"}, "picks one"),
        (LogisticRegression().fit(X, Y), X, {"output": "values"}, "is a classifier"),
        (LinearRegression().fit(X, Y), X, {"positive_class": 1}, "for classifiers"),
        ("model", X, {}, "not callable"),
    ],
)
def test_bad_input_is_named(model, points, options, words):
    with pytest.raises(InputError, match=words):
        explanation_vectors(model, points, **options)


def test_a_plain_function_needs_neither_scikit_learn_nor_torch():
    code = "import sys, snn_tsa; snn_tsa.explanation_vectors(lambda x: x, [[1, 2]]);"
    code += "print({'sklearn', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
