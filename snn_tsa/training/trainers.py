"""How each kind of model starts, what it sees in an epoch and which epoch is kept, with the file to resume from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from math import log, sqrt
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from snn_tsa.errors import InputError
from snn_tsa.evaluation.measures import balanced
from snn_tsa.files import output
from snn_tsa.training.models import PAPER_ARCHITECTURES, Layered, LeakyClassifier, PaperNetwork, Values, rest, run
from snn_tsa.training.series import Examples, Split, in_lanes, in_windows
from snn_tsa.values.arguments import Keywords

TABLE_II = {("adl", 1): (0.01, 128), ("adl", 2): (0.001, 256), ("adl", 3): (0.001, 512)}
"""The paper's learning rate and batch size. On the synthetic task they are always 0.001 and 128."""
LONGEST_TAU = 500
LEAD = 600  # Steps of a window that let the neurons settle.
SCORED = 200  # Steps of a window that count.
WINDOWS = 32  # In a batch.
BATCHES = 100  # In an epoch.
CELLS_PER_NEURON = 5 * (LEAD + SCORED) * WINDOWS  # Currents, spikes, membranes and two gradients.
STEPS_AT_ONCE = 8192


def losses(membranes: Tensor, labels: Tensor) -> Tensor:
    """The negative log-likelihood of each label, [time, batch]."""
    # With the classes in the middle, torch vectorizes across the batch, which is far longer than they are.
    return F.cross_entropy(membranes.movedim(2, 0)[None], labels[None], reduction="none")[0]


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


class Trainer(nn.Module, ABC):
    """Moves some parameters, from which `values` makes the model's weights and decays.

    What is validated and kept is a running mean of the parameters, with the decay `averaging` for each batch.

    Attributes:
        model: It holds the values of the `best_epoch`, which has the highest `merit` and counts from 1.
        history: Each epoch's losses and accuracy.
    """

    optimizer: torch.optim.Optimizer
    carries_state = False
    averaging = 0.0
    largest_gradient = 0.0
    best_epoch = 0
    best_accuracy = 0.0

    def __init__(self, model: Layered, first_values: Iterable[np.ndarray]) -> None:
        super().__init__()
        self.model = model
        self.moved = nn.ParameterList(map(torch.from_numpy, first_values))
        self.averaged = deepcopy(self.moved)
        self.history: list[dict[str, float]] = []
        self.float()

    @abstractmethod
    def batches(self, split: Split, random: np.random.Generator) -> Iterable[Examples]:
        """What the model sees of the training `split` in one epoch."""

    @abstractmethod
    def merit(self, epoch: dict[str, float]) -> float:
        """How good an entry of the `history` is."""

    @abstractmethod
    def values(self, parameters: list[Tensor]) -> Values:
        """The model's weights and decays for these `parameters`."""

    @torch.enable_grad()
    def run_epoch(self, training: Split, validation: Split, random: np.random.Generator) -> None:
        """Train for one epoch, add it to the `history`, and keep its values if it is the best so far."""
        moved = list(self.moved)
        averaged = list(self.averaged)
        states: list[Tensor] = []
        seen = []
        for x, labels, weights in self.batches(training, random):
            if not (states and self.carries_state):
                states = rest(self.model, x.shape[1])
            membranes = run(self.model, self.values(moved), x, states)
            loss = (losses(membranes[-len(labels) :], labels) * weights).sum()
            self.optimizer.zero_grad()
            loss.backward()
            if self.largest_gradient:
                nn.utils.clip_grad_norm_(moved, self.largest_gradient)
            self.optimizer.step()
            get_ema_multi_avg_fn(self.averaging)(averaged, moved, None)
            seen.append(loss.item())

        values = self.values(averaged)
        validation_loss, accuracy = score(self.model, values, validation)
        self.history.append(
            {
                "training_loss": float(np.mean(seen)),
                "validation_loss": validation_loss,
                "validation_balanced_accuracy": accuracy,
            }
        )
        if max(self.history, key=self.merit) is self.history[-1]:
            self.model.load_state_dict(values, strict=False)
            self.best_epoch = len(self.history)
            self.best_accuracy = accuracy

    def save(self, path: Path, settings: Keywords) -> None:
        """Write all that the next epoch depends on. It is tensors and plain values, and no code."""
        results = self.history, self.best_epoch, self.best_accuracy
        with output(path) as file:
            torch.save([settings, self.state_dict(), self.optimizer.state_dict(), results], file)

    def resume(self, path: Path, settings: Keywords) -> None:
        """Go on from the file at `path`, if a run with the same `settings` wrote it."""
        try:
            saved, tensors, optimizer, results = torch.load(path, weights_only=True)
        except Exception as error:
            raise InputError(f"{path} is damaged, or is no checkpoint of this snn_tsa. Delete it.") from error
        if saved != settings:
            raise InputError(f"{path} is from a run with {saved}, not {settings}. Resume with those, or delete it.")
        self.load_state_dict(tensors)
        self.optimizer.load_state_dict(optimizer)
        self.history, self.best_epoch, self.best_accuracy = results


