"""What the probes wrote, as a Recording: aligned in time with the model, and in its units."""

from pathlib import Path

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.graph import incoming, shape_of
from snn_tsa.values.recording import Recording, signal_of
from snn_tsa_lava.fixed import STATE_LIMIT, STATE_SHIFT, TOP_THRESHOLD, as_graded, decayed, shift_of
from snn_tsa_lava.matrices import Matrix, flat, lower
from snn_tsa_lava.plan import CLOCK, Plan, neuron_of


def row_type(size: int, fixed: bool) -> np.dtype:
    """One step of one probe."""
    state = np.int32 if fixed else np.float64
    return np.dtype([("u", state, (size,)), ("v", state, (size,)), ("s", bool, (size,))])


def probe_path(plan: Plan, folder: Path, name: str) -> Path:
    return folder / f"layer{list(plan.populations).index(name)}"


def steps_done(plan: Plan, folder: Path, batch: int) -> int:
    """How many of Lava's steps every probe has written."""
    done = []
    for name, population in plan.populations.items():
        path, row = probe_path(plan, folder, name), row_type(batch * len(population.scale), plan.fixed)
        done.append(path.stat().st_size // row.itemsize if path.exists() else 0)
    return min(done)


def read(plan: Plan, folder: Path, inputs: np.ndarray) -> tuple[Recording, list[str]]:
    """The Recording of a run on `inputs` [time, batch, ...], and the layers whose membrane saturated."""
    network, (steps, batch) = plan.network, inputs.shape[:2]
    rows = {}
    for name, population in plan.populations.items():
        row = row_type(batch * len(population.scale), plan.fixed)
        table = np.memmap(probe_path(plan, folder, name), row, "r", population.lag * row.itemsize, steps)
        rows[name] = {key: np.asarray(table[key]).reshape(steps, batch, -1) for key in "uvs"}

    recording = Recording(network, inputs.astype(network.dtype), {}, {}, rounded=plan.fixed)
    fired, saturated = {name: row["s"] for name, row in rows.items()}, []
    for name, layer in network.layers.items():
        shape = (steps, batch, *layer.shape)
        if layer.neuron is None:
            membranes = _head(recording, name)
        else:
            crossings = _crossings(plan, name, **rows[name])
            if plan.fixed:
                _check_range(plan, name, rows[name]["u"], inputs, fired)
                saturated += [name] * bool(np.abs(crossings).max() >= STATE_LIMIT)
                crossings = crossings.clip(1 - STATE_LIMIT, STATE_LIMIT - 1) / 2**STATE_SHIFT
            membranes = _membranes(plan, name, crossings, fired[name])
            recording.spikes[name] = fired[name].reshape(shape) * layer.neuron.spike_size.astype(network.dtype)
        recording.membranes[name] = membranes.astype(network.dtype, copy=False).reshape(shape)
    return recording, saturated


def currents(plan: Plan, name: str, inputs: np.ndarray, spikes: dict[str, np.ndarray]) -> np.ndarray:
    """The integers [time, batch, neurons] that reached a fixed-point layer, given which neurons fired."""
    population = plan.populations[name]
    lags = {INPUT: 0} | {source: other.lag for source, other in plan.populations.items()}
    total = np.zeros((*inputs.shape[:2], len(population.scale)), np.int64)
    for synapses in population.synapses:
        if synapses.source == CLOCK:
            total += synapses.weights.toarray()[:, 0].astype(np.int64) << synapses.exponent
            continue
        sent = as_graded(inputs) if synapses.source == INPUT else spikes[synapses.source]
        late = lags[synapses.source] + 1 + synapses.delay - population.lag
        total += np.floor(_product(synapses.weights, _delayed(sent, late)) * 2.0 ** shift_of(synapses)).astype(int)
    return total


def _crossings(plan: Plan, name: str, u: np.ndarray, v: np.ndarray, s: np.ndarray) -> np.ndarray:
    """The values that met the threshold. A probe sees a stock LIF's `v` only after a spike has cleared it."""
    population = plan.populations[name]
    if population.mapping == "custom":
        return v
    old = _delayed(v, 1)
    crossings = (decayed(old, population.dv) if plan.fixed else old * (1 - population.dv)) + u
    return np.where(s, crossings, v) if population.mapping == "refractory" else crossings


def _membranes(plan: Plan, name: str, crossings: np.ndarray, fired: np.ndarray) -> np.ndarray:
    neuron, dtype = neuron_of(plan.network, name), plan.network.dtype
    membranes = (crossings / plan.populations[name].scale).astype(dtype)
    if neuron.instant_reset == "none":  # A membrane that fired stays above the threshold in float32, too.
        threshold = flat(neuron.threshold, plan.network.layers[name].shape).astype(dtype)
        return np.where(fired, np.maximum(membranes, np.nextafter(threshold, np.inf)), np.minimum(membranes, threshold))
    return membranes * ~fired if plan.populations[name].mapping == "in-v" else membranes


def _check_range(plan: Plan, name: str, u: np.ndarray, inputs: np.ndarray, fired: dict[str, np.ndarray]) -> None:
    """Lava says nothing when `u` wraps, or when a threshold that had to be lowered is reached."""
    population = plan.populations[name]
    added = currents(plan, name, inputs, fired) << STATE_SHIFT
    wrapped = decayed(_delayed(u, 1), population.du + 1) + added != u
    beyond = wrapped | fired[name] if population.vth == TOP_THRESHOLD else wrapped
    if beyond.any():
        step, _, neuron = where = np.unravel_index(beyond.argmax(), u.shape)
        limit = STATE_LIMIT / 2**STATE_SHIFT / population.scale[neuron]
        raise UnsupportedModelError(
            f"The state of layer {name!r} overflows in fixed point, and {'wraps' if wrapped[where] else 'fires'}: "
            f"at step {step}, neuron {neuron} needs more than the {limit:.3g} that 24 bits hold either way. "
            "A stronger leak, less steady input or fewer steps avoids it, as does precision='float'."
        )


def _head(recording: Recording, name: str) -> np.ndarray:
    """A layer without neurons, computed here from what Lava's layers did."""
    network = recording.network
    total = np.zeros((*recording.inputs.shape[:2], network.layers[name].size))
    for c in incoming(network, name):
        matrix, bias = lower(c.operations, shape_of(network, c.source))
        total += _product(matrix, _delayed(signal_of(recording, c.source, c.signal), c.delay)) + bias
    return total


def _product(matrix: Matrix, signal: np.ndarray) -> np.ndarray:
    rows = signal.reshape(-1, matrix.shape[1]).astype(np.float64)
    return (rows @ matrix.T).reshape(*signal.shape[:2], -1)


def _delayed(values: np.ndarray, steps: int) -> np.ndarray:
    return np.concatenate([np.zeros_like(values[:steps]), values[:-steps]]) if steps else values
