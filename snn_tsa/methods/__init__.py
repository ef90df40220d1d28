"""The explanation methods, by name.

A method is a function `(run, target, *, options) -> Attribution`. Its keywords are the options that it supports,
`against` and `layer` among them.
"""

from collections.abc import Iterable

from snn_tsa.errors import InputError
from snn_tsa.methods import gradient, path, search, tsa
from snn_tsa.methods.method import Method
from snn_tsa.runs.run import Run

AUTO = "auto"
METHODS = tsa.METHODS | path.METHODS | gradient.METHODS | search.METHODS


def chosen_for(name: str, run: Run, layer: str | None, static: bool) -> str:
    """The method that `name` stands for. "auto" goes by the model and the shape of the input, never by its values.

    In a few channels over time, a silence says as much as a spike, and the gradient weighs both best. In frames, in a
    static input and in a hidden layer, what is there counts, and paths rank that best.
    """
    if name != AUTO:
        return name
    frames = sum(size > 1 for size in run.inputs.shape[2:]) > 1
    return "path-s" if (frames or static or layer is not None) and not run.without_paths else "gradient"


def method_named(name: str, options: Iterable[str] = ()) -> Method:
    """The method `name`, which must support each of `options`."""
    if str(name) not in (AUTO, *METHODS):
        raise InputError(f"Unknown method {name!r}. Choose from {[AUTO, *METHODS]}.")
    method = METHODS.get(name, METHODS["gradient"])  # Whatever "auto" picks has the gradient's options.
    for option in options:
        if option not in method.options:
            if others := [other for other in METHODS if option in METHODS[other].options]:
                raise InputError(f"The method {name!r} does not support {option}=. These do: {others}.")
            raise InputError(f"Unknown option {option}=. The method {name!r} takes {method.options}.")
    return method
