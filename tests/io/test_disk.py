import errno
import os

import numpy as np
import pytest

from jaxtrack.io import npz
from jaxtrack.io.disk import DiskArray, iterate_rows


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
@pytest.mark.parametrize("row", [(), (3, 2), (0, 2)])
def test_slices_behave_as_in_numpy(tmp_path, row, dtype):
    rng = np.random.default_rng(0)
    disk, expected = DiskArray((9, *row), dtype, tmp_path), np.zeros((9, *row), dtype)
    for rows in (slice(2, 5), slice(-2, None), slice(4, 99), slice(6, 3), slice(None, 1)):
        values = rng.integers(0, 3, expected[rows].shape)[::-1]
        disk[rows] = expected[rows] = values
        np.testing.assert_array_equal(disk[rows], expected[rows], strict=True)
        np.testing.assert_array_equal(disk[:], expected, strict=True)
    assert (len(disk), disk.shape, disk.dtype) == (9, expected.shape, expected.dtype)
    assert not list(tmp_path.iterdir())


def test_invalid_write_changes_nothing():
    disk = DiskArray((4, 2), np.int32)
    with pytest.raises(ValueError, match="broadcast"):
        disk[:2] = np.ones((3, 2))
    with pytest.raises(IndexError, match="consecutive"):
        disk[::2] = 1
    assert not disk[:].any()


def test_rows_are_iterated_in_order_across_blocks():
    disk = DiskArray((7, 100_000), np.int32)
    disk[:] = np.arange(7)[:, None]
    assert [row.mean() for row in iterate_rows(disk)] == list(range(7))


def test_a_full_disk_error_names_the_directory(tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(OSError, match=f"(?s)No space.*{tmp_path}.*TMPDIR"):
        DiskArray((4, 2), np.int32).sync()
    with pytest.raises(OSError, match=f"No space.*{tmp_path}/out"):
        npz.save(tmp_path / "out/tracks.npz", {"times": [0]}, [])
