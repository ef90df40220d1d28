"""How full Loihi's registers get on an input. Lava says nothing when one overflows, so the emulator finds out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.readouts import reads_spikes
from snn_tsa_lava.emulator import Emulation, Overflow, emulate
from snn_tsa_lava.fixed import CURRENT_LIMIT, STATE_LIMIT
from snn_tsa_lava.plan import INPUT_BITS, Plan
from snn_tsa_lava.planning import make_plan

LIMITS = {"current": CURRENT_LIMIT, "u": STATE_LIMIT, "v": STATE_LIMIT}
CELLS_AT_ONCE = 40_000_000


@dataclass
class Usage:
    """What an input asks of a Plan's processes.

    Attributes:
        shares: For each population and register, the largest share of its range that was called for.
        operations: For each population, the synaptic operations that reached it, as a mean for one sample.
        input_bits: How many bits after the binary point the input is sent with. Whole numbers need none.
        notes: The words for each layer whose membrane saturated in a way that mattered.
    """

    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    operations: dict[str, float] = field(default_factory=dict)
    input_bits: int = 0
    notes: list[str] = field(default_factory=list)


def usage_of(plan: Plan, inputs: np.ndarray) -> Usage:
    """Emulate `inputs`, and refuse them if a layer would then leave its rule."""
    usage, saturated = Usage(input_bits=INPUT_BITS * any((frame % 1).any() for frame in inputs)), []
    for samples in batches(plan, inputs):
        emulation = emulate(plan, inputs[:, samples])
        if overflow := emulation.overflow:
            raise UnsupportedModelError(_words(plan, inputs, overflow._replace(sample=overflow.sample + samples.start)))
        for name, peaks in emulation.peaks.items():
            before = usage.shares.get(name, {})
            usage.shares[name] = {key: max(peak / LIMITS[key], before.get(key, 0)) for key, peak in peaks.items()}
            usage.operations[name] = usage.operations.get(name, 0) + emulation.operations[name] / inputs.shape[1]
        saturated += _saturated(plan, inputs[:, samples], emulation) if plan.fixed else []
    usage.notes = [
        f"{name}: its membrane saturated at {STATE_LIMIT / plan.populations[name].scale.max():.3g} either way, which "
        "changed spikes or scores; a larger headroom= avoids that at the price of coarser weights"
        for name in dict.fromkeys(saturated)
    ]
    return usage


def batches(plan: Plan, inputs: np.ndarray, most: float = np.inf) -> Iterator[slice]:
    """The samples of `inputs` in batches of even size that fit in memory, and hold at `most` so many."""
    count = inputs.shape[1]
    most = max(1, min(most, CELLS_AT_ONCE // (len(inputs) * cells_per_step(plan.network))))
    for samples in np.array_split(np.arange(count), -(-count // most)):
        yield slice(int(samples[0]), int(samples[-1]) + 1)


def _saturated(plan: Plan, inputs: np.ndarray, emulation: Emulation) -> list[str]:
    """The layers whose `v` met its limit, if the run would have gone otherwise without it."""
    layers = [name for name, p in plan.layers.items() if emulation.peaks[name]["v"] >= STATE_LIMIT]
    if not layers:
        return []
    free, network = emulate(plan, inputs, ("input", "state")), plan.network
    read = {c.source for c in network.connections if c.signal == "membranes"}
    read |= set() if reads_spikes(network, network.output) else {network.output}
    return [
        name
        for name in layers
        if not np.array_equal(free.spikes[name], emulation.spikes[name])
        or (name in read and not np.array_equal(free.crossings[name], emulation.crossings[name]))
    ]


def _words(plan: Plan, inputs: np.ndarray, overflow: Overflow) -> str:
    advice = "A stronger leak or a smaller input avoids it"
    for doublings in range(1, 13):
        options = replace(plan.options, headroom=plan.options.headroom * 2**doublings)
        roomier = make_plan(plan.unrounded, options)
        if not any(emulate(roomier, inputs[:, samples]).overflow for samples in batches(plan, inputs)):
            advice = f"headroom={options.headroom:g} makes room for this input, at the price of coarser weights"
            break
    return (
        f"The state of layer {overflow.layer!r} overflows in fixed point, and {overflow.how}: at step {overflow.step}, "
        f"neuron {overflow.neuron} of sample {overflow.sample} gets more than its registers hold. {advice}. "
        "precision='float' has no such limit."
    )
