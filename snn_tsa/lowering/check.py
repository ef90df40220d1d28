"""The check of a Network: fed the spikes of a model's run, it must give that run's membranes and spikes at every step.

The user's samples are often silent just where it matters. So a run can have a *probe*, one more sample, in which the
input and every layer's spikes are dense and random. Between spikes a lowered model is linear, and two different
linear maps do not agree on random values.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import ARGUMENTS_HINT
from snn_tsa.capture.model import Modules, label
from snn_tsa.capture.reader import Capture
from snn_tsa.engine import dynamics, plain
from snn_tsa.engine.cells import Cells, cells_of, flat
from snn_tsa.engine.forward import Signals, fill
from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.replay import currents_from, expected
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.errors import InputError, MisfitError, UntraceableError
from snn_tsa.lowering.snntorch_neurons import state_passed
from snn_tsa.values.network import Network, State
from snn_tsa.values.network import neurons as rule
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.recording import Recording

TOLERANCE = 2e-5
"""The error allowed, as a share of a layer's largest value. It covers float32 sums taken in another order."""
GPU_TOLERANCE = 2e-3
"""A GPU may round the factors of a convolution to 10 bits."""
PROBE_STEPS = 61
"""The random spikes of a probe repeat after so many steps, which is more than the longest delay."""


class Watch:
    """What one neuron module gives at each step for the `rows` of a batch, and what it starts with.

    Attributes:
        start: The membrane and the synaptic current before step 0, and then the parts of that step's current.
        kept: The spikes and the membranes, as [2, time, batch, ...], with room for more than the `steps` so far.
    """

    def __init__(self, rows: slice = slice(None), room: int = 1) -> None:
        self.rows, self.room, self.steps = rows, room, 0
        self.start: list[np.ndarray] = []
        self.kept: np.ndarray = np.empty(0)
        self.misfit = False

    def keep(self, spikes: np.ndarray, membranes: np.ndarray) -> None:
        spikes, membranes = spikes[self.rows], membranes[self.rows]
        if not self.steps:
            self.kept = np.empty((2, self.room, *spikes.shape), np.result_type(membranes, np.float32))
        elif self.steps == self.kept.shape[1]:
            self.kept = np.concatenate([self.kept, self.kept], 1)
        self.misfit |= not spikes.shape == membranes.shape == self.kept.shape[2:]
        if not self.misfit:
            self.kept[0, self.steps], self.kept[1, self.steps] = spikes, membranes
        self.steps += 1


