"""Where the hooks keep what they see."""

from concurrent.futures import Executor, Future

import numpy as np

from snn_tsa.errors import check_cells

PIECE = 1 << 21
"""The bytes that are made ready at a time."""


class Rows:
    """A [time, ...] array that grows by a copy of one row at a time, safe from the model's later writes in place.

    The first write to fresh memory costs many times more than the copy, so `helper` writes to it a piece ahead.
    """

    def __init__(self, capacity: int, helper: Executor) -> None:
        self._capacity, self._count, self._rows = capacity, 0, np.empty(0)
        self._helper, self._next_piece = helper, 0
        self._readying: Future[None] | None = None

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
        if self._count == self._next_piece:
            self._begin_piece(row)
        self._rows[self._count] = row
        self._count += 1

    def _begin_piece(self, row: np.ndarray) -> None:
        if self._readying and not self._readying.cancel():
            self._readying.result()
        if self._count == len(self._rows):
            check_cells(max(self._capacity, self._count) * row.size, "One layer's record", "Use smaller batches.")
            filled, steps = self.values, max(self._capacity, 2 * self._count)
            self._rows = np.empty((steps, *row.shape), np.result_type(row, np.float32))
            self._rows[: self._count] = filled if self._count else 0
        length = PIECE // max(1, self._rows[0].nbytes) + 1
        self._next_piece = min(self._count + length, len(self._rows))
        ahead = self._rows[self._next_piece : self._next_piece + length]
        self._readying = self._helper.submit(ahead.fill, 0) if ahead.size else None
