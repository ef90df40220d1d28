"""`check`: why a network does not learn. Each kind of fault has a function here that looks for it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.model import Weights, modules_of, replacing, tensors_of
from snn_tsa.capture.options import CheckOptions, RunOptions, run_options, with_run_options
from snn_tsa.capture.sandbox import ModelFailed
from snn_tsa.capture.untaped import TrainingPass, Untaped
from snn_tsa.errors import InputError
from snn_tsa.methods.flips import by_sample
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, ModelRunner, open_runner
from snn_tsa.tape.log import hookable
from snn_tsa.values.arguments import as_array, by_cell
from snn_tsa.values.network import Connection
from snn_tsa.values.network.graph import incoming, is_recurrent
from snn_tsa.values.network.operations import Bias
from snn_tsa.values.objectives import alike, share_alike
from snn_tsa.values.readouts import Activity
from snn_tsa.values.recording import Recording
from snn_tsa.values.results import QUANTILES, Checkup
from snn_tsa.values.tables import Table

SAMPLED_MEMBRANES = 4096
"""How many membranes of each batch the quartiles are taken from."""


class Vitals:
    """What one layer did in the batches that were added.

    Attributes:
        rates: Each neuron's mean firing rate.
        counts: Each sample's number of spikes.
        membranes: Some of its membranes, with the lowest and the highest, in units of the mean size of its `threshold`.
    """

    rates: Any = 0
    counts = membranes = np.zeros(0)

    def add(self, run: Run, layer: str, samples: int) -> None:
        """Measure one batch of an input that has so many `samples` in all."""
        spikes = run.spikes(layer)
        fired = spikes > 0 if spikes.all() else spikes != 0  # Some neurons send -1 at rest.
        counts = fired.sum(0, dtype=np.int32).reshape(len(run.at), -1)
        self.rates += counts.sum(0) / samples / len(fired)
        self.counts = np.append(self.counts, counts.sum(1))
        excess, self.threshold = run.excess(layer)
        some = np.random.default_rng(0).choice(excess.ravel("K"), SAMPLED_MEMBRANES)
        some = np.append(some, [excess.min(), excess.max()]).astype(float)
        self.membranes = np.append(self.membranes, 1 + some / (self.threshold or 1))


@dataclass
class Patient:
    """A model with its input `x` as the user gave it, measured layer by layer over all batches.

    Attributes:
        weights: For each layer of a module, the names of the weights and biases that lead into it.
        untaped: Runs the user's own code, if there is some and it returns its decision.
        run: The last batch.
        senders: The layers whose spikes are needed, by a later layer or by the readout.
        stimulated: Which samples have any input.
    """

    model: Any
    x: np.ndarray
    options: RunOptions
    request: Request

    weights: Any = None
    untaped: Untaped | None = None
    has_tokens = False

    def __post_init__(self) -> None:
        runner = self.runner = open_runner(self.model, self.x, self.options)
        self.checks = Checks()
        self.vitals: dict[str, Vitals] = defaultdict(Vitals)
        scores = []
        stimulated = []
        for samples, run in runner.runs():
            self.checks.note_labels(run, self.request.true_labels(runner, run, samples), runner.rule_is_known)
            scores.append(run.scores)
            stimulated.append(by_sample(run.inputs != 0).any(1))
            for name in run.layers:
                self.vitals[name].add(run, name, runner.batch)
        self.run = run
        self.scores = np.concatenate(scores)
        self.stimulated = np.concatenate(stimulated)
        self.labels = self.request.true_labels(runner, run)
        self.accuracy = share_alike(run.objective.prediction(self.scores), self.labels)
        needs_output = run.reads_spikes
        if isinstance(runner, ModelRunner):
            decision = runner.structure.decision
            self.weights = runner.structure.weights
            self.has_tokens = runner.structure.tokens
            if decision.result is not None:
                self.untaped = Untaped(runner.sandbox, runner.layout, decision, needs_output)
            # Behind a very high threshold the membranes are read by default, even if the model returns only spikes.
            needs_output |= decision.signal == "spikes" and runner.options.readout == "auto"
        self.senders = [*run.fired, run.output] if needs_output else run.fired

    def with_weights(self, weights: Weights) -> "Patient":
        """The Patient whose module has other values for the tensors of these names."""
        return replace(self, model=replacing(modules_of(self.model), weights).of_model(self.model))

    def weights_into(self, layer: str) -> list[str]:
        """The names of a module's weights into a layer, or for a Network those of the layers that they come from."""
        if self.weights:
            return [name for name in self.weights[layer] if not name.endswith("bias")]
        forward = (c for c in incoming(self.model, layer) if not is_recurrent(self.model, c))
        return [c.source for c in forward if any(operation.learned for operation in c.operations)]

    def with_gain(self, layer: str, gain: float, bias_gain: float) -> "Patient":
        """The Patient in which the weights into a layer, and the biases that go with them, are multiplied."""
        names = self.weights_into(layer)
        if self.weights:
            own = dict(tensors_of(modules_of(self.model)))
            scaled = self.weights[layer]
            return self.with_weights({name: own[name] * (gain if name in names else bias_gain) for name in scaled})
        connections = tuple(
            _amplified(c, gain, bias_gain) if c.target == layer and c.source in names else c
            for c in self.model.connections
        )
        return replace(self, model=replace(self.model, connections=connections))


