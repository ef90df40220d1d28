"""The Structure of a model: its layers and its decision, as its runs under the tape show them."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch

from snn_tsa.capture.decision import Decision, Ending, ModelOutput, choose
from snn_tsa.capture.layout import FOLDED_HINT, Place, Samples, places_in, series_at
from snn_tsa.capture.model import Modules, kind_of, label, tensors_of
from snn_tsa.capture.options import CheckOptions, RunOptions
from snn_tsa.capture.sandbox import AXIS_HINT, Layout, Results, Sandbox, Taped
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError, warn
from snn_tsa.tape.entries import Snapshot, is_signal, operands_in, storage
from snn_tsa.tape.exits import Exit, exit_that_matters
from snn_tsa.tape.flow import GATE, Crossing, Flow, threshold_of
from snn_tsa.tape.layers import Circuit, Series, SpikingLayer, layers_of
from snn_tsa.tape.log import WEIGHTED, Tape, without_collection
from snn_tsa.tape.passes import inputs_of, reach
from snn_tsa.values.network import Scaling
from snn_tsa.values.readouts import COUNT, MEAN, MEMBRANE, NOT_TO_BE_REACHED, RETURNED

NO_SAMPLES = (
    f"The rows of x do not stay apart up to the model's output, so they are no samples. {AXIS_HINT} {FOLDED_HINT}"
)
NO_SPIKES = "The model has no spiking layer: nothing that depends on x is held against a threshold and passed on."
NO_RESET = 2
"""snnTorch's number for `reset_mechanism="none"`."""


@dataclass(frozen=True, eq=False)
class Capture(Circuit):
    """One run under the tape. `source` is the input, or the spikes that were drawn from it, and `inputs` its values.

    `ending` has the tensors of the decision, unless the model returns none.
    """

    source: Series
    inputs: np.ndarray
    steps: int
    ending: Ending | None = None


