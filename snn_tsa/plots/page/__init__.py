"""Explained samples as one self-contained HTML page. This gathers its data, and the scripts in this folder draw it."""

import json
import zlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from html import escape
from importlib.resources import files
from math import ceil, prod
from string import Template
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa.plots.excerpts import Excerpt, Start, busy_steps, checked_starts
from snn_tsa.plots.outcomes import UNSURE, GroupMeans, Outcomes, SampleSet, Source
from snn_tsa.plots.panels import (
    MOST_OUTPUTS,
    is_image,
    method_text,
    shown_outputs,
    sign_words,
    title_text,
)
from snn_tsa.plots.pixels import analog_rows
from snn_tsa.plots.style import DARK_SCALE, FAINTEST, SCALE, line_colour, public, short_names
from snn_tsa.values.arguments import positive
from snn_tsa.values.explanation import (
    OUTPUT_WORDS,
    Explanation,
    Map,
    bias_text,
    class_name,
    decision_name,
    history_steps,
    is_regression,
    map_of,
    predicted_text,
    target_name,
)
from snn_tsa.values.network.operations import Shape

Json = dict[str, Any]
"""A part of the data that the page's scripts read."""

MOST_CELLS = 50_000_000
"""The cells of one map. A browser holds the map on show, and its input, unpacked."""
MOST_DOTS, MOST_GROUPS = 5000, 60
SCRIPTS = ("common.js", "time.js", "rows.js", "frames.js", "sample.js", "overview.js", "main.js")
"""They are joined into one module, in this order."""


@dataclass(frozen=True, repr=False)
class Page:
    """A page's `html`. As the last value of a Jupyter cell, it shows itself."""

    html: str

    def __repr__(self) -> str:
        return f"Page of {len(self.html) / 1e6:.1f} MB"

    def _repr_html_(self) -> str:
        box = "width:100%;height:760px;border:0"
        return f'<iframe title="Explanation" style="{box}" srcdoc="{escape(self.html)}"></iframe>'


@public
def explanation_page(
    e: Source,
    *,
    start: Start = None,
    step: float | None = None,
    shape: Shape | None = None,
    max_megabytes: float = 50,
) -> Page:
    """A page that leads from an overview of all samples to each one's map, scores and timeline. It needs no network.

    `e.save("page.html")` writes it and takes the same options.

    Args:
        e: An Explanation, or what `explain_dataset` gave.
        start: A list with the time of each sample's step 0. A single datetime is that of the first sample alone.
        step: The seconds in one step; 1 if only `start` is given.
        shape: The image that a flattened input stands for, such as `(28, 28)`.
        max_megabytes: The limit on the page's size. If not all samples fit, it keeps the overview of all and the most
            telling samples, mistakes first, and warns.
    """
    samples = SampleSet(e, shape)
    e = samples.outline
    starts = checked_starts(start, len(e))
    if isinstance(start, datetime | np.datetime64) and len(e) > 1:
        starts[1:] = [None] * (len(e) - 1)
        warn(f"start= is one time, so only the first of {len(e):,} samples shows a clock. Pass one for each.")
    positive(max_megabytes, "max_megabytes", finite=False)
    if (cells := samples.lengths.max() * prod(e.inputs.shape[2:])) > MOST_CELLS:
        raise InputError(
            f"One map has {cells:,} cells, and a page can show {MOST_CELLS:,}. "
            "Explain fewer steps, or draw it with plot()."
        )
    outcomes = Outcomes(e)
    means = GroupMeans(samples, MOST_GROUPS)
    limit = f"{max_megabytes:g} MB"
    header = _json(_header(e) | {"overview": _overview(outcomes, means) if len(e) > 1 else None, "limit": limit})
    bare = len(_html(header, "").encode())

    # One pass over the samples fills in their texts. Whenever the page is too full, the least telling ones go.
    kept = dict.fromkeys(outcomes.most_telling(), "")
    room = max_megabytes * 1e6 - bare
    each_sample = ((part, row) for part in samples.parts() for row in range(len(part)))
    for place, (part, row) in enumerate(each_sample):
        if place in kept:
            excerpt = Excerpt(samples.lengths[place], start=starts[place], step=step)
            kept[place] = _json(_sample(part, row, excerpt) | _filters(outcomes, means, place)) + ","
            room -= len(kept[place])
        while kept and room < 0:
            room += len(kept.popitem()[1])
    if not kept:
        raise InputError(
            f"Not one sample fits the limit of {limit}, as the rest takes {bare / 1e6:.1f} MB. "
            "Explain one class or fewer steps, or raise max_megabytes=."
        )
    if len(kept) < len(e):
        warn(
            f"Within {limit}, the page holds the overview and the {len(kept):,} most telling of "
            f"{len(e):,} samples. To keep all, raise max_megabytes=."
        )
    return Page(_html(header, "".join(kept[place] for place in sorted(kept)).rstrip(",")))


