"""Borrow a user's model: run it on copies of all that it holds, and hand it back as it was."""

import copy
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn

from snn_tsa.capture.neurons import neurons_of
from snn_tsa.values.network.shapes import Shape

Path = tuple[Any, ...]
DEEPEST = 3
"""How far below a module plain objects are followed. They may refer to each other in a circle."""


class Loan:
    """Lends out `model` in eval mode and at zero state, as often as needed.

    Neurons are known to hold state. Which of the model's own attributes carry state from call to call is
    learned by watching: those that a run leaves changed, with one row for each sample.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._carried: dict[Path, Shape] = {}

    def run(self, work: Callable[[], Any], batch: int, seed: int) -> Any:
        """The result of `work()` on the borrowed model, with every random generator seeded."""
        try:
            return self._run(work, batch, seed)
        except Exception as failure:
            # State from a batch of another size breaks the run before it can be seen to change. Guess which it is.
            guesses = self._leftovers()
            if not guesses:
                raise
            known, self._carried = self._carried, self._carried | guesses

            def confirmed() -> Any:
                before, result = self._tensors(), work()
                after = self._tensors()
                if any(after.get(path) is before[path] and not before[path].any() for path in guesses):
                    raise LookupError("A constant was taken for state.")
                return result

            try:
                return self._run(confirmed, batch, seed)
            except Exception:
                self._carried = known
                raise failure from failure.__cause__

    def _run(self, work: Callable[[], Any], batch: int, seed: int) -> Any:
        while True:
            with self._borrowed(batch, seed) as before:
                result = work()
                if not self._learn(before, batch):
                    return result

    def _tensors(self) -> dict[Path, Tensor]:
        found: dict[Path, Tensor] = {}
        for name, module in self.model.named_modules():
            _mapped(vars(module), (name,), found.setdefault)
        return found

    def _leftovers(self) -> dict[Path, Shape]:
        """The attributes that have the shape of some neuron's last membrane."""
        neurons = neurons_of(self.model)
        shapes = {getattr(getattr(neuron, "mem", None), "shape", None) for neuron in neurons.values()}
        return {
            path: tuple(value.shape[1:])
            for path, value in self._tensors().items()
            if value.ndim > 1 and value.shape in shapes and path[0] not in neurons and path not in self._carried
        }

    @contextmanager
    def _borrowed(self, batch: int, seed: int) -> Iterator[dict[Path, Tensor]]:
        originals: dict[Path, Tensor] = {}
        copies: dict[int, Tensor] = {}

        def stand_in(path: Path, value: Tensor) -> Tensor:
            if path in self._carried:
                return value.new_zeros(batch, *self._carried[path])
            originals[path] = value
            if id(value) not in copies:
                clone = value.detach().clone()
                copies[id(value)] = nn.Parameter(clone, False) if isinstance(value, nn.Parameter) else clone
            return copies[id(value)]

        with ExitStack() as stack:
            for name, module in self.model.named_modules():
                saved = vars(module)
                stack.callback(object.__setattr__, module, "__dict__", saved)
                object.__setattr__(module, "__dict__", _mapped(saved, (name,), stand_in))
            neurons = list(neurons_of(self.model).values())
            # A forward that calls `snntorch.utils.reset` would clear every neuron on this global list.
            stack.callback(setattr, snntorch.SpikingNeuron, "instances", snntorch.SpikingNeuron.instances)
            snntorch.SpikingNeuron.instances = neurons
            stack.enter_context(_seeded(seed))
            self.model.eval()
            for neuron in neurons:
                for part in ("mem", "syn", "spk", "syn_exc", "syn_inh", "mem_prev", "reset"):
                    if isinstance(state := getattr(neuron, part, None), Tensor):
                        state.zero_()
                        originals = {path: t for path, t in originals.items() if copies[id(t)] is not state}
            yield originals

    def _learn(self, originals: dict[Path, Tensor], batch: int) -> bool:
        """Note the attributes that carry state, and tell whether the run began from some that was left over."""
        stale = False
        for path, value in self._tensors().items():
            old = originals.get(path)
            per_sample = value.ndim > 1 and len(value) == batch and not isinstance(value, nn.Parameter)
            if old is not None and per_sample and not old.is_sparse and not torch.equal(old, value.to(old)):
                self._carried[path] = tuple(value.shape[1:])
                stale |= bool(old.any())
        return stale


def _mapped(value: Any, path: Path, change: Callable[[Path, Tensor], Tensor]) -> Any:
    """A copy of `value` and of the containers in it, with `change` applied to each tensor."""
    if isinstance(value, Tensor):
        return change(path, value)
    if isinstance(value, np.ndarray | set):
        return value.copy()
    if isinstance(value, dict | list | deque):
        result = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            result[key] = _mapped(item, (*path, key), change)
        return result
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(value, "_make", tuple)(_mapped(list(value), path, change))
    if len(path) <= DEEPEST and _may_hold_state(value):
        result = copy.copy(value)
        vars(result).update(_mapped(vars(value), path, change))
        return result
    return value


def _may_hold_state(value: Any) -> bool:
    """Whether `value` is a plain object of the user's own."""
    if callable(value) or isinstance(value, Enum) or not hasattr(value, "__dict__") or hasattr(value, "__del__"):
        return False
    library = type(value).__module__.partition(".")[0] in {*sys.stdlib_module_names, "torch", "snntorch"}
    return isinstance(value, SimpleNamespace) or not library


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            for generator in (torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)):
                generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
