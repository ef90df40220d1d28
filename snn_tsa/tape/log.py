"""The tape: a log of the operations that touch a signal, as torch's dispatcher sees them.

A signal is the input, or anything that is computed from it. At the dispatcher, modules, functions, methods and
operators all come down to the same few operations. A view is no operation at all, since it shares a storage.
"""

import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.tape.draws import Generators
from snn_tsa.tape.entries import (
    NOISE,
    NOTHING,
    Call,
    Entry,
    ModuleCall,
    Operand,
    Reading,
    Recipe,
    Snapshot,
    Source,
    cells_in,
    computed,
    numbered,
    operands_in,
    storage,
    stored,
    viewed,
)
from snn_tsa.tape.fused import SPELLED_OUT
from snn_tsa.tape.memory import LOOK_EVERY, require_room
from snn_tsa.tape.torch_internals import DispatchMode, buffers_of, by_its_parts, is_compound, schema_of
from snn_tsa.values.arguments import Keywords

DRAWS = {"bernoulli", "poisson"}
COMPARISONS = {"lt", "le", "gt", "ge"}
THRESHOLDS = {*COMPARISONS, "heaviside", "sign", "sgn", "floor", "trunc", "floor_divide", "round", "ceil"}
"""The operations that can make spikes."""
WEIGHTED = {"mm", "bmm", "addmm", "baddbmm", "convolution"}
"""The operations that apply a model's weights."""


CHEAP = {"add", "sub", "rsub", "neg", "mul", "div", "_to_copy"}
"""The operations whose results are not worth their memory beside their arguments."""
LINEAR = {*CHEAP, *WEIGHTED, "clone", "cat", "stack", "native_batch_norm", "cudnn_batch_norm", "avg_pool2d"}
"""The operations that a pass back follows without their results, and without their arguments unless those multiply."""
LARGE = 1 << 14
"""The cells from which the tape lets go of such a result."""
LONGEST_RECIPE = 32
"""The most operations that it may take to compute such a result again."""

WIDE = 1 << 16
"""The cells of an operation from which its arithmetic outweighs Python, so that a smaller batch costs nothing."""

Change = Callable[..., Any]
"""Takes one of torch's operations and its arguments, and is run in its place."""
RATES_AND_NOISE = {frozenset({"input"}), NOISE}
SPIKES_AND_SIGNS = {frozenset({"drawn"}), frozenset({"input", "signs"})}


class Stopped(BaseException):
    """Ends a run that has shown enough. A model's own `except Exception` lets it pass."""


class Overflow(Stopped):
    """Ends a run that is better made with fewer samples."""


