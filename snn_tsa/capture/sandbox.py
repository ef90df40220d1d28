"""The Sandbox, in which a user's model runs on copies of all that it holds, and which leaves it as it was."""

import copy
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from threading import RLock
from types import SimpleNamespace
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn

from snn_tsa.capture.neurons import clear_state, neurons_of
from snn_tsa.values.network.shapes import Shape

Path = tuple[Any, ...]
DEEPEST = 3
"""How far below a module plain objects are followed. They may refer to each other in a circle."""


class Sandbox:
    """Runs `model` in eval mode and from rest, as often as needed, with `weights` in place of those parameters.

    Neurons are known to hold state. Which of the model's own attributes carry state from call to call is
    learned by watching: those that a run leaves changed, with one row for each sample.
    """

    lock = RLock()
    """Lets one model in at a time, since the random generators and snnTorch's list of neurons are global."""

    def __init__(self, model: nn.Module, weights: dict[str, Tensor] | None = None) -> None:
        self.model, self._weights = model, weights or {}
        self._carried: dict[Path, Shape] = {}

    def run(self, work: Callable[[], Any], batch: int, seed: int) -> Any:
        """The result of `work()` on the borrowed model, with every random generator seeded."""
        with self.lock:
            return self._run_or_guess(work, batch, seed)

    def _run_or_guess(self, work: Callable[[], Any], batch: int, seed: int) -> Any:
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
        copies: dict[int, Tensor] = {
            id(self.model.get_parameter(name)): nn.Parameter(values.clone(), False)
            for name, values in self._weights.items()
        }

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
            # The fused form of attention hides its operations.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            for module in self.model.modules():
                module.training = False  # Not by `eval()`, since many models have a `train` of their own.
            cleared = {name for name, module in self.model.named_modules() if clear_state(module)}
            yield {path: value for path, value in originals.items() if path[0] not in cleared or len(path) < 3}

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
