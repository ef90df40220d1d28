"""The two ways to change a cell of the input: invert it, or set it to zero."""

import numpy as np

from snn_tsa.errors import InputError, check_choice


def perturbation(perturb: str | None, inputs: np.ndarray) -> str:
    """The user's `perturb`. By default "flip" for binary [time, batch, channels] input, and else "remove"."""
    check_choice(perturb, "perturb", (None, "flip", "remove"))
    may_flip = perturb == "flip" if perturb else inputs.ndim == 3
    if may_flip and (inputs == (inputs != 0)).all():
        return "flip"
    if perturb == "flip":
        raise InputError("perturb='flip' needs an input of zeros and ones. Use perturb='remove'.")
    return "remove"


def changed(inputs: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`inputs` with a spike added at each zero among `cells`, and every other value among them removed."""
    return np.where(cells, inputs == 0, inputs)


def effect(gradient: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """How much a quantity owes to each cell, to first order: what changing the cell would take from it."""
    return gradient * (inputs - (inputs == 0))


def by_sample(values: np.ndarray) -> np.ndarray:
    """[time, batch, ...] as [batch, cells]."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1)


def by_step(rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    """[batch, cells] as [time, batch, ...], with the steps and the cells of `like`."""
    return rows.reshape(len(rows), len(like), *like.shape[2:]).swapaxes(0, 1)
