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

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.tape.elementwise import MOVES, SUMS, is_cellwise, selection_of
from snn_tsa.tape.flow import SELECTIONS, SPIKES, ZERO, Flow, factors_of, is_signal, makes_spikes, values_of
from snn_tsa.tape.log import Call, Operand, cells_in, operands_in, substituted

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
    """`sum(gain * value for value, gain in terms) + constant() + remainder()`, cell by cell.

    The `constant` counts as a bias. The `remainder` is what rounding or a bound has added.
    """

    terms: list[tuple[Any, Any]]
    constant: Callable[[], Any] | None = None
    remainder: Callable[[], Any] | None = None


@dataclass(slots=True)
class Mapping:
    """`function(*operands)`. `transposed` takes slopes back to each operand; without one, autograd does."""

    operands: list[Operand]
    function: Callable[..., Tensor]
    transposed: Callable[[Tensor], list[Tensor]] | None = None


Form = Gains | Mapping


class Context:
    """The rule in force, for calls of one `flow`."""

    def __init__(self, flow: Flow, rule: str) -> None:
        self.flow, self.rule, self.dtype, self.position = flow, rule, flow.dtype, 0
        self._levels: dict[int, list[Tensor]] = {}

    def form(self, position: int, call: Call) -> Form:
        self.position = position
        if self.flow.fact(call.results[0]).kind == ZERO:
            return Gains([])
        if call.results[0].restored or call.signals[0].restored:
            return _complex(self, call)
        if same := self.flow.unchanged(call) or (self.rule == GRADIENT and self.flow.bounded_count(call)):
            return Gains([(same, 1)])
        if position in self.flow.lookups:
            return _lookup(self, call)
        if position in self.flow.elementwise and not _is_affine(call) and (form := _chord(self, call)):
            return form
        return RULES.get(call.name, _any_other)(self, call)

    def levels(self, operand: Operand) -> list[Tensor]:
        """What an elementwise function would hold for silence, and for one spike."""
        flow, place = self.flow, operand.place
        position = flow.fact(operand).maker
        if position not in flow.elementwise:
            crossing = flow.crossings.get(position)
            return [torch.full_like(place, level) for level in ((crossing.rest, crossing.peak) if crossing else (0, 1))]
        call: Any = flow.entries[position]
        if position not in self._levels:
            each = zip(*map(self.levels, call.signals), strict=True)
            self._levels[position] = [_stored(call.results[0].place, replay(call, call.signals, *v)) for v in each]
        return [_view(cells, place) for cells in self._levels[position]]

    def further_result(self, call: Call) -> None:
        """Slopes have reached another result of `call` than its first, such as the last state of an LSTM."""
        if self.rule != REACH:
            raise NoRule(call)

    def real(self, value: Any) -> Any:
        value = values_of(value)
        return value.to(self.dtype) if isinstance(value, Tensor) and value.dtype is not self.dtype else value

    def weight(self, value: Any) -> Any:
        """A constant factor, as the rule sees it."""
        value = self.real(value)
        if self.rule in (PATH, GRADIENT):
            return value
        if not isinstance(value, Tensor):
            return 1
        return value.abs().sign_() if self.rule == REACH and value.any() else torch.ones_like(value)

    def shares(self, call: Call) -> dict[Operand, float]:
        """The share of a product that each factor gets. Spikes that gate a membrane, as a reset does, get none."""
        factors = [factor for factor in factors_of(call) if is_signal(factor)]
        credited = self.flow.credited.get(self.position, factors)
        if self.rule in (PATH, UNWEIGHTED):
            return dict.fromkeys(credited, 1 / len(credited))
        gates = [f for f in factors if f not in credited and self.flow.fact(f).kind == SPIKES and call.name == "mul"]
        return {factor: 1 for factor in factors if factor not in gates}


RULES: dict[str, Callable[[Context, Call], Form]] = {}


