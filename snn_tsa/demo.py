"""The two demonstrations: a decision of a network trained on the spot, and a real breakfast."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from torch import nn

from snn_tsa.analysis.explain import explain, record
from snn_tsa.analysis.timeline import timeline
from snn_tsa.data import adl, synthetic
from snn_tsa.errors import SnnTsaError
from snn_tsa.files import write_figure
from snn_tsa.paper import published_model
from snn_tsa.paper.windows import windows_in
from snn_tsa.plots import plot_explanations
from snn_tsa.training.api import train
from snn_tsa.values.explanation import Explanation, class_name, predicted_text

COMPARED = {"tsa-s": "TSA-S", "tsa-ns": "TSA-NS"}


def synthetic_decision(out: Path) -> list[str]:
    """Train a Leaky classifier, and explain a decision shortly after both inputs have changed."""
    model, task = train("synthetic", hidden=[], epochs=8), synthetic()
    labels, before, after = task.labels[task.test], 15, 4
    change = np.flatnonzero(
        (labels[:-1] == task.classes.index("x1 only")) & (labels[1:] == task.classes.index("x2 only"))
    )
    first = change[change >= before][0] + 1
    x = task.spikes[task.test][first - before : first + after, None]
    accuracy = vars(model)["report"]["test_balanced_accuracy"]
    return [
        f"Trained one layer of Leaky neurons to tell which of two inputs is on: {accuracy:.1%} balanced test accuracy.",
        f"In this test window x1 is on for {before} steps, and then x2 for {after}.",
        *_present(model, x, out, None),
    ]


def breakfast(out: Path, data: Path | None) -> list[str]:
    """Explain the one of the paper's windows in house A that its 1L network rightly takes for a busy breakfast."""
    model = published_model(data, "adl", 1)
    task = adl("A", data)
    windows, meal = windows_in({"A": task}), task.classes.index("Breakfast")
    windows = windows[(windows.labels == meal) & (windows.at == len(windows.inputs) - 1)]
    recording = record(model, windows.inputs)
    scores = timeline(recording).scores[-1]
    # A score of 0 is a neuron that has just been reset, and that owes its lead to the other classes alone.
    right = (scores.argmax(1) == meal) & (scores[:, meal] != 0)
    if not right.any():
        raise SnnTsaError("The network takes none of house A's breakfasts for one. Are these the published weights?")
    chosen = np.argmax(right * windows.inputs[-40:].any(0).sum(1))
    assert task.start is not None
    end = task.start + timedelta(seconds=int(task.test.start + windows.ends[chosen] - 1))
    return [
        f"House A, {end:%d %B %Y, %H:%M:%S}: the resident is having breakfast.",
        *_present(model, windows.inputs[:, [chosen]], out, end - timedelta(seconds=len(windows.inputs) - 1)),
    ]


def _present(model: nn.Module, x: np.ndarray, out: Path, start: datetime | None) -> list[str]:
    recording = record(model, x)
    e, others = explain(recording), [explain(recording, method=method) for method in COMPARED]
    figure = plot_explanations([e, *others], [f"The default ({e.method})", *COMPARED.values()], start=start)
    picture, file = out / "explanation.png", out / "explanation.h5"
    write_figure(picture, figure, dpi=150)
    e.save(file)
    return [*_in_words(e), f"Wrote {picture} and {file}"]


def _in_words(e: Explanation) -> list[str]:
    assert e.channels is not None
    values, fired, names = e.values[:, 0], e.inputs[:, 0] != 0, e.channels
    runner_up = np.argsort(e.scores[0])[-2]

    def listed(cells: np.ndarray, sign: int) -> str:
        """The channels with the strongest of `cells`, on the side of `sign`."""
        strongest = (sign * values * cells).max(0)
        ranked = [c for c in np.argsort(-strongest)[:3] if strongest[c] > 0.02 * np.abs(values).max()]
        return ", ".join(f"{names[c]} ({sign * strongest[c]:+.2g})" for c in ranked) or "none"

    return [
        f"The network {predicted_text(e, 0, repr)}, ahead of {class_name(e, runner_up)!r}. What made that lead:",
        *(
            f"  {f'{what} {side} it:':21}{listed(cells, sign)}"
            for what, cells in (("spikes", fired), ("silences", ~fired))
            for side, sign in (("for", 1), ("against", -1))
        ),
    ]
