"""The Report: every method's scores, as a table, CSV, JSON and plots."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from math import isnan, nan
from os import PathLike
from textwrap import fill
from typing import TYPE_CHECKING, Any

import pandas as pd

from snn_tsa.evaluation.measures import MEASURES, Score
from snn_tsa.files import write_text
from snn_tsa.values.results import counted
from snn_tsa.values.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, dict[str, Score]]):
    """What `evaluate` found. `report[method][measure]` is a Score, with `.value` and `.interval`.

    Attributes:
        scores: The scores by method and measure. The `random` row is the one to beat.
        samples: How many decisions were explained.
        settings: The seed, the readout and the measures' options.
        notes: What to know before trusting the scores, such as which measures did not suit the input.
    """

    scores: dict[str, dict[str, Score]]
    samples: int
    settings: dict[str, Any]
    notes: tuple[str, ...] = ()

    def __getitem__(self, method: str) -> dict[str, Score]:
        return self.scores[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def to_frame(self) -> pd.DataFrame:
        """One row for each score and each of its details: method, measure, value, low, high, note."""
        rows = [
            (method, name, score.value, *(score.interval or (nan, nan)), score.note or "")
            for method, scores in self.items()
            for name, score in with_details(scores).items()
        ]
        return Table(rows, columns=["method", "measure", "value", "low", "high", "note"])

    def to_csv(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write `to_frame()` to `path`, or without one return the text."""
        return _written(self.to_frame().to_csv(index=False, lineterminator="\n"), path)

    def to_json(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write the whole report, curves included, to `path`, or without one return the text."""
        return _written(json.dumps(vars(self), allow_nan=False, default=_plain) + "\n", path)

    def plot(self, measures: Any = None, **options: Any) -> "Figure":
        """Draw a panel for each measure: deletion curves for correctness and flip area, else values with intervals.

        Args:
            measures: A measure or a list of them, also such as "compactness-scaled". By default those of the report.

        Keyword Args:
            ax (Axes | list): Where to draw: one Axes for each measure.
        """
        from snn_tsa.plots.diagnosis import plot_report

        return plot_report(self, measures, **options)

    def __repr__(self) -> str:
        table = self._texts().to_string(line_width=WIDTH)
        table = re.sub(r"(?m) +\\?$", "", table)  # pandas marks a table that goes on below with a backslash.
        notes = [fill(note, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for note in self.notes]
        return "\n".join([self._title, table, "", *notes]).rstrip()

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return f"<b>{self._title}</b>{self._texts().to_html(classes='tex2jax_ignore mathjax_ignore')}<ul>{notes}</ul>"

    @property
    def _title(self) -> str:
        return f"Report on {counted(self.samples)}, with 95% intervals"

    def _texts(self) -> pd.DataFrame:
        """The scores as text, with a row for each method."""
        rows = {
            method: {heading(name): score_text(score) for name, score in with_details(scores).items()}
            for method, scores in self.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").fillna("n/a")


def with_details(scores: dict[str, Score]) -> dict[str, Score]:
    """Each score, followed by its details under names such as "compactness-scaled"."""
    found = {}
    for name, score in scores.items():
        found[name] = score
        found |= {f"{name}-{part}": detail for part, detail in score.details.items()}
    return found


def heading(name: str) -> str:
    """The name of a measure with its direction, or that of a detail as it is."""
    return f"{name} ({MEASURES[name].better} is better)" if name in MEASURES else name


def score_text(score: Score) -> str:
    """A score's value, with its interval in brackets."""
    if isnan(score.value):
        return "n/a"
    return f"{score.value:.3g}" + (" [{:.3g}, {:.3g}]".format(*score.interval) if score.interval else "")


def _plain(score: Score) -> dict[str, Any]:
    """A score's fields for JSON, which has no NaN."""
    return vars(score) | {"value": None if isnan(score.value) else score.value}


def _written(text: str, path: str | PathLike[str] | None) -> str | None:
    return text if path is None else write_text(path, text)  # type: ignore[func-returns-value]