def _rule(names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _view(cells: Tensor, place: Tensor) -> Tensor:
    return cells.as_strided(place.shape, place.stride(), place.storage_offset())


def _stored(place: Tensor, values: Tensor) -> Tensor:
    """The whole storage of `place`, had `values` been written there."""
    cells = place.new_zeros(cells_in(place))
    _view(cells, place).copy_(values)
    return cells


def _is_affine(call: Call) -> bool:
    if call.name == "_to_copy":
        return call.results[0].place.dtype is not torch.bool
    if call.name in SELECTIONS:
        return makes_spikes(call) or all(operand.place.is_floating_point() for operand in call.signals)
    scales = call.name in ("mul", "neg") or (call.name == "div" and not call.site and is_signal(call.args[0]))
    return call.name in SUMS or call.name in MOVES or (scales and len(call.signals) == 1)


def _chord(c: Context, call: Call) -> Form | None:
    """None if the function is not finite at silence, as a logarithm is not."""
    if c.rule == REACH:
        return Gains([(operand, 1) for operand in call.signals])
    result, operands = call.results[0], call.signals
    lows, ones = zip(*([c.real(level) for level in c.levels(operand)] for operand in [*operands, result]), strict=True)
    if not (lows[-1] + ones[-1]).isfinite().all():
        return None
    *moves, change = (c.real(operand) - low for operand, low in zip([*operands, result], lows, strict=True))
    silent = torch.stack(torch.broadcast_tensors(*moves)).eq(0).all(0)
    *moves, change = (
        torch.where(silent, one - low, m) for m, low, one in zip([*moves, change], lows, ones, strict=True)
    )
    size = sum(move.abs() for move in moves)
    gains = [(change * move.sign() / size).nan_to_num(0, 0, 0) for move in moves]
    constant = lows[-1] - sum(map(torch.mul, gains, lows))
    return Gains(list(zip(operands, gains, strict=True)), lambda: constant)


def _lookup(c: Context, call: Call) -> Form:
    """A token's credit is that of all that was looked up for it. The pass forward starts at the result."""
    tokens, found = call.signals[0], c.weight(call.results[0]) if c.rule == REACH else c.real(call.results[0])
    return Mapping([tokens], torch.clone, lambda g: [(g * found).reshape(tokens.place.numel(), -1).sum(1)])


def _complex(c: Context, call: Call) -> Form:
    """An operation with complex numbers, which the tape holds as pairs."""
    x, result = call.signals[0], call.results[0].values
    if call.name == "abs" and c.rule != REACH:
        direction = (x.values / result[..., None]).nan_to_num(0, 0, 0)
        return Mapping([x], lambda pairs: (pairs * direction).sum(-1), lambda g: [g[..., None] * direction])
    scales = call.name in ("mul", "mm", "bmm", "sum", "mean") and len(call.signals) == 1
    linear = scales or call.name in {*MOVES, *SUMS, "complex"} or call.name.startswith("_fft")
    if not linear and c.rule not in (GRADIENT, REACH):
        raise NoRule(call)
    return _replayed(call, [operand for operand in call.signals if operand.place.is_floating_point()])


@_rule("_softmax _log_softmax")
def _softmax(c: Context, call: Call) -> Form:
    x, axis, logarithm = call.args[0], call.args[1], call.name == "_log_softmax"
    if c.rule == GRADIENT:
        return _any_other(c, call)
    if c.rule == REACH:
        return Mapping([x], lambda v: v + v.mean(axis, keepdim=True))
    on_the_way = [(x.values * (k + 0.5) / 8).softmax(axis) for k in range(8)]

    def slope(v: Tensor) -> Any:
        return sum((1 if logarithm else p) * (v - (p * v).sum(axis, keepdim=True)) for p in on_the_way) / 8

    return Mapping([x], lambda v: slope(v - x.values) + call.results[0].values)


@_rule(
    "clone _to_copy copy fill zero neg logical_not bitwise_not round ceil fake_quantize_per_tensor_affine_cachemask "
    "fake_quantize_per_channel_affine_cachemask _fake_quantize_per_tensor_affine_cachemask_tensor_qparams "
    "_fused_moving_avg_obs_fq_helper"
)
def _copy(c: Context, call: Call) -> Form:
    name, result = call.name, call.results[0]
    x = 0 if name == "zero" else call.args[name in ("copy", "fill")]
    if name in ("neg", "logical_not", "bitwise_not"):
        return Gains([(x, 1 if c.rule == REACH else -1), (int(name != "neg"), 1)])
    rounds = name not in ("clone", "_to_copy", "copy", "fill") or not result.place.is_floating_point()
    if rounds and is_signal(x):
        return Gains([(x, 1)], None, lambda: c.real(result) - c.real(x))
    return Gains([(x, 1)])


@_rule("gt")
def _any_spikes(c: Context, call: Call) -> Form:
    """`spikes > 0`. Every other comparison of a signal is a crossing, or a gate."""
    if not is_signal(x := call.args[0]) or c.flow.fact(call.results[0]).kind != SPIKES:
        return _any_other(c, call)
    return Gains([(x, torch.where(c.real(x) > 0, 1 / c.real(x), (c.real(x) == 0).to(c.dtype)))])


@_rule("add sub rsub")
def _sum(c: Context, call: Call) -> Form:
    a, b = call.args[1::-1] if call.name == "rsub" else call.args[:2]
    alpha = call.kwargs.get("alpha", (*call.args, 1)[2])
    terms = [(a, 1), (b, 1 if c.rule == REACH else alpha if call.name == "add" else -alpha)]
    return Gains([term for term in terms if term[0] is not c.flow.cancelled.get(c.position)])


@_rule("mul logical_and bitwise_and")
def _product(c: Context, call: Call) -> Form:
    a, b = call.args
    if not (is_signal(a) and is_signal(b)):
        return Gains([(a, c.weight(b))] if is_signal(a) else [(b, c.weight(a))])
    shares = c.shares(call)
    if c.rule == REACH:
        return Gains([(factor, 1) for factor in shares])
    halved = c.rule != GRADIENT and a is b
    return Gains(
        [(x, times(c.real(y), 0.5 if halved else shares[x])) for x, y in ((a, b), (b, a)) if x in shares],
    )


@_rule("div")
def _quotient(c: Context, call: Call) -> Form:
    a, b = call.args[:2]
    if c.rule == REACH:
        return Gains([(a, 1), (b, 1)])
    if not is_signal(b):
        return Gains([(a, 1 / c.weight(b))])
    if c.rule == GRADIENT:
        return Gains([(a, 1 / c.real(b)), (b, -c.real(call.results[0]) / c.real(b))])
    if not is_signal(a):
        raise NoRule(call)
    return Gains([(a, 1 / c.real(b))])


@_rule("where masked_fill index_put")
def _selection(c: Context, call: Call) -> Form:
    if (parts := selection_of(call)) is None:
        into, (mask, *_), new = call.args[:3]
        shift: Any = c.rule == PATH and is_signal(mask) and mask.place.shape == into.place.shape and c.flow.maker(new)
        picked = shift and shift.name in ("add", "sub") and c.flow.maker(shift.args[0])
        if picked and picked.name == "index" and picked.args[0].key == into.key and not is_signal(shift.args[1]):
            return Gains([(mask, c.real(call.results[0]) - c.real(into)), (into, 1)])  # It is `u[fired] -= threshold`.
        return _linear(c, call)
    condition, yes, no = parts
    if makes_spikes(call):
        return Gains([(condition, 1 if c.rule == REACH else c.real(yes) - c.real(no)), (no, 1)])
    if c.rule == REACH and is_signal(condition):
        return Gains([(yes, 1), (no, 1)])
    if c.rule == PATH and is_signal(condition) and c.flow.fact(condition).kind == SPIKES:  # It may be a reset.
        if not is_signal(yes):
            return Gains([(condition, c.real(yes)), (no, 1 - c.real(condition))])
        if (shift := c.flow.maker(yes)) and shift.name in ("add", "sub") and shift.signals == [no]:
            return Gains([(condition, c.real(yes) - c.real(no)), (no, 1)])
    return Gains([(yes, c.real(condition)), (no, 1 - c.real(condition))])


@_rule("maximum minimum fmax fmin logical_or bitwise_or")
def _extreme_of_two(c: Context, call: Call) -> Form:
    best = c.real(call.results[0])
    won = [torch.ones_like(best) if c.rule == REACH else (c.real(x) == best).to(c.dtype) for x in call.args]
    return Gains([(x, wins / (won[0] + won[1])) for x, wins in zip(call.args, won, strict=True)])


@_rule("mm bmm addmm baddbmm mv")
def _matrix_product(c: Context, call: Call) -> Form:
    (a, b), shares = factors_of(call), c.shares(call)
    if c.rule == REACH and len(shares) == 2:
        left, right = (torch.ones_like(x.values, dtype=c.dtype) for x in (a, b))
    else:  # The values of a factor matter only to the other one's slopes.
        left, right = (c.real(x) if is_signal(x) and (c.rule != REACH or x in shares) else c.weight(x) for x in (a, b))
    added, beta = (call.args[0], call.kwargs.get("beta", 1)) if call.args[0] is not a else (0, 0)
    of_a, of_b = (call.kwargs.get("alpha", 1) * shares.get(x, 0) for x in (a, b))
    if call.name == "mv" or is_signal(added) or (of_a and of_b) or not shares:

        def function(x: Tensor, y: Tensor, z: Any = added) -> Tensor:
            return of_a * (x @ right) + of_b * (left @ y) + beta * c.real(z) + (0 if shares else left @ right)

        return Mapping([a, b, added] if isinstance(added, Operand) and is_signal(added) else [a, b], function)
    bias = times(c.real(added), beta)
    if of_a:
        return Mapping([a], lambda x: times(x @ right, of_a) + bias, lambda g: [times(g @ right.mT, of_a)])
    return Mapping([b], lambda y: times(left @ y, of_b) + bias, lambda g: [times(left.mT @ g, of_b)])


@_rule("convolution")
def _convolution(c: Context, call: Call) -> Form:
    x, weight, bias, *options = call.args
    if is_signal(weight) or is_signal(bias):
        return _any_other(c, call)
    kernel = c.weight(weight)
    return Mapping(
        [x],
        lambda x: aten.convolution(x, kernel, values_of(bias), *options),
        lambda g: aten.convolution_backward(g, x.values, kernel, None, *options, (True, False, False))[:1],
    )


@_rule("native_batch_norm cudnn_batch_norm _native_batch_norm_legit")
def _batch_norm(c: Context, call: Call) -> Form:
    x, weight, bias, *rest = call.args
    shape = (-1, *[1] * (x.place.ndim - 2))
    scale, shift = (usual if p is None else c.real(p).view(shape) for p, usual in ((weight, 1), (bias, 0)))
    if len(rest) != 5 or rest[2]:
        return _normalized(c, call, x.place.shape, [0, *range(2, x.place.ndim)], rest[-1], scale, shift)
    mean, variance = (c.real(part).view(shape) for part in rest[:2])
    gain = scale * torch.rsqrt(variance + rest[-1])
    return Gains([(x, c.weight(gain))], lambda: shift - gain * mean)


@_rule("native_layer_norm")
def _layer_norm(c: Context, call: Call) -> Form:
    x, shape, weight, bias, eps = call.args
    scale, shift = 1 if weight is None else c.real(weight), 0 if bias is None else c.real(bias)
    return _normalized(c, call, x.place.shape, list(range(-len(shape), 0)), eps, scale, shift)


@_rule("native_group_norm")
def _group_norm(c: Context, call: Call) -> Form:
    x, weight, bias, rows, _, _, groups, eps = call.args
    shape = (-1, *[1] * (x.place.ndim - 2))
    scale, shift = (usual if p is None else c.real(p).view(shape) for p, usual in ((weight, 1), (bias, 0)))
    return _normalized(c, call, (rows, groups, -1), [2], eps, scale, shift)


def _normalized(c: Context, call: Call, shape: Any, axes: list[int], eps: float, scale: Any, shift: Any) -> Form:
    """A norm by the statistics of `axes`, once its input has `shape`."""
    x = call.args[0]
    grouped = x.values.reshape(shape)
    centred = grouped - grouped.mean(axes, keepdim=True)
    inverse = 1 if c.rule == REACH else torch.rsqrt(centred.square().mean(axes, keepdim=True) + eps)
    sign, scale = (-1, c.weight(scale)) if c.rule != REACH else (1, 1)

    def centre(values: Tensor) -> Tensor:
        values = values.reshape(shape)
        result = values + sign * values.mean(axes, keepdim=True)
        if c.rule == GRADIENT:
            result = result - centred * (inverse**2 * (values * centred).mean(axes, keepdim=True))
        return (result * inverse).view(x.place.shape)

    return Mapping([x], lambda values: centre(values) * scale + shift, lambda g: [centre(g * scale)])


@_rule("max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d")
def _max_pool(c: Context, call: Call) -> Form:
    x, best = call.args[0], call.results[0].values
    axes = 2 if "2d" in call.name else 3
    sizes, counts = x.place.shape[-axes:], best.shape[-axes:]
    if "adaptive" in call.name:
        options: list[Any] = [[size // count for size, count in zip(sizes, counts, strict=True)]]
    else:
        options = call.args[1:5]
    uneven = "adaptive" in call.name and any(size % count for size, count in zip(sizes, counts, strict=True))
    if c.rule == GRADIENT or uneven:
        index = call.results[1].values.flatten(-axes)
        return Mapping(
            [x],
            lambda values: values.flatten(-axes).gather(-1, index).view(best.shape),
            lambda g: [g.new_zeros(x.place.shape).flatten(-axes).scatter_add_(-1, index, g.flatten(-axes))],
        )
    defaults: list[list[int]] = [[], [], [0], [1]]
    kernel, stride, padding, dilation = list(options) + defaults[len(options) :]
    kernel, stride, padding, dilation = ((list(p) * axes)[:axes] for p in (kernel, stride or kernel, padding, dilation))
    margins = [side for p, s in zip(padding[::-1], stride[::-1], strict=True) for side in (p, p + s)]

    def windows(padded: Tensor) -> Iterator[Tensor]:
        """For each place in a window, that cell of every window."""
        for offsets in product(*map(range, kernel)):
            parts = zip(offsets, dilation, stride, counts, strict=True)
            index: Any = (..., *(slice(k * gap, k * gap + (n - 1) * s + 1, s) for k, gap, s, n in parts))
            yield padded[index]

    padded = F.pad(x.values, margins, value=-torch.inf)
    won = [cell > -torch.inf if c.rule == REACH else cell == best for cell in windows(padded)]
    share = 1 / sum((wins.to(c.dtype) for wins in won[1:]), won[0].to(c.dtype))

    def transposed(g: Tensor) -> list[Tensor]:
        spread, g = torch.zeros_like(padded), g * share
        for cell, wins in zip(windows(spread), won, strict=True):
            cell += g * wins
        return [F.pad(spread, [-side for side in margins])]

    return Mapping([x], lambda values: share * sum(map(torch.mul, windows(F.pad(values, margins)), won)), transposed)


@_rule("amax amin max min")
def _extreme(c: Context, call: Call) -> Form:
    x, result = call.args[0], call.results[0].values
    axes = call.args[1] if len(call.args) > 1 else None
    axes = [axes] if isinstance(axes, int) else axes or list(range(x.place.ndim))
    ends, values = list(range(-len(axes), 0)), c.real(x)
    won = (values == (torch.amax if "max" in call.name else torch.amin)(values, axes, keepdim=True)) | (c.rule == REACH)
    if c.rule == GRADIENT:  # The first winner takes all, as in max pooling.
        rows = won.movedim(axes, ends)
        won = won & (rows.flatten(ends[0]).cumsum(-1) == 1).view(rows.shape).movedim(ends, axes)
    winners = won.sum(axes, keepdim=True, dtype=c.dtype)
    share = won / winners
    return Mapping(
        [x], lambda v: (v * share).sum(axes).view(result.shape), lambda g: [g.reshape(winners.shape) * share]
    )


@_rule("argmax")
def _first_spike(c: Context, call: Call) -> Form:
    """The place of the first spike. That spike makes it earlier than the end, and so would any spike before it."""
    if c.flow.fact(call.results[0]).kind != SPIKES:
        return _any_other(c, call)
    x, axis, first = call.args[0], call.args[1], c.real(call.results[0])
    places = torch.ones_like(c.real(x)).cumsum(axis) - 1
    end = first.view(places.sum(axis, keepdim=True).shape)
    gains = torch.where(places == end, end - x.place.shape[axis], (places - end).clamp_max(0))
    return Mapping([x], lambda v: first + (gains * (v - c.real(x))).sum(axis).view(first.shape))


@_rule("cummax cummin sort topk")
def _ordering(c: Context, call: Call) -> Form:
    axis = call.kwargs.get("dim", (*call.args, -1, -1)[2 if call.name == "topk" else 1])
    return Mapping(call.args[:1], lambda x: x.gather(axis, call.results[1].values))


@_rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(c: Context, call: Call) -> Form:
    """Attention's weights are a gate, so on paths all goes to the values."""
    return _replayed(call, call.signals if c.rule in (GRADIENT, REACH) else call.args[2:3])


@_rule("cat stack")
def _joining(c: Context, call: Call) -> Form:
    parts, axis = [part for part in call.args[0] if part.place.numel()], (*call.args, 0)[1]
    if call.name == "stack":
        return Mapping(parts, lambda *values: torch.stack(values, axis), lambda g: list(g.unbind(axis)))
    sizes = [part.place.shape[axis] for part in parts]
    return Mapping(parts, lambda *values: torch.cat(values, axis), lambda g: list(g.split(sizes, axis)))


@_rule(" ".join({*MOVES, *SUMMARIES} - {*RULES}))
def _linear(c: Context, call: Call) -> Form:
    """An operation that is linear in its values. Its indices are constants."""
    values = [x for x in call.signals if x is call.args[0] or x.place.is_floating_point()]
    if not values and c.rule in (PATH, UNWEIGHTED):
        raise NoRule(call)
    if call.name == "native_dropout":
        return Gains([(values[0], c.real(call.results[1]) / (1 - call.args[1]))])
    return _replayed(call, values)


def _any_other(c: Context, call: Call) -> Form:
    x, result = call.signals[0], call.results[0]
    cellwise = is_cellwise(call)
    if c.rule == REACH and cellwise:
        return Gains([(operand, 1) for operand in call.signals])
    values = [operand for operand in call.signals if operand.place.is_floating_point()]
    if c.rule in (GRADIENT, REACH):
        if call.name in _SLOPES:
            return Gains([(x, _SLOPES[call.name](result.values))])
        return _replayed(call, values) if values and result.place.is_floating_point() else Gains([])
    if cellwise and call.signals == values == [x] and result.place.is_floating_point():
        rest = replay(call, [x], torch.zeros_like(x.values))
        if rest.isfinite().all():
            gain = torch.where(x.values != 0, (result.values - rest) / x.values, 0)
            return Gains([(x, gain)], lambda: rest)
    raise NoRule(call)


_SLOPES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda y: y.sign(),
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
}


def _replayed(call: Call, operands: list[Operand]) -> Mapping:
    operands = list(dict.fromkeys(operands))
    return Mapping(operands, partial(replay, call, operands))


def replay(call: Call, operands: list[Operand], *values: Tensor) -> Tensor:
    """The call's first result, with `values` in place of `operands`."""
    given = dict(zip(operands, values, strict=True))

    def value_of(operand: Operand) -> Tensor:
        value = given.get(operand, operand.values)
        return operand.restored(value) if operand.restored else value

    args, kwargs = substituted(call, value_of)
    if call.function._schema.is_mutable and operands_in(call.args[:1]):
        args[0] = args[0].clone()
    kwargs.pop("dtype", None)
    result = call.function(*args, **kwargs)
    result = result if isinstance(result, Tensor) else result[0]
    return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


def times(values: Any, gain: Any) -> Any:
    return values if not isinstance(gain, Tensor) and gain == 1 else values * gain
