"""snnTorch's neuron modules, read as rules."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa.capture.refusal import UntraceableError, label
from snn_tsa.tape.log import Tape
from snn_tsa.values.network import Neuron
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.shapes import Shape

STATE_ARGUMENTS = {
    "Leaky": ("mem",),
    "Lapicque": ("mem",),
    "Synaptic": ("syn", "mem"),
    "RLeaky": ("spk", "mem"),
    "RSynaptic": ("spk", "syn", "mem"),
}
"""The neurons that `Neuron` describes, with the states that follow the input in a call."""
WHOLE_SEQUENCE = {"LeakyParallel", "StateLeaky", "LinearLeaky", "AssociativeLeaky"}
"""snnTorch's neurons that take all steps in one call."""


def kind_of(module: nn.Module) -> str | None:
    """The name of the nearest snnTorch neuron class that `module` derives from, if there is one."""
    for cls in type(module).__mro__:
        if cls.__module__.startswith("snntorch._neurons") and cls.__name__ != "RecurrentOneToOne":
            return cls.__name__
    return None


def neurons_of(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if kind_of(module)}


def clear_state(module: Any) -> bool:
    """Bring a neuron of snnTorch, SpikingJelly or Sinabs to rest, and say if it was one. Norse's keep no state."""
    libraries = {cls.__module__.partition(".")[0] for cls in type(module).__mro__}
    if kind_of(module):
        for part in ("mem", "syn", "spk", "syn_exc", "syn_inh", "mem_prev", "reset"):
            if isinstance(state := getattr(module, part, None), torch.Tensor):
                setattr(module, part, torch.zeros_like(state[:1] if state.ndim > 1 else state))  # It fits any batch.
    elif "spikingjelly" in libraries and hasattr(module, "_memories"):
        module.reset()
    elif "sinabs" in libraries and hasattr(module, "is_state_initialised"):
        module._buffers.update({name: state.new_zeros(0) for name, state in module._buffers.items() if state.ndim > 1})
    else:
        return False
    return True


def log_rounding(model: nn.Module, tape: Tape) -> None:
    """In a sandbox: let each `state_quant` be one operation on the tape. Its search for a level has no slope."""
    for neuron in neurons_of(model).values():
        if callable(quantize := getattr(neuron, "state_quant", None)):
            vars(neuron)["state_quant"] = partial(tape.as_rounding, quantize)


def objection(name: str, module: nn.Module) -> str | None:
    """Why a neuron module cannot be described, if its type and options already tell."""
    kind, where = kind_of(module), label(name, module)
    if kind not in STATE_ARGUMENTS:
        return f"Layer {where} follows the rule of {kind}, and a Network holds {', '.join(STATE_ARGUMENTS)}."
    if module.inhibition:
        return f"Layer {where} has inhibition=True, which lets only one neuron fire."
    return None


def state_passed(module: nn.Module, part: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The state `part` that a call of `module` starts from: the argument, or else what the module holds."""
    names = STATE_ARGUMENTS[str(kind_of(module))]
    passed = (dict(zip(names, args[1:], strict=False)) | kwargs).get(part)
    return getattr(module, part) if passed is None and part in names else passed


def rule_of(name: str, module: Any, shape: Shape, dtype: str) -> Neuron:
    """The rule that `module` appears to follow. The replay check has the last word."""
    kind = str(kind_of(module))

    def values(parameter: Any, what: str) -> np.ndarray:
        found = torch.as_tensor(parameter).detach().cpu().numpy().astype(dtype)
        if found.ndim > len(shape) and len(found) > 1:
            raise UntraceableError(f"Layer {label(name, module)} has a different {what} for each sample.")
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
        levels=_levels(name, module, dtype),
    )


def _levels(name: str, module: Any, dtype: str) -> np.ndarray | None:
    if not module.state_quant:
        return None
    if getattr(module.state_quant, "__module__", None) != "snntorch.functional.quant":
        raise UntraceableError(
            f"Layer {label(name, module)} has a state_quant that is not snntorch.functional.quant.state_quant."
        )
    return inspect.getclosurevars(module.state_quant).nonlocals["levels"].cpu().numpy().astype(dtype)
