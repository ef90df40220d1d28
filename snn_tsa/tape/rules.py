"""Each of torch's operations as a linear map, at the values that it had in a run.

Under the rule `GRADIENT` that is its derivative. Under `PATH` the map gives the operation's result exactly:

- a linear operation is itself, and a maximum passes on its winner. Tied winners share;
- a function of one value is its secant from zero, so ReLU and tanh have the gain `f(a) / a`;
- a product of two signals gives half to each, unless one only gates the other;
- a denominator, also that of a norm, is a constant;
- a softmax has its mean slope on the way from equal values.

Under both, a function of one cell of the input or of one spike has its chord, as `elementwise.py` describes.

`UNWEIGHTED` is `PATH` with every weight set to 1. `REACH` only shows which cells are connected.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.functional import vjp

from snn_tsa.tape.elementwise import MOVES, SUMS, is_cellwise, selection_of
from snn_tsa.tape.entries import Call, Operand, is_signal, operands_in, stored, values_of, viewed
from snn_tsa.tape.flow import SELECTIONS, ZERO, Flow, factors_of, makes_spikes, terms_of
from snn_tsa.tape.torch_internals import schema_of, tree_leaves, tree_map_only
from snn_tsa.values.network.operations import AvgPool, MaxPool, Shape

PATH, GRADIENT, UNWEIGHTED, REACH = "path", "gradient", "unweighted", "reach"
aten = torch.ops.aten
SUMMARIES = set(
    "sum mean cumsum embedding masked_select index_add scatter scatter_add diag_embed trace col2im avg_pool2d "
    "avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d "
    "upsample_trilinear3d native_dropout".split()
)
"""The operations that are linear in their values, besides products and those that only move cells."""


class NoRule(Exception):
    """The operation `args[0]` cannot be written as a linear map under `PATH`."""


@dataclass(slots=True)
class Gains:
    """`sum(gain * value for value, gain in terms) + constant + remainder`, cell by cell.

    The `constant` counts as a bias. The `remainder` is what rounding or a bound has added.
    """

    terms: list[tuple[Any, Any]]
    constant: Any = 0
    remainder: Tensor | None = None


@dataclass(slots=True)
class LinearMap:
    """A linear map of `operands` that mixes cells. `transposed` takes slopes back to each of them."""

    operands: list[Operand]
    transposed: Callable[[Tensor], Sequence[Tensor | None]]


Form = Gains | LinearMap


class Context:
    """The rule in force, for calls of one `flow`."""

    def __init__(self, flow: Flow, rule: str) -> None:
        self.flow = flow
        self.dtype = flow.dtype
        self.rule = rule
        self.reaches = rule == REACH
        self.on_paths = rule in (PATH, UNWEIGHTED)
        self._levels: dict[int, list[Tensor]] = {}

    def form(self, call: Call) -> Form:
        """The linear map of a call."""
        if self.flow.lineage(call.result).kind == ZERO:
            return Gains([])
        if call.result.restored or call.signals[0].restored:
            return _complex(self, call)
        if same := self.flow.unchanged(call) or (self.rule == GRADIENT and self.flow.bounded_count(call)):
            return Gains([(same, 1)])
        if call.position in self.flow.lookups:
            return _lookup(self, call)
        if call.position in self.flow.elementwise and not _is_affine(call) and (form := _chord(self, call)):
            return form
        return RULES.get(call.name, _any_other)(self, call)

    def levels(self, operand: Operand) -> list[Tensor]:
        """What an elementwise function would hold for silence, and for one spike."""
        flow = self.flow
        position = flow.lineage(operand).maker
        if position not in flow.elementwise:
            crossing = flow.crossings.get(position)
            return list(map(operand.filled, (crossing.rest, crossing.peak) if crossing else (0, 1)))
        call = flow.calls[position]
        if position not in self._levels:
            each = zip(*map(self.levels, call.signals), strict=True)
            self._levels[position] = [stored(replay(call, call.signals, *v), call.result.place) for v in each]
        return [viewed(cells, operand.place) for cells in self._levels[position]]

    def real(self, value: Any) -> Any:
        """The values of an argument, as floats."""
        value = values_of(value)
        return value.to(self.dtype) if isinstance(value, Tensor) else value

    def weight(self, factor: Any) -> Any:
        """The values that slopes meet, as the rule sees them. `UNWEIGHTED` hides constants, and `REACH` signals too."""
        value = self.real(factor)
        if self.rule in (PATH, GRADIENT) or (self.on_paths and is_signal(factor)):
            return value
        if not isinstance(value, Tensor):
            return 1
        shows_connections = self.reaches and not is_signal(factor) and value.any()
        return value.abs().sign_() if shows_connections else torch.ones_like(value)

    def shares(self, call: Call) -> dict[Operand, float]:
        """The share of a product that each factor gets. Spikes that gate a membrane, as a reset does, get none."""
        factors = [factor for factor in factors_of(call) if is_signal(factor)]
        credited = self.flow.credited.get(call.position, factors)
        if self.on_paths:
            return {x: 1 / len(credited) for x in credited}
        return {x: 1 for x in factors if x in credited or call.name != "mul" or not self.flow.is_spikes(x)}


RULES: dict[str, Callable[[Context, Call], Form]] = {}


def _rule(names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _connected(call: Call) -> Gains:
    """Under `REACH`, the form of a call that works cell by cell."""
    return Gains([(operand, 1) for operand in call.signals])


def _is_affine(call: Call) -> bool:
    if call.name == "_to_copy":
        return call.result.place.dtype is not torch.bool
    if call.name in SELECTIONS:
        return makes_spikes(call) or call.floats == call.signals
    scales = call.name in ("mul", "neg") or (call.name == "div" and not call.site and is_signal(call.args[0]))
    return call.name in SUMS or call.name in MOVES or (scales and call.is_unary)


def _chord(c: Context, call: Call) -> Form | None:
    """The chord of an elementwise function, or None if that is not finite at silence, as a logarithm is not."""
    if c.reaches:
        return _connected(call)
    operands = call.signals
    both = [*operands, call.result]
    lows, ones = zip(*(map(c.real, c.levels(operand)) for operand in both), strict=True)
    if not (lows[-1] + ones[-1]).isfinite().all():
        return None
    moves = list(map(torch.sub, map(c.real, both), lows))
    silent = reduce(torch.logical_and, (move == 0 for move in moves[:-1]))
    *moves, change = (torch.where(silent, one - low, move) for move, low, one in zip(moves, lows, ones, strict=True))
    size = sum(map(abs, moves))
    gains = [(change * move.sign() / size).nan_to_num(0, 0, 0) for move in moves]
    constant = lows[-1] - sum(map(torch.mul, gains, lows))
    return Gains(list(zip(operands, gains, strict=True)), constant)


def _lookup(c: Context, call: Call) -> Form:
    """A token's credit is that of all that was looked up for it."""
    tokens = call.signals[0]
    return LinearMap([tokens], lambda g: [(g * c.weight(call.result)).reshape(tokens.cells, -1).sum(1)])


