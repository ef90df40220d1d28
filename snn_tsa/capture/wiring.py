"""From a taped run to layers and connections."""

from math import prod

import numpy as np

from snn_tsa.capture.driver import AXIS_HINT, Layout
from snn_tsa.capture.monitor import Monitor
from snn_tsa.capture.refusal import MisfitError, StepsDifferError, UntraceableError, label
from snn_tsa.capture.tracing import algebra
from snn_tsa.capture.tracing.frames import one_signal
from snn_tsa.capture.tracing.interpreter import interpret
from snn_tsa.capture.tracing.symbols import STATIC, Indescribable, Labelled, Opaque, Signal, Symbols, Term, earlier
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, warn
from snn_tsa.tape.log import Source, Tape
from snn_tsa.values.network import INPUT, Connection, Layer, Network
from snn_tsa.values.network.graph import stages, upstream
from snn_tsa.values.network.operations import Bias
from snn_tsa.values.network.shapes import Shape


def check_calls(monitor: Monitor, batch: int, steps: int | None) -> None:
    """Each neuron module must be called once a step, on the whole batch. `steps` is None if it is not known."""
    if monitor.problem:
        raise monitor.problem
    if not monitor.seen:
        raise UntraceableError("The model calls no snnTorch neuron.")
    for name, seen in monitor.seen.items():
        where, count = label(name, seen.module), len(seen.spikes)
        if (shape := seen.spikes.shape)[:1] != (batch,):
            raise MisfitError(f"Layer {where} got a tensor of shape {shape}, but x has a batch of {batch}. {AXIS_HINT}")
        if steps is None or count == steps:
            continue
        counted = f"Layer {where} was called {count} times for {steps} steps."
        if count < steps and all(len(other.spikes) == count for other in monitor.seen.values()):
            raise InputError(f"{counted} x must have as many steps as the model runs.")
        raise UntraceableError(counted + " One neuron module may serve two layers." * (count % steps == 0))


def drawn_spikes(tape: Tape, layout: Layout, batch: int, shape: Shape) -> np.ndarray | None:
    """The spikes [time, batch, ...] that the model drew from its input, if it drew any."""
    draws = [array(draw) for draw in tape.draws]
    if not draws:
        return None
    if len({draw.shape for draw in draws}) > 1:
        raise UntraceableError("The model draws random spikes in more than one place.")
    axis = drawn_axis(tape, layout, batch)
    return as_input(np.stack(draws) if axis is None else np.moveaxis(draws[0], axis, 0), tape, shape)


def as_input(spikes: np.ndarray, tape: Tape, shape: Shape) -> np.ndarray:
    """Drawn `spikes` in the input's own `shape`, if they were drawn from the flattened input."""
    flattened = spikes.ndim == 3 and spikes.shape[2] == prod(shape) and not tape.rearranged
    return spikes.reshape(*spikes.shape[:2], *shape) if flattened else spikes


def drawn_axis(tape: Tape, layout: Layout, batch: int) -> int | None:
    """The time axis of the drawn spikes, or None if each step is drawn on its own."""
    first, *later = tape.draws
    if later or layout.stepwise or first.ndim < 3:
        return None
    if layout.time_axis is None:
        return 0 if first.shape[1] == batch else 1
    return min(layout.time_axis, first.ndim - 1)


def warn_if_rearranged(tape: Tape) -> None:
    if tape.draws and tape.rearranged:
        warn("The model rearranges or transforms x before it draws spikes. The map is over those spikes, not over x.")


