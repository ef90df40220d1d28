"""The loop over epochs, with early stopping."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.training.batches import Series
from snn_tsa.training.compiled import rest, run
from snn_tsa.training.recipes import Recipe
from snn_tsa.training.scoring import Performance, losses, score


@dataclass(frozen=True)
class Checkpoint:
    """All that the next epoch depends on. `history` has each epoch's training loss and validation Performance."""

    parameters: dict[str, Tensor]
    averaged: dict[str, Tensor]
    best: dict[str, Tensor]
    optimizer: dict[str, Any]
    history: tuple[tuple[float, float, float], ...] = ()
    best_epoch: int = 0

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best_score(self) -> Performance:
        return Performance(*self.history[self.best_epoch - 1][1:])

    def last_epoch(self, epochs: int, patience: int) -> int:
        """The epoch that training ends with, unless a better one comes first."""
        return min(epochs, self.best_epoch + patience)


def beginning(recipe: Recipe) -> Checkpoint:
    start = _copy(recipe.parameters)
    return Checkpoint(start, start, start, recipe.optimizer.state_dict())


def fit(
    recipe: Recipe, validation: Sequence[Series], now: Checkpoint, seed: int, epochs: int, patience: int
) -> Iterator[Checkpoint]:
    """Train on from `now`, and yield after every epoch. An epoch's draws depend on its number and the seed alone."""
    recipe.optimizer.load_state_dict(deepcopy(now.optimizer))
    for name, parameter in recipe.parameters.items():
        parameter.detach().copy_(now.parameters[name])
    while now.epoch < now.last_epoch(epochs, patience):
        averaged = _copy(now.averaged)
        loss = _epoch(recipe, averaged, np.random.default_rng([seed, now.epoch + 1]))
        reached = score(recipe.model, recipe.values(averaged), validation)
        if not now.history or recipe.merit(reached) > recipe.merit(now.best_score):
            now = replace(now, best=averaged, best_epoch=now.epoch + 1)
        now = replace(
            now,
            parameters=_copy(recipe.parameters),
            averaged=averaged,
            optimizer=deepcopy(recipe.optimizer.state_dict()),
            history=(*now.history, (loss, *reached)),
        )
        yield now


@torch.enable_grad()
def _epoch(recipe: Recipe, averaged: dict[str, Tensor], random: np.random.Generator) -> float:
    """Move the recipe's parameters and their running mean, and return the mean loss of a batch."""
    states: list[Tensor] = []
    seen = []
    for x, labels, weights in recipe.epoch(random):
        if not (states and recipe.carries_state):
            states = rest(recipe.model, x.shape[1])
        membranes = run(recipe.model, recipe.values(recipe.parameters), x, states)
        loss = (losses(membranes[-len(labels) :], labels) * weights).sum()
        recipe.optimizer.zero_grad()
        loss.backward()
        if recipe.largest_gradient:
            torch.nn.utils.clip_grad_norm_(recipe.parameters.values(), recipe.largest_gradient)
        recipe.optimizer.step()
        for name, parameter in recipe.parameters.items():
            averaged[name].lerp_(parameter.detach(), 1 - recipe.averaging)
        seen.append(loss.item())
    return float(np.mean(seen))


def _copy(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: values.detach().clone() for name, values in tensors.items()}
