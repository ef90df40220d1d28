"""Regenerate the paper's Tables III and IV and its Figures 2 to 7, from the published networks."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from snn_tsa.analysis.explain import trace
from snn_tsa.data import Task
from snn_tsa.errors import InputError
from snn_tsa.evaluation import evaluate
from snn_tsa.evaluation.measures import balanced, rate
from snn_tsa.files import write_figure, write_text
from snn_tsa.paper import published_model
from snn_tsa.paper.chosen_windows import windows
from snn_tsa.paper.figures import PAPER_METHODS, adl_figures, deletion_curves, synthetic_figures
from snn_tsa.streams import explain_stream
from snn_tsa.training.series import split_of, tasks
from snn_tsa.values.network import Network

DRAWINGS = {"synthetic": synthetic_figures, "adl": adl_figures}
MEASURES = ("correctness", "completeness", "continuity", "compactness", "flip-area")
OUR_METHODS = ("path-s", "path-ns", "gradient", "lookahead")
HEADINGS = {
    "table3": "Table III. Balanced accuracy in %, with its 95% interval and the paper's figure",
    "table4": "Table IV. Quality of the explanations, likewise. Lower is better, except for completeness",
}
QUICK_NOTE = (
    "This is the quick subset: Table IV takes every tenth window and 16 ranks, so it is no match for the paper's."
)


def printed(table: str) -> pd.DataFrame:
    """The figures that the paper prints in "table3" or "table4", in the column `paper`."""
    return pd.read_csv(Path(__file__).with_name(f"{table}.csv"), comment="#")


def reproduce(out: Path, folder: Path | None = None, *, quick: bool = False) -> tuple[str, str]:
    """Write the tables and figures into the folder `out`, and give the tables as text and as JSON.

    Data and weights lie in `folder`, or are downloaded.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder to write the results into.")
    models = {dataset: {f"{n}L": published_model(folder, dataset, n) for n in (1, 2, 3)} for dataset in DRAWINGS}
    data = {dataset: list(tasks(dataset, folder).values()) for dataset in DRAWINGS}
    every, max_ranks, our_methods = (10, 16, ("path-ns",)) if quick else (1, 128, OUR_METHODS)
    table3 = printed("table3")
    if quick:
        table3 = table3[table3.split == "test"]
    out.mkdir(parents=True, exist_ok=True)

    accuracy = list[Any]()
    quality = []
    for dataset, houses in data.items():
        x, at, _ = windows(dataset, folder, short=True)
        networks = {name: trace(model, x[-50:, :4]) for name, model in models[dataset].items()}
        accuracy += _accuracy_rows(table3[table3.dataset == dataset], houses, networks)
        reports = {}
        for name, network in networks.items():
            report = reports[name] = evaluate(
                network,
                x[:, ::every],
                methods=PAPER_METHODS + our_methods,
                measures=MEASURES,
                at=at[::every],
                max_ranks=max_ranks,
            )
            quality.append(pd.DataFrame({"dataset": dataset, "network": name, **report.to_frame()}))
        figures = DRAWINGS[dataset](houses[0], networks) | {f"curves-{dataset}": deletion_curves(reports)}
        for name, figure in figures.items():
            write_figure(out / f"{name}.png", figure, dpi=130)
            plt.close(figure)

    table4 = pd.concat(quality).drop(columns="note").merge(printed("table4"), "left")
    text = ""
    results = dict[str, Any](quick=quick)
    for name, table in ("table3", pd.DataFrame(accuracy)), ("table4", table4):
        write_text(out / f"{name}.csv", table.to_csv(index=False))
        results[name] = json.loads(table.to_json(orient="records"))
        text += f"{HEADINGS[name]}\n{table.to_string(index=False, na_rep='', float_format='{:.3g}'.format)}\n\n"
    if quick:
        text += QUICK_NOTE
    as_json = json.dumps(results, indent=1)
    write_text(out / "results.json", as_json)
    write_text(out / "tables.txt", text)
    return text, as_json


def _accuracy_rows(cells: pd.DataFrame, houses: list[Task], networks: dict[str, Network]) -> Iterator[dict[str, Any]]:
    """Our figure for some `cells` of Table III. Each split runs whole from zero state, and the houses are pooled."""
    majority = np.bincount(np.concatenate([task.labels[task.train] for task in houses])).argmax()
    for cell in cells.to_dict("records"):
        inputs, labels = zip(*split_of(houses, cell["split"]), strict=True)
        truth = np.concatenate(labels)
        predicted: Any = majority
        if network := networks.get(cell["network"]):
            predicted = np.concatenate([explain_stream(network, x, window=1).prediction for x in inputs])
        score = rate(balanced(truth, predicted == truth), len(truth))
        low, high = 100 * np.array(score.interval)
        yield cell | {"value": 100 * score.value, "low": low, "high": high}