class Wiring:
    """The layers and connections that a taped run shows, and the meaning of what the model returned."""

    def __init__(self, monitor: Monitor, layout: Layout, batch: int, shape: Shape, steps: int, dtype: str) -> None:
        """`shape` is that of one sample at one step."""
        drawn = drawn_spikes(monitor.tape, layout, batch, shape)
        self.draws, self.input_shape = drawn is not None, shape if drawn is None else drawn.shape[2:]
        steps = steps if drawn is None else max(steps, len(drawn))
        self.symbols = Symbols(steps, batch, dtype, max(1, monitor.wiring_steps - 2))
        self._monitor, self._layout, self._dtype = monitor, layout, dtype
        self._modules = dict(monitor.model.named_modules())
        self.layers: dict[str, Layer] = {}
        self.connections: list[Connection] = []
        self._read = self.read([number for seen in monitor.seen.values() for number in seen.readings[-2:]])
        for name, seen in monitor.seen.items():
            shape = seen.spikes.shape[1:]
            self.layers[name] = Layer(shape, seen.rule)
            self.connections += self._inputs_of(name)

    def read(self, readings: list[int]) -> dict[int, list[Labelled]]:
        return interpret(self._monitor.tape.entries, readings, self.symbols, self._label, self._describe)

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
                connections += self._connections(name, signal, repr(name))
        return self.layers | {name: Layer(signal.shape) for name, signal in sums.items()}, connections

    def _inputs_of(self, name: str) -> list[Connection]:
        seen, where = self._monitor.seen[name], self._describe(name)
        steps = range(len(seen.readings))
        *before, signal = [self._current(name, step) for step in steps[1:][-2:] or steps]
        connections = self._connections(name, signal, where)
        if before and before[0] != signal:
            operations = [{step for term in s.terms for step in term.operations} for s in (before[0], signal)]
            homes = {self.symbols.homes[step] for step in operations[0] ^ operations[1]}
            raise StepsDifferError(
                f"The input of layer {where} is computed differently from step to step, in "
                f"{' and '.join(sorted(map(self._describe, homes))) or 'its wiring'}. A different norm at each "
                "step (BNTT) does that, and so does one neuron module that serves two layers."
            )
        return connections

    def _current(self, name: str, step: int) -> Signal:
        parts, symbols = self._read[self._monitor.seen[name].readings[step]], self.symbols
        refusal = f"The input of layer {self._describe(name)} cannot be described:"
        for node in (node for part in parts for node in symbols.nodes(part.labels)):
            if isinstance(node, Opaque):
                advice = " If this only encodes the input, do it before the model." * (node.sources == {INPUT})
                kind = StepsDifferError if "different steps" in node.reason else UntraceableError
                raise kind(f"{refusal} {node.reason}.{advice}")
            if node.squash:
                raise UntraceableError(f"{refusal} the operation {node.squash!r} is not linear.")
        try:
            cells = algebra.add(symbols, *parts) if len(parts) > 1 else parts[0]
            signal, steps = one_signal(symbols, cells, self.layers[name].shape)
        except Indescribable as error:
            raise StepsDifferError(f"{refusal} it {error}.") from None
        if (steps != steps[0]).any():
            raise UntraceableError(f"{refusal} its rows belong to different steps. {AXIS_HINT}")
        return earlier(signal, step - int(steps[0]))

    def _describe(self, name: str) -> str:
        return label(name, self._modules[name])

    def _label(self, source: Source) -> np.ndarray:
        layout, symbols, shape = self._layout, self.symbols, tuple(source.result.place.shape)
        if source.signal == "input" and self.draws:
            return np.asarray(symbols.labels(Opaque("the input is used both as it is and to draw spikes")))
        if source.signal == "synaptic current":
            return np.asarray(symbols.labels(Opaque(f"the synaptic current of {source.name!r} is read")))
        axis, step = None, source.step
        if source.signal in ("spikes", "membranes"):
            node = Signal(shape[1:], (Term(source.name, source.signal),))
        else:
            if source.signal == "drawn":
                axis = drawn_axis(self._monitor.tape, layout, symbols.batch)
            elif not layout.stepwise:
                axis, step = layout.time_axis, STATIC
            node = Signal(self.input_shape, (Term(INPUT, "spikes", static=axis is None and step == STATIC),))
        samples, index = np.arange(symbols.batch)[:, None], np.arange(prod(node.shape))
        if axis is None:
            return symbols.labels(node, step, samples, index)
        labels = symbols.labels(node, source.step + np.arange(shape[axis])[:, None, None], samples, index)
        return np.moveaxis(labels.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)

    def _connections(self, target: str, signal: Signal, where: str) -> list[Connection]:
        connections: list[Connection] = []
        for term in signal.terms:
            if term.pool != "sum" or term.delay < 0 or term.delay + term.span > self.symbols.longest_delay + 1:
                raise StepsDifferError(
                    f"The input of layer {where} mixes values of different steps, as a convolution over time does."
                )
            for delay in range(term.delay, term.delay + term.span):
                offset: tuple[Bias, ...] = (signal.offset,) if signal.offset and not connections else ()
                connections.append(Connection(term.source, target, term.operations + offset, delay, term.signal))
        return connections
