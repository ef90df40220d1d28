"""What all figures share: colours, literal text, and how a figure is made and shown."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from snn_tsa.errors import InputError

RED, BLUE, INK, GREY, FAINT = "#c81e2d", "#2368b4", "#1c1c1c", "#666666", "#d4d4d4"
GREEN = "#1b9e77"
"""For marks that neither support nor oppose."""
SCALE = (BLUE, "#5ba0d0", "#b3d5e9", "#ffffff", "#f9c3ab", "#ea7862", RED)
COLOURS = LinearSegmentedColormap.from_list("snn_tsa", SCALE, N=255)
"""Blue opposes and red supports. The odd number of levels makes zero pure white."""

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Pass these wherever text holds a user's name, so that `$` stays a dollar sign."""

SMALL = 9
EMPTY = "The map is empty:\nevery value is zero"

Options = ParamSpec("Options")
Result = TypeVar("Result")


def known_options(function: Callable[Options, Result]) -> Callable[Options, Result]:
    """Make an unknown option an InputError that lists the known ones."""

    @wraps(function)
    def checked(*args: Options.args, **kwargs: Options.kwargs) -> Result:
        known = list(signature(function).parameters)
        if unknown := [name for name in kwargs if name not in known]:
            raise InputError(f"There is no option {unknown[0]!r} here. There are {', '.join(known[1:])}.")
        return function(*args, **kwargs)

    return checked


def plot(draw: Callable[Options, Figure]) -> Callable[Options, Figure]:
    """Make `draw` fit for users: its options are checked, and Jupyter shows its figure once."""

    @wraps(draw)
    def public(*args: Options.args, **kwargs: Options.kwargs) -> Figure:
        figure = draw(*args, **kwargs)
        vars(figure)["_repr_mimebundle_"] = partial(_shown, figure)
        return figure

    return known_options(public)


def _shown(figure: Figure, **_: Any) -> None:
    """IPython calls this as it shows a figure. One left open would show again at the end of the cell."""
    if "inline" in matplotlib.get_backend():
        plt.close(figure)


def new_axes(rows: int, columns: int, width: float, height: float, **options: Any) -> np.ndarray:
    """The axes [rows, columns] of a new figure, with its size in inches."""
    figure = plt.figure(figsize=(width, height), layout=ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.06))
    return figure.subplots(rows, columns, squeeze=False, **options)


def new_grid(count: int, columns: int, width: float, row_height: float) -> list[Axes]:
    """`count` Axes, row by row, in a new figure with room for a heading."""
    rows = -(-count // columns)
    axes = list(new_axes(rows, columns, width, 0.7 + rows * row_height).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def given_axes(axes: Any, count: int, advice: str = "") -> list[Axes]:
    """A user's axes, once they are known to be as many as there are panels."""
    found = list(np.ravel(np.array(axes, object)))
    if not all(isinstance(ax, Axes) for ax in found):
        raise InputError(f"Expected matplotlib Axes to draw on, not {axes!r}.")
    if len(found) != count:
        raise InputError(f"This plot has {count} panels, but got {len(found)} Axes. {advice}".strip())
    return found


def figure_of(ax: Axes) -> Figure:
    """The whole figure, also for axes in a subfigure."""
    return ax.figure.figure


def frame(ax: Axes) -> None:
    """A light frame, set off from the data so that it hides no cell at the edge."""
    for spine in ax.spines.values():
        spine.set(color=FAINT, position=("outward", 1))
    ax.tick_params(labelsize=SMALL, color=GREY, length=3)


def set_title(ax: Axes, text: str) -> None:
    ax.set_title(text, fontsize=SMALL + 1, **LITERAL)


def set_heading(ax: Axes, text: str) -> None:
    figure_of(ax).suptitle(text, fontsize=SMALL + 2, **LITERAL)


def note(ax: Axes, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", size=SMALL, c=GREY, bbox=box)


def short(name: str, most: int = 40) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def rows_size(count: int, names: Sequence[str] | None) -> tuple[float, float]:
    """The inches that the names of `count` rows take across, and that the rows take down."""
    across = 0.075 * max(len(short(name)) for name in names) if names else 0.6
    return across, 0.17 * count if names and 24 < count <= 80 else min(max(0.22 * count, 1.6), 4.5)


def name_rows(ax: Axes, count: int, names: Sequence[str] | None, unit: str) -> None:
    """Label rows 0 to `count`, from the top: all names if they fit, else evenly spaced ones."""
    ax.set_ylim(count - 0.5, -0.5)
    room = max(2, int(ax.bbox.height * 72 / figure_of(ax).dpi / SMALL))
    if names is None:
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        ax.set_ylabel(unit, fontsize=SMALL, **LITERAL)
    else:
        every = 1 if count <= room else -(-2 * count // room)
        ax.set_yticks(range(0, count, every), [short(name) for name in names[::every]], **LITERAL)


def rule_rows(ax: Axes, count: int) -> None:
    """Faint lines between the rows, if they are few."""
    if count <= 32:
        between = np.arange(0.5, count - 1)
        ax.hlines(between, 0, 1, transform=ax.get_yaxis_transform(), color="black", alpha=0.08, linewidth=0.5)


def colours_of(support: np.ndarray) -> list[str]:
    return np.where(support > 0, RED, BLUE).tolist()


def add_colourbar(image: ScalarMappable, axes: Sequence[Axes], words: str = "") -> None:
    """A scale of even thickness to the right of `axes`."""
    dpi = figure_of(axes[0]).dpi
    height = (max(ax.bbox.y1 for ax in axes) - min(ax.bbox.y0 for ax in axes)) / dpi
    width = (max(ax.bbox.x1 for ax in axes) - min(ax.bbox.x0 for ax in axes)) / dpi
    length = min(height, 3)
    bar = figure_of(axes[0]).colorbar(
        image,
        ax=list(axes) if len(axes) > 1 else axes[0],
        shrink=length / height,
        aspect=length / 0.11,
        pad=0.08 / width,
        fraction=min(0.15, 0.3 / width),
        ticks=MaxNLocator(4, steps=[1, 2, 5, 10], symmetric=True),
        format=lambda value, _: f"{value:g}".replace("-", "\N{MINUS SIGN}"),
    )
    bar.ax.spines["outline"].set_edgecolor(FAINT)
    bar.ax.tick_params(labelsize=SMALL - 1, color=GREY, length=2)
    if words:
        bar.set_label(words, fontsize=SMALL - 1, color=GREY)


def draw_lines(ax: Axes, steps: np.ndarray, values: np.ndarray) -> list[Line2D]:
    """A line for each column of `values` [time, lines], each in its own colour as far as 20 go."""
    palette = matplotlib.colormaps["tab20"]
    ax.set_prop_cycle(color=palette([*range(0, 20, 2), *range(1, 20, 2)]))
    return ax.plot(steps, values, linewidth=1.2, marker="o" if len(steps) == 1 else "")


def add_legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[str], **where: Any) -> None:
    # The names are set afterwards, because a legend drops those that start with an underscore.
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False, fontsize=SMALL - 1, **where)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=short(name), **LITERAL)
