"""Between the user's layout of `x` and the [time, batch, ...] cells that the measures work on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import as_array, time_first
from snn_tsa.values.recording import Recording


@dataclass(frozen=True, eq=False)
class InputFormat:
    """`original` is `x` as the user gave it, and `cells` the same as [time, batch, ...], with one step if static."""

    original: Any
    cells: np.ndarray
    time_axis: int | None

    def like_x(self, cells: np.ndarray) -> Any:
        """A copy of `cells` in the layout and the type of `x`."""
        values = np.array(self._arranged(cells), self.cells.dtype, order="C")
        return torch.from_numpy(values).to(self.original) if torch.is_tensor(self.original) else values

    def like_labels(self, classes: np.ndarray) -> Any:
        return torch.tensor(classes, device=self.original.device) if torch.is_tensor(self.original) else classes.copy()

    def as_cells(self, values: Any, name: str, samples: slice = slice(None), *, broadcast: bool = False) -> np.ndarray:
        """`values`, which have the layout of those `samples` of `x`, as [time, batch, ...]."""
        array, shape = as_array(values, name), self._arranged(self.cells[:, samples]).shape
        if broadcast and array.ndim == len(shape) and all(a in (1, b) for a, b in zip(array.shape, shape, strict=True)):
            array = np.broadcast_to(array, shape)
        if array.shape != shape:
            advice = " An axis may also have length 1." * broadcast
            if shape != self._arranged(self.cells).shape:
                advice = " A function gets the samples in batches, whose size batch_size= sets."
            raise InputError(f"{name} must have the shape of x, {shape}, not {array.shape}.{advice}")
        return time_first(array, self.time_axis, 1)

    def _arranged(self, cells: np.ndarray) -> np.ndarray:
        return cells[0] if self.time_axis is None else np.moveaxis(cells, 0, self.time_axis)


def format_of(model: Any, x: Any, time_axis: int | None) -> InputFormat:
    """The layout of `x`, which has been checked, or of the input that a Recording holds."""
    if not isinstance(model, Recording):
        return InputFormat(x, time_first(as_array(x), time_axis, 1), time_axis)
    inputs = model.inputs
    if time_axis is None and (inputs == inputs[0]).all():
        return InputFormat(inputs, inputs[:1], None)
    return InputFormat(inputs, inputs, time_axis or 0)
