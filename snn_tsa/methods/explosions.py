"""Around a strong recurrent loop, slopes grow with every step back, until they are huge, cancel, and say nothing.

The surrogate gradient does so first. Slopes along paths withstand loops a few times stronger.
"""

import numpy as np

from snn_tsa.capture.readout_names import covered
from snn_tsa.errors import UnsupportedModelError, warn
from snn_tsa.methods.flips import per_sample
from snn_tsa.runs.decision import Decision, Recorded

LIMIT = 100
"""How many times the whole output one cell may claim. On the paper's networks, none claims more than six times."""


def check_slopes(decision: Decision, slopes: np.ndarray, x: np.ndarray, *, surrogate: bool) -> None:
    """Warn if the slopes by `x` have exploded, and raise an error if they have overflowed."""
    if not _exploded(decision, slopes, x).any():
        return
    what = "The surrogate gradient" if surrogate else "Path attribution"
    advice = "That happens in recurrent layers over many steps. " + (
        "Try 'path-s' or 'path-ns', which withstand stronger loops." if surrogate else "Explain fewer steps."
    )
    if not np.isfinite(slopes).all():
        raise UnsupportedModelError(f"{what} explodes beyond what {slopes.dtype} holds. {advice}")
    warn(f"{what} explodes: one cell claims over {LIMIT} times the whole output, so the map says little. {advice}")


def checked_gradient(decision: Decision, weights: np.ndarray, layer: str | None = None) -> np.ndarray:
    gradient = decision.gradient(weights, layer)
    x = decision.source(layer) if isinstance(decision, Recorded) else decision.inputs
    check_slopes(decision, gradient, x, surrogate=True)
    return gradient


def guiding_gradient(decision: Decision, weights: np.ndarray) -> np.ndarray:
    """For choosing changes to try: the gradient, or for a sample where that has exploded, the slopes along paths."""
    if not isinstance(decision, Recorded):
        return checked_gradient(decision, weights)
    gradient = decision.gradient(weights)
    exploded = _exploded(decision, gradient, decision.inputs)
    if not exploded.any():
        return gradient
    along_paths = decision.padded(decision.backward(weights, None, surrogate=False)[0])
    slopes = np.where(per_sample(exploded, gradient), along_paths, gradient)
    check_slopes(decision, slopes, decision.inputs, surrogate=False)
    return slopes


def _exploded(decision: Decision, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
    membranes = decision.verdict.membranes
    counted = covered(len(membranes), decision.verdict.at) & np.isfinite(membranes)
    output = np.maximum(np.abs(membranes).max((0, 2), where=counted, initial=1), np.abs(decision.scores).max(1))
    with np.errstate(invalid="ignore", over="ignore"):
        claims = np.abs(gradient * x).max(0).reshape(len(output), -1).max(1)
    return ~(claims <= LIMIT * output)
