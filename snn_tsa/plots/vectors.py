"""Figures of explanation vectors."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.plots import style
from snn_tsa.plots.panels import checked_sample, largest
from snn_tsa.vectors.result import ExplanationVectors, feature_name

MOST_ARROWS, MOST_BARS, MOST_CLASSES = 400, 25, 12


@style.plot
def plot_vectors(
    result: ExplanationVectors, *, sample: int | None = None, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Draw four panels for two features. For any other number, or for one `sample`, draw bars."""
    names = [feature_name(result, index) for index in range(result.vectors.shape[1])]
    axes = _four_panels(result, names, ax) if sample is None and len(names) == 2 else _bars(result, names, sample, ax)
    if ax is None:
        mimic = f"\nThe mimic, with sigma {result.sigma:.3g}, agrees on {result.agreement:.0%}" if result.sigma else ""
        style.set_heading(axes[0], f"Explanation vectors: the gradient of {style.short(result.quantity)}{mimic}")
    return style.figure_of(axes[0])


def _class_text(label: Any) -> str:
    return style.short(label, 24) if isinstance(label, str) else f"class {label}"


def _groups(result: ExplanationVectors) -> list[tuple[str, np.ndarray]]:
    """The name and the points of each of the commonest predicted classes."""
    if result._regression:
        return [("all points", np.ones(len(result.points), bool))]
    labels, counts = np.unique(result.prediction, return_counts=True)
    shown = labels[largest(counts, MOST_CLASSES)]
    return [(_class_text(label), result.prediction == label) for label in shown]


def _reading(result: ExplanationVectors, predicted: Any) -> tuple[int, str]:
    """The sign of a component that supports, and so is red, and the words under its bar."""
    if result._regression:
        return 1, "← lowers    raises →\nthe output, as a feature rises"
    if result._positive_class is None:
        return -1, f"← supports    opposes →\n{_class_text(predicted)}, as a feature rises"
    return 1, f"← opposes    supports →\n{_class_text(result._positive_class)}, as a feature rises"


def _bars(result: ExplanationVectors, names: list[str], sample: int | None, given: Any) -> list[Axes]:
    if sample is None:
        groups = [(f"{name}: mean of {rows.sum():,}", rows) for name, rows in _groups(result)]
    else:
        sample = checked_sample(sample, len(result.points))
        decided = result.prediction[sample]
        text = f"{decided:.4g}" if result._regression else _class_text(decided)
        groups = [(f"Point {sample}, predicted {text}", np.arange(len(result.points)) == sample)]
    means = [result.vectors[rows].mean(0) for _, rows in groups]
    sizes = np.abs(means).max(0)
    shown = largest(sizes, MOST_BARS)
    labels, columns = [names[i] for i in shown], min(len(means), 4)
    across, height = style.rows_size(len(shown), labels)
    if given is None:
        axes = style.new_grid(len(means), columns, max(6, across + 0.5 + 2.4 * columns), height + 1)
    else:
        axes = style.given_axes(given, len(means), "Pass sample= for one panel.")
    which = f"\n(the {len(shown)} largest of {len(names):,})" if len(shown) < len(names) else ""
    for place, (ax, (title, rows), values) in enumerate(zip(axes, groups, means, strict=True)):
        sign, meaning = _reading(result, result.prediction[rows][0])
        ax.barh(range(len(shown)), values[shown], 0.7, color=style.colours_of(sign * values[shown]))
        ax.axvline(0, color=style.GREY, linewidth=0.8)
        ax.set_xlim(np.array([-1.08, 1.08]) * (sizes.max() or 1))
        ax.locator_params("x", nbins=4)
        ax.set_xlabel(meaning + which, **style.LITERAL)
        style.name_rows(ax, len(shown), labels, "")
        ax.tick_params(labelleft=given is not None or place % columns == 0)
        style.set_title(ax, title)
        if (size := np.abs(values).max()) <= 0.005 * sizes.max():
            style.note(ax, f"At most {size:.1g}" if size else "The vector is zero")
    return axes


