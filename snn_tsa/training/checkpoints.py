"""The file from which an interrupted run goes on. It holds tensors and plain values, and no code."""

from pathlib import Path
from typing import Any

import torch

from snn_tsa.errors import InputError
from snn_tsa.files import output
from snn_tsa.training.fitting import Checkpoint


def write(path: Path, checkpoint: Checkpoint, settings: dict[str, Any]) -> None:
    with output(path) as file:
        torch.save({"settings": settings, "checkpoint": vars(checkpoint)}, file)


def read(path: Path, settings: dict[str, Any]) -> Checkpoint:
    """The checkpoint at `path`, if a run with the same `settings` wrote it."""
    afresh = "delete that file or choose another output to start afresh."
    try:
        content = torch.load(path, weights_only=True)
        saved, checkpoint = dict(content["settings"]), Checkpoint(**content["checkpoint"])
    except Exception as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint of this snn_tsa: {afresh}") from error
    if changed := [name for name, value in settings.items() if saved.get(name) != value]:
        then, now = (", ".join(f"{name}={one.get(name)!r}" for name in changed) for one in (saved, settings))
        raise InputError(f"{path} is from a run with {then}, not {now}. Resume with those, or {afresh}")
    return checkpoint
