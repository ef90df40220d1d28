"""How a model turns its activity over steps into scores: by a sum, a mean, a maximum or a running total."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from snn_tsa.tape.flow import Flow, is_signal, values_of
from snn_tsa.tape.log import Call, Change, Mark, Operand
from snn_tsa.values.readouts import COUNT, MAX, MEAN, MEMBRANE

REDUCTIONS = {"sum": COUNT.name, "mean": MEAN.name, "amax": MAX.name, "max": MAX.name}


@dataclass(frozen=True)
class Pool:
    """`readout` of the activity at `marks`, which is one tensor with an axis of `time`, or one for each step.

    Attributes:
        steps: How many steps it takes in. They are the last ones.
        calls: For each step after the first of a running total, its operations and which argument is the total so far.
            A reduction is one call.
        division: The call that turns a sum into a mean, if there is one.
        end: The position of its last call.
        factor: If the scores are nothing but a positive multiple of the result, that number.
    """

    readout: str
    marks: list[Mark]
    time: int | None
    steps: int
    calls: list[list[tuple[Call, int]]]
    end: int
    division: Call | None = None
    factor: float | None = None

    def cut(self, dropped: int) -> dict[int, Change]:
        """The changes to a run by which its last steps are `dropped` from the pool."""
        kept = self.steps - dropped
        changes: dict[int, Change] = {}
        if self.time is not None:
            changes[self.calls[0][0][0].number] = lambda func, x, *rest, **named: func(
                x.narrow(self.time, 0, kept), *rest, **named
            )
        else:
            changes |= {call.number: partial(_argument, n) for step in self.calls[kept - 1 :] for call, n in step}
        if self.division:
            changes[self.division.number] = lambda func, total, by: func(total * (self.steps / kept), by)
        return changes


def _argument(number: int, func: Any, *args: Any, **kwargs: Any) -> Any:
    return args[number]


def pool_of(flow: Flow, scores: Operand, steps: int, is_later: Callable[..., bool]) -> Pool | None:
    """The last operation over time before `scores`, if all that follows it has this one source.

    `is_later(first, second)` tells whether some cells depend on later spikes than others. Each is a mark and an index.
    """
    tail: list[tuple[int, Call, float | None]] = []
    operand = scores
    while True:
        position = flow.fact(operand).maker
        call = flow.entries[position]
        if not isinstance(call, Call) or position in flow.crossings or not call.signals:
            return None
        if call.results[0].place.numel() < operand.place.numel():
            return None
        in_order = operand.place.is_contiguous() and flow.maker(operand) is call
        if pool := _reduction(position, call, steps, is_later) or _running_total(flow, position, call, steps, is_later):
            break
        if len(call.signals) > 1:
            return None
        tail.append((position, call, _factor_of(call) if in_order else None))
        operand = call.signals[0]
    if (
        pool["readout"] == COUNT.name
        and tail
        and np.isclose((_factor_of(tail[-1][1]) or 0) * pool["steps"], 1)
        and steps > 1
    ):
        position, division, factor = tail.pop()
        pool, in_order = pool | {"readout": MEAN.name, "division": division}, in_order and factor is not None
    factors: list[Any] = [factor for _, _, factor in tail]
    return Pool(**pool, end=position, factor=float(np.prod(factors)) if in_order and None not in factors else None)


def _factor_of(call: Call) -> float | None:
    """The positive number that a call multiplies its one signal by, if that is all it does."""
    if call.name in ("clone", "_to_copy") and call.results[0].place.is_floating_point():
        return 1.0
    if call.name not in ("mul", "div") or call.site or is_signal(call.args[1]):
        return None
    by = values_of(call.args[1])
    if (isinstance(by, Tensor) and by.numel() > 1) or by <= 0:
        return None
    return float(by if call.name == "mul" else 1 / by)


def _reduction(position: int, call: Call, steps: int, is_later: Callable[..., bool]) -> dict[str, Any] | None:
    if call.name not in REDUCTIONS or len(call.args) < 2 or call.args[1] is None:
        return None
    mark, shape = Mark(position, call.args[0]), call.args[0].place.shape
    for axis in (np.atleast_1d(call.args[1]) % len(shape)).tolist():
        first, last = ((slice(None),) * axis + (end,) for end in (0, -1))
        if shape[axis] == steps == 1 or (shape[axis] > 1 and is_later((mark, first), (mark, last))):
            readout = REDUCTIONS[call.name]
            return {"readout": readout, "marks": [mark], "time": axis, "steps": shape[axis], "calls": [[(call, 0)]]}
    return None


def _running_total(
    flow: Flow, position: int, call: Call, steps: int, is_later: Callable[..., bool]
) -> dict[str, Any] | None:
    """A chain of `total = total + term`, which is a count. With a leak, as `0.9 * total + term`, it is a membrane."""

    def before_leak(operand: Operand) -> tuple[Mark | None, list[tuple[Call, int]]]:
        leak = flow.maker(operand)
        if leak and leak.name in ("mul", "div") and len(leak.signals) == 1:
            return Mark(flow.fact(operand).maker, leak.signals[0]), [(leak, leak.args.index(leak.signals[0]))]
        return None, []

    def is_term(operand: Operand) -> bool:
        """The total so far is a sum itself. If both are, it comes first."""
        base = mark.operand if (mark := before_leak(operand)[0]) else operand
        return getattr(flow.maker(base), "name", "") != "add"

    terms, totals, calls = [], [Mark(position + 1, call.results[0])], list[list[tuple[Call, int]]]()
    link: Call | None = call
    while link and link.name == "add" and len(link.signals) == 2 and len(calls) < steps - 1:
        if link.kwargs or any(x.place.shape != call.results[0].place.shape for x in link.signals):
            break
        total, term = sorted(link.signals, key=is_term) if len(calls) < steps - 2 else link.signals
        unleaked, leak = before_leak(total)
        terms.append(Mark(position, term))
        totals.append(unleaked or Mark(position, total))
        calls.append([*leak, (link, link.args.index(total))])
        position, link = flow.fact(totals[-1].operand).maker, flow.maker(totals[-1].operand)
    if len(calls) < max(1, min(2, steps - 1)) or not is_later((totals[-1], ()), (terms[0], ())):
        return None
    leaks = any(len(step) > 1 for step in calls[:-1] or calls)
    first = totals[-1] if leaks or len(calls[-1]) == 1 else Mark(terms[-1].position, calls[-1][0][0].results[0])
    marks = totals if leaks else [*terms, first]
    readout = MEMBRANE.name if leaks else COUNT.name
    return {"readout": readout, "marks": marks[::-1], "time": None, "steps": len(marks), "calls": calls[::-1]}
