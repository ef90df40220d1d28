"""The figure of an explained data set: how its decisions turned out, beside the mean map of each outcome."""

from math import ceil
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.plots.excerpts import checked_sample, checked_starts
from snn_tsa.plots.maps import plot_explanation
from snn_tsa.plots.outcomes import GroupMeans, Outcomes, SampleSet, Tally, tally
from snn_tsa.plots.panels import is_image, joined, method_text, row_unit, scale_text
from snn_tsa.plots.pixels import Blocks
from snn_tsa.plots.style import (
    GREY,
    INK,
    LITERAL,
    ORANGE,
    SMALL,
    add_colourbar,
    add_legend,
    framed,
    name_columns,
    name_rows,
    note,
    public,
    rows_size,
    set_heading,
    short_names,
)
from snn_tsa.plots.summaries import plot_summary
from snn_tsa.values.explanation import Explanation, class_name

MOST_GROUPS = 25


def plot_dataset(explained: ExplainedDataset, **options: Any) -> Figure:
    """Draw a summary, one sample or the overview, for `ExplainedDataset.plot`."""
    if "by" in options:
        return plot_summary(explained, **options)
    if "sample" not in options:
        return _plot_overview(explained, **options)
    sample = checked_sample(options.pop("sample"), len(explained))
    if starts := checked_starts(options.get("start"), len(explained)):
        options["start"] = starts[sample]
    return plot_explanation(explained[sample], **options)


@public
def _plot_overview(
    explained: ExplainedDataset, *, shape: tuple[int, ...] | None = None, credit: str | None = None
) -> Figure:
    samples = SampleSet(explained, shape, credit)
    e = samples.outline
    means, table = GroupMeans(samples, MOST_GROUPS), tally(e)
    columns = min(len(means.groups), 5)
    rows = ceil(len(means.groups) / columns)
    names, down = (0, 1.2) if is_image(e) else rows_size(means.maps.shape[1], e.channels)
    side = max(3.6, 1.2 + 0.3 * len(table.rows)) if table else 3.6
    widths = [side + (rows_size(1, table.rows)[0] if table else 0), names + max(4.5, 1 + 1.7 * columns)]
    height = max(side, 0.7 + (min(down, 2.5) + 0.9) * rows)
    figure = plt.figure(figsize=(sum(widths), height), layout="constrained")
    left, right = figure.subfigures(1, 2, False, width_ratios=widths).flat
    ax, *axes = framed([left.subplots(), *(right.add_subplot(rows, columns, n + 1) for n in range(len(means.maps)))])
    ax.set(box_aspect=1, anchor="N")
    if table:
        _draw_tally(ax, table)
    else:
        _draw_outputs(ax, e)
    set_heading(left, joined(table.title if table else "Outputs", Outcomes(e).verdict))
    _draw_groups(axes, columns, e, means)
    set_heading(right, f"{method_text(e)}: mean maps\n{means.title}")
    return figure


def _draw_groups(axes: list[Axes], columns: int, e: Explanation, means: GroupMeans) -> None:
    """Draw each group's mean map as a share of its largest value. The titles of mistakes are orange."""
    for place, (ax, group, mean) in enumerate(zip(axes, means.groups, means.maps, strict=True)):
        ax.set(xticks=[], yticks=[])
        if is_image(e):
            ax.set_box_aspect(np.clip(len(mean) / len(mean.T), 1 / 3, 2))
        elif place % columns == 0:
            name_rows(ax, len(mean), e.channels, row_unit(e))
        image = Blocks(ax, mean.shape).draw_map(mean / (np.abs(mean).max() or 1), 1)
        if means.block:
            ax.set_xticks([-0.5, means.steps / means.block - 0.5], ["step 0", str(means.steps - 1)])
        if not mean.any():
            note(ax, "Empty")
        title = f"{fill(group.question, 26)}\n{fill(group.who, 26)}"
        ax.set_title(title, size=SMALL - 1, c=ORANGE if group.mistaken else INK, **LITERAL)
    add_colourbar(image, axes, scale_text(e))


def _draw_tally(ax: Axes, table: Tally) -> None:
    """Draw the counts. Mistakes are orange, on a scale of their own, since they are few."""
    counts, mistaken = table.counts, table.mistaken
    colours = to_rgba_array([GREY, ORANGE])[mistaken.astype(int)]
    most = np.where(mistaken, counts[mistaken].max(initial=1), counts[~mistaken].max(initial=1))
    colours[..., 3] = np.where(counts, 0.1 + 0.5 * counts / most, 0)
    ax.imshow(colours, aspect="auto", interpolation="none")
    for row, column in np.argwhere(counts):
        ax.text(column, row, counts[row, column], ha="center", va="center", size=SMALL - 1)
    name_rows(ax, len(counts), table.rows)
    name_columns(ax, short_names(table.columns))
    ax.set(xlabel=table.column_title, ylabel=table.row_title)


def _draw_outputs(ax: Axes, e: Explanation) -> None:
    """Draw a regression's outputs against their true values, or else against the samples' numbers."""
    across, words = e.samples, "Sample"
    if e.labels is not None:
        across, words = e.labels.reshape(e.scores.shape), "True value"
    dots = ax.plot(across, e.scores, "o", ms=3, alpha=0.6)
    if e.labels is not None:
        ax.axline((across.mean(), across.mean()), slope=1, color=GREY, lw=0.8)
    if len(dots) <= 10:
        add_legend(ax, dots, [class_name(e, index) for index in range(len(dots))], loc="best")
    ax.set(xlabel=words, ylabel="Output")
