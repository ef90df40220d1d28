"""Path attribution: the margin, split along the routes that the spikes really took.

Once its spikes are known a network is linear: a spike is its membrane times a gain, and a reset is a factor on
the membrane. One backward pass through that system gives `m = d margin / d x`, and

    (m * x).sum() + bias_share + residual == margin

`path-s` is `m * x`. `path-ns` also gives each zero input `-m`, what a spike there would have cost.
"""

import numpy as np

from snn_tsa.engine.tensors import array, or_silence
from snn_tsa.methods.attribution import Attribution
from snn_tsa.methods.explosions import check_slopes
from snn_tsa.runs.decision import Recorded
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.graph import is_recurrent


def path(
    silences: bool,
    decision: Recorded,
    target: np.ndarray,
    *,
    against: np.ndarray | None = None,
    layer: str | None = None,
) -> Attribution:
    weights = decision.verdict.margin_weights(target, against)
    m, gradients = decision.backward(weights, layer, surrogate=False, silences=silences)
    signals, bias_share = decision.signals, gradients.bias_share
    x = signals.inputs if layer is None else signals.spikes[layer]
    if layer is not None and (around := gradients.by_signal.get((INPUT, "spikes"))) is not None:
        bias_share += array((around * signals.inputs).flatten(2).sum((0, 2)))  # Routes that skip the layer.
    network = decision.recording.network
    if any(is_recurrent(network, connection) for connection in network.connections):
        check_slopes(decision, array(m), array(x), surrogate=False)
    values = m.mul_(or_silence(x, -1) if silences else x)
    margin = (weights * decision.scores).sum(1)
    shares = (share.astype(margin.dtype) for share in (bias_share, gradients.residual))
    return Attribution(decision.padded(values), margin, *shares)
