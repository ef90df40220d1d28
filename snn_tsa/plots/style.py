"""What all figures share: colours, Axes, labels, legends and colour bars."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, wraps
from inspect import getfullargspec
from math import ceil
from typing import Any, ParamSpec, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, hsv_to_rgb, to_hex
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from snn_tsa.errors import InputError, check_options

RED, BLUE, INK, GREY, FAINT = "#c81e2d", "#2368b4", "#1c1c1c", "#666666", "#d4d4d4"
GREEN, ORANGE = "#1b9e77", "#e6820a"
"""For marks that neither support nor oppose. Orange is for mistakes."""
SCALE = (BLUE, "#5ba0d0", "#b3d5e9", "#ffffff", "#f9c3ab", "#ea7862", RED)
DARK_SCALE = ("#6cb8ff", "#3b80c4", "#274b70", "#17181b", "#742d31", "#c4474a", "#ff8573")
"""For the page's dark theme, in which zero has the colour of the background."""
LINES = [
    "#3987c9", "#f08a24", "#3aa648", "#dc4446", "#9c75c4", "#a0705f", "#e377c2", "#8c8c8c", "#b0b122", "#1fb9c9",
    "#4343d9", "#f2c200", "#0b7564", "#a3245f", "#b517e0", "#d1a884", "#7fdb6a", "#566b8c", "#6f7a12", "#9dbdf5",
]  # fmt: skip
"""The colours of the first classes. They show on a light and on a dark background."""
COLOURS = LinearSegmentedColormap.from_list("snn_tsa", SCALE, N=255)
"""Blue opposes and red supports. The odd number of levels makes zero pure white."""

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Pass these wherever text holds a user's name, so that `$` stays a dollar sign."""

FAINTEST = 0.01
"""A scale reaches at least this share of a map's largest value, so that a zoom does not paint rounding errors."""

SMALL = 9
"""The size of most text, in points."""

ROUND = (1, 2, 5, 10)
"""Ticks lie so far apart, times a power of ten."""

AxesOption = Axes | Sequence[Axes] | None
"""Where a user wants a figure drawn: on one Axes, on one for each panel, or with None on a new figure."""
Options = ParamSpec("Options")
Result = TypeVar("Result")


def public(draw: Callable[Options, Result]) -> Callable[Options, Result]:
    """Make `draw` fit for users: an unknown option raises an InputError, and Jupyter shows its figure once.

    A function with `**options` hands them on to be checked.
    """
    taken = getfullargspec(draw)

    @wraps(draw)
    def checked(*args: Options.args, **options: Options.kwargs) -> Result:
        if not taken.varkw:
            check_options(options.keys() - taken.args, taken.kwonlyargs)
        drawn = draw(*args, **options)
        if isinstance(drawn, Figure):
            vars(drawn)["_repr_mimebundle_"] = partial(_close_when_shown, drawn)
        return drawn

    return checked


def _close_when_shown(figure: Figure, **_: Any) -> None:
    """IPython calls this as it shows a figure. One left open would show again at the end of the cell."""
    if "inline" in plt.get_backend():
        plt.close(figure)


# Axes. All sizes are in inches.


def panel_axes(
    given: Any, width: float, height: float, count: int = 1, columns: int = 1, each: float = 0, **grid: Any
) -> list[Axes]:
    """Return `count` Axes: those that the user has `given`, or else those of a new figure, row by row.

    A new figure has up to so many `columns`, and adds `each` to its `width` for every one. It gives each row that
    `height`, and has room for a heading. `grid` goes to its `subplots`.
    """
    if given is None:
        columns = min(columns, count)
        rows = ceil(count / columns)
        figure = plt.figure(figsize=(width + each * columns, 0.7 + rows * height), layout="compressed")
        axes = np.ravel(figure.subplots(rows, columns, **grid))
        for spare in axes[count:]:
            spare.remove()
        return framed(axes[:count])
    axes = np.ravel(np.array(given, object))
    if len(axes) != count or not all(isinstance(ax, Axes) for ax in axes):
        raise InputError(f"This plot has {count} panels, but got {len(axes)} to draw on. Each must be matplotlib Axes.")
    return framed(axes)


def framed(axes: Any) -> list[Axes]:
    """Return `axes` with small, literal labels and a light frame, set off so that it hides no cell at the edge."""
    for ax in axes:
        ax.spines[:].set(color=FAINT, position=("outward", 1))
        ax.tick_params(labelsize=SMALL)
        plt.setp([ax.xaxis.label, ax.yaxis.label], fontsize=SMALL, **LITERAL)
    return list(axes)


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure of `ax`, also if that lies in a subfigure."""
    return ax.figure.figure


def inches(ax: Axes) -> np.ndarray:
    """Return the width and the height of `ax`."""
    return np.divide(ax.bbox.size, ax.figure.dpi)


# Text


def set_title(ax: Axes, text: str) -> None:
    ax.set_title(text, fontsize=SMALL + 1, **LITERAL)


def set_heading(figure: FigureBase, text: str) -> None:
    figure.suptitle(text, fontsize=SMALL + 2, **LITERAL)


def short(name: str, most: int = 40) -> str:
    """Return `name` in at most `most` characters, without its middle if need be."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def short_names(names: Sequence[str], most: int = 40) -> list[str]:
    """Return each name in about `most` characters. Those that `short` makes equal are told apart by their place."""
    counts = Counter(short(name, most) for name in set(names))
    texts = [short(name, most) for name in names]
    return [text if counts[text] == 1 else f"{text} ({place})" for place, text in enumerate(texts)]


