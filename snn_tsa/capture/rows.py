"""Where the hooks keep what they see."""

import numpy as np

from snn_tsa.errors import check_cells


class Rows:
    """A [time, ...] array that grows by a copy of one row at a time, safe from the model's later writes in place."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._count, self._rows = capacity, 0, np.empty(0)

    def __len__(self) -> int:
        return self._count

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return self._rows.shape[1:]

    @property
    def values(self) -> np.ndarray:
        return self._rows[: self._count]

    def append(self, row: np.ndarray) -> None:
        if self._count == len(self._rows):
            check_cells(max(self._capacity, self._count) * row.size, "One layer's record", "Use smaller batches.")
            filled, steps = self.values, max(self._capacity, 2 * self._count)
            self._rows = np.empty((steps, *row.shape), np.result_type(row, np.float32))
            self._rows[: self._count] = filled if self._count else 0
        self._rows[self._count] = row
        self._count += 1
