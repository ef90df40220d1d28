"""Lava's processes in NumPy, step by step. For a fixed-point Plan it gives Lava's spikes and states bit for bit.

Lava says nothing when a register overflows. The emulator tells how full each one got, and it can leave out one kind of
rounding at a time. It computes in float64, which holds all of Loihi's integers and their products exactly.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.network.portable import reads_membranes
from snn_tsa_lava.custom import advance
from snn_tsa_lava.loihi import CURRENT_LIMIT, INPUT_BITS, LARGEST_STATE, STATE_LIMIT, rounded_input, truncated
from snn_tsa_lava.planning import Plan
from snn_tsa_lava.populations import PerNeuron, Population

EFFECTS = ("input", "state", "range")
"""What fixed point does as it runs: it rounds the input, cuts states to whole bits, and limits their range."""
LIMITS = {"current": CURRENT_LIMIT, "u": STATE_LIMIT, "v": STATE_LIMIT}


class Emulation:
    """What a Plan's processes do with `inputs` [time, batch, ...]. In fixed point they have the named `effects`.

    Attributes:
        spikes: For each layer, which neurons fired, as [time, batch, neurons].
        crossings: The same for the membranes that met the threshold, in the layer's units.
        shares: For each population and register, the largest share of its range that was called for.
        operations: For each population, how many synapses carried something to it, over all samples.
        overflow: The words for the first place at which a layer left its rule, or None.
        notes: The words for each lesser harm. `checked_emulation` adds those for a membrane that saturated.
    """

    def __init__(self, plan: Plan, inputs: np.ndarray, effects: Collection[str] = EFFECTS) -> None:
        self.inputs = inputs
        self.effects = effects if plan.fixed else ()
        self.crossings = {name: np.zeros((*inputs.shape[:2], p.size)) for name, p in plan.layers.items()}
        self.spikes = {name: np.zeros(values.shape, bool) for name, values in self.crossings.items()}
        self.shares = {p: dict.fromkeys(LIMITS, 0.0) for p in plan.populations}
        self.operations: Counter[Population] = Counter()
        self.overflow: str | None = None
        self.notes = input_notes(plan, inputs)

        # Each process is a generator, which takes a step and yields what it sends.
        memory = 1 + max(synapses.delay for p in plan.populations for synapses in p.synapses)
        self._past: deque[ByLayer] = deque([{}] * memory, memory)  # What was sent, latest first.
        processes = {p.name: self._stock(p) if p.stock else self._custom(p) for p in plan.populations}
        for now in range(len(inputs) + plan.lag):
            self._now = now
            sent = {name: next(process) for name, process in processes.items()}
            if now < len(inputs):
                frame = inputs[now].reshape(inputs.shape[1], -1)
                sent[INPUT] = rounded_input(frame) if "input" in self.effects else frame.astype(float)
            self._past.appendleft(sent)

    def _currents(self, p: Population) -> Iterator[np.ndarray]:
        """The current [batch, inputs] that the synapses of `p` deliver at each step."""
        feeds = []
        for synapses in p.synapses:
            weights = synapses.weights.T * 2.0**synapses.exponent
            dense_is_faster = 20 * weights.nnz > prod(weights.shape)
            feeds.append((synapses, weights.toarray() if dense_is_faster else weights, weights.getnnz(1)))
        while True:
            current = np.zeros((self.inputs.shape[1], prod(p.shape) if p.graded else p.size))
            for synapses, weights, fan_out in feeds:
                if (sent := self._past[synapses.delay].get(synapses.source.name)) is not None:
                    delivered = sent @ weights
                    current += np.floor(delivered) if synapses.weights.dtype.kind == "i" else delivered
                    if self._counts(p):
                        self.operations[p] += np.count_nonzero(sent, axis=0) @ fan_out
            self._is_full(p, "current", current)
            yield current

    def _stock(self, p: Population) -> Iterator[np.ndarray]:
        """What a LIF, a LIFRefractory or an ATRLIF sends at each step."""
        u, v, r, fired = p.start_u, p.start_v, np.zeros(1), np.False_
        for current in self._currents(p):
            u = self._decayed(u, p.keep_u) + current
            if self._is_full(p, "u", u):
                wrapped = STATE_LIMIT - (STATE_LIMIT - u) % (2 * STATE_LIMIT)
                self._note(p, "wraps around", wrapped != u)
                u = wrapped
            v = self._decayed(v, p.keep_v) + u + p.bias
            if p.mapping == "refractory":
                v *= ~fired
            if self._is_full(p, "v", v):
                v = v.clip(-LARGEST_STATE, LARGEST_STATE)

            if p.mapping == "atrlif":
                r = self._decayed(r, p.keep_r)
                crossing = v - r - p.start_v
                sent = v - r >= p.vth
                r = r + 2 * p.vth * sent
            else:
                crossing = u - p.start_u if p.mapping == "in-u" else v - p.start_v
                sent = v > p.vth
                v *= ~sent
            if p.lowered:
                self._note(p, "fires", sent)
            if p.gate:  # The spike after a true one is forced, and only clears `v`.
                self._note(p, "misses a reset", fired & ~sent)
                crossing = crossing * ~fired
                fired = sent & ~fired
            else:
                fired = sent
            self._record(p, fired, crossing)
            yield sent.astype(float)

    def _custom(self, p: Population) -> Iterator[np.ndarray]:
        """What one of our own processes sends at each step."""
        u = v = np.zeros(1)
        for current in self._currents(p):
            if p.graded:
                yield current[:, p.windows].max(-1) / 2**p.bits
            else:
                u, v, fired = advance(self._now, u, v, current, **p.rule)
                self._record(p, fired, v * p.scale)
                yield fired

    def _counts(self, p: Population) -> bool:
        """Whether `p` is now at one of the model's steps."""
        return 0 <= self._now - p.lag < len(self.inputs)

    def _decayed(self, state: PerNeuron, keep: PerNeuron) -> np.ndarray:
        return truncated(state * keep) if "state" in self.effects else state * keep

    def _is_full(self, p: Population, register: str, values: np.ndarray) -> bool:
        """Note how much of a register `values` call for, and tell whether they meet a limit."""
        share = max(values.max(), -values.min()) / LIMITS[register]
        if self._counts(p):
            self.shares[p][register] = max(self.shares[p][register], share)
        return share >= 1 and "range" in self.effects

    def _record(self, p: Population, fired: np.ndarray, crossing: np.ndarray) -> None:
        if p.neuron and self._counts(p):
            step = self._now - p.lag
            self.spikes[p.name][step] = fired
            self.crossings[p.name][step] = crossing

    def _note(self, p: Population, how: str, where: np.ndarray) -> None:
        if not self.overflow and self._counts(p) and where.any():
            sample, neuron = np.argwhere(where)[0]
            self.overflow = (
                f"The state of layer {p.layer!r} overflows in fixed point, and {how}: at step {self._now - p.lag}, "
                f"neuron {neuron} of sample {sample} gets more than its registers hold."
            )


