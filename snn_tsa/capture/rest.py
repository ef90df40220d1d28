"""The user's model in eval mode and at rest, of which each run gets a fresh copy."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from snn_tsa.capture.model import (
    NUMBERS,
    Contents,
    Copies,
    Modules,
    Path,
    Weights,
    check_weights,
    contents_of,
    modules_of,
    parts_of,
    placement,
    replacing,
)
from snn_tsa.capture.settings import plain_operations, seeded
from snn_tsa.errors import InputError
from snn_tsa.tape.draws import Generators
from snn_tsa.tape.entries import storage
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.log import Tape
from snn_tsa.tape.torch_internals import writes_to

RESETS = ("reset", "reset_mem", "reset_state", "reset_states")
"""The methods that bring a module to rest: in SpikingJelly and most models, snnTorch, Rockpool and Sinabs."""
FEW_CELLS = 16
"""State with no more cells than this may lie far from zero by chance."""

_LOCK = RLock()
"""Lets one model run at a time, since the settings under which it runs are global."""


class Copy(NamedTuple):
    """A model that is ours to run, its modules by name, and the copy of each thing in the RestingModel's own model."""

    model: Any
    modules: Modules
    copies: Copies


class RestingModel:
    """Holds a copy of `model` as it is now, with `weights` in place of the parameters of those names.

    A module that has a method to reset it is at rest after that. Other state is found by watching: it is an attribute
    in which a run leaves something that depends on the input, with a row for each sample.

    Attributes:
        states: For each attribute that carries state, the axis of its samples, and one sample's value at rest.
        cleared: The names of the modules and attributes whose leftover state was set aside.
        doubtful: The old values of what a reset has changed. Those that a whole run does not change are no state, but
            weights or settings, and are put back.
        remembers: Whether the last run may have left anything in the model that depends on the input.
    """

    remembers = True

    def __init__(self, model: Any, weights: Weights | None = None) -> None:
        self._user_model = model
        self._user_modules = modules_of(model)
        check_weights(self._user_modules)
        self.states: dict[Path, tuple[int, Tensor]] = {}
        self._shared: set[tuple[Path, Any]] = set()  # What a run changes for all samples together, with its layout.
        with torch.inference_mode(False), torch.no_grad():
            self.model = replacing(self._user_modules, weights).of_model(model)
            self._reset()
        self.device, self.dtype = placement(self.model)

    def _reset(self) -> None:
        """Call each module's method to reset it, the innermost first, and note what those change."""
        self.modules = in_mode(modules_of(self.model))
        held = dict(contents_of(self.model))
        methods = [
            (path, method)
            for path, module in reversed(held.items())
            if isinstance(module, nn.Module)
            for name in RESETS
            if inspect.ismethod(method := getattr(module, name, None))
        ]
        only_snntorch = all(method.__module__.startswith("snntorch.") for _, method in methods)
        before = {path: value for path, value in held.items() if type(value) in NUMBERS or _is_dense(value)}
        # snnTorch's resets touch only state. Another may change a weight, so copies are kept to compare and put back.
        before = before if only_snntorch else Copies().of(before)
        versions = _versions(held)
        self._resettable: set[Path] = set()
        for path, method in methods:
            with suppress(Exception), Tape(Generators([0, 1])):  # One that needs arguments is something else.
                method()
                self._resettable |= {path, (*path, "_buffers")}
        if not only_snntorch:  # A reset may have built new layers.
            self.modules = in_mode(modules_of(self.model))
        self._held = after = dict(contents_of(self.model)) if methods else held
        self._rewritten = {path for path, *_ in _versions(after) - versions}
        self.doubtful = (
            {} if only_snntorch else {path: old for path, old in before.items() if _altered(old, after.get(path))}
        )
        # As in `modules_of`, names go without the variable that holds a function's only module.
        self._prefix = next((f"{_name(path)}." for path, part in after.items() if part is self.modules.get("")), "")
        self.cleared = {self._holder(path): None for path, old in before.items() if _was_cleared(old, after.get(path))}

    @contextmanager
    def copy(self, batch: int, weights: Weights | None = None, at_rest: bool = True) -> Iterator[Copy]:
        """A copy for one run on so many samples. Unless it is `at_rest`, it has the state of the user's own model."""
        model, modules = (self.model, self.modules) if at_rest else (self._user_model, self._user_modules)
        copies = replacing(modules, weights)
        with _LOCK, torch.inference_mode(False):
            for path, (axis, rest) in self.states.items():
                if _is_norses(owner := self._owner(path)):
                    copies[id(owner)] = None  # Norse then starts from its own state at rest.
                copies[id(self._held[path])] = torch.cat([rest] * batch, axis)  # It must be no view.
            model = copies.of_model(model)
            modules = {name: copies.get(id(module), module) for name, module in modules.items()}
            with plain_operations(modules, self.device):
                yield Copy(model, modules if at_rest else in_mode(modules), copies)

    def call(self, function: Any, arguments: tuple[Any, ...], weights: Weights | None, seed: int) -> Any:
        """What a user's `function` gives, with a copy in place of the model wherever it refers to that."""
        with self.copy(len(arguments[-1]), weights) as ran, seeded(seed):
            copies = Copies({id(module): ran.modules[name] for name, module in self._user_modules.items()})
            return copies.of(function)(*arguments)

    def learn(self, ran: Copy, tape: Tape, batch: int, layout: Any) -> bool:
        """Note which attributes a run has changed, and tell whether it must be repeated, since it began wrongly."""
        left = dict(contents_of(ran.model))
        signals = {path: value for path, value in left.items() if tape.holds_signal(value)}
        self.remembers = bool(signals) or any(isinstance(part, torch.jit.ScriptModule) for part in left.values())
        counts = {path: vars(self._owner(path))[path[-1]] for path, old in self._held.items() if type(old) is int}
        self._counters = [path for path, old in counts.items() if _has_counted(old, left.get(path))]
        constants = [
            path for path in self.doubtful if not (path in signals or _altered(self._held[path], left.get(path)))
        ]
        for path in constants:
            self._set(path, self.doubtful[path])
            self.cleared.pop(self._holder(path), None)
        self.doubtful = {}
        began_wrongly = bool(constants)
        for path, new in signals.items():
            if self._could_be_state(path) and (path, layout) not in self._shared:
                if batch in (1, *new.shape[:2]):
                    began_wrongly |= self._note_state(path, ran.copies[id(self._held[path])], new, tape, batch)
                else:
                    self._shared.add((path, layout))
        return began_wrongly

    def _note_state(self, path: Path, start: Tensor, end: Tensor, tape: Tape, batch: int) -> bool:
        """Note the rest of a state that a run took from `start` to `end`. Tell whether it began with leftovers."""
        old = torch.atleast_2d(self._held[path])  # A run on one sample may have had no batch axis.
        if end.ndim != old.ndim:
            return False
        axis = 1 if len(end) != batch and end.shape[1] == batch else 0
        rest, rows, was_read = old.narrow(axis, 0, 1), old.shape[axis], tape.has_read(start)
        uniform = old.max() == old.min() != 1  # Ones are spikes. No run leaves any other state so.
        if rows == 1 and (uniform or path[:-1] in self._resettable or not was_read):
            return False  # It fits any batch.
        used_other_batch = rows not in (1, batch) and (was_read or end.shape[axis] != batch)
        if uniform or path in self._rewritten:
            self.states[path] = axis, rest
            return used_other_batch
        if rows != batch and not (was_read or used_other_batch):
            rest = old.narrow(axis, 0, 0)  # The model starts afresh if the batch differs, and no batch has this size.
        self.states[path] = axis, torch.zeros_like(rest)
        if was_read:
            self.cleared[_name(path).removeprefix(self._prefix)] = None
            if not _is_norses(self._owner(path)):
                _require_rest_near_zero(path, start, tape)
        return was_read or used_other_batch

    def restart_counters(self) -> str:
        """Set the whole numbers that the last run changed to zero, and name them."""
        for path in self._counters:
            self._set(path, 0)
        return ", ".join(map(_name, self._counters))

    def leftover_batches(self) -> set[int]:
        """The batch sizes that an earlier run may have had, going by what it may have left.

        A tensor such as [channels, 1, 1] is taken for a gain on each channel.
        """
        unknown = filter(self._could_be_state, self._held.keys() - self._rewritten)
        shapes = (self._held[path].shape for path in unknown)
        return {shape[0] for shape in shapes if len(shape) == 2 or shape[1:].numel() > 1}

    def _could_be_state(self, path: Path) -> bool:
        """Whether an attribute could carry state, but is not yet known to."""
        value = self._held.get(path, 0)
        return _is_dense(value) and value.ndim > 0 and not isinstance(value, nn.Parameter) and path not in self.states

    def _owner(self, path: Path) -> Any:
        """The object that holds an attribute."""
        return self._held[path[:-1]]

    def _holder(self, path: Path) -> str:
        """The name of the module that holds an attribute, or for the model's own attribute the name of that."""
        return (_name(path[:-1]) or _name(path)).removeprefix(self._prefix)

    def _set(self, path: Path, value: Any) -> None:
        parts_of(self._owner(path))[path[-1]] = self._held[path] = value


