"""The stretches of the test splits on which the paper measures its explanations."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from snn_tsa.data import Task, adl, synthetic
from snn_tsa.errors import InputError

LENGTH = 1000

STEPS = json.loads(Path(__file__).with_name("window_ends.json").read_text())
"""Where each window ends in its test split. Nguyen et al. drew these: github.com/ElisaNguyen/tsa-explanations."""


@dataclass(frozen=True, eq=False)
class Windows:
    """`inputs` is uint8 [1000, batch, channels]. Each window starts at step 0 and is explained at its step in `at`.

    `sources` is "synthetic" or the house, and `ends` the step in `STEPS`, which follows the window's last. `labels` is
    the true class at that step, as the authors take it.
    """

    inputs: np.ndarray
    at: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    ends: np.ndarray

    def __getitem__(self, samples: slice | np.ndarray) -> "Windows":
        rest = (self.at, self.labels, self.sources, self.ends)
        return Windows(self.inputs[:, samples], *(values[samples] for values in rest))


def tasks(dataset: str, folder: str | PathLike[str] | None = None) -> dict[str, Task]:
    """The synthetic task, or both ADL houses. Their files are in `folder` or its `uci-adl/`, or are downloaded."""
    if dataset == "synthetic":
        return {"synthetic": synthetic()}
    if dataset != "adl":
        raise InputError(f"dataset must be 'adl' or 'synthetic', not {dataset!r}.")
    return {house: adl(house, folder) for house in "AB"}


def windows(dataset: str, folder: str | PathLike[str] | None = None, *, short: bool = False) -> Windows:
    """The paper's 100 synthetic windows, or its 177 ADL windows of full length.

    With `short`, also the three ADL windows that the start of a test split cuts short, with silence after `at`.
    """
    found = windows_in(tasks(dataset, folder))
    return found if short else found[found.at == LENGTH - 1]


def windows_in(tasks: dict[str, Task]) -> Windows:
    """All of the authors' windows in the `tasks`."""
    inputs, rows = [], []
    for source, task in tasks.items():
        spikes, labels = task.spikes[task.test], task.labels[task.test]
        for end in STEPS[source]:
            window = spikes[max(0, end - LENGTH) : end]
            inputs.append(np.pad(window, ((0, LENGTH - len(window)), (0, 0))))
            rows.append((len(window) - 1, labels[end], source, end))
    return Windows(np.stack(inputs, 1), *map(np.array, zip(*rows, strict=True)))
