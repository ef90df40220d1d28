"""The Network that the last step of a Capture shows, if all of its steps are linear between the spikes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from snn_tsa.capture.model import label
from snn_tsa.capture.reader import Capture, Reader
from snn_tsa.lowering.connections import Indescribable, Routes, Sum, latest_step
from snn_tsa.lowering.neurons import rule_of
from snn_tsa.lowering.refusal import UntraceableError
from snn_tsa.tape.elementwise import SUMS, only_moves
from snn_tsa.tape.flow import SPIKES, Flow, factors_of, is_signal, threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED, Call, Mark
from snn_tsa.tape.passes import reach
from snn_tsa.tape.rules import SUMMARIES
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron
from snn_tsa.values.network.graph import stages, upstream
from snn_tsa.values.readouts import COUNT, MAX, MEMBRANE

LONGEST_DELAY = 32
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
        layers[name] = Layer(tuple(layer.spikes.values.shape[2:]), _neuron(reader, capture, layer))
        sources |= {(name, "spikes"): layer.spikes, (name, "membranes"): layer.membranes}
    shapes = {INPUT: capture.inputs.shape[2:]} | {name: layer.shape for name, layer in layers.items()}
    routes, sums, output = Routes(capture.flow, sources, shapes, reader.dtype), {}, decision.layer
    network = Network(shapes[INPUT], {}, (), decision.readout, dtype=reader.dtype, scaling=decision.scaling)
    try:
        for name, layer in capture.layers.items():
            where = f"The input of layer {label(name, reader.modules)}"
            _require_linear(capture, layer.potentials, name)
            parts = [routes.of_step(series, -1) for series in _currents(capture.flow, layer)]
            sums[name] = sum(parts[1:], parts[0])
        if not decision.signal:
            where = f"The model's output after layer {output!r}"
            head, network = _head(reader, capture, routes, network)
            output = routes.weighted_in or "head"
            output += ".head" * (output in layers)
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
    name, shape = layer.name.partition("#")[0], tuple(layer.spikes.values.shape[2:])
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


def _require_linear(capture: Capture, series: Series, layer: str | None) -> None:
    """All that leads from the spikes and the input to `series`, at any step, must be linear or a max pooling."""
    flow, needed = capture.flow, {mark.operand.key for mark in series.marks}
    others = [each for each in capture.layers.values() if each.name != layer]
    needed_elsewhere = {mark.operand.key for each in others for mark in (*each.spikes.marks, *each.membranes.marks)}
    for position in reversed(range(series.marks[-1].position)):
        call = flow.entries[position]
        if not isinstance(call, Call) or not any(result.key in needed for result in call.results):
            continue
        inside = call.module == layer
        if call.module in capture.layers and not inside and call.results[0].key in needed_elsewhere:
            continue
        fires = inside and (position in flow.crossings or call.function is None)
        if not fires and (reason := _objection(flow, call, inside)):
            raise Indescribable(call, reason)
        needed.update(operand.key for operand in call.signals)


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
