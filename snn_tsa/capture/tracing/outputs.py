"""What a traced model returns: a layer's activity, a readout of it, or a head behind it."""

from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
from scipy.special import expit, log_softmax, softmax

from snn_tsa.capture.monitor import Monitor, Returned
from snn_tsa.capture.options import ReadoutOption
from snn_tsa.capture.outputs import Output, choose, readout_by_default
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.capture.tracing.results import spelled_out
from snn_tsa.capture.tracing.symbols import Labelled, Signal
from snn_tsa.capture.wiring import Wiring
from snn_tsa.engine.tensors import array
from snn_tsa.tape.log import WEIGHTED, Call, Source
from snn_tsa.values.network import Network
from snn_tsa.values.readouts import COUNT, FUNCTION, MEAN, MEMBRANE, READOUTS, fires, rescaled
from snn_tsa.values.recording import Recording, signal_of

SQUASHES = {"softmax": partial(softmax, axis=-1), "log_softmax": partial(log_softmax, axis=-1), "sigmoid": expit}


def by_value(monitor: Monitor, wiring: Wiring, readout: ReadoutOption) -> Output | None:
    """The output, if each result plainly is some layer's activity or one readout of it. This needs no tape."""
    assert monitor.returned is not None
    outputs = []
    for result in range(len(monitor.returned.results)):
        matches = _matches(monitor, wiring, result)
        if not matches or (len(matches) > 1 and any(match.readout for match in matches)):
            return None
        outputs.append(matches[0])
    return _choose(wiring, outputs, readout) if outputs else None


def by_tape(monitor: Monitor, wiring: Wiring, readout: ReadoutOption) -> Output:
    """The output that the operations between the neurons and the results spell out."""
    returned = monitor.returned
    assert returned is not None and returned.reading is not None
    parts = iter(wiring.read([returned.reading])[returned.reading])
    outputs = []
    for result, tensors in enumerate(returned.results):
        steps = [next(parts) for _ in tensors]
        cells = Labelled(*map(np.stack, zip(*steps, strict=True))) if len(steps) > 1 else steps[0]
        if output := spelled_out(wiring, cells, returned.steps, returned.stepwise):
            matches = _matches(monitor, wiring, result) if output.obstacle else []
            outputs.append(replace(matches[0] if matches else output, result=result))
    if not outputs:
        later = takewhile(lambda entry: not isinstance(entry, Source), reversed(monitor.tape.entries))
        if any(isinstance(entry, Call) and entry.name in WEIGHTED for entry in later):
            return Output(wiring.order()[-1], weights=1, obstacle="weights follow, but no tensor is returned")
        return Output(wiring.order()[-1])
    best = _choose(wiring, outputs, readout)
    if not best.head:
        return best
    if not best.weights and readout not in ("auto", COUNT.name, MEAN.name, best.readout):
        return Output(best.layer)  # Mere pooling of spikes has no membranes or spike times of its own to read.
    return replace(best, layer=_head_name(wiring, best.head))


def network_with(wiring: Wiring, output: Output, readout: ReadoutOption) -> Network:
    """The whole Network. Behind weights lies another decision than a layer's own, so no readout stands in for it."""
    if output.obstacle and (readout == "auto" or output.weights):
        advice = "" if output.weights else f" If the decision is a readout of layer {output.layer!r}, pass readout=."
        raise UntraceableError(
            f"The model's output after layer {output.layer!r} cannot be described: {output.obstacle}.{advice}"
        )
    network = wiring.network(output.layer, output.head)
    layer = network.layers[output.layer]
    own = readout_by_default(output, fires(layer), layer.neuron is not None)
    returned = own
    if not output.readout and layer.neuron is not None:
        returned = COUNT.name if output.signal == "spikes" else MEMBRANE.name
    name = own if readout == "auto" else readout if isinstance(readout, str) else FUNCTION
    scaling = rescaled(output.scaling, returned, readout if callable(readout) else name, layer.neuron is not None)
    return replace(network, readout=name, score_offset=output.offset, scaling=scaling)


def verify(output: Output, returned: Returned, recording: Recording) -> None:
    """The recording must give what the model returned."""
    if output.result is None or output.obstacle:
        return
    signal = signal_of(recording, output.layer, output.signal)[: returned.steps]
    if output.result >= len(returned.results) or not _gives(output, signal, returned):
        raise UntraceableError(
            f"What the model returns is not what its traced operations after layer {output.layer!r} give. "
            "They may differ from step to step, or from batch to batch."
        )


def _matches(monitor: Monitor, wiring: Wiring, result: int) -> list[Output]:
    """The layers' signals and readouts that equal a result, the last layer first."""
    returned, found = monitor.returned, []
    assert returned is not None
    for name in reversed(wiring.order()):
        signals = {"spikes": monitor.seen[name].spikes, "membranes": monitor.seen[name].membranes}
        candidates = [Output(name, result, signal) for signal in signals]
        for readout in () if returned.stepwise else READOUTS.values():
            signal = "spikes" if readout.of_spikes else "membranes"
            candidates.append(Output(name, result, signal, readout.name, width=wiring.layers[name].size))
        found += [c for c in candidates if _gives(c, signals[c.signal].values[: returned.steps], returned)]
    return found


def _gives(output: Output, signal: np.ndarray, returned: Returned) -> bool:
    assert output.result is not None
    tensors, (steps, batch) = returned.results[output.result], signal.shape[:2]
    expected = signal.reshape(steps, batch, -1)
    single = bool(output.readout) or returned.stepwise
    if len(tensors) * tensors[0].numel() != (expected[0] if single else expected).size:
        return False
    if single:
        expected = READOUTS[output.readout or MEMBRANE.name].read(expected, np.full(batch, steps - 1))
    scale, squash = output.scaling.factor * steps**output.scaling.power, output.scaling.squash
    if scale != 1 or output.offset is not None:
        expected = expected * scale + (0 if output.offset is None else output.offset)
    if squash:
        expected = SQUASHES[squash](expected)
    actual = np.stack([array(tensor) for tensor in tensors]) if len(tensors) > 1 else array(tensors[0])
    layouts = [actual] if single else [np.moveaxis(actual, a, 0) for a, n in enumerate(actual.shape) if n == steps]
    return any(_close(layout.reshape(expected.shape), expected) for layout in layouts)


def _close(actual: np.ndarray, expected: np.ndarray) -> bool:
    if np.array_equal(actual, expected):
        return True
    tolerance = 1e-4 * max(expected.max(), -expected.min())
    return all(np.abs(actual[rows] - expected[rows]).max() <= tolerance for rows in (-1, slice(None)))


def _choose(wiring: Wiring, outputs: list[Output], readout: ReadoutOption) -> Output:
    firing = {name for name, layer in wiring.layers.items() if fires(layer)}
    return choose(outputs, wiring.order(), firing, readout)


def _head_name(wiring: Wiring, head: Signal) -> str:
    homes = [wiring.symbols.homes[step] for step in head.terms[0].operations if hasattr(step, "weight")]
    name = homes[-1] if homes and homes[-1] else "head"
    return name if name not in wiring.layers else f"{name}.head"
