"""The two demonstrations: a decision of a network trained on the spot, and a real breakfast."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from torch import nn

from snn_tsa.analysis.explain import explain
from snn_tsa.data import adl
from snn_tsa.files import write_figure
from snn_tsa.paper import published_model
from snn_tsa.paper.chosen_windows import LENGTH
from snn_tsa.plots import plot_explanations
from snn_tsa.training import train

BREAKFAST = datetime(2011, 12, 10, 9, 55, 56)
"""The last second of one of the paper's windows in house A. The resident is having breakfast."""


def synthetic_decision(out: Path) -> None:
    """Train a Leaky classifier, and explain a decision shortly after both inputs have changed."""
    model = train("synthetic", hidden=[], epochs=8)
    accuracy = vars(model)["report"]["test_balanced_accuracy"]
    print(
        f"Trained one layer of Leaky neurons to tell which of two inputs is on: {accuracy:.1%} balanced test "
        "accuracy.\nIn this window x1 is on for 15 steps, and then x2 for 4."
    )
    _present(model, np.repeat([[1, 1, 0], [1, 0, 1]], [15, 4], axis=0), out)


def breakfast(out: Path, data: Path | None) -> None:
    """Explain why the paper's 1L network takes a busy breakfast for one."""
    task = adl("A", data)
    start = BREAKFAST - timedelta(seconds=LENGTH - 1)
    assert task.start
    first = int((start - task.start).total_seconds())
    print(f"House A, {BREAKFAST:%d %B %Y, %H:%M:%S}: the resident is having breakfast.")
    _present(published_model(data, "adl", 1), task.spikes[first : first + LENGTH], out, start)


def _present(model: nn.Module, x: np.ndarray, out: Path, start: datetime | None = None) -> None:
    """Explain the decision on one sample [time, channels] in words, in a picture and in a file."""
    explanations = [explain(model, x[:, None], method=method) for method in ("auto", "tsa-s", "tsa-ns")]
    e = explanations[0]
    figure = plot_explanations(explanations, [f"The default ({e.method})", "TSA-S", "TSA-NS"], start=start)
    write_figure(out / "explanation.png", figure, dpi=150)
    e.save(out / "explanation.h5")
    print(f"{e}\nWrote explanation.png and explanation.h5 into {out}")
