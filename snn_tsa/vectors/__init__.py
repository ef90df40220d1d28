"""Explanation vectors (Baehrens et al., 2010): where a point must move to change a model's decision.

torch is imported only for a model that needs it.
"""

from numbers import Real
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network import Network
from snn_tsa.values.recording import Recording
from snn_tsa.vectors.classifiers import Estimator, UserSurface, aligned, checked_points
from snn_tsa.vectors.result import ExplanationVectors, Landscape
from snn_tsa.vectors.surfaces import Mimic, Surface, curving

GRID = 50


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
    surface: Surface
    if _is_spiking(model):
        from snn_tsa.vectors.torch_models import firing_rates

        if output is not None:
            raise InputError("output= is not for a spiking network, whose readout= gives its classes.")
        own, prediction = firing_rates(model, points, seed=seed, **running)
        known, labels = (own, prediction) if reference is None else firing_rates(model, reference, seed=seed, **running)
        if prediction.dtype.kind != labels.dtype.kind:
            raise InputError("Only one of points and reference has names for its classes. Pass classes=.")
        surface = Mimic(aligned(known, own), labels, sigma, seed)
    elif running:
        raise InputError(f"Unknown option {', '.join(running)}. This model has no spiking layer.")
    elif sigma is not None and reference is None:
        raise InputError("sigma= is the width of the mimic's windows, so it needs reference= points.")
    else:
        surface = function = _function_of(model, points)
        function.read_as(output, hard=reference is not None, binary=positive_class is not None)
        own = function.points
        prediction = function.prediction(own.values)
        if reference is not None:
            seen = aligned(checked_points(reference, "reference"), own)
            surface = Mimic(seen, function.prediction(seen), sigma, seed)

    x = own.values
    chosen, quantity = _chosen(surface.classes, prediction, positive_class)
    slopes = surface.gradient(x, chosen)
    directions, curvatures = curving(surface, x, chosen, ~slopes.any(1))
    result = ExplanationVectors(
        vectors=np.nan_to_num(slopes),
        points=x,
        prediction=prediction,
        quantity=quantity,
        features=own.columns,
        sigma=surface.sigma,
        agreement=surface.agreement,
        directions=directions,
        curvatures=curvatures,
        _index=own.rows,
        _landscape=_landscape(surface, x, positive_class) if x.shape[1] == 2 else None,
        _regression=surface.classes is None,
        _positive_class=positive_class,
        _from_logits=surface.output == "logits",
    )
    rough = np.isnan(slopes).any(1)
    if (result.flat | rough).any():
        warn(
            f"The model is flat at {np.sum(result.flat & ~rough)} of {len(x)} points, and jumps or has a kink at "
            f"{rough.sum()}. Those slopes are given as 0. For trees or nearest neighbours, pass reference= to explain "
            "a smooth mimic. A mimic is flat far from its reference points, and a larger sigma= reaches further."
        )
    return result


def _is_spiking(model: Any) -> bool:
    if not hasattr(model, "named_modules"):
        return isinstance(model, Network | Recording)
    from snn_tsa.capture.model import neurons_of

    return bool(neurons_of(dict(model.named_modules())))


def _function_of(model: Any, points: Any) -> UserSurface:
    """The model as a function of points [n, p]."""
    is_module = hasattr(model, "named_modules")
    if hasattr(model, "predict") and not is_module:
        return Estimator(model, points)
    if is_module or hasattr(points, "detach"):
        from snn_tsa.vectors.torch_models import TorchFunction

        return TorchFunction(model, points)
    return UserSurface(model, points)


def _chosen(classes: Any, prediction: np.ndarray, positive_class: Any) -> tuple[np.ndarray, str]:
    """Which outputs [n, k] add up to the quantity, and its name."""
    if classes is None:
        if positive_class is not None:
            raise InputError("positive_class= is for classifiers. If the model gives logits, pass output='logits'.")
        return np.ones((len(prediction), 1), bool), "the output"
    if positive_class is None:
        return prediction[:, None] != classes, "P(another class)"
    if np.ndim(positive_class) or positive_class not in classes.tolist():
        raise InputError(f"positive_class must be one of {classes.tolist()}, not {positive_class!r}.")
    return np.tile(classes == positive_class, (len(prediction), 1)), f"P({positive_class})"


def _landscape(surface: Surface, x: np.ndarray, positive_class: Any) -> Landscape | None:
    """The surface over a grid around points of two features, for the plot."""
    classes = surface.classes
    low = x.min(0)
    high = x.max(0)
    margin = np.where(high > low, 0.06 * (high - low), 1)
    across, up = np.linspace(low - margin, high + margin, GRID).T
    try:
        with np.errstate(all="ignore"):
            outputs = surface.outputs(np.stack(np.meshgrid(across, up), -1).reshape(-1, 2))
    except InputError:  # The model refuses some of the grid, which the user never asked about.
        return None
    heights = outputs.T.reshape(-1, GRID, GRID)
    if positive_class is None and len(heights) != 2:
        return Landscape(across, up, heights.max(0), "the output" if classes is None else "P(likeliest class)")
    shown = 1 if positive_class is None else classes.tolist().index(positive_class)
    return Landscape(across, up, heights[shown], f"P({classes[shown]})")
