"""Which maps of an Explanation are drawn, and the words that go with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.plots.style import short_names
from snn_tsa.plots.timing import Clock
from snn_tsa.values.arguments import indices, whole_number
from snn_tsa.values.explanation import (
    Explanation,
    by_target,
    class_name,
    credit_to,
    is_regression,
    named_rival,
    objective_of,
    predicted_text,
    strongest_rival,
    target_name,
)

OUTPUT_WORDS = {"classes": ("class", "classes"), "multilabel": ("label", "labels"), "regression": ("output", "outputs")}
"""What each task calls one of its scores, and several."""
MOST_OUTPUTS = 10


@dataclass(frozen=True, eq=False)
class Panel:
    """One map of one sample, with its input: both [time, channels] or [time, channels, height, width].

    Panels of the same `group` share a colour scale.
    """

    values: np.ndarray
    inputs: np.ndarray
    title: str
    source: Explanation
    at: int
    group: int = 0


def drawn_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """One step's shape as (channels,), or as (channels, height, width) if it is like an image."""
    if sum(size > 1 for size in shape) <= 1:
        return (prod(shape),)
    return (prod(shape[:-2]), *shape[-2:])


def channel_names(e: Explanation) -> tuple[str, ...] | None:
    """The names, if they belong to the channels of `drawn_shape`."""
    return e.channels if e.channels and len(e.channels) == drawn_shape(e.inputs.shape[2:])[0] else None


def row_unit(e: Explanation) -> str:
    return "Channel" if e.layer is None else f"Neuron of {e.layer or 'the layer'}"


def checked_explanation(e: Any, shape: Any = None) -> Explanation:
    """`e`, with each step of it laid out in `shape` if that is given."""
    if not isinstance(e, Explanation):
        raise InputError(f"Expected an Explanation, not {type(e).__name__}.")
    if not len(e):
        raise InputError("This Explanation holds no samples.")
    if shape is None:
        return e
    cells = prod(e.inputs.shape[2:])
    if not isinstance(shape, tuple | list) or prod(whole_number(n, "Each size in shape") for n in shape) != cells:
        raise InputError(f"shape must be sizes that multiply to {cells}, the cells of one step, not {shape!r}.")
    values = e.values.reshape(*e.values.shape[: e.target.ndim + 1], *shape)
    return replace(e, values=values, inputs=e.inputs.reshape(*e.inputs.shape[:2], *shape), channels=None)


def checked_sample(sample: Any, batch: int) -> int:
    if isinstance(sample, bool) or not isinstance(sample, int | np.integer) or not -batch <= sample < batch:
        raise InputError(f"sample must be a whole number from 0 to {batch - 1}, not {sample!r}.")
    return int(sample) % batch


def chosen_maps(e: Explanation, sample: int, asked: Any, most: int) -> list[int]:
    """Places along the class axis: those `asked` for, or else of the `most` classes that score highest."""
    targets = by_target(e)[1][:, sample].tolist()
    if asked is None:
        ranked = sorted(targets, key=lambda c: 0 if e.target_layer else -e.scores[sample, c])
        return sorted(targets.index(target) for target in ranked[:most])
    listed = list(asked) if isinstance(asked, list | tuple | range | np.ndarray) else [asked]
    if not listed:
        raise InputError("targets must name at least one class.")
    wanted = [int(indices(name, "targets", 1, e.scores.shape[1], e.classes)[0]) for name in listed]
    if missing := [target for target in wanted if target not in targets]:
        raise InputError(
            f"This Explanation has no map of {class_name(e, missing[0])} for sample {sample}. "
            'Explain with target="all" to get every class.'
        )
    return [targets.index(target) for target in wanted]


