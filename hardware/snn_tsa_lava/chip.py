"""An estimate of what a network needs of one Loihi 2 chip, and of what keeps it off one. None of it ran on a chip.

The cores and the widths of registers come from Lava's source. The size of a core comes from second-hand summaries of
Intel's technology brief.
"""

from math import ceil, prod

import numpy as np

from snn_tsa.values.network import INPUT
from snn_tsa_lava.fixed import EXPONENTS, LONGEST_DELAY
from snn_tsa_lava.plan import Plan, Population
from snn_tsa_lava.registers import Usage

CORES = 128
NEURONS_PER_CORE = 8192
BYTES_PER_CORE = 192 * 1024
ATRLIF_THRESHOLD = 4095


def cores(population: Population) -> int:
    """The cores that one population needs to itself.

    A neuron's state takes 6 bytes. A weight takes 1 in a dense matrix, and 3 in a sparse one.
    """
    memory = 6 * population.size + sum(min(prod(s.weights.shape), 3 * s.weights.nnz) for s in population.synapses)
    return ceil(max(population.size / NEURONS_PER_CORE, memory / BYTES_PER_CORE))


def obstacles(plan: Plan, usage: Usage | None = None) -> list[str]:
    """Each reason why a Plan would not run on one chip, on the input whose `usage` is given, or else on spikes."""
    input_bits = usage.input_bits if usage else 0
    needed = sum(map(cores, plan.populations.values()))
    found = [f"it needs about {needed} cores, and a chip has {CORES}"] if needed > CORES else []
    for name, population in plan.populations.items():
        found += [f"layer {population.layer} {words}" for words in _obstacles(plan, population, input_bits)]
        if usage and plan.fixed and population.stock and usage.shares[name]["current"] >= 1:
            found.append(f"the input current of layer {population.layer} needs more than 16 bits, so raise headroom=")
    return list(dict.fromkeys(found))


def _obstacles(plan: Plan, population: Population, input_bits: int) -> list[str]:
    if population.windows is not None:
        passing = f"a separate sum or a delay of over {LONGEST_DELAY} steps"
        what = "max pooling" if population.windows.shape[1] > 1 else passing
        return [f"needs {what} of currents or of the input, which no stock process does"]
    if population.mapping == "custom":
        return ["is no stock process, unless approximate=True changes its rule"]
    found = []
    if population.mapping == "refractory":
        found.append("is a LIFRefractory, which has only a float model")
    if any(np.ptp(keep) for keep in population.keep):
        found.append("has a decay for each neuron, and Lava documents one for a whole process")
    if plan.fixed and population.mapping == "atrlif" and population.vth.max() > ATRLIF_THRESHOLD:
        found.append("needs a threshold of more than ATRLIF's 12 bits")
    for synapses in population.synapses:
        source = plan.populations.get(synapses.source)
        exponent = synapses.exponent - input_bits * (synapses.source == INPUT)
        if plan.fixed and exponent not in EXPONENTS and (source is None or source.stock):
            return [*found, f"needs a weight exponent of {exponent}, and only -8 to 7 are known to work"]
    return found
