"""The Monitor: hooks that keep what each snnTorch neuron gets and gives, with a tape of the operations between them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.model import placement
from snn_tsa.capture.neurons import STATE_ARGUMENTS, kind_of, neurons_of, objection, rule_of, state_passed
from snn_tsa.capture.outputs import results_in
from snn_tsa.capture.refusal import UntraceableError, label
from snn_tsa.capture.rows import Rows
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.tape.layers import has_batch_axis
from snn_tsa.tape.log import Stopped, Tape
from snn_tsa.values.network import Neuron

WIRING_STEPS = 3
"""Step 0 has nothing on its delayed connections, step 1 shows all the wiring, and step 2 shows that it stays."""


@dataclass
class NeuronCalls:
    """One neuron module's calls. `readings` numbers the taped input currents of its first steps."""

    module: nn.Module
    currents: Rows
    spikes: Rows
    membranes: Rows
    start: tuple[np.ndarray, ...] = ()
    rule: Neuron | None = None
    readings: list[int] = field(default_factory=list)
    arriving: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Returned:
    """What the model gave back after `steps` steps. A result is one tensor, or a list of one for each step.

    With `stepwise`, it is what the last of many calls gave, for that one step.
    """

    results: list[list[Tensor]]
    steps: int
    reading: int | None
    stepwise: bool


