"""Table IV's 1L rows again, with the departures that the authors' published program makes from the paper's text.

SNN_TSA_DATA=folder python benchmarks/paper_differences.py

- "first rank": correctness is taken against the prediction after the first segment is inverted, and the area is
  divided by the number of ranks, one more than the curve's length.
- "3,600 steps": the ADL windows are as long as the program's, not 1,000 steps.
"""

import warnings

import numpy as np
from networks import data_folder

from snn_tsa import evaluate, explain, trace
from snn_tsa.evaluation.measures import ranked_segments
from snn_tsa.paper import published_model
from snn_tsa.paper.chosen_windows import windows
from snn_tsa.paper.reproduction import PAPER_METHODS, printed


def printed_1l(dataset, measure):
    table = printed("table4").set_index(["dataset", "network", "measure", "method"])
    return [table.paper[dataset, "1L", measure, method] for method in PAPER_METHODS]


def first_rank(network, x, at, method):
    values = explain(network, x, at=at, method=method).values
    first = np.stack([ranked_segments(values[:, sample])[0] == 0 for sample in range(len(at))], 1)
    labels = explain(network, x ^ first, at=at, method="sam").prediction
    # These labels are no true classes, so they must not be taken for a hint at another readout.
    options = {"labels": labels, "readout": "membrane", "max_ranks": 48}
    report = evaluate(network, x, at=at, methods=[method], measures="correctness", **options)
    score = report[method]["correctness"]
    return score.value * (1 - 1 / len(score.curve[0]))


def show(label, values, paper):
    print(
        f"{label:44}", *(f"{ours:7.3f} ({theirs:.3f})" for ours, theirs in zip(values, paper, strict=True)), flush=True
    )


warnings.simplefilter("ignore")
print("Ours (the paper's), for", ", ".join(PAPER_METHODS))
for dataset in ("synthetic", "adl"):
    x, at, _ = windows(dataset, data_folder(), short=True)
    name = f"{dataset} 1L"
    network = trace(published_model(data_folder(), dataset, 1), x[:50, :4])
    values = [first_rank(network, x, at, method) for method in PAPER_METHODS]
    show(f"{name}, first rank, correctness", values, printed_1l(dataset, "correctness"))
    if dataset == "adl":
        x, at, _ = windows(dataset, data_folder(), 3600, short=True)
        report = evaluate(network, x, at=at, methods=PAPER_METHODS, measures=["completeness", "compactness"])
        for measure in report["sam"]:
            values = [report[method][measure].value for method in PAPER_METHODS]
            show(f"{name}, 3,600 steps, {measure}", values, printed_1l(dataset, measure))
