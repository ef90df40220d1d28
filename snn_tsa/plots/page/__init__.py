"""Explained samples as one self-contained HTML page. The scripts in this folder draw it, with Plotly."""

import heapq
import json
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from math import prod
from numbers import Real
from string import Template
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa.plots import outcomes, style
from snn_tsa.plots.page.overview import Overview
from snn_tsa.plots.page.samples import header_of, sample_of
from snn_tsa.plots.sets import SampleSet, Source, sample_set
from snn_tsa.plots.timing import Clock, Start, checked_clock, checked_starts

MOST_CELLS = 50_000_000
"""The cells of one map. A browser holds the map on show, and its input, unpacked."""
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


@style.known_options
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
    samples = sample_set(e, shape)
    e, clocks = samples.outline, _clocks(start, step, len(samples.outline))
    if not isinstance(max_megabytes, Real) or not float(max_megabytes) > 0:
        raise InputError(f"max_megabytes must be a number above 0, not {max_megabytes!r}.")
    if (cells := int(samples.lengths.max()) * prod(e.inputs.shape[2:])) > MOST_CELLS:
        raise InputError(
            f"One map has {cells:,} cells, and a page can show {MOST_CELLS:,}. "
            "Explain fewer steps, or draw it with plot()."
        )
    overview = Overview(samples)
    header = _json(header_of(e) | {"overview": overview.data(), "limit": f"{max_megabytes:g} MB"})
    bare = len(_html(header, []).encode())
    kept = _fitting(samples, overview, clocks, max_megabytes * 1e6 - bare)
    if not kept:
        raise InputError(
            f"Not one sample fits the limit of {max_megabytes:g} MB, as the rest takes {bare / 1e6:.1f} MB. "
            "Explain one class or fewer steps, or raise max_megabytes=."
        )
    if len(kept) < len(e):
        warn(
            f"Within {max_megabytes:g} MB, the page holds the overview and the {len(kept):,} most telling of "
            f"{len(e):,} samples. To keep all, raise max_megabytes=."
        )
    return Page(_html(header, kept))


def _clocks(start: Any, step: Any, count: int) -> list[Clock]:
    starts = checked_starts(start, count) or [start, *[None] * (count - 1)]
    clocks = [checked_clock(each, step) for each in starts]
    if start is starts[0] is not None and count > 1:
        warn(
            f"start= is one time, so only the first of {count:,} samples shows a clock. Pass a list with one for each."
        )
    return clocks


def _fitting(samples: SampleSet, overview: Overview, clocks: list[Clock], room: float) -> list[str]:
    """As many of the most telling samples as fit into `room` bytes, as JSON and in their own order."""
    ranks = np.argsort(outcomes.most_telling(samples.outline))
    kept, first_dropped = list[tuple[int, int, str]](), len(ranks)
    each = ((part, row) for part in samples.parts() for row in range(len(part)))
    for place, (part, row) in enumerate(each):
        if ranks[place] < first_dropped:
            text = _json(sample_of(part, row, int(samples.lengths[place]), clocks[place]) | overview.row(place))
            heapq.heappush(kept, (-ranks[place], place, text))
            room -= len(text) + 1
        while kept and room < 0:
            rank, _, text = heapq.heappop(kept)
            room, first_dropped = room + len(text) + 1, -rank
    return [text for _, _, text in sorted(kept, key=lambda entry: entry[1])]


def _json(value: Any) -> str:
    """With no "<" in the data, no name can end its script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _html(header: str, samples: list[str]) -> str:
    from plotly.offline import get_plotlyjs

    folder = files(__name__)
    return Template(folder.joinpath("page.html").read_text("utf-8")).substitute(
        header=header,
        samples=f"[{','.join(samples)}]",
        plotly=get_plotlyjs(),
        script="\n".join(folder.joinpath(name).read_text("utf-8") for name in SCRIPTS),
    )
