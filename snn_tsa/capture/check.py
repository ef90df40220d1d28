"""The replay check: fed the recorded spikes, a traced Network must give the recorded currents and membranes."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.driver import STATE_HINT
from snn_tsa.capture.monitor import Monitor, NeuronCalls
from snn_tsa.capture.refusal import MisfitError, StepsDifferError, UntraceableError, label
from snn_tsa.engine import plain
from snn_tsa.engine.cells import Cells, cells_of, flat
from snn_tsa.engine.forward import Signals
from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.replay import currents_from, expected
from snn_tsa.engine.tensors import Device, array, tensor
from snn_tsa.errors import InputError
from snn_tsa.values.network import Network, State
from snn_tsa.values.network import neurons as rule
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.recording import Recording

TOLERANCE = 2e-5
"""The error allowed, as a share of a layer's largest value. It covers float32 sums taken in another order."""
GPU_TOLERANCE = 2e-3
"""A GPU may round the factors of a convolution to 10 bits."""
PIECE = 1 << 21
"""The cells that are checked at once, so that their traced currents need no fresh memory."""


def checked_recording(network: Network, monitor: Monitor, inputs: np.ndarray, device: Device) -> Recording:
    """What the hooks saw, once it is shown to be what `network` does. It starts from the state that they saw."""
    seen = {name: monitor.seen[name] for name, layer in network.layers.items() if layer.neuron}
    signals = Signals(
        tensor(inputs, network.dtype, device),
        {name: tensor(calls.spikes.values, network.dtype, device) for name, calls in seen.items()},
        {name: tensor(calls.membranes.values, network.dtype, device) for name, calls in seen.items()},
    )
    for name in (name for name in network.layers if name not in seen):
        signals.membranes[name] = currents_from(network, name, signals, None).contiguous()
    states = {name: _check_layer(network, name, calls, signals) for name, calls in seen.items()}
    return Recording(
        network,
        array(signals.inputs),
        {name: calls.spikes.values for name, calls in seen.items()},
        {name: array(signals.membranes[name]) for name in network.layers},
        {name: state for name, state in states.items() if not state.at_rest},
    )


def _check_layer(network: Network, name: str, seen: NeuronCalls, signals: Signals) -> State:
    device = signals.inputs.device
    tolerance = TOLERANCE if device.type == "cpu" else GPU_TOLERANCE
    recorded = tensor(seen.currents.values, network.dtype, device)
    drive = torch.zeros_like(recorded[0])
    if delay := max((connection.delay for connection in incoming(network, name)), default=0):
        # What was sent before step 0 shows only in the current of step 0.
        difference = recorded[0] - currents_from(network, name, signals.during(slice(1)), None)[0]
        if difference.abs().max() > tolerance * recorded[0].abs().max():
            drive = difference
    state = State(*(part.astype(network.dtype) for part in (*seen.start, array(drive))))

    def traced(start: int, stop: int | None) -> Tensor:
        lead = min(start, max(delay, 1))
        during = signals.during(slice(start - lead, stop))
        return flat(currents_from(network, name, during, None if start > lead else state)[lead:])

    cells = cells_of(network, name, recorded.shape[1], state, device)
    history = flat(recorded), flat(signals.spikes[name]), flat(signals.membranes[name])
    top_current, top_membrane, miss, departure = _worst(cells, history, traced)
    where = label(name, seen.module)
    if not (np.isfinite([top_current, top_membrane]).all() and history[2][-1].isfinite().all()):  # A NaN stays.
        raise InputError(f"The state of layer {where} reached NaN or infinity. Check the weights and the input.")
    if not miss <= tolerance * top_current:
        step = _first((history[0] - traced(0, None)).abs(), tolerance * top_current)
        raise StepsDifferError(
            f"At step {step}, layer {where} got another current than the operations of its first steps give. "
            "Its input may change with time (BNTT, a long delay, a convolution over time), depend on "
            "the data by a branch or by way of NumPy, or its sources were reset halfway."
        )
    allowed = tolerance * (top_membrane + top_current * float(cells.named.gain.abs().max()))
    if not departure <= allowed:
        raise _diagnosis(where, cells, history, allowed, tolerance)
    return state


def _worst(
    cells: Cells, history: tuple[Tensor, Tensor, Tensor], traced: Callable[[int, int | None], Tensor]
) -> list[float]:
    """The largest current, membrane, error of the `traced(start, stop)` current, and departure from the rule."""
    currents, _, membranes = history
    if not cells.has_kernel:
        parts = currents, membranes, currents - traced(0, None), _departures(cells, history)
        return [float(part.abs().max()) for part in parts]
    steps, count = currents.shape
    worst, state = np.zeros((4, count), array(currents).dtype), array(cells.start).copy()
    misfit = partial(kernels.misfit, array(cells.parameters), cells.kernel_terms, state, worst)
    stride, checks = max(8, PIECE // count), list[Future[None]]()
    with ThreadPoolExecutor(1) as helper:  # It checks one piece while this thread traces the next.
        for t in range(0, steps, stride):
            piece = tuple(array(part[t : t + stride]) for part in history), array(traced(t, t + stride))
            wait(checks[-1:])
            checks.append(helper.submit(misfit, *piece))
    for check in checks:
        check.result()
    return worst.max(1).tolist()


def _departures(cells: Cells, history: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    _, spikes, membranes = history
    u, r = expected(cells, *history)

    def errors(nudge: float) -> Tensor:
        return rule.departure(plain.nearest(u + nudge, cells.levels), r, spikes, membranes, cells.named, cells.terms)

    if cells.levels is None:
        return errors(0)
    nudge = TOLERANCE * float(cells.levels.abs().max())  # A membrane halfway between two levels may go to either.
    return torch.minimum(errors(-nudge), errors(nudge))


def _diagnosis(
    where: str, cells: Cells, history: tuple[Tensor, Tensor, Tensor], allowed: float, tolerance: float
) -> Exception:
    spikes, size = history[1], cells.named.spike_size
    if ((spikes != 0) & ((spikes - size).abs() > tolerance * size.abs())).any():
        return UntraceableError(f"Layer {where} sends spikes of varying size. Its spike_grad is not a step function.")
    step = _first(_departures(cells, history), allowed)
    afresh = replace(cells, start=torch.zeros_like(cells.start))
    currents, spikes, membranes = (part[step : step + 1] for part in history)
    if step > 0 and _departures(afresh, (currents, spikes, membranes)).max() <= allowed:
        return MisfitError(
            f"The state of layer {where} was reset halfway, at step {step}. Record one run at a time. {STATE_HINT}"
        )
    return UntraceableError(
        f"At step {step}, layer {where} did not follow the rule of its snnTorch class. A subclass may have changed "
        "the rule, or its state was reset or changed between two steps."
    )


def _first(errors: Tensor, allowed: float) -> int:
    return int((~(errors.amax(1) <= allowed)).int().argmax())
