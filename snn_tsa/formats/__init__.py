"""The formats that values are kept in: our versioned HDF5 files, and NIR. docs/files.md gives the layout."""
