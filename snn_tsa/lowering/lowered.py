"""A model with its Network: the model runs each batch, and the Network is checked against that run.

Fed the spikes of the model's run, the Network must give that run's membranes and spikes at every step.

The user's samples are often silent just where it matters. So the first run has a *probe*, one more sample, in which the
input and every layer's spikes are dense and random. Between spikes a lowered model is linear, and two different
linear maps do not agree on random values.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from inspect import getattr_static, isfunction
from math import prod
from types import MethodType
from typing import Any

import numpy as np
import torch
from scipy.special import expit, log_softmax, softmax
from torch import Tensor

from snn_tsa.capture.model import Modules, label, neurons_of, with_variables
from snn_tsa.capture.sandbox import ARGUMENTS_HINT, TRIAL_SAMPLES, Layout, Results, Sandbox
from snn_tsa.capture.settings import overridden
from snn_tsa.capture.structure import Capture, Structure
from snn_tsa.engine.cells import Cells, cells_of, replayed
from snn_tsa.engine.forward import Signals, fill
from snn_tsa.engine.tensors import LayerTensors, array, flat, one_thread, tensor
from snn_tsa.errors import InputError, MisfitError, UntraceableError
from snn_tsa.lowering.assembly import lowered
from snn_tsa.lowering.snntorch_neurons import PROBE, Watch, drop_surrogates, probe_spikes, watching
from snn_tsa.tape.changes import changes_to_spikes
from snn_tsa.tape.layers import SpikingLayer
from snn_tsa.tape.log import without_collection
from snn_tsa.values.arguments import by_cell, repeated
from snn_tsa.values.network import INPUT, Network, State, graph
from snn_tsa.values.readouts import COUNT, MEAN, READOUTS, RETURNED, Activity
from snn_tsa.values.recording import Recording

SHORT_STEPS = 4
"""Step 0 has nothing on its delayed connections, and the others show the wiring and short delays."""
STEP_COUNT = re.compile("^T$|step|time", re.IGNORECASE)
LIGHT_STEP = 1 << 20
"""The arithmetic in one step below which torch's threads spend more time waiting for each other than they save."""
TOLERANCE = 2e-5
"""The error allowed, as a share of a layer's largest value. It covers float32 sums taken in another order."""
GPU_TOLERANCE = 2e-3
"""A GPU may round the factors of a convolution to 10 bits."""
SQUASHES = {"softmax": partial(softmax, axis=-1), "log_softmax": partial(log_softmax, axis=-1), "sigmoid": expit}


