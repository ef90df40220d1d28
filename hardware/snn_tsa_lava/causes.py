"""Which source of error changes the decisions: the emulator runs the network with one of them at a time."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from snn_tsa.values.objectives import objective_for
from snn_tsa.values.readouts import Activity, readout_of
from snn_tsa.values.recording import Recording, join
from snn_tsa_lava.emulator import EFFECTS, emulate
from snn_tsa_lava.plan import Plan
from snn_tsa_lava.planning import PARAMETERS, Planner
from snn_tsa_lava.recordings import recording_of
from snn_tsa_lava.registers import batches

if TYPE_CHECKING:
    from pandas import DataFrame


def causes_of(plan: Plan, model: Recording, lava: Recording) -> "DataFrame":
    """A row for each source of error alone, and the row "all" for Lava's own run. See `Comparison.causes`."""
    import pandas as pd

    rows, reference = {}, model
    if plan.changes:
        reference = _emulated(plan, model.inputs, ())
        rows["rule"] = _row(model, reference)
    for cause in (*PARAMETERS, *EFFECTS) if plan.fixed else ():
        rows[cause] = _row(reference, _emulated(plan, model.inputs, {cause}))
    rows["all"] = _row(model, lava)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("cause")


def _emulated(plan: Plan, inputs: np.ndarray, causes: Collection[str]) -> Recording:
    populations = Planner(plan.unrounded, plan.options, causes).populations()
    partial = Plan(plan.unrounded, plan.unrounded, plan.options, populations)
    parts = []
    for samples in batches(plan, inputs):
        emulation = emulate(partial, inputs[:, samples], causes)
        parts.append(recording_of(partial, inputs[:, samples], emulation.spikes, emulation.crossings))
    return join(parts)


def _row(expected: Recording, found: Recording) -> dict[str, float]:
    before, after = scores_of(expected), scores_of(found)
    row: dict[str, float] = {}
    if (kept := decisions_kept(before, after)) is not None:
        row = {"decisions_kept": int(kept.sum()), "decision_agreement": float(kept.mean())}
    return row | {
        "spike_f1": spike_f1(expected, found, found.spikes),
        "score_change": float(abs(after - before).mean()),
    }


def scores_of(recording: Recording) -> np.ndarray:
    """The scores [batch, outputs] by the Network's own readout, at the last step."""
    network, (steps, batch) = recording.network, recording.inputs.shape[:2]
    spikes, membranes = recording.spikes.get(network.output), recording.membranes[network.output]
    activity = Activity(
        None if spikes is None else spikes.reshape(steps, batch, -1),
        membranes.reshape(steps, batch, -1),
        np.full(batch, steps - 1),
        network.score_offset,
    )
    return readout_of(network).scores(activity)


def decisions_kept(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """For each sample, whether both scores give the same decision. It is None where they give none."""
    objective = objective_for(before.shape[1])
    return objective.prediction(before) == objective.prediction(after) if objective.decides else None


def spike_f1(expected: Recording, found: Recording, layers: Iterable[str]) -> float:
    """The F1 score of the spikes `found` in these layers, at exact times."""
    pairs = [(expected.spikes[name] != 0, found.spikes[name] != 0) for name in layers]
    total = sum(np.count_nonzero(spikes) for pair in pairs for spikes in pair)
    return 2 * sum(np.count_nonzero(a & b) for a, b in pairs) / total if total else 1.0
