"""From a taped run to layers and connections."""

from dataclasses import dataclass
from math import prod

import numpy as np

from snn_tsa.capture.hooks import Watch
from snn_tsa.capture.refusal import UntraceableError, label
from snn_tsa.capture.tracing import algebra
from snn_tsa.capture.tracing.frames import one_signal
from snn_tsa.capture.tracing.interpreter import interpret
from snn_tsa.capture.tracing.symbols import (
    STATIC,
    Indescribable,
    Labelled,
    Opaque,
    Signal,
    Symbols,
    Term,
    earlier,
)
from snn_tsa.capture.tracing.tape import Source
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError, warn
from snn_tsa.values.network import INPUT, Connection, Layer, Network
from snn_tsa.values.network.graph import stages, upstream
from snn_tsa.values.network.operations import Bias
from snn_tsa.values.network.shapes import Shape

AXIS_HINT = (
    "Check time_axis: 0 for [time, batch, ...], another axis if the batch comes first, None for a static input. "
    "One sample needs a batch axis too: x[:, None]."
)
MOST_SHARED = 8
"""A neuron module that is called more often in a step is taken to be in a loop, not shared between layers."""
STATE_HINT = "If forward takes its state as an argument, run your own loop inside `with snn_tsa.Recorder(model)`."


@dataclass(frozen=True)
class Feed:
    """How the model got its input: one step a call, or all at once with time on `time_axis`."""

    stepwise: bool
    time_axis: int | None
    batch: int
    shape: Shape


def check_calls(watch: Watch, feed: Feed, steps: int | None) -> None:
    """Each neuron module must be called once a step, on the whole batch. `steps` is None if it is not known."""
    if watch.problem:
        raise watch.problem
    if not watch.seen:
        raise UnsupportedModelError("The model has no spiking layer: no snnTorch neuron was called.")
    for name, seen in watch.seen.items():
        if (shape := seen.spikes.shape)[:1] != (feed.batch,):
            raise InputError(
                f"Layer {name!r} got a tensor of shape {shape}, but x has a batch of {feed.batch}. {AXIS_HINT}"
            )
    if steps is None:
        return
    calls = {name: len(seen.spikes) for name, seen in watch.seen.items()}
    for name, count in calls.items():
        if count == steps:
            continue
        counted = f"Layer {label(name, watch.seen[name].module)} was called {count} times for {steps} steps."
        if count % steps == 0 and count // steps > MOST_SHARED and len(set(calls.values())) == 1:
            raise InputError(f"{counted} The model seems to loop over time by itself. {AXIS_HINT}")
        if count % steps == 0:
            raise UntraceableError(
                f"{counted} If one neuron module serves two layers, give each layer a module of its own."
            )
        if len(set(calls.values())) > 1:
            raise UntraceableError(f"{counted} Every layer must be called once a step.")
        raise InputError(f"{counted} x must have as many steps as the model runs. {AXIS_HINT}")


def drawn_spikes(watch: Watch, feed: Feed) -> np.ndarray | None:
    """The spikes [time, batch, ...] that the model drew from its input, if it drew any."""
    draws = [array(draw) for draw in watch.tape.log.draws]
    if not draws:
        return None
    axis = _drawn_axis(watch, feed)
    if len({draw.shape for draw in draws}) > 1:
        raise UntraceableError("The model draws random spikes in more than one place.")
    spikes = np.stack(draws) if axis is None else np.moveaxis(draws[0], axis, 0)
    flattened = spikes.ndim == 3 and spikes.shape[2] == prod(feed.shape) and not watch.tape.log.rearranged
    return spikes.reshape(*spikes.shape[:2], *feed.shape) if flattened else spikes


def _drawn_axis(watch: Watch, feed: Feed) -> int | None:
    """The time axis of the drawn spikes, or None if each step is drawn on its own."""
    first, *later = watch.tape.log.draws
    if later or feed.stepwise or first.ndim < 3:
        return None
    if feed.time_axis is None:
        return 0 if first.shape[1] == feed.batch else 1
    return min(feed.time_axis, first.ndim - 1)


