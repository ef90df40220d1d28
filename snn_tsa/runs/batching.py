"""How large a batch is. Sizes are counted in cells: one value of one sample at one step."""

from math import ceil

import torch

from snn_tsa.engine.forward import is_compiled_stage
from snn_tsa.errors import check_cells
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step, stages

LARGE_BATCH = 1 << 26
"""Cells in a batch where Python takes a turn at every step, so that fewer batches are faster."""
SMALL_BATCH = 1 << 23
"""Cells in a batch where compiled code does all steps, so that staying in the cache is faster."""
TAPE_CELLS = 1 << 27
"""The values that one tape may hold, unless it is that of a single sample."""
INPUT_BATCH = 1 << 22
"""Cells of input in a batch of a module, as long as it is not known how many more its run holds."""
WORTH_THREADS = 3 << 20
"""Cells of work below which a second thread costs more than it saves."""
MOST_THREADS = 8


def is_compiled(network: Network) -> bool:
    """Whether compiled code takes all of the engine's steps."""
    return all(is_compiled_stage(network, stage) for stage in stages(network.layers, network.connections))


def batch_cells(network: Network) -> int:
    """The cells in a batch that the engine runs."""
    return SMALL_BATCH if is_compiled(network) else LARGE_BATCH // 4


def threads_for(network: Network) -> int:
    """How many batches the engine best works on at once."""
    return min(torch.get_num_threads(), MOST_THREADS) if is_compiled(network) else 1


def batch_steps(network: Network) -> int:
    """The steps, of all samples together, in a batch that the engine runs."""
    return max(1, batch_cells(network) // cells_per_step(network))


def slices(count: int, cells: int, limit: int, batch_size: int | None, threads: int = 1, start: int = 0) -> list[slice]:
    """Even batches of the samples from `start` up to `count`, of `cells` each.

    A batch has at most `limit` cells, unless the user gives a size.
    """
    left = count - start
    if batch_size is None:
        work = left * cells
        batches = ceil(work / (limit * threads)) * threads if work > min(limit, WORTH_THREADS) else 1
        batch_size = ceil(left / batches) or 1
    check_cells(min(batch_size, left) * cells, "One batch", "Use a smaller batch_size or fewer steps.")
    return [slice(first, min(first + batch_size, count)) for first in range(start, count, batch_size)]
