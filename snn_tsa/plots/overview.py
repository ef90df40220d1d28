"""The figure of an explained data set: how its decisions turned out, beside the mean map of each outcome."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.plots import outcomes, style
from snn_tsa.plots.cells import draw_map
from snn_tsa.plots.frames import draw_image
from snn_tsa.plots.maps import plot_explanation
from snn_tsa.plots.panels import (
    capital,
    channel_names,
    checked_sample,
    is_image,
    lines,
    method_text,
    row_unit,
    scale_text,
)
from snn_tsa.plots.sets import GroupMeans, group_means, sample_set
from snn_tsa.plots.summaries import image_columns, plot_summary
from snn_tsa.plots.timing import checked_starts
from snn_tsa.values.explanation import Explanation, class_name

MOST_GROUPS = 25


def plot_dataset(explained: ExplainedDataset, **options: Any) -> Figure:
    if "by" in options:
        return plot_summary(explained, **options)
    if "sample" not in options:
        return plot_overview(explained, **options)
    sample = checked_sample(options.pop("sample"), len(explained))
    if starts := checked_starts(options.get("start"), len(explained)):
        options["start"] = starts[sample]
    return plot_explanation(explained[sample], **options)


@style.plot
def plot_overview(
    explained: ExplainedDataset, *, shape: tuple[int, ...] | None = None, credit: str | None = None
) -> Figure:
    samples = sample_set(explained, shape)
    e = samples.outline
    means, tally = group_means(samples, MOST_GROUPS, credit), outcomes.tally(e)
    columns = image_columns(len(means.groups))
    rows = -(-len(means.groups) // columns)
    width, height = max(4.5, 1 + 1.7 * columns), 0.7 + 2.1 * rows
    if not is_image(e):
        names, tall = style.rows_size(means.maps.shape[1], channel_names(e))
        width, height = width + names, 0.7 + (min(tall, 2.5) + 0.9) * rows
    across, down = 4.2, 3.6
    if tally:
        names = style.rows_size(len(tally.rows), tally.rows)[0]
        across, down = names + max(2.6, 0.8 + 0.34 * len(tally.columns)), 1.8 + 0.26 * len(tally.rows)
    figure = style.new_figure(across + width, max(down, height, 3.6))
    parts = figure.add_gridspec(2, 2, width_ratios=[across, width], height_ratios=[down, max(height - down, 0.01)])
    left, right = figure.add_subfigure(parts[0, 0]), figure.add_subfigure(parts[:, 1])
    (ax,) = style.framed([left.subplots()])
    if tally:
        _draw_tally(ax, tally)
    else:
        _draw_outputs(ax, e)
    axes = style.framed(right.add_subplot(rows, columns, n + 1) for n in range(len(means.groups)))
    _draw_groups(axes, columns, e, means, int(samples.lengths.max()))
    titles = (
        lines(tally.title if tally else "Outputs", outcomes.result_text(e)),
        lines(f"{method_text(e)}: mean maps", means.title),
    )
    for part, title in zip((left, right), titles, strict=True):
        part.suptitle(title, fontsize=style.SMALL + 2, **style.LITERAL)
    return figure


def _draw_groups(axes: list[Axes], columns: int, e: Explanation, means: GroupMeans, steps: int) -> None:
    """Each group's mean map on one of `axes`, as a share of its largest value. The titles of mistakes are orange."""
    for place, (ax, group, mean) in enumerate(zip(axes, means.groups, means.maps, strict=True)):
        values = mean / (np.abs(mean).max() or 1)
        if is_image(e):
            image = draw_image(ax, values, 1, "")
        else:
            style.name_rows(ax, len(values), channel_names(e), row_unit(e))
            image = draw_map(ax, values, 1)
            if means.block:
                ax.set_xticks([-0.5, steps / means.block - 0.5], ["step 0", str(steps - 1)])
            else:
                ax.set_xticks([])
            if place % columns:
                ax.set(yticks=[], ylabel="")
        if not mean.any():
            style.note(ax, "Empty")
        title = lines(fill(group.question, 26), fill(group.who, 26))
        ax.set_title(title, size=style.SMALL - 1, c=style.ORANGE if group.mistaken else style.INK, **style.LITERAL)
    style.add_colourbar(image, axes, scale_text(e))


def _draw_tally(ax: Axes, tally: outcomes.Tally) -> None:
    """Mistakes are orange, on a scale of their own, since they are few."""
    counts, mistaken = tally.counts, tally.mistaken
    colours = to_rgba_array([style.GREY, style.ORANGE])[mistaken.astype(int)]
    most = np.where(mistaken, counts[mistaken].max(initial=1), counts[~mistaken].max(initial=1))
    colours[..., 3] = np.where(counts, 0.1 + 0.5 * counts / most, 0)
    ax.imshow(colours, aspect="auto", interpolation="none")
    for row, column in np.argwhere(counts):
        ax.text(column, row, str(counts[row, column]), ha="center", va="center", size=style.SMALL - 1)
    ax.set_yticks(range(len(tally.rows)), style.short_names(tally.rows), **style.LITERAL)
    style.name_columns(ax, style.short_names(tally.columns))
    ax.set_xlabel(tally.column_title)
    ax.set_ylabel(tally.row_title)


def _draw_outputs(ax: Axes, e: Explanation) -> None:
    """A regression's outputs against their true values, or else against the samples' numbers."""
    across = e.samples if e.labels is None else e.labels.reshape(e.scores.shape)
    dots = ax.plot(across, e.scores, "o", markersize=3, alpha=0.6)
    if e.labels is not None:
        ax.axline((e.labels.mean(),) * 2, slope=1, color=style.GREY, linewidth=0.8)
    if 1 < len(dots) <= 10:
        style.add_legend(ax, dots, [class_name(e, index) for index in range(len(dots))])
    ax.set_xlabel("Sample" if e.labels is None else "True value")
    name = "Output" if len(dots) > 1 else style.short(class_name(e, 0) if e.classes else capital(class_name(e, 0)))
    ax.set_ylabel(name, **style.LITERAL)
