"""Kim and Panda's Spike Activation Map of a convolutional layer.

    M[t] = sum_channels s[t] * sum_{k <= t} exp(-gamma (t - k)) s[k]

It is resized to the input by linear interpolation, and does not depend on the class.
"""

from math import exp

import numpy as np
import torch.nn.functional as F

from snn_tsa.capture.readout_names import covered
from snn_tsa.engine.tensors import tensor
from snn_tsa.errors import InputError
from snn_tsa.methods.attribution import Attribution
from snn_tsa.methods.tsa import check_gamma, running_sum
from snn_tsa.runs.decision import Recorded

MODES = {2: "linear", 3: "bilinear", 4: "trilinear"}


def sam_layer(decision: Recorded, target: np.ndarray, *, layer: str | None = None, gamma: float = 0.5) -> Attribution:
    check_gamma(gamma)
    network = decision.recording.network
    shape = network.input_shape
    suitable = [
        name
        for name, spec in network.layers.items()
        if spec.neuron and len(spec.shape) in MODES and len(spec.shape) - len(shape) in (0, 1)
    ]
    if layer not in suitable:
        choices = ", ".join(map(repr, suitable)) or "none"
        raise InputError(f"sam-layer needs layer=, a convolutional layer over the input. This network has: {choices}.")
    assert layer is not None
    s = decision.signals.spikes[layer]
    steps, batch, _, *size = s.shape
    activation = (s * running_sum(s, exp(-gamma))).sum(2).reshape(steps * batch, 1, *size)
    resized = F.interpolate(activation, shape[-len(size) :], mode=MODES[len(size) + 1])
    kept = resized.view(steps, batch, -1) * tensor(covered(steps, decision.at), network.dtype, decision.device)
    values = kept.view(steps, batch, *[1] * (len(shape) - len(size)), *shape[-len(size) :])
    return Attribution(decision.padded(values.expand(steps, batch, *shape).contiguous()))