class Structure:
    """What is known of one model on one `layout`. The first run settles it, and each run gives a Capture.

    Attributes:
        mixes: Whether a sample's result depends on the other samples through torch's operations.
        draws: Whether the model draws spikes from its input.
        tokens: Whether it looks its input up in a table.
        seeded: Whether it draws from the global generators, so that a sample's numbers depend on its batch.
        exit: The call by which a number leaves torch and changes the run, as `item` may, or None.
        readouts: For each of its results the readout, or None if it could be no decision.
        is_draft: Whether it will only be used once a run on all steps has borne it out, so that samples need not be
            followed through the tape.
        cells: The values that the tape holds for one sample at one step.
        weights: For `check`, and for each layer, the names of the weights and biases that its input passes last.
    """

    decision: Decision
    _drawn_axis: int | None
    settled = mixes = draws = tokens = seeded = False
    exit: Exit | None = None
    cells = 0
    is_draft = False

    def __init__(self, modules: Modules, layout: Layout, options: RunOptions, dtype: str) -> None:
        self.modules = modules
        self.layout = layout
        self.options = options
        self.dtype = dtype
        self.weights: dict[str, list[str]] = {}
        self._places: dict[Any, Any] = {}

    @property
    def interacts(self) -> bool:
        """Whether a sample's result may depend on the other samples."""
        return self.mixes or self.seeded or self.exit is not None

    @without_collection()
    def run(
        self, sandbox: Sandbox, inputs: np.ndarray, samples: np.ndarray, drawn: Any = None, **options: Any
    ) -> Capture:
        """Run `inputs` [time, batch, ...], which stand for `samples`. `drawn` spikes replace the model's own draws.

        `options` are those of the Tape.
        """
        if drawn is not None:
            spikes = torch.from_numpy(np.array(drawn)).to(sandbox.device)
            options["given"] = list(spikes) if self._drawn_axis is None else [spikes.movedim(0, self._drawn_axis)]
        play = partial(sandbox.taped, self.layout, inputs, samples, watch_exits=not self.settled, **options)
        taped = play()
        self.seeded = bool(sandbox.draws_globally)
        if not self.settled:
            self.exit = exit_that_matters(taped.exits, lambda place: play(falsified=place).tape)
            self._refuse_exits(taped)
        by_step = self.layout.stepwise or (self.layout.time_axis is None and self.layout.steps == 1)
        capture = self.read(taped.tape, taped.results, inputs, by_step and not self.options.scores)
        if isinstance(self.options, CheckOptions) and not self.weights:
            names = {storage(values): name for name, values in tensors_of(taped.modules) if "running_" not in name}
            self.weights = {name: _weights_into(layer, capture.flow, names) for name, layer in capture.layers.items()}
        return capture

    @torch.inference_mode(False)
    @torch.no_grad()
    def read(self, tape: Tape, results: Results, inputs: np.ndarray, by_step: bool) -> Capture:
        """The Capture of a run on `inputs` that gave these `results`, which may have come `by_step`."""
        flow = Flow(tape.entries, getattr(torch, self.dtype))
        batch = inputs.shape[1]
        for call in flow.calls.values():
            if call.name in WEIGHTED and call.result.place.itemsize == 2:
                raise UnsupportedModelError("The model computes in half precision. Take torch.autocast out of it.")
        steps = len(inputs) if self.layout.stepwise or self.layout.time_axis is not None else self.layout.steps
        source, inputs = self.source_on(tape, inputs)
        samples = Samples(flow, source, batch, self._places, self.is_draft)
        layers = layers_of(flow, steps, partial(_placed, samples))
        if not (layers or self.settled):
            raise InputError(NO_SAMPLES) if samples.mixed else UnsupportedModelError(NO_SPIKES)
        steps = steps or min((n for layer in layers.values() if (n := layer.spikes.size[0]) > 1), default=1)
        capture = Capture(flow, layers, source, np.asarray(inputs, self.dtype), steps)
        reading = ModelOutput(layers, samples, steps, results, by_step)
        if not self.settled:
            self.decision = self._decision(capture, reading)
            self.settled = True
            self.draws = bool(tape.draws)
            self.tokens = bool(flow.lookups)
            self._require_all_steps(capture)
            if tape.draws and tape.rearranged:
                warn(
                    "The model rearranges or transforms x before it draws spikes. The map is over those spikes, not "
                    "over x."
                )
        if self.decision.result is not None:
            if self.decision.result >= len(results):
                raise InputError(f"On {steps} steps the model returns no scores.")
            capture = replace(capture, ending=reading.ending(self.decision))
        self.cells = max(self.cells, ceil(tape.cells / (batch * steps)))
        self.mixes |= samples.mixed
        return capture

    def _require_all_steps(self, capture: Capture) -> None:
        """snnTorch's tutorials fix the number of steps, and would ignore the rest of a longer input."""
        name, first = next(iter(capture.layers.items()))
        calls = len(first.crossings)
        if not kind_of(self.modules.get(name)) or not 1 < calls < len(capture.inputs):
            return
        strengths, _ = reach(
            capture.flow, first.potentials.last_sample(calls), lambda _: True, capture.source.snapshots
        )
        if not capture.source.gather(strengths)[calls:].any():
            raise InputError(
                f"Layer {label(name, self.modules)} was called {calls} times for {capture.steps} steps. x must have as "
                "many steps as the model runs."
            )

    def _refuse_exits(self, taped: Taped) -> None:
        """Refuse a run in which the signal itself leaves torch and is needed: further on, or as the only result."""
        found = [self.exit] if self.exit else []
        if taped.results and not taped.returns_signal and (self.options.readout == "auto" or self.options.scores):
            found += taped.exits.found.values()
        for name, module, signal in found:
            if signal:
                raise UnsupportedModelError(
                    f"In {label(module, self.modules)} a signal leaves torch by {name}(), so its route cannot be "
                    "followed. Write that step with torch's operations, or do it outside the model."
                )

    def source_on(self, tape: Tape, inputs: np.ndarray) -> tuple[Series, np.ndarray]:
        """What a run on `inputs` explains, which is those or the spikes that were drawn from them, and its values.

        A model may draw one step at a time, or all steps in one tensor. Their axis there is kept as `_drawn_axis`.
        """
        batch = inputs.shape[1]
        time = None if self.layout.stepwise else self.layout.time_axis
        if not tape.draws:
            return series_at(inputs_of(tape), Place(1 if time == 0 else 0), batch, time), inputs
        snapshots = inputs_of(tape, "drawn")
        shape = snapshots[0].operand.shape
        if any(drawn.shape != shape for _, drawn in snapshots):
            raise UnsupportedModelError("The model draws random spikes in more than one place.")
        if len(snapshots) > 1 or self.layout.stepwise or len(shape) < 3:
            time = None  # Each draw is one step.
        elif time is not None:
            time = min(time, len(shape) - 1)
        elif shape[:-1] == inputs.shape[1:] and _spreads_along_last_axis(tape, snapshots[0]):
            time = len(shape) - 1  # The draw has added that axis to a static input.
        else:
            time = 0 if shape[1] == batch else 1  # Of the first two axes, it is the one without the samples.
        self._drawn_axis = time
        axis = 1 if time == 0 else 0
        source = series_at(snapshots, Place(axis) if shape[axis] == batch else Place(0, "outer"), batch, time)
        drawn = array(source.values)
        flattened = drawn.shape[2:] == (inputs[0, 0].size,) and not tape.rearranged
        return source, drawn.reshape(drawn.shape[:2] + inputs.shape[2:]) if flattened else drawn

    def _decision(self, capture: Capture, reading: ModelOutput) -> Decision:
        """The result that is the decision. Without one, the last layer's own activity is read."""
        flow = capture.flow
        layers = capture.layers
        readout = self.options.readout
        fires = {name for name, layer in layers.items() if _fires(layer, self.modules.get(name))}
        each = list(map(reading.described, range(len(reading.results))))
        self.readouts = [d.readout if d else None for d in each]

        def is_handed_back(decision: Decision) -> bool:
            """Whether a result is a recurrent current, which is only to be passed in again."""
            loops = (flow.calls[position] for position in capture.feedback.loops)
            return any(flow.lineage(call.result).weight == decision.lineage.weight for call in loops)

        if possible := list(filter(None, each)):
            found = [d for d in possible if not (len(possible) > 1 and d.weights and is_handed_back(d))]
            decision = choose(found or possible, list(layers), fires, readout)
            is_probability = decision.lineage.kind == GATE and decision.width == 1 and not decision.scaling.squash
            if is_probability and self.options.task == "classes":
                raise InputError("The model's one output looks like a probability. Pass its logit: scores=torch.logit.")
        elif reading.samples.mixed:
            raise InputError(NO_SAMPLES)
        else:
            decision = Decision(list(layers)[-1])
            has_ending = any(readout == "auto" or is_signal(result[-1].operand) for result in reading.results)
            if has_ending or layers[decision.layer].sites & flow.sending:
                raise UnsupportedModelError(
                    f"After its layer {decision.layer!r} the model returns no scores, but a label, or something else "
                    "without a slope or a batch axis. Return the scores from forward, or pass scores= if they are "
                    "among its results. For the times of its first spikes, pass readout='first-spike'. "
                )
        only_pools = not (decision.signal or decision.weights)
        reads_pool = readout in (COUNT.name, MEAN.name, decision.readout.name) and decision.readout is not RETURNED
        if only_pools and readout != "auto" and not reads_pool:
            decision = Decision(decision.layer)  # It has no membranes or spike times of its own to read.
        if decision.signal == "spikes" and not decision.pooled and decision.layer not in fires:
            decision = replace(decision, readout=MEMBRANE, scaling=Scaling())
        return decision


