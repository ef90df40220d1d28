"""Functions of one cell of the input, or of one spike, such as `x > 0`, a clamp or `relu(sign(u - 1))`.

They keep no state, so a threshold among them is no layer of neurons. They pass credit on by their chord: the slope
from silence to the cell's value, and for a silent cell the slope from silence to one spike.
"""

from typing import Any

import torch

from snn_tsa.tape.entries import Call, Operand, operands_in
from snn_tsa.tape.log import COMPARISONS

MOVES = set(
    "cat stack repeat flip roll index index_select gather take index_put _index_put_impl index_copy index_fill "
    "masked_fill where tril triu constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
    "replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle channel_shuffle im2col select_scatter "
    "slice_scatter upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
    "_upsample_nearest_exact2d clone _to_copy copy".split()
)
"""The operations that only move cells, as long as their indices and masks are constants."""
TWO_VALUED = {*COMPARISONS, "heaviside", "sign", "sgn"}
SUMS = {"add", "sub", "rsub"}
_ACTIVATIONS = set(
    "elu celu gelu hardtanh hardswish hardsigmoid leaky_relu softplus softshrink hardshrink threshold mish silu "
    "_prelu_kernel log_sigmoid_forward heaviside floor_divide _to_copy masked_fill".split()
)


def is_cellwise(call: Call) -> bool:
    """Whether each cell of a call's result depends only on the same cell of its arguments."""
    if call.name == "index_put":
        return selection_of(call) is not None
    return call.name in _ACTIVATIONS or torch.Tag.pointwise in getattr(call.function, "tags", ())


def only_moves(call: Call) -> bool:
    """Whether a call rearranges signals, and uses none of them as an index or a mask."""
    if call.name not in MOVES:
        return False
    moved = operands_in(call.args[1:2] if call.name == "copy" else call.args[:1])
    # The first argument of `where` is its mask.
    return all(operand.is_float or (operand in moved and call.name != "where") for operand in call.signals)


def selection_of(call: Call) -> tuple[Any, ...] | None:
    """A call as the three arguments of `where`, if it can be written so."""
    if call.name == "where":
        return tuple(call.args)
    into, mask, value = call.args[:3]
    if call.name == "index_put":
        mask = mask[0] if len(mask) == 1 and call.args[3:] != [True] and value.cells == 1 else None
        if mask is None or mask.place.dtype is not torch.bool or mask.shape != into.shape:
            return None
    return mask, value, into


def place_of(operand: Operand) -> tuple[Any, ...]:
    return operand.key, operand.place.storage_offset(), operand.shape


class Elementwise:
    """Finds such functions while a tape is read from its start.

    Attributes:
        positions: Where they are on the tape.
        held: The storages of the input, of spikes, and of such functions.
        stateful: The sites that apply a threshold to anything else, which are those of neurons.
    """

    def __init__(self, neurons: set[Any]) -> None:
        self.positions: set[int] = set()
        self.held: set[int] = set()
        self.stateful = set(neurons)
        self._cells: dict[Any, Any] = {}
        """For each result, the cells of the input or of the spikes that it is a function of."""

    def takes(self, call: Call) -> bool:
        """Whether a call is such a function, or only moves the results of some."""
        result = call.result
        found = call.site not in self.stateful and all(operand.key in self.held for operand in call.signals)
        if found:
            roots = {self._cells.get(place, place) for place in map(place_of, call.signals)}
            if len(roots) == 1 and is_cellwise(call) and (call.is_unary or call.name not in SUMS):
                self._cells[place_of(result)] = roots.pop()
            else:
                found = only_moves(call)
        if found:
            self.positions.add(call.position)
        elif call.site:
            self.stateful.add(call.site)
        if found or call.name in TWO_VALUED:
            self.held.add(result.key)
        else:
            self.held.discard(result.key)
        return found