def _is_dense(value: Any) -> bool:
    """Whether this is a tensor that is neither sparse nor empty."""
    return isinstance(value, Tensor) and bool(storage(value))


def _versions(held: Contents) -> set[tuple[Path, int, int]]:
    """A mark for each tensor, which changes if that is replaced or written to."""
    return {(path, id(value), writes_to(value)) for path, value in held.items() if isinstance(value, Tensor)}


def _altered(old: Any, new: Any) -> bool:
    """Whether a number or a tensor now has other values, in the same shape."""
    if not isinstance(new, Tensor | int | float):
        return False
    return getattr(old, "shape", ()) == getattr(new, "shape", ()) and bool(torch.as_tensor(old != new).any())


def _was_cleared(old: Any, new: Any) -> bool:
    """Whether a reset has replaced something that a run had left."""
    if new is old or type(old) is not Tensor or old.ndim < 2:
        return False
    return bool(old.any()) and not (isinstance(new, Tensor) and new.equal(old))


def _has_counted(old: int, new: Any) -> bool:
    """Whether a run has changed a whole number that seems to have been counted up before."""
    return old > 1 and type(new) is int and new != old


def _name(path: Path) -> str:
    """An attribute, as a user would write it."""
    return ".".join(str(part) for part in path if part not in ("_modules", "_buffers", "_memories"))


