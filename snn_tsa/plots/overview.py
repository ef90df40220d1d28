"""The figure of an explained data set: how its decisions turned out, beside the mean map of each class."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.plots import outcomes, style
from snn_tsa.plots.maps import plot_explanation
from snn_tsa.plots.panels import capital, checked_sample, is_image, lines
from snn_tsa.plots.sets import means_of, sample_set, usual_grouping
from snn_tsa.plots.summaries import chart_size, draw_means, image_columns, plot_summary
from snn_tsa.plots.timing import checked_starts
from snn_tsa.values.explanation import Explanation, class_name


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
    means, tally = means_of(samples, usual_grouping(e), credit), outcomes.tally(e)
    columns = image_columns(len(means.maps)) if is_image(e) else 1
    rows = -(-len(means.maps) // columns) if is_image(e) else 1
    width, height = (max(4.5, 1 + 1.5 * columns), 0.7 + 1.9 * rows) if is_image(e) else chart_size(e, means)
    across, down = 4.2, 3.6
    if tally:
        names = style.rows_size(len(tally.rows), tally.rows)[0]
        across, down = names + max(2.6, 0.8 + 0.34 * len(tally.columns)), 1.8 + 0.26 * len(tally.rows)
    figure = style.new_figure(across + width, max(down, height, 3.6))
    halves = figure.add_gridspec(1, 2, width_ratios=[across, width])
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    ax = left.subplots()
    axes = [right.add_subplot(rows, columns, n + 1) for n in range(len(means.maps) if is_image(e) else 1)]
    style.framed([ax, *axes])
    if tally:
        _draw_tally(ax, tally)
    else:
        _draw_outputs(ax, e)
    draw_means(axes, e, means)
    titles = lines(tally.title if tally else "Outputs", outcomes.result_text(e)), means.title
    for part, title in zip((left, right), titles, strict=True):
        part.suptitle(title, fontsize=style.SMALL + 2, **style.LITERAL)
    return figure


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
