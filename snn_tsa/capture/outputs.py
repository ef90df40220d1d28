"""Which of the things that a model returns is its decision. Both kinds of Run describe each as an `Output`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.errors import InputError
from snn_tsa.values.network import Scaling
from snn_tsa.values.readouts import MEMBRANE, READOUTS, RETURNED, suggested_readout

POOLED = RETURNED.name


@dataclass(frozen=True)
class Output:
    """The model's result number `result` is `scaling` of `readout(signal of layer) + offset`.

    Without a `readout` it is that signal at each step. With a `head`, more lies between the layer and the result.
    With an `obstacle`, that cannot be described. `weights` counts the sets of weights on the way. A result that is
    `aside` looks like a statistic, such as a total number of spikes. It has `width` values for each sample.
    """

    layer: str
    result: int | None = None
    signal: str = "spikes"
    readout: str | None = None
    head: Any = None
    scaling: Scaling = field(default_factory=Scaling)
    offset: np.ndarray | None = None
    obstacle: str | None = None
    weights: int = 0
    aside: bool = False
    width: int = 0
    last_spikes: bool = False


def results_in(output: Any, steps: int) -> list[list[Tensor]]:
    """The tensors with a batch axis and more, anywhere in `output`. A list with one for each step is one result."""
    if isinstance(output, np.ndarray) and output.dtype.kind in "fi":
        output = torch.from_numpy(output)
    if isinstance(output, Tensor):
        return [[output]] if output.ndim and output.numel() else []
    if type(output).__name__.endswith("State"):  # Norse hands back its neurons' state so.
        return []
    if isinstance(output, list | tuple) and len(output) == steps > (1 if isinstance(output, list) else 3):
        each = [[result[0] for result in results_in(item, 0)] for item in output]
        shapes = {tuple(part.shape for part in parts) for parts in each}
        sequences = steps <= 3 and all(part.ndim > 2 and len(part) == steps for part in each[0])  # As in [spk, mem].
        if len(shapes) == 1 and not sequences:
            return [list(parts) for parts in zip(*each, strict=True)]
    if hasattr(output, "__dict__") and not isinstance(output, dict | tuple | nn.Module):
        output = vars(output)
    items = output.values() if isinstance(output, dict) else output if isinstance(output, tuple | list) else ()
    return [result for item in items for result in results_in(item, steps)]


def choose(outputs: Sequence[Output], order: Sequence[str], fires: set[str], readout: Any) -> Output:
    """The result that lies behind the most layers and weights. Among those, scores come before a layer's activity.

    `order` has the layers in signal order, and `fires` those whose spikes may be a decision. If two results could each
    be the decision, and the user's `readout` does not settle it, the user is asked.
    """

    def rank(output: Output) -> tuple[int, int, bool, bool, bool, bool]:
        first = output is next((o for o in outputs if o.layer == output.layer and not o.aside), None)
        scores = bool(output.readout) and (output.readout != MEMBRANE.name or first or bool(output.weights))
        usual = (output.signal == "spikes") == (output.layer in fires)
        described = bool(output.weights) and not output.obstacle
        return order.index(output.layer), output.weights, not output.aside, described, scores, usual

    best = max(outputs, key=rank)
    if readout != "auto" and not best.weights:
        return best
    for other in outputs:
        tied = rank(other)[:5] == rank(best)[:5] and (best.weights or best.readout) and not best.aside
        alike = (other.signal, other.readout, other.head) == (best.signal, best.readout, best.head)
        last_step = other.last_spikes and other.layer == best.layer in fires and best.readout == MEMBRANE.name
        # Features are wider than the scores that are made of them. A reconstruction is not.
        tied = tied or (other.layer == best.layer and other.weights > 0 and 1 < other.width <= best.width)
        if (tied and not alike and (other.width > 1 or best.width == 1)) or (last_step and not best.weights):
            first, second = sorted((best.result or 0, other.result or 0))
            raise InputError(
                f"The model returns two things that could each be its decision: its tensors number {first} and "
                f"{second}. Say how it decides with scores=, such as scores=lambda output: output[{first}]."
            )
    return best


def readout_by_default(output: Output, fires: bool, has_spikes: bool = True) -> str:
    """The readout of an output layer or head whose activity the model returns step by step."""
    if output.readout in READOUTS:
        return str(output.readout)
    return suggested_readout(has_spikes, fires and output.signal == "spikes").name