class _Traits:
    """What the tape needs to know of one of torch's operations."""

    def __init__(self, function: Any) -> None:
        name = function.overloadpacket.__name__
        schema = schema_of(function)
        self.name = name.rstrip("_")
        self.compound = is_compound(function)
        self.foreign = function.namespace not in ("aten", "prim", "profiler")
        self.random = torch.Tag.nondeterministic_seeded in function.tags
        self.reshapes_in_place = torch.Tag.inplace_view in function.tags
        self.takes_only_shape = name.endswith("_like") or name.startswith(("new_", "empty"))
        is_view = function.is_view or name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
        self.unlogged = (is_view or self.reshapes_in_place or self.takes_only_shape) and not self.random
        self.written = [
            (position, argument.name)
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
        self.threshold = self.name in THRESHOLDS or (self.name == "div" and "mode" in schema.overload_name)
        self.linear = self.name in LINEAR and not self.threshold


_traits_of = cache(_Traits)


class Tape(DispatchMode):
    """Logs operations while it is entered and not `paused`. Large tensors are held only if needed.

    Attributes:
        draws: How often the model drew spikes from its input. Those are then the input that is explained.
        rearranged: Whether more than cell-by-cell arithmetic was done to the input before the first draw.
        random: Whether the model asked for any random numbers.
        kernel: How a signal went to a kernel outside torch, and in which module, if one did.

    Args:
        generators: The source of random numbers. Without one, the model draws as it always does.
        given: Spikes to put in place of the model's draws.
        changes: What to run in place of some operations, by their numbers.
        calls: Stop the run once one line of code has applied a threshold so often.
        cells: Stop the run once the tape holds so many values. If its operations are `WIDE`, it stops much sooner.
    """

    def __init__(
        self,
        generators: Generators | None = None,
        *,
        given: Sequence[Tensor] = (),
        changes: Mapping[int, Change] | None = None,
        calls: float = float("inf"),
        cells: float = float("inf"),
    ) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.draws = 0
        self.rearranged = self.paused = self.random = False
        self.cells = self._number = self._largest = 0
        self._after_threshold = 0  # The number of entries up to the last threshold.
        self._next_look = LOOK_EVERY
        self.kernel: tuple[str, str] | None = None
        self.stopped: type[Stopped] | None = None
        self._generators = generators
        self._given = given
        self._changes = changes or {}
        self._call_limit = calls
        self._cell_limit = cells
        self._modules: tuple[str, ...] = ("",)
        self._open: list[tuple[int, Snapshot | None]] = []
        self._sites: Counter[Any] = Counter()
        self._idle_sites: Counter[Any] = Counter()
        self._unwritten: dict[int, Tensor] = {}
        """The empty tensors. If one is read before torch has written to it, something else has."""
        self._origins: dict[int, frozenset[str]] = {}
        self._operands: dict[int, Operand] = {}
        self._released = WeakIdKeyDictionary()  # The Operands that have let go, for as long as their tensors live.
        self._bases: dict[int, Operand] = {}  # For the storages of those, the result that filled each.
        self._in_storage: dict[int, list[Operand]] = defaultdict(list)

    @contextmanager
    def following(self, modules: Mapping[str, nn.Module]) -> Iterator["Tape"]:
        """Enter the tape, and note which of the `modules` is running."""
        with ExitStack() as hooks:
            for name, module in hookable(modules).items():
                hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, name), prepend=True))
                hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            try:
                yield hooks.enter_context(self)
            except Exception:
                if self.stopped:  # TorchScript has turned it into an error of its own.
                    raise self.stopped from None
                raise

    def source(self, signal: str, step: int, tensor: Tensor, rates: Operand | None = None) -> None:
        key = storage(tensor)
        self._origins[key] = frozenset({signal})
        self._bases.pop(key, None)
        for operand in self._in_storage[key]:
            self._operands.pop(id(operand.place), None)
        self.entries.append(Source(signal, step, self._operand(tensor), rates))

    def reading(self, tensors: Iterable[Tensor]) -> list[Snapshot]:
        """Snapshots of `tensors` as they are now."""
        snapshots = list(map(self._snapshot, tensors))
        for snapshot in snapshots:
            snapshot.operand.keep()
        self.entries.append(Reading(snapshots))
        return snapshots

    def release(self, tensor: Tensor) -> None:
        """Keep what was logged of `tensor`, which is about to get another shape or storage."""
        if operand := self._operands.pop(id(tensor), None):
            operand.place = operand.held = tensor.detach()
        elif (operand := self._released.pop(tensor, None)) and operand.original() is tensor:  # Not if overwritten.
            operand.held = tensor.detach()

    def refuse_kernel(self, how: str) -> None:
        self.kernel = self.kernel or (how, self.module)

    def has_read(self, tensor: Tensor) -> bool:
        return storage(tensor) in self._in_storage

    @property
    def module(self) -> str:
        """The innermost module that is running."""
        return self._modules[-1]

    @property
    def most_calls(self) -> int:
        """How often the busiest line of code has applied a threshold."""
        return max((count + self._idle_sites[site] for site, count in self._sites.items()), default=0)

    def draws_on(self, earlier: "Tape") -> bool:
        """Whether this run has read a signal that an `earlier` one left behind."""
        return any(map(earlier._origins.get, self._in_storage))

    def holds_signal(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor) and bool(self._origins.get(storage(tensor)))

    def as_rounding(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`function(x)`, logged as one operation that rounds."""
        if self.paused:
            return function(x)
        self.paused = True
        try:
            result = function(x).clone()
        finally:
            self.paused = False
        if (operand := self._operand(x)).origins:
            operand.keep()
            self._origins[storage(result)] = operand.origins
            results = [self._operand(result)]
            self.entries.append(
                Call("round", None, [operand], {}, [operand], results, self._modules, len(self.entries))
            )
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        traits = _traits_of(func)
        kwargs = kwargs or {}
        if self.paused:
            self._prepare_writes(traits, args, kwargs)
            return func(*args, **kwargs)
        if traits.compound:
            with self:  # In inference mode, compound operations such as `linear` arrive whole.
                return by_its_parts(func, *args, **kwargs)
        if "out" in kwargs:
            with self:
                out = kwargs.pop("out")
                result = func.overloadpacket(*args, **kwargs)
                return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
        if traits.name in SPELLED_OUT:
            with self:
                result = SPELLED_OUT[traits.name](*args, **kwargs)
                return args[0].copy_(result) if traits.written else result
        if traits.foreign and (held := next(filter(self.holds_signal, args), None)) is not None:
            return self._opened(func, held, args, kwargs)
        if traits.reshapes_in_place:
            self.release(args[0])
        if traits.unlogged:
            result = func(*args, **kwargs)
            if "empty" in traits.name and result.numel():
                self._unwritten[storage(result)] = result
            return result
        self._number = number = self._number + 1
        if change := self._changes.get(number):
            self._number = -sys.maxsize  # No change applies to the operations of a change, and they do not count.
            with self:
                result = change(func, *args, **kwargs)
            self._number = number
            return result

        signals: list[Operand] = []
        logged = self._logged(args, signals)
        named = dict(zip(kwargs, self._logged(kwargs.values(), signals), strict=True)) if kwargs else kwargs
        if traits.written:
            self._prepare_writes(traits, args, kwargs)
        if self._unwritten and any(operand.key in self._unwritten for operand in operands_in(logged)):
            self.refuse_kernel("that fills an empty tensor")
        if traits.random and self._generators:
            self.random = True
            result = self._generators.draw(func.overloadpacket, *args, **kwargs)
        else:
            result = func(*args, **kwargs)
        if signals and getattr(result, "layout", torch.strided) is not torch.strided:
            self.refuse_kernel("for sparse tensors")
        call = Call(traits.name, func, logged, named, signals, [], self._modules, len(self.entries), number)
        if signals or traits.random:
            self._log(call, traits, result)
            if "rand" in traits.name:  # In inference mode, torch 2.4 cannot hand on a new tensor that the tape holds.
                return result.detach()
        elif traits.threshold:
            call.results.append(self._operand(result))
            self.entries.append(call)
            self._note_threshold(call, self._idle_sites)
        return result

    def _log(self, call: Call, traits: _Traits, result: Any) -> None:
        signals = call.signals = [] if traits.takes_only_shape else call.signals
        origins = NOTHING.union(*[operand.origins for operand in signals])
        if "input" in origins and self._is_draw(call, origins):
            self._note_draw(call, result)
            return
        by_chance = call.name in DRAWS or (call.name in COMPARISONS and "noise" in origins)
        if by_chance and self.rearranged and origins >= {"input", "drawn"}:
            raise UnsupportedModelError(
                "The model's neurons fire at random. Only spikes at a threshold can be followed."
            )
        origins = origins | NOISE if traits.random else origins
        if traits.threshold and "spikes" not in origins:
            origins = origins | {"signs" if origins == {"input"} and call.name in ("sign", "sgn") else "spikes"}
        for tensor in result if isinstance(result, (tuple, list)) else [result]:
            if isinstance(tensor, Tensor) and (key := storage(tensor)):
                cells = tensor.numel()
                recipe = None if call.results or cells < LARGE else _recipe(call, traits, tensor)
                key = numbered(tensor) if recipe else key
                self._origins[key] = origins
                call.results.append(self._new_operand(tensor, key, origins, recipe))
                self.cells += cells // 4 if recipe else cells  # About so many of those are kept after all.
                self._largest = max(self._largest, cells)
        if self._bases and (not traits.linear or (len(signals) > 1 and call.name in {"mul", "div", *WEIGHTED})):
            for operand in signals:
                operand.keep()
        self.entries.append(call)
        if self.cells > self._next_look and call.results:
            self._next_look = self.cells + LOOK_EVERY
            require_room(call.result.device, self._largest)
        if traits.threshold:
            self._note_threshold(call, self._sites)
            full = self.cells > self._cell_limit / (16 if self.cells > WIDE * len(self.entries) else 1)
            if full or self._sites[call.site] >= self._call_limit:
                self.stopped = Overflow if full else Stopped
                raise self.stopped

    def _opened(self, func: Any, signal: Tensor, args: Any, kwargs: Any) -> Any:
        """Run another library's operation under the tape. It can be followed if it is written in torch."""
        start = len(self.entries)
        # What SpikingJelly has for the CPU is plain torch, which serves any device.
        device = "CPU" if func.namespace.startswith("sj_") else signal.device.type.upper()
        with self:
            result = func.redispatch(torch.DispatchKeySet(getattr(torch.DispatchKey, device)), *args, **kwargs)
        if len(self.entries) == start:
            self.refuse_kernel(f"in {func.name()}")
        return result

    def _snapshot(self, tensor: Tensor) -> Snapshot:
        return Snapshot(len(self.entries), self._operand(tensor))

    def _operand(self, tensor: Tensor) -> Operand:
        if operand := self._operands.get(id(tensor)):
            return operand
        key = storage(tensor)
        recipe = None
        if (base := self._bases.get(key)) and base.place.dtype is tensor.dtype:
            if operand := self._released.get(tensor):
                return operand
            sources = [base] if tensor.numel() == base.cells else []
            place = viewed(base.place, tensor)
            recipe = Recipe(lambda: viewed(stored(base.values, base.place), place), base.operations, sources)
        return self._new_operand(tensor, key, self._origins.get(key, NOTHING), recipe)

    def _new_operand(self, tensor: Tensor, key: int, origins: frozenset[str], recipe: Recipe | None) -> Operand:
        operand = Operand(tensor, key, origins)
        self._in_storage[key].append(operand)
        if recipe is None:
            self._operands[id(operand.place)] = operand
            return operand
        base = self._bases.setdefault(key, operand)
        memory = torch.empty(cells_in(tensor), dtype=tensor.dtype, device="meta") if base is operand else base.place
        operand.let_go(memory, recipe)
        self._released[tensor] = operand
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

    def _prepare_writes(self, traits: _Traits, args: Any, kwargs: Keywords) -> None:
        """Save what an operation is about to overwrite."""
        for position, name in traits.written:
            written: Any = args[position] if position < len(args) else kwargs.get(name)
            for tensor in written if isinstance(written, list) else [written]:
                if tensor is not None:
                    self._preserve(storage(tensor))

    def _preserve(self, key: int) -> None:
        """Part the Operands in a storage from it, since it is about to be overwritten."""
        operands = self._in_storage.get(key, [])
        self._bases.pop(key, None)
        self._unwritten.pop(key, None)
        while operands:
            operand = operands.pop()
            operand.held = None if operand.held is None else operand.held.detach().clone()
            operand.original = lambda: None
            self._operands.pop(id(operand.place), None)

    def _is_draw(self, call: Call, origins: frozenset[str]) -> bool:
        """Whether a call draws spikes from the input, or gives drawn spikes the signs of the input."""
        name = call.name
        each = {operand.origins for operand in call.signals}
        drawn = (name in DRAWS and origins == {"input"}) or (name in COMPARISONS and each == RATES_AND_NOISE)
        if not (self.draws or self.rearranged):
            cellwise = drawn or torch.Tag.pointwise in call.function.tags or name in ("repeat", "clone", "_to_copy")
            self.rearranged = not (cellwise and all(_in_order(operand.place) for operand in call.signals))
        return drawn or (name == "mul" and each == SPIKES_AND_SIGNS)

    def _note_draw(self, call: Call, spikes: Tensor) -> None:
        if call.name == "mul":  # The signed spikes take the place of those without signs.
            self.draws -= 1
        if self.draws < len(self._given):
            spikes.copy_(self._given[self.draws].reshape(spikes.shape))
        self.source("drawn", self.draws, spikes, next(o for o in call.signals if "input" in o.origins))
        self.draws += 1

    def _note_threshold(self, call: Call, counts: Counter[Any]) -> None:
        call.site = self._modules, code_location()
        counts[call.site] += 1
        self._after_threshold = len(self.entries)

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        self._modules += (name,)
        taken = self._snapshot(args[0]) if args and not self.paused and isinstance(args[0], Tensor) else None
        self._open.append((len(self.entries), taken))

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if not self._open:
            return
        start, taken = self._open.pop()
        while isinstance(output, tuple | list) and output:
            output = output[0]
        if self._after_threshold > start and isinstance(output, Tensor):
            mem = buffers_of(module).get("mem")
            membrane = self._snapshot(mem) if mem is not None and mem.shape == output.shape else None
            self.entries.append(ModuleCall(self._modules, taken, self._snapshot(output), membrane))
        self._modules = self._modules[:-1]


def _recipe(call: Call, traits: _Traits, result: Tensor) -> Recipe | None:
    """How to compute a call's first result again, if the tape may let go of it."""
    updates_statistics = call.name.endswith("batch_norm") and call.args[5]
    if not traits.linear or traits.written or updates_statistics or not result.is_floating_point():
        return None
    operations = 1 + sum(operand.operations for operand in call.signals)
    if operations > LONGEST_RECIPE or any(operand.restored for operand in operands_in(call.args)):
        return None
    cheap = call.name in CHEAP and (call.is_unary or call.name == "sub")  # As in `u - threshold`.
    whole = all(cells_in(operand.place) <= result.numel() for operand in call.signals)
    sources = call.signals if cheap and whole else []
    return Recipe(partial(computed, call.function, call.args, call.kwargs), operations, sources)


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


def hookable(modules: Mapping[str, nn.Module]) -> dict[str, nn.Module]:
    """The modules that take hooks. The tape still sees the operations inside a scripted one."""
    return {name: module for name, module in modules.items() if not isinstance(module, torch.jit.ScriptModule)}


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