def _amplified(connection: Connection, gain: float, bias_gain: float) -> Connection:
    """The connection with gains on its last weights, and on the biases after those."""
    operations = list(connection.operations)
    for place, operation in reversed(list(enumerate(operations))):
        if isinstance(operation, Bias):
            operations[place] = operation.with_fields(offset=bias_gain * operation.offset)
        elif operation.learned:
            operations[place] = operation.with_fields(weight=gain * operation.weight)
            break
    return replace(connection, operations=tuple(operations))


SATURATED = 0.75
"""The firing rate above which a layer is saturated."""
WAKEFUL = 0.05
CALM = 0.3
"""The firing rates that a gain is to bring a silent and a saturated layer to."""
GAINS = [2**power for power in range(15)]
ODD_SIZE = 4
"""The factor by which the input's typical value must differ from 1, before its scale is suspected."""
OVERDRIVEN = 10
"""How many thresholds wide the middle half of a first layer's membranes may be, on input of such an odd size."""
DEAF = 0.03
"""The share by which a layer's spike counts differ between samples, below which it may fire by its bias alone."""
VANISHED = 1e-5
"""The share of a later layer's gradient below which a layer's own counts as none."""
GRADIENT_SAMPLES = (16, 128)
"""The gradient is taken on a few samples, and on more only if it misses a layer."""
FORGOTTEN = 0.05
"""Input is forgotten if its effect is less than this share of what it would be at the end."""
FAINTEST_TRACE = 1e-4
"""The same share, for input that still sways the decisions."""
GOOD_ACCURACY = 0.9
"""The accuracy from which no rerun is spent on a network whose layers look sound."""


class Finding(NamedTuple):
    kind: str
    layer: str
    evidence: str
    advice: str


