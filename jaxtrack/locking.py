"""Exclusive write access to an output directory, on disk or in a bucket."""

import itertools
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from jaxtrack.buckets import Location, is_in_bucket, translate_gcs_errors
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs

LOCK_NAME = ".jaxtrack.lock"
LEASE_RENEWAL_SECONDS = 5.0
LEASE_TIMEOUT_SECONDS = 30.0
LEASE_CONFIRMATION_SECONDS = 2.0


def lock_directory(directory: Location) -> AbstractContextManager[None]:
    """Create and lock `directory`, or raise `InputError` if a running process holds its lock."""
    message = f"Another jaxtrack process is writing to {directory}: stop it, or choose another directory."
    return (_hold_lease if is_in_bucket(directory) else _hold_file_lock)(directory / LOCK_NAME, message)


@contextmanager
def _hold_file_lock(path: Path, message: str) -> Iterator[None]:
    check_outputs([path], [], force=True)
    try:
        lock = filelock.FileLock(path, timeout=0).acquire()
    except filelock.Timeout as error:
        raise InputError(message) from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot unlink an open file.
                path.unlink()


@contextmanager
def _hold_lease(path: Location, message: str) -> Iterator[None]:
    """Hold a lease by rewriting `path` periodically, since buckets have no locks. No clocks are compared."""
    token, released = secrets.token_hex(8), threading.Event()

    def read_lease() -> str | None:
        return path.read_text() if path.exists() else None

    def renew_lease() -> None:
        for renewal_count in itertools.count(1):
            if released.wait(LEASE_RENEWAL_SECONDS):
                return
            with suppress(Exception):  # A transient error of the bucket's client. The next renewal retries.
                path.write_text(f"{token} {renewal_count:09}")

    with translate_gcs_errors(path.parent):
        previous_lease, deadline = read_lease(), time.monotonic() + LEASE_TIMEOUT_SECONDS
        while previous_lease is not None and time.monotonic() < deadline:
            time.sleep(LEASE_RENEWAL_SECONDS)
            require(read_lease() == previous_lease, message)
        path.write_text(f"{token} {0:09}")
        time.sleep(LEASE_CONFIRMATION_SECONDS)  # If processes start together, the last writer wins.
        require(read_lease() == f"{token} {0:09}", message)
    renewer = threading.Thread(target=renew_lease, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(Exception):  # If it cannot be deleted, it expires.
            path.unlink()
