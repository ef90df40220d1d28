"""The Network that the last step of a Capture shows, if all of its steps are linear between the spikes."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from snn_tsa.capture.decision import Ending, Pool
from snn_tsa.capture.model import kind_of, label, own_names
from snn_tsa.capture.structure import Capture, Structure
from snn_tsa.engine.tensors import array
from snn_tsa.errors import MisfitError, UntraceableError
from snn_tsa.lowering.equations import NeuronReader
from snn_tsa.lowering.routes import Indescribable, Route, Routes, Sum
from snn_tsa.lowering.snntorch_neurons import rule_of
from snn_tsa.lowering.steps import BOUNDS, cellwise_at, last_write
from snn_tsa.tape.elementwise import SUMS, only_moves
from snn_tsa.tape.entries import NOTHING, Call, Operand, Snapshot, is_signal
from snn_tsa.tape.flow import SELECTIONS, SPIKES, ZERO, Flow, factors_of, threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.tape.responses import has_route
from snn_tsa.tape.rules import SUMMARIES
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron
from snn_tsa.values.network.graph import stages, upstream
from snn_tsa.values.readouts import COUNT, MAX, MEMBRANE, Readout

LONGEST_DELAY = 32
INTEGRATOR = "integrator"
"""The name of a head that keeps a state."""
LINEAR = {*SUMS, *SUMMARIES, *WEIGHTED, *"mul div neg zero fill".split()} - {"native_dropout"}
NORMS = {"native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"}
MAXIMA = {"amax", "max", "max_pool2d_with_indices", "adaptive_max_pool2d"}


def lowered(structure: Structure, capture: Capture, model: object) -> Network:
    """The Network of a run of `model`. It is only a candidate until it has been held against all steps."""
    if structure.exit:
        raise UntraceableError(
            f"A value leaves torch by {structure.exit.name}() inside forward, and what follows depends on it. It "
            "differs from input to input."
        )
    assembly = _Assembly(structure, capture)
    try:
        network = assembly.network()
    except (Indescribable, RecursionError) as error:
        call, reason = error.args if isinstance(error, Indescribable) else (None, "keeps a state outside the neurons")
        subject = "it"
        if call:
            operation = call.name.strip("_").removeprefix("native_")
            subject = f"the operation {operation!r} in {label(call.module, structure.modules)}"
        raise UntraceableError(f"{assembly.place} cannot be described: {subject} {reason}.") from None
    channels = own_names(model, "channels", (*network.input_shape, 1)[0])
    return replace(network, channels=channels, classes=own_names(model, "classes", network.layers[network.output].size))


class _Assembly:
    """Reads the neurons and the input current of each layer, and then what lies behind the last.

    Attributes:
        place: What is being read, for an error.
    """

    def __init__(self, structure: Structure, capture: Capture) -> None:
        self._structure = structure
        self._capture = capture
        sources = {(INPUT, "spikes"): capture.source}
        self._neurons: dict[str, Neuron] = {}
        for name, layer in capture.layers.items():
            sources[name, "spikes"] = layer.spikes
            sources[name, "membranes"] = layer.membranes
        self._integrator_name = _unused(INTEGRATOR, capture.layers)
        self._integrator = None if structure.decision.signal else _integrator(capture)
        if self._integrator:
            sources[self._integrator_name, "membranes"] = self._integrator
        self._routes = Routes(capture, sources)
        self._currents: dict[str, Sum] = {}

    def network(self) -> Network:
        structure = self._structure
        capture = self._capture
        decision = structure.decision
        for name, layer in capture.layers.items():
            self.place = f"The input of layer {label(name, structure.modules)}"
            self._read_layer(name, layer)
        output = decision.layer
        readout = decision.readout
        scaling = decision.scaling
        offset = None
        if not decision.signal:
            self.place = f"The model's output after layer {output!r}"
            output, readout, offset = self._read_head()
            scaling = replace(scaling, factor=1.0)  # The head's routes have that.
        currents = self._currents | self._routes.junctions
        connections = []
        for name, total in currents.items():
            step = total.latest_step if name in self._routes.junctions else None
            connections += _connections(name, total, step, capture.steps)
        needed = upstream(connections, output)
        kept = tuple(connection for connection in connections if connection.target in needed)
        order = [name for stage in stages([name for name in currents if name in needed], kept) for name in stage]
        order.sort(key=lambda name: name == output)
        layers = {name: Layer(currents[name].constant.shape, self._neurons.get(name)) for name in order}
        shape = capture.inputs.shape[2:]
        return Network(shape, layers, kept, readout.name, dtype=structure.dtype, scaling=scaling, score_offset=offset)

    def _read_layer(self, name: str, layer: SpikingLayer) -> None:
        capture = self._capture
        where = label(name, self._structure.modules)
        if kind_of(self._structure.modules.get(module := name.partition("#")[0])):
            self._neurons[name] = self._snntorch_neuron(module, layer)
            _require_linear(capture, layer.potentials, name)
            self._currents[name] = self._snntorch_current(layer)
            return
        if not len(layer.crossings) == layer.potentials.size[0] == capture.steps:
            raise MisfitError(f"Layer {where} does not fire once at each of the {capture.steps} steps.")
        # A rule shows in the step from one membrane to the next. A state that spikes set going shows a step later.
        if capture.steps < (fewest := layer.potentials.arrival + (3 if self._structure.layout.steps else 2)):
            raise UntraceableError(f"Layer {where} shows its rule only in a run of {fewest} steps or more.")
        self._read_neurons(name, layer.potentials, layer)
        _require_linear(capture, layer.potentials, name, _gates(capture.flow, layer))

    def _read_neurons(self, name: str, potentials: Series, layer: SpikingLayer | None) -> None:
        self._neurons[name], self._currents[name] = NeuronReader(self._routes, potentials, layer).read()

    def _snntorch_neuron(self, name: str, layer: SpikingLayer) -> Neuron:
        """The rule that the attributes of the module of this `name` give, as far as the tape bears it out."""
        capture = self._capture
        modules = self._structure.modules
        where = label(name, modules)
        neuron = rule_of(where, modules[name], layer.spikes.size[2:], self._structure.dtype)
        if f"{name}#2" in capture.layers or not len(layer.module_calls) == len(layer.crossings) == capture.steps:
            raise UntraceableError(
                f"Layer {where} is not called once at each of the {capture.steps} steps. One neuron module may serve "
                "two layers."
            )
        for crossing in capture.flow.crossings.values():
            if name == crossing.call.module and (
                crossing.sign < 0 or np.any(array(threshold_of(crossing)) != neuron.threshold)
            ):
                raise UntraceableError(
                    f"Layer {where} did not follow the rule of its snnTorch class: it has another threshold."
                )
        # Neurons that are cleared before each call, as in snnTorch's sixth tutorial, keep nothing.
        before = [snapshot for snapshot in layer.membranes.snapshots[-2:-1] if is_signal(snapshot.operand)]
        if before and not has_route(capture.flow, layer.potentials.snapshots[-1:], before, through_spikes=False):
            return replace(neuron, beta=0 * neuron.beta, alpha=0 * neuron.beta, reset="none")
        return neuron

    def _snntorch_current(self, layer: SpikingLayer) -> Sum:
        """What a neuron module takes at the last step, and what its own recurrent weights add to that."""
        _, taken, given, _ = layer.module_calls[-1]
        if taken is None or taken.operand.shape != given.operand.shape:
            raise Indescribable(None, "is not a current in the shape of the layer, passed as the first argument")
        calls = self._capture.flow.between(taken.position, given.position)
        looped = [call.outcome for call in calls if f"{layer.name}.recurrent" in call.modules]
        first, *others = (self._routes.of_step(replace(layer.spikes, snapshots=[x])) for x in (taken, *looped[-1:]))
        return sum(others, first)

    def _read_head(self) -> tuple[str, Readout, np.ndarray | None]:
        """Read what the model computes behind its last layer. Gives its name, its readout and the scores' offset."""
        capture = self._capture
        routes = self._routes
        ending = capture.ending
        assert ending is not None
        pool = _pool_of(ending)
        _require_linear(capture, ending.returned, None)
        if pool and pool.steps != capture.steps:
            raise Indescribable(
                None, "pools over only some of the steps. If a readout of the layer will do, pass readout="
            )
        if pool and pool.readout is MAX and not pool.factor:
            raise Indescribable(None, "goes on from a maximum over time, which is not linear")
        head = routes.of_step(ending.returned, pool)
        offset = None
        name = _unused(routes.weighted_in or "head", capture.layers)
        if pool and pool.readout is COUNT:  # What is added after a sum over steps is added only once.
            after = routes.of_step(ending.returned, pool, with_pool=False).constant
            head = Sum(head.routes, head.constant - after)
            offset = after.ravel() if after.any() else None
        head = head.picked(np.arange(head.constant.size))
        if self._integrator:
            self._read_neurons(self._integrator_name, self._integrator, None)
            name = _unused(name, [self._integrator_name])
        if head.routes == (Route(self._integrator_name, "membranes", capture.steps - 1),) and not head.constant.any():
            name = self._integrator_name
        else:
            self._currents[name] = head
        decision = self._structure.decision
        return name, pool.readout if pool else MEMBRANE if decision.pooled else decision.readout, offset


