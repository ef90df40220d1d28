"""The figure that tests a ranking of neurons by silencing them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from typing_extensions import Unpack

from snn_tsa.capture.options import RunArguments, run_options, with_run_options
from snn_tsa.errors import InputError
from snn_tsa.plots import style
from snn_tsa.values.arguments import whole_number

if TYPE_CHECKING:
    from snn_tsa.runs.runner import Model

CURVES = {
    "relevance": ("most relevant first", style.RED, "-"),
    "rate": ("most active first", style.INK, "--"),
    "chance": ("by chance", style.GREY, ":"),
}


@style.plot
@with_run_options()
def plot_silencing(
    model: "Model",
    x: Any,
    ranking: pd.DataFrame,
    *,
    counts: Sequence[int] | None = None,
    at: Any = -1,
    batch_size: int | None = None,
    ax: Axes | None = None,
    **options: Unpack[RunArguments],
) -> Figure:
    """Draw the share of the decisions on `x` that are kept as ever more of a ranking's neurons are silenced.

    The neurons are taken by relevance, by firing rate, and by chance, as a mean of three draws. A good ranking makes
    its curve fall first. Each count takes five runs of the model.

    Args:
        ranking: What `rank_neurons` gave, or some of its rows. It may come from other samples than `x`.
        counts: The numbers of neurons to silence. By default up to eight, from none to half of the ranking.
        ax: Where to draw.

    The other arguments are those of `explain`.
    """
    # This needs torch, which no other figure does.
    from snn_tsa.analysis.neurons import decisions_kept

    needed = {"layer", "neuron", "relevance", "rate"}
    if not isinstance(ranking, pd.DataFrame) or ranking.empty or not needed <= set(ranking.columns):
        raise InputError("ranking must be what rank_neurons gave, or some of its rows.")
    given = None if ax is None else style.given_axes(ax, 1)[0]
    running = run_options(options)
    kept = decisions_kept(model, x, ranking, _checked_counts(counts, len(ranking)), running, at, batch_size)
    ax = style.one_axes(given, 6.5, 3.4)
    for order, (name, colour, dashes) in CURVES.items():
        ax.plot(kept.index, kept[order], label=name, color=colour, linestyle=dashes, marker="o", markersize=3)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=style.SMALL)
    ax.set_ylim(-0.03, 1.03)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"Neurons silenced, of {len(ranking):,}")
    ax.set_ylabel("Decisions kept")
    return style.figure_of(ax)


def _checked_counts(counts: Any, neurons: int) -> list[int]:
    if counts is None:
        return sorted({0, *np.geomspace(1, -(-neurons // 2), 7).round().astype(int).tolist()})
    found = sorted({whole_number(count, "Each of counts", 0) for count in np.ravel(counts).tolist()})
    if not found or found[-1] > neurons:
        raise InputError(f"counts must hold numbers from 0 to {neurons}, the neurons in the ranking, not {counts!r}.")
    return found
