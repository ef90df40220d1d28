"""Where the hooks keep what they see."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from snn_tsa.errors import check_cells

PIECE = 1 << 22
"""The bytes that are made ready at a time."""


class Rows:
    """A [time, ...] array that grows by a copy of one row at a time, safe from the model's later writes in place.

    The first write to fresh memory costs many times more than the copy, so a thread writes to it ahead of the model.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._count, self._rows = capacity, 0, np.empty(0)
        self._ahead: dict[int, Future[None]] = {}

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
            self._grow(row)
        if (piece := self._ahead.pop(self._count, None)) and not piece.cancel():
            piece.result()
        self._rows[self._count] = row
        self._count += 1

    def _grow(self, row: np.ndarray) -> None:
        check_cells(max(self._capacity, self._count) * row.size, "One layer's record", "Use smaller batches.")
        filled, steps = self.values, max(self._capacity, 2 * self._count)
        self._rows = np.empty((steps, *row.shape), np.result_type(row, np.float32))
        if self._count:
            self._rows[: self._count] = filled
        elif self._rows.nbytes > PIECE:
            pool, stride = ThreadPoolExecutor(1), -(-PIECE // self._rows[0].nbytes)
            self._ahead = {t: pool.submit(self._rows[t : t + stride].fill, 0) for t in range(stride, steps, stride)}
            pool.shutdown(wait=False)
