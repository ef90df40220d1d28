"""The points that users pass, and their estimators and functions, each as a function of points [n, p]."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from snn_tsa.errors import InputError, check_choice
from snn_tsa.values.arguments import as_array, to_numpy
from snn_tsa.values.network.operations import Shape
from snn_tsa.vectors.surfaces import BLOCK_CELLS, Surface, blocks

OUTPUTS = ("probabilities", "logits", "values", "labels")
OFFSETS = np.array([-1, -0.5, 0.5, 1])
TRIES = 5


class Points(NamedTuple):
    """`values` is float64 [n, p]. `shape` is one point's as it was given. `columns` and `rows` are a DataFrame's."""

    values: np.ndarray
    shape: Shape = ()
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
    values = reference.values
    own = reference.columns
    wanted = points.columns
    if values.shape[1] != points.values.shape[1]:
        raise InputError(f"reference has {values.shape[1]} features, but points has {points.values.shape[1]}.")
    if not (own and wanted) or own == wanted:
        return values
    if set(own) != set(wanted) or len(set(own)) < len(own):
        raise InputError(f"reference has the columns {own}, but points has {wanted}.")
    return values[:, list(map(own.index, wanted))]


class UserSurface(Surface):
    """A user's function, which gets points in the form of those that the user gave. Call `read_as` first."""

    def __init__(self, model: Any, points: Any) -> None:
        self.model = model
        self.points = checked_points(points, "points")

    def read_as(self, output: str | None, *, hard: bool, binary: bool) -> None:
        """Take the model's result for `output` or for what it appears to be, and refuse one that cannot be that.

        A user who passes reference points asks for a `hard` classifier, and with a positive class for a `binary` one.
        """
        output = self.output = output or self._apparent_output(hard, binary)
        check_choice(output, "output", OUTPUTS)
        self._labelling: Any = self._call if output == "labels" else None
        if self._labelling:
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

    def _apparent_output(self, hard: bool, binary: bool) -> str:
        """Several columns are classes, as in `explain`."""
        found = self._result(self.points.values)
        if found.dtype.kind not in "biuf":
            return "labels"
        shares = found.min() >= 0 and found.max() <= 1
        if found.shape[1] > 1:
            return "probabilities" if shares and np.allclose(found.sum(1), 1, atol=1e-4) else "logits"
        if found.dtype.kind != "f" or (hard and (found == found.round()).all()):
            return "labels"
        return "probabilities" if shares and (hard or binary) else "values"

    def prediction(self, x: np.ndarray) -> np.ndarray:
        """The model's own label or value for each point."""
        if not self._labelling:
            found = _finite(self.outputs(x))
            return found[:, 0] if self.classes is None else found.argmax(1)
        labels = _finite(self._result(x, self._labelling))
        if labels.size != len(x):
            raise InputError(f"The model must give one label for each point, but gave the shape {labels.shape}.")
        return labels.ravel()

    def outputs(self, x: np.ndarray) -> np.ndarray:
        found = self._result(x).astype(float)
        if self.output == "logits":
            return softmax(found, axis=1) if found.shape[1] > 1 else expit(found * [-1, 1])
        return np.hstack([1 - found, found]) if self.output == "probabilities" and found.shape[1] == 1 else found

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Central differences.

        Five values along each feature must lie on a parabola. Where they do not, the step shrinks.
        """
        eps = self.eps
        found = np.full(x.shape, np.nan)
        centre = (self.outputs(x) * chosen).sum(1)
        steps = 2 ** np.round(np.log2(eps ** (1 / 3) * np.maximum(abs(x), 1)))
        rounding = eps * abs(centre)
        # A small chance may be 1 less a large one.
        noise = rounding if self.classes is None else np.maximum(rounding, eps)
        for _ in range(TRIES):
            pending = np.argwhere(np.isnan(found) & (steps > 64 * eps * abs(x)))
            for block in blocks(len(pending), BLOCK_CELLS // (8 * max(x.shape[1], chosen.shape[1]))):
                rows, features = pending[block].T
                h = steps[rows, features]
                moved = np.tile(x[rows], (4, 1, 1))
                moved[:, np.arange(len(rows)), features] += np.outer(OFFSETS, h)
                values = self.outputs(np.concatenate(moved)).reshape(4, len(rows), -1)
                with np.errstate(invalid="ignore"):
                    far_left, left, right, far_right = changes = (values * chosen[rows]).sum(2) - centre[rows]
                    near, far, span = right - left, far_right - far_left, abs(changes).max(0)
                    rise = (8 * near - far) / 6  # Richardson's rule.
                    rise[abs(rise) <= 4 * rounding[rows] + 1e-6 * span] = 0
                    roughness = abs(far - 2 * near) + abs(far_right + far_left - 4 * (right + left))
                    smooth = np.isfinite(span) & (roughness <= 1e-3 * span + 64 * noise[rows])
                    found[rows, features] = np.where(smooth, rise / h, np.nan)
            steps /= 32
        return found

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return self.eps**0.25 * np.maximum(abs(x), 1)

    @cached_property
    def eps(self) -> float:
        """The model's precision. Points with many digits show whether it rounds to float32, whatever it returns."""
        few = self.points.values[:32]
        probes = np.vstack([few * (1 + 1e-9 * np.pi), few + 1e-4 * np.pi * np.maximum(abs(few), 1)])
        found = self._result(probes)
        return float(np.finfo("f4" if np.array_equal(found, found.astype("f4")) else "f8").eps)

    def _call(self, x: Any) -> Any:
        return self.model(x)

    def _as_given(self, x: np.ndarray) -> Any:
        """A copy for the model, which may write to its input."""
        if self.points.columns:
            return pd.DataFrame(x, columns=self.points.columns, copy=True)
        return x.reshape(-1, *self.points.shape).copy()

    def _result(self, x: np.ndarray, call: Any = None) -> np.ndarray:
        """What the model, or another `call`, gives for the points `x`, as [n, columns]."""
        try:
            found = np.atleast_1d(to_numpy((call or self._call)(self._as_given(x))))
        except Exception as error:
            raise InputError(f"Calling the model on points of the shape {x.shape} failed: {error!r}") from error
        if found.ndim > 2 or len(found) != len(x):
            raise InputError(f"For {len(x)} points the model must give one row each, but gave the shape {found.shape}.")
        return found.reshape(len(x), -1)


