"""Values that leave torch for Python or NumPy, as in `x / x.max().item()`. The tape cannot follow them there.

Most do no harm, such as a firing rate that is logged. To tell, the model is run again and handed a wrong value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snn_tsa.errors import SnnTsaError
from snn_tsa.tape.log import Call, Operand, Reading, Source, Tape, code_location

_METHODS = "item tolist numpy __array__ __bool__ __float__ __int__ __index__ equal allclose"
EXITS = {getattr(Tensor, name) for name in _METHODS.split()} | {torch.equal, torch.allclose}


class Exits(TorchFunctionMode):
    """Notes each place in the code where a signal leaves torch, and falsifies the value that leaves at `falsified`.

    `imports` is how many arrays had come back into torch at the first exit.
    """

    def __init__(self, tape: Tape, falsified: Any = None) -> None:
        super().__init__()
        self.tape, self.falsified, self.imports = tape, falsified, 0
        self.found: dict[Any, str] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in EXITS or self.tape.paused or not self.tape.holds_signal(args[0]):
            return result
        self.imports = self.imports if self.found else self.tape.imports
        self.found[place := code_location()] = func.__name__.strip("_")
        if place != self.falsified:
            return result
        values = np.asarray(result)
        wrong = np.asarray(~values if values.dtype == bool else 2 * values + 1)
        return wrong if isinstance(result, np.ndarray) else wrong.tolist()


def exit_that_matters(exits: Exits, rerun: Callable[[Any], Tape]) -> str | None:
    """The name of a call by which a value leaves torch and then changes the run. `rerun` falsifies one place."""
    for place, name in exits.found.items():
        try:
            true, false = _activity(exits.tape), _activity(rerun(place))
        except SnnTsaError:
            if name in ("bool", "equal", "allclose"):  # It is one of the model's checks of its input.
                continue
            return name
        if len(true) != len(false) or not all(map(_same, true, false)):
            return name
    return None


def _activity(tape: Tape) -> list[Operand]:
    """The membranes and spikes of a run, and what it returned."""
    found = []
    for entry in tape.entries:
        if isinstance(entry, Call):
            found += entry.signals[:1] if entry.site and entry.results[0].place.numel() > 1 else []
        elif isinstance(entry, Source):
            found.append(entry.result)
        elif isinstance(entry, Reading):
            found += entry.operands
    return found


def _same(true: Operand, false: Operand) -> bool:
    """A returned array that is itself the falsified value does not count."""
    return not (true.origins and false.origins) or torch.equal(true.values, false.values)
