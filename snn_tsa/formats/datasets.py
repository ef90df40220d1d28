"""The file of an explained dataset, and the lazy view that `load` gives of it.

The samples lie in parts, each a group `parts/<index of its first sample>`. Until the last is done, each part is a
file of its own with the same layout, in a folder beside the final name. docs/files.md gives the details.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from os import PathLike
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np

from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.formats.hdf5 import header_text, read_value, reading, write_value, writing
from snn_tsa.values.arguments import checked_labels
from snn_tsa.values.explanation import OVER_TIME, Explanation, arrays_of, chosen_samples, objective_of, zeros_like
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


class Place(NamedTuple):
    file: Path
    stamp: tuple[int, int]
    start: int
    stop: int


def parts_folder(path: Path) -> Path:
    return Path(f"{realpath(path)}.parts")


def write_part(folder: Path, provenance: Provenance, start: int, explanation: Explanation, contents: Contents) -> None:
    """`explanation` holds the samples from `start` on, padded with zeros to the longest."""
    with writing(folder / f"part-{start}.h5", KIND, provenance) as file:
        group = file.create_group(f"parts/{start}")
        write_value(group.create_group("explanation"), explanation)
        write_value(group.create_group("roll"), contents._asdict())


def write_whole(path: Path, provenance: Provenance, places: list[Place]) -> None:
    """Gather parts in one file. Their compressed bytes are copied as they are."""
    with writing(path, KIND, provenance) as whole:
        for place in places:
            with h5py.File(place.file, "r") as part:
                whole.copy(part[f"parts/{place.start}"], f"parts/{place.start}")


def find_parts(path: Path) -> tuple[Provenance | None, list[Place]]:
    """The provenance and the parts in the file `path`, or else in its folder, as far as they leave no gap."""
    if path.exists():
        return _parts_in(path)
    provenance, places = None, list[Place]()
    while (file := parts_folder(path) / f"part-{places[-1].stop if places else 0}.h5").exists():
        found, more = _parts_in(file)
        if provenance not in (None, found):
            raise InputError(f"{file.parent} holds parts of different runs. Delete it, and start again.")
        provenance = found
        places += more
    return provenance, places


def _parts_in(path: Path) -> tuple[Provenance, list[Place]]:
    with reading(path) as file:
        if (kind := header_text(file, "kind")) != KIND:
            raise InputError(f"{path} holds a saved {kind}, not an explained dataset. Choose another name.")
        starts = sorted(map(int, file["parts"]))
        stops = [*starts[1:], starts[-1] + len(file[f"parts/{starts[-1]}/explanation/at"])]
        places = [Place(path, _stamp(path), *ends) for ends in zip(starts, stops, strict=True)]
        return json.loads(header_text(file, "options")), places


def _stamp(path: Path) -> tuple[int, int]:
    """What tells a file from another that has taken its name."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def open_dataset(path: Path) -> "ExplainedDataset":
    provenance, places = find_parts(path.absolute())
    if provenance is None:
        raise InputError(f"Cannot read {path}: explain_dataset has not finished any sample of it.")
    if places[-1].stop < provenance["samples"]:
        warn(
            f"{path} is unfinished: it holds {places[-1].stop:,} of {provenance['samples']:,} samples. "
            "Call explain_dataset again to go on."
        )
    return ExplainedDataset(Parts(provenance, places))


@dataclass(frozen=True)
class Parts:
    """Reads parts. No file stays open between two reads."""

    provenance: Provenance
    places: list[Place]

    def each(self, read: Callable[[h5py.Group], Any], places: list[Place] | None = None) -> Iterator[Any]:
        for (path, stamp), neighbours in groupby(places or self.places, lambda place: (place.file, place.stamp)):
            with reading(path) as file:
                if _stamp(path) != stamp:
                    raise InputError(f"{path} was replaced after it was loaded. Load it again.")
                for place in neighbours:
                    yield read(file[f"parts/{place.start}"])

    def contents(self) -> Iterator[Contents]:
        return self.each(lambda group: Contents(**read_value(group["roll"])))

    def explanation(self, number: int) -> Explanation:
        (found,) = self.each(lambda group: read_value(group["explanation"]), [self.places[number]])
        return replace(found, against=found.target) if found.against is None and self._has_rivals else found

    @cached_property
    def _has_rivals(self) -> bool:
        """Whether any part has `against`. In the others each sample is then its own rival, which means none."""
        return any(list(self.each(lambda group: "against" in group["explanation"])))

    def column(self, name: str, axis: int = 0) -> Any:
        """One of the Explanation's arrays for all samples, or None if it has no such array."""
        parts = list(self.each(lambda group: group["explanation"][name][()] if name in group["explanation"] else None))
        if name == "against" and self._has_rivals:
            targets = self.each(lambda group: group["explanation/target"][()])
            parts = [target if part is None else part for part, target in zip(parts, targets, strict=True)]
        return None if parts[0] is None else np.concatenate(parts, axis)


