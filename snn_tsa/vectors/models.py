"""Estimators, torch modules and functions, each as a function of points [n, p]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import to_numpy
from snn_tsa.vectors.points import Points, aligned
from snn_tsa.vectors.slopes import Differences, Surface

OUTPUTS = ("probabilities", "logits", "values", "labels")


@dataclass(frozen=True)
class Model:
    """`call` gives the model's own result, which `output` names. `differentiable` is the same call in torch.

    An estimator has `classes`, and decides by `predict`, which need not pick the likeliest of them.
    """

    call: Callable[[np.ndarray], np.ndarray]
    output: str
    classes: np.ndarray | None = None
    differentiable: Any = None
    predict: Callable[[np.ndarray], np.ndarray] | None = None

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """Class probabilities [n, k], or the value [n, 1]."""
        found = self.call(x).astype(np.float64).reshape(len(x), -1)
        if self.output == "logits":
            return softmax(found, axis=1) if found.shape[1] > 1 else expit(np.hstack([-found, found]))
        return np.hstack([1 - found, found]) if self.output == "probabilities" and found.shape[1] == 1 else found

    def labels(self, x: np.ndarray) -> np.ndarray:
        if self.output == "values":
            raise InputError(
                "reference= selects the mimic of a classifier, but the model gives values. Leave it out, or say "
                "with output= that they are 'probabilities', 'logits' or 'labels'."
            )
        if self.output != "labels" and self.predict is None:
            return finite(self.outputs(x)).argmax(1)
        labels = finite((self.predict or self.call)(x))
        if labels.size != len(x):
            raise InputError(f"The model must give one label for each point, but gave the shape {labels.shape}.")
        return labels.ravel()

    def surface(self, x: np.ndarray) -> Surface:
        if self.output == "labels":
            raise InputError(
                "The model gives hard labels, which have no gradient. Pass reference=, such as the training points, "
                "to explain a smooth mimic of it. If they are a regression's values, pass output='values'."
            )
        if self.differentiable is not None:
            from snn_tsa.vectors.autograd import Autograd

            return Autograd(self.outputs, self.differentiable, self.output)
        # Points with many digits show whether the model rounds to float32, whatever type it returns.
        few = x[:32]
        found = self.call(np.vstack([few * (1 + 1e-9 * np.pi), few + 1e-4 * np.pi * np.maximum(np.abs(few), 1)]))
        single = np.array_equal(found, found.astype(np.float32))
        return Differences(self.outputs, float(np.finfo("f4" if single else "f8").eps), float(self.output != "values"))


def model_of(model: Any, points: Points, tensor: Any, output: str | None, *, hard: bool, binary: bool) -> Model:
    """`tensor` is the points if they came as one. `hard` and `binary` say that the user asks for a classifier."""
    if output is not None and output not in OUTPUTS:
        raise InputError(f"output must be one of {', '.join(map(repr, OUTPUTS))}, not {output!r}.")
    if hasattr(model, "predict") and not hasattr(model, "named_modules"):
        found = _estimator(model, points, output, hard, binary)
    elif not callable(model):
        raise InputError(f"model must be an estimator, a torch module or a function, not {type(model).__name__}.")
    elif hasattr(model, "named_modules") or tensor is not None:
        from snn_tsa.vectors.autograd import TorchCall

        call = TorchCall(model, points.shape, tensor)
        plain = _guarded(call.plain)
        told = output or _output_of(plain(points.values), hard, binary)
        found = Model(plain, told, None, call if call.differentiates(points.values) else None)
    else:
        plain = _guarded(lambda x: model(_as_given(x, points)))
        found = Model(plain, output or _output_of(plain(points.values), hard, binary))
    if found.output != "labels":
        _check_outputs(finite(found.outputs(points.values)), found.output)
    return found


def finite(found: np.ndarray) -> np.ndarray:
    if found.dtype.kind == "f" and not np.isfinite(found).all():
        raise InputError(f"The model gives NaN or infinity, first for point {np.argwhere(~np.isfinite(found))[0, 0]}.")
    return found


def _estimator(model: Any, points: Points, output: str | None, hard: bool, binary: bool) -> Model:
    names, classes = getattr(model, "feature_names_in_", None), getattr(model, "classes_", None)
    count: Any = getattr(model, "n_features_in_", points.values.shape[1])

    def prepared(x: np.ndarray) -> Any:
        if names is None and hasattr(model, "n_features_in_"):  # It was fitted without names, and would warn of them.
            return x.copy()
        if names is None:
            return _as_given(x, points)
        return pd.DataFrame(aligned(Points(x, (), points.columns), names, count, "points", "the model"), columns=names)

    aligned(points, names, count, "points", "the model")
    predict = _guarded(lambda x: model.predict(prepared(x)))
    if classes is None and not hasattr(model, "predict_proba"):
        regressor = hasattr(model, "n_features_in_")  # A scikit-learn estimator without classes.
        if output is None and regressor and predict(points.values[:2]).shape[1:] > (1,):
            output = "values"
        return Model(predict, output or _output_of(predict(points.values), hard, binary and not regressor))
    if output in ("logits", "values"):
        raise InputError(f"The estimator is a classifier, which gives probabilities or labels, not output={output!r}.")
    if hard or output == "labels" or not hasattr(model, "predict_proba"):
        return Model(predict, "labels")
    probabilities = _guarded(lambda x: model.predict_proba(prepared(x)))
    return Model(probabilities, "probabilities", classes, predict=None if classes is None else predict)


def _as_given(x: np.ndarray, points: Points) -> Any:
    """A copy for the model, which may write to its input."""
    if points.columns is None:
        return x.reshape(-1, *points.shape).copy()
    return pd.DataFrame(x, columns=points.columns, copy=True)


def _guarded(call: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], np.ndarray]:
    def guarded(x: np.ndarray) -> np.ndarray:
        try:
            found = to_numpy(call(x))
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"The model failed on {len(x)} points of {x.shape[1]} features: {type(error).__name__}: {error}"
            ) from error
        if found.ndim == 0 and len(x) == 1:
            return found[None]
        if found.ndim not in (1, 2) or len(found) != len(x):
            raise InputError(f"For {len(x)} points the model must give one row each, but gave the shape {found.shape}.")
        return found

    return guarded


def _output_of(found: np.ndarray, hard: bool, binary: bool) -> str:
    """What a result appears to be. Several columns are classes, as in `explain`."""
    columns = found.size // len(found)
    if found.dtype.kind != "f" and columns == 1:
        return "labels"
    if found.dtype.kind not in "biuf":
        raise InputError(f"The model must give numbers, or one label for each point, not {columns} of {found.dtype}.")
    shares = ((finite(found) >= 0) & (found <= 1)).all()
    if columns > 1:
        return "probabilities" if shares and np.allclose(found.sum(1), 1, atol=1e-4) else "logits"
    if hard and (found == found.round()).all():
        return "labels"
    return "probabilities" if shares and (hard or binary) else "values"


def _check_outputs(found: np.ndarray, output: str) -> None:
    if output == "values" and found.shape[1] > 1:
        raise InputError(f"The model gives {found.shape[1]} values. Pass a function that picks one of them.")
    if output == "probabilities" and (found.min() < -1e-6 or not np.allclose(found.sum(1), 1, atol=1e-3)):
        raise InputError("The model's probabilities must lie between 0 and 1, and add up to 1 for each point.")