def _complex(c: Context, call: Call) -> Form:
    """An operation with complex numbers, which the tape holds as pairs."""
    x = call.signals[0]
    result = call.result.values
    if call.name == "abs" and not c.reaches:
        direction = (x.values / result[..., None]).nan_to_num(0, 0, 0)
        return LinearMap([x], lambda g: [g[..., None] * direction])
    scales = call.name in ("mul", "mm", "bmm", "sum", "mean") and call.is_unary
    linear = scales or call.name in {*MOVES, *SUMS, "complex"} or call.name.startswith("_fft")
    if not linear and c.on_paths:
        raise NoRule(call)
    return _replayed(c, call, call.floats)


@_rule("_softmax _log_softmax")
def _softmax(c: Context, call: Call) -> Form:
    x, axis = call.args[:2]
    if c.rule == GRADIENT:
        return _any_other(c, call)
    if c.reaches:
        return LinearMap([x], lambda g: [g + g.mean(axis, keepdim=True)])
    on_the_way = [call.function(c.real(x) * (k + 0.5) / 8, axis, False) for k in range(8)]
    backward = getattr(aten, f"{call.name}_backward_data")
    return LinearMap([x], lambda g: [torch.stack([backward(g, y, axis, c.dtype) for y in on_the_way]).mean(0)])