class Lowered:
    """The Network comes from a tape of two samples: of all their steps if it must be `proven`, and else of a few.

    Either way it is checked on all steps of each batch, and once on a probe. Hooks show what snnTorch's neurons do.
    Any others are watched by the tape. That is too slow for a Network that need not be proven, so there the engine
    runs beside the model, and must give its output.

    Attributes:
        cells: The memory that checking one sample needs, in values.
    """

    @without_collection()
    def __init__(self, sandbox: Sandbox, layout: Layout, proven: bool) -> None:
        self._sandbox = sandbox
        self._numbers = np.arange(sandbox.inputs(layout).shape[1])
        few = sandbox.inputs(layout, slice(TRIAL_SAMPLES[layout.batching]))[: None if proven else SHORT_STEPS]
        self.structure = Structure(sandbox.modules, layout, sandbox.options, sandbox.dtype)
        self.structure.is_draft = not proven
        play = partial(self.structure.run, sandbox, inputs=few, samples=self._numbers[: few.shape[1]])
        with _shortened({} if proven else sandbox.modules) as own_steps:
            capture = play()
        if not proven and len(self.structure.readouts) > 1 and RETURNED in self.structure.readouts:
            raise InputError("A few steps do not show what the model returns. It may read only later ones.")
        self.steps = layout.steps or (own_steps if own_steps and capture.steps == SHORT_STEPS else capture.steps)
        self._layout = replace(layout, steps=self.steps)
        self.network = lowered(self.structure, capture, sandbox.model)
        self._probed = False
        hooked = neurons_of(sandbox.modules)
        self._firing = [name for name in self.network.layers if name in capture.layers]
        hidden = any(name not in hooked for name in graph.neurons_of(self.network))
        self._taped = hidden and proven
        self._simulated = hidden and not proven
        self.cells = self.steps * max(graph.cells_per_step(self.network), self.structure.cells * self._taped)
        decision = self.structure.decision
        shows_all_steps = capture.ending and (not decision.pooled or decision.readout in (COUNT, MEAN))
        if self._simulated and (hooked or sandbox.random or self.structure.interacts or not shows_all_steps):
            raise UntraceableError("Not all of its neurons are snnTorch's.")
        if hidden:
            try:
                self._probe_on_tape(capture, play)
            except InputError as error:  # The user's input is not to blame.
                raise UntraceableError(f"The model cannot be tried on random spikes: {error}") from None
        if sandbox.options.time_axis == "auto" and layout.time_axis != 0:
            self.network = replace(self.network, traced_on=(layout.time_axis, self.steps, len(self._numbers)))

    def record(self, rows: slice) -> tuple[Recording, Signals]:
        """The model's own run on some rows of its input, once that is checked."""
        if self._taped:
            inputs = self._sandbox.inputs(self._layout, rows)
            signals = self._checked_on_tape(self.structure.run(self._sandbox, inputs, self._numbers[rows]))
        else:
            if not self._probed and self._layout.batching != "any":
                # The probe takes the last sample's place, in a run of its own.
                self._run(slice(-1 if self._layout.batching == "whole" else 0))
            signals = self._run(rows)
        return signals.recording(), signals

    def _probe_on_tape(self, capture: Capture, play: Callable[..., Capture]) -> None:
        """`play` the run of `capture` again, with random spikes from the input and from every layer.

        That run also shows the state from which the layers start.
        """
        sent = {}
        decision = self.structure.decision
        for name, layer in capture.layers.items():
            if not (decision.signal and name == decision.layer):  # The model may return those as they are.
                own = layer.spikes.values
                arrival = layer.potentials.arrival
                sent[name] = probe_spikes(name, capture.steps, own.shape[1:]).to(own.device)
                sent[name][:arrival] = own[:arrival]
        play = partial(play, changes=changes_to_spikes(capture, {}, sent))
        inputs = array(probe_spikes(INPUT, len(capture.inputs), capture.inputs.shape[1:]))
        probe = play(drawn=inputs) if self.structure.draws else play(inputs=inputs)
        if list(probe.layers) != list(capture.layers) or probe.steps != capture.steps:
            raise UntraceableError("The model's operations differ from input to input.")
        self.network = replace(self.network, initial_state=self._checked_on_tape(probe, sent).state)

    def _checked_on_tape(self, capture: Capture, probed: LayerTensors | None = None) -> Signals:
        """The Signals of a run under the tape. In a probe, the `probed` layers sent other spikes than they fired."""
        network = self.network
        fired = {}
        inputs = repeated(capture.inputs, capture.steps)
        signals = Signals(network, dict(network.initial_state), tensor(inputs, network.dtype, self._sandbox.device))
        for name in filter(capture.layers.get, self._firing):
            layer = capture.layers[name]
            signals.membranes[name] = layer.membranes.values.to(signals.inputs).contiguous()
            signals.spikes[name] = fired[name] = layer.spikes.values.to(signals.inputs).contiguous()
            if probed and name in probed:
                fired[name], signals.spikes[name] = _fired_and_sent(
                    layer, network.layers[name].neuron, fired[name], probed[name]
                )
        fill(signals)  # What has no spikes is not on the tape as a layer. The output will show it.
        for name, spikes in fired.items():
            start = None if probed is None else _start_of(signals, name, spikes, capture.layers[name].thresholds)
            _check_steps(signals, name, spikes, start, self._sandbox.modules)
        if capture.ending:
            self._require_same_output(signals, array(capture.ending.returned.values), squashed=False)
        return signals

    def _run(self, chosen: slice) -> Signals:
        """The Signals of a run without the tape. The first has the probe as one more sample, which shows the start."""
        sandbox = self._sandbox
        layout = self._layout
        network = self.network
        names = {} if self._simulated else graph.neurons_of(network)
        given = sandbox.inputs(layout, chosen)
        samples = self._numbers[chosen]
        parts = [slice(len(samples))] if len(samples) else []
        if not self._probed:
            parts.insert(0, PROBE)
            probe = array(probe_spikes(INPUT, len(given), (1, *given.shape[2:])))
            given = np.concatenate([given, probe], 1, dtype=sandbox.dtype)
            samples = np.append(samples, 0)
        groups = [{name: Watch(name, rows, self.steps) for name in names} for rows in parts]
        arithmetic = sum(weights.size for weights in graph.weights_of(network)) + 8 * graph.cells_per_step(network)
        with (
            one_thread() if len(samples) * arithmetic < LIGHT_STEP else nullcontext(),
            sandbox.running(layout, samples) as copy,
            watching(copy.modules, *groups),
            sandbox.tape(layout, samples) if sandbox.random else nullcontext() as tape,
        ):
            drop_surrogates(copy.modules)
            results = sandbox.call_model(copy.model, layout, given, samples, sandbox.options.scores, tape)
        if tape:
            given = self.structure.source_on(tape, given)[1]
        for rows, watches in zip(parts, groups, strict=True):
            seen = tensor(repeated(given[:, rows], self.steps), network.dtype, sandbox.device)
            if self._simulated:
                signals = fill(Signals(network, network.initial_state, seen))
                if rows is PROBE and not all(signals.spikes[name].any() for name in self._firing):
                    raise UntraceableError("Its output does not vouch for a layer that is silent on random input.")
            else:
                signals = checked(network, watches, seen, sandbox.modules, finds_start=rows is PROBE)
            if self.structure.decision.result is not None:
                self._require_same_output(signals, _returned(self.structure, results, len(samples))[:, rows])
            if rows is PROBE:
                network = self.network = replace(network, initial_state=signals.state)
                self._probed = True
        return signals

    def _require_same_output(self, signals: Signals, theirs: np.ndarray, *, squashed: bool = True) -> None:
        """The Network's readout of `signals` must be what the model returned, before or after a final softmax."""
        decision = self.structure.decision
        network = self.network
        ours = by_cell(array((signals.spikes if decision.signal == "spikes" else signals.membranes)[network.output]))
        scaling = decision.scaling if decision.signal else network.scaling
        if decision.pooled:
            activity = Activity(ours, ours, np.full(ours.shape[1], len(ours) - 1), network.score_offset)
            ours = READOUTS[network.readout].scores(activity)[None]
        ours = ours * scaling.factor * len(signals.inputs) ** float(scaling.power)
        ours = SQUASHES.get(str(squashed and scaling.squash), np.asarray)(ours)
        if theirs.size != ours.size or not np.abs(theirs.reshape(ours.shape) - ours).max() <= 1e-4 * np.abs(ours).max():
            raise UntraceableError(
                f"What the model returns is not what its operations after layer {decision.layer!r} give at the last "
                "step. They may differ from step to step."
            )


