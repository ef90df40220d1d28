"""Explained samples as one self-contained HTML page. This gathers its data, and the scripts in this folder draw it."""

import heapq
import json
import zlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from math import ceil, prod
from numbers import Real
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.errors import InputError, warn
from snn_tsa.plots.excerpts import Excerpt, Start, busy_steps, checked_starts, excerpt_of
from snn_tsa.plots.outcomes import UNSURE, GroupMeans, Outcomes, SampleSet, Source, Tally, tally
from snn_tsa.plots.panels import (
    MOST_OUTPUTS,
    OUTPUT_WORDS,
    as_mask,
    chosen_maps,
    is_image,
    method_text,
    shown_outputs,
    sign_words,
    title_text,
)
from snn_tsa.plots.pixels import analog_rows
from snn_tsa.plots.style import DARK_SCALE, FAINTEST, SCALE, line_colour, public, short_names
from snn_tsa.values.explanation import (
    Explanation,
    bias_text,
    by_target,
    class_name,
    decision_name,
    history_steps,
    is_regression,
    named_rival,
    objective_of,
    predicted_text,
    target_name,
)
from snn_tsa.values.readouts import READOUTS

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
    shape: tuple[int, ...] | None = None,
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
    starts = checked_starts(start, len(samples.outline))
    if starts is None:
        starts = [start] + [None] * (len(e) - 1)
        if start is not None and len(e) > 1:
            warn(f"start= is one time, so only the first of {len(e):,} samples shows a clock. Pass one for each.")
    excerpts = [excerpt_of(length, "all", time, step) for length, time in zip(samples.lengths, starts, strict=True)]
    if not isinstance(max_megabytes, Real) or not float(max_megabytes) > 0:
        raise InputError(f"max_megabytes must be a number above 0, not {max_megabytes!r}.")
    if (cells := samples.lengths.max() * prod(e.inputs.shape[2:])) > MOST_CELLS:
        raise InputError(
            f"One map has {cells:,} cells, and a page can show {MOST_CELLS:,}. "
            "Explain fewer steps, or draw it with plot()."
        )
    outcomes, table, means = Outcomes(e), tally(e), GroupMeans(samples, MOST_GROUPS)
    limit = f"{max_megabytes:g} MB"
    header = _json(_header(e) | {"overview": _overview(outcomes, table, means) if len(e) > 1 else None, "limit": limit})
    bare = len(_html(header, []).encode())

    # One pass over the samples keeps the most telling ones that fit. The heap has the least telling one on top.
    ranks = np.argsort(outcomes.most_telling())
    room = max_megabytes * 1e6 - bare
    kept = list[tuple[int, int, str]]()
    first_dropped = len(e)
    each_sample = ((part, row) for part in samples.parts() for row in range(len(part)))
    for place, (part, row) in enumerate(each_sample):
        if ranks[place] < first_dropped:
            text = _json(_sample(part, row, excerpts[place]) | _filters(outcomes, table, means, place))
            heapq.heappush(kept, (-ranks[place], place, text))
            room -= len(text) + 1
        while kept and room < 0:
            rank, _, text = heapq.heappop(kept)
            room = room + len(text) + 1
            first_dropped = -rank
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
    return Page(_html(header, [text for _, _, text in sorted(kept, key=lambda entry: entry[1])]))


