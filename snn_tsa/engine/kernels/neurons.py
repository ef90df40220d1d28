"""The loops over time, compiled for the CPU. `engine/plain.py` has their twins.

Sequences are [time, cells], with the batch and the neurons flattened to cells. `parameters` holds a row for
each of the rule's `Parameters`.
"""

from typing import Any

import numpy as np

from snn_tsa.engine.kernels.compiling import inlined, lean
from snn_tsa.engine.kernels.lanes import WIDTH, filled, flushed, load, load_rows, store
from snn_tsa.values.network import neurons as rule
from snn_tsa.values.network.neurons import crossing, settled
from snn_tsa.values.network.spikes import larger, path_gain, surrogate_gain

for _function in (crossing, settled, rule.departure, rule.backward, larger, path_gain, surrogate_gain):
    inlined(_function)

Terms = tuple[float, ...]

PARAMETERS = tuple(range(len(rule.Parameters._fields)))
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
    for t in range(steps):
        for i in range(0, n, WIDTH):
            p = rule.Parameters(*load_rows(parameters, PARAMETERS, i, n))
            old = load(state, 0, i, n)
            current = flushed(p.alpha * load(state, 1, i, n) + p.gain * load(currents, t, i, n), TINY)
            r = old > p.threshold
            u = crossing(old, current, r, p, terms)
            s = u > p.threshold
            new = flushed(settled(u, s, r, p, terms), min(abs(p.threshold), TINY))
            store(state, 0, i, n, new)
            store(state, 1, i, n, current)
            store(spikes, t, i, n, s * p.spike_size)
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
    scaled: bool,
    adjoint: np.ndarray,
    d_currents: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """Fill steps `first` to `stop - 1` of `d_currents`, and move `adjoint` before them.

    `adjoint` has rows of dU, dI, the share of constants and the residual. With `scaled`, `d_currents` holds the
    `SpikeRule.scales` until it is filled. `history` is the spikes, membranes and crossings of a run
    from the state `start`. A gradient with no steps stands for zeros.
    """
    spikes, membranes, crossings = history
    n, instant, zeros = d_currents.shape[1], terms[3] + terms[4] > 0, filled(d_currents, 0)
    for t in range(stop - 1, first - 1, -1):
        for i in range(0, n, WIDTH):
            p = rule.Parameters(*load_rows(parameters, PARAMETERS, i, n))
            old = load(membranes, t - 1, i, n) if t else load(start, 0, i, n)
            d_spike = load(d_spikes, t, i, n) * p.spike_size if len(d_spikes) else zeros
            d_new = load(adjoint, 0, i, n) + (load(d_membranes, t, i, n) if len(d_membranes) else zeros)
            u, s = load(crossings, t, i, n), load(spikes, t, i, n) != 0
            r = old > p.threshold if instant or not t else load(spikes, t - 1, i, n) != 0
            scale = load(d_currents, t, i, n) if scaled else filled(d_currents, surrogate)
            _, d_step, d_old, share, withheld = rule.backward(
                d_spike, d_new, old, u, s, r, p, terms, surrogate, scale, scaled
            )
            d_current = flushed(load(adjoint, 1, i, n) + d_step, TINY)
            if not surrogate:
                if scaled:
                    store(adjoint, 3, i, n, load(adjoint, 3, i, n) + withheld)
                store(adjoint, 2, i, n, load(adjoint, 2, i, n) + share)
            store(adjoint, 1, i, n, p.alpha * d_current)
            store(adjoint, 0, i, n, flushed(d_old, TINY))
            store(d_currents, t, i, n, p.gain * d_current)


@lean
def tangents(
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    start: np.ndarray,
    scales: np.ndarray,
    parameters: np.ndarray,
    terms: Terms,
    surrogate: bool,
    growth: float,
    first: int,
    state: np.ndarray,
    spikes: np.ndarray,
    values: np.ndarray,
) -> None:
    """The transpose of `backward` for one sample, from step `first` on, for several tangents at once.

    `values` has a row for each step and tangent. It holds currents, and gets the membranes. `state` has rows of `U`
    and `I` for each tangent, padded to whole Lanes. With a `growth`, each slope counts by its size, and the state grows
    so much in a step.
    """
    fired, membranes, crossings = history
    n, rows, instant = values.shape[1], len(state) // 2, terms[3] + terms[4] > 0
    zeros, ones, whole = filled(values, 0), filled(values, 1), state.shape[1]
    for step in range(len(values) // rows):
        t = first + step
        for i in range(0, n, WIDTH):
            p = rule.Parameters(*load_rows(parameters, PARAMETERS, i, n))
            old = load(membranes, t - 1, i, n) if t else load(start, 0, i, n)
            u, s, scale = load(crossings, t, i, n), load(fired, t, i, n) != 0, load(scales, t, i, n)
            r = old > p.threshold if instant or not t else load(fired, t - 1, i, n) != 0
            _, a, b, _, _ = rule.backward(p.spike_size, zeros, old, u, s, r, p, terms, surrogate, scale, True)
            _, c, d, _, _ = rule.backward(zeros, ones, old, u, s, r, p, terms, surrogate, scale, True)
            alpha, gain = p.alpha, p.gain
            if growth:
                a, b, c, d = abs(a), abs(b) * growth, abs(c), abs(d) * growth
                alpha, gain = abs(alpha) * growth, abs(gain)
            for k in range(rows):
                row, before = step * rows + k, load(state, 2 * k, i, whole)
                current = flushed(alpha * load(state, 2 * k + 1, i, whole) + gain * load(values, row, i, n), TINY)
                new = flushed(c * current + d * before, TINY)
                store(spikes, row, i, n, a * current + b * before)
                store(values, row, i, n, new)
                store(state, 2 * k, i, whole, new)
                store(state, 2 * k + 1, i, whole, current)


@lean
def misfit(
    parameters: np.ndarray, terms: Terms, state: np.ndarray, worst: np.ndarray, history: tuple[np.ndarray, ...]
) -> None:
    """Raise `worst` to each cell's largest current, membrane, and departure from the rule.

    `history` is the recorded currents, spikes and membranes. `state` (rows of `U` and `I`) moves past them.
    The caller looks for NaN.
    """
    currents, spikes, membranes = history
    steps, n = currents.shape
    for block in range(0, n, BLOCK):
        for t in range(steps):
            for i in range(block, min(block + BLOCK, n), WIDTH):
                p = rule.Parameters(*load_rows(parameters, PARAMETERS, i, n))
                x, old, new = load(currents, t, i, n), load(state, 0, i, n), load(membranes, t, i, n)
                current = flushed(p.alpha * load(state, 1, i, n) + p.gain * x, TINY)
                r = old > p.threshold
                u = crossing(old, current, r, p, terms)
                error = rule.departure(u, r, load(spikes, t, i, n), new, p, terms)
                store(state, 0, i, n, new)
                store(state, 1, i, n, current)
                _raise(worst, 0, i, n, x)
                _raise(worst, 1, i, n, new)
                _raise(worst, 2, i, n, error)


@inlined
def _raise(worst: np.ndarray, row: int, i: int, n: int, value: Any) -> None:
    store(worst, row, i, n, max(abs(value), load(worst, row, i, n)))
