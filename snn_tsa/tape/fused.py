"""Fused operations of torch, spelled out in their parts, so that they need no rules of their own."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def _lstm_cell(inflow: Tensor, loop: Tensor, cell: Tensor, bias: Any = 0, loop_bias: Any = 0) -> tuple[Tensor, ...]:
    """A GPU's fused step of an LSTM, as the CPU computes it. The last result only serves autograd."""
    enter, forget, new, leave = ((loop + loop_bias) + (inflow + bias)).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell.new_zeros(0)


def _gru_cell(inflow: Tensor, loop: Tensor, state: Tensor, bias: Any = 0, loop_bias: Any = 0) -> tuple[Tensor, ...]:
    """The same for a GRU."""
    inputs = (inflow + bias).unsafe_chunk(3, 1)
    loops = (loop + loop_bias).unsafe_chunk(3, 1)
    reset = loops[0].add_(inputs[0]).sigmoid_()
    keep = loops[1].add_(inputs[1]).sigmoid_()
    new = (inputs[2] + loops[2].mul_(reset)).tanh()
    return (state - new) * keep + new, state.new_zeros(0)


SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "addcdiv": lambda a, b, c, value=1: a + value * b / c,
    "mv": lambda matrix, vector: matrix.mm(vector[:, None])[:, 0],
    "lerp": lambda a, b, weight: a + weight * (b - a),
}
"""The operations that are run as others."""
