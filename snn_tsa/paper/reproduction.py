"""Regenerate the paper's Tables III and IV and its Figures 2 to 7, from the published networks."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from snn_tsa.analysis.explain import trace
from snn_tsa.errors import InputError
from snn_tsa.evaluation import Report, evaluate
from snn_tsa.evaluation.report import direction, number
from snn_tsa.files import write_figure, write_text
from snn_tsa.paper import printed
from snn_tsa.paper.accuracy import accuracy_rows
from snn_tsa.paper.figures import adl_figures, synthetic_figures
from snn_tsa.paper.models import published_model
from snn_tsa.paper.windows import tasks, windows_in
from snn_tsa.plots import style
from snn_tsa.values.tables import Table

DATASETS, LAYERS = ("synthetic", "adl"), (1, 2, 3)
MEASURES = ("correctness", "completeness", "continuity", "compactness", "flip-area")


@dataclass(frozen=True)
class Extent:
    """How much is run. Table IV takes every `every`-th window."""

    splits: tuple[str, ...]
    methods: tuple[str, ...]
    every: int
    max_ranks: int


WHOLE = Extent(
    ("test", "train", "validation"), (*printed.METHODS, "path-s", "path-ns", "gradient", "lookahead"), 1, 128
)
QUICK = Extent(("test",), (*printed.METHODS, "path-ns"), 10, 16)
QUICK_NOTE = (
    "This is the quick subset: Table IV takes every tenth window and 16 ranks, so it is no match for the paper's."
)


@dataclass(frozen=True, eq=False)
class Results:
    """Each row of a table holds our `value`, its 95% interval from `low` to `high`, and the `paper`'s figure."""

    table3: pd.DataFrame
    table4: pd.DataFrame
    quick: bool

    def to_json(self) -> str:
        tables = {name: json.loads(getattr(self, name).to_json(orient="records")) for name in ("table3", "table4")}
        return json.dumps({"quick": self.quick, **tables}, indent=1)

    def __str__(self) -> str:
        parts = ["Table III. Balanced accuracy in %, as ours [95% interval] (the paper's)"]
        parts.append(_laid_out(self.table3, ["dataset", "network"], "split", "{:.1f}".format, 1))
        parts.append("Table IV. Quality of the explanations, as ours [95% interval] (the paper's)")
        for measure, rows in self.table4.groupby("measure", sort=False):
            heading = f"{measure}, {direction(measure)} is better" if measure in MEASURES else measure
            parts.append(f"{heading}\n{_laid_out(rows, ['dataset', 'method'], 'network', number, 3)}")
        return "\n\n".join(parts + [QUICK_NOTE] * self.quick)


def reproduce(out: Path, folder: Path | None = None, *, quick: bool = False) -> Results:
    """Write the tables and figures into the folder `out`. Data and weights lie in `folder`, or are downloaded."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder to write the results into.")
    if folder is not None and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds uci-adl/ and tsa-paper/.")
    extent = QUICK if quick else WHOLE
    models = {(dataset, n): published_model(folder, dataset, n) for dataset in DATASETS for n in LAYERS}
    data = {dataset: tasks(dataset, folder) for dataset in DATASETS}
    out.mkdir(parents=True, exist_ok=True)
    accuracy, quality = [], []
    with tqdm(total=len(models), bar_format="{desc}: {n} of {total} networks done, {elapsed}", leave=False) as bar:
        for dataset, found in data.items():
            bar.set_description_str(f"Table III and figures, {dataset}")
            windows = windows_in(found)[:: extent.every]
            networks = {n: trace(models[dataset, n], windows.inputs[-50:, :4]) for n in LAYERS}
            accuracy += accuracy_rows(dataset, list(found.values()), networks, extent.splits)
            draw = adl_figures if dataset == "adl" else synthetic_figures
            _save(draw(next(iter(found.values())), networks), out)
            reports = {}
            for n, network in networks.items():
                bar.set_description_str(f"Table IV, {dataset} {n}L")
                reports[n] = evaluate(
                    network, windows.inputs, methods=extent.methods, measures=MEASURES, at=windows.at,
                    max_ranks=extent.max_ranks, progress=sys.stderr.isatty(),
                )  # fmt: skip
                quality.append(_quality_rows(dataset, n, reports[n]))
                bar.update()
            _save([(f"curves-{dataset}", _curves(dataset, reports))], out)
    results = Results(Table(accuracy), Table(pd.concat(quality, ignore_index=True)), quick)
    write_text(out / "table3.csv", results.table3.to_csv(index=False))
    write_text(out / "table4.csv", results.table4.to_csv(index=False))
    write_text(out / "results.json", results.to_json() + "\n")
    write_text(out / "tables.txt", f"{results}\n")
    return results


def _quality_rows(dataset: str, layers: int, report: Report) -> pd.DataFrame:
    rows = report.to_frame().drop(columns="note")
    paper = [printed.printed_quality(dataset, layers, *cell) for cell in zip(rows.method, rows.measure, strict=True)]
    columns = ["dataset", "network", *rows, "paper"]
    return rows.assign(dataset=dataset, network=f"{layers}L", paper=np.array(paper, float))[columns]


def _curves(dataset: str, reports: dict[int, Report]) -> Figure:
    axes = np.reshape(style.panel_axes(None, 12, 2.8, 2 * len(reports), 2), (-1, 2))
    for row, (layers, report) in zip(axes, reports.items(), strict=True):
        figure = report.plot(["correctness", "flip-area"], ax=row)
        for ax in row:
            style.set_title(ax, f"{dataset} {layers}L, {ax.get_title()}")
    return figure


def _save(figures: Iterable[tuple[str, Figure]], out: Path) -> None:
    for name, figure in figures:
        write_figure(out / f"{name}.png", figure, dpi=130)
        plt.close(figure)


def _laid_out(rows: pd.DataFrame, index: list[str], column: str, show: Any, decimals: int) -> str:
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows.to_dict("records"):
        interval = "" if isnan(row["low"]) else f" [{show(row['low'])}, {show(row['high'])}]"
        paper = "" if isnan(row["paper"]) else f" ({row['paper']:.{decimals}f})"
        cells.setdefault(tuple(row[name] for name in index), {})[row[column]] = show(row["value"]) + interval + paper
    return pd.DataFrame(cells.values(), pd.MultiIndex.from_tuples(list(cells))).to_string(na_rep="")