def _spreads_along_last_axis(tape: Tape, drawn: Snapshot) -> bool:
    """Whether spikes were drawn from rates that are the same along that axis."""
    entry: Any = tape.entries[drawn.position - 1]
    return bool((entry.rates.values == entry.rates.values[..., :1]).all())


def _placed(samples: Samples, name: str, crossings: list[Crossing], steps: int) -> Series | None:
    """A layer's membranes. One that applies its threshold once may have all steps in that tensor."""
    snapshots = [crossing.membrane for crossing in crossings]
    batch = samples.batch
    options: dict[Any, Series] = {}
    own = snapshots[0].operand.shape
    for place in places_in(own, batch):
        time = None
        shape, axis = place.unfolded(own, batch)
        if len(snapshots) == 1 and steps != 1 and len(shape) > 2:
            usual = 0 if axis == 1 else None  # What comes before the samples is mostly time.
            time = next((other for other, size in enumerate(shape) if other != axis and size == steps), usual)
        options[place] = series_at(snapshots, place, batch, time)
    return options.get(samples.place_of(name, options, crossings))


def _fires(layer: SpikingLayer, module: Any) -> bool:
    """Whether a layer is meant to fire. One that never resets, or has a threshold out of reach, only integrates."""
    kind = kind_of(module)
    if kind and "LSTM" not in kind and getattr(module, "reset_mechanism_val", None) == NO_RESET:
        return False  # An LSTM forgets by its gates, and needs no reset.
    return bool(threshold_of(layer.crossings[-1]).min() < NOT_TO_BE_REACHED)


def _weights_into(layer: SpikingLayer, flow: Flow, names: dict[int, str]) -> list[str]:
    """The names of the tensors in the last weights or norm on the way by which input first reaches a layer.

    So recurrent weights are not among them. `names` has the name of each of the model's tensors, by its storage.
    """
    first = layer.crossings[layer.potentials.arrival]
    on_the_way = {first.call.result.key}
    for call in flow.giving(on_the_way, first.position + 1):
        if call.name in WEIGHTED or "_norm" in call.name:
            keys = [operand.key for operand in operands_in(call.args)]
            return [name for key, name in names.items() if key in keys]
        # What lies before spikes leads into their own layer.
        on_the_way |= {operand.key for operand in call.signals if not flow.is_spikes(operand)}
    return []
