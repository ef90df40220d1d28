"""Figures of one or several explanations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from snn_tsa.errors import InputError
from snn_tsa.plots import style
from snn_tsa.plots.frames import draw_input, draw_sums, film, image_axes
from snn_tsa.plots.panels import (
    OUTPUT_WORDS,
    Panel,
    capital,
    channel_names,
    checked_explanation,
    checked_sample,
    chosen_credit,
    chosen_maps,
    credit_text,
    credited,
    decision_text,
    is_image,
    lines,
    method_text,
    panel_of,
    question_text,
    scale_text,
    target_text,
    title_text,
)
from snn_tsa.plots.rows import draw_rows, drop_repeated_labels, row_axes
from snn_tsa.plots.timing import Clock, Start, busy_steps, checked_steps, sample_clock
from snn_tsa.values.arguments import checked_names, indices, whole_number
from snn_tsa.values.explanation import Explanation, bias_text, by_target

MOST_CLASSES = 12
FRAMES = 5


@style.plot
def plot_explanation(
    e: Explanation,
    *,
    sample: int = 0,
    targets: Any = None,
    steps: Any = None,
    start: Start = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    frames: int | None = None,
    channel: int | str | None = None,
    credit: str | None = None,
    shared_scale: bool = True,
    colorbar: bool = True,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw one sample's map with its input, for `Explanation.plot`."""
    e = checked_explanation(e, shape)
    sample = checked_sample(sample, len(e))
    clock, places = sample_clock(start, step, sample, len(e)), chosen_maps(e, sample, targets, MOST_CLASSES)
    kind = chosen_credit(credit, is_image(e), by_target(e)[0][places, :, sample], e.inputs[:, sample])
    alone = len(places) == 1 and ax is None and is_image(e)
    apart = alone and credit is None and kind == "spikes"
    method = ", ".join(filter(None, [method_text(e), "" if apart else credit_text(kind)]))
    decision = decision_text(e, sample, clock)
    if len(places) == 1:
        heading, titles = lines(f"{method}: {title_text(e, sample, places[0])}", decision), [""]
    else:
        if targets is None and len(places) < len(e.target):
            method += f", the {len(places)} highest of {len(e.target)} {OUTPUT_WORDS[e.task][1]}"
        heading = lines(method, decision)
        titles = [lines(target_text(e, sample, place), bias_text(e, sample, place, brief=True)) for place in places]
    panels = [panel_of(e, sample, place, title) for place, title in zip(places, titles, strict=True)]
    if apart:
        panels = [credited(panels[0], part, f"Credit to {part}") for part in ("spikes", "silences")]
    else:
        panels = [credited(panel, kind, panel.title) for panel in panels]
    if apart or not shared_scale:
        panels = [replace(panel, group=group) for group, panel in enumerate(panels)]
    if frames is None and alone:
        frames = FRAMES if e.time_axis is not None and len(e.inputs) > 1 else 0
    remark = capital(bias_text(e, sample, places[0])) if len(places) == 1 else ""
    return draw_panels(panels, heading, None, steps, clock, frames, channel, colorbar, ax, remark)


@style.plot
def plot_explanations(
    explanations: Sequence[Explanation],
    titles: Sequence[str] | None = None,
    *,
    sample: int = 0,
    targets: Any = None,
    steps: Any = None,
    start: Start = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    frames: int | None = None,
    channel: int | str | None = None,
    credit: str | None = None,
    colorbar: bool = True,
    ax: Sequence[Axes] | None = None,
) -> Figure:
    """Draw explanations side by side, over the same steps, each on its own colour scale.

    `titles` replace the methods' names. With `target="all"` the predicted class is shown, or a row for each
    of `targets`. `ax` holds one Axes for each panel, row by row. The rest is as in `Explanation.plot`.
    """
    if not isinstance(explanations, list | tuple) or not explanations:
        raise InputError("explanations must be a list of one Explanation or more.")
    explanations = [checked_explanation(e, shape) for e in explanations]
    chosen = [(e, checked_sample(sample, len(e))) for e in explanations]
    names = checked_names(titles, len(chosen), "titles") or [method_text(e) for e in explanations]
    clock = sample_clock(start, step, chosen[0][1], len(explanations[0]))
    rows = list(zip(*(chosen_maps(e, index, targets, 1) for e, index in chosen), strict=True))
    cells = [(group, *chosen[group], place) for row in rows for group, place in enumerate(row)]
    questions = {question_text(e, index, place) for _, e, index, place in cells}
    decisions = {decision_text(e, index, clock) for e, index in chosen}
    panels = []
    for group, e, index, place in cells:
        title = names[group]
        if len(questions) > 1 or (ax is not None and titles is None):
            title += f": {question_text(e, index, place)}"
        panel = panel_of(e, index, place, "", group)
        kind = chosen_credit(credit, is_image(e), panel.values, panel.inputs)
        panels.append(credited(panel, kind, lines(title, credit_text(kind), bias_text(e, index, place, brief=True))))
    heading = [capital(question) for question in questions if len(questions) == 1]
    heading += [decision for decision in decisions if len(decisions) == 1]
    columns = len(chosen) if len(rows) > 1 else None
    return draw_panels(panels, "\n".join(heading), columns, steps, clock, frames, channel, colorbar, ax)


