"""`export`: a Network as a folder that runs in plain Lava, with neither snn_tsa nor snn_tsa_lava."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.files import as_path, reason_of
from snn_tsa.values.network import Network
from snn_tsa_lava import chip
from snn_tsa_lava.blueprint import blueprint
from snn_tsa_lava.notes import plan_notes, warn_of
from snn_tsa_lava.plan import Options, Plan
from snn_tsa_lava.planning import make_plan

SOURCES = Path(__file__).parent


def export(
    network: Network,
    folder: str | os.PathLike[str],
    *,
    precision: Literal["float", "fixed"] = "fixed",
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
) -> Path:
    """Write a folder whose script, `run.py`, runs `network` with nothing but Lava. Return the folder.

    The script gives the spikes that `run` gives with the same options. `network.h5` in the folder is the Network that
    it runs, which `snn_tsa.interop.recording_from_spikes` takes to make those spikes explainable.

    The folder is made if need be. Its other files stay, but a `run.py` that no export wrote is never replaced.
    """
    plan, folder = make_plan(network, Options(precision, compact, approximate, headroom)), as_path(folder)
    if (folder / "run.py").exists() and not (folder / "parameters.npz").exists():
        raise InputError(f"{folder} holds a run.py that is no export. Choose another folder.")
    scratch = folder / f".snn_tsa-{uuid4().hex}.tmp"
    try:
        scratch.mkdir(parents=True)
        _write(plan, scratch)
        for file in sorted(path for path in scratch.rglob("*") if path.is_file()):
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason_of(error)}.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    warn_of(plan_notes(plan))
    return folder


def _write(plan: Plan, folder: Path) -> None:
    arrays: dict[str, Any] = {}

    def named(array: np.ndarray) -> dict[str, str]:
        arrays[key := f"array{len(arrays)}"] = array
        return {"@": key}

    described = {"chip_obstacles": chip.obstacles(plan), **blueprint(plan, custom="custom.neurons")}
    (folder / "network.json").write_text(json.dumps(described, indent=1, default=named) + "\n")
    np.savez_compressed(folder / "parameters.npz", **arrays)
    plan.network.save(folder / "network.h5")
    shutil.copyfile(SOURCES / "script.py", folder / "run.py")
    if not all(population.stock for population in plan.populations.values()):
        (folder / "custom").mkdir()
        for name in ("__init__.py", "neurons.py"):
            shutil.copyfile(SOURCES / "custom" / name, folder / "custom" / name)