@contextmanager
def watching(
    neurons: Mapping[str, nn.Module], watches: Sequence[Mapping[str, Watch]], probed: bool = False
) -> Iterator[None]:
    """Fill each of the `watches`.

    If the run is `probed`, its last sample passes on `probe_spikes` in place of its own.
    """

    def before(own: list[Watch], module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not own[0].steps and args and isinstance(current := args[0], Tensor):
            states = (state_passed(module, part, args, kwargs) for part in ("mem", "syn"))
            # snnTorch drops a state of another shape.
            for part in (*(s if getattr(s, "shape", None) == current.shape else 0 * current for s in states), current):
                begin(own, part)

    def begin(own: list[Watch], part: Tensor) -> None:
        for watch in own if not own[0].steps else ():
            watch.start += [array(part)[watch.rows].copy()] * (len(watch.start) < 4)

    def after(own: list[Watch], sent: Any, module: Any, args: Any, output: Any) -> None:
        spikes = output[0] if isinstance(output, tuple | list) else output
        values = array(spikes), array(module.mem)
        for watch in own:
            watch.keep(*values)
        if probed:
            spikes[own[-1].rows] = sent(values[0][own[-1].rows].shape, spikes.device)[(own[0].steps - 1) % PROBE_STEPS]

    with ExitStack() as hooks:
        for name, module in neurons.items():
            own = [each[name] for each in watches]
            sent = cache(lambda shape, device, name=name: torch.unbind(probe_spikes(name, shape).to(device)))
            hooks.enter_context(module.register_forward_pre_hook(partial(before, own), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(after, own, sent), prepend=True))
            if isinstance(inner := getattr(module, "recurrent", None), nn.Module):
                hooks.enter_context(inner.register_forward_hook(lambda _, __, output, own=own: begin(own, output)))
        yield


def probe_spikes(name: str, shape: tuple[int, ...], steps: int = PROBE_STEPS) -> Tensor:
    """Random spikes [steps, *shape] for the input or the layer of this `name`, in half of the cells."""
    spikes = np.random.default_rng(list(name.encode())).integers(0, 2, (min(steps, PROBE_STEPS), *shape), bool)
    return torch.from_numpy(spikes[np.arange(steps) % PROBE_STEPS]).float()


def checked(
    network: Network, watches: Mapping[str, Watch], inputs: Tensor, modules: Modules, probe: bool = False
) -> Recording:
    """The Recording of a run on `inputs`, or of its `probe`, once it is shown to be what `network` does."""
    steps, batch = inputs.shape[:2]
    fired, starts, signals = {}, {}, Signals(inputs, {}, {})
    for name, layer in network.layers.items():
        if layer.neuron and name not in watches:
            raise UntraceableError(f"Layer {name!r} is no neuron of snnTorch, so hooks cannot watch it.")
        if layer.neuron:
            watch, shape = watches[name], (batch, *layer.shape)
            if watch.misfit or watch.steps != steps or watch.kept[0, 0].size != prod(shape):
                raise UntraceableError(f"Layer {label(name, modules)} is not called once a step on a batch of {batch}.")
            fired[name], signals.membranes[name], starts[name] = (
                tensor(part, network.dtype, inputs.device).view(-1, *shape)
                for part in (*watch.kept[:, :steps], np.array(watch.start))
            )
            signals.spikes[name] = probe_spikes(name, shape, steps).to(inputs) if probe else fired[name]
    for name in (name for name in network.layers if name not in fired):
        signals.membranes[name] = currents_from(network, name, signals, None).contiguous()
    states = {
        name: _check_layer(network, name, signals, fired[name], starts[name], label(name, modules)) for name in fired
    }
    return Recording(
        network,
        array(inputs),
        {name: array(spikes) for name, spikes in signals.spikes.items()},
        {name: array(signals.membranes[name]) for name in network.layers},
        {name: state for name, state in states.items() if not state.at_rest},
    )


def checked_on_tape(
    network: Network, capture: Capture, modules: Modules, sent: Mapping[str, Tensor] | None = None
) -> Recording:
    """The same for a run under the tape. For a probe, each layer has `sent` other spikes than it fired.

    The probe finds the state that the layers start from, and every other run must start from that of `network`.
    """
    inputs, states = tensor(capture.inputs, network.dtype, capture.source.values.device), dict(network.initial_state)
    signals, fired = Signals(inputs.expand(capture.steps, *inputs.shape[1:]).contiguous(), {}, {}), {}
    for name in network.layers.keys() & capture.layers.keys():
        layer = capture.layers[name]
        fired[name], signals.membranes[name] = (
            s.values.to(inputs).contiguous() for s in (layer.spikes, layer.membranes)
        )
        signals.spikes[name] = fired[name]
        if sent and name in sent and (neuron := network.layers[name].neuron):
            # At some steps a module may have handed the probe's spikes on as its own, and scaled them.
            handed_on = (
                ((fired[name] != 0) == (sent[name] != 0)).flatten(1).all(1).view(-1, *[1] * (sent[name].ndim - 1))
            )
            signals.spikes[name], crossing = torch.where(handed_on, fired[name], sent[name]), layer.crossings[-1]
            counts = ((layer.fired - crossing.rest) / (crossing.peak - crossing.rest)).clamp(0, neuron.most_spikes)
            own = counts * tensor(neuron.spike_size, network.dtype, inputs.device)
            fired[name] = torch.where(handed_on, own, fired[name])
    fill(network, signals, states)  # What has no spikes is not on the tape as a layer. The output will show it.
    for name in (name for name in network.layers if name in fired):
        if sent is not None:
            start = _start_of(network, name, signals, fired[name], capture.layers[name].thresholds)
            states |= {} if start.at_rest else {name: start}
        _check_steps(network, name, signals, fired[name], states.get(name), label(name, modules))
    spikes, membranes = (
        {name: array(part[name]) for name in network.layers if name in part}
        for part in (signals.spikes, signals.membranes)
    )
    return Recording(network, array(signals.inputs), spikes, membranes, states)


def _start_of(network: Network, name: str, signals: Signals, fired: Tensor, thresholds: Tensor) -> State:
    """The state from which the first sample's first few membranes and thresholds follow."""
    cells, shape = cells_of(network, name, 1, None, fired.device), (1, *fired.shape[2:])
    steps = slice(len(cells.start))
    currents, spikes, membranes, thresholds = (
        flat(part[steps, :1])
        for part in (
            currents_from(network, name, signals.during(steps), None),
            fired,
            signals.membranes[name],
            thresholds,
        )
    )
    p, errors, noise = cells.named, torch.zeros_like(membranes), TOLERANCE * membranes.abs().max()
    if cells.neuron.dynamics is not None:
        z = array(dynamics.start_of(currents, cells, spikes, torch.stack([membranes, thresholds], 1), noise))
        return State(z[0].reshape(shape), z[1:].reshape(1, -1, *shape[1:]), np.zeros(shape, z.dtype))
    if cells.neuron.instant_reset == "none":
        errors = membranes - expected(cells, currents, spikes, membranes).crossings

    def divided(error: Tensor, factor: Tensor) -> Tensor:
        return torch.where((error.abs() > noise) & (factor != 0), error / factor, 0)

    current = divided(errors[1], p.alpha)
    rest = errors[0] - current
    parts = divided(rest, p.beta), divided(current, p.alpha), divided(rest * (p.beta == 0), p.gain)
    return State(*(array(part).reshape(shape) for part in parts))


def _check_layer(network: Network, name: str, signals: Signals, fired: Tensor, start: Tensor, where: str) -> State:
    """The state that a layer began with, from the `start` that its Watch kept."""
    tolerance = TOLERANCE if fired.is_cpu else GPU_TOLERANCE
    drive, first = torch.zeros_like(start[0]), start[2:].sum(0)
    if any(connection.delay for connection in incoming(network, name)):
        # What was sent before step 0 shows only in the current of step 0.
        difference = first - currents_from(network, name, signals.during(slice(1)), None)[0]
        drive = difference if difference.abs().max() > tolerance * first.abs().max() else drive
    state = State(*map(array, (start[0], start[1], drive)))
    _check_steps(network, name, signals, fired, state, where)
    return state


def _check_steps(network: Network, name: str, signals: Signals, fired: Tensor, state: State | None, where: str) -> None:
    tolerance = TOLERANCE if fired.is_cpu else GPU_TOLERANCE
    cells = cells_of(network, name, fired.shape[1], state, fired.device)
    history = flat(currents_from(network, name, signals, state)), flat(fired), flat(signals.membranes[name])
    if cells.has_kernel:
        worst = np.zeros((3, history[0].shape[1]), network.dtype)
        kernels.misfit(
            array(cells.parameters), cells.kernel_terms, array(cells.start).copy(), worst, tuple(map(array, history))
        )
        current, membrane, departure = worst.max(1)
    else:
        current, membrane, departure = (
            float(part.abs().max()) for part in (history[0], history[2], _departures(cells, history))
        )
    if not (np.isfinite([current, membrane]).all() and history[2][-1].isfinite().all()):  # A NaN stays.
        raise InputError(f"The state of layer {where} reached NaN or infinity. Check the weights and the input.")
    if not departure <= (allowed := tolerance * (membrane + current * float(cells.named.gain.abs().max()))):
        raise _diagnosis(where, cells, history, allowed)


def _departures(cells: Cells, history: tuple[Tensor, ...]) -> Tensor:
    _, spikes, membranes = history
    if cells.neuron.dynamics is not None:
        z = dynamics.states(history[0], cells, spikes, membranes)
        wrong = (spikes - (membranes > z[:, -1]) * cells.named.spike_size).abs()
        return (z[:, 0] - membranes).abs() + wrong * (membranes - z[:, -1]).abs()
    u, r = expected(cells, *history)
    if cells.neuron.counts:
        counts = plain.fire(membranes, cells.named.threshold, cells.neuron)
        return (u - membranes).abs() + (spikes - counts * cells.named.spike_size).abs()
    nudge = 0 if cells.levels is None else TOLERANCE * float(cells.levels.abs().max())
    # A membrane halfway between two levels may go to either.
    errors = partial(rule.departure, r=r, sent=spikes, new=membranes, p=cells.named, terms=cells.terms)
    return torch.minimum(*(errors(plain.nearest(u + side, cells.levels)) for side in (-nudge, nudge)))


def _diagnosis(where: str, cells: Cells, history: tuple[Tensor, ...], allowed: float) -> Exception:
    step = int((~(_departures(cells, history).amax(1) <= allowed)).int().argmax())
    afresh = replace(cells, start=torch.zeros_like(cells.start))
    if step > 0 and _departures(afresh, tuple(part[step : step + 1] for part in history)).max() <= allowed:
        return MisfitError(
            f"The state of layer {where} was reset halfway, at step {step}. Record one run at a time. {ARGUMENTS_HINT}"
        )
    return UntraceableError(
        f"At step {step}, layer {where} did not follow its rule with the wiring of the last "
        "step. Its input may be computed differently from step to step (BNTT, a switch, a convolution over time), a "
        "subclass may have changed the rule, or its state was changed between two steps or "
        "starts at random."
    )
