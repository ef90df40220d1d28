"""`run`: a Network and an input go to Lava, and a Recording comes back."""

from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError, check_cells
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording, join
from snn_tsa_lava.installing import require_lava
from snn_tsa_lava.notes import input_notes, plan_notes, warn_of
from snn_tsa_lava.plan import Options, Plan
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.readings import read
from snn_tsa_lava.recordings import recording_of
from snn_tsa_lava.registers import batches, usage_of
from snn_tsa_lava.supervising import finished_run

TIMEOUT = 60.0
SYNAPSES_AT_ONCE = 12_000_000


def run(
    network: Network,
    x: Any,
    *,
    precision: Literal["float", "fixed"] = "float",
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
    timeout: float = TIMEOUT,
    time_axis: TimeAxis = "auto",
    steps: int | None = None,
) -> Recording:
    """Run `network` on Lava's simulator, and return its spikes and membranes in the model's timing and units.

    Args:
        network: From `snn_tsa.trace` or `snn_tsa.load`.
        x: The input, laid out as `time_axis` and `steps` say. They are those of `snn_tsa.explain`.
        precision: "float" follows the model exactly. "fixed" is Loihi's integer arithmetic, and the Recording then
            holds the rounded Network.
        compact: In fixed point, hold each weight in one synapse of 8 bits. By default it gets two where it needs them.
        approximate: Give a layer whose rule no stock process follows the nearest rule that one does follow. By
            default it gets an exact process of ours, which cannot run on a chip.
        headroom: In fixed point, how many times the usual room each state gets. More room makes the weights coarser.
        timeout: Seconds without progress, start-up included, after which the run is given up.

    Raises:
        UnsupportedModelError: The network cannot be mapped, or on this input its state overflows in fixed point.
        SnnTsaError: Lava is not installed, has failed or has stalled.
    """
    plan = make_plan(network, Options(precision, compact, approximate, headroom))
    inputs, time_axis = network_input(network, x, time_axis, steps)
    check_run(plan, inputs, timeout)
    notes = plan_notes(plan) + input_notes(plan, inputs)
    notes += usage_of(plan, inputs).notes if plan.fixed else []
    recording = run_plan(plan, inputs, timeout)
    warn_of(notes)
    return replace(recording, time_axis=time_axis)


def check_run(plan: Plan, inputs: np.ndarray, timeout: float) -> None:
    """Refuse what can be refused before any work is done."""
    if not isinstance(timeout, Real) or not timeout > 0:
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    cells = len(inputs) * inputs.shape[1] * cells_per_step(plan.network)
    check_cells(cells, "The recording", "Pass fewer samples at once.")
    require_lava()


def run_plan(plan: Plan, inputs: np.ndarray, timeout: float) -> Recording:
    # Each sample holds a copy of the weights. A delayed connection makes several more at each step.
    synapses = sum(s.weights.nnz * (5 if s.delay else 1) for p in plan.populations.values() for s in p.synapses)
    parts = []
    for samples in batches(plan, inputs, SYNAPSES_AT_ONCE // max(synapses, 1)):
        batch = inputs[:, samples]
        with finished_run(plan, batch, timeout) as folder:
            parts.append(recording_of(plan, batch, *read(plan, folder, *batch.shape[:2])))
    return join(parts)