def _html(header: str, samples: str) -> str:
    from plotly.offline import get_plotlyjs

    template, *scripts = (files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html", *SCRIPTS))
    return Template(template).substitute(
        header=header, samples=f"[{samples}]", plotly=get_plotlyjs(), script="\n".join(scripts)
    )


def _json(value: Any) -> str:
    """Return `value`, which may hold arrays, as JSON. With no "<" in it, no name can end its script element."""
    return json.dumps(value, separators=(",", ":"), default=lambda array: array.tolist()).replace("<", "\\u003c")


def _packed(array: np.ndarray) -> str:
    """Return the nonzero cells as 32-bit floats, and then a bit for each cell that says whether it is one of them."""
    nonzero = array != 0
    return b64encode(zlib.compress(array[nonzero].astype("<f4").tobytes() + np.packbits(nonzero).tobytes())).decode()


# What all samples share


def _header(e: Explanation) -> Json:
    return {
        "total": len(e),
        "method": method_text(e),
        "layer": e.layer,
        "notes": list(_notes(e)),
        "shape": e.inputs.shape[2:],
        "channels": e.channels,
        "shortChannels": e.channels and {"wide": short_names(e.channels), "narrow": short_names(e.channels, 11)},
        "signs": sign_words(e),
        "task": e.task,
        "outputWords": OUTPUT_WORDS[e.task],
        "outputs": e.scores.shape[1],
        "targets": [target_name(e, target) for target in e.target[:, 0]] if e.target.ndim == 2 else None,
        "decides": not is_regression(e),
        "faintest": FAINTEST,
        "scales": {"light": SCALE, "dark": DARK_SCALE},
    }


def _notes(e: Explanation) -> Iterator[str]:
    """Yield what a reader must know to trust the page. How the call was understood concerns only its maker."""
    for note in e.notes:
        if not note.startswith("Read "):
            yield note.partition(" The default method")[0]
        elif silenced := note.partition(", with ")[2]:
            yield f"The network ran with {silenced}"


def _overview(outcomes: Outcomes, means: GroupMeans) -> Json:
    """Return the counts and the means of all samples, also of those that the page has no room for."""
    table = outcomes.tally
    return {
        "verdict": outcomes.verdict,
        "kinds": {kind: mask.sum() for kind, mask in outcomes.kinds.items()},
        "unsure": table and {"share": UNSURE, "median": np.median(np.nan_to_num(outcomes.measures["lead"]))},
        "tally": table
        and vars(table)
        | {
            "cells": None,
            "shortRows": short_names(table.rows, 18),
            "shortColumns": short_names(table.columns, 18),
            "counts": table.counts.ravel(),
            "mistaken": table.mistaken.ravel(),
        },
        "dots": None if table else _dots(outcomes.e),
        "means": vars(means)
        | {
            "maps": _packed(means.maps),
            "shape": means.maps.shape[1:],
            "groups": [vars(group) | {"members": None} for group in means.groups],
        },
    }


def _dots(e: Explanation) -> Json:
    """Return a regression's outputs, against their true values if these are known."""
    scores = np.nan_to_num(e.scores[:, :MOST_OUTPUTS])
    some = slice(None, None, ceil(scores.size / MOST_DOTS))
    across = np.broadcast_to(e.samples[:, None] if e.labels is None else e.labels.reshape(len(e), -1), e.scores.shape)
    series = [
        {"name": class_name(e, n), "colour": line_colour(n), "x": across[some, n], "y": outputs}
        for n, outputs in enumerate(scores[some].T)
    ]
    return {"labelled": e.labels is not None, "numbers": e.samples[some], "series": series}


# One sample


def _filters(outcomes: Outcomes, means: GroupMeans, place: int) -> Json:
    """Return what the sample at `place` is filtered and sorted by."""
    return {
        "kinds": [kind for kind, mask in outcomes.kinds.items() if mask[place]],
        "cells": outcomes.tally.cells[place] if outcomes.tally else [],
        "groups": [number for number, group in enumerate(means.groups) if True in group.members[:, place]],
        **{name: np.nan_to_num(values[place]) for name, values in outcomes.measures.items()},
    }


def _sample(e: Explanation, sample: int, excerpt: Excerpt) -> Json:
    """Return what the view of one sample shows."""
    steps = excerpt.count
    maps = [map_of(e, sample, place) for place in range(e.target.size // len(e))]
    m = maps[0]
    inputs = m.inputs[:steps]
    return {
        "number": m.samples,
        "steps": steps,
        "at": m.at,
        "clock": _clock(excerpt),
        "decision": predicted_text(m),
        "predicted": _outputs_text(m, m.scores if m.prediction is None else m.prediction),
        "truth": None if m.labels is None else _outputs_text(m, m.labels),
        **_scores(m, len(maps) == 1),
        "analog": [] if is_image(e) else analog_rows(inputs.T),
        "inputs": _packed(inputs),
        "first": 0 if is_regression(e) or len(maps) == 1 else m.scores.argmax(),
        "maps": [_map(each, steps) for each in maps],
    }


def _map(m: Map, steps: int) -> Json:
    """Return the first `steps` of a map, with its words."""
    values = m.values[:steps]
    busy = busy_steps(values)
    return {
        "question": title_text(m),
        "target": target_name(m, m.target),
        "rival": None if m.against is None else class_name(m, m.against),
        "bias": bias_text(m),
        "busy": [busy.start, busy.stop],
        "values": _packed(values),
    }


def _outputs_text(e: Explanation, value: np.ndarray) -> str:
    """Return a class, a mask of labels or a regression's values in words."""
    if e.task != "regression":
        return decision_name(value, e.classes)
    return ", ".join(f"{number:.4g}" for number in value.flat[:4]) + (", …" if value.size > 4 else "")


def _scores(m: Map, is_only_map: bool) -> Json:
    """Return the outputs that matter most, at the decision and on the way there."""
    scores = np.nan_to_num(m.scores)
    held = [] if m.task == "regression" else [m.prediction, m.labels, m.against]
    if is_only_map and not m.target_layer:
        held.append(m.target)
    shown = shown_outputs(scores, [part[None] for part in held if part is not None])
    outputs = [
        {
            "name": class_name(m, index),
            "colour": line_colour(index),
            "score": scores[index],
            "probability": None if m.of_spikes or m.probabilities is None else f"{m.probabilities[index]:.2f}",
            "truth": "" if m.labels is None else _truth_text(m.task, m.labels, index),
        }
        for index in shown
    ]
    history = None
    if m.history is not None:
        steps, points = np.unique(history_steps(m.at), return_index=True)
        history = {"steps": steps, "scores": _packed(m.history[points][:, shown])}
    return {"outputs": outputs, "history": history}


def _truth_text(task: str, labels: np.ndarray, index: int) -> str:
    """Return what a sample's `labels` say of one output."""
    if task == "regression":
        return f"true: {labels.flat[index]:.4g}"
    is_true = labels[index] if labels.ndim else labels == index
    return "true" if is_true else ""


def _clock(excerpt: Excerpt) -> Json:
    """Return a clock whose `start` is in seconds since 1970. A zone is a first step, an offset from UTC and a name."""
    start = excerpt.start
    zones = [(0, 0.0, "")]
    if start and start.tz:
        times = excerpt.time(np.arange(excerpt.count))
        offsets = (times.tz_localize(None) - times.tz_convert(None)).total_seconds()
        changes = np.flatnonzero(np.diff(offsets, prepend=np.inf)).tolist()
        zones = [(step, offsets[step], times[step].tzname() or "") for step in changes]
    return {"step": excerpt.step, "start": start and start.timestamp(), "zones": zones}
