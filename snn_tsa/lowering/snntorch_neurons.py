"""snnTorch's neuron modules: the rules that their attributes give, and the hooks that watch them run.

Attributes are read far faster than operations, and hooks cost far less than the tape. Neither is trusted, since
`lowered.py` holds each rule against what the hooks saw. Two private parts of snnTorch are read, because nothing public
tells them: the name of a neuron's `state_function`, and the levels in the closure of its `state_quant`.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.model import Modules, kind_of, neurons_of
from snn_tsa.engine.tensors import array
from snn_tsa.errors import UntraceableError
from snn_tsa.values.arguments import Keywords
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
PROBE = slice(-1, None)
"""Where a batch has its probe."""


def rule_of(where: str, module: Any, shape: Shape, dtype: str) -> Neuron:
    """The rule that `module`, which messages call `where`, appears to follow. The check has the last word."""
    kind = kind_of(module)
    if kind not in STATE_ARGUMENTS:
        raise UntraceableError(
            f"Layer {where} follows the rule of {kind}, and a Network holds {', '.join(STATE_ARGUMENTS)}."
        )
    if module.inhibition:
        raise UntraceableError(f"Layer {where} has inhibition=True, which lets only one neuron fire.")

    def values(parameter: Any, what: str) -> np.ndarray:
        found = array(torch.as_tensor(parameter)).astype(dtype)
        if found.ndim > len(shape) and len(found) > 1:
            raise UntraceableError(f"Layer {where} has a different {what} for each sample.")
        return found.reshape(found.shape[max(0, found.ndim - len(shape)) :])

    if kind == "Lapicque":
        rate = module.time_step / (module.R * module.C)
        beta = 1 - rate
        gain = rate * module.R
    else:
        beta = module.beta.clamp(0, 1)
        gain = 1.0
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
    return array(inspect.getclosurevars(module.state_quant).nonlocals["levels"]).astype(dtype)


def drop_surrogates(modules: Modules) -> None:
    """Spare a copy of a model snnTorch's surrogate gradients. All give the same spikes, and slow a run down."""
    for neuron in neurons_of(modules).values():
        if getattr(neuron.spike_grad, "__module__", None) == "snntorch.surrogate":
            neuron.spike_grad = lambda excess: excess.sign().relu_().float()  # It is faster than a comparison.


def probe_spikes(name: str, steps: int, shape: Shape) -> Tensor:
    """Random spikes [steps, *shape] for the input or the layer of this `name`, in half of the cells."""
    return torch.from_numpy(np.random.default_rng(list(name.encode())).integers(0, 2, (steps, *shape), bool)).float()


@dataclass
class Watch:
    """What the neuron module of this `name` gives at each step for some `rows` of a batch, and what it starts with.

    Attributes:
        start: The membrane and the synaptic current before step 0, and then the parts of that step's current.
        kept: The spikes and the membranes, as [2, time, batch, ...], with `room` for more than the `steps` so far.
        misfit: Whether their shape has changed on the way.
        probe: The random spikes that the row `PROBE` passes on in place of its own.
    """

    name: str
    rows: slice = field(default_factory=lambda: slice(None))
    room: int = 1
    start: list[np.ndarray] = field(default_factory=list)
    steps = 0
    misfit = False

    def begin(self, *parts: Any) -> None:
        if not self.steps:
            self.start += [array(part)[self.rows].copy() for part in parts]

    def keep(self, sent: Tensor, spikes: np.ndarray, membranes: np.ndarray) -> None:
        """Take note of one step. `spikes` are the values of the tensor that is `sent`."""
        spikes = spikes[self.rows]
        membranes = membranes[self.rows]
        step = self.steps
        if not step:
            self.kept = np.empty((2, self.room, *spikes.shape), np.result_type(membranes, np.float32))
            if self.rows is PROBE:
                self.probe = probe_spikes(self.name, self.room, spikes.shape).to(sent.device)
        elif step == self.kept.shape[1]:
            self.kept = np.concatenate([self.kept, self.kept], 1)
        self.steps += 1
        self.misfit |= not spikes.shape == membranes.shape == self.kept.shape[2:]
        if not self.misfit:
            self.kept[0, step] = spikes
            self.kept[1, step] = membranes
            if self.rows is PROBE:
                sent[-1] = self.probe[step % self.room, 0]


@contextmanager
def watching(modules: Modules, *groups: Mapping[str, Watch]) -> Iterator[None]:
    """Fill some `groups` of Watches, each of which has one for each of the same neuron modules."""
    with ExitStack() as hooks:
        for name in groups[0]:
            module = modules[name]
            watches = [group[name] for group in groups]
            hooks.enter_context(module.register_forward_pre_hook(partial(_before_step, watches), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(_after_step, watches), prepend=True))
            if isinstance(inner := getattr(module, "recurrent", None), nn.Module):
                hooks.enter_context(inner.register_forward_hook(partial(_after_loop, watches)))
        yield


def _before_step(watches: list[Watch], module: nn.Module, args: tuple[Any, ...], kwargs: Keywords) -> None:
    """A call starts from the states that it is passed, or else from those that the module holds."""
    if watches[0].steps or not (args and isinstance(current := args[0], Tensor)):
        return
    passed = dict(zip(STATE_ARGUMENTS.get(str(kind_of(module)), ()), args[1:], strict=False)) | kwargs
    start = []
    for name in ("mem", "syn"):
        state = getattr(module, name, None) if passed.get(name) is None else passed[name]
        start.append(state if getattr(state, "shape", None) == current.shape else 0 * current)  # snnTorch drops others.
    for watch in watches:
        watch.begin(*start, current)


def _after_loop(watches: list[Watch], module: nn.Module, args: Any, current: Tensor) -> None:
    for watch in watches:
        watch.begin(current)


def _after_step(watches: list[Watch], module: Any, args: Any, output: Any) -> None:
    spikes = output[0] if isinstance(output, tuple | list) else output
    values = array(spikes), array(module.mem)
    for watch in watches:
        watch.keep(spikes, *values)
