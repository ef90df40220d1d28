"""The Sandbox, in which a user's model is called on an input in the way that the model expects."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product, starmap
from threading import active_count
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.model import Modules, Weights, label, rounding_logged
from snn_tsa.capture.options import RunOptions
from snn_tsa.capture.rest import Copy, RestingModel, unknown_rest
from snn_tsa.capture.settings import random_state, restore_random_state, seeded
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.tape.draws import Generators
from snn_tsa.tape.entries import NOTHING, Operand, Snapshot, is_signal
from snn_tsa.tape.exits import Exits, differ
from snn_tsa.tape.log import Overflow, Stopped, Tape
from snn_tsa.tape.memory import refusing_what_cannot_fit
from snn_tsa.tape.torch_internals import tree_flatten, tree_leaves, tree_map, tree_unflatten
from snn_tsa.values.arguments import Keywords, time_first

SEED_STRIDE = 1_000_003
"""How far apart the seeds of two neighbouring samples lie."""
WHOLE_TRIAL = 10**9
"""More calls of a threshold than any run has."""
AXIS_HINT = (
    "Check the shape of x, and time_axis: 0 for [time, batch, ...], another axis if the batch comes first, None for "
    "a static input. One sample needs a batch axis too: x[:, None] if time comes first, and else x[None]."
)
ARGUMENTS_HINT = (
    "Pass what else forward needs in forward_kwargs=. For a state that it takes and returns, that is the state at rest."
)

Results = list[list[Snapshot]]
"""What a model returned. Each result is one tensor, or one for each step."""
Batching = Literal["any", "whole", "single"]
TRIAL_SAMPLES: dict[Batching, int | None] = {"any": 2, "whole": None, "single": 1}
"""How many samples a trial run gets under each kind of batching. None stands for all."""


@dataclass(frozen=True)
class Layout:
    """How a model takes its input.

    Attributes:
        time_axis: Where `x` has time, counted from the front, or None for a static input.
        stepwise: Whether the model takes one step a call, so that we loop over time.
        steps: How many steps there are, or None if only the model's own loop knows.
        batching: Whether it takes "any" batch, only the "whole" one that the user gave, or a "single" sample.
        state: The arguments of a model of one step that get back what it returned at the step before.
    """

    time_axis: int | None
    stepwise: bool
    steps: int | None
    batching: Batching = "any"
    state: tuple[str, ...] = ()

    def along(self, axis: int | None, x: np.ndarray) -> "Layout":
        """This layout with time on an `axis` of `x`, which gives the steps."""
        return replace(self, time_axis=axis, steps=None if axis is None else x.shape[axis])


class ModelFailed(InputError):
    """The model's own code raised an error."""


class Taped(NamedTuple):
    """A run under the tape. It is `stale` if it has shown that the model was not at rest."""

    tape: Tape
    results: Results
    exits: Exits
    modules: Modules
    stale: bool

    @property
    def returns_signal(self) -> bool:
        """Whether any result depends on the input."""
        return any(is_signal(snapshots[-1].operand) for snapshots in self.results)


