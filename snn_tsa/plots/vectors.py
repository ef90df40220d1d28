"""Figures of explanation vectors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.plots.excerpts import checked_sample
from snn_tsa.plots.panels import largest
from snn_tsa.plots.style import (
    GREEN,
    AxesOption,
    add_colourbar,
    add_legend,
    draw_bars,
    figure_of,
    line_colour,
    name_rows,
    panel_axes,
    public,
    set_heading,
    set_title,
    short,
)
from snn_tsa.vectors.result import ExplanationVectors

MOST_ARROWS, MOST_BARS, MOST_CLASSES = 400, 25, 12


@public
def plot_vectors(v: ExplanationVectors, *, sample: int | None = None, ax: AxesOption = None) -> Figure:
    """Draw four panels for two features. For any other number, or for one `sample`, draw bars."""
    names = [short(str(name)) for name in v.features or map("feature {}".format, range(v.vectors.shape[1]))]
    axes = _draw_plane(v, names, ax) if sample is None and len(names) == 2 else _draw_means(v, names, sample, ax)
    if ax is None:
        mimic = f"\nThe mimic, with sigma {v.sigma:.3g}, agrees on {v.agreement:.0%}" if v.sigma else ""
        set_heading(axes[0].figure, f"Explanation vectors: the gradient of {short(v.quantity)}{mimic}")
    return figure_of(axes[0])


def _class_text(label: Any) -> str:
    return short(label, 24) if isinstance(label, str) else f"class {label}"


def _draw_means(v: ExplanationVectors, names: list[str], sample: int | None, given: Any) -> list[Axes]:
    """Draw bars of one `sample`'s vector, or of the mean vector of each predicted class."""
    groups: list[Any]  # The points of each panel.
    if sample is not None:
        groups = [[checked_sample(sample, len(v.points))]]
    elif v._regression:
        groups = [range(len(v.points))]
    else:
        labels, counts = np.unique(v.prediction, return_counts=True)
        groups = [np.flatnonzero(v.prediction == label) for label in labels[largest(counts, MOST_CLASSES)]]
    means = np.array([v.vectors[points].mean(0) for points in groups])
    shown = largest(np.abs(means).max(0), MOST_BARS)
    axes = panel_axes(given, 4, 2 + 0.2 * len(shown), len(means), 4, each=2.4, sharex=True, sharey=True)
    axes[0].set_ylabel(f"The {len(shown)} largest of {len(names):,}" if len(shown) < len(names) else "")
    for ax, points, values in zip(axes, groups, means[:, shown], strict=True):
        title = f"Point {points[0]}" if len(points) == 1 else f"Mean of {len(points):,} points"
        sign = 1
        meaning = "← lowers    raises →\nthe output"
        if not v._regression:
            predicted = _class_text(v.prediction[points[0]])
            title += f"\npredicted {predicted}"
            if v._positive_class is None:  # The vector leads away from the predicted class.
                sign = -1
                meaning = f"← supports    opposes →\n{predicted}"
            else:
                meaning = f"← opposes    supports →\n{_class_text(v._positive_class)}"
        draw_bars(ax, values, sign)
        ax.set_xlabel(f"{meaning}, as a feature rises")
        name_rows(ax, len(shown), [names[n] for n in shown])
        set_title(ax, title)
    return axes


def _draw_plane(v: ExplanationVectors, names: list[str], given: Any) -> list[Axes]:
    """Draw the points, the model's landscape, the vectors, and their directions."""
    dots, heat, arrows, directions = axes = panel_axes(given, 8.6, 3.6, 4, 2, sharex=True, sharey=True)
    land = v._landscape
    uphill = "another class" if v._positive_class is None else _class_text(v._positive_class)
    titles = (
        "(a) Points, as the model labels them",
        f"(b) {short(land.quantity) if land else 'The model refuses the points in between'}",
        f"(c) Vectors, towards {'a higher output' if v._regression else uphill}",
        "(d) Their directions",
    )
    for ax, title in zip(axes, titles, strict=True):
        set_title(ax, title)
        ax.set(xlabel=names[0], ylabel=names[1])
    if v._regression:
        dots.scatter(v.points[:, 0], v.points[:, 1], 14, v.prediction)
    else:
        labels = np.unique(v.prediction)
        for number, label in enumerate(labels):
            dots.plot(*v.points[v.prediction == label].T, ".", color=line_colour(number))
        add_legend(dots, dots.lines[:MOST_CLASSES], [_class_text(label) for label in labels[:MOST_CLASSES]])
    if land:
        heights = np.ma.masked_invalid(land.heights)
        add_colourbar([heat.pcolormesh(land.x, land.y, heights, shading="gouraud", rasterized=True)])
    _draw_arrows(arrows, directions, v)
    return axes


def _draw_arrows(to_scale: Axes, alike: Axes, v: ExplanationVectors) -> None:
    """Draw arrows to scale, and all of one length. Both axes have one ratio, however the features are scaled."""
    shown = np.random.default_rng(0).permutation(len(v.points))[:MOST_ARROWS]
    points = v.points[shown].T
    vectors = v.vectors[shown].T
    lengths = np.hypot(*vectors)
    lengths[lengths == 0] = lengths.max() or 1  # A vector of zero stays a dot.
    to_scale.quiver(*points, *vectors / lengths.max(), scale=9, width=0.004)
    alike.quiver(*points, *vectors / lengths, scale=22, width=0.004)
    for side in (1, -1):
        alike.quiver(*points, *side * v.directions[shown, 0].T, scale=22, width=0.004, color=GREEN, minlength=0)
