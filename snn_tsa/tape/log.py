"""The tape: a log of the operations that touch a signal, as torch's dispatcher sees them.

A signal is the input, or anything that is computed from it. At the dispatcher, modules, functions, methods and
operators all come down to the same few operations. A view is no operation at all, since it shares a storage.
"""

import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

COMPOUND = torch._C.DispatchKey.CompositeImplicitAutograd
DRAWS = {"bernoulli", "poisson"}
COMPARISONS = {"lt", "le", "gt", "ge"}
THRESHOLDS = {*COMPARISONS, "heaviside", "sign", "sgn", "floor", "trunc", "floor_divide", "round", "ceil"}
"""The operations that can make spikes."""
WEIGHTED = {"mm", "bmm", "mv", "addmm", "baddbmm", "convolution"}
"""The operations that apply a model's weights."""

WIDE = 1 << 16
"""The cells of an operation from which its arithmetic outweighs Python, so that a smaller batch costs nothing."""

NOTHING: frozenset[str] = frozenset()
RATES_AND_NOISE = {frozenset({"input"}), frozenset({"noise"})}


class Operand:
    """A tensor as an operation read or wrote it. `place` tells where it lay, and `values` what it held then.

    `key` identifies its storage. `origins` names the kinds of source that it depends on, and is empty for a constant.
    """

    __slots__ = ("key", "origins", "place", "values")

    def __init__(self, tensor: Tensor, key: int, origins: frozenset[str]) -> None:
        self.place = self.values = tensor
        self.key, self.origins = key, origins


@dataclass(slots=True, eq=False)
class Call:
    """One operation, with an Operand in place of each tensor. `signals` are those arguments that are no constants.

    `modules` names the modules that were running, the outermost first. An operation that can make spikes has a
    `site`, which identifies the line of code. One that writes a signal into a constant keeps that storage as `before`.
    """

    name: str
    function: Any
    args: list[Any]
    kwargs: dict[str, Any]
    signals: list[Operand]
    results: list[Operand]
    modules: tuple[str, ...]
    site: Any = None
    before: Tensor | None = None

    @property
    def module(self) -> str:
        return self.modules[-1] if self.modules else ""


@dataclass(frozen=True)
class Source:
    """A tensor that is declared a signal: the input, drawn spikes, or a neuron's output at one step.

    Drawn spikes have the `rates` that they were drawn from.
    """

    name: str
    signal: str
    step: int
    result: Operand
    rates: Operand | None = None


@dataclass(frozen=True)
class Reading:
    """Tensors whose meaning is wanted: a neuron's input current, or what the model returned."""

    operands: list[Operand]


@dataclass(frozen=True)
class Visit:
    """The end of a module's call in which a threshold was applied. The call began at entry `start`.

    `taken` and `given` are its first argument and its first result, and `membrane` is snnTorch's `mem`.
    """

    modules: tuple[str, ...]
    start: int
    taken: Operand | None
    given: Operand
    membrane: Operand | None


@dataclass(frozen=True)
class Waiting:
    """A threshold that was applied to a constant, as to neurons that no input has reached yet."""

    call: Call


Entry = Call | Source | Reading | Visit | Waiting


class Stopped(BaseException):
    """Ends a run that has shown enough. A model's own `except Exception` lets it pass."""


class Overflow(Stopped):
    """Ends a run that is better made with fewer samples."""


