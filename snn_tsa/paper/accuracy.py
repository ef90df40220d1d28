"""Table III: each network's balanced accuracy at every step of a split, beside the majority baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from snn_tsa.data import Task
from snn_tsa.evaluation.scores import balanced, rate
from snn_tsa.paper.printed import ACCURACY
from snn_tsa.runs.chunks import LongRun
from snn_tsa.values.network import Network
from snn_tsa.values.objectives import Classes


def accuracy_rows(
    dataset: str, tasks: Sequence[Task], networks: dict[int, Network], splits: Sequence[str]
) -> list[dict[str, Any]]:
    """Each task's split runs whole from zero state, and the tasks' steps are pooled."""
    majority = np.bincount(np.concatenate([task.labels[task.train] for task in tasks])).argmax()
    rows = []
    for name, network in {**{f"{layers}L": each for layers, each in networks.items()}, "majority": None}.items():
        for split in (split for split in splits if split in ACCURACY[dataset, name]):
            labels = np.concatenate([task.labels[getattr(task, split)] for task in tasks])
            predicted = np.full_like(labels, majority)
            if network is not None:
                predicted = np.concatenate([predictions(network, task.spikes[getattr(task, split)]) for task in tasks])
            score = rate(balanced(labels, predicted == labels), len(labels))
            low, high = 100 * np.array(score.interval)
            rows.append(
                {"dataset": dataset, "network": name, "split": split}
                | {"value": 100 * score.value, "low": low, "high": high, "paper": ACCURACY[dataset, name][split]}
            )
    return rows


def predictions(network: Network, spikes: np.ndarray) -> np.ndarray:
    """The class with the largest output membrane at each step of `spikes` [time, channels]."""
    recordings = (recording for _, _, recording in LongRun(network, spikes[:, None]).spans(0))
    return np.concatenate([Classes().prediction(each.membranes[each.output][:, 0]) for each in recordings])
