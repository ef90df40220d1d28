"""The points that users pass, and their estimators and functions, each as a function of points [n, p]."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import as_array, to_numpy
from snn_tsa.vectors.surfaces import Surface, differences


class Points(NamedTuple):
    """`values` is float64 [n, p]. `shape` is one point's as it was given. `columns` and `rows` are a DataFrame's."""

    values: np.ndarray
    shape: tuple[int, ...] = ()
    columns: tuple[Any, ...] | None = None
    rows: pd.Index | None = None


def checked_points(points: Any, name: str) -> Points:
    """The Points in an array, a tensor or a DataFrame."""
    if isinstance(points, pd.DataFrame):
        if text := list(points.select_dtypes(exclude=["number", "bool"])):
            raise InputError(f"A vector needs numeric features, but the columns {text} of {name} are not. Encode them.")
        numbers = checked_points(points.to_numpy(float, na_value=np.nan), name)
        return numbers._replace(columns=tuple(points), rows=points.index)
    values = as_array(points, name)
    if values.ndim < 2:
        raise InputError(f"{name} must be [n, features], not of shape {values.shape}. For one point, pass one row.")
    return Points(values.reshape(len(values), -1).astype(float), values.shape[1:])


def aligned(reference: Points, points: Points) -> np.ndarray:
    """The values of `reference`, which must have the features of `points`, in their order if both have names."""
    values, own, wanted = reference.values, reference.columns, points.columns
    if values.shape[1] != points.values.shape[1]:
        raise InputError(f"reference has {values.shape[1]} features, but points has {points.values.shape[1]}.")
    if not (own and wanted) or own == wanted:
        return values
    if set(own) != set(wanted) or len(set(own)) < len(own):
        raise InputError(f"reference has the columns {own}, but points has {wanted}.")
    return values[:, list(map(own.index, wanted))]


class UserSurface(Surface):
    """A user's function, which gets points in the form of those that the user gave. Its slopes are differences."""

    def __init__(self, model: Any, points: Any) -> None:
        self.model = model
        self.points = checked_points(points, "points")

    def apparent_output(self, hard: bool, binary: bool) -> str:
        """What the model's result appears to be. Several columns are classes, as in `explain`.

        A user who passes reference points asks for a `hard` classifier, and with a positive class for a `binary` one.
        """
        found = self._result(self._call, self.points.values)
        columns = found.size // len(found)
        if found.dtype.kind not in "biuf" or (found.dtype.kind != "f" and columns == 1):
            return "labels"
        shares = found.min() >= 0 and found.max() <= 1
        if columns > 1:
            return "probabilities" if shares and np.allclose(found.sum(1), 1, atol=1e-4) else "logits"
        if hard and (found == found.round()).all():
            return "labels"
        return "probabilities" if shares and (hard or binary) else "values"

    def read_as(self, output: str, hard: bool) -> None:
        """Take the model's result for `output`, and refuse one that cannot be that, or does not suit the call."""
        self.output = output
        if output == "labels":
            if not hard:
                raise InputError(
                    "The model gives hard labels, which have no gradient. Pass reference=, such as the training "
                    "points, to explain a smooth mimic of it. If they are a regression's values, pass output='values'."
                )
            return
        found = _finite(self.outputs(self.points.values))
        if output == "probabilities" and (found.min() < -1e-6 or not np.allclose(found.sum(1), 1, atol=1e-3)):
            raise InputError("The model's probabilities must lie between 0 and 1, and add up to 1 for each point.")
        if output != "values":
            self.classes = np.arange(found.shape[1])
        elif hard or found.shape[1] > 1:
            raise InputError(
                "The model gives values, and a regression takes one value a point and no reference=. Pass a function "
                "that picks one, or say with output= that they are 'probabilities', 'logits' or 'labels'."
            )

    def prediction(self, x: np.ndarray) -> np.ndarray:
        """The model's own label or value for each point."""
        if self.output == "labels":
            return self._labels(self._call, x)
        found = _finite(self.outputs(x))
        return found[:, 0] if self.classes is None else found.argmax(1)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        found = self._result(self._call, x).astype(float).reshape(len(x), -1)
        if self.output == "logits":
            return softmax(found, axis=1) if found.shape[1] > 1 else expit(np.hstack([-found, found]))
        return np.hstack([1 - found, found]) if self.output == "probabilities" and found.shape[1] == 1 else found

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return differences(self, x, chosen, self.eps)

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return self.eps**0.25 * np.maximum(abs(x), 1)

    @cached_property
    def eps(self) -> float:
        """The model's precision. Points with many digits show whether it rounds to float32, whatever it returns."""
        few = self.points.values[:32]
        probes = np.vstack([few * (1 + 1e-9 * np.pi), few + 1e-4 * np.pi * np.maximum(abs(few), 1)])
        found = self._result(self._call, probes)
        return float(np.finfo("f4" if np.array_equal(found, found.astype("f4")) else "f8").eps)

    def _call(self, x: Any) -> Any:
        return self.model(x)

    def _as_given(self, x: np.ndarray) -> Any:
        """A copy for the model, which may write to its input."""
        if self.points.columns:
            return pd.DataFrame(x, columns=self.points.columns, copy=True)
        return x.reshape(-1, *self.points.shape).copy()

    def _result(self, call: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
        """What `call` gives for the points `x`, with a row for each."""
        try:
            found = np.atleast_1d(to_numpy(call(self._as_given(x))))
        except Exception as error:
            raise InputError(f"Calling the model on points of the shape {x.shape} failed: {error!r}") from error
        if found.ndim > 2 or len(found) != len(x):
            raise InputError(f"For {len(x)} points the model must give one row each, but gave the shape {found.shape}.")
        return found

    def _labels(self, call: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
        labels = _finite(self._result(call, x))
        if labels.size != len(x):
            raise InputError(f"The model must give one label for each point, but gave the shape {labels.shape}.")
        return labels.ravel()


class Estimator(UserSurface):
    """An estimator as in scikit-learn. A classifier decides by `predict`, which need not pick the likeliest class."""

    def __init__(self, model: Any, points: Any) -> None:
        super().__init__(model, points)
        self._is_classifier = hasattr(model, "classes_") or hasattr(model, "predict_proba")
        self._is_sklearn = hasattr(model, "n_features_in_")
        self._names = tuple(getattr(model, "feature_names_in_", ())) or None
        self.points = self.points._replace(columns=self.points.columns or self._names)
        if self._names and set(self._names) != set(self.points.columns or ()):
            raise InputError(f"points has the columns {self.points.columns}, but the model has {self._names}.")

    def apparent_output(self, hard: bool, binary: bool) -> str:
        if self._is_classifier:
            return "probabilities"
        if self._is_sklearn and self._result(self._call, self.points.values[:2]).shape[1:] > (1,):
            return "values"
        return super().apparent_output(hard, binary and not self._is_sklearn)

    def read_as(self, output: str, hard: bool) -> None:
        if self._is_classifier and output in ("logits", "values"):
            raise InputError(f"The estimator is a classifier, which gives probabilities or labels, not {output=}.")
        only_labels = self._is_classifier and (hard or not hasattr(self.model, "predict_proba"))
        super().read_as("labels" if only_labels else output, hard)
        if hasattr(self.model, "classes_"):
            self.classes = np.asarray(self.model.classes_)

    def prediction(self, x: np.ndarray) -> np.ndarray:
        return self._labels(self.model.predict, x) if hasattr(self.model, "classes_") else super().prediction(x)

    def _call(self, x: Any) -> Any:
        by_chances = self._is_classifier and self.output == "probabilities"
        return self.model.predict_proba(x) if by_chances else self.model.predict(x)

    def _as_given(self, x: np.ndarray) -> Any:
        if self._names:
            return super()._as_given(x)[list(self._names)]
        return x.copy() if self._is_sklearn else super()._as_given(x)  # scikit-learn warns of names that are new to it.


def _finite(found: np.ndarray) -> np.ndarray:
    if found.dtype.kind == "f" and not np.isfinite(found).all():
        raise InputError("The model gives NaN or infinity for some of the points.")
    return found
