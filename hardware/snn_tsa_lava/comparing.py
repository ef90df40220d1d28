"""`compare`: does the network on Lava still decide as the model does, and if not, why?"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import snn_tsa
from snn_tsa.values import results
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import Network
from snn_tsa.values.objectives import alike
from snn_tsa.values.recording import Recording
from snn_tsa_lava.emulator import EFFECTS, Emulation, checked_emulation
from snn_tsa_lava.loihi import CORES, cores, obstacles
from snn_tsa_lava.planning import PARAMETERS, Plan, make_plan, warn_of
from snn_tsa_lava.processes import PROCESSES, recording_of
from snn_tsa_lava.running import TIMEOUT, check_run, run_plan

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(results.Comparison):
    """What changed when a network moved to Lava, and why.

    It has all members of what `snn_tsa.compare` gives, with the model as `a` and Lava as `b`. Its `culprit` is None in
    fixed point, where `causes` tells more.

    Attributes:
        precision: "float" or "fixed".
        zeroed_weights: For each layer, the share of its nonzero weights that were rounded to zero.
        explanation_similarity: The cosine between a sample's two maps, averaged over samples.
        approximations: Each departure from the model other than the ordinary rounding of fixed point.
        layers: A DataFrame with a row for each layer, its gate and pooling included. It gives the `process`, and the
            `neurons`, `cores`, `synapses` and mean `synaptic_operations` for one sample. In fixed point it also gives
            the fewest units that a `threshold` has, and the largest share of its range that the `current`, `u` and
            `v` called for. The last column is the `spike_f1`.
        cores: An estimate of the Loihi 2 cores needed.
        chip_obstacles: Each known reason why the network would not run on one chip.
    """

    precision: str
    zeroed_weights: dict[str, float]
    explanation_similarity: float
    approximations: list[str]
    cores: int
    chip_obstacles: list[str]
    _plan: Plan
    _names = "the model", "Lava"

    @property
    def fits_chip(self) -> bool:
        """Whether nothing is known that would keep the network off one Loihi 2 chip."""
        return not self.chip_obstacles

    @cached_property
    def causes(self) -> "DataFrame":
        """The decisions kept with one source of error at a time. It is computed when it is first read.

        The rows are the rounding of the `weights`, `biases`, `decays`, `input` and `state`, and the state's limited
        `range`. The last row, `all`, is Lava's own run, and in float it is the only one. If a rule was changed, the row
        `rule` gives the cost of that, and the rows for rounding are measured against the changed network.

        The columns are `decisions_kept`, their share as `decision_agreement`, the `spike_f1` of all layers, and the
        mean size of the `score_change`. A regression has only the last two, and its change is that of all steps.
        """
        plan = self._plan
        model, lava = self.recordings

        def emulated(causes: Collection[str]) -> Recording:
            partly = replace(plan, rounded=causes)
            emulation = Emulation(partly, model.inputs, causes)
            return recording_of(partly, model.inputs, emulation.spikes, emulation.crossings)

        rows = {}
        reference = model
        if plan.changes:
            reference = emulated(())
            rows["rule"] = _difference(model, reference)
        if plan.fixed:
            rows |= {cause: _difference(reference, emulated({cause})) for cause in PARAMETERS + EFFECTS}
        rows["all"] = _difference(model, lava)
        return _table(rows, "cause")

    @property
    def _titles(self) -> tuple[str, str]:
        return "Model", f"Lava, {self.precision}"

    def __repr__(self) -> str:
        lines = [
            super().__repr__(),
            f"similarity of the explanations: {self.explanation_similarity:.3f}",
            f"precision: {self.precision}; other approximations: {'; '.join(self.approximations) or 'none'}",
            f"obstacles to one Loihi 2 chip, at an estimated {self.cores} of {CORES} cores: "
            + ("; ".join(self.chip_obstacles) or "none known, though nothing was run on one"),
        ]
        if self.decision_agreement not in (1, None):
            lines.append(f"kept with one source of error at a time: {self.causes.decisions_kept.to_dict()}")
        return "\n  ".join(lines)


def compare(
    network: Network,
    x: Any,
    labels: Any = None,
    *,
    precision: Literal["float", "fixed"] = "fixed",
    method: str = "path-s",
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
    timeout: float = TIMEOUT,
    time_axis: TimeAxis = "auto",
    steps: int | None = None,
) -> Comparison:
    """Run `network` on `x` as the model does and on Lava, and explain both runs by `method`.

    With `labels`, the true class or value of each sample, the result tells how right each run is.
    The other arguments, and the errors, are those of `run`.
    """
    plan = make_plan(network, precision, compact, approximate, headroom)
    inputs, time_axis = network_input(network, x, time_axis, steps)
    check_run(plan, inputs, timeout)
    model = replace(snn_tsa.record(network, inputs, time_axis=0), time_axis=time_axis)
    snn_tsa.explain(model, labels=labels, method=method)  # A mistake in these shows before Lava's long run.
    emulation = checked_emulation(plan, inputs)
    notes = plan.notes + emulation.notes
    layers = _table({name: _needs(plan, name, emulation) for name in plan.layers}, "layer")
    lava = replace(run_plan(plan, inputs, timeout), time_axis=time_axis)
    general = snn_tsa.compare(model, lava, labels=labels, method=method)
    warn_of(notes)
    maps = (explanation.values.astype(float).swapaxes(0, 1) for explanation in general.explanations)
    return Comparison(
        **vars(general) | {"layers": layers.assign(spike_f1=general.spike_f1)},
        precision=precision,
        zeroed_weights=plan.zeroed,
        explanation_similarity=float(np.mean(list(map(_cosine, *maps)))),
        approximations=notes,
        cores=sum(map(cores, plan.populations)),
        chip_obstacles=obstacles(plan, emulation),
        _plan=plan,
    )


def _needs(plan: Plan, layer: str, emulation: Emulation) -> dict[str, Any]:
    """A layer's row of `Comparison.layers`."""
    own = plan.layers[layer]
    serving = [p for p in plan.populations if p.layer == layer]
    row = {
        "process": "LIF and gate" if own.gate else PROCESSES.get(own.mapping, "LIF"),
        "neurons": sum(p.size for p in serving),
        "cores": sum(map(cores, serving)),
        "synapses": sum(synapses.weights.nnz for p in serving for synapses in p.synapses),
        "synaptic_operations": sum(emulation.operations[p] for p in serving) / emulation.inputs.shape[1],
    }
    return dict(row, threshold=int(own.threshold.min()), **emulation.shares[own]) if plan.fixed else row


def _difference(expected: Recording, found: Recording) -> dict[str, float]:
    """A row of `Comparison.causes`."""
    before = snn_tsa.timeline(expected)
    after = snn_tsa.timeline(found)
    change = abs(after.scores - before.scores)
    row = {}
    if before.prediction is not None and after.prediction is not None:
        change = change[-1]
        kept = alike(before.prediction[-1], after.prediction[-1])
        row = {"decisions_kept": kept.sum(), "decision_agreement": kept.mean()}
    f1 = results.spike_f1(expected, found, zip(found.spikes, found.spikes, strict=True))
    return dict(row, spike_f1=f1, score_change=float(change.mean()))


def _table(rows: dict[str, dict[str, Any]], index: str) -> "DataFrame":
    from snn_tsa.values.tables import Table  # It imports pandas, which Lava's worker can do without.

    return Table.from_dict(rows, orient="index").rename_axis(index)


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    """The cosine between two maps. Two empty maps are alike, and an empty map is like no other."""
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return np.clip(np.vdot(a, b) / size, -1, 1) if size else a.any() == b.any()
