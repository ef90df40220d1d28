"""`export`: a Network as a folder that runs in plain Lava, with neither snn_tsa nor snn_tsa_lava."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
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
"""All that an export may hold. The description has the checksum of each file, by which a later export knows it."""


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
    plan, folder = make_plan(network, precision, compact, approximate, headroom), as_path(folder)
    emulation, notes = None, list[str]()
    if x is not None:
        emulation, notes = checked_emulation(plan, network_input(network, x, time_axis, steps)[0])
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _replace_export(folder, _contents(plan, emulation, Path(scratch)))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason_of(error)}.") from error
    warn_of(plan.notes + notes)
    return folder


def _contents(plan: Plan, emulation: Emulation | None, scratch: Path) -> dict[str, bytes]:
    """The export's files by name. They are first written to `scratch`."""
    package = Path(__file__).parent
    arrays: dict[str, Any] = {}

    def stored(value: Any) -> Any:
        """What stands in the description for a NumPy value."""
        if not value.ndim:
            return value.item()
        arrays[key := f"array{len(arrays)}"] = value
        return {"@": key}

    text = json.dumps(
        {"chip_obstacles": obstacles(plan, emulation), **blueprint(plan, "custom.neurons")}, default=stored
    )
    (scratch / DESCRIPTION).write_text(text)
    np.savez_compressed(scratch / "parameters.npz", **arrays)
    plan.network.save(scratch / "network.h5")
    shutil.copyfile(package / "script.py", scratch / "run.py")
    if not all(population.stock for population in plan.populations):
        shutil.copytree(package / "custom", scratch / "custom")
    if emulation:
        np.save(scratch / "input.npy", emulation.inputs)
    files = _files_in(scratch)
    return files | {DESCRIPTION: json.dumps(dict(json.loads(text), checksums=_checksums(files)), indent=1).encode()}


def _replace_export(folder: Path, files: dict[str, bytes]) -> None:
    """Put `files` in the place of the export that `folder` holds, if it holds one. All are written before any moves."""
    present, recorded = _files_in(folder), {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # There is no earlier export.
        described = json.loads(present[DESCRIPTION])
        recorded = dict(described.pop("checksums"))
        present[DESCRIPTION] = json.dumps(described).encode()
    replaced = {name: checksum for name, checksum in _checksums(present).items() if name in files | recorded}
    if foreign := [name for name in replaced if replaced[name] != recorded.get(name)]:
        raise InputError(
            f"{folder} holds a {' and a '.join(foreign)} that is no export's, or that has changed since it was "
            "exported. Choose another folder, or move that away."
        )
    with ExitStack() as renames:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            renames.enter_context(atomic(folder / name)).write_bytes(content)
    for name in replaced.keys() - files:
        (folder / name).unlink()


def _files_in(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}


def _checksums(files: dict[str, bytes]) -> dict[str, str]:
    return {name: sha256(content).hexdigest() for name, content in files.items()}