@contextmanager
def _shortened(modules: Modules) -> Iterator[int | None]:
    """Set a model's own number of steps to `SHORT_STEPS` for a while. Gives the true number, if it seems to have one.

    That number is found by its name. A wrong guess does no harm, since the check is made on the model as it is.
    """
    steps = None
    with ExitStack() as stack:
        for module in modules.values():
            forward: Any = getattr_static(module, "forward")
            for name in filter(STEP_COUNT.search, forward.__code__.co_names if isfunction(forward) else ()):
                count = vars(module).get(name, forward.__globals__.get(name))
                if type(count) is not int or count <= SHORT_STEPS:
                    continue
                steps = steps or count
                if name in vars(module):
                    stack.enter_context(overridden(module, name, SHORT_STEPS))
                else:
                    forward = with_variables(forward, {name: SHORT_STEPS})
                    stack.enter_context(overridden(module, "forward", MethodType(forward, module)))
        yield steps


def _returned(structure: Structure, results: Results, batch: int) -> np.ndarray:
    """The model's decision among its `results`, as [time, batch, ...]. It is empty if it has no such form."""
    decision = structure.decision
    snapshots = results[decision.result or 0] if len(results) == len(structure.readouts) else []
    if not snapshots or snapshots[0].operand.cells % batch:
        return np.empty((0, batch))
    return array(decision.series(snapshots, batch).values)


