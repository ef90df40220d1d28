"""`compare`: does the network on Lava still decide as the model does, and if not, why?"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import snn_tsa
from snn_tsa.values import results
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import Network
from snn_tsa_lava import chip
from snn_tsa_lava.causes import causes_of
from snn_tsa_lava.matrices import flat
from snn_tsa_lava.notes import input_notes, plan_notes, warn_of
from snn_tsa_lava.plan import PROCESSES, Options, Plan
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.registers import LIMITS, Usage, usage_of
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
        return causes_of(self._plan, *self.recordings)

    @property
    def _names(self) -> tuple[str, str]:
        return "the model", "Lava"

    @property
    def _titles(self) -> tuple[str, str]:
        return "Model", f"Lava, {_words(self.precision)}"

    def __repr__(self) -> str:
        fixed = self.precision == "fixed"
        usual = "rounding to fixed point" if fixed else "none"
        lines = [
            f"Lava in {_words(self.precision)} against the model",
            *self._outcome(),
            f"similarity of the {self.explanations[0].method} explanations: {self.explanation_similarity:.3f}",
            *self._first_text(),
            f"approximations: {'; '.join([usual] * (fixed or not self.approximations) + self.approximations)}",
            *_table(self.layers.rename(columns=_HEADINGS)),
        ]
        if (fixed or self._plan.changes) and self.decision_agreement not in (1, None):
            kept = self.causes["decisions_kept"].drop("all")
            lines.append(f"kept with one source of error at a time: {', '.join(f'{k} {n}' for k, n in kept.items())}")
        lines.append(f"one Loihi 2 chip, at an estimated {self.cores} of {chip.CORES} cores: {self._chip_text()}")
        return "\n  ".join(lines)

    def _chip_text(self) -> str:
        if self.chip_obstacles:
            return "cannot run on one, because" + "".join(f"\n    {obstacle}" for obstacle in self.chip_obstacles)
        if self.precision == "fixed":
            return "no known obstacle, though nothing was run on one"
        return "the processes fit, but a chip needs precision='fixed'"


_HEADINGS = {
    "synaptic_operations": "operations",
    "spike_f1": "spike F1",
    **{register: f"{register} used" for register in LIMITS},
}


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
    plan = make_plan(network, Options(precision, compact, approximate, headroom))
    inputs, time_axis = network_input(network, x, time_axis, steps)
    check_run(plan, inputs, timeout)
    notes = plan_notes(plan) + input_notes(plan, inputs)
    model = replace(snn_tsa.record(network, inputs, time_axis=0), time_axis=time_axis)
    snn_tsa.explain(model, labels=labels, method=method)  # A mistake in these shows before Lava's long run.
    usage = usage_of(plan, inputs)
    lava = replace(run_plan(plan, inputs, timeout), time_axis=time_axis)
    general = snn_tsa.compare(model, lava, labels=labels, method=method)
    warn_of(notes + usage.notes)
    (before, after), layers = general.explanations, _layers(plan, usage)
    layers["spike_f1"] = general.spike_f1
    return Comparison(
        **vars(general) | {"layers": layers},
        precision=precision,
        zeroed_weights={name: plan.zeroed.get(name, 0.0) for name in plan.layers},
        explanation_similarity=float(np.mean([*map(_cosine, *(e.values.swapaxes(0, 1) for e in (before, after)))])),
        approximations=notes + usage.notes,
        cores=int(layers["cores"].sum()),
        chip_obstacles=chip.obstacles(plan, usage),
        _plan=plan,
    )


def _layers(plan: Plan, usage: Usage) -> "DataFrame":
    from snn_tsa.values.tables import Table

    rows = {}
    for layer, own in plan.layers.items():
        serving = {name: population for name, population in plan.populations.items() if population.layer == layer}
        rows[layer] = {
            "process": PROCESSES[own.mapping] + " and gate" * (own.mapping == "gated"),
            "neurons": sum(population.size for population in serving.values()),
            "cores": sum(map(chip.cores, serving.values())),
            "synapses": sum(s.weights.nnz for population in serving.values() for s in population.synapses),
            "synaptic_operations": sum(usage.operations[name] for name in serving),
        }
        if plan.fixed:
            rows[layer] |= {"threshold": _threshold_units(plan, layer), **usage.shares[layer]}
    return Table.from_dict(rows, orient="index").rename_axis("layer")


def _threshold_units(plan: Plan, name: str) -> float:
    """The fewest units that stand for a threshold of the layer."""
    layer, population = plan.network.layers[name], plan.populations[name]
    assert layer.neuron is not None
    units = population.vth if population.lowered else population.scale * flat(layer.neuron.threshold, layer.shape)
    return float(np.rint(units.min()))


def _table(frame: "DataFrame") -> list[str]:
    formats: dict[Any, Any] = {name: "{:,.0f}".format for name in frame.columns if name != "process"}
    formats |= {name: "{:.0%}".format for name in frame.columns if name.endswith("used")}
    formats["spike F1"] = "{:.3f}".format
    return frame.reset_index().to_string(formatters=formats, index=False).splitlines()


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Two empty maps are alike, and an empty map is like no other."""
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.clip(a @ b / size, -1, 1)) if size else float(not a.any() and not b.any())


def _words(precision: str) -> str:
    return "fixed point" if precision == "fixed" else "float"
