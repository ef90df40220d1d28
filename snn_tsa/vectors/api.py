"""`explanation_vectors`."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.errors import InputError, warn
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network import Network
from snn_tsa.values.recording import Recording
from snn_tsa.vectors.mimic import Mimic, ParzenWindows, fitted
from snn_tsa.vectors.models import model_of
from snn_tsa.vectors.points import Points, aligned, checked_points
from snn_tsa.vectors.result import ExplanationVectors, Landscape
from snn_tsa.vectors.slopes import Surface, curving

LEAST_AGREEMENT = 0.8
GRID = 50


@dataclass(frozen=True)
class _Problem:
    """`classes` names the outputs of `surface`, and is None for a regression. `seen` is the reference points."""

    points: Points
    prediction: np.ndarray
    classes: np.ndarray | None
    surface: Surface
    features: tuple[Any, ...] | None = None
    sigma: float | None = None
    agreement: float | None = None
    seen: np.ndarray | None = None
    from_logits: bool = False


def explanation_vectors(
    model: Any,
    points: Any = None,
    *,
    reference: Any = None,
    sigma: float | None = None,
    positive_class: Any = None,
    output: str | None = None,
    seed: int = 0,
    **running: Any,
) -> ExplanationVectors:
    """The direction in which each point must move to change its class: the gradient of `P(Y != predicted | x)`.

    For a regression it is the gradient of the output. For a spiking network it is over the input's firing rates.

    Args:
        model: An estimator, a torch module, or a function of a batch of points of the type that `points` has.
            Or a spiking network: a snnTorch model, a Network, or a Recording (then no `points`).
        points: An array, tensor or DataFrame [n, p]. For a spiking network, an input as `explain` takes it, or a
            Recording.
        reference: Points for the model to label. They select the Parzen mimic, which a hard classifier needs. For a
            spiking network they default to `points`.
        sigma: The width of the mimic's windows. By default, the one that agrees most with the model.
        positive_class: Take the gradient of this class's probability, at every point.
        output: What the model gives, if that does not show: "probabilities", "logits", "values" or "labels".
        seed: For the choice of held-out points, and for a model that draws its spikes.
        **running: For a spiking network, `at` and the arguments of `record`.
    """
    seed = whole_number(seed, "seed", 0)
    if sigma is not None and not (isinstance(sigma, Real) and 1e-150 < float(sigma) < 1e150):
        raise InputError(f"sigma must be a positive, finite number, not {sigma!r}.")
    if _is_spiking(model):
        if output is not None:
            raise InputError("output= is not for a spiking network, whose readout= gives its classes.")
        problem = _of_rates(model, points, reference, sigma, seed, running)
    elif running:
        raise InputError(f"Unknown option {', '.join(running)}. This model has no spiking layer.")
    else:
        problem = _of_features(model, points, reference, sigma, seed, output, positive_class is not None)

    x, (chosen, quantity) = problem.points.values, _chosen(problem, positive_class)
    slopes = problem.surface.gradient(x, chosen)
    rough, vectors = np.isnan(slopes).any(1), np.nan_to_num(slopes)
    directions, curvatures = curving(problem.surface, x, chosen, ~vectors.any(1) & ~rough)
    result = ExplanationVectors(
        vectors=vectors,
        points=x,
        prediction=problem.prediction,
        quantity=quantity,
        features=problem.features,
        sigma=problem.sigma,
        agreement=problem.agreement,
        directions=directions,
        curvatures=curvatures,
        _index=problem.points.index,
        _landscape=_landscape(problem, positive_class),
        _regression=problem.classes is None,
        _positive_class=positive_class,
        _from_logits=problem.from_logits,
    )
    _warn_of_gaps(result, rough)
    return result


def _is_spiking(model: Any) -> bool:
    if not hasattr(model, "named_modules"):
        return isinstance(model, Network | Recording)
    from snn_tsa.capture.model import neurons_of

    return bool(neurons_of(dict(model.named_modules())))


def _of_rates(model: Any, x: Any, reference: Any, sigma: float | None, seed: int, running: dict[str, Any]) -> _Problem:
    from snn_tsa.vectors.rates import rates_of

    own = rates_of(model, x, seed=seed, **running)
    known = own if reference is None else rates_of(model, reference, seed=seed, **running)
    if own.labels.dtype.kind != known.labels.dtype.kind:
        raise InputError("Only one of points and reference has names for its classes. Pass classes=.")
    points = Points(own.values, ())
    columns = None if known.features is None else pd.Index(known.features)
    seen = aligned(Points(known.values, (), columns), own.features, own.values.shape[1], "reference", "points")
    advice = "The network may decide by timing, which rates hide: try explain, or shorter inputs."
    return replace(_mimicked(points, own.labels, seen, known.labels, sigma, seed, advice), features=own.features)


def _of_features(
    model: Any, given: Any, reference: Any, sigma: float | None, seed: int, output: str | None, binary: bool
) -> _Problem:
    if sigma is not None and reference is None:
        raise InputError("sigma= is the width of the mimic's windows, so it needs reference= points.")
    points, tensor = checked_points(given, "points"), given if hasattr(given, "detach") else None
    x, f = points.values, model_of(model, points, tensor, output, hard=reference is not None, binary=binary)
    names = getattr(model, "feature_names_in_", None) if points.columns is None else points.columns
    if reference is not None:
        seen = aligned(checked_points(reference, "reference"), names, x.shape[1], "reference", "points")
        advice = "Pass more reference points, or bring the features to one scale."
        problem = _mimicked(points, f.labels(x), seen, f.labels(seen), sigma, seed, advice)
    elif f.output == "values":
        problem = _Problem(points, f.outputs(x)[:, 0], None, f.surface(x))
    else:
        surface = f.surface(x)
        classes = np.arange(f.outputs(x[:2]).shape[1]) if f.classes is None else np.asarray(f.classes)
        problem = _Problem(points, f.labels(x), classes, surface, from_logits=f.output == "logits")
    return replace(problem, features=None if names is None else tuple(names))


def _mimicked(
    points: Points, own: np.ndarray, seen: np.ndarray, labels: np.ndarray, sigma: float | None, seed: int, advice: str
) -> _Problem:
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"The model gives all reference points one class, {classes.tolist()[0]!r}. Pass reference= points on both "
            "sides of its decision."
        )
    if (seen == seen[0]).all():
        raise InputError(f"All reference points have the same features. {advice}")
    windows = ParzenWindows(seen, codes)
    sigma, agreement, commonest = fitted(windows, sigma, seed)
    if agreement < LEAST_AGREEMENT or agreement <= commonest:
        warn(
            f"The mimic agrees with the model on only {agreement:.0%} of held-out points, where the commonest class "
            f"has {commonest:.0%}, so its vectors may mislead. {advice}"
        )
    return _Problem(points, own, classes, Mimic(windows, sigma), None, sigma, agreement, seen)


def _chosen(problem: _Problem, positive_class: Any) -> tuple[np.ndarray, str]:
    """Which outputs [n, k] add up to the quantity, and its name."""
    classes, count = problem.classes, len(problem.prediction)
    if classes is None:
        if positive_class is not None:
            raise InputError(
                "positive_class= is for classifiers. If the model's values are logits, pass output='logits'."
            )
        return np.ones((count, 1), bool), "the output"
    if positive_class is None:
        return problem.prediction[:, None] != classes, "P(another class)"
    if np.ndim(positive_class) or positive_class not in classes.tolist():
        raise InputError(f"positive_class must be one of {classes.tolist()}, not {positive_class!r}.")
    return np.tile(classes == positive_class, (count, 1)), f"P({positive_class})"


def _landscape(problem: _Problem, positive_class: Any) -> Landscape | None:
    x, classes = problem.points.values, problem.classes
    if x.shape[1] != 2:
        return None
    around = x if problem.seen is None else np.vstack([x, problem.seen])
    low, high = around.min(0), around.max(0)
    margin = np.where(high > low, 0.06 * (high - low), np.maximum(np.abs(low) / 2, 1))
    across, up = np.linspace(low - margin, high + margin, GRID).T
    try:
        with np.errstate(all="ignore"):
            outputs = problem.surface.outputs(np.stack(np.meshgrid(across, up), -1).reshape(-1, 2))
    except InputError:  # The model refuses some of the grid, which the user never asked about.
        return None
    heights = outputs.T.reshape(-1, GRID, GRID)
    if classes is None:
        return Landscape(across, up, heights[0], "the output")
    if positive_class is None and len(classes) != 2:
        return Landscape(across, up, heights.max(0), "P(likeliest class)")
    shown = 1 if positive_class is None else classes.tolist().index(positive_class)
    return Landscape(across, up, heights[shown], f"P({classes[shown]})", classes[shown])


def _warn_of_gaps(result: ExplanationVectors, rough: np.ndarray) -> None:
    if result.sigma is not None:
        advice = " They lie far from every reference point of another class. A larger sigma= reaches further."
    elif result._regression:
        advice = (
            " A tree ensemble is flat almost everywhere. If it is a classifier, pass reference= to explain a mimic."
        )
    else:
        advice = " Trees and nearest neighbours are flat almost everywhere: pass reference= to explain a smooth mimic."
    notes = []
    if flat := (result.flat & ~rough).sum():
        notes.append(f"The model is flat at {flat} of {len(rough)} points, so they have no vector and no direction.")
    if rough.any():
        notes.append(
            f"The model jumps or has a kink at {rough.sum()} of {len(rough)} points. Those slopes are given as 0."
        )
    if notes:
        warn(" ".join(notes) + advice)
