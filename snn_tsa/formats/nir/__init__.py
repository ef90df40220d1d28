"""NIR graphs in and out. These modules import without torch, and need the package `nir` only when called."""

from snn_tsa.formats.nir.reading import read_nir
from snn_tsa.formats.nir.writing import write_nir

__all__ = ["read_nir", "write_nir"]
