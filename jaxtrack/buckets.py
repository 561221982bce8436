"""Paths that are local or in a Google Cloud Storage bucket. Only a gs:// path causes network access."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.extras import import_extra
from jaxtrack.files import get_file_status, translate_os_errors, write_atomically

Location = Any
"""A `pathlib.Path`, or for a bucket an `etils.epath.Path`, which has the same common methods."""


def is_in_bucket(path: str | os.PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def parse_location(path: str | os.PathLike) -> Location:
    """Convert a local path or a gs:// address to a `Location`, and reject other URLs."""
    if not is_in_bucket(path):
        require("://" not in os.fspath(path), f"{path} is neither a local path nor a bucket's gs:// address.")
        return Path(path).expanduser()
    return import_extra("etils.epath", "gcs").Path(path)


def location_exists(path: Location) -> bool:
    """Return whether `path` exists. Unlike `Path.exists`, raise `InputError` if access to it is denied."""
    if is_in_bucket(path):
        return path.exists()
    with translate_os_errors(path):
        return get_file_status(path) is not None


def write_text_atomically(path: Location, text: str) -> None:
    """Replace the content of `path` atomically. A bucket's objects need no temporary name for that."""
    with nullcontext(path) if is_in_bucket(path) else write_atomically(path) as target:
        target.write_text(text)


@contextmanager
def translate_gcs_errors(path: Location) -> Iterator[None]:
    """Convert the exceptions of the bucket's client to `InputError`, if `path` is in a bucket."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not is_in_bucket(path):
            raise
        raise InputError(f"Can't reach {path}: {error}") from error