@_rule(
    "clone _to_copy copy fill zero neg logical_not bitwise_not round ceil fake_quantize_per_tensor_affine_cachemask "
    "fake_quantize_per_channel_affine_cachemask _fake_quantize_per_tensor_affine_cachemask_tensor_qparams "
    "_fused_moving_avg_obs_fq_helper"
)
def _copy(c: Context, call: Call) -> Form:
    name = call.name
    result = call.result
    if name == "zero":
        return Gains([])
    x = call.args[1] if name in ("copy", "fill") else call.args[0]
    if name in ("neg", "logical_not", "bitwise_not"):
        return Gains([(x, 1 if c.reaches else -1)], 0 if name == "neg" else 1)
    rounds = name not in ("clone", "_to_copy", "copy", "fill") or not result.is_float
    if rounds and is_signal(x) and c.rule == PATH:
        return Gains([(x, 1)], remainder=c.real(result) - c.real(x))
    return Gains([(x, 1)])


@_rule("gt")
def _any_spikes(c: Context, call: Call) -> Form:
    """`spikes > 0`. Every other comparison of a signal is a crossing, or a gate."""
    if not is_signal(x := call.args[0]) or not c.flow.is_spikes(call.result):
        return _any_other(c, call)
    spikes = c.real(x)
    return Gains([(x, torch.where(spikes > 0, 1 / spikes, spikes == 0))])


@_rule("add sub rsub")
def _sum(c: Context, call: Call) -> Form:
    cancelled = c.flow.cancelled.get(call.position)
    return Gains([(x, 1 if c.reaches else factor) for x, factor in terms_of(call) if x is not cancelled])


@_rule("mul logical_and bitwise_and")
def _product(c: Context, call: Call) -> Form:
    a, b = call.args
    shares = c.shares(call)
    terms = [(x, times(c.weight(y), shares[x])) for x, y in ((a, b), (b, a)) if x in shares]
    value, gate = (a, b) if a in shares else (b, a)
    shift = c.rule == PATH and is_signal(gate) and gate not in shares and c.flow.maker(value, *SUMS)
    if shift and shift.is_unary and c.flow.membranes[shift.signals[0]] & c.flow.lineage(gate).made_of:
        # In `u - spikes * (u - v_reset)`, the spikes bring in `v_reset`, as in any other spelling of that reset.
        level = replay(shift, shift.signals, shift.signals[0].zeros(c.dtype)).view(value.shape)
        return Gains([*terms, (gate, level)], -level * c.real(gate))
    return Gains(terms)


@_rule("div")
def _quotient(c: Context, call: Call) -> Form:
    a, b = call.args[:2]
    if c.reaches:
        return _connected(call)
    if c.rule == GRADIENT and is_signal(b):
        return Gains([(a, 1 / c.real(b)), (b, -c.real(call.result) / c.real(b))])
    if not is_signal(a):
        raise NoRule(call)
    return Gains([(a, 1 / c.weight(b))])