@with_run_options(but=("silence", "channels"))
def check(model: Model, x: Any, labels: Any = None, **options: Any) -> Checkup:
    """Look for the faults that keep a network from learning, and test the advice on copies of it.

    The model may be trained or not. The kinds of finding are "input-scale", "silent", "saturated", "blocked-gradient",
    "leftover-state", "forgets" and "ties".

    Args:
        x: A typical batch, such as one that you train on.
        labels: The true class or value of each sample. They give the accuracy, and show which steps hold the answer.

    The other arguments are those of `explain`.
    """
    if isinstance(model, Recording):
        raise InputError(
            "check reruns the model, so it takes a Network and an input, "
            "such as recording.network and recording.inputs."
        )
    request = Request(labels=labels)
    running = CheckOptions(**vars(run_options(options, request.labels)))
    patient = Patient(model, as_array(x), running, request)
    if not patient.vitals:
        raise InputError("This Network has no layer of neurons, so there is nothing to check.")
    leftover = list(_leftover_state(patient))
    training, notes = _training_pass(patient)
    if training.statistics:
        patient = patient.with_weights(training.statistics)
        notes.append("The batch norms have seen no data yet, so they were given the statistics of x, as in training.")
    of_activity = list(_input_scale(patient)) or _silent_or_saturated(patient, iter(patient.vitals))
    findings = [*of_activity, *_blocked_gradient(patient, model, training, bool(of_activity)), *leftover]
    if not of_activity:
        findings += list(_forgets(patient)) or _ties(patient)
    if not findings:
        patient.checks.check_readout()
    run = patient.run
    gradients = _gradients(patient, training)
    notes.append(f"The decision is read from {run.readout.describe(run.output, run.activity)}.")
    layers = [
        {
            "layer": name,
            "neurons": vitals.rates.size,
            "rate": vitals.rates.mean(),
            "unused": np.mean(vitals.rates == 0),
            **{column: np.quantile(vitals.membranes, share) for column, share in QUANTILES.items()},
            "gradient": gradients.get(name, np.nan),
        }
        for name, vitals in patient.vitals.items()
    ]
    return Checkup(Table(findings, columns=Finding._fields), Table(layers), patient.accuracy, tuple(notes))


def _fault(patient: Patient, layer: str) -> str | None:
    """Whether a layer is "silent" or "saturated". Samples without any input have a right to be silent."""
    if layer not in patient.senders:
        return None
    vitals = patient.vitals[layer]
    counts = vitals.counts
    if patient.stimulated.any():
        counts = counts[patient.stimulated]
    if layer != patient.run.output:
        silent = counts.mean() < 1
    elif patient.run.objective.exclusive and vitals.rates.size > 1:
        silent = np.mean(counts > 0) < 0.5
    else:  # Here silence is an answer too.
        silent = not counts.any()
    if silent:
        return "silent"
    return "saturated" if vitals.rates.mean() > SATURATED else None


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))


def _outcome(after: Patient, layer: str) -> str:
    """What a rerun with some advice gave."""
    accuracy = "" if after.accuracy is None else f", and the accuracy was {after.accuracy:.0%}"
    return f"In a rerun, {layer!r} then fired at a rate of {after.vitals[layer].rates.mean():.2g}{accuracy}."


def _activity(patient: Patient, layer: str) -> str:
    """How much a layer fires, as evidence."""
    vitals = patient.vitals[layer]
    return (
        f"It fires for {np.count_nonzero(vitals.counts)} of {patient.runner.batch} samples, at a rate of "
        f"{vitals.rates.mean():.2g}. Its highest membrane is {vitals.membranes.max():.3g} times its threshold of "
        f"{vitals.threshold:.3g}."
    )


def _input_scale(patient: Patient) -> Iterator[Finding]:
    """Values far from 1 are a fault if values near 1 cure the first layer, or raise the accuracy clearly."""
    x = patient.x
    first = next(iter(patient.vitals))
    if patient.has_tokens:
        return
    if not x.any():
        yield Finding("input-scale", first, "Every value of x is zero.", "Check how the input is read and encoded.")
        return
    sizes = abs(x)
    typical = sizes.sum(dtype=float) / np.count_nonzero(x != 0)
    peak = float(sizes.max())
    if any(1 / ODD_SIZE <= size <= ODD_SIZE for size in (typical, peak)):
        return
    ailing = _is_ill_fed(patient, first)
    if not ailing and (patient.accuracy is None or patient.accuracy >= GOOD_ACCURACY):
        return
    trial = replace(patient, x=x / peak)
    gained = (trial.accuracy or 0) - (patient.accuracy or 0)
    clearly = max(0.15, 2 / np.sqrt(patient.runner.batch))
    if gained > (-clearly if ailing and not _is_ill_fed(trial, first) else clearly):
        evidence = f"The values of x reach {peak:.3g}, and feed this layer. {_activity(patient, first)}"
        yield Finding("input-scale", first, evidence, f"Divide x by {peak:.3g}. {_outcome(trial, first)}")


