"""Directory locks. The bucket's lease runs on a local directory, whose paths have the same methods."""

import subprocess
import sys

import pytest

from jaxtrack import InputError, locking
from jaxtrack.locking import LOCK_NAME, lock_directory

HOLD_LOCK = """
import pathlib, sys
from jaxtrack.locking import lock_directory
with lock_directory(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def assert_locked(directory):
    with pytest.raises(InputError, match="Another jaxtrack process"), lock_directory(directory):
        pass


def test_a_lock_is_held_until_its_process_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_LOCK, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert_locked(tmp_path)
        assert_locked(tmp_path)
        process.kill()
    with lock_directory(tmp_path):
        assert_locked(tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_expired_lease_is_taken_over_and_a_renewed_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "is_in_bucket", lambda path: True)
    monkeypatch.setattr(locking, "LEASE_RENEWAL_SECONDS", 0.01)
    monkeypatch.setattr(locking, "LEASE_CONFIRMATION_SECONDS", 0)
    (tmp_path / LOCK_NAME).write_text("killed 000000007")
    monkeypatch.setattr(locking, "LEASE_TIMEOUT_SECONDS", 0.05)
    with lock_directory(tmp_path):
        monkeypatch.setattr(locking, "LEASE_TIMEOUT_SECONDS", 60)
        assert_locked(tmp_path)
    assert not list(tmp_path.iterdir())
