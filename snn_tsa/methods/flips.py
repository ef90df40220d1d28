"""The two ways to change a cell of the input: invert it, or set it to zero."""

import numpy as np

from snn_tsa.errors import InputError


def perturbation(perturb: str | None, inputs: np.ndarray) -> str:
    """The user's `perturb`. By default "flip" for binary [time, batch, channels] input, and else "remove"."""
    if perturb not in (None, "flip", "remove"):
        raise InputError(f"perturb must be 'flip' or 'remove', not {perturb!r}.")
    if perturb == "remove" or (perturb is None and inputs.ndim != 3):
        return "remove"
    binary = bool(((inputs == 0) | (inputs == 1)).all())
    if perturb == "flip" and not binary:
        raise InputError("perturb='flip' needs an input of zeros and ones. Use perturb='remove'.")
    return "flip" if binary else "remove"


def changed(inputs: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`inputs` with a spike added at each zero among `cells`, and every other value among them removed."""
    return np.where(cells, inputs == 0, inputs)


def changeable(perturb: str | None, inputs: np.ndarray) -> np.ndarray:
    """The cells of `inputs` that may be changed. The default is settled for each sample on its own."""
    flips = [perturbation(perturb, inputs[:, sample : sample + 1]) == "flip" for sample in range(inputs.shape[1])]
    return (inputs != 0) | per_sample(np.array(flips), inputs)


def effect(gradient: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """How much a quantity owes to each cell, to first order: what changing the cell would take from it."""
    return gradient * (inputs - (inputs == 0))


def per_sample(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`values` [batch], in a shape that broadcasts against `like` [time, batch, ...]."""
    return values.reshape(-1, *[1] * (like.ndim - 2))


def by_sample(values: np.ndarray) -> np.ndarray:
    """[time, batch, ...] as [batch, cells]."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1)


def by_step(rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    """[batch, cells] as [time, batch, ...], with the steps and the cells of `like`."""
    return rows.reshape(len(rows), len(like), *like.shape[2:]).swapaxes(0, 1)


def largest(rows: np.ndarray, count: int) -> np.ndarray:
    """The places [batch, count] of each row's largest values, the largest first."""
    count = min(count, rows.shape[1])
    places = np.sort(np.argpartition(-rows, count - 1, axis=1)[:, :count], axis=1)
    return np.take_along_axis(places, np.argsort(-np.take_along_axis(rows, places, 1), axis=1, kind="stable"), 1)
