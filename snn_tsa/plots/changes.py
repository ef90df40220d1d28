"""The figure of a counterfactual."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from snn_tsa.plots import style
from snn_tsa.plots.cells import draw_changes
from snn_tsa.plots.maps import draw_panels
from snn_tsa.plots.panels import capital, checked_explanation, checked_sample, panel_of
from snn_tsa.plots.timing import Start, checked_steps, sample_clock
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.results import Counterfactual, outcome


@style.plot
def plot_counterfactual(
    c: Counterfactual,
    *,
    sample: int = 0,
    steps: Any = None,
    start: Start = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw one sample's input, with the added spikes in red and the removed ones in blue."""
    sample = checked_sample(sample, len(c.found))
    changes = (c.inputs != c.original) * np.where(c.original == 0, 1, -1).astype(np.int8)
    none = np.zeros((len(c.found), 0))
    as_map = Explanation(changes, c.original, None, np.zeros_like(c.at), c.at, none, None, "", "", c.channels)
    panel = panel_of(checked_explanation(as_map, shape), sample, 0, "Changes" if shape or changes.ndim > 3 else "")
    heading = outcome(c, sample)
    heading = f"Sample {sample}: {heading}" if len(c.found) > 1 else capital(heading)
    if steps is None and panel.values.ndim == 2:  # From a little before the first change to the decision.
        first = np.flatnonzero(panel.values.any(1)).min(initial=panel.at)
        steps = (max(0, min(int(first) - 5, panel.at - 19)), panel.at + 1)
    clock = sample_clock(start, step, sample, len(c.found))
    figure = draw_panels([panel], heading, None, steps, clock, None, None, False, ax)
    drawn = ax or figure.axes[-1]
    for note in list(drawn.texts):  # "The map is empty" says less than the heading does.
        note.remove()
    keys = [Patch(color=style.RED, label="added"), Patch(color=style.BLUE, label="removed")]
    if panel.values.ndim > 2:  # In a sum over steps and channels, an addition and a removal would cancel.
        shown = panel.values[checked_steps("all" if steps is None else steps, len(panel.values))]
        drawn.images[0].remove()
        if draw_changes(drawn, shown.max((0, 1)) > 0, shown.min((0, 1)) < 0):
            keys.append(Patch(color=style.INK, label="both"))
    drawn.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=style.SMALL)
    return figure
