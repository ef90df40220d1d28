"""How each kind of model starts, what it sees in an epoch and which epoch is kept, with the file to resume from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import log, sqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.errors import InputError
from snn_tsa.evaluation.measures import balanced
from snn_tsa.files import output
from snn_tsa.training.models import PAPER_ARCHITECTURES, Layered, LeakyClassifier, PaperNetwork, Values, rest, run
from snn_tsa.training.series import Examples, Split, WindowSampler, in_lanes

TABLE_II = {("adl", 1): (0.01, 128), ("adl", 2): (0.001, 256), ("adl", 3): (0.001, 512)}
"""The paper's learning rate and batch size. On the synthetic task they are always 0.001 and 128."""
LONGEST_TAU = 500
LEAD, SCORED = 600, 200  # Steps of a window.
WINDOWS, BATCHES = 32, 100  # Of a batch, and of an epoch.
CELLS_PER_NEURON = 5 * (LEAD + SCORED) * WINDOWS  # Currents, spikes, membranes and two gradients.
STEPS_AT_ONCE = 8192


def losses(membranes: Tensor, labels: Tensor) -> Tensor:
    """The negative log-likelihood of each label, [time, batch]."""
    # With the classes in the middle, torch vectorizes across the batch, which is far longer than they are.
    by_class = membranes.flatten(0, 1).T[None]
    return F.cross_entropy(by_class, labels.view(1, -1), reduction="none").view_as(labels)


@torch.no_grad()
def score(model: Layered, values: Values, split: Split) -> tuple[float, float]:
    """The mean loss of a step and the balanced accuracy, with each series run whole from zero state."""
    loss = 0.0
    predicted = []
    for series in split:
        states = rest(model, 1)
        for x, labels in zip(*(torch.from_numpy(part[:, None]).split(STEPS_AT_ONCE) for part in series), strict=True):
            membranes = run(model, values, x.float(), states)
            loss += losses(membranes, labels).sum().item()
            predicted.append(membranes.numpy().argmax(2).ravel())
    truth = np.concatenate([labels for _, labels in split])
    return loss / len(truth), balanced(truth, np.concatenate(predicted) == truth)


class Trainer(ABC):
    """Moves `parameters`, from which `values` makes the model's weights and decays.

    What is validated and kept is a running mean of the parameters, with the decay `averaging` for each batch.

    Attributes:
        history: Each epoch's losses and accuracy.
        best: The model's values at the `best_epoch`, which has the highest `merit` and counts from 1.
    """

    optimizer: torch.optim.Optimizer
    carries_state = False
    averaging = 0.0
    largest_gradient = 0.0

    def __init__(self, model: Layered, first_values: dict[str, np.ndarray]) -> None:
        self.model = model.float()
        self.averaged = {name: torch.from_numpy(values).float() for name, values in first_values.items()}
        self.parameters = {name: values.clone().requires_grad_() for name, values in self.averaged.items()}
        self.history: list[dict[str, float]] = []
        self.best: Values = {}
        self.best_epoch = 0
        self.best_accuracy = 0.0

    @abstractmethod
    def batches(self, random: np.random.Generator) -> Iterable[Examples]:
        """What the model sees in one epoch."""

    @abstractmethod
    def merit(self, epoch: dict[str, float]) -> float:
        """How good an entry of the `history` is."""

    def values(self, parameters: Values) -> Values:
        """The model's weights and decays for these `parameters`."""
        return parameters

    @torch.enable_grad()
    def run_epoch(self, validation: Split, random: np.random.Generator) -> None:
        """Train for one epoch, add it to the `history`, and keep its values if it is the best so far."""
        states: list[Tensor] = []
        seen = []
        for x, labels, weights in self.batches(random):
            if not (states and self.carries_state):
                states = rest(self.model, x.shape[1])
            membranes = run(self.model, self.values(self.parameters), x, states)
            loss = (losses(membranes[-len(labels) :], labels) * weights).sum()
            self.optimizer.zero_grad()
            loss.backward()
            if self.largest_gradient:
                torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.largest_gradient)
            self.optimizer.step()
            self.averaged = {
                name: mean.lerp(self.parameters[name].detach(), 1 - self.averaging)
                for name, mean in self.averaged.items()
            }
            seen.append(loss.item())

        values = self.values(self.averaged)
        validation_loss, accuracy = score(self.model, values, validation)
        self.history.append(
            {
                "training_loss": float(np.mean(seen)),
                "validation_loss": validation_loss,
                "validation_balanced_accuracy": accuracy,
            }
        )
        if max(self.history, key=self.merit) is self.history[-1]:
            self.best, self.best_epoch, self.best_accuracy = values, len(self.history), accuracy

    def save(self, path: Path, settings: dict[str, Any]) -> None:
        """Write all that the next epoch depends on. It is tensors and plain values, and no code."""
        state = {name: getattr(self, name) for name in ("averaged", "history", "best", "best_epoch", "best_accuracy")}
        with output(path) as file:
            torch.save([settings, self.parameters, self.optimizer.state_dict(), state], file)

    def resume(self, path: Path, settings: dict[str, Any]) -> None:
        """Go on from the file at `path`, if a run with the same `settings` wrote it."""
        try:
            saved, parameters, optimizer, state = torch.load(path, weights_only=True)
        except Exception as error:
            raise InputError(f"{path} is damaged, or is no checkpoint of this snn_tsa. Delete it.") from error
        if saved != settings:
            raise InputError(f"{path} is from a run with {saved}, not {settings}. Resume with those, or delete it.")
        for name, parameter in self.parameters.items():
            parameter.data = parameters[name].data
        self.optimizer.load_state_dict(optimizer)
        vars(self).update(state)


