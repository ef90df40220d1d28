"""The finished work on a dataset, kept so that a kill at any moment loses and doubles nothing.

Each batch becomes a file that gets its name only once it is whole, and nothing is ever appended to. The final file
is put together from those, gets its name likewise, and only then are they deleted.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from snn_tsa.datasets.parts import Part, explain_part, part_of
from snn_tsa.datasets.provenance import alike, difference
from snn_tsa.datasets.schedule import Schedule
from snn_tsa.errors import InputError
from snn_tsa.formats.datasets import Parts, Provenance, find_parts, parts_folder, write_part, write_whole
from snn_tsa.formats.hdf5 import NOT_HDF5
from snn_tsa.progress import progress_bar
from snn_tsa.values.explanation import Explanation

OURS = ("part-*.h5", "whole.h5", ".snn_tsa-*.tmp")


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other calls away from `path`. The system frees the lock of a process that is killed."""
    if path.suffix.lower() in NOT_HDF5:
        raise InputError(f"Cannot save an explained dataset as {path.suffix}: name the file .h5.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: give a file name in a folder that exists.")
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

    def __init__(self, path: Path, provenance: Provenance) -> None:
        if path.is_file() and not path.stat().st_size:  # A name that was only reserved, as tempfile does.
            Path(os.path.realpath(path)).unlink()
        self._path, self._folder, self.provenance = path, parts_folder(path), provenance
        saved, places = find_parts(path)
        if saved is not None and (cause := difference(saved, provenance)):
            raise self._refusal(cause)
        self._found, self.done = Parts(saved or provenance, places), places[-1].stop if places else 0

    def check(self, schedule: Schedule, progress: bool, stop_if_interrupted: Callable[[], None]) -> None:
        """Make sure that the finished work is that of `schedule`, in all that the provenance cannot tell."""
        checksums = (checksum for contents in self._found.contents() for checksum in contents.checksums)
        with progress_bar(self.done, "samples", progress, doing="Checking") as bar:
            for index, checksum in enumerate(checksums):
                stop_if_interrupted()
                if (sample := schedule.sample(index)).checksum != checksum:
                    others = "".join(f", another {name}" for name in sample.asked)
                    raise self._refusal(f"another dataset{others} or random transforms (sample {index} differs)")
                bar.update()
        if self.done and (callable(schedule.work.options.readout) or callable(schedule.work.model)):
            saved = self._found.explanation(0)  # Code has no checksum, so it is known by what it gives.
            again, _ = explain_part(part_of(schedule.work, 0, [schedule.sample(index) for index in range(len(saved))]))
            if not alike([saved.scores, saved.values], [again.scores, again.values]):
                raise self._refusal("another model or readout function")

    def add(self, part: Part, explanation: Explanation) -> None:
        contents = part.contents
        if part.work.options.time_axis is None:
            contents = contents._replace(lengths=[len(explanation.inputs)] * len(explanation))
        try:
            self._folder.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write {self._folder}: {error.strerror}.") from None
        write_part(self._folder, self.provenance, part.start, explanation, contents)
        self.done += len(explanation)

    def finish(self) -> None:
        if not self._path.exists():
            saved, places = find_parts(self._path)
            if saved is None or difference(saved, self.provenance) or places[-1].stop != self.done:
                raise InputError(f"Another program changed {self._folder} during the run. Call explain_dataset again.")
            whole = self._folder / "whole.h5"
            write_whole(whole, self.provenance, places)
            with whole.open("rb+") as file:  # It must be on the disk before its parts go.
                os.fsync(file.fileno())
            whole.replace(os.path.realpath(self._path))
        elif (saved := find_parts(self._path)[0]) and (cause := difference(saved, self.provenance)):
            raise self._refusal(cause)
        for pattern in OURS:
            for leftover in self._folder.glob(pattern):
                leftover.unlink()
        with suppress(OSError):  # The folder is gone already, or holds a file of the user's.
            self._folder.rmdir()

    def _refusal(self, cause: str) -> InputError:
        holder = self._path if self._path.exists() else self._folder
        return InputError(f"{holder} holds work that was done with {cause}. Choose another path, or delete it.")
