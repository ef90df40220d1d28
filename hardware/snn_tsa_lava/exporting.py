"""`export`: a Network as a folder that runs in plain Lava, with neither snn_tsa nor snn_tsa_lava."""

import json
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.files import as_path, output, reason_of, write_text
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import Network
from snn_tsa_lava import chip
from snn_tsa_lava.blueprint import blueprint
from snn_tsa_lava.notes import input_notes, plan_notes, warn_of
from snn_tsa_lava.plan import Options, Plan
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.registers import usage_of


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
    The folder is made if need be. Its other files stay, and a `run.py` that no export wrote is never replaced.
    """
    plan, folder = make_plan(network, Options(precision, compact, approximate, headroom)), as_path(folder)
    if (folder / "run.py").exists() and not (folder / "parameters.npz").exists():
        raise InputError(f"{folder} holds a run.py that is no export. Choose another folder.")
    notes, inputs, usage = plan_notes(plan), None, None
    if x is not None:
        inputs, _ = network_input(network, x, time_axis, steps)
        notes += input_notes(plan, inputs)
        usage = usage_of(plan, inputs)
        notes += usage.notes
    _write(plan, folder, chip.obstacles(plan, usage))
    if inputs is not None:
        with output(folder / "input.npy") as file:
            np.save(file, inputs)
    warn_of(notes)
    return folder


def _write(plan: Plan, folder: Path, obstacles: list[str]) -> None:
    sources = {"run.py": "script.py"}
    if not all(population.stock for population in plan.populations.values()):
        sources |= {name: name for name in ("custom/__init__.py", "custom/neurons.py")}
    try:
        for name in sources:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason_of(error)}.") from error

    arrays: dict[str, Any] = {}

    def named(array: np.ndarray) -> dict[str, str]:
        arrays[key := f"array{len(arrays)}"] = array
        return {"@": key}

    described = {"chip_obstacles": obstacles, **blueprint(plan, custom="custom.neurons")}
    # Neither of the two files that belong together is replaced before both are written.
    with output(folder / "network.json") as text, output(folder / "parameters.npz") as file:
        text.write(json.dumps(described, indent=1, default=named).encode())
        np.savez_compressed(file, **arrays)
    plan.network.save(folder / "network.h5")
    for name, source in sources.items():
        write_text(folder / name, (Path(__file__).parent / source).read_text(encoding="utf-8"))
