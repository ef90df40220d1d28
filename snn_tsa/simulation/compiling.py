"""How the kernels are compiled: without the GIL, and into a cache on disk.

Numba keys that cache on the date of a kernel's own file. After a change to a function that a kernel in another file
calls, as in `rule.py` or `lanes.py`, touch `simulation/*.py`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit
from numba.extending import register_jitable

compiled: Callable[..., Any] = partial(njit, cache=True, nogil=True, error_model="numpy")
# Without reference counts, passing an array on costs nothing. Such a function cannot allocate.
lean: Callable[[Any], Any] = compiled(_nrt=False)
inlined = register_jitable(error_model="numpy", forceinline=True, _nrt=False)
