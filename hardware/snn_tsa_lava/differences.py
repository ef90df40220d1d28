"""Where two runs of one network part: their first different spike."""

from typing import NamedTuple

import numpy as np

from snn_tsa.values.recording import Recording


class Difference(NamedTuple):
    """A spike that only one of two runs has. `neuron` is a flat index."""

    step: int
    layer: str
    sample: int
    neuron: int


def first_difference(model: Recording, lava: Recording) -> Difference | None:
    """The difference at the earliest step. Within a step it is that of the earliest layer."""
    found = []
    for name, spikes in model.spikes.items():
        differs = ((spikes != 0) != (lava.spikes[name] != 0)).reshape(*spikes.shape[:2], -1)
        if differs.any():
            step, sample, neuron = map(int, np.unravel_index(differs.argmax(), differs.shape))
            found.append(Difference(step, name, sample, neuron))
    return min(found, key=lambda difference: difference.step, default=None)
