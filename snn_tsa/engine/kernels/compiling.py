"""How the kernels are compiled: without the GIL, and into a cache on disk where one can be written."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from snn_tsa.values.network import neurons, spikes

_SHARED_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(neurons.__file__), Path(spikes.__file__)]
_DIGEST = sha256(b"".join(path.read_bytes() for path in _SHARED_SOURCES)).hexdigest()


class _Cache(FunctionCache):
    """Numba's cache notices a change only in a kernel's own file. This one also notices it in all that kernels call."""

    def _index_key(self, *args: Any) -> Any:
        return super()._index_key(*args), _DIGEST


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    kernel: Any = njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No folder can be written, so each process compiles for itself.
        kernel._cache = _Cache(function)
    return kernel


# Without reference counts, passing an array on costs nothing. Such a function cannot allocate.
lean = partial(compiled, _nrt=False)
inlined = register_jitable(error_model="numpy", forceinline=True, _nrt=False)