def _unused(name: str, taken: Collection[str]) -> str:
    return f"{name}.head" if name in taken else name


def _pool_of(ending: Ending) -> Pool | None:
    """How the model pools its output over time. Taking the last step is no pooling."""
    return ending.pool if ending.pool and ending.pool.readout is not MEMBRANE else None


def _gates(flow: Flow, layer: SpikingLayer) -> set[int]:
    """The positions of the calls that depend on nothing but whether a layer has fired."""
    membranes = {snapshot.operand.key for snapshot in layer.potentials.snapshots}
    found = set[int]()
    for position, call in flow.calls.items():
        if crossing := flow.crossings.get(position):
            if crossing.membrane.operand.key in membranes:
                found.add(position)
        elif cellwise_at(flow, position):
            operands = (
                x for x in call.signals if x is not flow.cancelled.get(position) and flow.lineage(x).kind != ZERO
            )
            if all(flow.lineage(x).maker in found for x in operands):
                found.add(position)
    return found


def _integrator(capture: Capture) -> Series | None:
    """The membranes of neurons without a threshold behind the last layer: a sum that takes in its own last value."""
    ending = capture.ending
    steps = capture.steps
    assert ending is not None
    flow = capture.flow
    calls = list(_behind(capture, (_pool_of(ending) or ending.returned).snapshots, None))
    top = next((call for call in calls if call.name in SUMS and len(call.signals) > 1), None)
    if top is None or steps < 3 or top.result.shape[:1] != capture.inputs.shape[1:2]:
        return None
    last = top.position
    ancestors = {last}
    alike = {}
    for call in calls:
        if call.position in ancestors and cellwise_at(flow, call.position):
            ancestors.update(last_write(flow, call.position, x) for x in call.signals)
            if call.function is top.function:
                alike[call.position] = call.outcome
    for before in list(alike)[1:LONGEST_DELAY]:  # The same sum comes back at an even distance.
        chain: list[Any] = [alike.get(last - ago * (last - before)) for ago in range(steps - 1)]
        if all(chain):
            first = Snapshot(0, Operand(torch.zeros_like(top.result.values), 0, NOTHING))  # Step 0 has other calls.
            return Series([first, *chain[::-1]], (steps, *top.result.shape))
    return None


