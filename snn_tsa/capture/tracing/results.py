"""What one of a model's results is, as the tape spells it out."""

from dataclasses import replace

import numpy as np

from snn_tsa.capture.outputs import POOLED, Output
from snn_tsa.capture.tracing.frames import natural_shape, one_signal
from snn_tsa.capture.tracing.interpreter import sources_of, weights_in
from snn_tsa.capture.tracing.symbols import Indescribable, Labelled, Opaque, Signal
from snn_tsa.capture.wiring import Wiring
from snn_tsa.values.network import Scaling
from snn_tsa.values.network.operations import Reshape, Scale
from snn_tsa.values.readouts import COUNT, MAX, MEAN, MEMBRANE


def spelled_out(wiring: Wiring, cells: Labelled, steps: int, stepwise: bool) -> Output | None:
    """One result's output, under the name of the last layer that it comes from. None if it is no output."""
    nodes = wiring.symbols.nodes(cells.labels)
    sources = frozenset().union(*map(sources_of, nodes))
    sources |= {t.source for signal, name in wiring.symbols.junctions.items() if name in sources for t in signal.terms}
    layer = next((name for name in reversed(wiring.order()) if name in sources), None)
    if layer is None:
        return None
    obstacle = next((node.reason for node in nodes if isinstance(node, Opaque)), None)
    if obstacle is None:
        try:
            output = _described(wiring, layer, cells, steps, stepwise)
        except Indescribable as error:
            obstacle = f"it {error}"
    if obstacle is not None:
        output = Output(layer, readout=POOLED if cells.labels.ndim <= 2 and not stepwise else None, obstacle=obstacle)
    if output is None:
        return None
    weights, size = max(map(weights_in, nodes)), wiring.layers[layer].size
    width = cells.labels.size // wiring.symbols.batch // (1 if output.readout or stepwise else steps)
    last_spikes = bool(output.head) and not weights and output.readout == MEMBRANE.name
    aside = not weights and (width == 1 < size or width > size or len(sources) > 1 or last_spikes)
    return replace(output, weights=weights, aside=aside, width=width, last_spikes=last_spikes)


def _described(wiring: Wiring, layer: str, cells: Labelled, steps: int, stepwise: bool) -> Output | None:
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
    sequence = stepwise or count > symbols.batch or (steps == 1 and cells.labels.ndim > 2)
    readout = None if sequence and not pooled else MEMBRANE.name
    if pooled:
        readout = {"sum": COUNT, "mean": MEAN, "max": MAX}[term.pool].name
    offset = None if signal.offset is None else signal.offset.offset.ravel()
    output = Output(layer, None, term.signal, readout, scaling=Scaling(squash=signal.squash))

    scale = _mere_scale(signal)
    if scale and term.source == layer and (term.signal == "membranes" or readout in (None, COUNT.name, MEAN.name)):
        # Spikes are read by their count, and membranes by their mean, whichever of the two the model takes.
        turns = {("spikes", MEAN.name): (COUNT.name, -1), ("membranes", COUNT.name): (MEAN.name, 1)}
        readout, power = turns.get((term.signal, str(readout)), (readout, 0))
        return replace(output, readout=readout, scaling=Scaling(scale, power, signal.squash))
    head = Signal(signal.shape, tuple(replace(t, span=1, pool="sum") for t in signal.terms))
    return replace(output, signal="membranes", head=head, offset=offset)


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