def _four_panels(result: ExplanationVectors, names: list[str], given: Any) -> list[Axes]:
    axes = style.new_grid(4, 2, 8.6, 3.6) if given is None else style.given_axes(given, 4, "Pass sample= for one.")
    land, points = result._landscape, result.points
    titles = (
        "(a) Points, as the model labels them",
        f"(b) {style.short(land.quantity) if land else 'The model'}",
        f"(c) Vectors, towards {_uphill(result)}",
        "(d) Their directions",
    )
    for ax, title in zip(axes, titles, strict=True):
        style.set_title(ax, title)
        ax.set_xlabel(style.short(names[0]), **style.LITERAL)
        ax.set_ylabel(style.short(names[1]), **style.LITERAL)
        ax.update_datalim(points)
        ax.autoscale_view()
        if land:
            ax.set(xlim=land.x[[0, -1]], ylim=land.y[[0, -1]])
    _points(axes[0], result)
    if land is None:
        style.note(axes[1], "The model refuses the points in between")
    else:
        heights = np.ma.masked_invalid(land.heights)
        colours: dict[str, Any] = (
            {"cmap": "viridis"} if result._regression else {"cmap": style.COLOURS, "vmin": 0, "vmax": 1}
        )
        mesh = axes[1].pcolormesh(land.x, land.y, heights, shading="gouraud", rasterized=True, **colours)
        bar = style.figure_of(axes[1]).colorbar(mesh, ax=axes[1], pad=0.02, aspect=30)
        bar.ax.tick_params(labelsize=style.SMALL - 1)
        for ax in axes[2:] if heights.max() > heights.min() else ():
            ax.contour(land.x, land.y, heights, 5, linewidths=0.8, alpha=0.8, colors="#aaaaaa")
    _arrows(axes[2], axes[3], result)
    return axes


def _uphill(result: ExplanationVectors) -> str:
    if result._regression:
        return "a higher output"
    return "another class" if result._positive_class is None else _class_text(result._positive_class)


def _points(ax: Axes, result: ExplanationVectors) -> None:
    if result._regression:
        ax.scatter(result.points[:, 0], result.points[:, 1], s=14, c=result.prediction, cmap="viridis", linewidths=0)
        return
    groups = _groups(result)
    colours: Any = matplotlib.colormaps["tab20"]([*range(0, 20, 2), 1, 3])
    if (land := result._landscape) and land.label is not None:
        as_in_landscape = [style.RED if result.prediction[rows][0] == land.label else style.BLUE for _, rows in groups]
        colours = as_in_landscape if len(set(as_in_landscape)) == len(groups) else colours
    ax.plot(*result.points.T, ".", color=style.FAINT, markersize=3)
    dots = [
        ax.plot(*result.points[rows].T, "o", color=colour, markersize=3.5)[0]
        for (_, rows), colour in zip(groups, colours, strict=False)
    ]
    style.add_legend(
        ax,
        dots,
        [name for name, _ in groups],
        loc="upper center",
        bbox_to_anchor=(0.5, -0.14),
        ncols=4,
        columnspacing=0.6,
        handletextpad=0,
    )


def _arrows(to_scale: Axes, alike: Axes, result: ExplanationVectors) -> None:
    """Arrows have their components in one ratio on both axes, however the features are scaled."""
    shown = np.random.default_rng(0).permutation(len(result.points))[:MOST_ARROWS]
    points, vectors, turning = result.points[shown], result.vectors[shown], result.directions[shown, 0]
    lengths = np.hypot(*vectors.T)
    moving, curved = lengths > 0, turning.any(1)
    options: dict[str, Any] = {"scale_units": "width", "width": 0.004, "zorder": 3}
    if moving.any():
        to_scale.quiver(*points[moving].T, *(vectors[moving] / lengths.max()).T, scale=9, **options)
        alike.quiver(*points[moving].T, *(vectors[moving] / lengths[moving, None]).T, scale=22, **options)
    else:
        style.note(to_scale, "Every vector is zero")
    for side in (1, -1) if curved.any() else ():
        alike.quiver(*points[curved].T, *(side * turning[curved]).T, scale=22, color=style.GREEN, **options)
