"""The Sandbox, which gives each run a fresh copy of the user's model, in eval mode and at rest."""

import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import snntorch
import torch
from torch import Tensor, nn

from snn_tsa.capture.model import Copies, Modules, Path, check_weights, kind_of, modules_of, tensors_of, walk
from snn_tsa.errors import InputError
from snn_tsa.tape.draws import Generators
from snn_tsa.tape.entries import storage
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.log import Tape

RESETS = ("reset", "reset_mem", "reset_state", "reset_states")
"""The methods that bring a module to rest: in SpikingJelly and most models, snnTorch, Rockpool and Sinabs."""
FEW_CELLS = 16
Attribute = tuple[str, str]
"""The name of a module, and that of one of its attributes."""

_LOCK = RLock()
"""Lets one model run at a time, since snnTorch's list of neurons is global."""


class Copy(NamedTuple):
    """A model that is ours to run, its modules by name, and the copy of each thing in the Sandbox's own."""

    model: Any
    modules: Modules
    copies: Copies


class Sandbox:
    """Holds a copy of `model` as it is now, with `weights` in place of the parameters of those names.

    A module that has a method to reset it is at rest after that. Other state is found by watching: it is an attribute
    in which a run leaves something that depends on the input, with a row for each sample.

    Attributes:
        cleared: The names of the modules and attributes whose leftover state was set aside.
        doubtful: The values that a reset has changed, by module and attribute. Those that a run does not change are no
            state, but weights or settings, and are put back.
    """

    def __init__(self, model: Any, weights: dict[str, Tensor] | None = None) -> None:
        self._originals = modules_of(model)
        check_weights(self._originals)
        self.cleared: dict[str, None] = {}
        self.states: dict[Path, tuple[int, Tensor]] = {}
        """For each attribute that carries state, the axis of its samples, and one sample's value at rest."""
        with torch.inference_mode(False), torch.no_grad():
            self.model = _replacing(self._originals, weights).of_model(model)
            self.modules = modules_of(self.model)
            set_mode(self.modules, training=False)
            own = any(hasattr(m, name) for m in self.modules.values() if not kind_of(m) for name in RESETS)
            before = Copies().of(_attributes(self.modules)) if own else {}
            self._reset = self._call_resets()
        if own:  # A reset may have built new layers.
            self.modules = modules_of(self.model)
            set_mode(self.modules, training=False)
        self.doubtful, self._counters = _changed(before, self.modules), list[Attribute]()
        self._shared: set[tuple[Path, Any]] = set()
        """The attributes that a run changes for all samples together, such as plastic weights, with its layout."""
        self._held = dict(walk(self.model))

    @contextmanager
    def copy(self, batch: int, weights: dict[str, Tensor] | None = None) -> Iterator[Copy]:
        """A copy for one run on so many samples."""
        copies = _replacing(self.modules, weights)
        with _LOCK, torch.inference_mode(False):
            for path, (axis, rest) in self.states.items():
                if _is_norses(owner := self._held[path[:-1]]):
                    copies[id(owner)] = None  # Norse then starts from its own state at rest.
                copies[id(self._held[path])] = torch.cat([rest] * batch, axis)  # It must be no view.
            model = copies.of_model(self.model)
            modules = {name: copies.get(id(module), module) for name, module in self.modules.items()}
            # A forward that calls `snntorch.utils.reset` would clear every neuron on this global list.
            neurons, fused = snntorch.SpikingNeuron.instances, torch.backends.mha.get_fastpath_enabled()
            try:
                snntorch.SpikingNeuron.instances = [module for module in modules.values() if kind_of(module)]
                torch.backends.mha.set_fastpath_enabled(False)  # The fused form of attention hides its operations.
                yield Copy(model, modules, copies)
            finally:
                snntorch.SpikingNeuron.instances = neurons
                torch.backends.mha.set_fastpath_enabled(fused)

    def call(self, function: Any, arguments: tuple[Any, ...], weights: dict[str, Tensor] | None, seed: int) -> Any:
        """What a user's `function` gives, with a copy in place of the model wherever it refers to that."""
        with self.copy(len(arguments[-1]), weights) as ran, seeded(seed):
            copies = Copies({id(module): ran.modules[name] for name, module in self._originals.items()})
            return copies.of(function)(*arguments)

    def learn(self, ran: Copy, tape: Tape, batch: int, layout: Any) -> bool:
        """Note the attributes that carry state, and tell whether the run began from some that was left over."""
        candidates, stale = self._candidates(), self._put_back(ran, tape)
        self._counters = [
            (name, key)
            for name, module in self.modules.items()
            for key, value in vars(module).items()
            if type(value) is int and value > 1 and _counts(getattr(ran.modules[name], key, value), value)
        ]
        for path, new in walk(ran.model) if candidates else ():
            if (held := candidates.get(path)) is None or not tape.holds_signal(new):
                continue
            old = torch.atleast_2d(held)  # A run on one sample may have had no batch axis.
            if new.ndim != old.ndim or (path, layout) in self._shared:
                continue
            if batch not in (1, *new.shape[:2]):
                self._shared.add((path, layout))
                continue
            axis = int(len(new) != batch == new.shape[1])
            rest = old.narrow(axis, 0, 1)
            uniform = bool(old.max() == old.min() != 1)  # Ones are spikes. No run leaves any other state so.
            if old.shape[axis] == 1 and (uniform or path[:-1] in self._reset):
                continue  # It is at rest, and fits any batch.
            if not (uniform or path in self._reset):
                rest = torch.zeros_like(rest)
                if tape.has_read(read := ran.copies[id(held)]):
                    stale, self.cleared[_name(path)] = True, None
                    if not _is_norses(self._held[path[:-1]]):
                        _require_rest_near_zero(path, old, _is_threshold(read, tape))
            self.states[path] = axis, rest
            stale |= old.shape[axis] not in (1, batch)
        return stale

    def restart_counters(self) -> str:
        """Set the whole numbers that the last run changed to zero, and name them."""
        for name, key in self._counters:
            setattr(self.modules[name], key, 0)
        return ", ".join(f"{name}.{key}".lstrip(".") for name, key in self._counters)

    def _put_back(self, ran: Copy, tape: Tape) -> bool:
        """Undo what a reset did to anything that a whole run leaves as it is, and tell whether there was any."""
        doubtful, self.doubtful = self.doubtful, {}
        if not doubtful:
            return False
        written, after = _changed(_attributes(self.modules), ran.modules), _attributes(ran.modules)
        constants = [at for at in doubtful if at not in written and not tape.holds_signal(after.get(at, None))]
        for name, key in constants:
            setattr(self.modules[name], key, doubtful[name, key])
            self.cleared.pop(name or key, None)
        self._held = dict(walk(self.model))
        return bool(constants)

    def leftover_batches(self) -> set[int]:
        """The batch sizes that an earlier run may have had, going by what it may have left."""
        return {len(value) for path, value in self._candidates().items() if path not in self._reset and value.ndim > 1}

    def _candidates(self) -> dict[Path, Tensor]:
        """The attributes that are not yet known to carry state, but could."""
        return {
            path: value
            for path, value in self._held.items()
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and path not in self.states
            if value.ndim and storage(value)
        }

    def _call_resets(self) -> set[Path]:
        """Reset each module that has a method for it, the innermost first.

        Gives the paths of those, and of what they wrote.
        """
        before = {path: (value, value._version, _is_set(value)) for path, value in _tensors(self.model).items()}
        written: set[Path] = set()
        for path, module in reversed([item for item in walk(self.model) if isinstance(item[1], nn.Module)]):
            for method in (getattr(module, name, None) for name in RESETS):
                if inspect.ismethod(method):
                    with suppress(Exception), Tape(Generators([0, 1])):  # One that needs arguments is something else.
                        method()
                        written |= {path, (*path, "_buffers")}
        after = _tensors(self.model)
        for path, (value, version, was_set) in before.items():
            now = after.get(path)
            if not isinstance(value, nn.Parameter) and (now is not value or now._version != version):
                written.add(path)
                if was_set and not (now is not value and now is not None and now.equal(value)):
                    self.cleared[_name(path[:-1]) or _name(path)] = None
        return written | after.keys() - before.keys()