class Monitor:
    """Watches `model` while it is entered. Its hooks never raise: the first fault is kept in `problem`."""

    def __init__(self, model: nn.Module, steps: int | None, *, taped: int, stop_when_wired: bool = False) -> None:
        """The input currents of the first `taped` steps are read from the tape. With 0 there is no tape."""
        self.model, self.wiring_steps, self.batch = model, taped, 0
        self.seen: dict[str, NeuronCalls] = {}
        self.returned: Returned | None = None
        self.problem: SnnTsaError | None = None
        self.tape = Tape()
        self.taping = bool(taped)
        self._neurons = neurons_of(model)
        self._stops = stop_when_wired
        self._helper = ThreadPoolExecutor(1)
        self._new_rows = partial(Rows, steps or 1, self._helper)
        self._hooks, self._tape_hooks = ExitStack(), ExitStack()

    def __enter__(self) -> "Monitor":
        with ExitStack() as hooks:
            hooks.enter_context(self._helper)
            hooks.push(self._tape_hooks)
            for name, module in self._neurons.items():
                before, after = partial(self._before, name), partial(self._after, name)
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(after, prepend=True))
                if isinstance(inner := getattr(module, "recurrent", None), nn.Module):
                    hooks.enter_context(inner.register_forward_pre_hook(self._before_recurrent, prepend=True))
                    hooks.enter_context(inner.register_forward_hook(partial(self._after_recurrent, name)))
            if self.taping:
                self._tape_hooks.enter_context(self.tape.following(self.model))
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()

    def __reduce__(self) -> NoReturn:
        raise InputError("A copy would take the Recorder's hooks along. Copy or pickle the model outside its block.")

    @property
    def steps(self) -> int:
        """The most calls that any neuron has had."""
        return max((len(seen.spikes) for seen in self.seen.values()), default=0)

    def stop_taping(self) -> None:
        if self.taping:
            self._tape_hooks.close()
            self.tape.freeze()
        self.taping = False

    def passing(self, x: Tensor) -> None:
        """Note the input of the next call of the model."""
        if self.taping:
            self.tape.source("", "input", self.steps, x)

    def returning(self, output: Any, stepwise: bool = False) -> None:
        """Note what a call of the model gave back."""
        results, reading = results_in(output, self.steps), None
        if self.taping:
            reading, self.tape.paused = self.tape.reading(t for result in results for t in result), True
            results, self.tape.paused = [[tensor.detach().clone() for tensor in result] for result in results], False
        self.returned = Returned(results, self.steps, reading, stepwise)

    def _before(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tape.paused = True
        current = args[0] if args else next(iter(kwargs.values()), None)
        if name not in self.seen:
            self.seen[name] = NeuronCalls(module, self._new_rows(), self._new_rows(), self._new_rows())
            if reason := objection(name, module):
                self.problem = self.problem or UntraceableError(reason)
            elif isinstance(current, Tensor) and current.element_size() < 4:
                self.problem = self.problem or UnsupportedModelError(
                    f"Layer {label(name, module)} got {current.dtype}. Run the model in float32, without autocast."
                )
            elif isinstance(current, Tensor):
                self.seen[name].start = tuple(
                    array(self._batched(_start(module, part, current, args, kwargs))).copy() for part in ("mem", "syn")
                )
        elif self.taping and len(self.seen[name].spikes) == 1 and not self.problem:
            self._note_clearing(self.seen[name], state_passed(module, "mem", args, kwargs))
        self.seen[name].arriving = [current]

    def _note_clearing(self, seen: NeuronCalls, state: Tensor) -> None:
        """Neurons that are cleared before each call, as in snnTorch's sixth tutorial, keep nothing."""
        if seen.rule and not state.any() and (seen.membranes.values.any() or not self.tape.holds_signal(state)):
            nothing = np.zeros_like(seen.rule.beta)
            seen.rule = replace(seen.rule, beta=nothing, alpha=nothing, reset="none")

    def _batched(self, tensor: Tensor) -> Tensor:
        return tensor if self.batch != 1 or has_batch_axis(tensor.shape, 1) else tensor[None]

    def _before_recurrent(self, *_: Any) -> None:
        self.tape.paused = False

    def _after_recurrent(self, name: str, module: nn.Module, args: Any, output: Tensor) -> None:
        if name in self.seen and self.seen[name].arriving:
            self.tape.paused = True
            self.seen[name].arriving[1:] = [output]

    def _after(self, name: str, module: nn.Module, args: Any, output: Any) -> None:
        seen = self.seen[name]
        if not self.problem:
            try:
                self._keep(name, seen, output[0] if isinstance(output, tuple | list) else output)
            except SnnTsaError as error:
                self.problem = error
        seen.arriving = []
        self.tape.paused = False
        if self._stops and (self.problem or self._wired):
            raise Stopped

    @property
    def _wired(self) -> bool:
        return all(name in self.seen and len(self.seen[name].spikes) >= self.wiring_steps for name in self._neurons)

    def _keep(self, name: str, seen: NeuronCalls, spikes: Any) -> None:
        module: Any = seen.module
        step = len(seen.spikes)
        parts = [*seen.arriving, spikes, module.mem]
        if not all(isinstance(part, Tensor) and part.shape == spikes.shape for part in parts):
            raise UntraceableError(f"Layer {label(name, module)} does not take a current and return spikes.")
        *arriving, spikes, mem = parts = [self._batched(part) for part in parts]
        if step and spikes.shape != (shape := seen.spikes.shape):
            if spikes.shape[1:] == shape[1:]:
                raise InputError(
                    f"The batch of layer {name!r} changed from {shape[0]} to {len(spikes)} at step {step}, "
                    "which resets its state. Record one batch at a time."
                )
            raise UntraceableError(
                f"Layer {label(name, module)} is called with the shapes {shape} and {tuple(spikes.shape)}, so one "
                "neuron module serves two layers."
            )
        *currents, sent, membrane = (array(part) for part in parts)
        seen.currents.append(sum(currents[1:], currents[0]))
        seen.spikes.append(sent)
        seen.membranes.append(membrane)
        if self.taping:
            if step == 0:  # An optimizer may change the parameters before the run is described.
                seen.rule = rule_of(name, module, sent.shape[1:], placement(self.model)[1])
            if step < self.wiring_steps:
                seen.readings.append(self.tape.reading(arriving))
            self.tape.source(name, "spikes", step, spikes)
            self.tape.source(name, "membranes", step, mem)
            if "syn" in STATE_ARGUMENTS[str(kind_of(module))]:
                self.tape.source(name, "synaptic current", step, self._batched(module.syn))


def _start(module: nn.Module, part: str, current: Tensor, args: Any, kwargs: Any) -> Tensor:
    state = state_passed(module, part, args, kwargs)
    kept = isinstance(state, Tensor) and state.shape == current.shape  # snnTorch drops a state of another shape.
    return state if kept else torch.zeros(current.shape)
