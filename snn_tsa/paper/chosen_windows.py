"""The stretches of the test splits on which the paper measures its explanations."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snn_tsa.files import FileName
from snn_tsa.training.series import tasks
from snn_tsa.values.arguments import padded

LENGTH = 1000

STEPS = json.loads(Path(__file__).with_name("window_ends.json").read_text())
"""Where each window ends in its test split. Nguyen et al. drew these: github.com/ElisaNguyen/tsa-explanations."""


class Windows(NamedTuple):
    """`inputs` is uint8 [time, batch, channels]. Each window starts at step 0 and is explained at its step in `at`.

    `labels` is the true class at the step in `STEPS`, which follows the window's last, as the authors take it.
    """

    inputs: np.ndarray
    at: np.ndarray
    labels: np.ndarray


def windows(dataset: str, folder: FileName | None = None, length: int = LENGTH, *, short: bool = False) -> Windows:
    """The paper's 100 synthetic windows, or its 177 ADL windows of full length.

    With `short`, also the three ADL windows that the start of a test split cuts short, with silence after `at`.
    """
    rows = []
    for source, task in tasks(dataset, folder).items():
        for end in STEPS[source]:
            window = task.spikes[task.test][:end][-length:]
            if short or end >= length:
                rows.append((padded(window, length), len(window) - 1, task.labels[task.test][end]))
    inputs, at, labels = zip(*rows, strict=True)
    return Windows(np.stack(inputs, 1), np.array(at), np.array(labels))
