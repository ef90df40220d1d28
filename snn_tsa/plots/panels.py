"""Which maps of an Explanation are drawn, and the words that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, check_type
from snn_tsa.plots.excerpts import Excerpt
from snn_tsa.plots.style import short_names
from snn_tsa.values.arguments import as_array, indices, whole_number
from snn_tsa.values.explanation import (
    Explanation,
    Map,
    class_name,
    is_regression,
    map_of,
    predicted_text,
    strongest_rival,
    target_name,
)
from snn_tsa.values.results import counted

MOST_OUTPUTS = 10


@dataclass(eq=False)
class Panel:
    """What one Axes shows.

    Attributes:
        source: The Explanation that it comes from, for the names of things. It is a Map if there are `inputs`.
        values: A map, [time, channels] or [time, channels, height, width].
        group: Panels with an equal group share a colour scale.
        inputs: The input of the map. A mean of several maps has none.
        credit: Whether the values are the credit to "spikes", "silences" or "all" cells, or "" if they are no credit.
        under: The image [channels, height, width] that the map is laid over, or None.
    """

    source: Explanation
    values: np.ndarray
    title: str = ""
    group: Any = 0
    inputs: Any = None
    credit: str = ""
    under: Any = None


Grid = list[Sequence[Panel]]
"""Panels, row by row."""


def columns_of(rows: Grid, most: int) -> int:
    """Return the columns of a grid. A single row of more than `most` panels is wrapped evenly."""
    count = len(rows[0])
    return count if len(rows) > 1 else ceil(count / ceil(count / most))


def checked_images(given: Any, e: Explanation) -> np.ndarray:
    """Return the images that a user has `given` to lay the maps of `e` over."""
    images = as_array(given, "The images")
    if not is_image(e):
        raise InputError("Only a map with a height and a width can be laid over images, as of a convolutional layer.")
    if images.ndim != 4 or len(images) != len(e):
        raise InputError(
            f"The images must be [batch, channels, height, width], one for each of the {counted(len(e))}, but their "
            f"shape is {images.shape}. If the input has steps, sum over them first."
        )
    return images


def colour_limit(panel: Panel, sizes: dict[Panel, Any]) -> float:
    """Return the largest of the `sizes` in the group of a `panel`."""
    return max(size for other, size in sizes.items() if other.group == panel.group)


def drawable(e: Any, shape: Any = None) -> Explanation:
    """Return `e` with each step laid out as [channels], or as [channels, height, width] if it is like an image.

    `shape` is the image that a flattened input stands for.
    """
    check_type(e, Explanation, "Expected an Explanation")
    if not len(e):
        raise InputError("This Explanation holds no samples.")
    sizes = e.inputs.shape[2:] if shape is None else shape
    cells = prod(e.inputs.shape[2:])
    if not isinstance(sizes, tuple | list) or prod(whole_number(n, "Each size in shape") for n in sizes) != cells:
        raise InputError(f"shape must be sizes that multiply to {cells}, the cells of one step, not {shape!r}.")
    sizes = (cells,) if cells in (1, *sizes) else (prod(sizes[:-2]), *sizes[-2:])
    return replace(
        e,
        values=e.values.reshape(e.values.shape[: e.target.ndim + 1] + sizes),
        inputs=e.inputs.reshape(e.inputs.shape[:2] + sizes),
        channels=e.channels if shape is None and len(e.channels or ()) == sizes[0] else None,
    )


def is_image(e: Explanation) -> bool:
    """Return whether a `drawable` Explanation is drawn as images."""
    return e.inputs.ndim > 3


def chosen_maps(e: Explanation, sample: int, asked: Any, most: int) -> list[Map]:
    """Return a sample's maps of the targets that are `asked` for, or else of the `most` that score highest."""
    if asked is None:
        places = largest(e.scores[sample], most if e.target.ndim == 2 else 1)
    else:
        listed = asked if np.ndim(asked) else [asked]
        places = [indices(name, "targets", 1, e.scores.shape[1], e.classes)[0] for name in listed]
        if not places or not np.isin(places, e.target[..., sample]).all():
            raise InputError(
                f"targets must be among the maps of sample {sample}, not {asked!r}. "
                'Explain with target="all" to get every class.'
            )
    return [map_of(shortened(e), sample, place) for place in places]


def largest(sizes: np.ndarray, most: int) -> list[int]:
    """Return the places of the `most` largest `sizes`, in their own order."""
    return sorted(np.argsort(-sizes, kind="stable")[:most].tolist())


def shown_outputs(scores: np.ndarray, decisions: list[np.ndarray]) -> list[int]:
    """Return the outputs that get a line: first those in `decisions`, then those with the highest `scores`.

    Each of `decisions` holds a class for each step, or a mask of labels [steps, labels].
    """
    held = np.zeros(len(scores))
    for decided in decisions:
        on = as_mask(decided, len(scores))
        held += on.mean(0) + 2 * on[-1]
    return sorted(np.lexsort((-scores, -held))[:MOST_OUTPUTS].tolist())


def as_mask(decisions: np.ndarray, outputs: int) -> np.ndarray:
    """Return which outputs are on [n, outputs], from classes [n] or from such a mask of labels."""
    return decisions if decisions.ndim > 1 else decisions[:, None] == np.arange(outputs)


# Words


def credit_text(credit: str) -> str:
    return "" if credit == "all" else f"credit to {credit} only"


def row_unit(e: Explanation) -> str:
    return "Channel" if e.layer is None else f"Neuron of {e.layer or 'the layer'}"


def method_text(e: Explanation) -> str:
    return f"{e.method} at layer {e.layer}" if e.layer else e.method


def shortened(e: Explanation) -> Explanation:
    """Return `e` with short names for its classes."""
    return replace(e, classes=e.classes and tuple(short_names(e.classes)))


def target_text(m: Map) -> str:
    """Return a map's target, and the class that it is contrasted with, if any."""
    text = target_name(m, m.target)
    return text if m.against is None else f"{text}, not {class_name(m, m.against)}"


def question_text(m: Map) -> str:
    """Return the question that a map answers."""
    return f"{'what drives' if is_regression(m) else 'why'} {target_text(m)}"


def title_text(m: Map) -> str:
    """Return the question that a map answers. If that is about the lead over all others, it names the strongest."""
    question = question_text(m)
    if m.margin is None or m.task != "classes" or m.target_layer or m.against is not None:
        return question
    rival = strongest_rival(m, m.target)
    others = class_name(m, rival)
    if len(m.scores) > 2:
        is_tied = sum(np.delete(m.scores, m.target) == m.scores[rival]) > 1
        others = "the others" if is_tied else f"the others (led by {others})"
    return f"{question}, not {others}"


def decision_text(m: Map, excerpt: Excerpt) -> str:
    """Return what the model decided for a map's sample, and when."""
    return f"Sample {m.samples}: " + predicted_text(m, f" at {excerpt.text(m.at)}")


def sign_words(e: Explanation) -> tuple[str, str]:
    """Return what blue and red cells do."""
    return ("lowers", "raises") if is_regression(e) else ("opposes", "supports")


def scale_text(e: Explanation) -> str:
    return "← {}    {} →".format(*sign_words(e))
