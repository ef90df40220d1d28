"""Values that leave torch for Python, NumPy or a foreign kernel. The tape cannot follow them there.

Most do no harm, such as a firing rate that is logged. To tell, the model is run again and handed a wrong value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snn_tsa.errors import SnnTsaError
from snn_tsa.tape.entries import Call, Operand, Reading, Source, cells_in, operands_in
from snn_tsa.tape.log import Tape, code_location

_METHODS = "item tolist numpy __array__ __bool__ __float__ __int__ __index__ equal allclose"
EXITS = {getattr(Tensor, name) for name in _METHODS.split()} | {torch.equal, torch.allclose}
POINTERS = {Tensor.data_ptr, Tensor.__dlpack__}
"""The calls by which a tensor is handed to a foreign kernel."""
SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
TESTS = ("bool", "equal", "allclose")


class Exit(NamedTuple):
    """A call by its `name`, in a `module`. It takes the `signal` itself, or else only one number about it."""

    name: str
    module: str
    signal: bool


class Exits(TorchFunctionMode):
    """Notes each place in the code where a signal leaves torch, and falsifies the value that leaves at `falsified`.

    It also lets the tape follow a deep copy and `u.data = ...`, which the dispatcher does not see. If there are such
    `copies`, every run needs it.
    """

    def __init__(self, tape: Tape, falsified: Any = None) -> None:
        super().__init__()
        self.tape = tape
        self.falsified = falsified
        self.copies = False
        self.found: dict[Any, Exit] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__:
            self.copies = True
            return args[0].clone()
        if func == SET_DATA:
            self.copies = True
            self.tape.release(args[0])
        result = func(*args, **(kwargs or {}))
        if not (func in EXITS or func in POINTERS) or self.tape.paused or not self.tape.holds_signal(args[0]):
            return result
        name = func.__name__.strip("_")
        if func in POINTERS:
            self.tape.refuse_kernel(f"by {name}()")
            return result
        whole = name == "numpy" or (name not in TESTS and cells_in(args[0]) > 1)  # NumPy can also write to the tensor.
        self.found[place := code_location()] = Exit(name, self.tape.module, whole)
        if place != self.falsified:
            return result
        values = np.asarray(result)
        wrong = np.asarray(~values if values.dtype == bool else 2 * values + 1)
        return wrong if isinstance(result, np.ndarray) else wrong.tolist()


def exit_that_matters(exits: Exits, rerun: Callable[[Any], Tape]) -> Exit | None:
    """A call by which a value leaves torch and then changes the run. `rerun` falsifies one place."""
    for place, found in sorted(exits.found.items(), key=lambda item: not item[1].signal):
        try:
            if differ(exits.tape, rerun(place)):
                return found
        except SnnTsaError:
            if found.name not in TESTS:  # A test that fails is one of the model's checks of its input.
                return found
    return None


def differ(first: Tape, second: Tape) -> bool:
    """Whether two runs have other membranes or spikes, or return other signals."""
    ours = _activity(first)
    theirs = _activity(second)
    return len(ours) != len(theirs) or not all(
        torch.equal(a.values.nan_to_num(), b.values.nan_to_num()) for a, b in zip(ours, theirs, strict=True) if a and b
    )


def _activity(tape: Tape) -> list[Operand | None]:
    """What was held against a threshold, drawn or returned.

    None stands for a returned constant, which may be the falsified value itself.
    """
    found: list[Operand | None] = []
    for entry in tape.entries:
        if isinstance(entry, Call) and entry.site and entry.result.cells > 1:
            found += operands_in(entry.args)
        elif isinstance(entry, Source):
            found.append(entry.result)
        elif isinstance(entry, Reading):
            found += [operand if operand.origins else None for _, operand in entry.snapshots]
    return found
