"""`compare`: does the network on Lava still decide as the model does, and for the same reasons?"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import snn_tsa
from snn_tsa.values.arguments import network_input
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network
from snn_tsa_lava import chip
from snn_tsa_lava.preparing import make_plan, plan_notes, warn_of
from snn_tsa_lava.running import TIMEOUT, run_plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What changed when a network moved to Lava.

    Attributes:
        precision: "float" or "fixed".
        decision_agreement: The share of samples whose predicted class stayed. It is None for a single output.
        spike_f1: For each layer, the F1 score of Lava's spikes against the model's, at exact times.
        zeroed_weights: For each layer, the share of its nonzero weights that were rounded to zero.
        explanation_similarity: The cosine between a sample's two maps, averaged over samples.
        approximations: Each departure from the model other than the ordinary rounding of parameters.
        cores: An estimate of the Loihi 2 cores needed.
        chip_obstacles: Each reason why the network would not run on one chip.
        explanations: The model's and Lava's, both for the class that the model predicts.
    """

    precision: str
    decision_agreement: float | None
    spike_f1: dict[str, float]
    zeroed_weights: dict[str, float]
    explanation_similarity: float
    approximations: list[str]
    cores: int
    chip_obstacles: list[str]
    explanations: tuple[Explanation, Explanation]

    @property
    def fits_chip(self) -> bool:
        """Whether the network should fit one Loihi 2 chip, by estimate."""
        return not self.chip_obstacles

    def plot(self, **options: Any) -> "Figure":
        """Draw the two explanations side by side. The options are those of `plots.plot_explanations`."""
        from snn_tsa.plots import plot_explanations

        titles = ["Model", f"Lava, {_words(self.precision)}"]
        return plot_explanations(self.explanations, titles, **options)

    def __repr__(self) -> str:
        model = self.explanations[0]
        fits = "yes" if self.fits_chip else f"no: {'; '.join(self.chip_obstacles)}"
        lines = [
            f"Lava in {_words(self.precision)} against the model",
            _outcome(*self.explanations),
            f"similarity of the {model.method} explanations: {self.explanation_similarity:.3f}",
            *(
                f"{name}: spike F1 {f1:.3f}, weights rounded to zero {self.zeroed_weights[name]:.1%}"
                for name, f1 in self.spike_f1.items()
            ),
            f"approximations:{'' if self.approximations else ' none'}",
            *(f"  {approximation}" for approximation in self.approximations),
            f"fits one Loihi 2 chip, at an estimated {self.cores} of {chip.CORES} cores: {fits}",
        ]
        return "\n  ".join(lines)


def compare(
    network: Network,
    x: Any,
    *,
    precision: Literal["float", "fixed"] = "fixed",
    method: str = "path-s",
    timeout: float = TIMEOUT,
    time_axis: int | None = 0,
    steps: int | None = None,
) -> Comparison:
    """Run `network` on `x` as the model does and on Lava, and explain both runs by `method`.

    The other arguments, and the errors, are those of `run`.
    """
    plan = make_plan(network, precision)
    inputs, time_axis = network_input(network, x, time_axis, steps)
    model = replace(snn_tsa.record(network, inputs), time_axis=time_axis)
    before = snn_tsa.explain(model, method=method)
    lava, notes = run_plan(plan, inputs, timeout)
    after = snn_tsa.explain(replace(lava, time_axis=time_axis), method=method, target=before.prediction)
    notes = plan_notes(plan) + notes
    warn_of(notes)
    classes = before.scores.shape[1]
    return Comparison(
        precision=precision,
        decision_agreement=float(np.mean(before.prediction == after.prediction)) if classes > 1 else None,
        spike_f1={name: _f1(model.spikes[name] != 0, lava.spikes[name] != 0) for name in lava.spikes},
        zeroed_weights={name: plan.zeroed.get(name, 0.0) for name in lava.spikes},
        explanation_similarity=float(np.mean([*map(_cosine, *(e.values.swapaxes(0, 1) for e in (before, after)))])),
        approximations=notes,
        cores=chip.cores(plan),
        chip_obstacles=chip.obstacles(plan, lava),
        explanations=(before, after),
    )


def _outcome(model: Explanation, lava: Explanation) -> str:
    if model.scores.shape[1] > 1:
        kept = model.prediction == lava.prediction
        return f"decisions kept: {kept.sum()} of {len(kept)} ({kept.mean():.1%})"
    moved, size = np.abs(lava.scores - model.scores), np.abs(model.scores).mean()
    return f"the output, of mean size {size:.3g}, moves by {moved.mean():.3g} on average and {moved.max():.3g} at most"


def _f1(expected: np.ndarray, found: np.ndarray) -> float:
    total = expected.sum() + found.sum()
    return float(2 * (expected & found).sum() / total) if total else 1.0


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Two empty maps are alike, and an empty map is like no other."""
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.clip(a @ b / size, -1, 1)) if size else float(not a.any() and not b.any())


def _words(precision: str) -> str:
    return "fixed point" if precision == "fixed" else "float"
