"""Which source of error changes the decisions: the emulator runs the network with one of them at a time."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from snn_tsa.values.objectives import alike
from snn_tsa.values.readouts import readout_of
from snn_tsa.values.recording import Recording, join
from snn_tsa.values.results import spike_f1
from snn_tsa_lava.emulator import EFFECTS, emulate
from snn_tsa_lava.plan import Plan
from snn_tsa_lava.planning import PARAMETERS, Planner
from snn_tsa_lava.recordings import recording_of
from snn_tsa_lava.registers import batches

if TYPE_CHECKING:
    from pandas import DataFrame

    from snn_tsa.runs.run import Run


def causes_of(plan: Plan, model: Recording, lava: Recording) -> "DataFrame":
    """A row for each source of error alone, and the row "all" for Lava's own run. See `Comparison.causes`."""
    from snn_tsa.values.tables import Table

    rows, reference = {}, model
    if plan.changes:
        reference = _emulated(plan, model.inputs, ())
        rows["rule"] = _row(model, reference)
    for cause in (*PARAMETERS, *EFFECTS) if plan.fixed else ():
        rows[cause] = _row(reference, _emulated(plan, model.inputs, {cause}))
    rows["all"] = _row(model, lava)
    return Table.from_dict(rows, orient="index").rename_axis("cause")


def _emulated(plan: Plan, inputs: np.ndarray, causes: Collection[str]) -> Recording:
    populations = Planner(plan.unrounded, plan.options, causes).populations()
    partial = Plan(plan.unrounded, plan.unrounded, plan.options, populations, origins=plan.origins)
    parts = []
    for samples in batches(plan, inputs):
        emulation = emulate(partial, inputs[:, samples], causes)
        parts.append(recording_of(partial, inputs[:, samples], emulation.spikes, emulation.crossings))
    return join(parts)


def _row(expected: Recording, found: Recording) -> dict[str, float]:
    from snn_tsa.analysis.compare import course_of  # It imports torch, which Lava's worker can do without.

    runs = _decided(expected), _decided(found)
    before, after = (run.objective.prediction(run.scores) for run in runs)
    row: dict[str, float] = {}
    if before is not None and after is not None:
        kept = alike(before, after)
        row = {"decisions_kept": int(kept.sum()), "decision_agreement": float(kept.mean())}
    row["spike_f1"] = spike_f1(expected, found, [(name, name) for name in found.spikes])
    return row | {"score_change": float(np.abs(course_of(runs[1]) - course_of(runs[0])).mean())}


def _decided(recording: Recording) -> "Run":
    """The decisions at the last step, read as the Network says."""
    from snn_tsa.runs.network_run import NetworkRun  # It imports torch, which Lava's worker can do without.

    network, (steps, batch) = recording.network, recording.inputs.shape[:2]
    at, readout = np.full(batch, steps - 1), readout_of(network)
    return NetworkRun(recorded=recording, at=at, readout=readout, task=network.task, scaling=network.scaling)
