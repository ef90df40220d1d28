"""The surrogate gradient `g` of the margin.

`gradient` is `g * x`, and `-g` where `x` is zero. `integrated-gradients` is `x` times the mean of `g` on the
straight line from silence to `x` (Sundararajan, Taly and Yan, 2017), taken at the midpoints of equal parts.
"""

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.methods.flips import effect
from snn_tsa.methods.method import Attribution, LinearForm, Margin, Method, whole_past
from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network.spikes import SURROGATE, SpikeRule


def gradient(run: Run, margin: Margin, *, layer: str | None = None) -> Attribution:
    return Attribution(effect(surrogate_slopes(run, margin.weights, layer), run.source(layer)))


def integrated_gradients(run: Run, margin: Margin, *, passes: int = 16) -> Attribution:
    passes = whole_number(passes, "passes")
    total = sum(surrogate_slopes(run.rerun(run.inputs * ((k + 0.5) / passes)), margin.weights) for k in range(passes))
    return Attribution(run.inputs * total / passes)


def surrogate_slopes(
    run: Run, weights: np.ndarray, layer: str | None = None, rule: SpikeRule = SURROGATE
) -> np.ndarray:
    """The gradient of `(weights * scores).sum(1)` by the input, or by the spikes of `layer`."""
    slopes = run.shared_back(run.slopes(weights, surrogate=True), rule, layer).slopes
    if not np.isfinite(np.ptp(slopes)):
        raise UnsupportedModelError(f"The gradient grows beyond what {slopes.dtype} holds. Explain fewer steps.")
    return slopes


METHODS = {
    "gradient": Method(gradient, linear_form=LinearForm(SURROGATE, silences=True)),
    "integrated-gradients": Method(integrated_gradients, lead=whole_past),
}
