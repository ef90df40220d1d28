"""What a tape is made of: its entries, and the tensors that those read and write."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple
from weakref import finalize

import torch
from torch import Tensor
from torch.utils.weak import TensorWeakRef

from snn_tsa.tape.torch_internals import tree_leaves, tree_map_only
from snn_tsa.values.arguments import Keywords

NOTHING: frozenset[str] = frozenset()
NOISE = frozenset({"noise"})
_COUNTER = count(-1, -1)
_SERIALS: dict[int, int] = {}
"""The identity of each living storage that is `numbered`, by its address."""


class Recipe(NamedTuple):
    """How to compute a tensor again, in so many `operations`. One cheap operation gives it from its `sources`."""

    compute: Callable[[], Tensor]
    operations: int
    sources: list["Operand"]


class Operand:
    """A tensor as an operation read or wrote it. `place` tells where it lay, and `values` what it held then.

    `key` identifies its storage. `origins` names the kinds of source that it depends on, and is empty for a constant.
    A complex tensor is kept as pairs of real numbers, and `restored` turns such pairs into its form again.

    A pass back needs the values of few tensors. So an Operand may `let_go` of them, and then computes them again if
    it is asked after all. Its `place` is then a tensor without memory.
    """

    __slots__ = ("device", "held", "key", "original", "origins", "place", "recipe", "restored")

    def __init__(self, tensor: Tensor, key: int, origins: frozenset[str]) -> None:
        self.restored: Callable[[Tensor], Tensor] | None = None
        if tensor.dtype.is_complex:
            sign = torch.conj if tensor.is_conj() else torch.as_tensor
            self.restored = lambda pairs: sign(torch.view_as_complex(pairs.contiguous()))
            tensor = torch.view_as_real(sign(tensor))
        self.held: Tensor | None = tensor
        self.place = tensor
        self.device = tensor.device
        self.key = key
        self.origins = origins

    @property
    def values(self) -> Tensor:
        return self.recipe.compute() if self.held is None else self.held

    @property
    def shape(self) -> torch.Size:
        return self.place.shape

    @property
    def cells(self) -> int:
        return self.place.numel()

    @property
    def is_float(self) -> bool:
        return self.place.is_floating_point()

    @property
    def is_whole(self) -> bool:
        """Whether it is as large as its storage."""
        return self.place.nbytes == self.place.untyped_storage().nbytes()

    @property
    def operations(self) -> int:
        """How many operations it takes to get the values."""
        return self.recipe.operations if self.held is None else 0

    def let_go(self, memory: Tensor, recipe: Recipe) -> None:
        """Give up the tensor. `memory` is a tensor on torch's "meta" device that stands for its storage."""
        self.original: Callable[[], Tensor | None] = TensorWeakRef(self.place)
        self.place = viewed(memory, self.place)
        self.held = None
        self.recipe = recipe

    def keep(self) -> bool:
        """Hold on to the values after all, or to their sources. That fails if the model has dropped them."""
        if self.held is None and not (self.recipe.sources and all(map(Operand.keep, self.recipe.sources))):
            self.held = self.original()
            return self.held is not None
        return True

    def filled(self, value: float, dtype: torch.dtype | None = None) -> Tensor:
        """A tensor of this shape that has one `value` everywhere. It takes no memory, and is not to be written to."""
        return torch.full((), value, dtype=dtype or self.place.dtype, device=self.device).expand(self.shape)

    def zeros(self, dtype: torch.dtype) -> Tensor:
        return torch.zeros(self.shape, dtype=dtype, device=self.device)


class Snapshot(NamedTuple):
    """A tensor as it was after the first `position` entries of the tape."""

    position: int
    operand: Operand


@dataclass(slots=True, eq=False)
class Call:
    """One operation, with an Operand in place of each tensor. `signals` are those arguments that are no constants.

    `modules` names the modules that were running, from "" for the model to the innermost. `position` is its place on
    the tape. `number` counts all operations of the run, by which a second run can change this one. An operation that
    can make spikes has a `site`, which identifies the line of code. It is logged even without `signals`, as for
    neurons that no input has reached yet.
    """

    name: str
    function: Any
    args: list[Any]
    kwargs: Keywords
    signals: list[Operand]
    results: list[Operand]
    modules: tuple[str, ...]
    position: int
    number: int = 0
    site: Any = None

    @property
    def result(self) -> Operand:
        """The first of the `results`, which is mostly the only one."""
        return self.results[0]

    @property
    def outcome(self) -> Snapshot:
        """The `result`, as the call left it."""
        return Snapshot(self.position + 1, self.result)

    @property
    def is_unary(self) -> bool:
        """Whether it takes just one signal. It may take constants too."""
        return len(self.signals) == 1

    @property
    def floats(self) -> list[Operand]:
        """The signals that are no whole numbers, as indices and masks are."""
        return [operand for operand in self.signals if operand.is_float]

    @property
    def module(self) -> str:
        return self.modules[-1]

    def argument(self, number: int, default: Any = None) -> Any:
        """A positional argument, which torch leaves out if it has its `default`."""
        return self.args[number] if number < len(self.args) else default


class Source(NamedTuple):
    """A tensor that is declared a signal: the "input" of one call, or the spikes that were "drawn" from `rates`."""

    signal: str
    step: int
    result: Operand
    rates: Operand | None = None


class Reading(NamedTuple):
    """The tensors that a call of the model returned."""

    snapshots: list[Snapshot]


class ModuleCall(NamedTuple):
    """The end of a module's call in which a threshold was applied.

    `taken` is its first argument, as the call began. `given` is its first result and `membrane` is snnTorch's `mem`,
    both as the call ended.
    """

    modules: tuple[str, ...]
    taken: Snapshot | None
    given: Snapshot
    membrane: Snapshot | None


Entry = Call | Source | Reading | ModuleCall


def storage(tensor: Tensor) -> int:
    """Identifies the memory that a tensor and all its views share; 0 if it has none."""
    address = tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0
    return _SERIALS.get(address, address)


def numbered(tensor: Tensor) -> int:
    """Give a storage an identity that outlasts it, since its address may be used again."""
    memory = tensor.untyped_storage()
    finalize(memory, _SERIALS.pop, memory.data_ptr(), None)
    return _SERIALS.setdefault(memory.data_ptr(), next(_COUNTER))


def viewed(cells: Tensor, place: Tensor) -> Tensor:
    """The part of a whole storage that `place` covers."""
    return cells.as_strided(place.shape, place.stride(), place.storage_offset())


def stored(values: Tensor, place: Tensor) -> Tensor:
    """The whole storage of `place`, had `values` been written there."""
    values = values.to(place.dtype)
    if values.stride() == place.stride() and values.numel() == cells_in(values) == cells_in(place):
        return values
    cells = values.new_zeros(cells_in(place))
    viewed(cells, place).copy_(values)
    return cells


def cells_in(tensor: Tensor) -> int:
    """The size of a tensor's whole storage."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def operands_in(values: Iterable[Any]) -> list[Operand]:
    return [item for value in values for item in (value if type(value) is list else [value]) if type(item) is Operand]


def is_signal(value: Any) -> bool:
    return type(value) is Operand and not value.origins <= NOISE


def values_of(value: Any) -> Any:
    return value.values if type(value) is Operand else value


def computed(function: Any, args: list[Any], kwargs: Keywords) -> Tensor:
    """The first result of one of torch's operations, for arguments that may hold Operands."""
    return tree_leaves(function(*tree_map_only(Operand, values_of, args), **kwargs))[0]