class Sandbox(RestingModel):
    """Runs copies of `model`, at rest, on samples of `x`, and leaves both as they were.

    Attributes:
        random: Whether the model draws random numbers with torch. It then always runs under the tape.
        draws_globally: Whether it draws with NumPy or `random`, or None as long as nothing has shown that.
    """

    random = _has_copies = False
    draws_globally: bool | None = None
    _last_trial: Tape | None = None

    def __init__(self, model: Any, x: np.ndarray, options: RunOptions, weights: Weights | None = None) -> None:
        super().__init__(model, weights)
        self.x = x
        self.options = options
        self._own_type: bool | None = False if x.dtype.kind == "f" else None
        """Whether the model needs whole numbers or booleans as they are, if that is known. Otherwise it gets floats."""

    def inputs(self, layout: Layout, samples: Any = slice(None)) -> np.ndarray:
        """Some `samples` of `x` as [time, batch, ...]. A static input has one step, unless we loop over time."""
        x = self.x[:, samples] if layout.time_axis == 0 else self.x[samples]
        return time_first(x, layout.time_axis, layout.steps if layout.stepwise else 1)

    def tensor(self, values: np.ndarray) -> Tensor:
        """A copy for the model, which may write to its input."""
        given = np.array(values, self.x.dtype if self._own_type else self.dtype, order="C")
        if self._own_type and not np.array_equal(given, values):
            raise InputError(f"The model takes x as {self.x.dtype}, and this method would give it other values.")
        return torch.from_numpy(given).to(self.device)

    @contextmanager
    def running(self, layout: Layout, samples: np.ndarray, at_rest: bool = True) -> Iterator[Copy]:
        """A copy of the model to run on `samples`. Whatever its code raises becomes a `ModelFailed`."""
        seeding = seeded(self._seeds(samples)[0]) if self.draws_globally else nullcontext()
        try:
            with (
                self.copy(len(samples), at_rest=at_rest) as copy,
                seeding,
                torch.no_grad(),
                refusing_what_cannot_fit(),
            ):
                yield copy
        except (SnnTsaError, MemoryError):
            raise
        except Exception as error:
            how = "one step at a time" if layout.stepwise else "all at once"
            raise ModelFailed(
                f"The model failed on x of shape {self.x.shape}, given {how}: {type(error).__name__}: {error}. "
                f"{_hint(error)}".strip()
            ) from error

    def tape(self, layout: Layout, samples: np.ndarray, **options: Any) -> Tape:
        """A Tape that draws the random numbers for these samples."""
        # A drawn tensor with so many axes has time first, and so has its samples on axis 1.
        time_first_from = {0: self.x.ndim, None: max(3, self.x.ndim)}.get(layout.time_axis, np.inf)
        return Tape(Generators(self._seeds(samples), np.inf if layout.stepwise else time_first_from), **options)

    def taped(self, layout: Layout, inputs: np.ndarray, samples: np.ndarray, **options: Any) -> Taped:
        """Run `inputs` [time, batch, ...], which stand for `samples`, from rest. `options` are those of `_play`."""
        play = partial(self._play, layout, inputs, samples, **options)
        try:
            taped = self._from_rest(play)
        except ModelFailed:
            # State from a batch of another size breaks a run before it can be seen to be state.
            known = len(self.states)
            for size in sorted(self.leftover_batches() - {len(samples), 1}):
                rows = np.arange(size) % len(samples)
                with suppress(ModelFailed):
                    self._play(layout, inputs[:, rows], samples[rows], options.get("calls", WHOLE_TRIAL))
                if len(self.states) > known:
                    return self.taped(layout, inputs, samples, **options)
            if own := self._with_own_type(play, None):
                return own
            raise
        return self._with_own_type(play, taped) or taped

    def _with_own_type(self, play: Callable[[], Taped], with_floats: Taped | None) -> Taped | None:
        """The run on `x` in its own type, if the model takes no floats in its place or treats those otherwise."""
        if self._own_type is not None:
            return None
        self._own_type = True
        with suppress(ModelFailed):
            own = self._from_rest(play)
            if with_floats is None or differ(own.tape, with_floats.tape):
                return own
        self._own_type = False if with_floats else None
        return None

    def _from_rest(self, play: Callable[[], Taped]) -> Taped:
        """Repeat a run until it begins at rest, with seeded generators if it needs those."""
        earlier = self._last_trial
        state = random_state()
        taped = play()

        def differs_next_time() -> bool:
            return differ(taped.tape, play().tape)

        if earlier and taped.tape.draws_on(earlier) and differs_next_time():
            raise UnsupportedModelError(
                "The model keeps state outside itself, as in a global variable, so it cannot be brought to rest. Keep "
                "that state in an attribute of a module, or set it at the start of forward."
            )
        if taped.stale:
            return self._from_rest(play)
        if self.draws_globally is None and random_state() != state:
            # Either another thread drew those numbers, or the model did, and then a second run differs.
            self.draws_globally = active_count() == 1 or differs_next_time()
            if self.draws_globally:
                restore_random_state(state)
                return self._from_rest(play)
        if (counters := self.restart_counters()) and differs_next_time():
            raise unknown_rest(counters, "a count")
        return taped

    def _play(
        self,
        layout: Layout,
        inputs: np.ndarray,
        samples: np.ndarray,
        calls: int = 0,
        watch_exits: bool = False,
        falsified: Any = None,
        **options: Any,
    ) -> Taped:
        """One run. `options` are the Tape's. A trial stops after so many `calls` of a threshold, and has no scores=."""
        if calls and not self.doubtful:  # Only a whole run shows all that is state.
            options["calls"] = calls
        tape = self.tape(layout, samples, **options)
        results = []
        exits = Exits(tape, falsified)
        with self.running(layout, samples) as copy:
            rounding_logged(copy.modules, tape)
            watch = exits if watch_exits or self._has_copies else nullcontext()
            with suppress(Stopped), tape.following(copy.modules), watch:
                scores = None if calls else self.options.scores
                results = self.call_model(copy.model, layout, inputs, samples, scores, tape)
            if tape.stopped is Overflow:
                raise Overflow
            stale = self.learn(copy, tape, len(samples), (layout.time_axis == 0, layout.stepwise))
        if tape.kernel:
            how, module = tape.kernel
            raise UnsupportedModelError(
                f"In {label(module, self.modules)} a signal leaves torch for a foreign kernel, {how}, so its route "
                "cannot be followed. Choose the torch backend there, or write it with torch's operations."
            )
        self.random |= tape.random
        self._has_copies |= exits.copies
        self._last_trial = tape if calls else None
        return Taped(tape, results, exits, copy.modules, stale)

    def call_model(
        self, model: Any, layout: Layout, inputs: np.ndarray, samples: np.ndarray, scores: Any, tape: Tape | None = None
    ) -> Results:
        """Call a copy of the model on `inputs`, and give its results."""
        arguments = self._arguments_for(layout, samples)
        outputs = []
        keep = tape.reading if tape else _unlogged
        whole = inputs[0] if layout.time_axis is None else np.moveaxis(inputs, 0, layout.time_axis)
        for step, frame in enumerate(map(self.tensor, inputs if layout.stepwise else [whole])):
            if tape:
                tape.source("input", step, frame)
            output = model(frame, **arguments)
            if layout.state and isinstance(output, tuple | list | dict):
                _hand_back(list(output.values() if isinstance(output, dict) else output), arguments, layout.state)
            if layout.stepwise:
                outputs.append(output if scores else keep([tensor for (tensor,) in results_in(output, 0)]))
        if scores:
            return [keep([_decided(scores, tree_map(_stacked, *outputs) if outputs else output, len(samples))])]
        if outputs:
            return list(map(list, zip(*outputs, strict=False)))
        steps = layout.steps if layout.time_axis is None else len(inputs)
        return list(map(keep, results_in(output, steps or (tape.most_calls if tape else 0))))

    def _seeds(self, samples: np.ndarray) -> list[int]:
        return [self.options.seed + sample * SEED_STRIDE for sample in [*samples.tolist(), -1]]

    def _arguments_for(self, layout: Layout, samples: np.ndarray) -> Keywords:
        """The user's `forward_kwargs`. A tensor with a row for each sample of `x` is cut down to `samples`."""

        def cut(value: Any) -> Any:
            if layout.batching != "whole" and (axis := self._batch_axis_of(value, layout)) is not None:
                value = value[:, samples] if axis else value[samples]
            return value.detach().clone() if isinstance(value, Tensor) else value

        return tree_map(cut, self.options.forward_kwargs or {})

    def has_arguments_by_sample(self, layout: Layout) -> bool:
        return any(self._batch_axis_of(value, layout) is not None for value in tree_leaves(self.options.forward_kwargs))

    def _batch_axis_of(self, argument: Any, layout: Layout) -> int | None:
        """Where an argument of the model has a row for each sample, if it has."""
        shape = argument.shape if isinstance(argument, Tensor | np.ndarray) else ()
        batch = self.x.shape[1 if layout.time_axis == 0 else 0]
        if batch > 1 and layout.time_axis == 0 and shape[:2] == self.x.shape[:2]:
            return 1
        return 0 if shape[:1] == (batch,) and (batch > 1 or len(shape) > 1) else None

    def possible_state(self) -> tuple[str, ...]:
        """The arguments after the input that could be state: those given as tensors or zeros, or else left at rest."""
        given = self.options.forward_kwargs or {}
        try:
            parameters = inspect.signature(getattr(self.model, "forward", self.model)).parameters
        except ValueError:  # A scripted module may have no signature.
            return ()
        values = {name: parameter.default for name, parameter in list(parameters.items())[1:]} | given
        held = [name for name in values if any(map(_could_be_state, tree_leaves(given.get(name, []))))]
        return tuple(held or [name for name, value in values.items() if value is None or _could_be_state(value)])