def _connections(target: str, total: Sum, step: int | None, steps: int) -> list[Connection]:
    """The routes into a layer at a `step`, by default the last."""
    if not total.routes:
        raise UntraceableError(f"No signal from the input reaches layer {target!r}.")
    step = steps - 1 if step is None else step
    found = []
    latest_first = tuple(sorted(total.routes, key=lambda route: -(route.step or 0)))
    for route in Sum(latest_first, total.constant).with_bias():
        delay = 0 if route.step is None else step - route.step
        if delay > min(LONGEST_DELAY, max(1, steps - 2)):
            raise UntraceableError(
                f"The input of layer {target!r} mixes values of different steps, {delay} or more apart, as a "
                "convolution over time or a state outside the neurons does."
            )
        found.append(Connection(route.source, target, route.operations, delay, route.signal))
    return found


def _behind(
    capture: Capture, snapshots: list[Snapshot], layer: str | None, gates: Collection[int] = ()
) -> Iterator[Call]:
    """The calls that lead to `snapshots`, the last first, from the input, the `gates`, and all layers but `layer`."""
    flow = capture.flow
    needed = {snapshot.operand.key for snapshot in snapshots}
    ends = {
        flow.lineage(snapshot.operand).maker
        for name, other in capture.layers.items()
        if name != layer
        for snapshot in other.spikes.snapshots + other.membranes.snapshots
    }
    ends.update(gates)
    for call in flow.giving(needed, max(snapshot.position for snapshot in snapshots)):
        if call.position in ends or flow.lineage(call.result).kind == ZERO:
            if call.result.is_whole:
                needed.discard(call.result.key)
        elif same := flow.unchanged(call):
            needed.add(same.key)
        else:
            yield call
            needed.update(operand.key for operand in call.signals)


