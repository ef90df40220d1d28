"""`export`: a Network as a folder that runs in plain Lava, with neither snn_tsa nor snn_tsa_lava."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.files import as_path, atomic, reason_of
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import Network
from snn_tsa_lava.emulator import Emulation, checked_emulation
from snn_tsa_lava.loihi import obstacles
from snn_tsa_lava.planning import Plan, make_plan, warn_of
from snn_tsa_lava.processes import blueprint

DESCRIPTION = "network.json"
FILES = ("run.py", "custom/__init__.py", "custom/neurons.py", "input.npy", "network.h5", "parameters.npz", DESCRIPTION)
"""What an export may hold."""
CHECKSUMS = "snn_tsa.sha256"
"""The list of its files, as `sha256sum` writes it. A later export replaces only what it finds there."""


def export(
    network: Network,
    folder: str | os.PathLike[str],
    *,
    precision: Literal["float", "fixed"] = "fixed",
    x: Any = None,
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
    time_axis: TimeAxis = "auto",
    steps: int | None = None,
) -> Path:
    """Write a folder whose script, `run.py`, runs `network` with nothing but Lava. Return the folder.

    The script gives the spikes that `run` gives with the same options. `network.h5` in the folder is the Network that
    it runs, which `snn_tsa.interop.recording_from_spikes` takes to make those spikes explainable.

    An input `x` is checked for overflow, as in `run`, and saved as `input.npy`. It has no part in the parameters.
    The folder is made if need be. An earlier export in it is replaced whole, and its other files stay.

    Raises:
        InputError: A file is in the way that no export wrote, or that has changed since. Nothing is written then.
    """
    plan = make_plan(network, precision, compact, approximate, headroom)
    folder = as_path(folder)
    emulation = None
    notes = plan.notes
    if x is not None:
        emulation = checked_emulation(plan, network_input(network, x, time_axis, steps)[0])
        notes += emulation.notes
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _write(plan, emulation, Path(scratch))
            _replace_export(folder, Path(scratch))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason_of(error)}.") from error
    warn_of(notes)
    return folder


def _write(plan: Plan, emulation: Emulation | None, scratch: Path) -> None:
    """Write the export's files to an empty folder."""
    package = Path(__file__).parent
    arrays: dict[str, Any] = {}

    def stored(value: Any) -> Any:
        """What stands in the description for a NumPy value."""
        if not value.ndim:
            return value.item()
        arrays[key := f"array{len(arrays)}"] = value
        return {"@": key}

    description = {"chip_obstacles": obstacles(plan, emulation), **blueprint(plan, "custom.neurons")}
    (scratch / DESCRIPTION).write_text(json.dumps(description, default=stored, indent=1))
    np.savez_compressed(scratch / "parameters.npz", **arrays)
    plan.network.save(scratch / "network.h5")
    shutil.copyfile(package / "script.py", scratch / "run.py")
    if not all(population.stock for population in plan.populations):
        shutil.copytree(package / "custom", scratch / "custom")
    if emulation:
        np.save(scratch / "input.npy", emulation.inputs)


def _replace_export(folder: Path, scratch: Path) -> None:
    """Put the export in `scratch` in the place of any that `folder` holds. All files are written before any moves."""
    old = _checksums(folder)
    new = _checksums(scratch)
    listing = folder / CHECKSUMS
    for name, line in old.items():
        if not listing.exists() or line not in listing.read_bytes():
            raise InputError(
                f"{folder} holds a {name} that is no export's, or that has changed since it was exported. "
                "Choose another folder, or move that away."
            )
    (scratch / CHECKSUMS).write_bytes(b"".join(new.values()))
    with ExitStack() as renames:
        for name in (*new, CHECKSUMS):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(scratch / name, renames.enter_context(atomic(folder / name)))
    for name in old.keys() - new:
        (folder / name).unlink()


def _checksums(folder: Path) -> dict[str, bytes]:
    """For each of the `FILES` that a folder holds, its line in the list of checksums."""
    present = (name for name in FILES if (folder / name).exists())
    return {name: f"{sha256((folder / name).read_bytes()).hexdigest()}  {name}\n".encode() for name in present}
