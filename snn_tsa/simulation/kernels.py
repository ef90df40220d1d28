"""The loops over time, compiled for the CPU. `plain.py` has their twins.

Sequences are [time, cells], with the batch and the neurons flattened to cells. `parameters` holds rows of
alpha, beta, gain, threshold and spike size. Cells go through all steps in blocks that stay in the cache.
"""

from typing import Any

import numpy as np

from snn_tsa.simulation import rule
from snn_tsa.simulation.compiling import inlined, lean
from snn_tsa.simulation.lanes import WIDTH, filled, flushed, load, store
from snn_tsa.simulation.rule import crossing, settled

for _function in (crossing, settled, rule.departure, rule.path_gain, rule.surrogate_gain, rule.backward):
    inlined(_function)

Terms = tuple[float, ...]

BLOCK = 4096
TINY = np.float32(1e-30)  # Values that decay any further soon become denormal floats, which are slow.


@lean
def forward(
    currents: np.ndarray,
    parameters: np.ndarray,
    terms: Terms,
    state: np.ndarray,
    spikes: np.ndarray,
    membranes: np.ndarray,
) -> None:
    """Fill `spikes` and `membranes`, and move `state` (rows of `U` and `I`) past the last step."""
    steps, n = currents.shape
    for block in range(0, n, BLOCK):
        for t in range(steps):
            for i in range(block, min(block + BLOCK, n), WIDTH):
                alpha, beta, gain, threshold, size = _parameters(parameters, i, n)
                old = load(state, 0, i, n)
                current = flushed(alpha * load(state, 1, i, n) + gain * load(currents, t, i, n), TINY)
                r = old > threshold
                u = crossing(old, current, r, beta, threshold, terms)
                s = u > threshold
                new = flushed(settled(u, s, r, threshold, terms), min(abs(threshold), TINY))
                store(state, 0, i, n, new)
                store(state, 1, i, n, current)
                store(spikes, t, i, n, s * size)
                store(membranes, t, i, n, new)


@lean
def backward(
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    start: np.ndarray,
    d_spikes: np.ndarray,
    d_membranes: np.ndarray,
    parameters: np.ndarray,
    terms: Terms,
    surrogate: bool,
    adjoint: np.ndarray,
    d_currents: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """Fill steps `first` to `stop - 1` of `d_currents`, and move `adjoint` before them.

    `adjoint` has rows of dU, dI and the share of constants. `history` is the spikes, membranes and crossings of a run
    from the state `start`. A gradient with no steps stands for zeros.
    """
    spikes, membranes, crossings = history
    n, instant, zeros = d_currents.shape[1], terms[3] + terms[4] > 0, filled(d_currents, 0)
    for block in range(0, n, BLOCK):
        for t in range(stop - 1, first - 1, -1):
            for i in range(block, min(block + BLOCK, n), WIDTH):
                alpha, beta, gain, threshold, size = _parameters(parameters, i, n)
                old = load(membranes, t - 1, i, n) if t else load(start, 0, i, n)
                d_spike = load(d_spikes, t, i, n) * size if len(d_spikes) else zeros
                d_new = load(adjoint, 0, i, n) + (load(d_membranes, t, i, n) if len(d_membranes) else zeros)
                u, s = load(crossings, t, i, n), load(spikes, t, i, n) != 0
                r = old > threshold if instant or not t else load(spikes, t - 1, i, n) != 0
                _, d_step, d_old, share = rule.backward(d_spike, d_new, old, u, s, r, beta, threshold, terms, surrogate)
                d_current = flushed(load(adjoint, 1, i, n) + d_step, TINY)
                store(adjoint, 2, i, n, load(adjoint, 2, i, n) + share)
                store(adjoint, 1, i, n, alpha * d_current)
                store(adjoint, 0, i, n, flushed(d_old, TINY))
                store(d_currents, t, i, n, gain * d_current)


@lean
def misfit(
    parameters: np.ndarray,
    terms: Terms,
    state: np.ndarray,
    worst: np.ndarray,
    history: tuple[np.ndarray, ...],
    traced: np.ndarray,
) -> None:
    """Raise `worst` to each cell's largest current, membrane, error of `traced`, and departure from the rule.

    `history` is the recorded currents, spikes and membranes. `state` (rows of `U` and `I`) moves past them.
    The caller looks for NaN.
    """
    currents, spikes, membranes = history
    steps, n = currents.shape
    for block in range(0, n, BLOCK):
        for t in range(steps):
            for i in range(block, min(block + BLOCK, n), WIDTH):
                alpha, beta, gain, threshold, size = _parameters(parameters, i, n)
                x, old, new = load(currents, t, i, n), load(state, 0, i, n), load(membranes, t, i, n)
                current = flushed(alpha * load(state, 1, i, n) + gain * x, TINY)
                r = old > threshold
                u = crossing(old, current, r, beta, threshold, terms)
                error = rule.departure(u, r, load(spikes, t, i, n), new, threshold, size, terms)
                store(state, 0, i, n, new)
                store(state, 1, i, n, current)
                _raise(worst, 0, i, n, x)
                _raise(worst, 1, i, n, new)
                _raise(worst, 2, i, n, x - load(traced, t, i, n))
                _raise(worst, 3, i, n, error)


@inlined
def _parameters(p: np.ndarray, i: int, n: int) -> tuple[Any, ...]:
    return load(p, 0, i, n), load(p, 1, i, n), load(p, 2, i, n), load(p, 3, i, n), load(p, 4, i, n)


@inlined
def _raise(worst: np.ndarray, row: int, i: int, n: int, value: Any) -> None:
    store(worst, row, i, n, max(abs(value), load(worst, row, i, n)))