def largest(sizes: np.ndarray, most: int) -> np.ndarray:
    """The places of the `most` largest `sizes`, in their own order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:most])


def shown_outputs(scores: np.ndarray, decisions: list[np.ndarray]) -> list[int]:
    """The outputs that get a line: first those in `decisions`, then those with the highest `scores`.

    Each of `decisions` holds a class for each step, or a mask of labels [steps, labels].
    """
    held = np.zeros(len(scores))
    for decided in decisions:
        each_step = decided if decided.ndim > 1 else decided[:, None] == np.arange(len(scores))
        held += each_step.mean(0) + 2 * each_step[-1]
    return np.sort(np.lexsort((-scores, -held))[:MOST_OUTPUTS]).tolist()


def panel_of(e: Explanation, sample: int, place: int, title: str, group: int = 0) -> Panel:
    shape = (len(e.inputs), *drawn_shape(e.inputs.shape[2:]))
    values, inputs = by_target(e)[0][place, :, sample], e.inputs[:, sample]
    return Panel(values.reshape(shape), inputs.reshape(shape), title, e, int(e.at[sample]), group)


def is_image(e: Explanation) -> bool:
    return len(drawn_shape(e.inputs.shape[2:])) > 1


def chosen_credit(asked: Any, summed: bool, values: np.ndarray, inputs: np.ndarray) -> str:
    """What was `asked` for, or else "spikes" for a map that also credits silences and is to be `summed`.

    In a sum, as in an image or a summary, the many silences would drown the few spikes.
    """
    if asked is None:
        both = summed and all(credit_to(kind, values, inputs).any() for kind in ("spikes", "silences"))
        return "spikes" if both else "all"
    return asked


def credit_text(kind: str) -> str:
    return "" if kind == "all" else f"credit to {kind} only"


def credited(panel: Panel, kind: str, title: str) -> Panel:
    return replace(panel, values=credit_to(kind, panel.values, panel.inputs), title=title)


def shortener(e: Explanation) -> Callable[[str], str]:
    """Shortens the name of a class, so that it still differs from the others."""
    known = dict(zip(e.classes or (), short_names(e.classes or ()), strict=True))
    return lambda name: known.get(name, name)


def method_text(e: Explanation) -> str:
    return f"{e.method} at layer {e.layer}" if e.layer else e.method


def target_text(e: Explanation, sample: int, place: int) -> str:
    short = shortener(e)
    text = short(target_name(e, by_target(e)[1][place, sample]))
    if (rival := named_rival(e, sample, place)) is not None:
        text += f", not {short(class_name(e, rival))}"
    return text


def question_text(e: Explanation, sample: int, place: int) -> str:
    return f"{'what drives' if is_regression(e) else 'why'} {target_text(e, sample, place)}"


def title_text(e: Explanation, sample: int, place: int) -> str:
    """The question that one map answers. A map of the lead over all other classes also names the strongest of them."""
    question = question_text(e, sample, place)
    of_lead = e.margin is not None and objective_of(e).exclusive and not e.target_layer
    if not of_lead or named_rival(e, sample, place) is not None:
        return question
    target, scores = by_target(e)[1][place, sample], e.scores[sample]
    rival = strongest_rival(e, sample, target)
    name = shortener(e)(class_name(e, rival))
    if len(scores) == 2:
        return f"{question}, not {name}"
    if np.count_nonzero(np.delete(scores, target) == scores[rival]) > 1:
        return f"{question}, not the others"
    return f"{question}, not the others (led by {name})"


def decision_text(e: Explanation, sample: int, clock: Clock) -> str:
    text = predicted_text(e, sample, shortener(e), f" at {clock.text(int(e.at[sample]))}")
    if len(e) > 1 or e.samples[0]:
        return f"Sample {e.samples[sample]}: {text}"
    return text if is_regression(e) and e.classes else capital(text)  # A name keeps its case.


def sign_words(e: Explanation) -> tuple[str, str]:
    """What blue and red cells do."""
    return ("lowers", "raises") if is_regression(e) else ("opposes", "supports")


def scale_text(e: Explanation) -> str:
    return "← {}    {} →".format(*sign_words(e))


def samples_text(count: int) -> str:
    return f"{count:,} sample{'s' * (count != 1)}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def colour_limits(panels: list[Panel], maps: list[np.ndarray]) -> list[float]:
    """For each panel, the largest size among the `maps` of its group."""
    sizes = [(panel.group, float(np.abs(values).max())) for panel, values in zip(panels, maps, strict=True)]
    return [max(size for group, size in sizes if group == panel.group) for panel in panels]
