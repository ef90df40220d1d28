"""How Numba compiles the engine's loops for the CPU: without the GIL, and into a cache on disk.

A loop over neurons is written once, as `for i in each(count)`. Numba gives it one cell at a time, and LLVM turns that
into vector code. Run by Python on the tensors of another device, it gets all cells at once.

This is the only file that uses private parts of Numba. It needs two. Numba's cache does not notice a change in another
file, and has no public way to be told. And only `_nrt=False` keeps reference counts out of a loop that hands arrays to
other functions, where they would prevent vector code.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import overload, register_jitable

from snn_tsa.values.network import neurons, spikes

ZERO: Any = np.float32(0)  # A Python 0 would widen the arithmetic to float64.
TINY: Any = np.float32(1e-30)
REORDERED = {"contract", "reassoc"}
"""Numba's `fastmath` for sums whose terms may be added in any order."""

_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(neurons.__file__), Path(spikes.__file__)]
_DIGEST = sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


class _Cache(FunctionCache):
    """A cache that also notices a change in any file whose functions the kernels call."""

    def _index_key(self, *args: Any) -> Any:
        return super()._index_key(*args), _DIGEST


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`function` as a kernel. Its `py_func` is the function itself."""
    options.setdefault("_nrt", True)  # Or else it would take that setting from its caller.
    kernel: Any = njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No folder can be written, so each process compiles for itself.
        kernel._cache = _Cache(function)
    return kernel


lean = partial(compiled, _nrt=False)
"""Makes a kernel that cannot allocate, and so counts no references."""
_inlining = partial(register_jitable, error_model="numpy", forceinline=True, _nrt=False)
inlined = _inlining()
"""Lets kernels call a function, which stays a plain one for Python."""
inlined_sums = _inlining(fastmath=REORDERED)


def in_kernels(function: Callable[..., Any], replacement: Callable[..., Any]) -> None:
    """Let kernels call `replacement` where their code says `function`."""
    overload(function, jit_options={"forceinline": True}, strict=False)(lambda *_: replacement)


def each(count: int) -> Iterable[Any]:
    """Indices that cover `count` cells: one slice for tensors, and each number in a kernel."""
    return [slice(None)]


def flushed(value: Any, beside: Any) -> Any:
    """`value`. A kernel gives zero if it is tiny and below `beside`, since denormal floats are slow."""
    return value


in_kernels(each, lambda count: range(np.uintp(count)))  # Numba checks any other index for being negative.
in_kernels(flushed, lambda value, beside: ZERO if abs(value) < min(abs(beside), TINY) else value)
