"""Our methods, the user's functions and the random baseline, all as functions from a Batch to its maps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from snn_tsa.analysis.request import Request
from snn_tsa.errors import InputError
from snn_tsa.evaluation.batch import Batch
from snn_tsa.methods import chosen_for, method_named
from snn_tsa.runs.runner import ModelRunner
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import Explanation

RANDOM = "random"


@dataclass(frozen=True, eq=False)
class Builtin:
    """One of our methods. None draws random numbers, so `draw` changes nothing."""

    request: Request

    def __call__(self, batch: Batch, draw: int = 0, weights: Any = None) -> np.ndarray:
        settings, request = batch.settings, self.request
        layer = request.layer if settings.layer is None else settings.layer
        name = chosen_for(request.method, batch.run, layer, settings.runner.is_static)
        method = method_named(name, ["layer"] * (layer is not None))
        if request.layer is not None:
            batch.run.check_layer(request.layer, hidden=False)
        given = {"perturb": settings.perturb, "layer": layer}
        options = {option: value for option, value in given.items() if option in method.options} | request.options
        return _flat(batch, method.attribute(batch.run, batch.target, **options).values)


@dataclass(frozen=True, eq=False)
class Function:
    """The user's `(x, target) -> values`. While it runs, a torch model is in its sandbox, as it is for `explain`."""

    name: str
    function: Callable[..., Any]
    calls: "count[int]" = field(default_factory=count)

    def __call__(self, batch: Batch, draw: int = 0, weights: Any = None) -> np.ndarray:
        settings, layout, runner = batch.settings, batch.settings.layout, batch.settings.runner
        # Only spikes are ever changed and explained again. Other input goes as given, not rounded for the model.
        changeable = settings.binary and not runner.draws and settings.layer is None
        cells = batch.shaped(batch.cells) if changeable else layout.cells[:, batch.samples]

        given = layout.like_x(cells), layout.like_labels(batch.target)
        if isinstance(runner, ModelRunner):
            result = runner.driver.sandbox.call(self.function, given, weights, settings.seed + 1 + next(self.calls))
        else:
            result = self.function(*given)
        if isinstance(result, Explanation):
            return self._explained(batch, result)
        if settings.layer is not None:
            raise InputError(f"With layer=, {self.name!r} must return an Explanation of that layer.")
        values = batch.fitted(layout.as_cells(result, f"The result of {self.name!r}", batch.samples).astype(float))
        return values * batch.side[:, None]

    def _explained(self, batch: Batch, e: Explanation) -> np.ndarray:
        if not np.array_equal(e.target, batch.target):
            raise InputError(f"{self.name!r} must explain the classes that it is given. Pass target=target to explain.")
        inputs = batch.source
        if e.layer != batch.settings.layer or e.values.shape != inputs.shape:
            raise InputError(
                f"{self.name!r} must give a map of what is evaluated, {inputs.shape}, not {e.values.shape}."
            )
        if batch.settings.runner.draws and not np.array_equal(e.inputs, inputs):
            raise InputError(
                f"The model draws its spikes, and {self.name!r} explained another draw. Draw them once with "
                "recording = record(model, x), and evaluate and explain recording.network on recording.inputs."
            )
        return _flat(batch, as_array(e.values, f"The result of {self.name!r}"))


def random_maps(batch: Batch, draw: int = 0, weights: Any = None) -> np.ndarray:
    """Standard normal values in every cell up to the explained step."""
    values = np.zeros(batch.cells.shape, np.float32)
    for sample, end in enumerate(batch.ends):
        values[:end, sample] = batch.generator(f"random {draw}", sample).standard_normal((end, batch.cells.shape[2]))
    return values


Explainer = Callable[..., np.ndarray]
"""`(batch, draw=0, weights=None) -> values`, in the shape of `batch.cells`. `weights` are those that were redrawn."""


def explainers_of(methods: Any) -> dict[str, Explainer]:
    """The rows that `methods` asks for, and the random one last."""
    found: dict[str, Explainer] = {}
    for name, method in _entries(methods):
        if not isinstance(name, str) or name in found or (name == RANDOM and method != RANDOM):
            raise InputError(
                f"Each method needs a name of its own, which is text and not {RANDOM!r}, but one is named {name!r}. "
                "Give names with a dict, such as methods={'mine': function}."
            )
        found[name] = _explainer(name, method)
    return found | {RANDOM: random_maps}


def _entries(methods: Any) -> list[tuple[Any, Any]]:
    if isinstance(methods, Mapping):
        return list(methods.items())
    if isinstance(methods, list | tuple):
        return [entry for method in methods for entry in _entries(method)]
    if isinstance(methods, str):
        return [(methods, methods)]
    if callable(methods):
        return [(getattr(methods, "__name__", type(methods).__name__), methods)]
    advice = ""
    if isinstance(methods, Explanation):
        advice = f" The measures explain changed inputs too, so pass its method, {methods.method!r}."
    raise InputError(
        f"methods must be a list of names, or a dict from names to functions, not {type(methods).__name__}.{advice}"
    )


def _explainer(name: str, method: Any) -> Explainer:
    if callable(method):
        return Function(name, method)
    if not isinstance(method, str | Mapping):
        raise InputError(
            f"The method {name!r} must be a name, a dict of options or a function (x, target) -> values, "
            f"not {type(method).__name__}."
        )
    options = {"method": method} if isinstance(method, str) else {"method": name, **method}
    chosen = options.pop("method")
    if chosen == RANDOM and not options:
        return random_maps
    maps_input = method_named(chosen, options).maps_input
    if "against" in options or "seed" in options or ("layer" in options and not maps_input):
        raise InputError(f"The method {name!r} takes no against=, seed= or layer= here: the measures change the input.")
    layer = options.pop("layer", None)
    return Builtin(Request(chosen, layer=layer, options=options))


def _flat(batch: Batch, values: np.ndarray) -> np.ndarray:
    """`values` in the shape of the cells, and positive where they speak for the decision as it fell."""
    values = (values.sum(0) if batch.settings.static else values).reshape(batch.cells.shape)
    return values if (batch.side > 0).all() else values * batch.side[:, None]