def _require_linear(capture: Capture, series: Series, layer: str | None, gates: Collection[int] = ()) -> None:
    """All that leads from the spikes and the input to `series`, at any step, must be linear or a max pooling."""
    flow = capture.flow
    for call in _behind(capture, series.snapshots, layer, gates):
        in_module = call.module == layer and not gates
        if in_module and (call.position in flow.crossings or call.function is None):
            continue  # One of snnTorch's neurons fires, or rounds its state.
        if call.name in ("mul", *SELECTIONS) and any(flow.lineage(x).maker in gates for x in call.signals):
            continue  # A reset.
        if gates and call.name in BOUNDS:
            lineage = flow.lineage(call.signals[0])
            if not lineage.weights and lineage.behind & capture.layers[str(layer)].sites and lineage.kind != SPIKES:
                continue  # A bound on the membrane, which the `NeuronReader` has read at each step.
        if reason := _objection(flow, call, in_module):
            raise Indescribable(call, reason)


def _objection(flow: Flow, call: Any, in_neuron: bool) -> str | None:
    """Why a connection cannot hold a call. In a neuron, spikes may gate the membrane."""
    if any(operand.restored for operand in (*call.signals, *call.results)):
        return "works with complex numbers"
    if call.name == "native_dropout" or not all(map(is_signal, call.signals)):
        return "takes random numbers (is the model in train mode?)"
    if call.name in NORMS:
        fixed = len(call.args) == 8 and not call.args[5]
        return None if fixed else "normalizes by the statistics of its own input (is the model in train mode?)"
    factors = factors_of(call)
    if call.name in ("mul", *WEIGHTED) and all(map(is_signal, factors)):
        gated = in_neuron and any(flow.is_spikes(factor) for factor in factors)
        return None if gated else "combines two signals in a way that is not linear"
    divides = call.name == "div" and (call.site or is_signal(call.args[-1]))
    rounds = not call.result.is_float and not flow.is_spikes(call.result)
    linear = call.name in LINEAR or call.name in MAXIMA or only_moves(call)
    return None if linear and not (divides or rounds or "out" in call.kwargs) else "is not linear, or is unknown to us"