class PaperTrainer(Trainer):
    """The procedure of Nguyen et al., section V-B and appendix B."""

    carries_state = True

    def __init__(self, task: str, layers: int, split: Split, random: np.random.Generator) -> None:
        model = PaperNetwork(*PAPER_ARCHITECTURES[task, layers])
        weights = {name: random.normal(0, 0.2 / sqrt(w.shape[1]), w.shape) for name, w in model.named_parameters()}
        super().__init__(model, weights)
        rate, self._size = TABLE_II.get((task, layers), (0.001, 128))
        self.optimizer = torch.optim.Adam(self.parameters.values(), rate)
        self._split = split

    def batches(self, random: np.random.Generator) -> Iterable[Examples]:
        return in_lanes(self._split, 900, self._size)

    def merit(self, epoch: dict[str, float]) -> float:
        return -epoch["validation_loss"]


class LeakyTrainer(Trainer):
    """Class-balanced windows, and time constants that start between 2 and 300 steps in each hidden layer."""

    averaging = 0.98
    largest_gradient = 1.0

    def __init__(self, sizes: list[int], split: Split, random: np.random.Generator) -> None:
        model = LeakyClassifier(sizes)
        first = {}
        for number, neurons in enumerate(sizes[1:], 1):
            first[f"weight{number}"] = random.normal(0, 0.5 if number == 1 else 0.1, (neurons, sizes[number - 1]))
            first[f"bias{number}"] = np.zeros(neurons)
            first[f"log_tau{number}"] = np.log(np.geomspace(2, 300, neurons) if number < model.depth else [5] * neurons)
        super().__init__(model, first)
        groups = [{"params": p, "weight_decay": 0.1 if "weight" in name else 0} for name, p in self.parameters.items()]
        self.optimizer = torch.optim.AdamW(groups, 0.02)
        self._windows = WindowSampler(split, LEAD, SCORED)

    def batches(self, random: np.random.Generator) -> Iterable[Examples]:
        return (self._windows.draw(WINDOWS, random) for _ in range(BATCHES))

    def merit(self, epoch: dict[str, float]) -> float:
        return epoch["validation_balanced_accuracy"]

    def values(self, parameters: Values) -> Values:
        """Weights and decays from parameters that one learning rate suits, however slow a neuron is.

        A hidden neuron without input settles at its threshold, and an output neuron averages its input.
        """
        values: dict[str, Tensor] = {}
        for number in range(1, self.model.depth + 1):
            weight, bias, log_tau = (parameters[f"{name}{number}"] for name in ("weight", "bias", "log_tau"))
            beta = torch.exp(-torch.exp(-log_tau.clamp(max=log(LONGEST_TAU))))
            leak = 1 - beta
            weight, bias = (weight, bias + leak) if number < self.model.depth else (weight * leak[:, None], bias * leak)
            values |= {f"fc{number}.weight": weight, f"fc{number}.bias": bias, f"lif{number}.beta": beta}
        return values
