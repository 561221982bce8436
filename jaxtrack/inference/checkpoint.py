"""A job's progress on disk, from which the same job resumes."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io import npz
from jaxtrack.io.disk import DiskArray

CHECKPOINT_VERSION = 3
"""A checkpoint of another version is discarded."""
MIN_INTERVAL_SECONDS = 2.0
MIN_INTERVAL_RATIO = 30
"""The time between saves is at least this multiple of the duration of the last save."""


class JobCheckpoint:
    """A subdirectory of `parent` for one job, so that starting another job there loses nothing.

    Args:
        parent: The directory that holds checkpoints.
        identity: A JSON-serializable value that differs between jobs whose results differ.
    """

    def __init__(self, parent: Path, identity: Any) -> None:
        self.digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
        self.directory = parent / self.digest
        self.state = self._load_state()
        """What was last passed to `save` by an earlier run, or an empty dictionary."""
        self._arrays: list[DiskArray] = []
        self._next_save_time = time.monotonic() + MIN_INTERVAL_SECONDS
        if not self.state:
            shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(parents=True, exist_ok=True)

    @property
    def is_due(self) -> bool:
        """Whether it is time to call `save`."""
        return time.monotonic() >= self._next_save_time

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> DiskArray:
        """Return the job's next array: with its earlier contents if `state` is not empty, otherwise zeros."""
        self._arrays.append(DiskArray(shape, dtype, path=self._get_array_path(len(self._arrays))))
        return self._arrays[-1]

    def save(self, state: dict[str, Any], start_time: float) -> None:
        """Flush the arrays, then write `state`, whose collection began at the monotonic `start_time`."""
        sizes = [array.sync() for array in self._arrays]
        npz.save(self.directory / "state.npz", state | {"sizes": sizes, "version": CHECKPOINT_VERSION}, [])
        now = time.monotonic()
        self._next_save_time = now + max(MIN_INTERVAL_SECONDS, MIN_INTERVAL_RATIO * (now - start_time))

    def _load_state(self) -> dict[str, np.ndarray]:
        with suppress(OSError, KeyError, *npz.READ_ERRORS), np.load(self.directory / "state.npz") as archive:
            expected_sizes = archive["sizes"].tolist()
            sizes = [self._get_array_path(index).stat().st_size for index in range(len(expected_sizes))]
            if archive["version"] == CHECKPOINT_VERSION and sizes == expected_sizes:
                return dict(archive)
        return {}

    def _get_array_path(self, index: int) -> Path:
        return self.directory / f"{index}.raw"


@contextmanager
def lock_checkpoint_directory(output_path: Path) -> Iterator[Path]:
    """Yield a locked directory next to `output_path`. It is kept if an error leaves a checkpoint in it."""
    directory = output_path.with_name(f".{output_path.name[:200]}.unfinished")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(directory / "lock", timeout=0):
            yield directory
    except filelock.Timeout as error:
        raise InputError(f"Another process is already writing {output_path}.") from error
    except BaseException as error:
        if any(directory.glob("*/state.npz")):
            error.add_note("A checkpoint was saved: run the same command to resume.")
        else:
            shutil.rmtree(directory, ignore_errors=True)
        raise
    shutil.rmtree(directory, ignore_errors=True)