@_rule("where masked_fill index_put")
def _selection(c: Context, call: Call) -> Form:
    if (parts := selection_of(call)) is None:
        into, (mask, *_), new = call.args[:3]
        if c.rule == PATH and is_signal(mask) and mask.shape == into.shape and _shifts(c.flow, new, into):
            return Gains([(mask, c.real(call.result) - c.real(into)), (into, 1)])
        return _linear(c, call)
    condition, yes, no = parts
    may_reset = c.rule == PATH and is_signal(condition) and c.flow.is_spikes(condition)
    shift = may_reset and c.flow.maker(yes, "add", "sub")
    if makes_spikes(call) or (shift and shift.signals == [no]):
        return Gains([(condition, 1 if c.reaches else c.real(yes) - c.real(no)), (no, 1)])
    if may_reset and not is_signal(yes):
        return Gains([(condition, c.real(yes)), (no, 1 - c.real(condition))])
    if c.reaches and is_signal(condition):
        return Gains([(yes, 1), (no, 1)])
    return Gains([(yes, c.real(condition)), (no, 1 - c.real(condition))])


def _shifts(flow: Flow, new: Operand, old: Operand) -> bool:
    """Whether `new` is some cells of `old` and a constant, as in `u[fired] -= threshold`."""
    shift = flow.maker(new, "add", "sub")
    indexed = shift and not is_signal(shift.args[1]) and flow.before(shift.args[0], "index")
    return isinstance(indexed, Operand) and indexed.key == old.key


@_rule("maximum minimum fmax fmin logical_or bitwise_or")
def _extreme_of_two(c: Context, call: Call) -> Form:
    best = c.real(call.result)
    won = [((c.real(x) == best) | c.reaches).to(c.dtype) for x in call.args]
    return Gains([(x, wins / (won[0] + won[1])) for x, wins in zip(call.args, won, strict=True)])


@_rule("mm bmm addmm baddbmm")
def _matrix_product(c: Context, call: Call) -> Form:
    a, b = factors_of(call)
    shares = c.shares(call)
    added: Any = call.args[0] if "add" in call.name else None

    def transposed(g: Tensor) -> list[Tensor | None]:
        alpha = call.kwargs.get("alpha", 1)
        to_a = times(g @ c.weight(b).mT, alpha * shares[a]) if a in shares else None
        to_b = times(c.weight(a).mT @ g, alpha * shares[b]) if b in shares else None
        return [to_a, to_b, times(g, call.kwargs.get("beta", 1))]

    return LinearMap([a, b, added], transposed)


@_rule("convolution")
def _convolution(c: Context, call: Call) -> Form:
    x, weight, bias, *options = call.args
    if is_signal(weight) or is_signal(bias):
        return _any_other(c, call)

    def transposed(g: Tensor) -> Sequence[Tensor]:
        # A search for connections mostly follows one sample, and the other images cost nothing then.
        images: Any = g.flatten(1).any(1).nonzero()[:, 0] if c.reaches else slice(None)
        some = g[images]
        unread = g.new_empty(len(some), *x.shape[1:])  # The slopes by the input need only its shape.
        slopes = aten.convolution_backward(some, unread, c.weight(weight), None, *options, (True, False, False))[0]
        return [slopes if len(some) == len(g) else x.zeros(c.dtype).index_copy_(0, images, slopes)]

    return LinearMap([x], transposed)


@_rule("native_batch_norm cudnn_batch_norm _native_batch_norm_legit")
def _batch_norm(c: Context, call: Call) -> Form:
    x, weight, bias, *rest = call.args
    if len(rest) != 5 or rest[2]:  # It keeps no statistics, or is in train mode.
        return _norm(c, call)
    mean, variance, *_, eps = rest
    gain = _by_channel(c, weight, x, 1) * torch.rsqrt(_by_channel(c, variance, x, 1) + eps)
    return Gains([(x, c.weight(gain))], _by_channel(c, bias, x, 0) - gain * _by_channel(c, mean, x, 0))