def _unlogged(tensors: Iterable[Tensor]) -> list[Snapshot]:
    return [Snapshot(0, Operand(tensor.clone(), 0, NOTHING)) for tensor in tensors]


def _decided(function: Callable[[Any], Any], output: Any, batch: int) -> Tensor:
    """The user's `scores` function, applied to what the model gave."""
    try:
        scores = function(output)
    except Exception as error:
        raise InputError(f"scores= failed on what the model returns, a {type(output).__name__}: {error!r}") from error
    if not (isinstance(scores, Tensor) and scores.ndim in (1, 2) and batch in (1, len(scores))):
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise InputError(f"scores= must return a tensor [batch, outputs]. For a batch of {batch} it gave {found}.")
    return scores


def _hand_back(output: Sequence[Any], arguments: Keywords, names: tuple[str, ...]) -> None:
    """Put the state that a model returned in the `arguments` of these `names`. It mostly follows the output."""
    state = output[1:]
    if all(arguments.get(name) is None for name in names):
        arguments |= zip(names, [tuple(state)] if len(names) == 1 < len(state) else state, strict=False)
        return
    leaves, structure = tree_flatten([arguments.get(name) for name in names])
    state = tree_leaves(state)
    if not any(starmap(_could_follow, product(state, leaves))):
        state = tree_leaves(output)
    returned = list(state)
    for number, leaf in reversed(list(enumerate(leaves))):  # Each takes the last one of its shape that is left.
        if fits := [n for n, part in enumerate(returned) if _could_follow(part, leaf)]:
            leaves[number] = returned.pop(fits[-1])
        elif any(_could_follow(part, leaf) for part in state):
            raise InputError(
                f"Of the arguments {', '.join(names)}, more have the shape of the state that the model returns than it "
                "returns. Leave only the state in forward_kwargs=, and bind the others with functools.partial."
            )
    arguments |= zip(names, tree_unflatten(leaves, structure), strict=True)


