"""The memory that a tape may take. A run that cannot fit is refused before the allocator fails."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from snn_tsa.errors import InputError

NO_ROOM = (
    "The run of the model does not fit in the memory of its device. Explain fewer steps or a smaller input, pass a "
    "smaller batch_size, or free some memory."
)
LOOK_EVERY = 1 << 26
"""The cells that are logged between two looks at the memory."""
ROOM_FOR_SLOPES = 16
"""The bytes that the pass back needs for each cell of the largest tensor."""


def require_room(device: torch.device, largest: int) -> None:
    """Refuse a run that could not go on and then be followed back. Its `largest` tensor has so many cells."""
    if free_bytes(device) < ROOM_FOR_SLOPES * largest + 4 * LOOK_EVERY:
        raise InputError(NO_ROOM)


@contextmanager
def refusing_what_cannot_fit() -> Iterator[None]:
    """Give the same advice where one tensor is too large, which no look at the memory can foresee."""
    try:
        yield
    except RuntimeError as error:
        if "can't allocate memory" in str(error) or "out of memory" in str(error):
            raise InputError(NO_ROOM) from None
        raise


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    if sys.platform != "linux":
        return free
    # glibc cannot use the gap that a tensor leaves for another of its size, and returns it only when asked.
    getattr(ctypes.CDLL(None), "malloc_trim", id)(0)
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0]
    return free if limit == psutil.RLIM_INFINITY else min(free, limit - process.memory_info().vms)