def checked(
    network: Network, watches: Mapping[str, Watch], inputs: Tensor, modules: Modules, finds_start: bool = True
) -> Signals:
    """The Signals of a run on `inputs` under hooks, once they are shown to be what `network` does.

    Unless it `finds_start` in the watches, the run must have begun in the Network's own initial state.
    """
    steps, batch = inputs.shape[:2]
    signals = Signals(network, dict(network.initial_state), inputs)
    fired = {}
    for name in graph.neurons_of(network):
        if name not in watches:
            raise UntraceableError(f"Layer {name!r} is no neuron of snnTorch, so hooks cannot watch it.")
        watch = watches[name]
        shape = (batch, *network.layers[name].shape)
        if watch.misfit or watch.steps != steps or watch.kept[0, 0].size != prod(shape):
            raise UntraceableError(f"Layer {label(name, modules)} is not called once a step on a batch of {batch}.")
        kept = (tensor(part, network.dtype, inputs.device).view(-1, *shape) for part in watch.kept[:, :steps])
        fired[name], signals.membranes[name] = kept
        signals.spikes[name] = watch.probe.to(inputs).view_as(fired[name]) if watch.rows is PROBE else fired[name]
    fill(signals)
    for name, spikes in fired.items():
        _check_steps(signals, name, spikes, _start_seen(signals, watches[name]) if finds_start else None, modules)
    return signals


def _start_seen(signals: Signals, watch: Watch) -> State:
    """The state from which a watched layer began. What was sent before step 0 shows only in the current of step 0."""
    name = watch.name
    parts = np.array(watch.start[:4], signals.network.dtype)  # A zero reset takes the loop twice.
    membrane, current, *terms = parts.reshape(-1, *signals.membranes[name].shape[1:])
    first: Any = sum(terms)
    drive = 0 * first
    if any(connection.delay for connection in graph.incoming(signals.network, name)):
        difference = first - array(signals.before(1).current(name)[0])
        if abs(difference).max() > _tolerance(signals.inputs) * abs(first).max():
            drive = difference
    return State(membrane, current, drive)