def _is_norses(value: Any) -> bool:
    return isinstance(value, tuple) and type(value).__module__.startswith("norse.")


def _require_rest_near_zero(path: Path, left: Tensor, tape: Tape) -> None:
    """Refuse to set state to zero if it is a threshold, or if it lies further from zero than it varies."""
    low, high = map(float, left.float().aminmax())
    thresholds = (crossing.thresholds for crossing in Flow(tape.entries, left.dtype).crossings.values())
    is_threshold = any([getattr(part, "key", None) for part in parts] == [storage(left)] for parts in thresholds)
    if is_threshold or (left.numel() > FEW_CELLS and 0 < high - low < max(-high, low / 4)):
        raise unknown_rest(_name(path), f"values between {low:.3g} and {high:.3g}")


def unknown_rest(name: str, held: str) -> InputError:
    return InputError(
        f"The model's {name!r} holds {held} from an earlier run, and its value at rest is not known. Reset the model "
        "before you explain it, or give it a reset() method."
    )


def in_mode(modules: Modules, training: bool = False) -> Modules:
    """Put `modules` in eval or train mode, and give them back.

    Their own `train` is called only if each such method takes just the mode, since another may really train.
    """
    own = {type(module).train for module in modules.values()} - {nn.Module.train}
    switches = all(list(inspect.signature(train).parameters)[1:] == ["mode"] for train in own)
    for module in modules.values():
        if switches and type(module).train in own:
            module.train(training)
        module.training = training
    return modules
