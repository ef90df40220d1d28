"""The Network that the last step of a Capture shows, if all of its steps are linear between the spikes."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from snn_tsa.capture.model import kind_of, label
from snn_tsa.capture.reader import Capture, Reader
from snn_tsa.errors import MisfitError, UntraceableError
from snn_tsa.lowering.equations import Rule
from snn_tsa.lowering.routes import Indescribable, Route, Routes, Sum, latest_step
from snn_tsa.lowering.snntorch_neurons import rule_of
from snn_tsa.lowering.steps import BOUNDS, Writes, copied
from snn_tsa.tape.elementwise import SUMS, is_cellwise, only_moves
from snn_tsa.tape.entries import NOTHING, Call, Mark, Operand, cells_in, is_signal
from snn_tsa.tape.flow import SELECTIONS, SPIKES, ZERO, Flow, factors_of, threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.tape.passes import reach
from snn_tsa.tape.rules import SUMMARIES
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron
from snn_tsa.values.network.graph import stages, upstream
from snn_tsa.values.readouts import COUNT, MAX, MEMBRANE

LONGEST_DELAY = 32
INTEGRATOR = "integrator"
"""The name of a head that keeps a state."""
LINEAR = {*SUMS, *SUMMARIES, *WEIGHTED, *"mul div neg zero fill".split()} - {"native_dropout"}
NORMS = {"native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"}
MAXIMA = {"amax", "max", "max_pool2d_with_indices", "adaptive_max_pool2d"}


def lowered(reader: Reader, capture: Capture) -> Network:
    """The Network of a run. It is only a candidate until `check.py` has held it against all steps."""
    if reader.exit:
        raise UntraceableError(
            f"A value leaves torch by {reader.exit.name}() inside forward, and what follows depends on it. It differs "
            "from input to input."
        )
    layers, decision = {}, reader.decision
    sources = {(INPUT, "spikes"): capture.source}
    for name, layer in capture.layers.items():
        by_class = kind_of(reader.modules.get(name.partition("#")[0]))  # type: ignore[arg-type]
        layers[name] = Layer(tuple(layer.spikes.size[2:]), _neuron(reader, capture, layer) if by_class else None)
        sources |= {(name, "spikes"): layer.spikes, (name, "membranes"): layer.membranes}
    writes, leaky = Writes(capture.flow), INTEGRATOR + ".head" * (INTEGRATOR in layers)
    if integrator := None if decision.signal else _integrator(capture, writes):
        layers[leaky], sources[leaky, "membranes"] = Layer(tuple(integrator.shape[2:])), integrator
    shapes = {INPUT: capture.inputs.shape[2:]} | {name: layer.shape for name, layer in layers.items()}
    routes, sums, output = Routes(capture.flow, sources, shapes, reader.dtype), {}, decision.layer
    network = Network(shapes[INPUT], {}, (), decision.readout, dtype=reader.dtype, scaling=decision.scaling)
    try:
        for name, layer in capture.layers.items():
            where = f"The input of layer {label(name, reader.modules)}"
            if layers[name].neuron:
                _require_linear(capture, layer.potentials, name)
                parts = [routes.of_step(series, -1) for series in _currents(capture.flow, layer)]
                sums[name] = sum(parts[1:], parts[0])
                continue
            _require_steps(reader, capture, layer)
            neuron, sums[name] = Rule(capture, writes, layer.potentials, layer).read(routes)
            _require_linear(capture, layer.potentials, name, _gates(capture.flow, layer))
            layers[name] = replace(layers[name], neuron=neuron)
        if not decision.signal:
            where = f"The model's output after layer {output!r}"
            head, network = _head(reader, capture, routes, network)
            output = routes.weighted_in or "head"
            output += ".head" * (output in layers)
            if integrator:
                neuron, sums[leaky] = Rule(capture, writes, integrator, None).read(routes)
                layers[leaky] = replace(layers[leaky], neuron=neuron)
            if head.routes == (Route(leaky, "membranes", capture.steps - 1),) and not head.constant.any():
                output = leaky
            else:
                sums[output] = head
    except (Indescribable, RecursionError) as error:
        call, reason = error.args if isinstance(error, Indescribable) else (None, "keeps a state outside the neurons")
        subject = (
            f"the operation {call.name.strip('_').removeprefix('native_')!r} in {label(call.module, reader.modules)}"
            if call
            else "it"
        )
        raise UntraceableError(f"{where} cannot be described: {subject} {reason}.") from None
    sums |= routes.junctions
    connections = []
    for name, total in sums.items():
        layers.setdefault(name, Layer(total.constant.shape))
        connections += _connections(
            name, total, latest_step(total) if name in routes.junctions else None, capture.steps
        )
    needed = upstream(connections, output) | {output}
    kept = tuple(connection for connection in connections if connection.target in needed)
    order = [name for stage in stages([name for name in layers if name in needed], kept) for name in stage]
    order.sort(key=lambda name: name == output)
    return replace(network, layers={name: layers[name] for name in order}, connections=kept)


def _neuron(reader: Reader, capture: Capture, layer: SpikingLayer) -> Neuron:
    name, shape = layer.name.partition("#")[0], tuple(layer.spikes.size[2:])
    where = label(name, reader.modules)
    neuron = rule_of(where, reader.modules.get(name), shape, reader.dtype)
    if f"{name}#2" in capture.layers or not len(layer.visits) == len(layer.crossings) == capture.steps:
        raise UntraceableError(
            f"Layer {where} is not called once at each of the {capture.steps} steps. One neuron module may serve two "
            "layers."
        )
    own = torch.from_numpy(neuron.threshold)
    for crossing in capture.flow.crossings.values():
        if name == crossing.call.module and (crossing.sign < 0 or not (threshold_of(crossing).cpu() == own).all()):
            raise UntraceableError(
                f"Layer {where} did not follow the rule of its snnTorch class: it has another threshold."
            )
    if capture.steps > 1:  # Neurons that are cleared before each call, as in snnTorch's sixth tutorial, keep nothing.
        before, now = layer.membranes.marks[-2], layer.potentials.marks[-1]
        kept = reach(capture.flow, [(now, torch.ones_like(now.operand.values))], lambda _: True, [before])[0][0]
        if is_signal(before.operand) and not kept.any():
            return replace(neuron, beta=np.zeros_like(neuron.beta), alpha=np.zeros_like(neuron.beta), reset="none")
    return neuron


def _require_steps(reader: Reader, capture: Capture, layer: SpikingLayer) -> None:
    """A rule shows in the step from one membrane to the next. A state that spikes set going shows a step later."""
    where = label(layer.name, reader.modules)
    if len(layer.crossings) != capture.steps or layer.potentials.size[0] != capture.steps:
        raise MisfitError(f"Layer {where} does not fire once at each of the {capture.steps} steps.")
    if capture.steps < (fewest := layer.potentials.arrival + (3 if reader.layout.steps else 2)):
        raise UntraceableError(f"Layer {where} shows its rule only in a run of {fewest} steps or more.")


def _gates(flow: Flow, layer: SpikingLayer) -> set[int]:
    """The positions of the calls that depend on nothing but whether a layer has fired."""
    membranes, found = {mark.operand.key for mark in layer.potentials.marks}, set[int]()
    for position, call in enumerate(flow.entries):
        if type(call) is not Call or not (call.results and call.signals):
            continue
        if crossing := flow.crossings.get(position):
            found |= {position} if crossing.membrane.operand.key in membranes else set()
        elif is_cellwise(call) or copied(call):
            operands = (x for x in call.signals if x is not flow.cancelled.get(position) and flow.fact(x).kind != ZERO)
            found |= {position} if all(flow.fact(x).maker in found for x in operands) else set()
    return found


def _integrator(capture: Capture, writes: Writes) -> Series | None:
    """The membranes of neurons without a threshold behind the last layer: a sum that takes in its own last value."""
    flow, ending, steps = capture.flow, capture.ending, capture.steps
    assert ending is not None
    pooling = ending.pool and ending.pool.readout != MEMBRANE.name
    sums = [p for p, _ in _behind(capture, ending.pool.marks if pooling else ending.returned.marks, None)]  # type: ignore[union-attr]
    last = next((p for p in sums if flow.entries[p].name in SUMS and len(flow.entries[p].signals) > 1), None)  # type: ignore[union-attr]
    if last is None or steps < 3:
        return None
    top: Any = flow.entries[last]
    ancestors, alike = {last}, []
    for position in sums:
        if position in ancestors and (call := writes.cellwise(position)):
            ancestors.update(writes.last(Mark(position, x)) for x in call.signals)
            alike += [position] * (call.function is top.function)
    shape, known = top.results[0].place.shape, set(alike)
    for period in (last - position for position in alike[1:LONGEST_DELAY]):
        chain = range(last - (steps - 2) * period, last + 1, period)
        if known.issuperset(chain) and shape[:1] == capture.inputs.shape[1:2]:
            marks = [Mark(position + 1, flow.entries[position].results[0]) for position in chain]  # type: ignore[union-attr]
            first = Mark(0, Operand(torch.zeros_like(top.results[0].values), 0, NOTHING))  # Step 0 has other calls.
            return Series([first, *marks], (steps, *shape))
    return None


def _currents(flow: Flow, layer: SpikingLayer) -> list[Series]:
    """What a neuron module takes at the last step, and what its own recurrent weights add to that."""
    end, visit = list(layer.visits.items())[-1]
    if visit.taken is None or visit.taken.place.shape != visit.given.place.shape:
        raise Indescribable(None, "is not a current in the shape of the layer, passed as the first argument")
    marks, inner = [Mark(visit.start, visit.taken)], f"{layer.name}.recurrent"
    for position in reversed(range(visit.start, end)):
        if isinstance(call := flow.entries[position], Call) and inner in call.modules:
            marks.append(Mark(position + 1, call.results[0]))
            break
    return [Series([mark], (1, *layer.spikes.shape[1:]), layer.spikes.axes) for mark in marks]


def _head(reader: Reader, capture: Capture, routes: Routes, network: Network) -> tuple[Sum, Network]:
    """What the model computes behind its last layer at each step, and the Network with the readout of that."""
    ending, scaling = capture.ending, replace(network.scaling, factor=1.0)
    assert ending is not None
    pool = ending.pool if ending.pool and ending.pool.readout != MEMBRANE.name else None
    _require_linear(capture, ending.returned, None)
    if pool and pool.steps != capture.steps:
        raise Indescribable(None, "pools over only some of the steps. If a readout of the layer will do, pass readout=")
    if pool and pool.readout == MAX.name and not pool.factor:
        raise Indescribable(None, "goes on from a maximum over time, which is not linear")
    head, offset = routes.of_step(ending.returned, -1, pool), None
    if pool and pool.readout == COUNT.name:  # What is added after a sum over steps is added only once.
        weighted_in, after = routes.weighted_in, routes.of_step(ending.returned, -1, pool, with_pool=False).constant
        head, routes.weighted_in = replace(head, constant=head.constant - after), weighted_in
        offset = after.ravel() if after.any() else None
    readout = pool.readout if pool else MEMBRANE.name if reader.decision.pooled else network.readout
    head = head.picked(np.arange(head.constant.size))
    return head, replace(network, readout=readout, scaling=scaling, score_offset=offset)


def _connections(target: str, total: Sum, step: int | None, steps: int) -> list[Connection]:
    """The routes into a layer at a `step`, by default the last."""
    if not total.routes:
        raise UntraceableError(f"No signal from the input reaches layer {target!r}.")
    step = steps - 1 if step is None else step
    found = []
    for route in replace(total, routes=tuple(sorted(total.routes, key=lambda r: -(r.step or 0)))).with_bias():
        delay = 0 if route.step is None else step - route.step
        if delay > min(LONGEST_DELAY, max(1, steps - 2)):
            raise UntraceableError(
                f"The input of layer {target!r} mixes values of different steps, {delay} or more apart, as a "
                "convolution over time or a state outside the neurons does."
            )
        found.append(Connection(route.source, target, route.operations, delay, route.signal))
    return found


def _behind(
    capture: Capture, marks: list[Mark], layer: str | None, gates: Collection[int] = ()
) -> Iterator[tuple[int, Call]]:
    """The calls that lead to `marks`, the last first, from the input, the `gates`, and all layers but `layer`."""
    flow, needed = capture.flow, {mark.operand.key for mark in marks}
    others = [each for each in capture.layers.values() if each.name != layer]
    ends = {flow.fact(mark.operand).maker for each in others for mark in (*each.spikes.marks, *each.membranes.marks)}
    for position in reversed(range(max(mark.position for mark in marks))):
        call = flow.entries[position]
        if not isinstance(call, Call) or not any(result.key in needed for result in call.results):
            continue
        if position in ends or position in gates or flow.fact(call.results[0]).kind == ZERO:
            needed -= (
                {call.results[0].key} if call.results[0].place.numel() == cells_in(call.results[0].place) else set()
            )
            continue
        if same := flow.unchanged(call):
            needed.add(same.key)
            continue
        yield position, call
        needed.update(operand.key for operand in call.signals)


def _require_linear(capture: Capture, series: Series, layer: str | None, gates: Collection[int] = ()) -> None:
    """All that leads from the spikes and the input to `series`, at any step, must be linear or a max pooling."""
    flow = capture.flow
    for position, call in _behind(capture, series.marks, layer, gates):
        inside = call.module == layer and not gates
        fires = inside and (position in flow.crossings or call.function is None)
        gated = call.name in ("mul", *SELECTIONS) and any(flow.fact(x).maker in gates for x in call.signals)
        # `Rule` has read each step's bound on the membrane.
        own = flow.fact(call.signals[0]) if gates and call.name in BOUNDS else None
        bounds = own and not own.weights and own.behind & capture.layers[str(layer)].sites and own.kind != SPIKES
        if not (fires or gated or bounds) and (reason := _objection(flow, call, inside)):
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
        gated = in_neuron and any(flow.fact(factor).kind == SPIKES for factor in factors)
        return None if gated else "combines two signals in a way that is not linear"
    divides = call.name == "div" and (call.site or is_signal(call.args[-1]))
    rounds = not call.results[0].place.is_floating_point() and flow.fact(call.results[0]).kind != SPIKES
    linear = call.name in LINEAR or call.name in MAXIMA or only_moves(call)
    return None if linear and not (divides or rounds or "out" in call.kwargs) else "is not linear, or is unknown to us"
