"""What the page needs to show one sample."""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.plots import panels, style
from snn_tsa.plots.cells import analog_rows
from snn_tsa.plots.timing import ROUND_SECONDS, Clock, busy_steps
from snn_tsa.values.explanation import (
    Explanation,
    bias_text,
    by_target,
    class_name,
    history_steps,
    is_regression,
    named_rival,
    objective_of,
    predicted_text,
    target_name,
)
from snn_tsa.values.readouts import READOUTS


def header_of(e: Explanation) -> dict[str, Any]:
    """What all samples share."""
    channels = panels.channel_names(e)
    return {
        "total": len(e),
        "method": panels.method_text(e),
        "layer": e.layer,
        "notes": _notes(e),
        "shape": panels.drawn_shape(e.inputs.shape[2:]),
        "channels": channels,
        "shortChannels": channels and {"wide": style.short_names(channels), "narrow": style.short_names(channels, 11)},
        "signs": panels.sign_words(e),
        "task": e.task,
        "outputWords": panels.OUTPUT_WORDS[e.task],
        "outputs": e.scores.shape[1],
        "targets": [target_name(e, target) for target in e.target[:, 0]] if e.target.ndim == 2 else None,
        "decides": not is_regression(e),
        "roundSeconds": ROUND_SECONDS,
        "faintest": style.FAINTEST,
        "scales": {"light": style.SCALE, "dark": style.DARK_SCALE},
    }


def _notes(e: Explanation) -> list[str]:
    """What a reader must know to trust the page. How the call was understood concerns only the one who made it."""
    notes = []
    if e.of_spikes and e.readout in READOUTS:
        what = "scores" if objective_of(e).decides else "outputs"
        notes.append(f"The {what} come from {READOUTS[e.readout].words[0]} the last layer.")
    for note in e.notes:
        if not note.startswith("Read "):
            notes.append(note.partition(" The default method")[0])
        elif silenced := note.partition(", with ")[2]:
            notes.append(f"The network ran with {silenced}")
    return notes


def sample_of(e: Explanation, sample: int, steps: int, clock: Clock) -> dict[str, Any]:
    inputs, maps = e.inputs[:steps, sample], by_target(e)[0][:, :steps, sample]
    busy = [busy_steps([values], steps) for values in maps]
    return {
        "number": int(e.samples[sample]),
        "steps": steps,
        "at": int(e.at[sample]),
        "clock": _clock(clock, steps),
        "decision": predicted_text(e, sample),
        **_decision(e, sample),
        **_scores(e, sample),
        "analog": [] if panels.is_image(e) else np.flatnonzero(analog_rows(inputs.reshape(steps, -1).T)).tolist(),
        "inputs": packed(inputs),
        "first": 0 if is_regression(e) else panels.chosen_maps(e, sample, None, 1)[0],
        "maps": [
            {
                "question": panels.title_text(e, sample, place),
                "target": target_name(e, by_target(e)[1][place, sample]),
                "rival": None if (rival := named_rival(e, sample, place)) is None else class_name(e, rival),
                "bias": bias_text(e, sample, place),
                "busy": [shown.start, shown.stop],
                "values": packed(values),
            }
            for place, (values, shown) in enumerate(zip(maps, busy, strict=True))
        ],
    }


def packed(array: np.ndarray) -> str:
    """The nonzero cells as 32-bit floats, and then a bit for each cell that says whether it is one of them."""
    flat = array.ravel()
    nonzero = flat != 0
    return b64encode(zlib.compress(flat[nonzero].astype("<f4").tobytes() + np.packbits(nonzero).tobytes())).decode()


def _decision(e: Explanation, sample: int) -> dict[str, str | None]:
    """The prediction and the truth in words."""
    objective = objective_of(e)

    def text(value: np.ndarray) -> str:
        if not objective.decides:
            return ", ".join([f"{number:.4g}" for number in np.ravel(value)[:4]] + ["…"] * (value.size > 4))
        chosen = np.flatnonzero(value).tolist() if value.ndim else [int(value)]
        return ", ".join(class_name(e, index) for index in chosen) or "none"

    predicted = e.prediction[sample] if e.prediction is not None and objective.decides else e.scores[sample]
    return {"predicted": text(predicted), "truth": None if e.labels is None else text(e.labels[sample])}


def _scores(e: Explanation, sample: int) -> dict[str, Any]:
    """The outputs that matter most, at the decision and on the way there."""
    objective, scores = objective_of(e), e.scores[sample]
    held = [part[[sample]] for part in (e.prediction, e.labels, e.against) if part is not None and objective.decides]
    if e.target.ndim == 1 and not e.target_layer:
        held.append(e.target[[sample]])
    shown, chances = panels.shown_outputs(scores, held), None if e.of_spikes else e.probabilities

    def truth(index: int) -> str:
        if e.labels is None:
            return ""
        label = e.labels[sample]
        if not objective.decides:
            return f"true: {np.ravel(label)[index]:.4g}"
        return "true" * bool(label[index] if label.ndim else label == index)

    outputs = [
        {
            "name": class_name(e, index),
            "colour": style.line_colour(index),
            "score": float(np.nan_to_num(scores[index])),
            "probability": None if chances is None else f"{chances[sample, index]:.2f}",
            "truth": truth(index),
        }
        for index in shown
    ]
    if e.history is None:
        return {"outputs": outputs, "history": None}
    steps, points = np.unique(history_steps(e.at[sample]), return_index=True)
    return {
        "outputs": outputs,
        "history": {"steps": steps.tolist(), "scores": packed(e.history[sample][points][:, shown])},
    }


def _clock(clock: Clock, steps: int) -> dict[str, Any]:
    """`start` is in seconds since 1970. Each of `zones` is a first step, its offset from UTC and its zone's name."""
    if clock.start is None:
        return {"step": clock.step, "start": None}
    zones = [(0, 0.0, "")]
    if clock.start.tz is not None:
        times = clock.start + pd.to_timedelta(np.arange(steps) * (clock.step or 1), "s")
        offsets = (times.tz_localize(None) - times.tz_convert(None)).total_seconds().to_numpy()
        changes = np.flatnonzero(np.diff(offsets, prepend=np.inf)).tolist()
        zones = [(step, float(offsets[step]), times[step].tzname() or "") for step in changes]
    return {"step": clock.step, "start": clock.start.timestamp(), "zones": zones}
