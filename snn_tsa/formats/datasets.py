"""The file of an explained dataset, and the lazy view that `load` gives of it.

The samples lie in parts, each a group `parts/<index of its first sample>`. Until the last is done, each part is a
file of its own with the same layout, in a folder beside the final name. docs/files.md gives the details.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from math import prod
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np

from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.files import Saveable
from snn_tsa.formats.hdf5 import kind_of, opened, read_value, write_value, writing
from snn_tsa.values.arguments import checked_labels
from snn_tsa.values.explanation import Explanation, arrays_of, chosen_samples, joined, objective_of, put, zeros_like
from snn_tsa.values.objectives import accuracy_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

KIND = "ExplainedDataset"

Provenance = dict[str, Any]
"""The header's options: all that decides the result. `samples` is the length of the whole dataset."""


class Contents(NamedTuple):
    """For each sample of a part: its steps, its label or None, and a checksum of it and its label."""

    lengths: list[int]
    labels: list[Any]
    checksums: list[str]


def parts_folder(path: Path) -> Path:
    """The folder in which the unfinished work on `path` lies."""
    return Path(f"{realpath(path)}.parts")


def write_part(path: Path, provenance: Provenance, start: int, explanation: Explanation, contents: Contents) -> None:
    """Write the file of one part. `explanation` holds the samples from `start` on, padded with zeros to the longest."""
    folder = parts_folder(path)
    folder.mkdir(exist_ok=True)
    with writing(folder / f"part-{start}.h5", KIND, provenance) as file:
        write_value(file.create_group(f"parts/{start}/explanation"), explanation)
        write_value(file.create_group(f"parts/{start}/roll"), contents._asdict())


class Parts:
    """The parts in the file `path`, or else those in its folder as far as they leave no gap.

    No file stays open between two reads.

    Attributes:
        provenance: That of the parts, or empty if there are none.
        files: For the first sample of each part, its file and the stamp that this had when it was found.
        count: The samples in all parts.
    """

    def __init__(self, path: Path) -> None:
        self.provenance: Provenance = {}
        self.files: dict[int, Any] = {}
        self.count = 0
        if path.exists():
            self._add(path)
        else:
            while (file := parts_folder(path) / f"part-{self.count}.h5").exists():
                self._add(file)

    def _add(self, path: Path) -> None:
        with opened(path) as file:
            if (kind := kind_of(file)) != KIND:
                raise InputError(f"{path} holds a saved {kind}, not an explained dataset. Choose another name.")
            provenance = json.loads(file.attrs["options"])
            if self.count and provenance != self.provenance:
                raise InputError(f"{path.parent} holds parts of different runs. Delete it, and start again.")
            starts = sorted(map(int, file["parts"]))
            self.provenance = provenance
            self.files |= dict.fromkeys(starts, (path, _stamp(path)))
            self.count = starts[-1] + len(file[f"parts/{starts[-1]}/explanation/at"])

    def each(self, read: Callable[[h5py.Group], Any], starts: Sequence[int] = ()) -> Iterator[Any]:
        """What `read` gives for the group of each part, or of those that begin at `starts`."""
        for (path, stamp), neighbours in groupby(starts or self.files, self.files.__getitem__):
            with opened(path) as file:
                if _stamp(path) != stamp:
                    raise InputError(f"{path} was replaced after it was loaded. Load it again.")
                for start in neighbours:
                    yield read(file[f"parts/{start}"])

    def gather(self, path: Path) -> None:
        """Write all parts to one file. Their compressed bytes are copied as they are."""
        with writing(path, KIND, self.provenance) as whole:
            list(self.each(lambda part: whole.copy(part, part.name)))

    def roll(self, name: str) -> list[Any]:
        """One of the lists of `Contents`, for all samples."""
        return [entry for contents in self.each(lambda part: read_value(part["roll"])) for entry in contents[name]]

    def explanation(self, start: int) -> Explanation:
        """The Explanation in the part that begins at `start`."""
        (found,) = self.each(lambda part: read_value(part["explanation"]), [start])
        return replace(found, against=found.target) if found.against is None and self._has_rivals else found

    @cached_property
    def _has_rivals(self) -> bool:
        """Whether any part has `against`. In the others each sample is then its own rival, which means none."""
        return any(list(self.each(lambda part: "explanation/against" in part)))


