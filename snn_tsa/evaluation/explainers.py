"""Our methods, the user's functions and the random baseline, all as functions from a Batch to its maps."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from snn_tsa.errors import InputError, check_type
from snn_tsa.evaluation.batch import Batch, Explainer
from snn_tsa.methods import chosen_for, method_named
from snn_tsa.methods.method import Margin
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner
from snn_tsa.values.arguments import as_array, by_cell, time_first
from snn_tsa.values.explanation import Explanation


def usual_methods(run: Run, static: bool) -> list[str]:
    """Our methods of one pass, as far as they suit the model."""
    tsa = [] if run.without_links else ["tsa-s", "tsa-ns", "sam"]
    paths = [] if run.without_paths else ["path-s", "path-ns"]
    deep = ["lrp"] if chosen_for("auto", run, None, static) == "lrp" else []
    return [*tsa, *paths, *deep, "gradient"]


def explainers_of(methods: Any) -> dict[str, Explainer]:
    """The rows that the user's `methods` ask for, and the random one."""
    found = {}
    for name, method in _entries(methods):
        if name == "random" and str(method) == name:  # That row is always there.
            continue
        if not isinstance(name, str) or name in found or name == "random":
            raise InputError(
                f"Each method needs a name of its own, which is text and not 'random', but one is named {name!r}. "
                "Give names with a dict, such as methods={'mine': function}."
            )
        found[name] = UserFunction(name, method) if callable(method) else _our_method(name, method)
    return found | {"random": random_maps}


def _entries(methods: Any) -> Iterator[tuple[Any, Any]]:
    """Each row's name with its method."""
    if isinstance(methods, Mapping):
        yield from methods.items()
    elif isinstance(methods, list | tuple):
        for method in methods:
            yield from _entries(method)
    elif isinstance(methods, str):
        yield methods, methods
    else:
        yield getattr(methods, "__name__", type(methods).__name__), methods


def _our_method(name: str, method: Any) -> Explainer:
    """The explainer for a method's name, or for a dict of its options."""
    check_type(
        method,
        str | Mapping,
        "Each of the methods must be a name, a dict of options or a function (x, target) -> values",
        "The measures explain changed inputs too, so a finished map will not do.",
    )
    options = {"method": method} if isinstance(method, str) else dict(method)
    chosen = options.pop("method", name)
    maps_input = method_named(chosen, options).maps_input
    if "against" in options or ("layer" in options and not maps_input):
        raise InputError(f"The method {name!r} takes no against= or layer= here: the measures change the input.")
    return partial(_our_maps, chosen, **options)


def _our_maps(name: str, batch: Batch, /, **options: Any) -> np.ndarray:
    """The maps by our method `name`. Its own `options` go before the evaluation's `perturb`."""
    settings = batch.settings
    if settings.layer:
        options["layer"] = settings.layer
    method = method_named(chosen_for(name, batch.run, options.get("layer"), settings.runner.is_static), options)
    if "perturb" in method.options:
        options.setdefault("perturb", settings.perturb)
    return _as_maps(batch, method.attribute(batch.run, Margin(batch.run, batch.target), **options).values)


def random_maps(batch: Batch) -> np.ndarray:
    """Standard normal values in every cell up to the explained step."""
    maps = np.zeros_like(batch.cells, np.float32)
    for place, random in batch.draws(f"random {batch.draw}"):
        maps[place] = random.standard_normal(maps[place].shape)
    return maps


@dataclass(eq=False)
class UserFunction:
    """The user's `(x, target) -> values`. While it runs, a torch model is in its sandbox, as it is for `explain`."""

    name: str
    function: Callable[..., Any]
    calls: int = 0

    def __call__(self, batch: Batch) -> np.ndarray:
        settings = batch.settings
        runner = settings.runner
        inputs = settings.inputs[:, batch.samples]
        if settings.changes_x and settings.binary:  # Other input is never changed, so it need not be rounded.
            inputs = batch.cells.reshape(inputs.shape)
        x: Any = np.array(settings.in_layout_of_x(inputs), settings.inputs.dtype, order="C")
        shape = x.shape
        target = batch.target.copy()
        if torch.is_tensor(settings.x):
            x, target = torch.from_numpy(x).to(settings.x), torch.tensor(target, device=settings.x.device)  # type: ignore[assignment]

        self.calls += 1
        if isinstance(runner, ModelRunner):
            seed = settings.seed + self.calls
            result = runner.sandbox.call(self.function, (x, target), batch.weights, seed)
        else:
            result = self.function(x, target)

        what = f"The result of {self.name!r}"
        if isinstance(result, Explanation):
            if not _is_about(batch, result):
                raise InputError(
                    f"{what} must be a map of what is evaluated. Pass target=target and the same layer= to explain. "
                    "A model that draws its spikes makes another draw there, so draw them once with "
                    "recording = record(model, x), and evaluate and explain recording.network on recording.inputs."
                )
            return _as_maps(batch, as_array(result.values, what))
        values = as_array(result, what)
        if values.shape != shape or settings.layer is not None:
            raise InputError(
                f"{what} must have the shape of x, {shape}, and has {values.shape}. A function gets the samples in "
                "batches, whose size batch_size= sets. With layer=, it must return an Explanation of that layer."
            )
        return _as_maps(batch, time_first(values.astype(float), settings.time_axis, 1))


def _is_about(batch: Batch, e: Explanation) -> bool:
    """Whether an Explanation is of the batch's classes, its layer, and the spikes that its model drew."""
    if batch.settings.runner.draws and not np.array_equal(e.inputs, batch.source):
        return False
    same_cells = e.layer == batch.settings.layer and e.values.shape == batch.source.shape
    return same_cells and np.array_equal(e.target, batch.target)


def _as_maps(batch: Batch, values: np.ndarray) -> np.ndarray:
    """`values` [time, batch, ...] in the shape of the cells, and positive where they speak for the decision."""
    maps = by_cell(values)
    original = batch.original
    side = original.objective.side(original.scores, batch.target).astype(np.int8)
    return np.broadcast_to(maps.sum(0) if batch.settings.static else maps, batch.cells.shape) * side[:, None]
