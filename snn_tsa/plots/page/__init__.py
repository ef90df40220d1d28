"""An Explanation as one self-contained HTML page. page.js draws it with Plotly."""

import json
import zlib
from base64 import b64encode
from dataclasses import dataclass
from datetime import datetime
from html import escape
from importlib.resources import files
from math import prod
from numbers import Real
from string import Template
from typing import Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.plots import panels, style
from snn_tsa.plots.cells import is_analog
from snn_tsa.plots.timing import ROUND_SECONDS, Clock, busy_steps, checked_clock
from snn_tsa.values.explanation import Explanation, bias_text, by_target, predicted_text

MOST_CELLS = 50_000_000
"""The cells of one map. A browser holds the map on show, and its input, unpacked."""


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
    e: Explanation,
    *,
    start: datetime | None = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    max_megabytes: float = 50,
) -> Page:
    """A page on which to pick the sample and class, zoom, hover and play frames. It needs no network.

    `e.save("page.html")` writes it and takes the same options. `max_megabytes` limits the page's size.
    The rest is as in `Explanation.plot`.
    """
    from plotly.offline import get_plotlyjs

    e, clock = panels.checked_explanation(e, shape), checked_clock(start, step)
    if not isinstance(max_megabytes, Real) or not float(max_megabytes) > 0:
        raise InputError(f"max_megabytes must be a number above 0, not {max_megabytes!r}.")
    if (cells := len(e.inputs) * prod(e.inputs.shape[2:])) > MOST_CELLS:
        raise InputError(
            f"One map has {cells:,} cells, and a page can show {MOST_CELLS:,}. "
            "Explain fewer steps, or draw it with plot()."
        )
    plotly, samples = get_plotlyjs(), []
    size = len(plotly)
    for sample in range(len(e)):
        samples.append(_sample(e, sample, clock))
        size += len(json.dumps(samples[-1]))
        if size > max_megabytes * 1e6:
            raise InputError(
                f"The page would be over the limit of {max_megabytes:g} MB: {sample} of its {len(e):,} "
                "samples fit. Select samples, as in e[:10], explain one class, or raise max_megabytes=."
            )
    folder = files(__name__)
    html = Template(folder.joinpath("page.html").read_text("utf-8")).substitute(
        # With no "<" in the data, no name can end its script element.
        data=json.dumps({**_header(e, clock), "samples": samples}).replace("<", "\\u003c"),
        plotly=plotly,
        script=folder.joinpath("page.js").read_text("utf-8"),
    )
    return Page(html)


def _header(e: Explanation, clock: Clock) -> dict[str, Any]:
    start = None if clock.start is None else clock.start.tz_localize(None).timestamp()
    return {
        "method": panels.method_text(e),
        "readout": e.readout,
        "steps": len(e.inputs),
        "shape": panels.drawn_shape(e.inputs.shape[2:]),
        "channels": panels.channel_names(e),
        "unit": panels.row_unit(e),
        "source": "Input" if e.layer is None else "Spikes",
        "signs": panels.sign_words(e),
        "start": start,
        "zone": None if clock.start is None else clock.start.tzname(),
        "step": clock.step,
        "roundSeconds": ROUND_SECONDS,
        "colours": style.SCALE,
    }


def _sample(e: Explanation, sample: int, clock: Clock) -> dict[str, Any]:
    inputs, maps = e.inputs[:, sample], by_target(e)[0][:, :, sample]
    (first,) = panels.chosen_maps(e, sample, None, 1)
    busy = [busy_steps([values], len(values)) for values in maps]
    return {
        "decision": panels.decision_text(e, sample, clock),
        "predicted": predicted_text(e, sample),
        "at": int(e.at[sample]),
        "analog": is_analog(inputs.reshape(len(inputs), -1).T),
        "inputs": _packed(inputs),
        "first": first,
        "maps": [
            {
                "target": panels.target_text(e, sample, n),
                "question": panels.question_text(e, sample, n),
                "bias": bias_text(e, sample, n),
                "busy": [s.start, s.stop],
                "values": _packed(values),
            }
            for n, (values, s) in enumerate(zip(maps, busy, strict=True))
        ],
    }


def _packed(array: np.ndarray) -> str:
    return b64encode(zlib.compress(array.astype("<f4").tobytes(), 3)).decode()
