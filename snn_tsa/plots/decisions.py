"""The figure of a Timeline: one sample's scores over time, and when its decision fell."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from snn_tsa.plots import style
from snn_tsa.plots.cells import bar_spans
from snn_tsa.plots.panels import OUTPUT_WORDS, capital, checked_sample, shown_outputs
from snn_tsa.plots.timing import Clock, Start, checked_steps, label_time, sample_clock
from snn_tsa.values.results import Timeline

TIE = -1
"""Stands for the class at a step where the highest scores are equal. Its strip stays white there."""


@style.plot
def plot_timeline(
    timeline: Timeline,
    *,
    sample: int = 0,
    steps: Any = "all",
    start: Start = None,
    step: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a line for each output. Classes get strips of the decision and the label, and a regression its truth."""
    count, batch, outputs = timeline.scores.shape
    sample, shown = checked_sample(sample, batch), checked_steps(steps, count)
    clock = sample_clock(start, step, sample, batch)
    ax = style.one_axes(ax, 8.5, 3.6)
    scores, (one, several) = timeline.scores[shown, sample], OUTPUT_WORDS[timeline.task]
    decided, truth = (None if a is None else a[shown, sample] for a in (timeline.prediction, timeline.labels))
    names = timeline.classes or [f"{one} {index}" for index in range(outputs)]
    held = [] if decided is None else [each for each in (decided, truth) if each is not None]
    chosen = shown_outputs(scores[-1], held)
    drawn, keys = style.draw_lines(ax, shown, scores, chosen), [names[index] for index in chosen]
    colours = {index: line.get_color() for index, line in zip(chosen, drawn, strict=True)}
    if decided is None:
        if truth is not None:
            for index, colour in colours.items():
                ax.plot(shown, truth.reshape(scores.shape)[:, index], color=colour, linewidth=1, linestyle=":")
            drawn, keys = [*drawn, Line2D([], [], color=style.INK, linewidth=1, linestyle=":")], [*keys, "true value"]
    else:
        if decided.ndim == 1:
            decided = np.where((scores == scores.max(1, keepdims=True)).sum(1) > 1, TIE, decided)
        strips = {"decided": decided} if truth is None else {"decided": decided, "true": truth}
        _draw_strips(ax, strips, shown, colours)
        if decided.ndim > 1:
            ax.axhline(0, color=style.GREY, linewidth=0.8)
    if timeline.settled is not None and timeline.settled[sample] in shown:
        ax.axvline(timeline.settled[sample], color=style.INK, linewidth=0.8, linestyle="--")
    style.add_legend(ax, drawn, keys, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.3)
    some = f" ({len(chosen)} of {outputs} {several})" * (len(chosen) < outputs)
    ax.set_ylabel(("Output" if decided is None else "Score") + some)
    label_time(ax, shown, count, clock)
    title = _outcome(timeline, sample, style.short_names(names), clock)
    style.set_title(ax, f"Sample {sample}: {title}" if batch > 1 else capital(title))
    return style.figure_of(ax)


def _draw_strips(ax: Axes, strips: dict[str, np.ndarray], steps: range, colours: dict[int, Any]) -> None:
    """Under the lines, the class at each step in its line's colour. Several labels get a thin row each."""
    low, high = ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if low + 0.02 * (high - low) <= tick <= high]
    height = (high - low) * (0.06 if strips["decided"].ndim == 1 else max(0.06, 0.025 * len(colours)))
    for place, (name, decisions) in enumerate(strips.items()):
        top = low - 1.25 * height * place
        ax.text(-0.01, top - height / 2, name, ha="right", va="center", size=style.SMALL - 1, c=style.GREY,
                transform=ax.get_yaxis_transform())  # fmt: skip
        for row, index in enumerate(np.setdiff1d(decisions, TIE) if decisions.ndim == 1 else colours):
            if decisions.ndim == 1:
                on, band = decisions == index, (top - height, height)
            else:
                on, band = decisions[:, index], (top - height * (row + 1) / len(colours), height / len(colours))
            ax.broken_barh(bar_spans(on, steps[0]), band, color=colours.get(index, style.FAINT), linewidth=0)
    ax.set(yticks=ticks, ylim=(low - 1.25 * height * len(strips), high))


def _outcome(timeline: Timeline, sample: int, names: list[str], clock: Clock) -> str:
    if timeline.prediction is None or timeline.settled is None:
        return "the outputs over time" if len(names) > 1 else "the output over time"
    final, scores = timeline.prediction[-1, sample], timeline.scores[-1, sample]
    chosen = np.flatnonzero(final) if final.ndim else [final]
    listed = ", ".join(names[index] for index in chosen) or "no label"
    decision = listed if len(chosen) < 4 else f"{len(chosen)} labels"
    tie = ", but ends in a tie" * bool(not final.ndim and (scores == scores.max()).sum() > 1)
    return f"the decision for {decision} holds from {clock.text(int(timeline.settled[sample]))}{tie}"
