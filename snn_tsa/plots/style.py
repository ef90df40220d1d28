"""What all figures share: colours, literal text, and how a figure is made and shown."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from inspect import signature
from itertools import zip_longest
from typing import Any, ParamSpec, TypeVar

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, hsv_to_rgb, to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from snn_tsa.errors import InputError

RED, BLUE, INK, GREY, FAINT = "#c81e2d", "#2368b4", "#1c1c1c", "#666666", "#d4d4d4"
GREEN, ORANGE = "#1b9e77", "#e6820a"
"""For marks that neither support nor oppose. Orange is for mistakes."""
SCALE = (BLUE, "#5ba0d0", "#b3d5e9", "#ffffff", "#f9c3ab", "#ea7862", RED)
DARK_SCALE = ("#6cb8ff", "#3b80c4", "#274b70", "#17181b", "#742d31", "#c4474a", "#ff8573")
"""For the page's dark theme, in which zero has the colour of the background."""
LINES = (
    *("#3987c9", "#f08a24", "#3aa648", "#dc4446", "#9c75c4", "#a0705f", "#e377c2", "#8c8c8c", "#b0b122", "#1fb9c9"),
    *("#4343d9", "#f2c200", "#0b7564", "#a3245f", "#b517e0", "#d1a884", "#7fdb6a", "#566b8c", "#6f7a12", "#9dbdf5"),
)
"""The colours of the first classes. They show on a light and on a dark background."""
COLOURS = LinearSegmentedColormap.from_list("snn_tsa", SCALE, N=255)
"""Blue opposes and red supports. The odd number of levels makes zero pure white."""

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Pass these wherever text holds a user's name, so that `$` stays a dollar sign."""

FAINTEST = 0.01
"""A scale reaches at least this share of a map's largest value, so that a zoom does not paint rounding errors."""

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


def new_figure(width: float, height: float) -> Figure:
    """The size is in inches."""
    return plt.figure(figsize=(width, height), layout=ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.06))


def new_axes(rows: int, columns: int, width: float, height: float, **options: Any) -> np.ndarray:
    """The axes [rows, columns] of a new figure."""
    axes = new_figure(width, height).subplots(rows, columns, squeeze=False, **options)
    framed(axes.flat)
    return axes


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
    return framed(found)


def one_axes(given: Any, width: float, height: float) -> Axes:
    """The Axes that a user has `given`, or else those of a new figure."""
    return new_axes(1, 1, width, height)[0, 0] if given is None else given_axes(given, 1)[0]


def figure_of(ax: Axes) -> Figure:
    """The whole figure, also for axes in a subfigure."""
    return ax.figure.figure


def framed(axes: Iterable[Axes]) -> list[Axes]:
    """Give `axes` small labels and a light frame, set off so that it hides no cell at the edge."""
    axes = list(axes)
    for ax in axes:
        for spine in ax.spines.values():
            spine.set(color=FAINT, position=("outward", 1))
        ax.tick_params(labelsize=SMALL, color=GREY, length=3)
        plt.setp([ax.xaxis.label, ax.yaxis.label], fontsize=SMALL)
    return axes


def set_title(ax: Axes, text: str, **options: Any) -> None:
    ax.set_title(text, fontsize=SMALL + 1, **LITERAL, **options)


def set_heading(ax: Axes, text: str) -> None:
    figure_of(ax).suptitle(text, fontsize=SMALL + 2, **LITERAL)


def note(ax: Axes, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", size=SMALL, c=GREY, bbox=box)


def short(name: str, most: int = 40) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def short_names(names: Sequence[str], most: int = 40) -> list[str]:
    """Each name in about `most` characters. Names that differ stay different."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(short(name, most), []).append(name)
    found: dict[str, str] = {}
    for text, group in alike.items():
        differs = next((place for place, letters in enumerate(zip_longest(*group)) if len(set(letters)) > 1), 0)
        cut = max(0, differs - most // 4)
        parts = [f"{name[: most // 4]}…{name[cut : cut + most // 2]}…" for name in group]
        if len(set(parts)) < len(group) or not alike.keys().isdisjoint(parts) or set(parts) & set(found.values()):
            parts = [f"{text} ({number})" for number in range(1, len(group) + 1)]
        found.update(zip(group, parts if len(group) > 1 else [text], strict=True))
    return [found[name] for name in names]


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
        ax.set_ylabel(unit, **LITERAL)
    else:
        every = 1 if count <= room else -(-2 * count // room)
        ax.set_yticks(range(0, count, every), short_names(names)[::every], **LITERAL)


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Label columns from 0 on with `names`, as they are. Long ones are slanted, and of very many only some show."""
    every = -(-len(names) // 40)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(names), every), names[::every], **slant if max(map(len, names)) > 2 else {}, **LITERAL)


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
    bar = axes[0].figure.colorbar(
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


def line_colour(index: int) -> str:
    """The colour of the class, output or neuron with this number. It is the same in every figure and on the page."""
    if index < len(LINES):
        return LINES[index]
    golden = (5**0.5 - 1) / 2  # Steps of this share of a turn keep the hues as far apart as they can be.
    saturation, value = ((0.9, 0.6), (0.55, 0.75), (1, 0.8))[index % 3]
    return to_hex(tuple(hsv_to_rgb((index * golden % 1, saturation, value))))


def draw_lines(ax: Axes, steps: range, values: np.ndarray, chosen: Any) -> list[Line2D]:
    """A line for each of the `chosen` columns of `values` [time, columns], in that column's colour.

    If some columns get none, the lines lie in front of the range of all.
    """
    if len(chosen) < values.shape[1]:
        ax.fill_between(steps, values.min(1), values.max(1), color=FAINT, alpha=0.5, linewidth=0)
    marker = "o" if len(steps) == 1 else ""
    return [ax.plot(steps, values[:, n], color=line_colour(n), linewidth=1.2, marker=marker)[0] for n in chosen]


def add_legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[str], **where: Any) -> None:
    # The names are set afterwards, because a legend drops those that start with an underscore.
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False, fontsize=SMALL - 1, **where)
    for text, name in zip(legend.get_texts(), short_names(names), strict=True):
        text.set(text=name, **LITERAL)
