"""File names from users, and the one safe way to write a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from snn_tsa.errors import InputError


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name, not {type(path).__name__}.")
    return Path(path).expanduser()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write to. It replaces `path` if the block succeeds, and is removed if not."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".snn_tsa-{uuid4().hex}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {reason_of(error)}.") from error


def reason_of(error: OSError) -> str:
    return os.strerror(error.errno).lower() if error.errno else str(error)
