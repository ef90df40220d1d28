"""Kim and Panda's Spike Activation Map of a convolutional layer.

    M[t] = sum_channels s[t] * sum_{k <= t} exp(-gamma (t - k)) s[k]

It is resized to the input by linear interpolation, and does not depend on the class.
"""

from math import exp
from typing import Any

import numpy as np
import torch.nn.functional as F

from snn_tsa.engine.tensors import array, tensor
from snn_tsa.errors import InputError
from snn_tsa.methods.method import Attribution, Method
from snn_tsa.methods.tsa import check_gamma, reach, running_sum
from snn_tsa.runs.run import Run, padded
from snn_tsa.values.readouts import covered

MODES = {2: "linear", 3: "bilinear", 4: "trilinear"}
GAMMA = 0.5


def sam_layer(run: Run, target: np.ndarray, *, layer: str | None = None, gamma: float = GAMMA) -> Attribution:
    check_gamma(gamma)
    shape, dtype = run.inputs.shape[2:], str(run.inputs.dtype)
    suitable = [name for name, own in run.layers.items() if len(own) in MODES and len(own) - len(shape) in (0, 1)]
    if layer is None or layer not in suitable:
        choices = ", ".join(map(repr, suitable)) or "none"
        raise InputError(f"sam-layer needs layer=, a convolutional layer over the input. This network has: {choices}.")
    s = tensor(run.spikes(layer)[: run.at.max() + 1], dtype, run.device)
    steps, batch, _, *size = s.shape
    activation = (s * running_sum(s, exp(-gamma))).sum(2).reshape(steps * batch, 1, *size)
    resized = F.interpolate(activation, shape[-len(size) :], mode=MODES[len(size) + 1])
    kept = resized.view(steps, batch, -1) * tensor(covered(steps, run.at), dtype, run.device)
    values = kept.view(steps, batch, *[1] * (len(shape) - len(size)), *shape[-len(size) :])
    values = values.sum(0, keepdim=True) if len(run.inputs) == 1 else values
    return Attribution(padded(array(values.expand(-1, batch, *shape).contiguous()), len(run.inputs)))


def _lead(run: Run, options: dict[str, Any]) -> int:
    return reach(np.exp(-options.get("gamma", GAMMA)), run.inputs.dtype)


METHODS = {"sam-layer": Method(sam_layer, maps_input=True, lead=_lead)}
