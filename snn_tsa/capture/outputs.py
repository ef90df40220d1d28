"""What the model returns: which layer is its output, whether a head follows, and which readout it uses."""

from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
from scipy.special import expit, log_softmax, softmax

from snn_tsa.capture.hooks import Returned, Watch
from snn_tsa.capture.readout_names import FUNCTION, READOUTS, Readout, default_readout, read, reads_spikes
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.capture.results import Ending, spelled_out
from snn_tsa.capture.tracing.rules import WEIGHTED
from snn_tsa.capture.tracing.symbols import Labelled, Signal
from snn_tsa.capture.tracing.tape import Call, Source
from snn_tsa.capture.wiring import Wiring
from snn_tsa.engine.tensors import array
from snn_tsa.values.network import Network
from snn_tsa.values.recording import Recording, signal_of

SQUASHES = {"softmax": partial(softmax, axis=-1), "log_softmax": partial(log_softmax, axis=-1), "sigmoid": expit}


def by_value(watch: Watch, wiring: Wiring, stepwise: bool) -> Ending | None:
    """The ending, if each result plainly is some layer's activity or one readout of it. This needs no tape."""
    assert watch.returned is not None
    endings = []
    for result in range(len(watch.returned.results)):
        matches = _matches(watch, wiring, result, stepwise)
        if not matches or (len(matches) > 1 and any(match.readout for match in matches)):
            return None
        endings.append(matches[0])
    return _choose(wiring, endings) if endings else None


def by_tape(watch: Watch, wiring: Wiring, stepwise: bool, readout: Readout) -> Ending:
    """The ending that the operations between the neurons and the results spell out."""
    returned = watch.returned
    assert returned is not None and returned.reading is not None
    parts = iter(wiring.read([returned.reading])[returned.reading])
    endings = []
    for result, tensors in enumerate(returned.results):
        steps = [next(parts) for _ in tensors]
        cells = Labelled(*map(np.stack, zip(*steps, strict=True))) if len(steps) > 1 else steps[0]
        if ending := spelled_out(wiring, cells, returned.steps, stepwise):
            matches = _matches(watch, wiring, result, stepwise) if ending.obstacle else []
            endings.append(replace(matches[0] if matches else ending, result=result))
    if not endings:
        later = takewhile(lambda entry: not isinstance(entry, Source), reversed(watch.tape.log.entries))
        if any(isinstance(entry, Call) and entry.name in WEIGHTED for entry in later):
            return Ending(wiring.order()[-1], weights=1, obstacle="weights follow, but no tensor is returned")
        return Ending(wiring.order()[-1])
    best = _choose(wiring, endings)
    if not best.head:
        return best
    if not best.weights and readout not in ("auto", "count", "mean", best.readout):
        return Ending(best.layer)  # Mere pooling of spikes has no membranes or spike times of its own to read.
    return replace(best, layer=_head_name(wiring, best.head))


def network_with(wiring: Wiring, ending: Ending, readout: Readout) -> Network:
    """The whole Network. Behind weights lies another decision than a layer's own, so no readout stands in for it."""
    if ending.obstacle and (readout == "auto" or ending.weights):
        advice = "" if ending.weights else f" If the decision is a readout of layer {ending.layer!r}, pass readout=."
        raise UntraceableError(
            f"The model's output after layer {ending.layer!r} cannot be described: {ending.obstacle}.{advice}"
        )
    network = wiring.network(ending.layer, ending.head)
    if readout == "auto":
        readout = ending.readout or default_readout(network.layers[ending.layer])
    return replace(network, readout=readout if isinstance(readout, str) else FUNCTION, score_offset=ending.offset)


def verify(ending: Ending, returned: Returned, recording: Recording, stepwise: bool) -> None:
    """The recording must give what the model returned."""
    if ending.result is None or ending.obstacle:
        return
    signal = signal_of(recording, ending.layer, ending.signal)[: returned.steps]
    if ending.result >= len(returned.results) or not _gives(ending, signal, returned, stepwise):
        raise UntraceableError(
            f"What the model returns is not what its traced operations after layer {ending.layer!r} give. "
            "They may differ from step to step, or from batch to batch."
        )


def _matches(watch: Watch, wiring: Wiring, result: int, stepwise: bool) -> list[Ending]:
    """The layers' signals and readouts that equal a result, the last layer first."""
    returned, found = watch.returned, []
    assert returned is not None
    for name in reversed(wiring.order()):
        signals = {"spikes": watch.seen[name].spikes, "membranes": watch.seen[name].membranes}
        candidates = [Ending(name, result, signal) for signal in signals]
        for readout in () if stepwise else READOUTS:
            signal = "spikes" if reads_spikes(readout, wiring.layers[name]) else "membranes"
            candidates.append(Ending(name, result, signal, readout))
        found += [c for c in candidates if _gives(c, signals[c.signal].values[: returned.steps], returned, stepwise)]
    return found


def _gives(ending: Ending, signal: np.ndarray, returned: Returned, stepwise: bool) -> bool:
    assert ending.result is not None
    tensors, (steps, batch) = returned.results[ending.result], signal.shape[:2]
    expected = signal.reshape(steps, batch, -1)
    single = bool(ending.readout) or stepwise
    if len(tensors) * tensors[0].numel() != (expected[0] if single else expected).size:
        return False
    if single:
        expected = read(ending.readout or "membrane", expected, np.full(batch, steps - 1))
    if ending.scale != 1 or ending.offset is not None:
        expected = expected * ending.scale + (0 if ending.offset is None else ending.offset)
    if ending.squash:
        expected = SQUASHES[ending.squash](expected)
    actual = np.stack([array(tensor) for tensor in tensors]) if len(tensors) > 1 else array(tensors[0])
    layouts = [actual] if single else [np.moveaxis(actual, a, 0) for a, n in enumerate(actual.shape) if n == steps]
    return any(_close(layout.reshape(expected.shape), expected) for layout in layouts)


def _close(actual: np.ndarray, expected: np.ndarray) -> bool:
    if np.array_equal(actual, expected):
        return True
    tolerance = 1e-4 * max(expected.max(), -expected.min())
    return all(np.abs(actual[rows] - expected[rows]).max() <= tolerance for rows in (-1, slice(None)))


def _choose(wiring: Wiring, endings: list[Ending]) -> Ending:
    """The result that lies behind the most layers and weights. Among those, scores come first, and then the order."""
    order = wiring.order()

    def rank(ending: Ending) -> tuple[int, int, bool, bool, bool]:
        first_of_layer = ending is next((e for e in endings if e.layer == ending.layer and not e.aside), None)
        scores = bool(ending.readout) and (ending.readout != "membrane" or first_of_layer)  # Not a state handed back.
        described = bool(ending.weights) and not ending.obstacle
        return order.index(ending.layer), ending.weights, not ending.aside, described, scores

    return max(endings, key=rank)


def _head_name(wiring: Wiring, head: Signal) -> str:
    homes = [wiring.symbols.homes[step] for step in head.terms[0].operations if hasattr(step, "weight")]
    name = homes[-1] if homes and homes[-1] else "head"
    return name if name not in wiring.layers else f"{name}.head"
