"""An array as an HDF5 dataset, compressed by HDF5's own filters `shuffle` and `deflate`, and with a checksum.

A large array is compressed here, on several threads. The low bytes of dense floats are noise, on which deflate would
spend most of its time for nothing, so they go into the deflate stream as they are.
"""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np

CHUNK = 1 << 16
"""The values in a chunk, unless a single row has more."""
PROBE = 1024
NOISE = 0.8
"""The share of their size above which compressed bytes count as noise."""
HEADER, LAST_BLOCK = b"\x78\x01", b"\x03\x00"


def write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    """HDF5 compresses no scalar, so that gets one axis."""
    if array.size < CHUNK or array[0].size > 256 * CHUNK:
        group.create_dataset(name, data=np.atleast_1d(array), compression=1, shuffle=True, fletcher32=True)
        return
    rows = max(1, CHUNK // array[0].size)
    chunks, starts = (rows, *array.shape[1:]), range(0, len(array), rows)
    dataset = group.create_dataset(name, array.shape, array.dtype, chunks=chunks, compression=1, shuffle=True)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start, data in zip(starts, pool.map(lambda s: _deflated(array[s : s + rows], chunks), starts), strict=True):
            dataset.id.write_direct_chunk((start, *[0] * (array.ndim - 1)), data)


def _deflated(values: np.ndarray, shape: tuple[int, ...]) -> bytes:
    """`values`, padded to `shape`, as the two filters would store them. The stream ends in a checksum of its own."""
    chunk = np.zeros(shape, values.dtype)
    chunk[: len(values)] = values
    planes, blocks = np.ascontiguousarray(chunk.view(np.uint8).reshape(-1, values.itemsize).T), [HEADER]
    for plane in planes:
        probe = plane[:: len(plane) // PROBE | 1].tobytes()
        packer = zlib.compressobj(int(len(zlib.compress(probe, 1)) < NOISE * len(probe)), wbits=-zlib.MAX_WBITS)
        blocks += [packer.compress(plane.data), packer.flush(zlib.Z_FULL_FLUSH)]
    return b"".join([*blocks, LAST_BLOCK, zlib.adler32(planes.data).to_bytes(4, "big")])
