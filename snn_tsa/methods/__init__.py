"""The explanation methods, by name.

A method is a function `(run, margin, *, options) -> Attribution`. Its keywords are the options that it supports,
`layer` among them.
"""

from collections.abc import Iterable

from snn_tsa.errors import InputError, check_choice
from snn_tsa.methods import gradient, lrp, path, search, tsa
from snn_tsa.methods.method import Method
from snn_tsa.runs.run import DEEP, Run

AUTO = "auto"
METHODS = tsa.METHODS | path.METHODS | lrp.METHODS | gradient.METHODS | search.METHODS
FEW_CHANNELS = 100


def chosen_for(name: str, run: Run, layer: str | None, static: bool) -> str:
    """The method that `name` stands for. "auto" goes by the model and the size of the input, never by its values.

    In a few channels over time, a silence says as much as a spike, and the gradient weighs both best. In many, in a
    static input and in a hidden layer, what is there counts, and paths rank that best. In a deep convolutional network
    the paths from an image mostly cancel, and the gamma rule finds the object.
    """
    if name != AUTO:
        return name
    few_channels_over_time = not static and layer is None and run.inputs[0, 0].size <= FEW_CHANNELS
    if few_channels_over_time or run.without_paths:
        return "gradient"
    deep = sum(len(shape) > 1 for shape in run.layers.values()) >= DEEP
    return "lrp" if static and deep and not run.recurrent else "path-s"


def method_named(name: str, options: Iterable[str] = ()) -> Method:
    """The method `name`, which must support each of `options`."""
    check_choice(name, "method", (AUTO, *METHODS))
    method = METHODS.get(name, METHODS["gradient"])  # Whatever "auto" picks has the gradient's options.
    for option in options:
        if option not in method.options:
            if others := [other for other in METHODS if option in METHODS[other].options]:
                raise InputError(f"The method {name!r} does not support {option}=. These do: {others}.")
            raise InputError(f"Unknown option {option}=. The method {name!r} takes {method.options}.")
    return method
