"""Loihi's number formats and limits: how values are rounded to them, and what keeps a network off a chip.

None of it ran on a chip. The cores and the widths of registers come from Lava's source. The size of a core comes from
second-hand summaries of Intel's technology brief.
"""

from collections.abc import Iterator
from math import ceil, log2, prod
from typing import TYPE_CHECKING

import numpy as np

from snn_tsa.values.network.portable import Matrix

if TYPE_CHECKING:
    from snn_tsa_lava.emulator import Emulation
    from snn_tsa_lava.planning import Plan
    from snn_tsa_lava.populations import Population

DECAY_UNITS = 4096
"""Decays count in 1/4096."""
STATE_UNITS = 64
"""The state has 6 bits more than the input current and the threshold."""
STATE_LIMIT = 2**17
"""The size at which the state's 24 bits end, in units of the current."""
LARGEST_STATE = STATE_LIMIT - 1 / STATE_UNITS
CURRENT_LIMIT = 2**15
TOP_THRESHOLD = 255 << 9
"""The largest threshold that fits in 17 bits and that one weight can match."""
TOP_ATRLIF_THRESHOLD = 4095
INPUT_BITS = 8
"""The input is sent as graded spikes of 24 bits, with this many after the binary point."""
POOLED_BITS = 15
"""The same for a pooled current."""
LONGEST_DELAY = 63
LOWEST_EXPONENT, HIGHEST_EXPONENT = -8, 7
"""The weight exponents of Loihi 1. Those of Loihi 2 are not published with Lava."""
CORES = 128
NEURONS_PER_CORE = 8192
BYTES_PER_CORE = 192 * 1024


def split(weights: Matrix, finest: int = 0, compact: bool = False) -> list[tuple[Matrix, int]]:
    """Weights as the sum of a high and a low part, each given as 8-bit mantissas and one exponent.

    Together they hold each weight to the nearest `2 ** finest`, as far as 16 bits go. The low part is left out if the
    high one holds as much, or if `compact` asks for it.
    """
    values = weights.data
    if not np.rint(values / 2**finest).any():
        return [_part(weights, 0 * values, 0)]
    stride = _stride(values)
    exponent = max(ceil(log2(abs(values).max() / (256 - stride)) - 1e-9), finest + 1 - stride)
    coarse = exponent + stride - 1  # The high part counts in steps of 2 ** coarse, and the low part in 2 ** fine.
    fine = coarse if compact else max(finest, coarse - 8)
    high, low = divmod(np.rint(values / 2**fine), 2 ** (coarse - fine))
    return [_part(weights, *part) for part in [(high * stride, exponent), (low, fine)] if part[0].any()]


def _stride(values: np.ndarray) -> int:
    """The gap between mantissas. A connection with both signs has only even ones."""
    return 2 if values.min() < 0 < values.max() else 1


def _part(weights: Matrix, mantissas: np.ndarray, exponent: int) -> tuple[Matrix, int]:
    """`mantissas` in the places of `weights`, with the exponent as near to 0 as whole mantissas allow."""
    while exponent < 0 and not (mantissas / 2 % _stride(mantissas)).any():
        mantissas = mantissas / 2
        exponent += 1
    matrix = weights.copy()
    matrix.data = mantissas.astype(np.int32)
    matrix.eliminate_zeros()
    return matrix, exponent


def rounded_decay(keep: np.ndarray) -> np.ndarray:
    return np.rint(keep * DECAY_UNITS) / DECAY_UNITS


def bias_parts(bias: np.ndarray, to_whole: np.ufunc = np.rint) -> tuple[np.ndarray, np.ndarray]:
    """The 13-bit mantissas and the exponents that come nearest to the neurons' own biases."""
    states = bias * STATE_UNITS
    exponent = np.ceil(np.log2(np.maximum(abs(states) / 4095, 1)))
    return to_whole(states / 2**exponent).astype(int), exponent.astype(int)


def rounded_bias(bias: np.ndarray, to_whole: np.ufunc = np.rint) -> np.ndarray:
    return np.ldexp(*bias_parts(bias, to_whole)) / STATE_UNITS


def truncated(state: np.ndarray) -> np.ndarray:
    """A state as Loihi holds it, which cuts toward zero."""
    return np.trunc(state * STATE_UNITS) / STATE_UNITS


def rounded_input(values: np.ndarray) -> np.ndarray:
    return np.rint(values.astype(float) * 2**INPUT_BITS) / 2**INPUT_BITS


def cores(population: "Population") -> int:
    """An estimate of the cores that one population needs to itself.

    A neuron's state takes 6 bytes. A weight takes 1 in a dense matrix, and 3 in a sparse one.
    """
    memory = 6 * population.size + sum(min(prod(s.weights.shape), 3 * s.weights.nnz) for s in population.synapses)
    return ceil(max(population.size / NEURONS_PER_CORE, memory / BYTES_PER_CORE))


def obstacles(plan: "Plan", emulation: "Emulation | None" = None) -> list[str]:
    """Each reason why a Plan would not run on one chip, on the input of `emulation`, or else on spikes."""
    needed = sum(map(cores, plan.populations))
    found = [f"it needs about {needed} cores, and a chip has {CORES}"] if needed > CORES else []
    input_bits = INPUT_BITS if emulation and any((frame % 1).any() for frame in emulation.inputs) else 0
    for population in plan.populations:
        found += [f"layer {population.layer} {words}" for words in _obstacles_of(population, plan.fixed, input_bits)]
        if emulation and plan.fixed and population.stock and emulation.shares[population]["current"] >= 1:
            found.append(f"the input current of layer {population.layer} needs more than 16 bits, so raise headroom=")
    return list(dict.fromkeys(found))


def _obstacles_of(p: "Population", fixed: bool, input_bits: int) -> Iterator[str]:
    if p.mapping == "max":
        yield (
            f"needs max pooling, a separate sum or a delay of over {LONGEST_DELAY} steps, which no stock process does "
            "to currents or to the input"
        )
        return
    if p.mapping == "custom":
        yield "is no stock process, unless approximate=True changes its rule"
        return
    if p.mapping == "refractory":
        yield "is a LIFRefractory, which has only a float model"
    if np.ptp(p.keep_u) or np.ptp(p.keep_v):
        yield "has a decay for each neuron, and Lava documents one for a whole process"
    if fixed and p.mapping == "atrlif" and p.vth.max() > TOP_ATRLIF_THRESHOLD:
        yield "needs a threshold of more than ATRLIF's 12 bits"
    for source, _, exponent, _ in p.synapses:
        if source.mapping == "input":
            exponent -= input_bits
        if source.stock and not LOWEST_EXPONENT <= exponent <= HIGHEST_EXPONENT:
            yield f"needs a weight exponent of {exponent}, and only -8 to 7 are known to work"
            return
