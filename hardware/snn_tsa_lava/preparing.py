"""The checked Plan for a precision, and the words for each way in which a run departs from the model."""

from collections.abc import Iterable

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa.values.network import Network
from snn_tsa_lava.fixed import INPUT_BITS, as_graded, fixed_plan
from snn_tsa_lava.plan import Plan, float_plan
from snn_tsa_lava.refusals import check_mappable


def make_plan(network: Network, precision: str) -> Plan:
    check_mappable(network, precision)
    return fixed_plan(network) if precision == "fixed" else float_plan(network)


def plan_notes(plan: Plan) -> list[str]:
    """The changed rules, and the layers that lost most of their weights."""
    return [*plan.approximations] + [
        f"{name}: {'nearly all' if share >= 0.9 else 'most'} of its weights ({share:.1%}) became zero, "
        "because 8 bits cannot hold them beside its largest"
        for name, share in plan.zeroed.items()
        if share > 0.5
    ]


def input_notes(plan: Plan, inputs: np.ndarray) -> list[str]:
    """Say so if fixed point rounds the input, and refuse an input that it cannot hold."""
    if not plan.fixed:
        return []
    limit, largest = 2 ** (23 - INPUT_BITS), max(float(inputs.max()), -float(inputs.min()))
    if not largest < limit:
        raise InputError(f"In fixed point the input must lie within {limit} of zero, but it reaches {largest:g}.")
    if inputs.dtype.kind != "f" or all(
        np.array_equal(as_graded(row), row * np.float64(2**INPUT_BITS)) for row in inputs
    ):
        return []
    return [f"the input, of up to {largest:.3g} in size, is rounded to multiples of 1/{2**INPUT_BITS}"]


def saturation_notes(layers: Iterable[str]) -> list[str]:
    return [f"{name}: its membrane saturated at the limit of 24 bits" for name in dict.fromkeys(layers)]


def warn_of(notes: list[str]) -> None:
    if notes:
        warn(f"In fixed point, Lava runs an approximation of this network. {'; '.join(notes)}.")
