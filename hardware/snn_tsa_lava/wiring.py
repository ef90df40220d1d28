"""A Plan's processes with our own inlet and probes, for a batch of samples. Importing this imports Lava."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snn_tsa_lava import script
from snn_tsa_lava.blueprint import blueprint
from snn_tsa_lava.custom.host import Inlet, Probe
from snn_tsa_lava.plan import Plan
from snn_tsa_lava.readings import probe_path, row_type


class Circuit(NamedTuple):
    inlet: Inlet
    processes: dict[str, Any]


def build(plan: Plan, batch: int) -> Circuit:
    inlet = Inlet(plan.network.input_shape if batch == 1 else (batch, *plan.network.input_shape))
    network = blueprint(plan)
    for synapses in network["synapses"]:
        synapses["graded"] = True  # Spikes of size 1 give the same sums, and the simulator finds them twice as fast.
    return Circuit(inlet, script.build(network, inlet, batch, graded=True, bits=network["input_bits"]))


def play(circuit: Circuit, inputs: np.ndarray) -> None:
    circuit.inlet.proc_params["data"] = inputs.reshape(len(inputs), -1)


def add_probes(plan: Plan, circuit: Circuit, folder: Path, batch: int) -> None:
    for name, population in plan.layers.items():
        probe, process = Probe(probe_path(plan, folder, name), row_type(plan, name, batch)), circuit.processes[name]
        circuit.processes[plan.sender(name)].s_out.connect(probe.s_in)
        probe.u.connect_var(process.r if population.mapping == "atrlif" else process.u)
        probe.v.connect_var(process.v)
