"""An estimate of whether a network fits one Loihi 2 chip. Nothing here was checked on one.

The cores, the delay and the input's width come from Lava's source. The size of a core comes from
second-hand summaries of Intel's technology brief.
"""

from math import ceil, prod

import numpy as np

from snn_tsa.values.recording import Recording
from snn_tsa_lava.plan import Plan, Population
from snn_tsa_lava.readings import currents

CORES = 128
NEURONS_PER_CORE = 8192
BYTES_PER_CORE = 192 * 1024
LONGEST_DELAY = 63
CURRENT_LIMIT = 2**15


def cores(plan: Plan) -> int:
    """The cores needed, if no two layers share one."""
    return sum(map(_cores, plan.populations.values()))


def obstacles(plan: Plan, recording: Recording) -> list[str]:
    """Each reason why the processes that made `recording` would not run on one chip."""
    found = [f"a chip has {CORES} cores"] if cores(plan) > CORES else []
    fired = {name: spikes != 0 for name, spikes in recording.spikes.items()}
    for name, population in plan.populations.items():
        if population.mapping == "custom":
            found.append(f"{name} is no stock process")
        if any(synapses.delay > LONGEST_DELAY for synapses in population.synapses):
            found.append(f"{name} needs a delay of over {LONGEST_DELAY} steps")
        if plan.fixed and np.abs(currents(plan, name, recording.inputs, fired)).max() >= CURRENT_LIMIT:
            found.append(f"the input current of {name} needs more than 16 bits")
    return found


def _cores(population: Population) -> int:
    """A neuron's state takes 6 bytes. A weight takes 1 in a dense matrix, and 3 in a sparse one."""
    neurons = len(population.scale)
    memory = 6 * neurons + sum(min(prod(s.weights.shape), 3 * s.weights.nnz) for s in population.synapses)
    return ceil(max(neurons / NEURONS_PER_CORE, memory / BYTES_PER_CORE))
