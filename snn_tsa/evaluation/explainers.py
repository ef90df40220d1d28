"""Our methods, the user's functions and the random baseline, all as functions from a Trial to its maps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
from torch import nn

from snn_tsa.analysis.request import Question, explain_batch
from snn_tsa.capture.sandbox import Loan
from snn_tsa.errors import InputError
from snn_tsa.evaluation.batch import Trial
from snn_tsa.methods import METHODS, method_named
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import Explanation

RANDOM = "random"


@dataclass(frozen=True, eq=False)
class Builtin:
    """One of our methods. None draws random numbers, so `draw` changes nothing."""

    question: Question

    def __call__(self, trial: Trial, draw: int = 0) -> np.ndarray:
        study, options = trial.study, self.question.options
        if "perturb" in METHODS[self.question.method].options:
            options = {"perturb": study.perturb} | options
        question = replace(self.question, target=trial.target, options=options)
        return _flat(trial, explain_batch(trial.decision, question, slice(None), len(trial)).values)


@dataclass(frozen=True, eq=False)
class Function:
    """The user's `(x, target) -> values`. While it runs, a torch model is on loan as it is to `explain`."""

    name: str
    function: Callable[..., Any]
    calls: "count[int]" = field(default_factory=count)

    def __call__(self, trial: Trial, draw: int = 0) -> np.ndarray:
        study, layout = trial.study, trial.study.layout
        # Only spikes are ever changed and explained again. Other input goes as given, not rounded for the model.
        cells = trial.shaped(trial.cells) if study.binary and not study.draws else layout.cells[:, trial.samples]

        def call() -> Any:
            return self.function(layout.like_x(cells), layout.like_labels(trial.target))

        if isinstance(study.model, nn.Module):
            result = Loan(study.model).run(call, len(trial), study.seed + 1 + next(self.calls))
        else:
            result = call()
        if isinstance(result, Explanation):
            return self._explained(trial, result)
        return trial.fitted(layout.as_cells(result, f"The result of {self.name!r}", trial.samples).astype(float))

    def _explained(self, trial: Trial, e: Explanation) -> np.ndarray:
        if not np.array_equal(e.target, trial.target):
            raise InputError(f"{self.name!r} must explain the classes that it is given. Pass target=target to explain.")
        inputs = trial.decision.inputs
        if e.layer is not None or e.values.shape != inputs.shape:
            raise InputError(f"{self.name!r} must give a map of the input, {inputs.shape}, not {e.values.shape}.")
        if trial.study.draws and not np.array_equal(e.inputs, inputs):
            raise InputError(
                f"The model draws its spikes, and {self.name!r} explained another draw. Draw them once with "
                "recording = record(model, x), and evaluate and explain recording.network on recording.inputs."
            )
        return _flat(trial, as_array(e.values, f"The result of {self.name!r}"))


def random_maps(trial: Trial, draw: int = 0) -> np.ndarray:
    """Standard normal values in every cell up to the explained step."""
    values = np.zeros(trial.cells.shape, np.float32)
    for sample, end in enumerate(trial.ends):
        values[:end, sample] = trial.generator(f"random {draw}", sample).standard_normal((end, trial.cells.shape[2]))
    return values


Explainer = Callable[..., np.ndarray]
"""`(trial, draw=0) -> values`, in the shape of `trial.cells`."""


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


def needs_network(explainer: Explainer) -> bool:
    return isinstance(explainer, Builtin) and METHODS[explainer.question.method].needs_network


def _entries(methods: Any) -> list[tuple[Any, Any]]:
    if isinstance(methods, Mapping):
        return list(methods.items())
    if isinstance(methods, list | tuple):
        return [entry for method in methods for entry in _entries(method)]
    if isinstance(methods, str):
        return [(methods, methods)]
    if callable(methods):
        return [(getattr(methods, "__name__", type(methods).__name__), methods)]
    advice = (
        f" The measures explain changed inputs too, so pass its method, {methods.method!r}."
        if isinstance(methods, Explanation)
        else ""
    )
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
    return Builtin(Question(chosen, layer=layer, options=options))


def _flat(trial: Trial, values: np.ndarray) -> np.ndarray:
    return (values.sum(0) if trial.study.static else values).reshape(trial.cells.shape)
