"""Reading and writing the arrays of a NumPy `.npz` archive, whole or in blocks of rows, without pickle."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from jaxtrack.errors import InputError
from jaxtrack.files import write_atomically
from jaxtrack.io.disk import DiskArray, Rows, iterate_block_slices, report_full_disk
from jaxtrack.provenance import ARCHIVE_COMMENT

READ_ERRORS = (BadZipFile, zlib.error, TokenError, EOFError, RuntimeError, TypeError, ValueError)
"""The exceptions that `zipfile` and NumPy raise for a corrupt or foreign archive."""


def save(
    path: str | Path, arrays: dict[str, Any], row_arrays: Iterable[tuple[str, np.ndarray | DiskArray, Any]]
) -> None:
    """Write an archive atomically, at exactly `path`.

    Args:
        path: The file to write. No suffix is added.
        arrays: Small arrays by name, which are written whole.
        row_arrays: The name, values and stored dtype of each large array, which is written in blocks.
    """
    with (
        report_full_disk(Path(path).parent),
        write_atomically(path) as temporary_path,
        ZipFile(temporary_path, "w") as archive,
    ):
        archive.comment = ARCHIVE_COMMENT
        for name, value in arrays.items():
            write_array(archive, name, np.asarray(value))
        for name, array, dtype in row_arrays:
            write_rows(archive, name, array, dtype)


def write_array(archive: ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy.write_array(member, array, allow_pickle=False)


def write_rows(archive: ZipFile, name: str, array: np.ndarray | DiskArray, dtype: Any) -> None:
    with open_row_writer(archive, name, array.shape, dtype) as write:
        for block in iterate_block_slices(array):
            write(array[block])


@contextmanager
def open_row_writer(
    archive: ZipFile, name: str, shape: tuple[int, ...], dtype: Any
) -> Iterator[Callable[[np.ndarray], int]]:
    """Yield a function that appends rows to the new member `name`."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(map(int, shape))}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, header)
        yield lambda rows: member.write(np.asarray(rows, dtype).tobytes())


def read_array(archive: ZipFile, name: str, dtype: Any) -> np.ndarray:
    with _open_member(archive, name) as member:
        return npy.read_array(member, allow_pickle=False).astype(dtype, casting="same_kind")


def read_dtype(archive: ZipFile, name: str) -> np.dtype:
    """Return the stored dtype of the member `name`, which must be boolean, integer or floating-point."""
    with _open_member(archive, name) as member:
        _, _, stored_dtype = _read_header(archive, name, member, np.float64)
        return stored_dtype


def read_optional(archive: ZipFile, name: str, dtype: Any, default: Any) -> Any:
    """Return a small member as Python values, or `default` if the archive lacks it."""
    return read_array(archive, name, dtype).tolist() if f"{name}.npy" in archive.namelist() else default


def read_rows(
    archive: ZipFile, name: str, dtype: Any, allocate: Callable[[tuple[int, ...], Any], Rows]
) -> Rows:
    """Copy the member `name`, in blocks, to an array from `allocate(shape, dtype)`."""
    with _open_member(archive, name) as member:
        shape: tuple[int, ...]
        shape, is_column_major, stored_dtype = _read_header(archive, name, member, dtype)
        array = allocate(shape, dtype)
        if is_column_major:
            array[:] = read_array(archive, name, dtype)
            return array
        for block in iterate_block_slices(array):
            array[block] = _read_block(member, (block.stop - block.start, *shape[1:]), stored_dtype)
        return array


def iterate_rows(archive: ZipFile, name: str, dtype: Any) -> Iterator[np.ndarray]:
    """Yield one row at a time, without a temporary copy of the array."""
    with _open_member(archive, name) as member:
        shape, is_column_major, stored_dtype = _read_header(archive, name, member, dtype)
        if is_column_major:
            yield from read_array(archive, name, dtype)
        else:
            yield from (_read_block(member, shape[1:], stored_dtype).astype(dtype) for _ in range(shape[0]))


def _read_header(
    archive: ZipFile, name: str, member: IO[bytes], dtype: Any
) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, the column-major flag and the stored dtype, which must cast to `dtype`."""
    npy.read_magic(member)
    shape: tuple[int, ...]
    shape, is_column_major, stored_dtype = npy.read_array_header_1_0(member)
    if member.tell() + math.prod(shape) * stored_dtype.itemsize != archive.getinfo(f"{name}.npy").file_size:
        raise InputError(f"Its array {name!r} is damaged.")
    if not shape or not np.can_cast(stored_dtype, dtype, "same_kind"):
        raise InputError(
            f"Its array {name!r} must have rows of {np.dtype(dtype)}, got {stored_dtype} {list(shape)}."
        )
    return shape, is_column_major, stored_dtype


def _read_block(member: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(member.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


@contextmanager
def _open_member(archive: ZipFile, name: str) -> Iterator[IO[bytes]]:
    try:
        member = archive.open(f"{name}.npy")
    except KeyError as error:
        raise InputError(f"It has no array called {name!r}.") from error
    except OSError as error:
        raise InputError(f"Its array {name!r} is damaged.") from error
    with member:
        yield member