def checked_emulation(plan: Plan, inputs: np.ndarray) -> Emulation:
    """Emulate `inputs`, and refuse them if a layer would leave its rule. Note each lesser harm."""
    emulation = Emulation(plan, inputs)
    if emulation.overflow:
        advice = "A stronger leak or a smaller input avoids it"
        for headroom in plan.headroom * 2 ** np.arange(1, 13):
            if not Emulation(replace(plan, headroom=headroom), inputs).overflow:
                advice = f"headroom={headroom:g} makes room for this input, at the price of coarser weights"
                break
        raise UnsupportedModelError(f"{emulation.overflow} {advice}. precision='float' has no such limit.")

    # A `v` that met its limit matters only if the run would have gone otherwise without that limit.
    saturated = [name for name, p in plan.layers.items() if emulation.shares[p]["v"] >= 1]
    if saturated and plan.fixed:
        free = Emulation(plan, inputs, ("input", "state"))
        emulation.notes += [
            f"{name}: its membrane saturated at {STATE_LIMIT / plan.layers[name].scale.max():.3g} either way, which "
            "changed spikes or scores; a larger headroom= avoids that at the price of coarser weights"
            for name in saturated
            if (free.spikes[name] != emulation.spikes[name]).any()
            or (reads_membranes(plan.network, name) and (free.crossings[name] != emulation.crossings[name]).any())
        ]
    return emulation


def input_notes(plan: Plan, inputs: np.ndarray) -> list[str]:
    """Say so if fixed point rounds a small input coarsely, and refuse an input that it cannot hold."""
    if not plan.fixed:
        return []
    limit = 2 ** (23 - INPUT_BITS)
    largest = max(float(inputs.max()), -float(inputs.min()))
    if not largest < limit:
        raise InputError(f"In fixed point the input must lie within {limit} of zero, but it reaches {largest:g}.")
    # An input that keeps 64 levels is rounded no worse than ordinary weights are.
    if largest * 2**INPUT_BITS >= 64 or all((rounded_input(frame) == frame).all() for frame in inputs):
        return []
    return [f"the input, of up to {largest:.3g} in size, is rounded to multiples of 1/{2**INPUT_BITS}"]
