"""Versioned HDF5 files. docs/files.md gives the layout."""

from snn_tsa.storage.api import load, save

__all__ = ["load", "save"]