def _is_ill_fed(patient: Patient, layer: str) -> bool:
    """Whether a layer is silent or saturated, fires alike for all samples, or is driven far beyond its threshold."""
    vitals = patient.vitals[layer]
    is_deaf = patient.runner.batch > 1 and vitals.counts.std() < DEAF * vitals.counts.mean()
    lower, upper = np.quantile(vitals.membranes, [0.25, 0.75])
    return _fault(patient, layer) is not None or is_deaf or upper - lower > OVERDRIVEN


def _silent_or_saturated(patient: Patient, layers: Iterator[str]) -> list[Finding]:
    """The next such layer. Its advice also cures, in signal order, each later one that then still has a fault."""
    for layer in layers:
        if kind := _fault(patient, layer):
            return [Finding(kind, layer, _activity(patient, layer), _cure(patient, layer, kind, layers))]
    return []


def _cure(patient: Patient, layer: str, kind: str, later: Iterator[str]) -> str:
    """The advice for a layer and for the `later` ones: the smallest of `GAINS` that gives a healthy rate.

    The bias is set to zero too, if a much smaller gain then does it. If no gain gives a healthy rate, it is enough
    that the fault ends.
    """
    silent = kind == "silent"
    if not (names := patient.weights_into(layer)):
        return "Change its threshold or its bias. This is untested, since no weights were found to lead into it."

    @cache
    def trial(gain: int, keeps_bias: bool) -> Patient:
        return patient.with_gain(layer, gain if silent else 1 / gain, keeps_bias)

    def is_enough(gain: int, keeps_bias: bool = False) -> bool:
        after = trial(gain, keeps_bias)
        rate = after.vitals[layer].rates.mean()
        return _fault(after, layer) != kind and (rate >= goal if silent else rate <= goal)

    what = _listed(names) if patient.weights else f"the weights from {_listed(names)} to {layer!r}"
    for goal in (WAKEFUL, 0) if silent else (CALM, SATURATED):  # noqa: B007
        place = bisect_left(GAINS, True, key=partial(is_enough, keeps_bias=True))
        keeps_bias = True
        if place > 1 and is_enough(GAINS[place - 2]):
            place = bisect_left(GAINS[: place - 2], True, key=is_enough)
            keeps_bias = False
        if place < len(GAINS) and not _fault(cured := trial(GAINS[place], keeps_bias), layer):
            advice = "" if keeps_bias else f"Set the bias that goes with {what} to zero. "
            if place:
                advice += f"{'Multiply' if silent else 'Divide'} {what} by {GAINS[place]}. "
            advice += _outcome(cured, layer)
            for left in _silent_or_saturated(cured, later):
                advice += f" That leaves {left.layer!r} {left.kind}. {left.advice}"
            return advice
    return (
        f"Change its threshold or its bias. Scaling {what} by factors of up to {GAINS[-1]:,} did not help in reruns. "
        "Check also that these weights are not all zero, or all of one sign."
    )


