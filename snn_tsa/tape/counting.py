"""The synaptic operations on a tape: how often two nonzero numbers meet in a matrix product or a convolution.

Each count is a pair, of accumulates and multiply-accumulates. A product is an accumulate if a signal's vector, or its
image in a convolution, holds only 0, 1 and -1. Both factors may be signals, as in attention.
"""

from collections import defaultdict
from collections.abc import Container
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.tape.elementwise import is_cellwise, place_of
from snn_tsa.tape.entries import Call, Operand, is_signal, operands_in
from snn_tsa.tape.flow import factors_of
from snn_tsa.tape.layers import Circuit
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.tape.rules import RULES
from snn_tsa.tape.torch_internals import tree_map_only
from snn_tsa.values.network.graph import ByLayer


def operations_on(circuit: Circuit, rest: str) -> ByLayer:
    """The counts of all samples together, by the layer that they feed. What feeds none has the name `rest`."""
    calls = circuit.flow.calls
    layers = circuit.layers.values()
    names: dict[float, str] = {crossing.position: layer.name for layer in layers for crossing in layer.crossings}
    reached = _first_reached(calls, names)
    counts = {call: count for call in calls.values() if (count := _count(call)) is not None}
    # The last step's product may come too late to reach a layer. It belongs where its weights lead at other steps.
    usual = {_weights_of(call): names[reached[call]] for call in counts if reached[call] in names}
    totals: ByLayer = {}
    seen = set()
    for call, count in counts.items():
        name = names.get(reached[call]) or usual.get(_weights_of(call), rest)
        product = reached[call], *map(place_of, operands_in(call.args))
        # A neuron may work out the same current twice for one step, as snnTorch's do to reset to zero.
        if not (name in call.modules and product in seen):
            totals[name] = totals.get(name, 0) + count
        seen.add(product)
    return totals


def product_count(left: Tensor, right: Tensor, signals: tuple[bool, bool] = (True, True)) -> np.ndarray:
    """The count of `left @ right`. `signals` says which of the two are signals, and not weights."""
    met = []
    multiplied = []
    for vectors, signal in zip((left, right.mT), signals, strict=True):
        nonzero = vectors != 0
        met.append(nonzero.sum(-2))
        multiplied.append((nonzero & ~_are_binary(vectors)[..., None]).sum(-2) if signal else met[-1])
    total, multiplications = ((a * b).sum().item() for a, b in (met, multiplied))
    return np.array([total - multiplications, multiplications], float)


def convolution_count(images: Tensor, weight: Tensor, *options: Any) -> np.ndarray:
    """The count of `torch.convolution(images, weight, None, *options)`."""
    met = torch.convolution((images != 0).float(), (weight != 0).float(), None, *options)
    each = met.round().flatten(1).sum(1, dtype=torch.float64)
    binary = _are_binary(images.flatten(1))
    return np.array([each[binary].sum().item(), each[~binary].sum().item()])


def _are_binary(vectors: Tensor) -> Tensor:
    return ((vectors == 0) | ((vectors.abs() - 1).abs() < 1e-6)).all(-1)


def _count(call: Call) -> np.ndarray | None:
    """None for a call without synapses. NaN for one that combines matrices in a way that is not known here."""
    if call.name == "convolution":
        images, weight, _, *options = tree_map_only(Operand, _values, call.args)
        return convolution_count(images, weight, *options)
    if call.name in WEIGHTED:
        a, b = factors_of(call)
        return product_count(_values(a), _values(b), (is_signal(a), is_signal(b)))
    if call.name == "_scaled_dot_product_flash_attention_for_cpu":
        args, kwargs = tree_map_only(Operand, _values, [call.args, call.kwargs])
        return _attention_count(*args, **kwargs)
    if call.name in RULES or call.name in ("complex", "polar") or is_cellwise(call):
        return None
    matrices = [o for o in operands_in(call.args) if o.place.ndim > 1 and o.is_float]
    return np.full(2, np.nan) if len(matrices) > 1 or call.name == "addmv" else None


def _attention_count(
    query: Tensor, key: Tensor, value: Tensor, dropout: float = 0, is_causal: bool = False, **options: Any
) -> np.ndarray:
    """torch's fused attention is two products. Attending to an identity matrix gives the shares between them."""
    key, value = (part.repeat_interleave(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
    identity = torch.eye(key.shape[-2]).to(key).expand(*key.shape[:-1], -1)
    shares = F.scaled_dot_product_attention(query, key, identity, is_causal=is_causal, **options)
    return product_count(query, key.mT) + product_count(shares, value)


def _first_reached(calls: dict[int, Call], crossings: Container[float]) -> dict[Call, float]:
    """For each call, the position of the first of the `crossings` that depends on it, or infinity if none does."""
    by_storage: dict[int, float] = defaultdict(lambda: np.inf)
    reached = {}
    for position, call in reversed(calls.items()):
        first = reached[call] = position if position in crossings else min(by_storage[x.key] for x in call.results)
        for operand in call.signals:
            by_storage[operand.key] = min(first, by_storage[operand.key])
    return reached


def _weights_of(call: Call) -> tuple[Any, ...]:
    return call.module, *(operand.key for operand in operands_in(factors_of(call)) if not is_signal(operand))


def _values(operand: Operand) -> Tensor:
    return operand.restored(operand.values) if operand.restored else operand.values.to_dense()