def _stamp(path: Path) -> tuple[int, int]:
    """What tells a file from another that has taken its name."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class ExplainedDataset(Saveable):
    """What `explain_dataset` wrote. Maps are read from the file only as they are asked for.

    `explained[i]` is the Explanation of sample `i`. A slice, a list or a mask gives one of several samples, padded
    with zeros to the longest. `prediction`, `target`, `at`, `scores` and `probabilities` are those of all samples.

    Attributes:
        method: The method's name.
        readout: The readout's name, or "function".
        channels: Names of the channels, or None.
        classes: Names of the classes, or None.
    """

    def __init__(self, path: Path) -> None:
        self._parts = parts = Parts(path.absolute())
        if not parts.count:
            raise InputError(f"Cannot read {path}: explain_dataset has not finished any sample of it.")
        if parts.count < (total := parts.provenance["samples"]):
            warn(
                f"{path} is unfinished: it holds {parts.count:,} of {total:,} samples. "
                "Call explain_dataset again to go on."
            )
        self._starts = np.array(list(parts.files))
        self._last_start = 0
        self._last = e = parts.explanation(0)  # The part that was read last.
        self.method = e.method
        self.readout = e.readout
        self.channels = e.channels
        self.classes = e.classes

    def __len__(self) -> int:
        return self._parts.count

    def _column(self, name: str, axis: int = 0) -> Any:
        """One of the Explanation's arrays for all samples, or None if it has no such array."""

        def read(part: h5py.Group) -> np.ndarray:
            arrays = part["explanation"]
            return arrays["target" if name == "against" and name not in arrays else name][()]

        return None if getattr(self._last, name) is None else np.concatenate(list(self._parts.each(read)), axis)

    @cached_property
    def prediction(self) -> np.ndarray | None:
        return self._column("prediction")

    @cached_property
    def target(self) -> np.ndarray:
        return self._column("target", -1)

    @cached_property
    def at(self) -> np.ndarray:
        return self._column("at")

    @cached_property
    def scores(self) -> np.ndarray:
        return self._column("scores")

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        return self._column("probabilities")

    @cached_property
    def lengths(self) -> np.ndarray:
        """The steps of each sample."""
        return np.array(self._parts.roll("lengths"))

    @cached_property
    def labels(self) -> np.ndarray | None:
        """The dataset's label of each sample, or None if it has no labels."""
        labels = self._parts.roll("labels")
        if all(label is None for label in labels):
            return None
        return np.array(labels, None if len(set(map(np.shape, labels))) == 1 else object)

    @cached_property
    def _true_labels(self) -> np.ndarray | None:
        """`labels` as an Explanation holds them, if they are the model's classes or outputs."""
        with suppress(InputError):
            if self.labels is not None:
                return checked_labels(
                    self.labels, objective_of(self._last), len(self), self._last.scores.shape[1], self.classes
                )
        return None

    def __getitem__(self, samples: Any) -> Explanation:
        chosen = chosen_samples(samples, len(self))
        if not chosen.size:
            raise InputError(f"The selection is empty: it picks none of the {len(self):,} samples.")
        starts = self._starts[np.searchsorted(self._starts, chosen, "right") - 1]
        steps = self.lengths[chosen].max()
        cells = self._last.values.size / prod(self._last.inputs.shape[:2]) * len(chosen) * steps
        check_cells(cells, f"Reading {len(chosen):,} samples", "Read fewer at once, or use summary().")
        whole = zeros_like(self._last, len(chosen), steps)
        for start in np.unique(starts):
            if start != self._last_start:
                self._last = self._parts.explanation(start)
                self._last_start = start
            here = starts == start
            put(whole, here, self._last[chosen[here] - start])
        return self._placed(whole, chosen)

    def _placed(self, e: Explanation, samples: np.ndarray) -> Explanation:
        """`e` with the indices and the true labels of the `samples` that it is about."""
        return replace(e, samples=samples, labels=None if self._true_labels is None else self._true_labels[samples])

    def __iter__(self) -> Iterator[Explanation]:
        return map(self.__getitem__, range(len(self)))

    def summary(self, by: str | Sequence[str] = "channel", credit: str = "spikes") -> "pd.DataFrame":
        """What `explained[:].summary(by, credit)` gives, with one part in memory at a time."""
        from snn_tsa.values.tables import summary_of_parts

        return summary_of_parts(parts_of(self), by, credit)

    def plot(self, **options: Any) -> "Figure":
        """Draw an overview: what was decided, such as the confusion matrix, and each class's mean map.

        The overview takes `shape` and `credit`. With `sample=` one sample's map is drawn, and with `by=` a summary,
        each with the options of `Explanation.plot`.
        """
        from snn_tsa.plots.overview import plot_dataset

        return plot_dataset(self, **options)

    def __repr__(self) -> str:
        text = f"ExplainedDataset of {len(self):,} samples, by {self.method}, readout {self.readout!r}"
        return joined(text, accuracy_text(self.prediction, self._true_labels, self.scores), by="\n  ")


def parts_of(explained: ExplainedDataset) -> Iterator[Explanation]:
    """All samples in order, one part of the file at a time."""
    for start in explained._starts:
        part = explained._parts.explanation(start)
        yield explained._placed(part, start + np.arange(len(part)))


def outline_of(explained: ExplainedDataset) -> Explanation:
    """The decisions of all samples, as an Explanation of no steps."""
    empty = zeros_like(replace(explained._last, history=None, labels=None), len(explained), 0)
    columns = {
        name: explained._column(name, axis)
        for name, array, axis in arrays_of(empty)
        if array.size and name != "samples"
    }
    return explained._placed(replace(empty, **columns), np.arange(len(explained)))