@_rule("native_layer_norm native_group_norm")
def _norm(c: Context, call: Call) -> Form:
    """A norm by the statistics of its own input. Its third result has the inverse deviation of each group of cells.

    A group's cells lie together, and in a batch norm they do so once for each sample.
    """
    x = call.args[0]
    scale = (call.args[2] or 1) if "layer" in call.name else _by_channel(c, call.args[1], x, 1)
    inverse = call.results[2].values.view(-1, 1)
    shape = x.shape[0] if "batch" in call.name else 1, len(inverse), -1
    mean = partial(torch.mean, dim=(0, 2), keepdim=True)

    def transposed(g: Tensor) -> list[Tensor]:
        if c.reaches:
            return [g.reshape(shape) + mean(g.reshape(shape))]
        g = (g * c.weight(scale)).reshape(shape)
        grouped = x.values.reshape(shape)
        result = g - mean(g)
        if c.rule == GRADIENT:
            normal = (grouped - mean(grouped)) * inverse
            result -= normal * mean(g * normal)
        return [result * inverse]

    return LinearMap([x], transposed)


def _by_channel(c: Context, parameter: Operand | None, x: Operand, default: float) -> Any:
    """A norm's parameter, in a shape that broadcasts against `x`."""
    return default if parameter is None else c.real(parameter).view(-1, *[1] * (x.place.ndim - 2))


@_rule("max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d")
def _max_pool(c: Context, call: Call) -> Form:
    """On paths, the winners of a window share its slope. A gradient gives all to the one that torch picked."""
    x = call.args[0]
    axes = 2 if "2d" in call.name else 3
    pool = None if c.rule == GRADIENT else pool_of(call)
    if not isinstance(pool, MaxPool):
        index = call.results[1].values.flatten(-axes)
        return LinearMap([x], lambda g: [x.zeros(c.dtype).flatten(-axes).scatter_add_(-1, index, g.flatten(-axes))])

    def transposed(g: Tensor) -> list[Tensor]:
        # Under `REACH` all cells are tied, so each is reached.
        planes = (part.flatten(0, -axes - 1)[None] for part in (g, c.weight(x)))
        return [pool.backward_on_paths(*planes)]

    return LinearMap([x], transposed)


def pool_of(call: Call) -> MaxPool | AvgPool | None:
    """The operation of a Network that does a pooling, if there is one."""
    each = partial(for_each_axis, axes=3 if "3d" in call.name else 2)
    kernel = each(call.args[1])
    if "adaptive" in call.name:
        kernel, uneven = map(each, np.divmod(call.args[0].shape[-len(kernel) :], kernel))
        if any(uneven):
            return None
    stride = each(call.argument(2) or kernel)
    padding = each(call.argument(3, 0))
    if "max" in call.name:
        return MaxPool(kernel, stride, padding, each(call.argument(4, 1)), *call.args[5:])
    rounds_up = call.argument(4)
    counts_padding = call.argument(5, True) or call.argument(6)
    return None if rounds_up or (any(padding) and not counts_padding) else AvgPool(kernel, stride, padding)


def for_each_axis(option: Any, axes: int) -> Shape:
    """An option of a window, in which one number may stand for all axes."""
    return tuple(np.broadcast_to(option, axes).tolist())


@_rule("amax amin max min")
def _extreme(c: Context, call: Call) -> Form:
    x = call.args[0]
    axes = call.argument(1, [])  # Without any, it takes all.
    values = c.weight(x)
    won = values == (torch.amax if "max" in call.name else torch.amin)(values, axes, keepdim=True)
    if c.rule == GRADIENT:  # The first winner takes all, as in max pooling.
        earliness = won * torch.arange(x.cells, 0, -1, device=x.device).view(x.shape)
        won &= earliness == earliness.amax(axes, keepdim=True)
    winners = won.sum(axes, keepdim=True, dtype=c.dtype)
    return LinearMap([x], lambda g: [g.reshape(winners.shape) * won / winners])


