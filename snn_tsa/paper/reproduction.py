"""Regenerate the paper's Tables III and IV and its Figures 2 to 7, from the published networks."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from tqdm import tqdm

from snn_tsa.analysis.explain import trace
from snn_tsa.data import Task
from snn_tsa.errors import InputError
from snn_tsa.evaluation import evaluate
from snn_tsa.evaluation.measures import balanced, rate
from snn_tsa.evaluation.report import heading, number
from snn_tsa.files import write_figure, write_text
from snn_tsa.paper import published_model
from snn_tsa.paper.figures import adl_figures, deletion_curves, synthetic_figures
from snn_tsa.paper.windows import tasks, windows_in
from snn_tsa.runs.chunks import LongRun
from snn_tsa.training.series import split_of
from snn_tsa.values.network import Network

DRAWINGS = {"synthetic": synthetic_figures, "adl": adl_figures}
MEASURES = ("correctness", "completeness", "continuity", "compactness", "flip-area")
PAPER_METHODS = ("tsa-s", "tsa-ns", "sam")
OUR_METHODS = ("path-s", "path-ns", "gradient", "lookahead")
QUICK_NOTE = (
    "This is the quick subset: Table IV takes every tenth window and 16 ranks, so it is no match for the paper's."
)


def printed(table: str) -> pd.DataFrame:
    """The figures that the paper prints in "table3" or "table4", in the column `paper`."""
    return pd.read_csv(Path(__file__).with_name(f"{table}.csv"), comment="#")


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
        parts = [
            "Table III. Balanced accuracy in %, as ours [95% interval] (the paper's)",
            _laid_out(self.table3, "network", "split", "{:.1f}".format, 1),
            "Table IV. Quality of the explanations, as ours [95% interval] (the paper's)",
        ]
        for measure, rows in self.table4.groupby("measure", sort=False):
            parts.append(f"{heading(measure)}\n{_laid_out(rows, 'method', 'network', number, 3)}")
        if self.quick:
            parts.append(QUICK_NOTE)
        return "\n\n".join(parts)


def reproduce(out: Path, folder: Path | None = None, *, quick: bool = False) -> Results:
    """Write the tables and figures into the folder `out`. Data and weights lie in `folder`, or are downloaded."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder to write the results into.")
    if folder is not None and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds uci-adl/ and tsa-paper/.")
    models = {(dataset, n): published_model(folder, dataset, n) for dataset in DRAWINGS for n in (1, 2, 3)}
    data = {dataset: tasks(dataset, folder) for dataset in DRAWINGS}
    every, max_ranks, our_methods = (10, 16, ("path-ns",)) if quick else (1, 128, OUR_METHODS)
    table3 = printed("table3")
    if quick:
        table3 = table3[table3.split == "test"]
    out.mkdir(parents=True, exist_ok=True)

    accuracy, quality = list[Any](), []
    for dataset, found in data.items():
        windows, houses = windows_in(found)[::every], list(found.values())
        networks = {f"{n}L": trace(models[dataset, n], windows.inputs[-50:, :4]) for n in (1, 2, 3)}
        accuracy += _accuracy_rows(table3[table3.dataset == dataset], houses, networks)
        reports = {}
        for name, network in tqdm(networks.items(), f"Table IV, {dataset}", unit="network", leave=False):
            report = reports[f"{dataset} {name}"] = evaluate(
                network,
                windows.inputs,
                methods=PAPER_METHODS + our_methods,
                measures=MEASURES,
                at=windows.at,
                max_ranks=max_ranks,
                progress=sys.stderr.isatty(),
            )
            quality.append(pd.DataFrame({"dataset": dataset, "network": name, **report.to_frame()}))
        figures = dict(DRAWINGS[dataset](houses[0], networks)) | {f"curves-{dataset}": deletion_curves(reports)}
        for name, figure in figures.items():
            write_figure(out / f"{name}.png", figure, dpi=130)
            plt.close(figure)

    table4 = pd.concat(quality).drop(columns="note").merge(printed("table4"), "left")
    results = Results(pd.DataFrame(accuracy), table4, quick)
    write_text(out / "table3.csv", results.table3.to_csv(index=False))
    write_text(out / "table4.csv", results.table4.to_csv(index=False))
    write_text(out / "results.json", results.to_json() + "\n")
    write_text(out / "tables.txt", f"{results}\n")
    return results


def _accuracy_rows(cells: pd.DataFrame, houses: list[Task], networks: dict[str, Network]) -> Iterator[dict[str, Any]]:
    """Our figure for some `cells` of Table III. Each split runs whole from zero state, and the houses are pooled."""
    majority = np.bincount(np.concatenate([task.labels[task.train] for task in houses])).argmax()
    for cell in cells.to_dict("records"):
        inputs, labels = zip(*split_of(houses, cell["split"]), strict=True)
        truth, predicted = np.concatenate(labels), majority
        if network := networks.get(cell["network"]):
            recordings = (recording for x in inputs for *_, recording in LongRun(network, x[:, None]).spans(0))
            predicted = np.concatenate([each.membranes[each.output].argmax(2).ravel() for each in recordings])  # type: ignore[assignment]
        score, paper = rate(balanced(truth, predicted == truth), len(truth)), cell.pop("paper")
        low, high = 100 * np.array(score.interval)
        yield cell | {"value": 100 * score.value, "low": low, "high": high, "paper": paper}


def _laid_out(table: pd.DataFrame, row: str, column: str, show: Callable[[float], str], decimals: int) -> str:
    """A table as text, with a line for each dataset and `row`, and each cell's figures side by side."""

    def text(cell: pd.Series) -> str:
        interval = "" if isnan(cell.low) else f" [{show(cell.low)}, {show(cell.high)}]"
        paper = "" if isnan(cell.paper) else f" ({cell.paper:.{decimals}f})"
        return show(cell.value) + interval + paper

    texts = table.assign(text=table.apply(text, axis=1))
    return texts.pivot_table("text", ["dataset", row], column, "first", "", sort=False).to_string(index_names=False)
