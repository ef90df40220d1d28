"""Lava's processes in NumPy, step by step. For a fixed-point Plan it gives Lava's spikes and states bit for bit.

Unlike Lava it tells how full each register got, and it can leave out one kind of rounding at a time. It computes in
float64, which holds all of Loihi's integers and their products exactly.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from snn_tsa.values.network import INPUT
from snn_tsa.values.network import neurons as rule
from snn_tsa_lava.fixed import STATE_LIMIT, STATE_UNITS, as_graded, truncated
from snn_tsa_lava.plan import INPUT_BITS, Plan, Population, Synapses

EFFECTS = ("input", "state", "range")
"""What fixed point does as it runs: it rounds the input, cuts states to whole bits, and limits their range."""


class Overflow(NamedTuple):
    """The first place at which a layer left its rule without a word, and `how`."""

    how: str
    layer: str
    step: int
    sample: int
    neuron: int


@dataclass
class Emulation:
    """What the processes did, over the model's steps.

    Attributes:
        spikes: For each layer, which neurons fired, as [time, batch, neurons].
        crossings: The same for the membranes that met the threshold, in the layer's units.
        peaks: For each population, the largest size that "current", "u" and "v" called for.
        operations: For each population, how many synapses carried something to it, over all samples.
    """

    spikes: dict[str, np.ndarray] = field(default_factory=dict)
    crossings: dict[str, np.ndarray] = field(default_factory=dict)
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    operations: dict[str, int] = field(default_factory=dict)
    overflow: Overflow | None = None


def emulate(plan: Plan, inputs: np.ndarray, effects: Collection[str] | None = None) -> Emulation:
    """Run `inputs` [time, batch, ...] with these `effects` of fixed point. By default they are the Plan's own."""
    effects = (EFFECTS if plan.fixed else ()) if effects is None else effects
    steps, batch = inputs.shape[:2]
    processes = {name: _Process(population, batch, effects) for name, population in plan.populations.items()}
    memory = 1 + max(synapses.delay for population in plan.populations.values() for synapses in population.synapses)
    past: deque[dict[str, np.ndarray]] = deque(maxlen=memory)
    found = Emulation()
    for name, population in plan.layers.items():
        found.spikes[name] = np.zeros((steps, batch, population.size), bool)
        found.crossings[name] = np.zeros((steps, batch, population.size))

    for now in range(steps + plan.lag):
        sent = {}
        if now < steps:
            frame = inputs[now].reshape(batch, -1)
            sent[INPUT] = as_graded(frame) / 2**INPUT_BITS if "input" in effects else frame.astype(np.float64)
        for name, process in processes.items():
            step = now - process.population.lag
            sent[name] = process.advance(past, step, counts=0 <= step < steps)
            if name in found.spikes and 0 <= step < steps:
                found.spikes[name][step], found.crossings[name][step] = process.fired, process.crossing
                if process.fault and not found.overflow:
                    how, where = process.fault
                    found.overflow = Overflow(how, name, step, *map(int, np.argwhere(where)[0]))
        past.appendleft(sent)
    found.peaks = {name: process.peaks for name, process in processes.items()}
    found.operations = {name: process.operations for name, process in processes.items()}
    return found