def _could_be_state(value: Any) -> bool:
    return isinstance(value, Tensor) or (type(value) in (int, float) and value == 0)


def _could_follow(new: Any, old: Any) -> bool:
    """Whether `new` could be the next value of the state `old`. At rest that may be empty, or zeros for any batch."""
    if not (isinstance(new, Tensor) and _could_be_state(old)):
        return False
    old = torch.as_tensor(old)
    fits_any_batch = old.numel() <= 1 or old.shape == new.shape[1:]
    return (old.ndim > 0 and new.shape[1:] == old.shape[1:]) or (fits_any_batch and not old.any())


def _hint(error: Exception) -> str:
    """Advice on a model's own error, if that tells its cause."""
    if isinstance(error, TypeError) and "required" in str(error):
        return ARGUMENTS_HINT
    of_shape = r"shape|size|dimension|\bdims?\b|\dD |out of bounds|channels|to unpack|0-d"
    return AXIS_HINT if re.search(of_shape, str(error), re.IGNORECASE) else ""


def _stacked(*steps: Any) -> Any:
    return torch.stack(steps) if all(isinstance(step, Tensor) for step in steps) else steps[-1]


def results_in(output: Any, steps: int) -> list[list[Tensor]]:
    """The tensors with a batch axis and more, anywhere in `output`. A list with one for each step is one result.

    NumPy's arrays are mostly logs, and count only where they are all that the model returns.
    """
    if isinstance(output, np.ndarray) and output.dtype.kind in "fi":
        output = torch.from_numpy(output)
    return _tensors_in(output, steps)


def _tensors_in(output: Any, steps: int) -> list[list[Tensor]]:
    if isinstance(output, Tensor):
        return [[output]] if output.ndim and output.numel() else []
    if type(output).__name__.endswith("State") or isinstance(output, nn.Module):  # Norse hands back its state so.
        return []
    if isinstance(output, dict):
        output = output.values()
    elif not isinstance(output, list | tuple):
        names = getattr(output, "__dict__", getattr(output, "__slots__", ()))
        output = [getattr(output, name, None) for name in names]
        steps = 0
    elif len(output) == steps > (1 if isinstance(output, list) else 3):  # A short tuple is no list of steps.
        by_step = [[result[0] for result in _tensors_in(item, 0)] for item in output]
        shapes = {tuple(part.shape for part in parts) for parts in by_step}
        has_steps = steps <= 3 and all(part.ndim > 2 and len(part) == steps for part in by_step[0])  # As in [spk, mem].
        if len(shapes) == 1 and not has_steps:
            return list(map(list, zip(*by_step, strict=True)))
    return [result for item in output for result in _tensors_in(item, steps)]
