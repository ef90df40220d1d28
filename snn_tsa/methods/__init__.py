"""The explanation methods, by name.

A method is a function `(decision, target, *, options) -> Attribution`. Its keywords are the options that it
supports, `against` and `layer` among them.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

from snn_tsa.errors import InputError
from snn_tsa.methods import tsa
from snn_tsa.methods.attribution import Attribution
from snn_tsa.methods.gradient import gradient, integrated_gradients
from snn_tsa.methods.lookahead import lookahead
from snn_tsa.methods.path import path
from snn_tsa.methods.sam_layer import sam_layer
from snn_tsa.values.network import Network


@dataclass(frozen=True)
class Method:
    """`caveat` says what limits the method on a network and a `layer=`. `maps_input` holds even with `layer=`."""

    attribute: Callable[..., Attribution]
    needs_network: bool = True
    maps_input: bool = False
    caveat: Callable[[Network, str | None], str | None] | None = None

    @cached_property
    def options(self) -> list[str]:
        parameters = inspect.signature(self.attribute).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


METHODS = {
    "tsa-ns": Method(partial(tsa.tsa, True, True), caveat=tsa.caveat),
    "tsa-s": Method(partial(tsa.tsa, False, True), caveat=tsa.caveat),
    "sam": Method(partial(tsa.tsa, False, False), caveat=tsa.caveat),
    "sam-layer": Method(sam_layer, maps_input=True),
    "path-s": Method(partial(path, False)),
    "path-ns": Method(partial(path, True)),
    "gradient": Method(gradient, needs_network=False),
    "integrated-gradients": Method(integrated_gradients, needs_network=False),
    "lookahead": Method(lookahead, needs_network=False),
}


def method_named(name: str, options: Iterable[str] = ()) -> Method:
    """The method `name`, which must support each of `options`."""
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"Unknown method {name!r}. Choose from {_listed(METHODS)}.")
    method = METHODS[name]
    for option in options:
        if option in method.options:
            continue
        if others := [other for other, candidate in METHODS.items() if option in candidate.options]:
            raise InputError(f"The method {name!r} does not support {option}=. These do: {_listed(others)}.")
        raise InputError(f"Unknown option {option}=. The method {name!r} takes {_listed(method.options)}.")
    return method


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
