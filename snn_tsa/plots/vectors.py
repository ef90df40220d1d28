"""Figures of explanation vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.plots.excerpts import checked_sample
from snn_tsa.plots.panels import largest
from snn_tsa.plots.style import (
    BLUE,
    COLOURS,
    FAINT,
    GREEN,
    RED,
    add_colourbar,
    add_legend,
    draw_bars,
    figure_of,
    line_colour,
    name_rows,
    note,
    panel_axes,
    public,
    rows_size,
    set_heading,
    set_title,
    short,
)
from snn_tsa.vectors.result import ExplanationVectors, feature_name

MOST_ARROWS, MOST_BARS, MOST_CLASSES = 400, 25, 12
ADVICE = "Pass sample= for one panel."


@public
def plot_vectors(
    v: ExplanationVectors, *, sample: int | None = None, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Draw four panels for two features. For any other number, or for one `sample`, draw bars."""
    names = [short(feature_name(v, index)) for index in range(v.vectors.shape[1])]
    axes = _draw_plane(v, names, ax) if sample is None and len(names) == 2 else _draw_means(v, names, sample, ax)
    if ax is None:
        mimic = f"\nThe mimic, with sigma {v.sigma:.3g}, agrees on {v.agreement:.0%}" if v.sigma else ""
        set_heading(axes[0].figure, f"Explanation vectors: the gradient of {short(v.quantity)}{mimic}")
    return figure_of(axes)


def _class_text(label: Any) -> str:
    return short(label, 24) if isinstance(label, str) else f"class {label}"


def _commonest(v: ExplanationVectors) -> np.ndarray:
    """Return the classes that are predicted most often."""
    labels, counts = np.unique(v.prediction, return_counts=True)
    return labels[largest(counts, MOST_CLASSES)]


def _draw_means(v: ExplanationVectors, names: list[str], sample: int | None, given: Any) -> list[Axes]:
    """Draw bars of one `sample`'s vector, or of the mean vector of each predicted class."""
    groups: list[tuple[str, Any]]  # The title and the points of each panel.
    if sample is not None:
        sample = checked_sample(sample, len(v.points))
        decided = f"{v.prediction[sample]:.4g}" if v._regression else _class_text(v.prediction[sample])
        groups = [(f"Point {sample}, predicted {decided}", [sample])]
    elif v._regression:
        groups = [(f"Mean of all {len(v.points):,} points", slice(None))]
    else:
        masks = {_class_text(label): v.prediction == label for label in _commonest(v)}
        groups = [(f"{name}: mean of {mask.sum():,}", mask) for name, mask in masks.items()]
    means = np.array([v.vectors[points].mean(0) for _, points in groups])
    sizes = np.abs(means).max(0)
    shown, limit = largest(sizes, MOST_BARS), 1.08 * sizes.max() or 1
    labels, columns = [names[n] for n in shown], min(len(means), 4)
    across, down = rows_size(len(shown), labels)
    axes = panel_axes(given, max(6, across + 0.5 + 2.4 * columns), down + 1, len(means), columns, ADVICE, sharey=True)
    which = f"\n(the {len(shown)} largest of {len(names):,})" if len(shown) < len(names) else ""
    for ax, (title, points), values in zip(axes, groups, means[:, shown], strict=True):
        if v._regression:
            sign, meaning = 1, "← lowers    raises →\nthe output"
        elif v._positive_class is None:  # The vector leads away from the predicted class.
            sign, meaning = -1, f"← supports    opposes →\n{_class_text(v.prediction[points][0])}"
        else:
            sign, meaning = 1, f"← opposes    supports →\n{_class_text(v._positive_class)}"
        draw_bars(ax, values, sign)
        ax.set(xlim=(-limit, limit), xlabel=f"{meaning}, as a feature rises{which}")
        name_rows(ax, len(shown), labels)
        set_title(ax, title)
        if (size := np.abs(values).max()) <= 0.005 * limit:
            note(ax, f"At most {size:.1g}" if size else "The vector is zero")
    return axes


def _draw_plane(v: ExplanationVectors, names: list[str], given: Any) -> list[Axes]:
    """Draw the points, the model's landscape, the vectors, and their directions."""
    dots, heat, arrows, directions = axes = panel_axes(given, 8.6, 3.6, 4, 2, ADVICE)
    land = v._landscape
    uphill = "another class" if v._positive_class is None else _class_text(v._positive_class)
    titles = (
        "(a) Points, as the model labels them",
        f"(b) {short(land.quantity) if land else 'The model'}",
        f"(c) Vectors, towards {'a higher output' if v._regression else uphill}",
        "(d) Their directions",
    )
    for ax, title in zip(axes, titles, strict=True):
        set_title(ax, title)
        ax.set(xlabel=names[0], ylabel=names[1])
        if land:
            ax.set(xlim=land.x[[0, -1]], ylim=land.y[[0, -1]])
    _draw_points(dots, v)
    if land:
        heights = np.ma.masked_invalid(land.heights)
        scale: dict[str, Any] = {} if v._regression else {"cmap": COLOURS, "clim": (0, 1)}
        add_colourbar(heat.pcolormesh(land.x, land.y, heights, shading="gouraud", rasterized=True, **scale), [heat])
        if heights.max() > heights.min():
            for ax in (arrows, directions):
                ax.contour(land.x, land.y, heights, 5, linewidths=0.8, colors="silver")
    else:
        note(heat, "The model refuses the points in between")
    _draw_arrows(arrows, directions, v)
    return axes


def _draw_points(ax: Axes, v: ExplanationVectors) -> None:
    """Draw the points in the colours of their predictions. Two classes are red and blue, as in the landscape."""
    if v._regression:
        ax.scatter(v.points[:, 0], v.points[:, 1], 14, v.prediction, linewidths=0)
        return
    labels, red = _commonest(v), v._landscape and v._landscape.label
    ax.plot(*v.points.T, ".", color=FAINT, ms=3)
    for n, label in enumerate(labels):
        colour = line_colour(n) if red is None or len(labels) > 2 else RED if label == red else BLUE
        ax.plot(*v.points[v.prediction == label].T, "o", color=colour, ms=3.5)
    add_legend(ax, ax.lines[-len(labels) :], map(_class_text, labels))


def _draw_arrows(to_scale: Axes, alike: Axes, v: ExplanationVectors) -> None:
    """Draw arrows to scale, and all of one length. Both axes have one ratio, however the features are scaled."""
    shown = np.random.default_rng(0).permutation(len(v.points))[:MOST_ARROWS]
    points, vectors, turning = v.points[shown].T, v.vectors[shown].T, v.directions[shown, 0].T
    lengths = np.hypot(*vectors)
    moving, curved = lengths > 0, turning.any(0)
    look: dict[str, Any] = {"scale_units": "width", "width": 0.004, "zorder": 3}
    if moving.any():
        to_scale.quiver(*points[:, moving], *vectors[:, moving] / lengths.max(), scale=9, **look)
        alike.quiver(*points[:, moving], *vectors[:, moving] / lengths[moving], scale=22, **look)
    else:
        note(to_scale, "Every vector is zero")
    if curved.any():
        for side in (1, -1):
            alike.quiver(*points[:, curved], *side * turning[:, curved], scale=22, color=GREEN, **look)
