"""The figure of an explained data set: how its decisions turned out, beside the mean map of each outcome."""

from math import ceil
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.plots.excerpts import Excerpt, checked_sample, checked_starts
from snn_tsa.plots.maps import MapOptions, draw_panels, plot_explanation
from snn_tsa.plots.outcomes import GroupMeans, Outcomes, SampleSet, Tally
from snn_tsa.plots.panels import Panel, is_image, method_text
from snn_tsa.plots.style import (
    GREY,
    SMALL,
    add_legend,
    framed,
    name_columns,
    name_rows,
    public,
    set_heading,
)
from snn_tsa.plots.summaries import plot_summary
from snn_tsa.values.explanation import Explanation, class_name, joined
from snn_tsa.values.network.operations import Shape

MOST_GROUPS = 25


def plot_dataset(explained: ExplainedDataset, **options: Any) -> Figure:
    """Draw a summary, one sample or the overview, for `ExplainedDataset.plot`."""
    if "by" in options:
        return plot_summary(explained, **options)
    if "sample" not in options:
        return _plot_overview(explained, **options)
    sample = checked_sample(options.pop("sample"), len(explained))
    options["start"] = checked_starts(options.get("start"), len(explained))[sample]
    return plot_explanation(explained[sample], **options)


@public
def _plot_overview(explained: ExplainedDataset, *, shape: Shape | None = None, credit: str | None = None) -> Figure:
    samples = SampleSet(explained, shape, credit)
    e = samples.outline
    means = GroupMeans(samples, MOST_GROUPS)
    outcomes = Outcomes(e)
    table = outcomes.tally
    columns = min(len(means.groups), 5)
    rows = ceil(len(means.groups) / columns)
    side = max(4, 1.5 + 0.3 * len(table.rows)) if table else 4
    widths = [side, 3 + 2.2 * columns]
    figure = plt.figure(figsize=(sum(widths), max(side, 0.7 + 2.8 * rows)), layout="constrained")
    left, right = figure.subfigures(1, 2, False, width_ratios=widths).flat
    (ax,) = framed([left.add_subplot(box_aspect=1, anchor="N")])
    if table:
        _draw_tally(ax, table)
    else:
        _draw_outputs(ax, e)
    set_heading(left, joined(table.title if table else "Outputs", outcomes.verdict))
    _draw_groups([right.add_subplot(rows, columns, n + 1) for n in range(len(means.maps))], e, means)
    set_heading(right, f"{method_text(e)}: mean maps\n{means.title}")
    return figure


def _draw_groups(axes: list[Axes], e: Explanation, means: GroupMeans) -> None:
    """Draw each group's mean map as a share of its largest value."""
    panels = []
    for group, mean in zip(means.groups, means.maps, strict=True):
        shares = mean / (np.abs(mean).max() or 1)
        title = joined(fill(group.question, 26), fill(group.who, 26))
        panels.append(Panel(e, shares[None, None] if is_image(e) else shares.T, title))
    draw_panels([panels], "", MapOptions(ax=axes), Excerpt(len(panels[0].values)))
    for ax in axes:
        if means.block != 1:
            ax.set_xlabel(f"Blocks of {means.block} steps" if means.block else "")
        ax.label_outer()


def _draw_tally(ax: Axes, table: Tally) -> None:
    """Draw the counts, with the mistakes in orange."""
    counts = table.counts
    mistakes = counts * table.mistaken
    ax.imshow(mistakes, cmap="Oranges", clim=(0, 2 * mistakes.max() + 1), aspect="auto")
    for row, column in np.argwhere(counts):
        ax.text(column, row, counts[row, column], ha="center", va="center", size=SMALL - 1)
    name_rows(ax, len(counts), table.rows)
    name_columns(ax, table.columns)
    ax.set(xlabel=table.column_title, ylabel=table.row_title)


def _draw_outputs(ax: Axes, e: Explanation) -> None:
    """Draw a regression's outputs against their true values, or else against the samples' numbers."""
    dots = ax.plot(e.samples if e.labels is None else e.labels.reshape(e.scores.shape), e.scores, ".")
    if e.labels is not None:
        ax.axline((e.labels.mean(),) * 2, slope=1, color=GREY)
    if len(dots) <= 10:
        add_legend(ax, dots, [class_name(e, index) for index in range(len(dots))], loc="best")
    ax.set(xlabel="Sample" if e.labels is None else "True value", ylabel="Output")