class _Traits:
    """What the tape needs to know of one of torch's operations."""

    def __init__(self, function: Any) -> None:
        name, schema = function.overloadpacket.__name__, function._schema
        self.name = name.rstrip("_")
        self.compound = torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), COMPOUND)
        self.random = torch.Tag.nondeterministic_seeded in function.tags
        self.reshapes_in_place = torch.Tag.inplace_view in function.tags
        self.takes_only_shape = name.endswith("_like") or name.startswith("new_")
        self.is_view = function.is_view or name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
        self.written = [
            (position, argument.name)
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
        self.threshold = self.name in THRESHOLDS or (self.name == "div" and "mode" in function._overloadname)


_TRAITS: dict[int, _Traits] = {}


class Tape(TorchDispatchMode):
    """Logs operations while it is entered and not `paused`. It holds on to every tensor that it logs.

    Attributes:
        draws: The spikes that the model drew from its input. They are then the input that is explained.
        rearranged: Whether more than cell-by-cell arithmetic was done to the input before the first draw.
        imports: How many arrays were made from NumPy's or Python's numbers.

    Args:
        given: Spikes to put in place of the model's draws.
        calls: Stop the run once one line of code has applied a threshold so often.
        cells: Stop the run once the tape holds so many values. If its operations are `WIDE`, it stops much sooner.
    """

    def __init__(self, *, given: Iterable[Tensor] = (), calls: float = float("inf"), cells: float = float("inf")):
        super().__init__()
        self.entries: list[Entry] = []
        self.draws: list[Tensor] = []
        self.rearranged = self.paused = False
        self.imports = self.cells = 0
        self.stopped: type[Stopped] | None = None
        self._given, self._call_limit, self._cell_limit = iter(given), calls, cells
        self._modules: tuple[str, ...] = ()
        self._open: list[tuple[int, int, Operand | None]] = []
        self._sites: Counter[Any] = Counter()
        self._waits: Counter[Any] = Counter()
        self._thresholds = 0
        self._origins: dict[int, frozenset[str]] = {}
        self._operands: dict[int, Operand] = {}
        self._in_storage: dict[int, list[Operand]] = defaultdict(list)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Spares the seconds that importing torch's compiler takes.

    @contextmanager
    def following(self, model: nn.Module) -> Iterator["Tape"]:
        """Enter the tape, and note which of the modules in `model` is running."""
        with ExitStack() as hooks:
            for name, module in hookable(model).items():
                hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, name), prepend=True))
                hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            try:
                yield hooks.enter_context(self)
            except Exception:
                if self.stopped:  # TorchScript has turned it into an error of its own.
                    raise self.stopped from None
                raise

    def source(self, name: str, signal: str, step: int, tensor: Tensor, rates: Operand | None = None) -> None:
        key = storage(tensor)
        self._origins[key] = frozenset({signal})
        for operand in self._in_storage[key]:
            self._operands.pop(id(operand.place), None)
        self.entries.append(Source(name, signal, step, self._operand(tensor), rates))

    def reading(self, tensors: Iterable[Tensor]) -> int:
        """Ask for the meaning of `tensors` as they are now. Gives the number of the entry."""
        self.entries.append(Reading([self._operand(tensor) for tensor in tensors]))
        return len(self.entries) - 1

    @property
    def most_calls(self) -> int:
        """How often the busiest line of code has applied a threshold."""
        return max((count + self._waits[site] for site, count in self._sites.items()), default=0)

    def holds_signal(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor) and bool(self._origins.get(storage(tensor)))

    def as_rounding(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`function(x)`, logged as one operation that rounds."""
        self.paused = True
        try:
            result = function(x).clone()
        finally:
            self.paused = False
        if (operand := self._operand(x)).origins:
            self._origins[storage(result)] = operand.origins
            self.entries.append(Call("round", None, [operand], {}, [operand], [self._operand(result)], self._modules))
        return result

    def freeze(self) -> None:
        """Copy the constants, since the tape will no longer see if they change."""
        for key in [key for key in self._in_storage if key not in self._origins]:
            self._preserve(key)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        traits, kwargs = _TRAITS.get(id(func)) or _TRAITS.setdefault(id(func), _Traits(func)), kwargs or {}
        if traits.compound and not self.paused:
            with self:  # In inference mode, compound operations such as `linear` arrive whole.
                return func._op_dk(COMPOUND, *args, **kwargs)
        if traits.reshapes_in_place:
            if operand := self._operands.pop(id(args[0]), None):
                operand.place = operand.values = args[0].detach()
            return func(*args, **kwargs)
        if traits.is_view or traits.takes_only_shape:
            self.imports += traits.name == "lift_fresh" and args[0].numel() > 1
            if not traits.random:
                return func(*args, **kwargs)

        signals: list[Operand] = []
        logged = [] if self.paused else self._logged(args, signals)
        named = dict(zip(kwargs, self._logged(kwargs.values(), signals), strict=True)) if kwargs else kwargs
        before = self._prepare_writes(traits, args, kwargs, bool(signals)) if traits.written else None
        result = func(*args, **kwargs)
        if self.paused or not (signals or traits.random):
            if traits.threshold and self._modules and not self.paused:
                self._note_waiting(Call(traits.name, func, logged, named, [], [self._operand(result)], self._modules))
            return result

        signals = [] if traits.takes_only_shape else signals
        origins = signals[0].origins if signals else NOTHING
        for operand in signals[1:]:
            origins = origins if operand.origins == origins else origins | operand.origins
        if "input" in origins and self._modules and self._is_draw(traits, func, signals, origins):
            if (given := next(self._given, None)) is not None:
                result.copy_(given.reshape(result.shape))
            self.source("", "drawn", len(self.draws), result, next(o for o in signals if "input" in o.origins))
            self.draws.append(result.clone())
            return result
        origins = origins | {"noise"} if traits.random else origins
        origins = origins | {"spikes"} if traits.threshold and "spikes" not in origins else origins
        results = []
        for tensor in (result,) if isinstance(result, Tensor) else result if isinstance(result, tuple | list) else ():
            if isinstance(tensor, Tensor) and (key := storage(tensor)):
                self._origins[key] = origins
                results.append(self._new_operand(tensor, key, origins))
                self.cells += tensor.numel()
        call = Call(traits.name, func, logged, named, signals, results, self._modules, None, before)
        self.entries.append(call)
        if traits.threshold:
            self._count_threshold(call)
        return result

    def _operand(self, tensor: Tensor) -> Operand:
        if operand := self._operands.get(id(tensor)):
            return operand
        key = storage(tensor)
        return self._new_operand(tensor, key, self._origins.get(key, NOTHING))

    def _new_operand(self, tensor: Tensor, key: int, origins: frozenset[str]) -> Operand:
        operand = self._operands[id(tensor)] = Operand(tensor, key, origins)
        self._in_storage[key].append(operand)
        return operand

    def _logged(self, values: Iterable[Any], signals: list[Operand]) -> list[Any]:
        logged = []
        for value in values:
            if isinstance(value, Tensor):
                value = self._operands.get(id(value)) or self._operand(value)
                if value.origins:
                    signals.append(value)
            elif type(value) is list:
                value = self._logged(value, signals)
            logged.append(value)
        return logged

    def _prepare_writes(self, traits: _Traits, args: Any, kwargs: dict[str, Any], signal: bool) -> Tensor | None:
        """Save what an operation is about to overwrite. Gives the whole storage, if it turns into a signal."""
        before = None
        for position, name in traits.written:
            written: Any = args[position] if position < len(args) else kwargs.get(name)
            for tensor in (t for t in (written if isinstance(written, list) else [written]) if isinstance(t, Tensor)):
                self._preserve(key := storage(tensor))
                if signal and key and key not in self._origins:
                    before = tensor.as_strided([cells_in(tensor)], [1], 0).clone()
        return before

    def _preserve(self, key: int) -> None:
        for operand in self._in_storage.pop(key, ()):
            operand.values = operand.values.detach().clone()
            self._operands.pop(id(operand.place), None)

    def _is_draw(self, traits: _Traits, func: Any, signals: list[Operand], origins: frozenset[str]) -> bool:
        name = traits.name
        drawn = (name in DRAWS and origins == {"input"}) or (
            name in COMPARISONS and {o.origins for o in signals} == RATES_AND_NOISE
        )
        if not (self.draws or self.rearranged):
            cellwise = drawn or torch.Tag.pointwise in func.tags or name in ("repeat", "clone", "_to_copy")
            self.rearranged = not (cellwise and all(_in_order(operand.place) for operand in signals))
        return drawn

    def _count_threshold(self, call: Call) -> None:
        call.site = self._modules, code_location()
        self._sites[call.site] += 1
        self._thresholds += 1
        full = self.cells > self._cell_limit / (16 if self.cells > WIDE * len(self.entries) else 1)
        if full or self._sites[call.site] >= self._call_limit:
            self.stopped = Overflow if full else Stopped
            raise self.stopped

    def _note_waiting(self, call: Call) -> None:
        call.site = self._modules, code_location()
        self.entries.append(Waiting(call))
        self._waits[call.site] += 1
        self._thresholds += 1

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        self._modules += (name,)
        taken = self._operand(args[0]) if args and isinstance(args[0], Tensor) else None
        self._open.append((len(self.entries), self._thresholds, taken))

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if not self._open:
            return
        start, thresholds, taken = self._open.pop()
        while isinstance(output, tuple | list) and output:
            output = output[0]
        if thresholds != self._thresholds and isinstance(output, Tensor):
            mem = module._buffers.get("mem")
            membrane = self._operand(mem) if mem is not None and mem.shape == output.shape else None
            self.entries.append(Visit(self._modules, start, taken, self._operand(output), membrane))
        self._modules = self._modules[:-1]


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause Python's search for garbage. A tape has many objects and no cycles, so it would only cost time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def hookable(model: nn.Module) -> dict[str, nn.Module]:
    """The modules that take hooks. The tape still sees the operations inside a scripted one."""
    return {name: module for name, module in model.named_modules() if not isinstance(module, torch.jit.ScriptModule)}


def code_location() -> tuple[Any, ...]:
    """Identifies the instruction that is running, and those that led to it since snn_tsa last called other code."""
    frame: FrameType | None = sys._getframe()
    places: list[Any] = []
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("snn_tsa.tape.", "snn_tsa.capture.")):
            places.append((id(frame.f_code), frame.f_lasti))
        elif frame.f_code.co_name == "call_model":
            break
        frame = frame.f_back
    return tuple(places)


def _in_order(tensor: Tensor) -> bool:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and stride]
    return strides == sorted(strides, reverse=True)


def storage(tensor: Tensor) -> int:
    """Identifies the memory that a tensor and all its views share; 0 if it has none."""
    address = tensor.data_ptr() if tensor.layout is torch.strided else 0
    return address and address - int(tensor.storage_offset()) * tensor.itemsize


def cells_in(tensor: Tensor) -> int:
    """The size of a tensor's whole storage."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def operands_in(values: Iterable[Any]) -> list[Operand]:
    return [item for value in values for item in (value if type(value) is list else [value]) if type(item) is Operand]


def substituted(call: Call, change: Callable[[Operand], Any]) -> tuple[list[Any], dict[str, Any]]:
    """A call's arguments, with `change` applied to each Operand."""
    return _each(change, call.args), {name: _each(change, value) for name, value in call.kwargs.items()}


def _each(change: Callable[[Operand], Any], value: Any) -> Any:
    if type(value) is list:
        return [_each(change, item) for item in value]
    return change(value) if type(value) is Operand else value
