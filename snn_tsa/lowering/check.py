"""The check of a Network: fed the spikes of a model's run, it must give that run's membranes and spikes at every step.

The user's samples are often silent just where it matters. So a run can have a *probe*, one more sample, in which the
input and every layer's spikes are dense and random. Between spikes a lowered model is linear, and two different
linear maps do not agree on random values.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import ARGUMENTS_HINT
from snn_tsa.capture.model import Modules, label
from snn_tsa.engine import plain
from snn_tsa.engine.cells import Cells, cells_of, flat
from snn_tsa.engine.forward import Signals
from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.replay import currents_from, expected
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError
from snn_tsa.lowering.neurons import state_passed
from snn_tsa.lowering.refusal import MisfitError, UntraceableError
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
    """Hooks that keep what one neuron module gives at each step, and the state and current that it starts with.

    With `probed`, the last sample passes on random spikes, which are kept as `sent`, in place of its own.
    """

    def __init__(self, probed: bool) -> None:
        self.spikes: list[Tensor] = []
        self.membranes: list[Tensor] = []
        self.start: list[Tensor] = []
        self.probed, self.sent = probed, torch.zeros(0)

    def before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.start and args and isinstance(current := args[0], Tensor):
            for part in ("mem", "syn"):
                state = state_passed(module, part, args, kwargs)
                kept = isinstance(state, Tensor) and state.shape == current.shape  # snnTorch drops any other.
                self.start.append(state.detach().clone() if kept else torch.zeros_like(current))
            self.start.append(current.detach().clone())

    def after_recurrent(self, module: nn.Module, args: Any, output: Tensor) -> None:
        if len(self.start) == 3 and not self.spikes:
            self.start.append(output.detach().clone())

    def after(self, module: Any, args: Any, output: Any) -> None:
        spikes = output[0] if isinstance(output, tuple | list) else output
        self.spikes.append(spikes.detach().clone())
        self.membranes.append(module.mem.detach().clone())
        if self.probed:
            if not len(self.sent):
                random = np.random.default_rng(spikes[0].numel())
                self.sent = torch.from_numpy(random.integers(0, 2, (PROBE_STEPS, *spikes.shape[1:]), bool)).to(spikes)
            spikes[-1] = self.sent[(len(self.spikes) - 1) % PROBE_STEPS]


@contextmanager
def watching(neurons: Mapping[str, nn.Module], probed: bool = False) -> Iterator[dict[str, Watch]]:
    watches = {name: Watch(probed) for name in neurons}
    with ExitStack() as hooks:
        for name, module in neurons.items():
            hooks.enter_context(module.register_forward_pre_hook(watches[name].before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(watches[name].after, prepend=True))
            if isinstance(inner := getattr(module, "recurrent", None), nn.Module):
                hooks.enter_context(inner.register_forward_hook(watches[name].after_recurrent))
        yield watches


def checked(
    network: Network, watches: Mapping[str, Watch], inputs: Tensor, modules: Modules, probe: bool = False
) -> Recording:
    """The Recording of a run on `inputs`, or of its `probe`, once it is shown to be what `network` does."""
    (steps, batch), dtype = inputs.shape[:2], inputs.dtype
    watches = {name: watches[name] for name, layer in network.layers.items() if layer.neuron}

    def stacked(name: str, rows: list[Tensor], count: int = steps) -> Tensor:
        shape, probed = network.layers[name].shape, watches[name].probed
        if len({row.shape for row in rows}) > 1:
            sizes = list(dict.fromkeys(len(row) for row in rows))
            raise MisfitError(
                f"The batch of layer {name!r} changed from {sizes[0]} to {sizes[-1]}, which resets its state."
            )
        if probed:
            rows = [row[-1:] if probe else row[:-1] for row in rows]
        if len(rows) != count or rows[0].numel() != batch * network.layers[name].size:
            raise UntraceableError(f"Layer {label(name, modules)} is not called once a step on a batch of {batch}.")
        return torch.stack(rows).view(count, batch, *shape).to(dtype)

    fired = {name: stacked(name, watch.spikes) for name, watch in watches.items()}
    sent = {
        name: watch.sent[torch.arange(steps) % PROBE_STEPS, None].to(dtype) for name, watch in watches.items() if probe
    }
    signals = Signals(inputs, sent or fired, {name: stacked(name, watch.membranes) for name, watch in watches.items()})
    for name in (name for name in network.layers if name not in watches):
        signals.membranes[name] = currents_from(network, name, signals, None).contiguous()
    states = {}
    for name, watch in watches.items():
        start = stacked(name, watch.start, max(3, len(watch.start)))
        state = _check_layer(network, name, signals, fired[name], start, label(name, modules))
        states |= {} if state.at_rest else {name: state}
    spikes, membranes = (
        {name: array(part[name]) for name in network.layers if name in part}
        for part in (signals.spikes, signals.membranes)
    )
    return Recording(network, array(inputs), spikes, membranes, states)


def _check_layer(network: Network, name: str, signals: Signals, fired: Tensor, start: Tensor, where: str) -> State:
    """`start` has the membrane and the synaptic current before step 0, and then the parts of that step's current."""
    tolerance = TOLERANCE if fired.is_cpu else GPU_TOLERANCE
    drive, first = torch.zeros_like(start[0]), start[2:].sum(0)
    if any(connection.delay for connection in incoming(network, name)):
        # What was sent before step 0 shows only in the current of step 0.
        difference = first - currents_from(network, name, signals.during(slice(1)), None)[0]
        drive = difference if difference.abs().max() > tolerance * first.abs().max() else drive
    state = State(*map(array, (start[0], start[1], drive)))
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
    return state


def _departures(cells: Cells, history: tuple[Tensor, ...]) -> Tensor:
    _, spikes, membranes = history
    u, r = expected(cells, *history)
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
        f"At step {step}, layer {where} did not follow the rule of its snnTorch class with the wiring of the last step. "
        "Its input may be computed differently from step to step (BNTT, a switch, a convolution over time), a subclass "
        "may have changed the rule, or its state was changed between two steps."
    )