def draw_panels(
    panels: list[Panel],
    heading: str,
    columns: int | None,
    steps: Any,
    clock: Clock,
    frames: int | None,
    channel: int | str | None,
    colorbar: bool,
    given: Any,
    remark: str = "",
) -> Figure:
    if len({(len(panel.values), panel.values.ndim) for panel in panels}) > 1:
        raise InputError("Explanations side by side need the same number of steps, and all images or none.")
    count, images = len(panels[0].values), panels[0].values.ndim > 2
    if not images and (frames is not None or channel is not None):
        raise InputError("frames= and channel= are for image-like input; for a flattened one, pass shape=.")
    if channel is not None:
        panels = [_one_channel(panel, channel) for panel in panels]
        heading += f"; channel {channel}"
    whole = checked_steps("all" if steps is None else steps, count)
    shown = busy_steps((panel.values for panel in panels), count) if steps is None else whole
    if frames is not None and whole_number(frames, "frames", 0):
        if given is not None:
            raise InputError("frames= needs a figure of its own: leave out the Axes.")
        if not _same_input(panels):
            raise InputError("frames= needs explanations of the same input.")
        figure = film(panels, whole, shown, frames, clock, colorbar)
        style.set_heading(figure.axes[0], lines(heading, remark))
        return figure
    if images and len(whole) < count:
        heading += f"; steps {whole[0]} to {whole[-1]}"
    heading = lines(heading, remark)
    if given is not None:
        axes = style.given_axes(given, len(panels), "targets= chooses the classes to show.")
        drawn = draw_sums(axes, panels, whole, True) if images else draw_rows(axes, panels, shown, clock)
    elif images:
        axes, drawn = _image_grid(panels, whole, columns, colorbar)
    else:
        columns = columns or _columns(len(panels), 4)
        axes = row_axes(panels, columns)
        drawn = draw_rows(axes, panels, shown, clock)
        drop_repeated_labels(axes, panels, columns)
    if len(panels) == 1 and not panels[0].title and (given is not None or not images):
        style.set_title(axes[0], heading)
    elif given is None:
        style.set_heading(axes[0], heading)
    if colorbar:
        _add_colourbars(axes, panels, drawn)
    return style.figure_of(axes[0])


def _image_grid(
    panels: list[Panel], whole: range, columns: int | None, colorbar: bool
) -> tuple[list[Axes], list[AxesImage]]:
    """The summed maps after their input, or each on top of its own where no one picture serves them all."""
    apart = columns is None and _same_input(panels)
    columns = columns or _columns(len(panels) + apart, 6)
    bars = colorbar * min(columns, panels[-1].group + 1)
    axes = image_axes(len(panels) + apart, columns, panels[0].values.shape, bars)
    if apart:
        draw_input(axes.pop(0), panels[0], whole)
        panels = [replace(panel, title=panel.title or "Attribution") for panel in panels]
    return axes, draw_sums(axes, panels, whole, not apart)


def _columns(count: int, most: int) -> int:
    """The fewest columns that need no more rows than `most` columns would."""
    return -(-count // -(-count // most))


def _same_input(panels: list[Panel]) -> bool:
    first = panels[0].inputs
    return all(panel.inputs.shape == first.shape and (panel.inputs == first).all() for panel in panels)


def _one_channel(panel: Panel, channel: int | str) -> Panel:
    index = indices(channel, "channel", 1, panel.values.shape[1], channel_names(panel.source))
    return replace(panel, values=panel.values[:, index], inputs=panel.inputs[:, index])


def _add_colourbars(axes: list[Axes], panels: list[Panel], drawn: list[AxesImage]) -> None:
    """One scale for each group that has anything to show."""
    for group in range(panels[-1].group + 1):
        members = [place for place, panel in enumerate(panels) if panel.group == group]
        if any(np.asarray(drawn[place].get_array()).any() for place in members):
            words = scale_text(panels[-1].source) if group == panels[-1].group else ""
            style.add_colourbar(drawn[members[0]], [axes[place] for place in members], words)
