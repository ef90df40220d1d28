"""The words for each way in which a run departs from the model, other than ordinary rounding."""

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa_lava.fixed import as_graded
from snn_tsa_lava.plan import INPUT_BITS, Plan

FEWEST_LEVELS = 64
"""An input that keeps at least so many levels is rounded no worse than ordinary weights are."""


def _lost_weights(plan: Plan) -> list[str]:
    """The layers that lost most of their weights."""
    advice = "; without compact=True they get 16" if plan.options.compact else ""
    return [
        f"{name}: {'nearly all' if share >= 0.9 else 'most'} of its weights ({share:.1%}) became zero, "
        f"because {8 if plan.options.compact else 16} bits cannot hold them beside its largest{advice}"
        for name, share in plan.zeroed.items()
        if share > 0.5
    ]


def input_notes(plan: Plan, inputs: np.ndarray) -> list[str]:
    """Say so if fixed point rounds a small input coarsely, and refuse an input that it cannot hold."""
    if not plan.fixed:
        return []
    limit, largest = 2 ** (23 - INPUT_BITS), max(float(inputs.max()), -float(inputs.min()))
    if not largest < limit:
        raise InputError(f"In fixed point the input must lie within {limit} of zero, but it reaches {largest:g}.")
    exact = (np.array_equal(as_graded(row), row * np.float64(2**INPUT_BITS)) for row in inputs)
    if largest >= FEWEST_LEVELS / 2**INPUT_BITS or all(exact):
        return []
    return [f"the input, of up to {largest:.3g} in size, is rounded to multiples of 1/{2**INPUT_BITS}"]


def plan_notes(plan: Plan) -> list[str]:
    return [*plan.changes, *_lost_weights(plan)]


def warn_of(notes: list[str]) -> None:
    if notes:
        warn(f"Lava runs an approximation of this network: {'; '.join(notes)}.")
