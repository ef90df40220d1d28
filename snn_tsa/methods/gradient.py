"""The surrogate gradient `g` of the margin.

`gradient` is `g * x`, and `-g` where `x` is zero. `integrated-gradients` is `x` times the mean of `g` on the
straight line from silence to `x` (Sundararajan, Taly and Yan, 2017), taken at the midpoints of equal parts.
"""

import numpy as np

from snn_tsa.methods.attribution import Attribution
from snn_tsa.methods.explosions import checked_gradient
from snn_tsa.methods.flips import effect
from snn_tsa.runs.decision import Decision, Recorded
from snn_tsa.values.arguments import whole_number


def gradient(
    decision: Decision, target: np.ndarray, *, against: np.ndarray | None = None, layer: str | None = None
) -> Attribution:
    g = checked_gradient(decision, decision.verdict.margin_weights(target, against), layer)
    x = decision.source(layer) if isinstance(decision, Recorded) else decision.inputs
    return Attribution(effect(g, x))


def integrated_gradients(
    decision: Decision, target: np.ndarray, *, against: np.ndarray | None = None, passes: int = 16
) -> Attribution:
    passes, x = whole_number(passes, "passes"), decision.inputs
    weights = decision.verdict.margin_weights(target, against)
    total = sum(checked_gradient(decision.on(x * ((k + 0.5) / passes)), weights) for k in range(passes))
    return Attribution(x * total / passes)