class PaperTrainer(Trainer):
    """The procedure of Nguyen et al., section V-B and appendix B."""

    carries_state = True

    def __init__(self, task: str, layers: int, random: np.random.Generator) -> None:
        model = PaperNetwork(*PAPER_ARCHITECTURES[task, layers])
        super().__init__(model, [random.normal(0, 0.2 / sqrt(w.shape[1]), w.shape) for w in model.parameters()])
        rate, self._size = TABLE_II.get((task, layers), (0.001, 128))
        self.optimizer = torch.optim.Adam(self.moved, rate)

    def batches(self, split: Split, random: np.random.Generator) -> Iterable[Examples]:
        return in_lanes(split, 900, self._size)

    def merit(self, epoch: dict[str, float]) -> float:
        return -epoch["validation_loss"]

    def values(self, parameters: list[Tensor]) -> Values:
        return {f"fc{number}.weight": weight for number, weight in enumerate(parameters, 1)}


class LeakyTrainer(Trainer):
    """Class-balanced windows, and time constants that start between 2 and 300 steps in each hidden layer."""

    averaging = 0.98
    largest_gradient = 1.0

    def __init__(self, sizes: list[int], random: np.random.Generator) -> None:
        model = LeakyClassifier(sizes)
        first = []
        for number, neurons in enumerate(sizes[1:], 1):
            weight = random.normal(0, 0.5 if number == 1 else 0.1, (neurons, sizes[number - 1]))
            taus = np.geomspace(2, 300, neurons) if number < model.depth else [5] * neurons
            first += [weight, np.zeros(neurons), np.log(taus)]
        super().__init__(model, first)
        groups = [{"params": self.moved[kind::3], "weight_decay": decay} for kind, decay in enumerate((0.1, 0, 0))]
        self.optimizer = torch.optim.AdamW(groups, 0.02)

    def batches(self, split: Split, random: np.random.Generator) -> Iterable[Examples]:
        return in_windows(split, LEAD, SCORED, BATCHES, WINDOWS, random)

    def merit(self, epoch: dict[str, float]) -> float:
        return epoch["validation_balanced_accuracy"]

    def values(self, parameters: list[Tensor]) -> Values:
        """Weights and decays from parameters that one learning rate suits, however slow a neuron is.

        A hidden neuron without input settles at its threshold, and an output neuron averages its input.
        """
        values: dict[str, Tensor] = {}
        for number in range(1, self.model.depth + 1):
            weight, bias, log_tau = parameters[3 * number - 3 : 3 * number]
            beta = torch.exp(-torch.exp(-log_tau.clamp(max=log(LONGEST_TAU))))
            leak = 1 - beta
            if number < self.model.depth:
                bias = bias + leak
            else:
                weight = weight * leak[:, None]
                bias = bias * leak
            values |= {f"fc{number}.weight": weight, f"fc{number}.bias": bias, f"lif{number}.beta": beta}
        return values
