"""Correctness on the ADL networks: what restarts, batches and `max_ranks` save, and what `max_ranks` costs.

SNN_TSA_DATA=folder python benchmarks/evaluate_speed.py

The baseline reruns snnTorch from step 0 for every rank, with all ranks of a window in one batch. It runs on one window.
"""

import time
import warnings
from unittest import mock

import numpy as np
import torch
from networks import data_folder

from snn_tsa import evaluate, explain, trace
from snn_tsa.evaluation.explainers import explainers_of
from snn_tsa.evaluation.measures import ranked_segments
from snn_tsa.paper import published_model
from snn_tsa.paper.chosen_windows import windows


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def plain(model, x, method):
    ranks, count = ranked_segments(explain(model, x, method=method).values[:, 0])
    with torch.no_grad():
        for limits in np.array_split(np.arange(1, count + 1), -(-count // 512)):
            model(torch.tensor(x ^ (ranks[:, None] < limits[:, None])).float())[1][-1].argmax(1)


def ours(network, x, method, max_ranks):
    """Without the random row, which the baseline does not run either."""
    options = {"measures": "correctness", "max_ranks": max_ranks, "progress": False}
    with mock.patch("snn_tsa.evaluation.explainers_of", lambda methods: {method: explainers_of(methods)[method]}):
        return evaluate(network, x, methods=[method], **options)[method]["correctness"].value


warnings.simplefilter("ignore")
x = windows("adl", data_folder()).inputs[:, ::9]
for layers in (1, 2, 3):
    model = published_model(data_folder(), "adl", layers)
    network = trace(model, x[:50])
    ours(network, x[:, :1], "tsa-ns", 2)
    baseline = timed(plain, model, x[:, :1], "tsa-ns")[1]
    every = timed(ours, network, x[:, :1], "tsa-ns", None)[1]
    print(f"ADL {layers}L: every rank of one window takes {every / baseline:.3f} of snnTorch's time")
    for method in ("tsa-s", "tsa-ns"):
        (exact, slow), (sampled, fast) = (timed(ours, network, x, method, ranks) for ranks in (None, 128))
        print(
            f"  {method}: 128 ranks take {fast / slow:.2f} of the time of all, and give {sampled:.4f} for {exact:.4f}"
        )
