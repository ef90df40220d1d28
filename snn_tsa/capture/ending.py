"""What the model returns: which layer is its output, whether a head follows, and which readout it uses."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.capture.tracing.frames import natural_shape, one_signal
from snn_tsa.capture.tracing.interpreter import is_learned, sources_of
from snn_tsa.capture.tracing.symbols import Indescribable, Labelled, Opaque, Signal
from snn_tsa.capture.watch import Returned, Watch
from snn_tsa.capture.wiring import Wiring
from snn_tsa.network import Network
from snn_tsa.network.connections import Reshape, Scale
from snn_tsa.network.readouts import READOUTS, default_readout, read, reads_spikes
from snn_tsa.recording import Recording, signal_of
from snn_tsa.simulation.tensors import array


@dataclass(frozen=True)
class Ending:
    """The model's result number `result` is `squash(scale * readout(signal of layer) + offset)`.

    Without a `readout` it is that signal at each step. With a `head`, `layer` is a new layer that computes it.
    With an `obstacle`, the result comes from `layer` in a way that cannot be described.
    """

    layer: str
    result: int | None = None
    signal: str = "spikes"
    readout: str | None = None
    head: Signal | None = None
    scale: float = 1.0
    offset: np.ndarray | None = None
    squash: str | None = None
    obstacle: str | None = None


def by_value(watch: Watch, wiring: Wiring, stepwise: bool) -> Ending | None:
    """The ending, if each result plainly is some layer's activity or one readout of it. This needs no tape."""
    assert watch.returned is not None
    endings = []
    for result in range(len(watch.returned.results)):
        matches = _matches(watch, wiring, result, stepwise)
        if not matches or (len(matches) > 1 and any(match.readout for match in matches)):
            return None
        endings.append(matches[0])
    return _choose(wiring, endings)


def by_tape(watch: Watch, wiring: Wiring, stepwise: bool) -> Ending:
    """The ending that the operations between the neurons and the results spell out."""
    returned = watch.returned
    assert returned is not None and returned.reading is not None
    parts = iter(wiring.read([returned.reading])[returned.reading])
    endings = []
    for result, tensors in enumerate(returned.results):
        steps = [next(parts) for _ in tensors]
        cells = Labelled(*map(np.stack, zip(*steps, strict=True))) if len(steps) > 1 else steps[0]
        if ending := _spelled_out(wiring, cells, returned.steps, stepwise):
            matches = _matches(watch, wiring, result, stepwise) if ending.obstacle else []
            endings.append(replace(matches[0] if matches else ending, result=result))
    return _choose(wiring, endings)


def network_with(wiring: Wiring, ending: Ending, readout: str | None, *, told: bool) -> Network:
    """The whole Network. `told` says that the user chose how to read it, by `readout` or by a function."""
    if ending.obstacle and (not told or ending.head):
        advice = "" if ending.head else f" If the decision is a readout of layer {ending.layer!r}, pass readout=."
        raise UntraceableError(
            f"The model's output after layer {ending.layer!r} cannot be described: {ending.obstacle}.{advice}"
        )
    network = wiring.network(ending.layer, ending.head)
    chosen = readout or (None if ending.obstacle else ending.readout) or default_readout(network.layers[ending.layer])
    return replace(network, readout=chosen, score_offset=ending.offset)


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
    expected = expected * ending.scale + (0 if ending.offset is None else ending.offset)
    if ending.squash:
        expected = getattr(scipy.special, ending.squash)(expected, -1)
    actual = np.stack([array(tensor) for tensor in tensors]) if len(tensors) > 1 else array(tensors[0])
    layouts = [actual] if single else [np.moveaxis(actual, a, 0) for a, n in enumerate(actual.shape) if n == steps]
    tolerance = 1e-4 * np.abs(expected).max()
    return any(np.abs(layout.reshape(expected.shape) - expected).max() <= tolerance for layout in layouts)


def _choose(wiring: Wiring, endings: list[Ending]) -> Ending:
    """The result that lies deepest in the network. At one layer: a head, then scores, then the first result."""
    order = wiring.order()

    def rank(ending: Ending) -> tuple[int, bool, bool]:
        first_of_layer = ending is next(other for other in endings if other.layer == ending.layer)
        handed_back_state = ending.readout == "membrane" and not first_of_layer
        return order.index(ending.layer), bool(ending.head), bool(ending.readout) and not handed_back_state

    best = max(endings, key=rank, default=Ending(order[-1]))
    return replace(best, layer=_head_name(wiring, best.head)) if best.head and not best.obstacle else best


