"""A log of the operations that touch the input or a neuron's output, as torch's dispatcher sees them.

At this level modules, functions, methods and operators all come down to the same few operations, and a
view of a tensor is no operation at all, since it shares that tensor's storage.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

COMPOUND = torch._C.DispatchKey.CompositeImplicitAutograd
DRAWS = {"bernoulli", "poisson"}
COMPARISONS = {"lt", "le", "gt", "ge"}


@dataclass(frozen=True)
class Operand:
    """Where a tensor lay when an operation read it, and the values that it had."""

    place: Tensor
    values: Tensor


@dataclass(frozen=True)
class Call:
    """One operation. `module` is the name of the module in which it ran."""

    name: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor]
    module: str


@dataclass(frozen=True)
class Source:
    """A tensor that is a signal: the input, drawn spikes, or a neuron's output at one step."""

    name: str
    signal: str
    step: int
    result: Tensor


@dataclass(frozen=True)
class Reading:
    """Tensors whose meaning is wanted: a neuron's input current, or what the model returned."""

    operands: list[Operand]


@dataclass(eq=False)
class Log:
    """`draws` holds the spikes that the model drew from its input. They are the input that we explain.

    `rearranged` says that something other than cell-by-cell arithmetic was done to the input before the first draw.
    """

    entries: list[Call | Source | Reading] = field(default_factory=list)
    draws: list[Tensor] = field(default_factory=list)
    rearranged: bool = False


class Tape(TorchDispatchMode):
    """Logs operations while it is entered and not `paused`. It holds on to every tensor that it logs."""

    def __init__(self) -> None:
        super().__init__()
        self.log = Log()
        self.paused = False
        self.modules: list[str] = []
        self._constants: dict[tuple[Any, ...], Tensor] = {}
        self._origins: dict[int, frozenset[str]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Spares the seconds that importing torch's compiler takes.

    def source(self, name: str, signal: str, step: int, tensor: Tensor) -> None:
        self.log.entries.append(Source(name, signal, step, tensor.detach()))
        self._origins[storage(tensor)] = frozenset({signal})

    def reading(self, tensors: Iterable[Tensor]) -> int:
        """Ask for the meaning of `tensors` as they are now. Gives the number under which it will be found."""
        paused, self.paused = self.paused, True
        self.log.entries.append(Reading([Operand(t.detach(), t.detach().clone()) for t in tensors]))
        self.paused = paused
        return len(self.log.entries) - 1

    def _operand(self, place: Tensor, written: bool) -> Operand:
        """Values that may change before the log is read are copied: a weight once, and a tensor that is written to."""
        if written or storage(place) in self._origins or not storage(place):
            return Operand(place, place.clone() if written else place)
        key = storage(place), place.storage_offset(), place.shape, place.stride()
        if key not in self._constants:
            self._constants[key] = place.clone()
        return Operand(place, self._constants[key])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOUND):
            with self:  # In inference mode, compound operations such as `linear` arrive whole.
                return func._op_dk(COMPOUND, *args, **kwargs)
        read = {storage(t) for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)}
        origins = frozenset().union(*(self._origins.get(key, ()) for key in read))
        random = torch.Tag.nondeterministic_seeded in func.tags
        if name.endswith("_like") or name.startswith("new_"):  # These take only the shape.
            origins = frozenset()
        if not (origins or random) or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)

        written: Any = args[0] if name.endswith("_") else None
        if func.is_view:
            return func(*args, **kwargs)
        logged = tree_map_only(Tensor, lambda t: self._operand(t.detach(), t is written), (args, kwargs))
        result = func(*args, **kwargs)
        results = [t.detach() for t in tree_leaves(result) if isinstance(t, Tensor) and storage(t)]
        if not func._schema.is_mutable and all(storage(t) in read for t in results):
            return result

        name = name.rstrip("_")
        drawn = (name in DRAWS and origins == {"input"}) or (name in COMPARISONS and origins == {"input", "noise"})
        if "input" in origins and not self.log.draws and self.modules:
            in_order = all(
                _in_order(t) for t in tree_leaves(args) if isinstance(t, Tensor) and storage(t) in self._origins
            )
            cellwise = drawn or torch.Tag.pointwise in func.tags or name in ("repeat", "clone", "_to_copy")
            self.log.rearranged |= not (in_order and cellwise)
        if drawn and self.modules:
            self.log.entries.append(Source("", "drawn", len(self.log.draws), results[0]))
            self.log.draws.append(results[0].clone())
            self._origins[storage(results[0])] = frozenset({"drawn"})
            return result
        self.log.entries.append(
            Call(name, func, logged[0], logged[1], results, self.modules[-1] if self.modules else "")
        )
        for t in results:
            self._origins[storage(t)] = origins | {"noise"} if random else origins
        return result


def _in_order(tensor: Tensor) -> bool:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and stride]
    return strides == sorted(strides, reverse=True)


def storage(tensor: Tensor) -> int:
    """Identifies the memory that a tensor and all its views share; 0 if it has none."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def operands_of(entry: Call | Reading) -> list[Operand]:
    if isinstance(entry, Reading):
        return entry.operands
    return [item for item in tree_leaves((entry.args, entry.kwargs)) if isinstance(item, Operand)]
