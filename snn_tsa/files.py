"""File names from users, the one safe way to write a file, and a Ctrl-C that cannot get lost."""

import io
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from snn_tsa.errors import InputError, check_type

FileName = str | os.PathLike[str]


class Saveable:
    """A value that can be written to a file."""

    def save(self, path: FileName, **options: Any) -> None:
        """Write a file, whose name chooses the format. An older file stays until the new one is whole.

        - `.h5` is an HDF5 file that `snn_tsa.load` opens. An explained dataset is in such a file already.
        - `.html` is a page of explained samples to share, with the options of `snn_tsa.plots.explanation_page`.
        - `.nir` is a Network as a NIR graph. It takes `dt`, the seconds in a step, and `approximate=True` to allow
          what NIR cannot say exactly.
        """
        from snn_tsa.saving import save

        save(self, path, **options)


def as_path(path: FileName) -> Path:
    """A file name from a user as a Path, with `~` expanded."""
    check_type(path, str | os.PathLike, "path must be a file name")
    return Path(path).expanduser()


def check_writable(path: Path) -> Path:
    """Refuse a name under which no file may be written, or else give the file behind its links.

    A command asks this before it starts a long job.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if target.exists():
        if not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        if not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
            raise InputError(f"Cannot write {path}: it is write-protected. Choose another name, or allow writing.")
    return target


@contextmanager
def interruptible(*, at_once: bool = True) -> Iterator[Callable[[], None]]:
    """Make sure that Ctrl-C ends the block with a KeyboardInterrupt.

    Python drops one that is raised inside a weakref callback or a `__del__`, and a library may turn it into another
    error. So it is noted, and raised again at the end of the block, or sooner by the function that the block is given.
    Without `at_once`, it is raised only then.
    """
    usual = signal.getsignal(signal.SIGINT)
    interrupted = False

    def note(*arguments: Any) -> None:
        nonlocal interrupted
        try:
            usual(*arguments)  # type: ignore[misc, operator]
        except KeyboardInterrupt:
            interrupted = True
            if at_once:
                raise

    def stop_if_interrupted() -> None:
        if interrupted:
            raise KeyboardInterrupt from None

    watching = callable(usual) and threading.current_thread() is threading.main_thread()
    try:
        if watching:
            signal.signal(signal.SIGINT, note)
        yield stop_if_interrupted
    finally:
        if watching:
            signal.signal(signal.SIGINT, usual)
        stop_if_interrupted()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """The name of a temporary file to write. It replaces `path` if the block succeeds, and is removed if not.

    It has the owner and the permissions of the file that it replaces, from before its first byte.
    """
    try:
        target = check_writable(path)
        temporary = target.parent / f".snn_tsa-{uuid4().hex}.tmp"
        try:
            if target.exists():
                _create_like(target.stat(), temporary)
            with interruptible(at_once=False):  # HDF5 crashes if it is interrupted inside a write.
                yield temporary
            with temporary.open("rb+") as file:  # Some disks report only now that they are full.
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {reason_of(error)}.") from error


def _create_like(old: os.stat_result, path: Path) -> None:
    """Make an empty file with the group, the owner and the permissions of an `old` one, as far as that is allowed."""
    path.touch(0o600)
    for owner in (-1, old.st_uid):  # The group goes first, since only an administrator may give a file away.
        with suppress(OSError, AttributeError):  # Windows has no chown.
            os.chown(path, owner, old.st_gid)
    path.chmod(old.st_mode)


class _Stream(io.FileIO):
    """An open file that keeps a failure to write for later, since HDF5 crashes if it meets one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


@contextmanager
def output(path: FileName) -> Iterator[io.FileIO]:
    """An open binary file for a library to write to, which appears at `path` only once it is whole."""
    with atomic(as_path(path)) as temporary, _Stream(temporary, "w+") as stream:
        try:
            yield stream
        finally:
            if stream.failure:
                raise stream.failure


def write_text(path: FileName, text: str) -> None:
    """Write a file of text, in UTF-8."""
    with output(path) as file:
        file.write(text.encode())


def write_figure(path: FileName, figure: Any, **options: Any) -> None:
    """Save a matplotlib figure in the format that the name ends in, with the `options` of `savefig`."""
    with output(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), **options)


def reason_of(error: OSError) -> str:
    """The system's words for an error, without the file's name."""
    return os.strerror(error.errno).lower() if error.errno else str(error)
