"""What must be known of snnTorch's neurons in order to run them under the tape."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn

from snn_tsa.tape.log import Tape


def kind_of(module: nn.Module) -> str | None:
    """The name of the nearest snnTorch neuron class that `module` derives from, if there is one."""
    for cls in type(module).__mro__:
        if cls.__module__.startswith("snntorch._neurons") and cls.__name__ != "RecurrentOneToOne":
            return cls.__name__
    return None


def neurons_of(modules: dict[str, nn.Module]) -> dict[str, Any]:
    return {name: module for name, module in modules.items() if kind_of(module)}


def rounding_logged(modules: dict[str, nn.Module], tape: Tape) -> ExitStack:
    """Let each `state_quant` be one operation on the tape. Its search for a level has no slope."""
    stack = ExitStack()
    for neuron in neurons_of(modules).values():
        attributes = neuron.__dict__
        if callable(quantize := attributes.get("state_quant")):
            attributes["state_quant"] = partial(tape.as_rounding, quantize)
            stack.callback(attributes.update, state_quant=quantize)
    return stack
