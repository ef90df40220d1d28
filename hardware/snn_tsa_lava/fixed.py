"""Loihi's number formats, and how weights, decays, biases and the input are rounded to them."""

from math import ceil, log2

import numpy as np

from snn_tsa_lava.matrices import Matrix
from snn_tsa_lava.plan import INPUT_BITS, Decays

DECAY_UNITS = 4096
"""Decays count in 1/4096."""
STATE_UNITS = 64
"""The state has 6 bits more than the input current and the threshold."""
STATE_LIMIT = 2**17
"""The size at which the state's 24 bits end, in units of the current."""
CURRENT_LIMIT = 2**15
TOP_THRESHOLD = 255 << 9
"""The largest threshold that fits in 17 bits and that one weight can match."""
POOLED_BITS = 15
"""A pooled current is sent as graded spikes, with this many bits after the binary point."""
LONGEST_DELAY = 63
EXPONENTS = range(-8, 8)
"""The weight exponents of Loihi 1. Those of Loihi 2 are not published with Lava."""


def split(weights: Matrix, finest: int = 0, compact: bool = False) -> list[tuple[Matrix, int]]:
    """Weights as the sum of a high and a low part, each given as 8-bit mantissas and one exponent.

    Together they hold each weight to the nearest `2 ** finest`, as far as 16 bits go. The low part is left out if the
    high one holds as much, or if `compact` asks for it.
    """
    values = weights.data
    if not np.rint(values / 2.0**finest).any():
        return [(_like(weights, 0 * values), 0)]
    stride = 2 if values.min() < 0 < values.max() else 1  # A connection with both signs has only even mantissas.
    exponent = max(ceil(log2(np.abs(values).max() / (256 - stride)) - 1e-9), finest + 1 - stride)
    coarse = stride * 2.0**exponent
    step = coarse if compact else max(2.0**finest, coarse / 256)
    high, low = np.divmod(np.rint(values / step), coarse / step)
    parts = [(high * stride, exponent), (low, round(log2(step)))]
    return [_reduced(weights, mantissas, shift) for mantissas, shift in parts if mantissas.any()]


def has_fractions(mantissas: Matrix, exponent: int) -> bool:
    """Whether spikes can add up to a fraction of a unit, which Lava rounds down."""
    return exponent < 0 and bool((mantissas.data * 2.0**exponent % 1).any())


def _reduced(weights: Matrix, mantissas: np.ndarray, exponent: int) -> tuple[Matrix, int]:
    """The same weights with the exponent as near to 0 as whole mantissas allow."""
    multiple = 4 if mantissas.min() < 0 < mantissas.max() else 2
    while exponent < 0 and not (mantissas % multiple).any():
        mantissas, exponent = mantissas / 2, exponent + 1
    return _like(weights, mantissas), exponent


def _like(weights: Matrix, mantissas: np.ndarray) -> Matrix:
    matrix = Matrix((mantissas.astype(np.int32), weights.indices, weights.indptr), weights.shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def rounded_decays(keep: Decays) -> Decays:
    """The nearest shares that a step can keep. Loihi's `u` always loses 1/4096, and its `v` always keeps as much."""
    units_u, units_v = np.rint(keep.u * DECAY_UNITS), np.rint(keep.v * DECAY_UNITS)
    return Decays(np.minimum(units_u, DECAY_UNITS - 1) / DECAY_UNITS, np.maximum(units_v, 1) / DECAY_UNITS)


def bias_parts(bias: np.ndarray, to_whole: np.ufunc = np.rint) -> tuple[np.ndarray, np.ndarray]:
    """The 13-bit mantissas and the exponents that come nearest to the neurons' own biases."""
    states = bias * STATE_UNITS
    exponent = np.ceil(np.log2(np.maximum(np.abs(states) / 4095, 1))).astype(np.int64)
    return to_whole(states / 2.0**exponent).astype(np.int64), exponent


def rounded_bias(bias: np.ndarray, to_whole: np.ufunc = np.rint) -> np.ndarray:
    mantissa, exponent = bias_parts(bias, to_whole)
    return (mantissa << exponent) / STATE_UNITS


def truncated(state: np.ndarray) -> np.ndarray:
    """A state as Loihi holds it, which cuts toward zero."""
    return np.trunc(state * STATE_UNITS) / STATE_UNITS


def as_graded(inputs: np.ndarray) -> np.ndarray:
    """The integers that stand for the input."""
    return np.rint(inputs * np.float64(2**INPUT_BITS)).astype(np.int64)
