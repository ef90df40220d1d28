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
from snn_tsa.training import train
from snn_tsa.values.explanation import class_name, predicted_text


def synthetic_decision(out: Path) -> None:
    """Train a Leaky classifier, and explain a decision shortly after both inputs have changed."""
    model, task = train("synthetic", hidden=[], epochs=8), synthetic()
    labels = np.take(task.classes, task.labels[task.test])
    change = next(step for step in range(16, len(labels)) if (labels[step - 1], labels[step]) == ("x1 only", "x2 only"))
    accuracy = vars(model)["report"]["test_balanced_accuracy"]
    print(
        f"Trained one layer of Leaky neurons to tell which of two inputs is on: {accuracy:.1%} balanced test "
        "accuracy.\nIn this test window x1 is on for 15 steps, and then x2 for 4."
    )
    _present(model, task.spikes[task.test][change - 15 : change + 4], out)


def breakfast(out: Path, data: Path | None) -> None:
    """Explain the one of the paper's windows in house A that its 1L network rightly takes for a busy breakfast."""
    model, task = published_model(data, "adl", 1), adl("A", data)
    windows, meal = windows_in({"A": task}), task.classes.index("Breakfast")
    last = len(windows.inputs) - 1
    windows = windows[(windows.labels == meal) & (windows.at == last)]
    scores = timeline(model, windows.inputs).scores[-1]
    # A score of 0 is a neuron that has just been reset, and that owes its lead to the other classes alone.
    right = (scores.argmax(1) == meal) & (scores[:, meal] != 0)
    if not right.any():
        raise SnnTsaError("The network takes none of house A's breakfasts for one. Are these the published weights?")
    chosen = np.argmax(right * windows.inputs[-40:].any(0).sum(1))
    assert task.start
    end = task.start + timedelta(seconds=int(task.test.start + windows.ends[chosen] - 1))
    print(f"House A, {end:%d %B %Y, %H:%M:%S}: the resident is having breakfast.")
    _present(model, windows.inputs[:, chosen], out, end - timedelta(seconds=last))


def _present(model: nn.Module, x: np.ndarray, out: Path, start: datetime | None = None) -> None:
    """Explain the decision on one sample [time, channels] in words, in a picture and in a file."""
    recording = record(model, x[:, None])
    e, *others = (explain(recording, method=method) for method in ("auto", "tsa-s", "tsa-ns"))
    assert e.channels
    values, runner_up = e.values[:, 0], e.scores[0].argsort()[-2]
    print(f"The network {predicted_text(e, 0)}, ahead of {class_name(e, runner_up)}. What made that lead:")
    for what, cells in [("spikes", x != 0), ("silences", x == 0)]:
        for side, sign in [("for", 1), ("against", -1)]:
            strongest = (sign * values * cells).max(0)
            ranked = [channel for channel in np.argsort(-strongest)[:3] if strongest[channel] > abs(values).max() / 50]
            names = ", ".join(f"{e.channels[channel]} ({sign * strongest[channel]:+.2g})" for channel in ranked)
            print(f"  {what} {side} it:".ljust(22), names or "none")

    figure = plot_explanations([e, *others], [f"The default ({e.method})", "TSA-S", "TSA-NS"], start=start)
    picture, file = out / "explanation.png", out / "explanation.h5"
    write_figure(picture, figure, dpi=150)
    e.save(file)
    print("Wrote", picture, "and", file)