# Rows and columns


def rows_size(count: int, names: Sequence[str] | None) -> tuple[float, float]:
    """Return the inches that the names of `count` rows take across, and that the rows take down."""
    across = 0.075 * max(len(short(name)) for name in names) if names else 0.6
    return across, np.clip(0.2 * count, 1.6, 12 if names else 4.5)


def whole_ticks(axis: Axis) -> None:
    """Put the ticks of `axis` on round whole numbers."""
    axis.set_major_locator(MaxNLocator("auto", steps=ROUND, integer=True, min_n_ticks=1))


def name_rows(ax: Axes, count: int, names: Sequence[str] | None, unit: str = "") -> None:
    """Label `count` rows from the top down: with all `names` if they fit, with some, or else with numbers."""
    ax.set_ylim(count - 0.5, -0.5)
    if names:
        _name_ticks(ax.yaxis, names, inches(ax)[1] * 72 / SMALL)
    else:
        whole_ticks(ax.yaxis)
        ax.set_ylabel(unit)


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Label the columns with `names`. Long ones stand upright, and of very many only some show."""
    _name_ticks(ax.xaxis, names, 41, 90 if max(map(len, names)) > 2 else 0)


def _name_ticks(axis: Axis, names: Sequence[str], most: float, angle: float = 0) -> None:
    """Put `names` along an `axis`, and skip some if they are more than the `most` that fit."""
    every = ceil(len(names) / most)
    axis.set_ticks(range(0, len(names), every), short_names(names)[::every], rotation=angle, **LITERAL)


# Marks and their keys


def draw_bars(ax: Axes, values: np.ndarray, sign: int = 1, colour: str | None = None) -> None:
    """Draw a bar in each row. Without a `colour`, those of that `sign` are red and the others blue."""
    rows = range(len(values))
    colours = colour or np.where(sign * values > 0, RED, BLUE).tolist()
    if len(values) <= 100:
        ax.barh(rows, values, 0.7, color=colours)
    else:  # So many bars would be slow, and thinner than a pixel.
        ax.hlines(rows, 0, values, color=colours, lw=0.8)
    ax.axvline(0, color=GREY, lw=0.8)


def line_colour(index: int) -> str:
    """Return the colour of the class, output or neuron with this number, for every figure and for the page."""
    if index < len(LINES):
        return LINES[index]
    # Steps of 0.618 turns, the golden ratio, keep the hues as far apart as they can be.
    return to_hex(tuple(hsv_to_rgb((index * 0.618 % 1, 0.8, 0.8 - index % 3 / 10))))


def draw_lines(ax: Axes, steps: range, values: np.ndarray, chosen: Any) -> list[Line2D]:
    """Draw and return a line for each of the `chosen` columns of `values` [time, columns], in that column's colour.

    If some columns get none, the lines lie in front of the range of all.
    """
    if len(chosen) < values.shape[1]:
        ax.fill_between(steps, values.min(1), values.max(1), color=FAINT, alpha=0.5, lw=0)
    marker = "o" if len(steps) == 1 else ""
    return [ax.plot(steps, values[:, n], color=line_colour(n), lw=1.2, marker=marker)[0] for n in chosen]


def add_legend(ax: Axes | FigureBase, marks: Sequence[Artist | str], names: Sequence[str], **where: Any) -> None:
    """Add a legend of `marks`, which may be plain colours. It lies to the right of `ax`, unless `where` is given."""
    handles = [Patch(color=mark) if isinstance(mark, str) else mark for mark in marks]
    where = where or {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    # The names are set afterwards, because a legend drops those that start with an underscore.
    legend = ax.legend(handles, ["name"] * len(marks), frameon=False, fontsize=SMALL - 1, labelspacing=0.3, **where)
    for text, name in zip(legend.get_texts(), short_names(names), strict=True):
        text.set(text=name, **LITERAL)


def add_colourbar(images: Sequence[Any], words: str = "") -> Colorbar:
    """Add the scale of the last of some images or meshes beside them all. It ends in points if it is too short."""
    last = images[-1]
    extend = "both" if np.abs(last.get_array()).max() > last.norm.vmax else "neither"
    axes = [image.axes for image in images]
    return last.figure.colorbar(last, ax=axes, extend=extend, pad=0.02, aspect=30, label=words)
