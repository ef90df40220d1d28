"""The finished work on a dataset, kept so that a kill at any moment loses and doubles nothing.

Each batch becomes a file that gets its name only once it is whole, and nothing is ever appended to. The final file
is put together from those, gets its name likewise, and only then are they deleted.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from snn_tsa.capture.model import modules_of, readout_for, tensors_of
from snn_tsa.datasets.samples import checksum
from snn_tsa.datasets.schedule import Part, Schedule
from snn_tsa.errors import InputError
from snn_tsa.files import check_writable
from snn_tsa.formats.datasets import Contents, Parts, Provenance, parts_folder, write_part
from snn_tsa.formats.hdf5 import NOT_HDF5
from snn_tsa.runs.tracing import nearly_equal
from snn_tsa.values.arguments import to_numpy
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.readouts import FUNCTION

OURS = ("part-*.h5", "whole.h5", ".snn_tsa-*.tmp")
NEURON_STATE = ("mem", "syn", "spk")
CAUSES = {"model": "another model", "samples": "a dataset of another length"}


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other calls away from `path`. The system frees the lock of a process that is killed."""
    if path.suffix.lower() in NOT_HDF5:
        raise InputError(f"Cannot save an explained dataset as {path.suffix}: name the file .h5.")
    check_writable(path)
    lock = FileLock(f"{parts_folder(path)}.lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another call of explain_dataset is writing {path}. Wait for it, or choose another path."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {lock.lock_file}: {error.strerror}.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes no open file. There, releasing the lock does it.
                os.unlink(lock.lock_file)


class Journal:
    """The work on a `claimed` path. Samples are finished in order, so `done`, their number, says which."""

    def __init__(self, path: Path, schedule: Schedule) -> None:
        if path.is_file() and not path.stat().st_size:  # A name that was only reserved, as tempfile does.
            path.resolve().unlink()
        self._path = path
        self._folder = parts_folder(path)
        self._schedule = schedule
        self._provenance = _provenance(schedule)
        self._found = self._find()
        self.done = self._found.count

    def check(self, advance: Callable[[int], None]) -> None:
        """Make sure that the finished work is that of this call, in all that the provenance cannot tell.

        `advance` is told of each sample that has been checked.
        """
        work = self._schedule.work
        for index, saved in enumerate(self._found.roll("checksums")):
            advance(1)
            if checksum(self._schedule.sample(index)) != saved:
                raise self._refusal(
                    f"another dataset, random transforms, or another target, against or at (sample {index} differs)"
                )
        if self.done and (callable(work.options.readout) or callable(work.model)):
            first = self._found.explanation(0)  # Code has no checksum, so it is known by what it gives.
            again = Part(work, 0, list(map(self._schedule.sample, range(len(first))))).explain()[0]
            if not nearly_equal([first.scores, first.values], [again.scores, again.values]):
                raise self._refusal("another model or readout function")

    def add(self, explanation: Explanation, contents: Contents) -> None:
        """Keep the result of the next samples."""
        self._folder.mkdir(exist_ok=True)
        write_part(self._folder, self._provenance, self.done, explanation, contents)
        self.done += len(explanation)

    def finish(self) -> None:
        """Put the parts together under the final name, and remove them."""
        parts = self._find()
        if parts.count != self.done:
            raise InputError(f"Another program changed {self._folder} during the run. Call explain_dataset again.")
        if not self._path.exists():
            whole = self._folder / "whole.h5"
            parts.gather(whole)  # It is on the disk before its parts go.
            whole.replace(self._path.resolve())
        for pattern in OURS:
            for leftover in self._folder.glob(pattern):
                leftover.unlink()
        with suppress(OSError):  # The folder is gone already, or holds a file of the user's.
            self._folder.rmdir()

    def _find(self) -> Parts:
        """The finished parts, which must have been made with the same model and options."""
        parts = Parts(self._path)
        saved = parts.provenance
        for name in self._provenance | saved if saved else ():
            then = saved.get(name)
            now = self._provenance.get(name)
            if then != now:
                raise self._refusal(CAUSES.get(name, f"other options ({name}={then!r}, not {now!r})"))
        return parts

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} or its .parts folder holds work done with {cause}. Choose another path, or delete it."
        )


def _provenance(schedule: Schedule) -> Provenance:
    """What decides a dataset's result, in a form that a file can hold and a later run can compare."""
    work = schedule.work
    model = work.model
    request = work.request
    running = work.options
    channels = running.channels
    classes = running.classes
    readout = readout_for(model, running.readout)
    if callable(model):  # It is known by its weights.
        tensors = tensors_of(modules_of(model))
        model = {name: to_numpy(t.to_dense()) for name, t in tensors if name.rpartition(".")[2] not in NEURON_STATE}
    else:
        channels = channels or model.channels
        classes = classes or model.classes
        model = replace(model, readout="", channels=None, classes=None)
    options = {
        "method": request.method,
        "readout": FUNCTION if callable(readout) else readout,
        "layer": request.layer,
        "steps": running.steps,
        "task": running.task,
        "silence": running.silence and checksum({name: to_numpy(v).tolist() for name, v in running.silence.items()}),
        "channels": channels,
        "classes": classes,
        "seed": running.seed,
        "target": str(request.target) if request.target_layer else request.target,
        "against": request.against,
        "at": work.at,
        # These are in each sample's checksum, so that a bad one can be repaired and the finished work kept.
        **dict.fromkeys(work.per_sample, "one for each sample"),
        **request.options,
    }
    entries = {name: _entry(value) for name, value in options.items()}
    return {"samples": schedule.count, "model": checksum(model), **entries}


def _entry(option: Any) -> Any:
    """An option as JSON can hold it. A list stands as its checksum, since a header is small."""
    array = to_numpy(option)
    return checksum(array.tolist()) if array.ndim else array.item()