def _training_pass(patient: Patient) -> tuple[TrainingPass, list[str]]:
    """The model's own gradient, and a note if there is none to be had."""
    untaped = patient.untaped
    batch = patient.runner.batch
    nothing = TrainingPass({}, {})
    if untaped is None:
        return nothing, [
            "The gradient and leftover state were not checked. That takes a torch model that returns its output."
        ]
    for count in GRADIENT_SAMPLES:
        count = {"any": min(count, batch), "whole": batch, "single": 1}[untaped.layout.batching]
        try:
            training = untaped.training_pass(np.arange(count) * batch // count)
        except ModelFailed as error:
            return nothing, [f"The gradient was not checked, since the model fails in train mode: {error.__cause__}"]
        gradients = _gradients(patient, training)
        if count == batch or all(gradients.values()):
            break
    unknown = _listed(name for name in patient.vitals if name not in gradients)
    if training.error or not unknown:
        return training, []
    return training, [f"The gradient of {unknown} was not checked, since no parameters were found for it."]


def _gradients(patient: Patient, training: TrainingPass) -> dict[str, float]:
    """The size of the gradient by the weights into each layer, where that was measured."""
    each = {
        layer: [training.sizes[name] or 0.0 for name in patient.weights_into(layer) if name in training.sizes]
        for layer in patient.vitals
    }
    return {layer: float(np.max(sizes)) for layer, sizes in each.items() if sizes}


def _blocked_gradient(patient: Patient, model: Any, training: TrainingPass, has_cause: bool) -> Iterator[Finding]:
    """The last layer that the gradient misses. If it `has_cause` in a layer's activity, a small one is no finding."""
    if training.error:
        advice = "Mend the operation that this error names. If it is in place, as mem += x is, make a new tensor."
        yield Finding("blocked-gradient", list(patient.vitals)[-1], f"Autograd fails: {training.error}", advice)
    largest = 0.0
    trained = {name for name, values in tensors_of(modules_of(model)) if values.requires_grad}
    for layer, size in reversed(_gradients(patient, training).items()):
        names = patient.weights_into(layer)
        if all(training.sizes.get(name) is None for name in names):
            evidence = "is None: autograd has no route from the output to it."
            advice = (
                "Give this layer's spikes a surrogate gradient, since a plain comparison has none. Look also for "
                "detach(), .data or no_grad() between these weights and the next layer."
            )
        elif trained and trained.isdisjoint(names):  # A model may be frozen whole, for inference.
            evidence = "is None, since requires_grad is False."
            advice = "Unless you froze it on purpose, call requires_grad_() on it."
        elif not np.isfinite(size):
            evidence = f"is {size}."
            advice = (
                "Look for a division, root or logarithm at zero in or after this layer, or a surrogate that is steep."
            )
        elif size <= VANISHED * largest and not has_cause:
            evidence = f"has the size {size:.2g}, and the largest in a later layer is {largest:.2g}."
            advice = (
                "Give this layer a wider surrogate gradient, such as an arctangent: round(), sign() and a narrow one "
                "have no slope where its membranes lie. Check also that the weights after it are not zero."
            )
        else:
            largest = max(largest, size)
            continue
        yield Finding("blocked-gradient", layer, f"The gradient by {_listed(names)} {evidence}", advice)
        return


def _leftover_state(patient: Patient) -> Iterator[Finding]:
    """State in the user's model with which a call on `x` decides otherwise than from rest."""
    untaped = patient.untaped
    run = patient.run
    if untaped is None or not (cleared := list(patient.runner.cleared)):
        return
    samples = np.arange(1 if untaped.layout.batching == "single" else patient.runner.batch)

    def scores(at_rest: bool) -> np.ndarray:
        output = untaped.output(samples, at_rest)
        if untaped.decision.pooled:
            return run.objective.scores(logit(output[0]) if run.scaling.squash == "sigmoid" else output[0])
        at = np.full(len(samples), len(output) - 1)
        return run.scores_from(run.readout.scores(Activity(output, output, at)), at + 1)

    with suppress(ModelFailed):  # State of another batch size may stop the model, which changes no decision unseen.
        layers = hookable(untaped.sandbox.modules).keys() & patient.vitals
        if layers.issuperset(cleared) and untaped.discards(samples, cleared):
            return
        left = scores(at_rest=False)
        if not _differ(run, left, patient.scores[samples]).any():
            return
        if changed := _differ(run, left, scores(at_rest=True)).sum():
            holders = (name for name in patient.vitals if any(f"{part}.".startswith(f"{name}.") for part in cleared))
            evidence = (
                f"State of an earlier run is left in {_listed(sorted(cleared))}. It changes {changed} of "
                f"{len(samples)} decisions."
            )
            advice = (
                "Reset the neurons before each batch, if your loop does not yet: utils.reset(model) in snnTorch, "
                "functional.reset_net(model) in SpikingJelly, or reset_states(model) in Sinabs."
            )
            yield Finding("leftover-state", next(holders, cleared[0]), evidence, advice)


def _differ(run: Run, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each sample, whether two scores give other decisions, or in a regression values over 1% apart."""
    if run.objective.decides:
        return ~alike(*map(run.objective.prediction, (first, second)))  # type: ignore[arg-type]
    return (abs(first - second) > 0.01 * abs(second).max()).any(1)


def _forgets(patient: Patient) -> Iterator[Finding]:
    """The samples are told apart by early steps, which count for next to nothing beside the same steps at the end."""
    run = patient.run
    axis = patient.runner.time_axis
    if axis is None or patient.has_tokens or (patient.accuracy or 0) >= GOOD_ACCURACY:
        return
    end = _end_of_cue(np.moveaxis(patient.x, axis, 0), patient.labels if run.objective.exclusive else None)
    if not 0 < end <= 0.75 * run.steps:
        return
    x = run.inputs
    gap = run.steps - end
    order = np.random.default_rng(0).permutation(len(run.at))
    swapped = x.copy()
    swapped[:end, order] = x[:end, np.roll(order, 1)]
    after = run.rerun(swapped).scores
    early = abs(after - run.scores).mean()
    changed = _differ(run, after, run.scores).mean()
    late = abs(np.subtract(*(run.rerun(np.roll(each, gap, 0)).scores for each in (x, swapped)))).mean()
    if early < (FORGOTTEN if changed < 0.1 else FAINTEST_TRACE) * late:
        decays = {name: np.mean(run.decay(name)) for name in patient.vitals}
        layer = min(decays, key=lambda name: round(decays[name], 3))
        yield Finding(
            "forgets",
            layer,
            f"The samples are told apart by the first {end} of {len(x)} steps, but swapping those between samples "
            f"moves the scores by only {early:.2g}, against {late:.2g} if those steps come last. The layer keeps "
            f"{decays[layer]:.2g} of its membrane in a step.",
            f"To bridge {gap} steps, give the neurons a decay of about {np.exp(-1 / gap):.3g}, which is a time "
            f"constant of {gap} steps, or recurrent weights. Or sum the output over all steps.",
        )


def _end_of_cue(x: np.ndarray, labels: np.ndarray | None) -> int:
    """How many steps of `x` [time, batch, ...] it takes until the classes, or else the samples, differ little."""
    batch = x.shape[1]
    signal = _sum_of_squares(x)
    if labels is not None and 1 < len(classes := np.unique(labels)) < batch:
        # As in an analysis of variance, the spread within the classes tells how much of the whole is chance.
        within = sum(_sum_of_squares(x[:, labels == each]) for each in classes)
        signal -= within * (batch - 1) / (batch - len(classes))
    return np.flatnonzero(signal > signal.max() / 4).max(initial=-1) + 1


def _sum_of_squares(x: np.ndarray) -> np.ndarray:
    """For each step of `x` [time, batch, ...], how far the samples lie from their mean."""
    x = by_cell(x).astype(np.float32)  # The only copy: `var` would make two of booleans.
    x -= x.mean(1, keepdims=True)
    return np.einsum("tbc,tbc->t", x, x)


def _ties(patient: Patient) -> list[Finding]:
    """Most of the decisions rest on the rule for ties."""
    tied = patient.run.objective.ties(patient.scores)[patient.stimulated]
    if 2 * tied.sum() <= len(tied):
        return []
    evidence = f"The highest scores are equal for {tied.sum()} of {len(tied)} samples, so the lowest such class wins."
    advice = (
        "Check that the output's weights differ from class to class. If its spike counts are small, run more steps, "
        "lower its threshold, or decide by its membranes."
    )
    return [Finding("ties", patient.run.output, evidence, advice)]