class Estimator(UserSurface):
    """An estimator as in scikit-learn. A classifier decides by `predict`, which need not pick the likeliest class."""

    def __init__(self, estimator: Any, points: Any) -> None:
        super().__init__(estimator.predict, points)
        self._estimator = estimator
        self._is_sklearn = hasattr(estimator, "n_features_in_")
        self._names = tuple(getattr(estimator, "feature_names_in_", ())) or None
        self.points = self.points._replace(columns=self.points.columns or self._names)
        if self._names and set(self._names) != set(self.points.columns or ()):
            raise InputError(f"points has the columns {self.points.columns}, but the model has {self._names}.")

    def read_as(self, output: str | None, *, hard: bool, binary: bool) -> None:
        classes = getattr(self._estimator, "classes_", None)
        chances = getattr(self._estimator, "predict_proba", None)
        if chances or classes is not None:
            if output not in (None, "probabilities", "labels"):
                raise InputError(f"The estimator is a classifier, which gives probabilities or labels, not {output=}.")
            output = "labels" if hard or not chances else output or "probabilities"
            if output == "probabilities":
                self.model = chances
        elif self._is_sklearn and not output and self._result(self.points.values[:2]).shape[1] > 1:
            output = "values"
        super().read_as(output, hard=hard, binary=binary and not self._is_sklearn)
        if classes is not None:
            self.classes = np.asarray(classes)
            self._labelling = self._estimator.predict

    def _as_given(self, x: np.ndarray) -> Any:
        if self._names:
            return super()._as_given(x)[list(self._names)]
        return x.copy() if self._is_sklearn else super()._as_given(x)  # scikit-learn warns of names that are new to it.


def _finite(found: np.ndarray) -> np.ndarray:
    if found.dtype.kind == "f" and not np.isfinite(found).all():
        raise InputError("The model gives NaN or infinity for some of the points.")
    return found
