"""The Sandbox, in which a user's model runs on copies of all that it holds, and which leaves it as it was."""

import copy
import inspect
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from threading import RLock
from types import SimpleNamespace
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn

from snn_tsa.capture.neurons import clear_state, neurons_of
from snn_tsa.errors import InputError, SnnTsaError

Path = tuple[Any, ...]
PLAIN = {type(None), bool, int, float, str}
FEW_CELLS = 16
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
        self._carried: dict[Path, float] = {}
        """The attributes that carry state, with their values at rest."""
        self._one_row = True
        """Whether state starts with one row, which fits any batch, and not with a row for each sample."""

    def run(self, work: Callable[[], Any], batch: int, seed: int) -> Any:
        """The result of `work()` on the borrowed model, with every random generator seeded."""
        with self.lock:
            try:
                return self._run(work, batch, seed)
            except SnnTsaError:
                raise
            except Exception as failure:
                known = self._carried, self._one_row
                for one_row in (True, False) if self._carried or self._leftovers() else ():
                    self._one_row = one_row
                    with suppress(Exception):
                        return self._run_on_guesses(work, batch, seed)
                    self._carried = known[0]
                self._carried, self._one_row = known
                raise failure from failure.__cause__

    def _run_on_guesses(self, work: Callable[[], Any], batch: int, seed: int) -> Any:
        """State from a batch of another size breaks a run before it can be seen to change. So take all for state."""
        known, guesses = self._carried, self._leftovers()

        def unchanged() -> tuple[Any, set[Path]]:
            before, result = self._tensors(), work()
            after = self._tensors()
            return result, {p for p in guesses if after.get(p) is before[p] and (before[p] == guesses[p]).all()}

        while True:
            self._carried = known | guesses
            result, constants = self._run(unchanged, batch, seed)
            if not constants:
                return result
            guesses = {path: rest for path, rest in guesses.items() if path not in constants}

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

    def _leftovers(self) -> dict[Path, float]:
        """The attributes that may hold state. Of the buffers, only those in the shape of a neuron's membrane do."""
        neurons = neurons_of(self.model)
        shapes = {getattr(getattr(neuron, "mem", None), "shape", None) for neuron in neurons.values()}
        return {
            path: _uniform(value) or 0.0
            for path, value in self._tensors().items()
            if value.ndim > 1 and value.is_floating_point() and not value.is_sparse
            if path[0] not in neurons and path not in self._carried and not isinstance(value, nn.Parameter)
            if path[1] != "_buffers" or value.shape in shapes or value.grad_fn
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
                shape = (1 if self._one_row else batch, *value.shape[1:]) if value.ndim > 1 else value.shape
                return value.new_full(shape, self._carried[path] or _rest_of(path, value))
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
            _to_eval_mode(self.model)
            cleared = {name for name, module in self.model.named_modules() if clear_state(module)}
            yield {path: value for path, value in originals.items() if path[0] not in cleared or len(path) < 3}

    def _learn(self, originals: dict[Path, Tensor], batch: int) -> bool:
        """Note the attributes that carry state, and tell whether the run began from some that was left over."""
        stale = False
        for path, value in self._tensors().items():
            old = originals.get(path)
            per_sample = value.ndim > 1 and batch in (1, len(value)) and not isinstance(value, nn.Parameter)
            if old is not None and per_sample and not old.is_sparse and not torch.equal(old, value.to(old)):
                are_spikes = bool(((value == 0) | (value == 1)).all())
                self._carried[path] = 0.0 if are_spikes else _uniform(old) or 0.0
                stale |= bool((old != self._carried[path]).any()) or (old.ndim > 1 and len(old) != batch)
        return stale


def _uniform(values: Tensor) -> float | None:
    """The value that all cells have, if there is one. No run leaves a state so, and it is taken for that at rest."""
    return float(values.detach().max()) if values.numel() and values.max() == values.min() else None


def _rest_of(path: Path, left: Tensor) -> float:
    """Zero, unless the state that a run has `left` stays too far from that."""
    low, high = (float(end) for end in left.detach().float().aminmax()) if left.numel() > FEW_CELLS else (0.0, 0.0)
    if 0 < high - low < max(-high, low / 4):
        name = ".".join(str(part) for part in path if part not in ("", "_buffers"))
        raise InputError(
            f"The model's {name!r} holds state from an earlier run, between {low:.3g} and {high:.3g}, and its value at "
            "rest is not known. Reset the model before you explain it."
        )
    return 0.0


def _mapped(value: Any, path: Path, change: Callable[[Path, Tensor], Tensor]) -> Any:
    """A copy of `value` and of the containers in it, with `change` applied to each tensor."""
    if type(value) in PLAIN:
        return value
    if type(value) in (dict, OrderedDict):  # Each module has a dozen, and most are empty.
        return type(value)([(key, _mapped(item, (*path, key), change)) for key, item in value.items()] if value else ())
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


def _to_eval_mode(model: nn.Module) -> None:
    """By `eval()` only if a model switches modes in its own way, and none has a `train` that really trains."""
    own = {type(module).train for module in model.modules()} - {nn.Module.train}
    if own and all(list(inspect.signature(train).parameters)[1:] == ["mode"] for train in own):
        model.train(False)
    for module in model.modules():
        module.training = False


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
