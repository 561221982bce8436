"""Disk-backed arrays for data that grows with a video's length, and iteration over them in blocks."""

import errno
import math
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from jaxtyping import Shaped

BLOCK_BYTES = 1 << 20


@contextmanager
def report_full_disk(directory: str | Path | None) -> Iterator[None]:
    """Name `directory`, or the temporary directory if it is None, in an `OSError` for lack of space."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = str(Path(directory or tempfile.gettempdir()).absolute())
            if not directory:
                error.add_note("Free some space there, or set TMPDIR to another directory.")
        raise


class DiskArray:
    """A file-backed array that is read and written by slices of consecutive rows.

    Unlike the pages of a memory map, its rows never count toward the process's memory.

    Args:
        shape: The array's shape. The first axis indexes the rows.
        dtype: Its data type.
        directory: Where to create the anonymous temporary file, initially zeros. By default, in `TMPDIR`.
        path: A file to use instead, which keeps its contents and is not deleted.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        directory: str | Path | None = None,
        *,
        path: Path | None = None,
    ) -> None:
        self.shape: tuple[int, ...] = shape
        self.dtype: np.dtype = np.dtype(dtype)
        self._row_bytes = get_row_bytes(self)
        self._lock = threading.Lock()
        mode = "r+b" if path and path.exists() else "w+b"
        self._directory = path.parent if path else directory
        with report_full_disk(self._directory):
            file = path.open(mode) if path else tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
            self._file = cast(Any, file)
            # Writes are flushed at once. Closing the buffer would only repeat one that a full disk refused.
            weakref.finalize(self, self._file.raw.close)
            self._file.truncate(len(self) * self._row_bytes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Shaped[np.ndarray, "rows ..."]:
        offset, shape = self._locate_rows(rows)
        values = np.empty(shape, self.dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(values.data)
        return values

    def __setitem__(self, rows: slice, values: Any) -> None:
        offset, shape = self._locate_rows(rows)
        block = np.ascontiguousarray(np.broadcast_to(values, shape), self.dtype)
        with self._lock, report_full_disk(self._directory):
            self._file.seek(offset)
            self._file.write(block.data)
            self._file.flush()

    def sync(self) -> int:
        """Wait until the rows are on the disk, and return their size in bytes."""
        with report_full_disk(self._directory):
            os.fsync(self._file.fileno())
        return len(self) * self._row_bytes

    def close(self) -> None:
        """Free the disk space now, instead of when the array is garbage-collected."""
        self._file.raw.close()

    def _locate_rows(self, rows: slice) -> tuple[int, tuple[int, ...]]:
        """Return the byte offset and the shape of `rows`."""
        indices = range(len(self))[rows]
        if indices.step != 1:
            raise IndexError(f"A DiskArray takes slices of consecutive rows, got the step {indices.step}.")
        return indices.start * self._row_bytes, (len(indices), *self.shape[1:])


Rows = TypeVar("Rows", np.ndarray, DiskArray)
"""An array with a row for each frame, in memory or on disk."""
Allocator = Callable[[tuple[int, ...], Any], Any]
"""Creates a NumPy array or a `DiskArray` from a shape and a dtype."""


def get_row_bytes(array: np.ndarray | DiskArray) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize


def iterate_block_slices(array: np.ndarray | DiskArray) -> Iterator[slice]:
    """Yield slices of about `BLOCK_BYTES` that cover the rows of `array` in order."""
    step = max(1, BLOCK_BYTES // max(1, get_row_bytes(array)))
    for start in range(0, len(array), step):
        yield slice(start, min(start + step, len(array)))


def iterate_blocks(arrays: Sequence[np.ndarray | DiskArray]) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield each block's slice, and those rows of every array. The arrays must have the same length."""
    return ((rows, [array[rows] for array in arrays]) for rows in iterate_block_slices(arrays[0]))


def compute_checksum(arrays: Iterable[np.ndarray | DiskArray]) -> int:
    """Return the CRC-32 of all the arrays' values."""
    checksum = 0
    for array in arrays:
        for rows in iterate_block_slices(array):
            checksum = zlib.crc32(array[rows].tobytes(), checksum)
    return checksum


def iterate_rows(array: np.ndarray | DiskArray) -> Iterator[Shaped[np.ndarray, "..."]]:
    """Yield one row at a time, reading a block at a time."""
    for block in iterate_block_slices(array):
        yield from array[block]
