"""`export`: a Network as a folder that runs in plain Lava, with neither snn_tsa nor snn_tsa_lava."""

import io
import json
import os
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
from snn_tsa_lava import chip
from snn_tsa_lava.blueprint import blueprint
from snn_tsa_lava.notes import input_notes, plan_notes, warn_of
from snn_tsa_lava.plan import Options, Plan
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.registers import usage_of

CUSTOM = ("custom/__init__.py", "custom/neurons.py")
DESCRIPTION = "network.json"
FILES = ("run.py", *CUSTOM, "input.npy", "network.h5", "parameters.npz", DESCRIPTION)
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
    plan, folder = make_plan(network, Options(precision, compact, approximate, headroom)), as_path(folder)
    notes, inputs, usage = plan_notes(plan), None, None
    if x is not None:
        inputs, _ = network_input(network, x, time_axis, steps)
        notes += input_notes(plan, inputs)
        usage = usage_of(plan, inputs)
        notes += usage.notes
    try:
        _replace_export(folder, _contents(plan, inputs, chip.obstacles(plan, usage)))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason_of(error)}.") from error
    warn_of(notes)
    return folder


def _contents(plan: Plan, inputs: np.ndarray | None, obstacles: list[str]) -> dict[str, bytes]:
    """The export's files by name."""
    package, arrays = Path(__file__).parent, dict[str, Any]()

    def named(array: np.ndarray) -> dict[str, str]:
        arrays[key := f"array{len(arrays)}"] = array
        return {"@": key}

    text = json.dumps({"chip_obstacles": obstacles, **blueprint(plan, custom="custom.neurons")}, default=named)
    np.savez_compressed(parameters := io.BytesIO(), **arrays)
    files = {"run.py": (package / "script.py").read_bytes(), "parameters.npz": parameters.getvalue()}
    if not all(population.stock for population in plan.populations.values()):
        files |= {name: (package / name).read_bytes() for name in CUSTOM}
    if inputs is not None:
        np.save(saved := io.BytesIO(), inputs)
        files["input.npy"] = saved.getvalue()
    with tempfile.TemporaryDirectory() as scratch:
        plan.network.save(path := Path(scratch, "network.h5"))
        files[path.name] = path.read_bytes()
    checksums = {name: _checksum(content) for name, content in (files | {DESCRIPTION: text.encode()}).items()}
    return files | {DESCRIPTION: json.dumps(json.loads(text) | {"checksums": checksums}, indent=1).encode()}


def _replace_export(folder: Path, files: dict[str, bytes]) -> None:
    """Put `files` in the place of the export that `folder` holds, if it holds one. All are written before any moves."""
    earlier = _earlier_export(folder)
    present = [name for name in files | earlier if (folder / name).exists()]
    if foreign := [name for name in present if not earlier.get(name)]:
        raise InputError(
            f"{folder} holds a {' and a '.join(foreign)} that is no export's, or that has changed since it was "
            "exported. Choose another folder, or move that away."
        )
    with ExitStack() as renames:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            renames.enter_context(atomic(folder / name)).write_bytes(content)
    for name in earlier.keys() - files.keys():
        (folder / name).unlink()


def _earlier_export(folder: Path) -> dict[str, bool]:
    """The files of an earlier export that are still in `folder`, and whether each is as it was written."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):  # There is none.
        described = json.loads((folder / DESCRIPTION).read_bytes())
        checksums = described.pop("checksums")
        found = {name: (folder / name).read_bytes() for name in FILES if name in checksums and (folder / name).exists()}
        found[DESCRIPTION] = json.dumps(described).encode()
        return {name: _checksum(content) == checksums[name] for name, content in found.items()}
    return {}


def _checksum(content: bytes) -> str:
    return sha256(content).hexdigest()
