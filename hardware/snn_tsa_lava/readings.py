"""What the probes wrote, as each layer's spikes and membranes in the model's timing."""

from pathlib import Path

import numpy as np

from snn_tsa_lava.fixed import STATE_LIMIT, STATE_UNITS, truncated
from snn_tsa_lava.plan import Plan, Population


def row_type(plan: Plan, name: str, batch: int) -> np.dtype:
    """One step of one layer's probe. Of ATRLIF, `u` holds `r`."""
    population = plan.populations[name]
    state, size = np.int32 if plan.fixed and population.stock else np.float64, (batch * population.size,)
    return np.dtype([("u", state, size), ("v", state, size), ("s", bool, size)])


def probe_path(plan: Plan, folder: Path, name: str) -> Path:
    return folder / f"layer{list(plan.layers).index(name)}"


def steps_done(plan: Plan, folder: Path, batch: int) -> int:
    """How many of Lava's steps every probe has written."""
    paths = {name: probe_path(plan, folder, name) for name in plan.layers}
    return min(
        path.stat().st_size // row_type(plan, name, batch).itemsize if path.exists() else 0
        for name, path in paths.items()
    )


def read(plan: Plan, folder: Path, steps: int, batch: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """For each layer, which neurons fired, and the membranes that met the threshold, in the layer's units.

    Both are [time, batch, neurons].
    """
    spikes, crossings = {}, {}
    for name, population in plan.layers.items():
        table = np.memmap(probe_path(plan, folder, name), row_type(plan, name, batch), "r", shape=steps + plan.lag)
        u, v, s = (np.asarray(table[key]).reshape(len(table), batch, -1) for key in "uvs")
        u, v = (state[population.lag - 1 :][: steps + 1] for state in (u, v))
        if plan.fixed and population.stock:
            u, v = u / STATE_UNITS, v / STATE_UNITS
        spikes[name] = s[plan.populations[plan.sender(name)].lag :][:steps].copy()
        crossings[name] = _crossings(population, plan.fixed, u[1:], v[1:], v[:-1], spikes[name])
    return spikes, crossings


def _crossings(p: Population, fixed: bool, u: np.ndarray, v: np.ndarray, old: np.ndarray, s: np.ndarray) -> np.ndarray:
    """A probe sees a state only after the reset, which this undoes. `old` is `v` of the step before."""
    if p.mapping == "custom":
        return v * p.scale
    if p.mapping == "in-u":
        return u - p.start_u
    crossings, fired = v - p.start_v, np.nonzero(s)
    if p.mapping == "atrlif":
        return crossings - u + 2 * p.vth * s
    neurons = fired[-1]
    kept = old[fired] * p.keep.v[neurons]
    reached = (truncated(kept) if fixed else kept) + u[fired] + p.bias[neurons]
    crossings[fired] += np.minimum(reached, STATE_LIMIT - 1 / STATE_UNITS) if fixed else reached
    return crossings
