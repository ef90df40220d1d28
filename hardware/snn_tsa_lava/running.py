"""`run`: a Network and an input go to Lava, and a Recording comes back."""

from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError, check_cells
from snn_tsa.values.arguments import network_input
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording, join
from snn_tsa_lava.installing import require_lava
from snn_tsa_lava.plan import Plan
from snn_tsa_lava.preparing import input_notes, make_plan, plan_notes, saturation_notes, warn_of
from snn_tsa_lava.readings import read
from snn_tsa_lava.supervising import finished_run

TIMEOUT = 60.0
SYNAPSES_AT_ONCE = 12_000_000
CELLS_AT_ONCE = 40_000_000


def run(
    network: Network,
    x: Any,
    *,
    precision: Literal["float", "fixed"] = "float",
    timeout: float = TIMEOUT,
    time_axis: int | None = 0,
    steps: int | None = None,
) -> Recording:
    """Run `network` on Lava's simulator, and return its spikes and membranes in the model's timing and units.

    Args:
        network: From `snn_tsa.trace` or `snn_tsa.load`.
        x: The input, laid out as `time_axis` and `steps` say. They are those of `snn_tsa.explain`.
        precision: "float" follows the model exactly. "fixed" is Loihi's integer arithmetic; the Recording
            then holds the rounded Network, and every other change is named in a warning.
        timeout: Seconds without progress, start-up included, after which the run is given up.

    Raises:
        UnsupportedModelError: The network cannot be mapped, or its state wraps around in fixed point.
        SnnTsaError: Lava is not installed, has failed or has stalled.
    """
    plan = make_plan(network, precision)
    inputs, time_axis = network_input(network, x, time_axis, steps)
    recording, notes = run_plan(plan, inputs, timeout)
    warn_of(plan_notes(plan) + notes)
    return replace(recording, time_axis=time_axis)


def run_plan(plan: Plan, inputs: np.ndarray, timeout: float) -> tuple[Recording, list[str]]:
    """The Recording, and the approximations that this input brought about."""
    if not isinstance(timeout, Real) or not timeout > 0:
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    cells = len(inputs) * cells_per_step(plan.network)
    check_cells(cells * inputs.shape[1], "The recording", "Pass fewer samples at once.")
    notes = input_notes(plan, inputs)
    require_lava()
    # Each sample holds a copy of the weights. A delayed connection makes several more at each step.
    synapses = sum(s.weights.nnz * (1 + 4 * s.delay) for p in plan.populations.values() for s in p.synapses)
    most = max(1, min(SYNAPSES_AT_ONCE // max(synapses, 1), CELLS_AT_ONCE // cells))
    parts, saturated = [], []
    for batch in np.array_split(inputs, -(-inputs.shape[1] // most), axis=1):
        with finished_run(plan, batch, timeout) as folder:
            part, layers = read(plan, folder, batch)
        parts.append(part)
        saturated += layers
    return join(parts), notes + saturation_notes(saturated)
