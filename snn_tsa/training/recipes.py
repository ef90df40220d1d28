"""How each kind of model starts, what it sees in an epoch, and by what its epochs are compared."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import log, sqrt

import numpy as np
import torch
from torch import Tensor

from snn_tsa.training.batches import Batch, Series, WindowSampler, in_lanes
from snn_tsa.training.compiled import Values
from snn_tsa.training.models import PAPER_ARCHITECTURES, Layered, LeakyClassifier, PaperNetwork
from snn_tsa.training.scoring import Performance

TABLE_II = {  # Learning rate and batch size.
    ("adl", 1): (0.01, 128),
    ("adl", 2): (0.001, 256),
    ("adl", 3): (0.001, 512),
    **{("synthetic", layers): (0.001, 128) for layers in (1, 2, 3)},
}
LONGEST_TAU = 500
LEAD, SCORED = 600, 200  # Steps of a window.
WINDOWS, BATCHES = 32, 100  # Of a batch, and of an epoch.
CELLS_PER_NEURON = 5 * (LEAD + SCORED) * WINDOWS  # Currents, spikes, membranes and two gradients.


@dataclass(frozen=True)
class Recipe:
    """`optimizer` moves `parameters`, and `values` makes the model's weights and decays of them.

    What is validated and kept is a running mean of the parameters, with the decay `averaging` for each batch.
    The epoch with the largest `merit` on the validation split wins.
    """

    model: Layered
    parameters: dict[str, Tensor]
    optimizer: torch.optim.Optimizer
    values: Callable[[Values], Values]
    epoch: Callable[[np.random.Generator], Iterable[Batch]]
    merit: Callable[[Performance], float]
    carries_state: bool
    averaging: float = 0.0
    largest_gradient: float | None = None


def paper(task: str, layers: int, series: Sequence[Series], random: np.random.Generator) -> Recipe:
    """The procedure of Nguyen et al., section V-B and appendix B."""
    model = PaperNetwork(*PAPER_ARCHITECTURES[task, layers]).float()
    rate, size = TABLE_II[task, layers]
    parameters = {
        name: _parameter(random.normal(0, 0.2 / sqrt(weight.shape[1]), weight.shape))
        for name, weight in model.named_parameters()
    }
    return Recipe(
        model,
        parameters,
        torch.optim.Adam(parameters.values(), rate),
        values=dict,
        epoch=lambda _: in_lanes(series, 900, size),
        merit=lambda score: -score.loss,
        carries_state=True,
    )


def leaky(sizes: Sequence[int], series: Sequence[Series], random: np.random.Generator) -> Recipe:
    """Class-balanced windows, and time constants that start between 2 and 300 steps in each hidden layer."""
    model, parameters = LeakyClassifier(sizes).float(), {}
    for number, (fc, _) in enumerate(model.layers(), 1):
        neurons, deviation = fc.out_features, 0.5 if number == 1 else 0.1
        taus = np.geomspace(2, 300, neurons) if number < model.depth else np.full(neurons, 5.0)
        parameters[f"weight{number}"] = _parameter(random.normal(0, deviation, fc.weight.shape))
        parameters[f"bias{number}"] = _parameter(np.zeros(neurons))
        parameters[f"log_tau{number}"] = _parameter(np.log(taus))
    groups = [
        {"params": [parameter], "weight_decay": 0.1 if name.startswith("weight") else 0.0}
        for name, parameter in parameters.items()
    ]
    windows = WindowSampler(series, LEAD, SCORED)
    return Recipe(
        model,
        parameters,
        torch.optim.AdamW(groups, 0.02),
        values=lambda parameters: _leaky_values(parameters, model.depth),
        epoch=lambda random: (windows.draw(WINDOWS, random) for _ in range(BATCHES)),
        merit=lambda score: score.balanced_accuracy,
        carries_state=False,
        averaging=0.98,
        largest_gradient=1.0,
    )


def _leaky_values(parameters: Values, depth: int) -> Values:
    """Weights and decays from parameters that one learning rate suits, however slow a neuron is.

    A hidden neuron without input settles at its threshold, and an output neuron averages its input.
    """
    values: dict[str, Tensor] = {}
    for number in range(1, depth + 1):
        weight, bias, log_tau = (parameters[f"{name}{number}"] for name in ("weight", "bias", "log_tau"))
        beta = torch.exp(-torch.exp(-log_tau.clamp(max=log(LONGEST_TAU))))
        leak = 1 - beta
        weight, bias = (weight, bias + leak) if number < depth else (weight * leak[:, None], bias * leak)
        values |= {f"fc{number}.weight": weight, f"fc{number}.bias": bias, f"lif{number}.beta": beta}
    return values


def _parameter(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float().requires_grad_()