class Wiring:
    """The layers and connections that a taped run shows, and the meaning of what the model returned."""

    def __init__(self, watch: Watch, feed: Feed, steps: int, dtype: str) -> None:
        drawn = drawn_spikes(watch, feed)
        self.draws = drawn is not None
        if self.draws and watch.tape.log.rearranged:
            warn(
                "The model rearranges or transforms x before it draws spikes. The map is over those spikes, not over x."
            )
        self.input_shape = feed.shape if drawn is None else drawn.shape[2:]
        self.symbols = Symbols(steps if drawn is None else max(steps, len(drawn)), feed.batch, dtype)
        self._watch, self._feed, self._dtype = watch, feed, dtype
        self._modules = dict(watch.model.named_modules())
        self.layers: dict[str, Layer] = {}
        self.connections: list[Connection] = []
        self._read = self.read([number for seen in watch.seen.values() for number in seen.readings[-2:]])
        for name, seen in watch.seen.items():
            shape = seen.spikes.shape[1:]
            self.layers[name] = Layer(shape, seen.rule)
            self.connections += self._inputs_of(name)

    def read(self, readings: list[int]) -> dict[int, list[Labelled]]:
        return interpret(self._watch.tape.log, readings, self.symbols, self._label, self._describe)

    def order(self) -> list[str]:
        """The layers of neurons in signal order."""
        layers, connections = self._graph({})
        return [name for stage in stages(layers, connections) for name in stage if name in self.layers]

    def network(self, output: str, head: Signal | None = None) -> Network:
        """The Network of all that leads to layer `output`. With `head`, that is a new layer which computes it."""
        layers, connections = self._graph({output: head} if head else {})
        needed = upstream(connections, output) | {output}
        if INPUT not in needed:
            raise UntraceableError(f"No signal from the input reaches layer {output!r}.")
        kept = tuple(connection for connection in connections if connection.target in needed)
        order = [name for stage in stages([name for name in layers if name in needed], kept) for name in stage]
        order.sort(key=lambda name: name == output)
        return Network(self.input_shape, {name: layers[name] for name in order}, kept, dtype=self._dtype)

    def _graph(self, head: dict[str, Signal]) -> tuple[dict[str, Layer], list[Connection]]:
        """Layers and connections, with the sums that max pooling takes as layers without neurons."""
        sums = {name: signal for signal, name in self.symbols.junctions.items()} | head
        connections = list(self.connections)
        for name, signal in reversed(sums.items()):
            if name in head or any(connection.source == name for connection in connections):
                connections += _connections(name, signal, repr(name))
        return self.layers | {name: Layer(signal.shape) for name, signal in sums.items()}, connections

    def _inputs_of(self, name: str) -> list[Connection]:
        seen, where = self._watch.seen[name], self._describe(name)
        steps = range(len(seen.readings))
        *before, signal = [self._current(name, step) for step in steps[1:] or steps]
        connections = _connections(name, signal, where)
        if before and before[0] != signal:
            operations = [{step for term in s.terms for step in term.operations} for s in (before[0], signal)]
            homes = {self.symbols.homes[step] for step in operations[0] ^ operations[1]}
            raise UntraceableError(
                f"The input of layer {where} is computed differently from step to step, in "
                f"{' and '.join(sorted(map(self._describe, homes))) or 'its wiring'}. A different norm at each "
                "step (BNTT) does that, and so does one neuron module that serves two layers."
            )
        return connections

    def _current(self, name: str, step: int) -> Signal:
        parts, symbols = self._read[self._watch.seen[name].readings[step]], self.symbols
        refusal = f"The input of layer {self._describe(name)} cannot be described:"
        for node in (node for part in parts for node in symbols.nodes(part.labels)):
            if isinstance(node, Opaque):
                advice = " If this only encodes the input, do it before the model." * (node.sources == {INPUT})
                raise UntraceableError(f"{refusal} {node.reason}.{advice}")
            if node.squash:
                raise UntraceableError(f"{refusal} the operation {node.squash!r} is not linear.")
        try:
            cells = algebra.add(symbols, *parts) if len(parts) > 1 else parts[0]
            signal, steps = one_signal(symbols, cells, self.layers[name].shape)
        except Indescribable as error:
            raise UntraceableError(f"{refusal} it {error}.") from None
        if (steps != steps[0]).any():
            raise UntraceableError(f"{refusal} its rows belong to different steps. {AXIS_HINT}")
        return earlier(signal, step - int(steps[0]))

    def _describe(self, name: str) -> str:
        return label(name, self._modules[name])

    def _label(self, source: Source) -> np.ndarray:
        feed, symbols, shape = self._feed, self.symbols, tuple(source.result.shape)
        if source.signal == "input" and self.draws:
            return np.asarray(symbols.labels(Opaque("the input is used both as it is and to draw spikes")))
        if source.signal == "synaptic current":
            return np.asarray(symbols.labels(Opaque(f"the synaptic current of {source.name!r} is read")))
        axis, step = None, source.step
        if source.signal in ("spikes", "membranes"):
            node = Signal(shape[1:], (Term(source.name, source.signal),))
        else:
            if source.signal == "drawn":
                axis = _drawn_axis(self._watch, feed)
            elif not feed.stepwise:
                axis, step = feed.time_axis, STATIC
            node = Signal(self.input_shape, (Term(INPUT, "spikes", static=axis is None and step == STATIC),))
        samples, index = np.arange(feed.batch)[:, None], np.arange(prod(node.shape))
        if axis is None:
            return symbols.labels(node, step, samples, index)
        labels = symbols.labels(node, source.step + np.arange(shape[axis])[:, None, None], samples, index)
        return np.moveaxis(labels.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)


def _connections(target: str, signal: Signal, where: str) -> list[Connection]:
    connections: list[Connection] = []
    for term in signal.terms:
        if term.pool != "sum" or term.delay < 0 or term.delay + term.span > 2:
            raise UntraceableError(
                f"The input of layer {where} mixes values of different steps, as a convolution over time does. "
                "A connection may be delayed by one step at most."
            )
        for delay in range(term.delay, term.delay + term.span):
            offset: tuple[Bias, ...] = (signal.offset,) if signal.offset and not connections else ()
            connections.append(Connection(term.source, target, term.operations + offset, delay, term.signal))
    return connections