def _head_name(wiring: Wiring, head: Signal) -> str:
    homes = [wiring.symbols.homes[step] for step in head.terms[0].operations if hasattr(step, "weight")]
    name = homes[-1] if homes and homes[-1] else "head"
    return name if name not in wiring.layers else f"{name}.head"


def _spelled_out(wiring: Wiring, cells: Labelled, steps: int, stepwise: bool) -> Ending | None:
    """One result's ending, under the name of the last layer that it comes from. None if it is no output."""
    nodes = wiring.symbols.nodes(cells.labels)
    sources = frozenset().union(*map(sources_of, nodes))
    sources |= {t.source for signal, name in wiring.symbols.junctions.items() if name in sources for t in signal.terms}
    layer = next((name for name in reversed(wiring.order()) if name in sources), None)
    if layer is None:
        return None
    obstacle = next((node.reason for node in nodes if isinstance(node, Opaque)), None)
    if obstacle is None:
        try:
            return _described(wiring, layer, cells, steps, stepwise)
        except Indescribable as error:
            obstacle = f"it {error}"
    if cells.labels.ndim < 2:  # A loss, a rate or a predicted label.
        return None
    # Behind weights lies another decision than the layer's own, and no readout could stand in for it.
    head = Signal((), ()) if any(map(is_learned, nodes)) else None
    is_scores = cells.labels.ndim == 2 and not stepwise
    return Ending(layer, readout="scores" if is_scores else None, head=head, obstacle=obstacle)


def _described(wiring: Wiring, layer: str, cells: Labelled, steps: int, stepwise: bool) -> Ending | None:
    symbols = wiring.symbols
    labels, values = cells.labels.ravel(), cells.values.ravel()
    frames = symbols.frame(symbols.step(labels), symbols.sample(labels))
    count = len(np.unique(frames))
    if count not in (symbols.batch, symbols.batch * steps) or labels.size % count or not labels.all():
        raise Indescribable("covers only some steps or samples")
    order = np.argsort(frames, kind="stable").reshape(count, -1)[-symbols.batch :]
    last = Labelled(labels[order], values[order])
    signal, step = one_signal(symbols, last, natural_shape(symbols, last.labels[0]))
    if any(_feeds_a_layer(wiring, term.source, term.operations) for term in signal.terms):
        return None

    term = signal.terms[0]
    spans = {(t.span, t.pool) for t in signal.terms}
    pooled = term.span > 1
    if len(spans) > 1 or (step != steps - 1).any() or (pooled and (term.span != steps or count > symbols.batch)):
        raise Indescribable("pools over only some of the steps")
    readout = None if (stepwise or count > symbols.batch) and not pooled else "membrane"
    if pooled:
        readout = {"sum": "count", "mean": "mean", "max": "max"}[term.pool]
    offset = None if signal.offset is None else signal.offset.offset.ravel()
    ending = Ending(layer, None, term.signal, readout, squash=signal.squash)

    scale = _mere_scale(signal)
    if scale and term.source == layer and (term.signal == "membranes" or readout in (None, "count", "mean")):
        if term.signal == "spikes" and readout == "mean":
            return replace(ending, readout="count", scale=scale / steps)
        if term.signal == "membranes" and readout == "count":
            return replace(ending, readout="mean", scale=scale * steps)
        return replace(ending, scale=scale)
    head = Signal(signal.shape, tuple(replace(t, span=1, pool="sum") for t in signal.terms))
    return replace(ending, signal="membranes", head=head, offset=offset)


def _mere_scale(signal: Signal) -> float | None:
    """The positive factor, if that is all that was done to one layer's signal."""
    (term, *others), scale = signal.terms, 1.0
    for step in term.operations:
        if isinstance(step, Scale) and step.factor.ndim == 0:
            scale *= float(step.factor)
        elif not isinstance(step, Reshape):
            return None
    return scale if scale > 0 and not (others or term.delay or signal.offset) else None


def _feeds_a_layer(wiring: Wiring, source: str, operations: tuple[object, ...]) -> bool:
    """Whether a result is a current that is on its way to a layer, handed back as part of the state."""
    chain = [step for step in operations if not isinstance(step, Reshape)]
    return any(hasattr(step, "weight") for step in chain) and any(
        connection.source == source
        and [step for step in connection.operations if not isinstance(step, Reshape)][: len(chain)] == chain
        for connection in wiring.connections
    )
