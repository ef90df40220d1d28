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
from snn_tsa.formats.datasets import Parts, Provenance, parts_folder
from snn_tsa.formats.hdf5 import NOT_HDF5
from snn_tsa.runs.tracing import nearly_equal
from snn_tsa.values.arguments import to_numpy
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


def finished_samples(path: Path, provenance: Provenance, schedule: Schedule, advance: Callable[[int], None]) -> int:
    """How many samples an earlier call has finished on a `claimed` path, once they are known to be those of this one.

    Samples are finished in order, so their number says which. `advance` is told of each that has been checked.
    """
    if path.is_file() and not path.stat().st_size:  # A name that was only reserved, as tempfile does.
        path.resolve().unlink()
    parts = _parts(path, provenance)
    for index, saved in enumerate(parts.roll("checksums")):
        advance(1)
        if checksum(schedule.sample(index)) != saved:
            raise _refusal(
                path, f"another dataset, random transforms, or another target, against or at (sample {index} differs)"
            )
    work = schedule.work
    if parts.count and (callable(work.options.readout) or callable(work.model)):
        first = parts.explanation(0)  # Code has no checksum, so it is known by what it gives.
        again = Part(work, 0, list(map(schedule.sample, range(len(first))))).explain()[0]
        if not nearly_equal([first.scores, first.values], [again.scores, again.values]):
            raise _refusal(path, "another model or readout function")
    return parts.count


def finish(path: Path, provenance: Provenance) -> None:
    """Put the parts together under the final name, and remove them."""
    folder = parts_folder(path)
    parts = _parts(path, provenance)
    if parts.count != provenance["samples"]:
        raise InputError(f"Another program changed {folder} during the run. Call explain_dataset again.")
    if not path.exists():
        whole = folder / "whole.h5"
        parts.gather(whole)  # It is on the disk before its parts go.
        whole.replace(path.resolve())
    for pattern in OURS:
        for leftover in folder.glob(pattern):
            leftover.unlink()
    with suppress(OSError):  # The folder is gone already, or holds a file of the user's.
        folder.rmdir()


def _parts(path: Path, provenance: Provenance) -> Parts:
    """The finished parts, which must have been made with the same model and options."""
    parts = Parts(path)
    for name in provenance | parts.provenance:
        then = parts.provenance.get(name)
        now = provenance.get(name)
        if parts.count and then != now:
            raise _refusal(path, CAUSES.get(name, f"other options ({name}={then!r}, not {now!r})"))
    return parts


def _refusal(path: Path, cause: str) -> InputError:
    return InputError(f"{path} or its .parts folder holds work done with {cause}. Choose another path, or delete it.")


def provenance_of(schedule: Schedule) -> Provenance:
    """What decides a dataset's result, in a form that a file can hold and a later run can compare."""
    work = schedule.work
    model = work.model
    request = work.request
    running = work.options
    readout = readout_for(model, running.readout)
    if callable(model):  # It is known by its weights.
        tensors = tensors_of(modules_of(model))
        model = {name: to_numpy(t) for name, t in tensors if name.rpartition(".")[2] not in NEURON_STATE}
    else:
        model = replace(model, readout="")  # The entry "readout" has the one that is in use.
    options = {
        "method": request.method,
        "readout": FUNCTION if callable(readout) else readout,
        "layer": request.layer,
        "steps": running.steps,
        "task": running.task,
        "silence": running.silence and checksum({name: to_numpy(v).tolist() for name, v in running.silence.items()}),
        "channels": running.channels,
        "classes": running.classes,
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
