"""Code that Numba compiles for the CPU. Each kernel has a plain torch twin, to which the tests hold it."""
