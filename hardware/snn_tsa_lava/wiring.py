"""A Plan as connected Lava processes, with a batch's samples side by side. Importing this imports Lava."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lava.proc.lif.process import LIF, LIFRefractory
from lava.proc.sparse.process import DelaySparse, Sparse

from snn_tsa.values.network import INPUT
from snn_tsa_lava.custom.host import Inlet, Probe
from snn_tsa_lava.custom.neurons import RuleLIF
from snn_tsa_lava.fixed import shift_of
from snn_tsa_lava.matrices import Matrix, flat, side_by_side
from snn_tsa_lava.plan import CLOCK, Plan, Synapses, neuron_of
from snn_tsa_lava.readings import probe_path


class Circuit(NamedTuple):
    inlet: Inlet
    layers: dict[str, Any]


def build(plan: Plan, batch: int) -> Circuit:
    inlet = Inlet(plan.network.input_shape if batch == 1 else (batch, *plan.network.input_shape))
    layers = {name: _neurons(plan, name, batch) for name in plan.populations}
    sources = {INPUT: inlet, **layers}
    if any(s.source == CLOCK for population in plan.populations.values() for s in population.synapses):
        # Each clock neuron climbs from `v` by 1 a step, and fires at every step once it is above 0.
        start = np.array([1 - population.lag for population in plan.populations.values()])
        sources[CLOCK] = LIF(shape=start.shape, v=start, bias_mant=1, vth=0)
    for index, (name, population) in enumerate(plan.populations.items()):
        for synapses in population.synapses:
            if synapses.source == CLOCK:
                weights = synapses.weights[np.tile(np.arange(len(population.scale)), batch)]
                weights = Matrix(
                    (weights.data, weights.indices + index, weights.indptr), (weights.shape[0], len(layers))
                )
            else:
                weights = side_by_side(synapses.weights, batch)
            process = _synapses(synapses, weights, plan.fixed)
            sources[synapses.source].s_out.connect(process.s_in)
            process.a_out.connect(layers[name].a_in)
    return Circuit(inlet, layers)


def play(circuit: Circuit, inputs: np.ndarray) -> None:
    circuit.inlet.proc_params["data"] = inputs.reshape(len(inputs), -1)


def add_probes(plan: Plan, circuit: Circuit, folder: Path) -> None:
    for name, layer in circuit.layers.items():
        probe = Probe(layer, probe_path(plan, folder, name), plan.fixed)
        layer.s_out.connect(probe.s_in)
        probe.u.connect_var(layer.u)
        probe.v.connect_var(layer.v)


def _neurons(plan: Plan, name: str, batch: int) -> Any:
    def each(values: np.ndarray) -> Any:
        return np.tile(values, batch) if np.ptp(values) else values[0].item()

    population, neuron = plan.populations[name], neuron_of(plan.network, name)
    common = {"shape": (batch * len(population.scale),), "du": each(population.du), "dv": each(population.dv)}
    if population.mapping == "custom":
        vth = each(flat(neuron.threshold, plan.network.layers[name].shape))
        return RuleLIF(**common, vth=vth, terms=neuron.terms, levels=neuron.levels, lag=population.lag, name=name)
    kind = LIFRefractory if population.mapping == "refractory" else LIF
    return kind(**common, vth=population.vth, name=name)


def _synapses(synapses: Synapses, weights: Matrix, fixed: bool) -> Any:
    options = {"weights": weights, "num_message_bits": 24 if synapses.source == INPUT else 0}
    if fixed:
        options["weight_exp"] = shift_of(synapses)
    if not synapses.delay or not weights.nnz:
        return Sparse(**options)
    delays = Matrix((np.full(weights.nnz, synapses.delay), weights.indices, weights.indptr), weights.shape)
    return DelaySparse(**options, delays=delays, max_delay=synapses.delay)
