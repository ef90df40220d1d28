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