def _html(header: str, samples: list[str]) -> str:
    from plotly.offline import get_plotlyjs

    template, *scripts = (files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html", *SCRIPTS))
    return Template(template).substitute(
        header=header, samples=f"[{','.join(samples)}]", plotly=get_plotlyjs(), script="\n".join(scripts)
    )


def _json(value: Any) -> str:
    """Return `value`, which may hold arrays, as JSON. With no "<" in it, no name can end its script element."""
    return json.dumps(value, separators=(",", ":"), default=lambda array: array.tolist()).replace("<", "\\u003c")


def _packed(array: np.ndarray) -> str:
    """Return the nonzero cells as 32-bit floats, and then a bit for each cell that says whether it is one of them."""
    nonzero = array != 0
    return b64encode(zlib.compress(array[nonzero].astype("<f4").tobytes() + np.packbits(nonzero).tobytes())).decode()


# What all samples share


def _header(e: Explanation) -> dict[str, Any]:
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
    if e.of_spikes and e.readout in READOUTS:
        what = "outputs" if e.task == "regression" else "scores"
        yield f"The {what} come from {READOUTS[e.readout].words[0]} the last layer."
    for note in e.notes:
        if not note.startswith("Read "):
            yield note.partition(" The default method")[0]
        elif silenced := note.partition(", with ")[2]:
            yield f"The network ran with {silenced}"


def _overview(outcomes: Outcomes, table: Tally | None, means: GroupMeans) -> dict[str, Any]:
    """Return the counts and the means of all samples, also of those that the page has no room for."""
    lead = outcomes.measures.get("lead")
    return {
        "verdict": outcomes.verdict,
        "kinds": {kind: mask.sum() for kind, mask in outcomes.kinds.items()},
        "unsure": None if lead is None else {"share": UNSURE, "median": np.median(np.nan_to_num(lead))},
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


def _dots(e: Explanation) -> dict[str, Any]:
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


def _filters(outcomes: Outcomes, table: Tally | None, means: GroupMeans, place: int) -> dict[str, Any]:
    """Return what the sample at `place` is filtered and sorted by."""
    return {
        "kinds": [kind for kind, mask in outcomes.kinds.items() if mask[place]],
        "cells": table.cells[place] if table else [],
        "groups": [number for number, group in enumerate(means.groups) if group.members[place]],
        **{name: np.nan_to_num(values[place]) for name, values in outcomes.measures.items()},
    }


def _sample(e: Explanation, sample: int, excerpt: Excerpt) -> dict[str, Any]:
    """Return what the view of one sample shows."""
    steps = excerpt.count
    (values, targets) = by_target(e)
    inputs = e.inputs[:steps, sample]
    maps = []
    for place, cells in enumerate(values[:, :steps, sample]):
        rival = named_rival(e, sample, place)
        busy = busy_steps(cells)
        maps.append(
            {
                "question": title_text(e, sample, place),
                "target": target_name(e, targets[place, sample]),
                "rival": None if rival is None else class_name(e, rival),
                "bias": bias_text(e, sample, place),
                "busy": [busy.start, busy.stop],
                "values": _packed(cells),
            }
        )
    return {
        "number": e.samples[sample],
        "steps": steps,
        "at": e.at[sample],
        "clock": _clock(excerpt),
        "decision": predicted_text(e, sample),
        "predicted": _outputs_text(e, (e.scores if e.prediction is None else e.prediction)[sample]),
        "truth": None if e.labels is None else _outputs_text(e, e.labels[sample]),
        **_scores(e, sample),
        "analog": [] if is_image(e) else analog_rows(inputs.T),
        "inputs": _packed(inputs),
        "first": 0 if is_regression(e) else chosen_maps(e, sample, None, 1)[0],
        "maps": maps,
    }


def _outputs_text(e: Explanation, value: np.ndarray) -> str:
    """Return a class, a mask of labels or a regression's values in words."""
    if e.task != "regression":
        return decision_name(value, e.classes)
    return ", ".join(f"{number:.4g}" for number in value.flat[:4]) + (", …" if value.size > 4 else "")


def _scores(e: Explanation, sample: int) -> dict[str, Any]:
    """Return the outputs that matter most, at the decision and on the way there."""
    decides = objective_of(e).decides
    scores = np.nan_to_num(e.scores[sample])
    held = [part[[sample]] for part in (e.prediction, e.labels, e.against) if part is not None and decides]
    if e.target.ndim == 1 and not e.target_layer:
        held.append(e.target[[sample]])
    shown, truths, history = shown_outputs(scores, held), {}, None
    if e.labels is not None and decides:
        truths = dict.fromkeys(np.flatnonzero(as_mask(e.labels[[sample]], e.scores.shape[1])).tolist(), "true")
    elif e.labels is not None:
        truths = {index: f"true: {value:.4g}" for index, value in enumerate(e.labels[sample].flat)}
    outputs = [
        {
            "name": class_name(e, index),
            "colour": line_colour(index),
            "score": scores[index],
            "probability": None if e.of_spikes or e.probabilities is None else f"{e.probabilities[sample, index]:.2f}",
            "truth": truths.get(index, ""),
        }
        for index in shown
    ]
    if e.history is not None:
        steps, points = np.unique(history_steps(e.at[sample]), return_index=True)
        history = {"steps": steps, "scores": _packed(e.history[sample, points][:, shown])}
    return {"outputs": outputs, "history": history}


def _clock(excerpt: Excerpt) -> dict[str, Any]:
    """Return a clock whose `start` is in seconds since 1970. A zone is a first step, an offset from UTC and a name."""
    start = excerpt.start
    zones = [(0, 0.0, "")]
    if start is not None and start.tz is not None:
        times = start + pd.to_timedelta(np.arange(excerpt.count) * (excerpt.step or 1), "s")
        offsets = (times.tz_localize(None) - times.tz_convert(None)).total_seconds()
        changes = np.flatnonzero(np.diff(offsets, prepend=np.inf)).tolist()
        zones = [(step, offsets[step], times[step].tzname() or "") for step in changes]
    return {"step": excerpt.step, "start": start and start.timestamp(), "zones": zones}