def _replacing(modules: Modules, weights: dict[str, Tensor] | None) -> Copies:
    """Copies in which `weights` stand for the parameters of those names."""
    own = dict(tensors_of(modules)) if weights else {}
    return Copies({id(own[name]): nn.Parameter(values.clone(), False) for name, values in (weights or {}).items()})


def _attributes(modules: Modules) -> dict[Attribute, Any]:
    """The modules' numbers and dense tensors."""
    return {
        (name, key): value
        for name, module in modules.items()
        for key, value in (*vars(module).items(), *module._parameters.items(), *module._buffers.items())
        if type(value) in (int, float) or (isinstance(value, Tensor) and storage(value))
    }


def _changed(before: dict[Attribute, Any], modules: Modules) -> dict[Attribute, Any]:
    """Those of the attributes from `before` that now have other values of the same shape."""
    now = _attributes(modules) if before else {}
    pairs = {at: (torch.as_tensor(old), torch.as_tensor(now[at])) for at, old in before.items() if at in now}
    return {at: before[at] for at, (old, new) in pairs.items() if old.shape == new.shape and (old != new).any()}


def _counts(new: Any, old: int) -> bool:
    return type(new) is int and new != old


def _tensors(model: Any) -> dict[Path, Tensor]:
    return {path: value for path, value in walk(model) if isinstance(value, Tensor)}