def _fired_and_sent(layer: SpikingLayer, neuron: Any, given: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's own spikes in a probe, and those that it passed on, from the ones that it has `given` on the tape.

    At some steps a module may have handed the `probe` on as its own spikes, and scaled them.
    """
    crossing = layer.crossings[-1]
    handed_on = ((given != 0) == (probe != 0)).all(tuple(range(1, probe.ndim)), keepdim=True)
    counts = ((layer.fired - crossing.rest) / (crossing.peak - crossing.rest)).clamp(0, neuron.most_spikes)
    return torch.where(handed_on, counts * given.new_tensor(neuron.spike_size), given), torch.where(
        handed_on, given, probe
    )


def _start_of(signals: Signals, name: str, fired: Tensor, thresholds: Tensor) -> State:
    """The least state from which the first sample's first few membranes and thresholds follow."""
    network = signals.network
    cells = cells_of(network.layers[name], 1, None, network.dtype, fired.device)
    zeros = cells.start
    shape = fired[0, :1].shape
    history = signals.current(name), fired, signals.membranes[name], thresholds
    currents, spikes, membranes, thresholds = (flat(part[: len(zeros), 0]) for part in history)

    def errors(start: Tensor) -> Tensor:
        """How far the membranes and thresholds lie from those that `start` gives, as [values, cells]."""
        replay = replayed(cells._replace(start=start), currents.clone(), spikes, membranes)
        moving = [thresholds - replay.states[1:, -1]] if cells.dynamics else []
        return torch.cat([membranes - replay.crossings, *moving])

    def divided(error: Tensor, factor: Any) -> Tensor:
        return torch.where((error.abs() > TOLERANCE * membranes.abs().max()) & (factor != 0), error / factor, 0)

    at_rest = errors(zeros)
    if cells.dynamics:
        # With a state of -1, a neuron has not fired. The threshold, which comes last, feeds no other state.
        units = torch.eye(len(zeros)).to(zeros)[:-1, :, None]
        responses = torch.stack([errors(zeros - unit) - at_rest for unit in units])
        solved = torch.einsum("cnv,vc->nc", responses.permute(2, 1, 0).double().pinverse(1e-4), at_rest.double())
        z = array(divided(solved.to(zeros), 1)).reshape(-1, *shape)
        return State(z[0], np.stack([*z[1:], z[0].clip(0)], 1), np.zeros_like(z[0]))
    alpha, beta, gain = cells.parameters[:3]
    at_rest *= not (cells.terms.subtract_now or cells.terms.clear_now)
    current = divided(at_rest[1], alpha)
    rest = at_rest[0] - current
    parts = divided(rest, beta), divided(current, alpha), divided(rest * (beta == 0), gain)
    return State(*(array(part).reshape(shape) for part in parts))


def _tolerance(like: Tensor) -> float:
    return TOLERANCE if like.is_cpu else GPU_TOLERANCE


def _check_steps(signals: Signals, name: str, fired: Tensor, start: State | None, modules: Modules) -> None:
    """Require that a layer follows its rule at every step. A `start` that was found for it enters `signals`."""
    if start and not start.at_rest:
        signals.state[name] = start
    where = label(name, modules)
    cells = signals.cells(name)

    def worst(cells: Cells, steps: slice) -> np.ndarray:
        """The largest current, membrane and departure from the rule in some `steps`."""
        history = signals.current(name), fired, signals.membranes[name]
        return array(replayed(cells, *(flat(part[steps]) for part in history)).worst).max(1)

    current, membrane, departure = worst(cells, slice(None))
    if not np.isfinite([current, membrane]).all():
        raise InputError(f"The state of layer {where} reached NaN or infinity. Check the weights and the input.")
    allowed = _tolerance(fired) * (membrane + current * float(cells.parameters[2].abs().max()))
    if departure <= allowed:
        return
    step = bisect(range(len(fired)), False, key=lambda step: not worst(cells, slice(step + 1))[2] <= allowed)
    if not (step or start):
        raise UntraceableError(
            f"Layer {name!r} starts from a different state for each sample, one that is random or computed from the "
            "input. A Recorder can watch a run from any state."
        )
    afresh = cells._replace(start=torch.zeros_like(cells.start))
    if step and worst(afresh, slice(step, step + 1))[2] <= allowed:
        raise MisfitError(
            f"The state of layer {where} was reset halfway, at step {step}. Record one run at a time. {ARGUMENTS_HINT}"
        )
    raise UntraceableError(
        f"At step {step}, layer {where} did not follow its rule with the wiring of the last step. Its input may be "
        "computed differently from step to step (BNTT, a switch, a convolution over time), a subclass may have "
        "changed the rule, or its state was changed between two steps or starts at random."
    )
