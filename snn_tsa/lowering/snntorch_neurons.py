"""snnTorch's neuron modules, read as rules."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa.capture.model import kind_of
from snn_tsa.errors import UntraceableError
from snn_tsa.values.network import Neuron
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import Shape

STATE_ARGUMENTS = {
    "Leaky": ("mem",),
    "Lapicque": ("mem",),
    "Synaptic": ("syn", "mem"),
    "RLeaky": ("spk", "mem"),
    "RSynaptic": ("spk", "syn", "mem"),
}
"""The neurons that `Neuron` describes, with the states that follow the input in a call."""


def state_passed(module: nn.Module, part: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The state `part` that a call of `module` starts from: the argument, or else what the module holds."""
    names = STATE_ARGUMENTS[str(kind_of(module))]
    passed = (dict(zip(names, args[1:], strict=False)) | kwargs).get(part)
    return getattr(module, part) if passed is None and part in names else passed


def rule_of(where: str, module: Any, shape: Shape, dtype: str) -> Neuron:
    """The rule that `module`, which messages call `where`, appears to follow. The check has the last word."""
    kind = kind_of(module)
    if kind not in STATE_ARGUMENTS:
        own = f"follows the rule of {kind}" if kind else "is no neuron of snnTorch"
        raise UntraceableError(f"Layer {where} {own}, and a Network holds {', '.join(STATE_ARGUMENTS)}.")
    if module.inhibition:
        raise UntraceableError(f"Layer {where} has inhibition=True, which lets only one neuron fire.")

    def values(parameter: Any, what: str) -> np.ndarray:
        found = torch.as_tensor(parameter).detach().cpu().numpy().astype(dtype)
        if found.ndim > len(shape) and len(found) > 1:
            raise UntraceableError(f"Layer {where} has a different {what} for each sample.")
        return found.reshape(found.shape[max(0, found.ndim - len(shape)) :])

    if kind == "Lapicque":
        rate = module.time_step / (module.R * module.C)
        beta, gain = 1 - rate, rate * module.R
    else:
        beta, gain = module.beta.clamp(0, 1), 1.0
    # `state_function` is fixed when the neuron is built, while the instant reset reads the current setting.
    setting = ("subtract", "zero", "none")[int(module.reset_mechanism_val)]
    built = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}
    reset: Any = built.get(getattr(module.state_function, "__name__", ""), setting)
    instant: Any = "none" if kind == "RSynaptic" or getattr(module, "reset_delay", True) else setting
    return Neuron(
        kind=kind,
        beta=values(beta, "decay"),
        threshold=np.asarray(values(module.threshold, "threshold").clip(-NEVER, NEVER)),
        alpha=values(module.alpha.clamp(0, 1) if "syn" in STATE_ARGUMENTS[kind] else 0.0, "decay"),
        gain=values(gain, "gain"),
        spike_size=values(module.graded_spikes_factor, "spike size"),
        reset=("zero-old" if kind == "Leaky" else "zero-new") if reset == "zero" else reset,
        instant_reset=instant,
        levels=_levels(where, module, dtype),
    )


def _levels(where: str, module: Any, dtype: str) -> np.ndarray | None:
    if not module.state_quant:
        return None
    if getattr(module.state_quant, "__module__", None) != "snntorch.functional.quant":
        raise UntraceableError(f"Layer {where} has a state_quant that is not snntorch.functional.quant.state_quant.")
    return inspect.getclosurevars(module.state_quant).nonlocals["levels"].cpu().numpy().astype(dtype)