def _is_set(value: Tensor) -> bool:
    return value.ndim > 1 and not isinstance(value, nn.Parameter) and bool(storage(value) and value.any())


def _name(path: Path) -> str:
    return ".".join(str(part) for part in path if part not in ("_modules", "_buffers", "_memories"))


def _is_norses(value: Any) -> bool:
    return isinstance(value, tuple) and type(value).__module__.startswith("norse.")


def _is_threshold(values: Tensor, tape: Tape) -> bool:
    crossings = Flow(tape.entries, values.dtype).crossings.values()
    return any([getattr(part, "key", None) for part in c.thresholds] == [storage(values)] for c in crossings)


def _require_rest_near_zero(path: Path, left: Tensor, is_threshold: bool) -> None:
    """A threshold has another value at rest, and so has state that stays further from zero than it varies."""
    low, high = (float(end) for end in left.float().aminmax())
    if is_threshold or (left.numel() > FEW_CELLS and 0 < high - low < max(-high, low / 4)):
        raise unknown_rest(_name(path), f"values between {low:.3g} and {high:.3g}")


def unknown_rest(name: str, held: str) -> InputError:
    return InputError(
        f"The model's {name!r} holds {held} from an earlier run, and its value at rest is not known. Reset the model "
        "before you explain it, or give it a reset() method."
    )


def set_mode(modules: Modules, *, training: bool) -> None:
    """By `train(mode)` only if a model switches modes in its own way, and none has a `train` that really trains."""
    own = {type(module).train for module in modules.values()} - {nn.Module.train}
    switches = own and all(list(inspect.signature(train).parameters)[1:] == ["mode"] for train in own)
    for module in modules.values():
        if switches and type(module).train in own:
            module.train(training)
        module.training = training


def global_random_state() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def has_moved(state: tuple[Any, ...]) -> bool:
    """Whether anyone has drawn from the global generators since they had this `state`."""
    python, numpy, torchs = global_random_state()
    return python != state[0] or not all(map(np.array_equal, numpy, state[1])) or not torchs.equal(state[2])


def restore(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(state[2])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for code that can draw from no others, and put them back afterwards."""
    state = global_random_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        yield
    finally:
        restore(state)
