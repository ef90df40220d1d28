"""The Report: every method's scores, as a table, CSV, JSON and plots."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from math import isnan, nan
from os import PathLike
from textwrap import fill
from typing import TYPE_CHECKING, Any

import pandas as pd

from snn_tsa.evaluation.measures import MEASURES
from snn_tsa.evaluation.scores import Score
from snn_tsa.files import write_text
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
        scores = {method: {name: _plain(score) for name, score in row.items()} for method, row in self.items()}
        whole = {"scores": scores, "samples": self.samples, "settings": self.settings, "notes": self.notes}
        return _written(json.dumps(whole, allow_nan=False) + "\n", path)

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
        notes = [fill(note, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for note in self.notes]
        tables = _tables(self)
        gap = [""] if notes and len(tables) > 1 else []
        return "\n".join([self._title, "\n\n".join(tables), *gap, *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return f"<b>{self._title}</b>{_texts(self).to_html(classes='tex2jax_ignore mathjax_ignore')}<ul>{notes}</ul>"

    @property
    def _title(self) -> str:
        return f"Report on {self.samples} sample{'s' * (self.samples != 1)}, with 95% intervals"


def with_details(scores: dict[str, Score]) -> dict[str, Score]:
    """Each score, followed by its details under names such as "compactness-scaled"."""
    found: dict[str, Score] = {}
    for name, score in scores.items():
        found |= {name: score} | {f"{name}-{part}": detail for part, detail in score.details.items()}
    return found


def direction(measure: str) -> str:
    return "higher" if getattr(MEASURES.get(measure), "HIGHER_IS_BETTER", False) else "lower"


def number(value: float) -> str:
    """A score, with three decimals where these suit its size."""
    if isnan(value):
        return "n/a"
    if 0 < value < 0.01:
        return f"{value:.2g}"
    return f"{value:.3f}" if value < 10 else f"{value:.1f}" if value < 1e6 else f"{value:.2e}"


def score_text(score: Score) -> str:
    return number(score.value) + (f" [{', '.join(map(number, score.interval))}]" if score.interval else "")


def _tables(report: Report) -> list[str]:
    """The measures in as few tables as fit into `WIDTH`. Each stays beside its details."""
    groups: list[list[str]] = []
    for measure in next(iter(report.values())):
        if groups and len(_texts(report, [*groups[-1], measure]).to_string().partition("\n")[0]) <= WIDTH:
            groups[-1].append(measure)
        else:
            groups.append([measure])
    return [_texts(report, group).to_string() for group in groups]


def _texts(report: Report, measures: list[str] | None = None) -> pd.DataFrame:
    rows = {
        method: {
            f"{name} ({direction(name)} is better)" if name in scores else name: score_text(score)
            for name, score in with_details({measure: scores[measure] for measure in measures or scores}).items()
        }
        for method, scores in report.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").fillna("n/a")


def _plain(score: Score) -> dict[str, Any]:
    details = {name: _plain(detail) for name, detail in score.details.items()}
    return vars(score) | {"value": None if isnan(score.value) else score.value, "details": details}


def _written(text: str, path: str | PathLike[str] | None) -> str | None:
    if path is None:
        return text
    write_text(path, text)
    return None