class _Process:
    """One population and the synapses that lead to it. Its state is [batch, neurons]."""

    def __init__(self, population: Population, batch: int, effects: Collection[str]) -> None:
        self.population, self.cuts, self.limits = population, "state" in effects, "range" in effects
        self.feeds = [(synapses, _dense_if_faster(synapses)) for synapses in population.synapses]
        self.fan_outs = [synapses.weights.getnnz(0) for synapses in population.synapses]
        self.inputs = (batch, population.synapses[0].weights.shape[0] if population.synapses else population.size)
        self.u, self.v = (np.tile(start, (batch, 1)) for start in (population.start_u, population.start_v))
        self.r, self.crossing = np.zeros_like(self.u), np.zeros_like(self.u)
        self.fired = np.zeros(self.u.shape, bool)
        self.fault: tuple[str, np.ndarray] | None = None
        self.peaks, self.operations = dict.fromkeys(("current", "u", "v"), 0.0), 0
        self.counts = False

    def advance(self, past: deque[dict[str, np.ndarray]], step: int, counts: bool) -> np.ndarray:
        """Take the model's step `step`, and return what the process sends. Only one that `counts` is measured."""
        population, self.counts = self.population, counts
        current = np.zeros(self.inputs)
        for (synapses, weights), fan_out in zip(self.feeds, self.fan_outs, strict=True):
            if synapses.delay < len(past) and (sent := past[synapses.delay].get(synapses.source)) is not None:
                delivered = sent @ weights
                current += np.floor(delivered) if synapses.weights.dtype.kind == "i" else delivered
                self.operations += int(np.count_nonzero(sent, axis=0) @ fan_out) if counts else 0
        self._measure("current", current)
        if population.windows is not None:
            return current[:, population.windows].max(-1) / 2**population.bits
        if population.mapping == "custom":
            return self._custom(current) if step >= 0 else 0 * current
        return self._stock(current).astype(np.float64)

    def _stock(self, current: np.ndarray) -> np.ndarray:
        p, just_fired = self.population, self.fired
        self.u = self._decayed(self.u, p.keep.u) + current
        if self._measure("u", self.u) >= STATE_LIMIT and self.limits:
            wrapped = STATE_LIMIT - (STATE_LIMIT - self.u) % (2 * STATE_LIMIT)
            self._note("wraps around", wrapped != self.u)
            self.u = wrapped
        self.v = self._decayed(self.v, p.keep.v) + self.u + p.bias
        if p.mapping == "refractory":
            self.v *= ~just_fired
        if self._measure("v", self.v) >= STATE_LIMIT and self.limits:
            self.v = self.v.clip(1 / STATE_UNITS - STATE_LIMIT, STATE_LIMIT - 1 / STATE_UNITS)

        if p.mapping == "atrlif":
            self.r = 0 * self.r if p.keep_r is None else self._decayed(self.r, p.keep_r)
            self.crossing, self.fired = self.v - self.r - p.start_v, self.v - self.r >= p.vth
            self.r = self.r + 2 * p.vth * self.fired
            return self.fired
        sent = self.fired = self.v > p.vth
        self.crossing = self.u - p.start_u if p.mapping == "in-u" else self.v - p.start_v
        self.v = self.v * ~sent
        if p.mapping == "gated":
            self._note("misses a reset", just_fired & ~sent)
            self.crossing, self.fired = self.crossing * ~just_fired, sent & ~just_fired
        if p.lowered:
            self._note("fires", sent)
        return sent

    def _custom(self, current: np.ndarray) -> np.ndarray:
        p, neuron = self.population, self.population.neuron
        assert neuron is not None
        named = rule.Parameters(beta=p.keep.v, threshold=p.vth / p.scale, drop=p.drop)
        resets = 1.0 * (self.v > named.threshold)
        synaptic = p.keep.u * self.u + (current + p.bias) / p.scale
        crossing = _nearest(rule.crossing(self.v, synaptic, resets, named, neuron.terms), neuron.levels)
        self.fired = crossing > named.threshold
        self.u = _nearest(synaptic, neuron.levels)
        self.v = rule.settled(crossing, 1.0 * self.fired, resets, named, neuron.terms)
        self.crossing = self.v * p.scale
        return 1.0 * self.fired

    def _decayed(self, state: np.ndarray, keep: np.ndarray) -> np.ndarray:
        return truncated(state * keep) if self.cuts else state * keep

    def _measure(self, register: str, values: np.ndarray) -> float:
        size = max(float(values.max()), -float(values.min()))
        if self.counts:
            self.peaks[register] = max(self.peaks[register], size)
        return size

    def _note(self, how: str, where: np.ndarray) -> None:
        if not self.fault and where.any():
            self.fault = how, where


def _dense_if_faster(synapses: Synapses) -> Any:
    """The weights as [inputs, outputs], with their exponent applied."""
    weights = synapses.weights.T * 2.0**synapses.exponent
    return weights.toarray() if 20 * weights.nnz > np.prod(weights.shape) else weights


def _nearest(values: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    if levels is None:
        return values
    levels = np.sort(levels).astype(np.float64)
    return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