class ExplainedDataset:
    """What `explain_dataset` wrote. Maps are read from the file only as they are asked for.

    `explained[i]` is the Explanation of sample `i`. A slice, a list or a mask gives one of several samples, padded
    with zeros to the longest. `prediction`, `target`, `at`, `scores` and `probabilities` are those of all samples.

    Attributes:
        method: The method's name.
        readout: The readout's name, or "function".
        channels: Names of the channels, or None.
        classes: Names of the classes, or None.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._starts = parts, np.array([place.start for place in parts.places])
        e = parts.explanation(0)
        self._last = 0, e
        self.method, self.readout, self.channels, self.classes = e.method, e.readout, e.channels, e.classes

    def __len__(self) -> int:
        return self._parts.places[-1].stop

    @cached_property
    def prediction(self) -> np.ndarray | None:
        return self._parts.column("prediction")

    @cached_property
    def target(self) -> np.ndarray:
        return self._parts.column("target", -1)

    @cached_property
    def at(self) -> np.ndarray:
        return self._parts.column("at")

    @cached_property
    def scores(self) -> np.ndarray:
        return self._parts.column("scores")

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        return self._parts.column("probabilities")

    @cached_property
    def lengths(self) -> np.ndarray:
        """The steps of each sample."""
        return np.concatenate([contents.lengths for contents in self._parts.contents()])

    @cached_property
    def labels(self) -> np.ndarray | None:
        """The dataset's label of each sample, or None if it has no labels."""
        labels = [label for contents in self._parts.contents() for label in contents.labels]
        if all(label is None for label in labels):
            return None
        return np.array(labels) if len({np.shape(label) for label in labels}) == 1 else np.array(labels, object)

    @cached_property
    def _true_labels(self) -> np.ndarray | None:
        """`labels` as an Explanation holds them, if they are the model's classes or outputs."""
        e = self._last[1]
        with suppress(InputError):
            if self.labels is not None:
                return checked_labels(self.labels, objective_of(e), len(self), e.scores.shape[1], self.classes)
        return None

    def __getitem__(self, samples: Any) -> Explanation:
        chosen = chosen_samples(samples, len(self))
        if not chosen.size:
            raise InputError(f"The selection is empty: it picks none of the {len(self):,} samples.")
        numbers, steps = np.searchsorted(self._starts, chosen, "right") - 1, int(self.lengths[chosen].max())
        like = self._last[1]
        cells = like.values.size // len(like) // len(like.inputs) * len(chosen) * steps
        check_cells(cells, f"Reading {len(chosen):,} samples", "Read fewer at once, or use summary().")
        whole = zeros_like(like, len(chosen), steps)
        for number in np.unique(numbers):
            if self._last[0] != number:
                self._last = number, self._parts.explanation(number)
            here = numbers == number
            part = self._last[1][chosen[here] - self._starts[number]]
            for (name, room, axis), (_, values, _) in zip(arrays_of(whole), arrays_of(part), strict=True):
                time = [slice(min(steps, len(part.inputs)))] if name in OVER_TIME else []
                index = (*[slice(None)] * (axis - len(time)), *time)
                room[(*index, here)] = values[index]
        return replace(whole, samples=chosen, labels=None if self._true_labels is None else self._true_labels[chosen])

    def __iter__(self) -> Iterator[Explanation]:
        return (self[sample] for sample in range(len(self)))

    def summary(self, by: str | Sequence[str] = "channel", credit: str = "all") -> "pd.DataFrame":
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

    def save(self, path: str | PathLike[str], **options: Any) -> None:
        """Write a page to share, under a `.html` name. See `snn_tsa.plots.explanation_page` for its options."""
        from snn_tsa.saving import save

        save(self, path, **options)

    def __repr__(self) -> str:
        total = self._parts.provenance["samples"]
        count = f"{total:,}" if len(self) == total else f"{len(self):,} of {total:,}"
        text = f"ExplainedDataset of {count} samples, by {self.method}, readout {self.readout!r}"
        if self._true_labels is None:
            return text
        return f"{text}\n  {accuracy_text(self.prediction, self._true_labels, self.scores)}"


def parts_of(explained: ExplainedDataset) -> Iterator[Explanation]:
    """All samples in order, one part of the file at a time."""
    labels = explained._true_labels
    for number, (_, _, start, stop) in enumerate(explained._parts.places):
        part = explained._parts.explanation(number)
        yield replace(part, samples=np.arange(start, stop), labels=None if labels is None else labels[start:stop])


def outline_of(explained: ExplainedDataset) -> Explanation:
    """The decisions of all samples, as an Explanation of no steps."""
    empty = zeros_like(replace(explained._last[1], history=None, labels=None), len(explained), 0)
    columns = {name: explained._parts.column(name, axis) for name, array, axis in arrays_of(empty) if array.size}
    return replace(replace(empty, **columns), samples=np.arange(len(explained)), labels=explained._true_labels)
