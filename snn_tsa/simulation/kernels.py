"""The loops over time, compiled for the CPU. `plain.py` has their twins.

Sequences are [time, cells], with the batch and the neurons flattened to cells. `parameters` holds rows of
alpha, beta, gain, threshold and spike size. Cells go through all steps in blocks that stay in the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from snn_tsa.simulation import rule
from snn_tsa.simulation.rule import ONE, crossing, settled

for _function in (crossing, settled, rule.departure, rule.path_gain, rule.surrogate_gain, rule.backward):
    register_jitable(error_model="numpy", forceinline=True)(_function)

compiled: Callable[..., Any] = partial(numba.njit, cache=True, nogil=True, error_model="numpy")
# Without reference counts, a slice at each step costs nothing. Such a function cannot allocate.
lean = compiled(_nrt=False)
Terms = tuple[float, ...]

BLOCK = 4096
ZERO = np.float32(0)
TINY = np.float32(1e-30)  # Values that decay any further soon become denormal floats, which are slow.


@register_jitable(forceinline=True)
def _flushed(value: float, tiny: np.float32 = TINY) -> float:
    return ZERO if abs(value) < tiny else value  # type: ignore[return-value]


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
    for start in range(0, currents.shape[1], BLOCK):
        block = slice(start, start + BLOCK)
        alpha, beta, gain, threshold, size = _rows(parameters, block)
        membrane, current = state[0, block], state[1, block]
        for t in range(len(currents)):
            x, sent, reported = currents[t, block], spikes[t, block], membranes[t, block]
            for i in range(len(x)):
                current[i] = _flushed(alpha[i] * current[i] + gain[i] * x[i])
            for i in range(len(x)):
                r = ONE if membrane[i] > threshold[i] else ZERO
                u = crossing(membrane[i], current[i], r, beta[i], threshold[i], terms)
                s = ONE if u > threshold[i] else ZERO
                new = _flushed(settled(u, s, r, threshold[i], terms), min(TINY, abs(threshold[i])))
                sent[i], reported[i] = s * size[i], new
            for i in range(len(x)):
                membrane[i] = reported[i]


@compiled
def backward(
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    before: np.ndarray,
    d_spikes: np.ndarray,
    d_membranes: np.ndarray,
    parameters: np.ndarray,
    terms: Terms,
    surrogate: bool,
    adjoint: np.ndarray,
    d_currents: np.ndarray,
) -> None:
    """Fill `d_currents`, and move `adjoint` (rows of dU, dI and the share of constants) before step 0.

    `history` is the spikes, membranes and crossings; `before` holds rows of the spike and the membrane
    before step 0. A gradient with no steps stands for zeros.
    """
    work = np.zeros((5, BLOCK), d_currents.dtype)
    _backward(history, before, d_spikes, d_membranes, parameters, terms, surrogate, adjoint, d_currents, work)


@lean
def _backward(
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    before: np.ndarray,
    d_spikes: np.ndarray,
    d_membranes: np.ndarray,
    parameters: np.ndarray,
    terms: Terms,
    surrogate: bool,
    adjoint: np.ndarray,
    d_currents: np.ndarray,
    work: np.ndarray,
) -> None:
    spikes, membranes, crossings = history
    instant = terms[3] + terms[4] > 0
    silence, reset, d_new, d_step, share = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, d_currents.shape[1], BLOCK):
        block = slice(start, start + BLOCK)
        alpha, beta, gain, threshold, size = _rows(parameters, block)
        d_old, d_current, constants = adjoint[0, block], adjoint[1, block], adjoint[2, block]
        for t in range(len(d_currents) - 1, -1, -1):
            sent, u, out = spikes[t, block], crossings[t, block], d_currents[t, block]
            fired = spikes[t - 1, block] if t else before[0, block]
            old = membranes[t - 1, block] if t else before[1, block]
            d_sent = d_spikes[t, block] if len(d_spikes) else silence
            d_reported = d_membranes[t, block] if len(d_membranes) else silence
            for i in range(len(out)):
                reset[i] = ONE if (old[i] > threshold[i] if instant else fired[i] != 0) else ZERO
                d_new[i] = d_old[i] + d_reported[i]
            for i in range(len(out)):
                s = ONE if sent[i] != 0 else ZERO
                _, d_step[i], d_before, share[i] = rule.backward(
                    d_sent[i] * size[i], d_new[i], old[i], u[i], s, reset[i], beta[i], threshold[i], terms,
                    surrogate,
                )  # fmt: skip
                d_old[i] = _flushed(d_before)
            for i in range(len(out)):
                total = _flushed(d_current[i] + d_step[i])
                out[i], d_current[i] = gain[i] * total, alpha[i] * total
            for i in range(len(out)):
                constants[i] += share[i]


@compiled(_nrt=False, fastmath={"nnan", "nsz"})  # A maximum is then one instruction. The caller looks for NaN.
def misfit(
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    traced: np.ndarray,
    parameters: np.ndarray,
    terms: Terms,
    state: np.ndarray,
    worst: np.ndarray,
    start: int,
) -> None:
    """Raise `worst` to each cell's largest current, membrane, error of `traced`, and departure from the rule.

    `history` is the recorded currents, spikes and membranes. `state` (rows of `U` and `I`) moves past them.
    Only the block of cells at `start` is looked at, so that threads can share the work.
    """
    currents, spikes, membranes = history
    block = slice(start, start + BLOCK)
    alpha, beta, gain, threshold, size = _rows(parameters, block)
    top_current, top_membrane, miss, departure = (
        worst[0, block],
        worst[1, block],
        worst[2, block],
        worst[3, block],
    )
    current = state[1, block]
    for t in range(len(currents)):
        x, ours, sent, new = currents[t, block], traced[t, block], spikes[t, block], membranes[t, block]
        old = membranes[t - 1, block] if t else state[0, block]
        for i in range(len(x)):
            current[i] = _flushed(alpha[i] * current[i] + gain[i] * x[i])
        for i in range(len(x)):
            top_current[i] = max(top_current[i], abs(x[i]))
            miss[i] = max(miss[i], abs(x[i] - ours[i]))
        for i in range(len(x)):
            top_membrane[i] = max(top_membrane[i], abs(new[i]))
        for i in range(len(x)):
            r = ONE if old[i] > threshold[i] else ZERO
            u = crossing(old[i], current[i], r, beta[i], threshold[i], terms)
            error = rule.departure(u, r, sent[i], new[i], threshold[i], size[i], terms)
            departure[i] = max(departure[i], error)
    for i in range(len(current)):
        state[0, start + i] = membranes[-1, start + i]


@compiled
def share_among_winners(x: np.ndarray, g: np.ndarray, out: np.ndarray, window: np.ndarray) -> None:
    """Add `g` to `out`, in equal shares to the cells of `x` that are largest in its window.

    The arrays are [rows, height, width, channels]. `window` has rows of kernel, stride, padding and dilation.
    """
    rows, (_, height, width, channels), places = len(x), x.shape, g.shape[1] * g.shape[2]
    cells, gradients, spread = x.reshape(rows, -1), g.reshape(rows, -1), out.reshape(rows, -1)
    members = np.empty((window[0, 0] * window[0, 1], places * channels), np.uint32)
    inside = np.zeros(members.shape, x.dtype)
    for k in range(len(members)):
        for place in range(places):
            top = place // g.shape[2] * window[1, 0] - window[2, 0] + k // window[0, 1] * window[3, 0]
            left = place % g.shape[2] * window[1, 1] - window[2, 1] + k % window[0, 1] * window[3, 1]
            within = 0 <= top < height and 0 <= left < width
            for i in range(channels):
                members[k, place * channels + i] = (top * width + left) * channels + i if within else 0
                inside[k, place * channels + i] = within
    values, best, ties = np.empty_like(inside), np.empty_like(inside[0]), np.empty_like(inside[0])
    for row in range(rows):
        best[:], ties[:] = -np.inf, 0
        for k in range(len(members)):
            for i in range(len(best)):
                values[k, i] = cells[row, members[k, i]]
            for i in range(len(best)):
                values[k, i] = values[k, i] if inside[k, i] else -np.inf
                best[i] = max(best[i], values[k, i])
        for k in range(len(members)):
            for i in range(len(best)):
                values[k, i] = ONE if values[k, i] == best[i] else ZERO
                ties[i] += values[k, i]
        for i in range(len(best)):
            best[i] = gradients[row, i] / ties[i]
        for k in range(len(members)):
            for i in range(len(best)):
                spread[row, members[k, i]] += best[i] * values[k, i]


@register_jitable(forceinline=True)
def _rows(parameters: np.ndarray, block: slice) -> tuple[np.ndarray, ...]:
    p = parameters
    return p[0, block], p[1, block], p[2, block], p[3, block], p[4, block]
