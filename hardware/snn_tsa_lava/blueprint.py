"""A Plan as the arguments that Lava's processes take. `script.build` makes the processes from them."""

from typing import Any

import numpy as np

from snn_tsa.values.network import INPUT
from snn_tsa_lava.fixed import DECAY_UNITS, STATE_UNITS, bias_parts
from snn_tsa_lava.plan import INPUT_BITS, PROCESSES, Plan, Population, Synapses


def blueprint(plan: Plan, custom: str = "snn_tsa_lava.custom.neurons") -> dict[str, Any]:
    """Plain dicts, lists, numbers and arrays. `custom` is the module from which our own processes are imported."""
    layers = {
        name: {
            "sender": plan.sender(name),
            "lag": plan.populations[plan.sender(name)].lag,
            "shape": [int(size) for size in plan.network.layers[name].shape],
        }
        for name in plan.layers
    }
    return {
        "select_tag": select_tag(plan),
        "input_shape": [int(size) for size in plan.network.input_shape],
        "input_bits": INPUT_BITS * plan.fixed,
        "layers": layers,
        "neurons": {name: _neurons(population, plan.fixed, custom) for name, population in plan.populations.items()},
        "synapses": [
            _synapses(plan, synapses, name)
            for name, population in plan.populations.items()
            for synapses in population.synapses
        ],
    }


def select_tag(plan: Plan) -> str:
    return "fixed_pt" if plan.fixed else "floating_pt"


def _neurons(p: Population, fixed: bool, custom: str) -> dict[str, Any]:
    """The arguments that differ between neurons are under "each", and the others under "shared"."""
    shared: dict[str, Any] = {}
    if p.windows is not None:
        values, shared = {}, {"inputs": p.synapses[0].weights.shape[0], "windows": p.windows}
    elif p.neuron is not None:
        values = {"alpha": p.keep.u, "beta": p.keep.v, "threshold": p.vth / p.scale, "scale": p.scale, "bias": p.bias}
        values["drop"], levels = p.drop, p.neuron.levels
        shared = {"reset": list(p.neuron.terms), "lag": p.lag, "levels": None if levels is None else levels.tolist()}
    else:
        values = _stock(p, fixed)
    shared |= {key: array[0].item() for key, array in values.items() if not np.ptp(array)}
    module = f"lava.proc.{'atrlif' if p.mapping == 'atrlif' else 'lif'}.process" if p.stock else custom
    return {
        "process": f"{module}.{PROCESSES[p.mapping]}",
        "size": p.size,
        "shared": shared,
        "each": {key: array for key, array in values.items() if key not in shared},
    }


def _stock(p: Population, fixed: bool) -> dict[str, np.ndarray]:
    def whole(values: np.ndarray, units: int) -> np.ndarray:
        return np.rint(values * units).astype(np.int64) if fixed else values

    du, dv = 1 - p.keep.u - fixed / DECAY_UNITS, 1 - p.keep.v  # Loihi adds 1 to `du`.
    u, v, vth = whole(p.start_u, STATE_UNITS), whole(p.start_v, STATE_UNITS), whole(p.vth, 1)
    bias = dict(zip(("bias_mant", "bias_exp"), bias_parts(p.bias) if fixed else [p.bias], strict=False))
    if p.mapping != "atrlif":
        return {"du": whole(du, DECAY_UNITS), "dv": whole(dv, DECAY_UNITS), "vth": vth, "u": u, "v": v, **bias}
    # ATRLIF takes its decays as fractions in fixed point, too.
    decays = {"delta_i": du, "delta_v": dv, "delta_r": np.ones(1) if p.keep_r is None else 1 - p.keep_r}
    return {**decays, "theta": vth, "theta_0": vth, "theta_step": 0 * vth, "i": u, "v": v, **bias}


def _synapses(plan: Plan, synapses: Synapses, target: str) -> dict[str, Any]:
    source = None if synapses.source == INPUT else plan.populations[synapses.source]
    weights = synapses.weights.tocsr().astype(np.int32 if plan.fixed else np.float64)
    weights.eliminate_zeros()
    return {
        "source": synapses.source,
        "target": target,
        "delay": int(synapses.delay) if weights.nnz else 0,
        "weight_exp": synapses.exponent - (source.bits if source else 0),
        "graded": source is None or source.mapping == "max",
        "shape": [int(size) for size in weights.shape],
        "weights": weights.data,
        "columns": weights.indices,
        "row_starts": weights.indptr,
    }
