"""The check of a Network: fed the spikes of a model's run, it must give that run's membranes and spikes at every step.

The user's samples are often silent just where it matters. So a run can have a *probe*, one more sample, in which the
input and every layer's spikes are dense and random. Between spikes a lowered model is linear, and two different
linear maps do not agree on random values.
"""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import ARGUMENTS_HINT
from snn_tsa.capture.model import Modules, label
from snn_tsa.capture.reader import Capture
from snn_tsa.engine.cells import Cells, replayed
from snn_tsa.engine.forward import Signals, fill
from snn_tsa.engine.tensors import array, flat, tensor
from snn_tsa.errors import InputError, MisfitError, UntraceableError
from snn_tsa.lowering.snntorch_neurons import state_passed
from snn_tsa.values.network import Network, State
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
    fired, starts, signals = {}, {}, Signals(network, {}, inputs)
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
    fill(signals)
    for name, start in starts.items():
        drive, first = torch.zeros_like(start[0]), start[2:].sum(0)
        if any(connection.delay for connection in incoming(network, name)):
            # What was sent before step 0 shows only in the current of step 0.
            difference = first - signals.before(1).current(name)[0]
            drive = difference if difference.abs().max() > _tolerance(first) * first.abs().max() else drive
        if not (state := State(*map(array, (start[0], start[1], drive)))).at_rest:
            signals.state[name] = state
        _check_steps(signals, name, fired[name], label(name, modules))
    return signals.recording()


def checked_on_tape(
    network: Network, capture: Capture, modules: Modules, sent: Mapping[str, Tensor] | None = None
) -> Recording:
    """The same for a run under the tape. For a probe, each layer has `sent` other spikes than it fired.

    The probe finds the state that the layers start from, and every other run must start from that of `network`.
    """
    inputs, states = tensor(capture.inputs, network.dtype, capture.source.values.device), dict(network.initial_state)
    signals, fired = Signals(network, states, inputs.expand(capture.steps, *inputs.shape[1:]).contiguous()), {}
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
    fill(signals)  # What has no spikes is not on the tape as a layer. The output will show it.
    for name in (name for name in network.layers if name in fired):
        if sent is not None:
            start = _start_of(signals, name, fired[name], capture.layers[name].thresholds)
            states |= {} if start.at_rest else {name: start}
        _check_steps(signals, name, fired[name], label(name, modules))
    return signals.recording()


def _start_of(signals: Signals, name: str, fired: Tensor, thresholds: Tensor) -> State:
    """The least state from which the first sample's first few membranes and thresholds follow."""
    cells, shape = signals.cells(name), (1, *fired.shape[2:])
    steps = len(cells.start)
    currents, spikes, membranes = (
        flat(part[:steps]) for part in (signals.before(steps).current(name), fired, signals.membranes[name])
    )
    first, noise = slice(prod(shape)), TOLERANCE * membranes.abs().max()

    def errors(start: Tensor) -> Tensor:
        """How far the membranes and thresholds lie from those that `start` gives."""
        replay = replayed(cells._replace(start=start), currents.clone(), spikes, membranes)
        moving = [flat(thresholds[:steps]) - replay.states[1:, -1]] if cells.dynamics else []
        return torch.cat([membranes - replay.crossings, *moving])[:, first]

    def divided(error: Tensor, factor: Tensor) -> Tensor:
        return torch.where((error.abs() > noise) & (factor != 0), error / factor, 0)

    at_rest = errors(zeros := torch.zeros_like(cells.start))
    if not cells.dynamics:
        alpha, beta, gain = cells.parameters[:3, first]
        at_rest *= not (cells.terms.subtract_now or cells.terms.clear_now)
        current = divided(at_rest[1], alpha)
        rest = at_rest[0] - current
        parts = divided(rest, beta), divided(current, alpha), divided(rest * (beta == 0), gain)
        return State(*(array(part).reshape(shape) for part in parts))
    start = zeros[:, first]
    if at_rest.abs().max() > noise:
        units = torch.eye(steps).to(zeros)[:-1]
        units[0, -1] = 1  # A neuron that starts at its threshold has not fired.
        responses = torch.stack([at_rest - errors(zeros + unit[:, None]) for unit in units]).double()
        start = (torch.linalg.pinv(responses.permute(2, 1, 0), rtol=1e-4) @ at_rest.double().T[:, :, None])[:, :, 0].T
        start = (start * (start.abs() > noise)).to(zeros)
        start = torch.cat([start, start[:1].clamp_min(0)])
    z = array(start)
    return State(z[0].reshape(shape), z[1:].reshape(1, -1, *shape[1:]), np.zeros(shape, z.dtype))


def _tolerance(like: Tensor) -> float:
    return TOLERANCE if like.is_cpu else GPU_TOLERANCE


def _check_steps(signals: Signals, name: str, fired: Tensor, where: str) -> None:
    cells, recorded = signals.cells(name), (flat(fired), flat(signals.membranes[name]))
    current, membrane, departure = array(replayed(cells, flat(signals.current(name)), *recorded).worst).max(1)
    if not np.isfinite([current, membrane]).all():
        raise InputError(f"The state of layer {where} reached NaN or infinity. Check the weights and the input.")
    if not departure <= (allowed := _tolerance(fired) * (membrane + current * float(cells.parameters[2].abs().max()))):
        raise _diagnosis(where, cells, (flat(signals.current(name)), *recorded), allowed)


def _diagnosis(where: str, cells: Cells, history: tuple[Tensor, ...], allowed: float) -> Exception:
    def departs(cells: Cells, steps: slice) -> bool:
        return not replayed(cells, *(part[steps].clone() for part in history)).worst[2].max() <= allowed

    step = bisect(range(len(history[0])), False, key=lambda step: departs(cells, slice(step + 1)))
    afresh = cells._replace(start=torch.zeros_like(cells.start))
    if step > 0 and not departs(afresh, slice(step, step + 1)):
        return MisfitError(
            f"The state of layer {where} was reset halfway, at step {step}. Record one run at a time. {ARGUMENTS_HINT}"
        )
    return UntraceableError(
        f"At step {step}, layer {where} did not follow its rule with the wiring of the last "
        "step. Its input may be computed differently from step to step (BNTT, a switch, a convolution over time), a "
        "subclass may have changed the rule, or its state was changed between two steps or "
        "starts at random."
    )
