"""Apply a method to a subject, batch by batch, and gather one Explanation."""

from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import numpy as np

from snn_tsa.capture.readout_names import FUNCTION, softmax
from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.methods import METHODS, method_named
from snn_tsa.methods.attribution import Attribution
from snn_tsa.runs.decision import Decision, Recorded
from snn_tsa.runs.subjects import Subject
from snn_tsa.values.arguments import checked_names, indices
from snn_tsa.values.explanation import Explanation, arrays_of
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import sends_spikes

Names = tuple[str, ...] | None


@dataclass(frozen=True)
class Question:
    """The arguments of `explain` that say what to explain and how, as the user gave them."""

    method: str = "tsa-ns"
    target: Any = None
    against: Any = None
    at: Any = -1
    layer: str | None = None
    channels: Any = None
    classes: Any = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        used = [name for name in ("against", "layer") if getattr(self, name) is not None]
        method_named(self.method, [*used, *self.options])
        for name in ("channels", "classes"):  # Every batch reads them, which a generator would not survive.
            object.__setattr__(self, name, checked_names(getattr(self, name), None, name))

    @property
    def needs_network(self) -> bool:
        return METHODS[self.method].needs_network or self.layer is not None


def explain_subject(subject: Subject, question: Question, batch_size: int | None = None) -> Explanation:
    whole: Explanation | None = None
    doubts, lock = Doubts(question), Lock()

    def work(samples: slice, decision: Decision) -> None:
        nonlocal whole
        part = explain_batch(decision, question, samples, subject.batch)
        with lock:
            doubts.note(decision)
            whole = _room_for(part, subject.batch) if whole is None else whole
        for (_, room, axis), (_, values, _) in zip(arrays_of(whole), arrays_of(part), strict=True):
            room[(*[slice(None)] * axis, samples)] = values

    subject.each(work, question.at, batch_size)
    assert whole is not None
    doubts.report()
    return replace(whole, time_axis=subject.time_axis if whole.layer is None else _layer_axis(subject))


def _layer_axis(subject: Subject) -> int | None:
    """A hidden layer has another shape than `x`, so only the order of time and batch carries over."""
    return subject.time_axis and 1


def explain_batch(decision: Decision, question: Question, samples: slice, batch: int) -> Explanation:
    """Explain `decision`, which holds `samples` of the `batch` that `question` speaks of."""
    method, scores = METHODS[question.method], decision.scores
    layer, inputs, hidden = question.layer, decision.inputs, question.layer is not None and not method.maps_input
    channels, classes = names_for(decision, None if hidden else question.channels, question.classes)
    if layer is not None:
        assert isinstance(decision, Recorded)
        _check_layer(decision.recording.network, layer, hidden=hidden)
        if hidden:  # Names that fit the input are those of the input.
            inputs = decision.source(layer)
            own = question.channels if _fitting(question.channels, decision.inputs.shape[2]) is None else None
            channels = checked_names(own, inputs.shape[2], "channels")

    def chosen(value: Any, name: str) -> np.ndarray:
        return indices(value, name, batch, scores.shape[1], classes)[samples]

    given: dict[str, Any] = {"layer": layer, "against": None}
    if question.against is not None:
        given["against"] = chosen(question.against, "against")
    options = {name: value for name, value in given.items() if name in method.options} | question.options
    if isinstance(question.target, str) and question.target == "all":
        check_cells(scores.shape[1] * batch * inputs[:, 0].size, "A map for every class", "Choose one target.")
        target = np.indices(scores.shape[::-1])[0]
        each = [method.attribute(decision, row, **options) for row in target]
        found = Attribution(*(None if parts[0] is None else np.stack(parts) for parts in zip(*each, strict=True)))  # type: ignore[arg-type]
    else:
        target = decision.prediction if question.target is None else chosen(question.target, "target")
        found = method.attribute(decision, target, **options)

    readout = decision.verdict.readout
    return Explanation(
        values=found.values,
        inputs=inputs,
        prediction=decision.prediction,
        target=target,
        at=decision.at,
        scores=scores,
        probabilities=softmax(scores),
        method=question.method,
        readout=readout if isinstance(readout, str) else FUNCTION,
        channels=channels,
        classes=classes,
        margin=found.margin,
        bias_share=found.bias_share,
        residual=found.residual,
        against=options.get("against"),
        layer=layer if hidden else None,
        options={name: np.asarray(value).tolist() for name, value in options.items() if name != "against"},
    )


def names_for(decision: Decision, channels: Any, classes: Any) -> tuple[Names, Names]:
    """The user's names of the input channels and of the classes, or else the Network's."""
    network = decision.recording.network if isinstance(decision, Recorded) else None
    count = decision.scores.shape[1]
    return (
        checked_names(channels, decision.inputs.shape[2], "channels") or (network.channels if network else None),
        checked_names(classes, count, "classes") or _fitting(network and network.classes, count),
    )


def _fitting(names: Any, count: int) -> Any:
    return names if names is not None and len(names) == count else None


def _check_layer(network: Network, layer: str, *, hidden: bool) -> None:
    names = [name for name, spec in network.layers.items() if spec.neuron and not (hidden and name == network.output)]
    if layer not in names:
        raise InputError(
            f"layer must name a {'hidden ' * hidden}layer of neurons, not {layer!r}. "
            f"This network has: {', '.join(map(repr, names)) or 'none'}."
        )


def _room_for(part: Explanation, batch: int) -> Explanation:
    check_cells(
        part.values.size // len(part) * batch,
        "The explanation",
        "Pass fewer samples, or use explain_dataset.",
    )
    arrays: dict[str, Any] = {
        name: np.empty((*values.shape[:axis], batch, *values.shape[axis + 1 :]), values.dtype)
        for name, values, axis in arrays_of(part)
    }
    return replace(part, **arrays)


class Doubts:
    """Gathers, over all batches, what the user should be warned of once."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self._caveat: str | None = None
        self._fired: dict[str, bool] = {}
        self._samples = self._undecided = 0

    def note(self, decision: Decision) -> None:
        verdict = decision.verdict
        self._samples += len(verdict.at)
        if verdict.reads_spikes:
            self._undecided += int((~verdict.scores.any(1)).sum())
        if isinstance(decision, Recorded):
            recording, caveat = decision.recording, METHODS[self._question.method].caveat
            self._caveat = caveat(recording.network, self._question.layer) if caveat else None
            hidden = (name for name in recording.spikes if name != recording.output)
            for name in (name for name in hidden if sends_spikes(recording.network, name)):
                spikes = recording.spikes[name][: verdict.at.max() + 1]
                glance = spikes[::-32]  # It nearly always settles the matter.
                self._fired[name] = self._fired.get(name) or bool(glance.any() or spikes.any())

    def absorb(self, other: "Doubts") -> None:
        """Take over what was noted elsewhere, about other samples."""
        self._caveat = other._caveat
        self._fired |= {name: fired or self._fired.get(name, False) for name, fired in other._fired.items()}
        self._samples += other._samples
        self._undecided += other._undecided

    def report(self) -> None:
        if self._caveat:
            warn(self._caveat)
        if silent := [name for name, fired in self._fired.items() if not fired]:
            warn(
                f"Layer {silent[0]!r} never fires, so no input spike has a route through it, and the map is empty or "
                "shows only silences. Check the scale of the input and the layer's threshold."
            )
        if self._undecided:
            warn(
                f"No output neuron fires for {self._undecided} of {self._samples} samples. Their scores all tie, so "
                "the prediction is class 0 and the map may be empty. If the model decides by its membranes, pass "
                "readout='membrane', 'mean' or 'max'."
            )