@_rule("argmax")
def _first_spike(c: Context, call: Call) -> Form:
    """The place of the first spike. That spike makes it earlier than the end, and so would any spike before it."""
    if not c.flow.is_spikes(call.result):
        return _any_other(c, call)
    x, axis = call.args[:2]
    places = x.filled(1, c.dtype).cumsum(axis) - 1
    end = x.values.argmax(axis, keepdim=True)
    gains = torch.where(places == end, places - x.shape[axis], (places - end).clamp_max(0))
    return LinearMap([x], lambda g: [gains * g.reshape(end.shape)])


@_rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(c: Context, call: Call) -> Form:
    """Attention's weights are a gate, so on paths all goes to the values."""
    return _replayed(c, call, call.args[2:3] if c.on_paths else call.signals)


@_rule("cat stack")
def _joining(c: Context, call: Call) -> Form:
    parts = [part for part in call.args[0] if part.cells]
    axis = call.argument(1, 0)
    if call.name == "cat":
        return LinearMap(parts, lambda g: g.split([part.shape[axis] for part in parts], axis))
    # A search for connections mostly follows one step, and the others cost nothing then.
    return LinearMap(parts, lambda g: [None if c.reaches and not part.any() else part for part in g.unbind(axis)])


@_rule(" ".join({*MOVES, *SUMMARIES, "cummax", "cummin", "sort", "topk"} - {*RULES}))
def _linear(c: Context, call: Call) -> Form:
    """An operation that is linear in its values. Its indices are constants."""
    values = [x for x in call.signals if x is call.args[0] or x.is_float]
    if not values and c.on_paths:
        raise NoRule(call)
    if call.name == "native_dropout":
        return Gains([(values[0], c.real(call.results[1]) / (1 - call.args[1]))])
    return _replayed(c, call, values)


def _any_other(c: Context, call: Call) -> Form:
    """An operation without a rule of its own has its derivative, and on paths a function of one value its secant."""
    x = call.signals[0]
    result = call.result
    values = call.floats
    cellwise = is_cellwise(call)
    if c.reaches and cellwise:
        return _connected(call)
    if not c.on_paths:
        if call.name in _SLOPES:
            return Gains([(x, _SLOPES[call.name](result.values))])
        return _replayed(c, call, values) if result.is_float else Gains([])
    if cellwise and call.signals == values == [x] and result.is_float:
        rest = replay(call, [x], torch.zeros_like(x.values))
        if rest.isfinite().all():
            gain = torch.where(x.values != 0, (result.values - rest) / x.values, 0)
            return Gains([(x, gain)], rest)
    raise NoRule(call)


_SLOPES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.sign,
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
}


def _replayed(c: Context, call: Call, operands: list[Operand]) -> Form:
    """The call's derivative by `operands`, which autograd finds."""
    operands = list(dict.fromkeys(operands))

    def transposed(g: Tensor) -> Sequence[Tensor]:
        values = tuple(c.real(operand).clone() for operand in operands)
        return vjp(partial(replay, call, operands), values, g)[1]

    return LinearMap(operands, transposed) if operands else Gains([])


def replay(call: Call, operands: list[Operand], *values: Tensor) -> Tensor:
    """The call's first result, with `values` in place of `operands`."""
    given = dict(zip(operands, values, strict=True))

    def value_of(operand: Operand) -> Tensor:
        value = values_of(given.get(operand, operand))
        value = value.clone() if value.is_inference() else value  # Autograd cannot work with those.
        return operand.restored(value) if operand.restored else value

    args, kwargs = tree_map_only(Operand, value_of, [call.args, call.kwargs])
    if schema_of(call.function).is_mutable and operands_in(call.args[:1]):
        args[0] = args[0].clone()
    kwargs.pop("dtype", None)
    result = tree_leaves(call.function(*args, **kwargs))[0]
    return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


def times(values: Any, gain: Any) -> Any:
    """`values * gain`, without a copy if the gain is the number 1."""
    return values if not isinstance(gain, Tensor) and gain == 1 else values * gain
