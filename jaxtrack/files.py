"""Write files atomically, and protect inputs and the user's own files from being overwritten."""

import json
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxtrack.errors import InputError
from jaxtrack.provenance import is_own_output, record_output


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` if the block succeeds."""
    target = _prepare_output(Path(path))
    temporary = target.with_name(f".unfinished-{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def write_recorded(path: str | Path) -> Iterator[Path]:
    """Write atomically, and record the digest by which `check_outputs` recognizes a text file or an image."""
    with write_atomically(path) as temporary:
        yield temporary
        record_output(temporary)


def save_bytes(path: Path, content: bytes) -> None:
    with write_recorded(path) as temporary:
        temporary.write_bytes(content)


def save_json(path: Path, value: Any) -> None:
    save_bytes(path, f"{json.dumps(value, indent=2)}\n".encode())


def check_outputs(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | None],
    *,
    force: bool = False,
    prepare: bool = True,
    data_directories: Iterable[Path] = (),
) -> None:
    """Raise `InputError` unless every output can be written without loss. Entries of None are skipped.

    Args:
        outputs: Every file that will be written, including sidecar and per-frame files.
        inputs: Files that are read. No output may replace one, or another output, even with `force`.
        force: Whether to allow replacing existing files that jaxtrack did not write.
        prepare: Whether to create the outputs' directories and check that they are writable.
        data_directories: Directories in which every file counts as an input, unless jaxtrack wrote it.
    """
    descriptions = {_get_file_identity(path): f"the input {path}" for path in inputs if path}
    output_paths = [path for path in outputs if path]
    for path in output_paths:
        identity = _get_file_identity(path)
        if identity in descriptions:
            raise InputError(f"Writing {path} would overwrite {descriptions[identity]}: choose another name.")
        descriptions[identity] = f"the output {path}"
    data_roots = [os.path.realpath(directory) for directory in data_directories]
    for path in output_paths:
        is_in_data = any(Path(os.path.realpath(path)).is_relative_to(root) for root in data_roots)
        with _translate_write_errors(path):
            if not _check_file_type(path) or (force and not is_in_data) or is_own_output(path):
                continue
        if is_in_data:
            raise InputError(f"Writing {path} would overwrite a file of the input data: choose another name.")
        raise InputError(
            f"Writing {path} would overwrite a file that jaxtrack did not write, or that was edited since: "
            "choose another name, or replace it with --force (force=True in Python)."
        )
    if prepare:
        for path in {path.parent: path for path in output_paths}.values():
            _prepare_output(path)


def get_file_status(path: Path) -> os.stat_result | None:
    """Return None if `path` does not exist. Unlike `Path.exists`, raise other errors, such as EACCES."""
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def get_cache_directory() -> Path:
    """Return the directory for compiled programs and downloads, which can be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxtrack"


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` from reading `path` into an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}.") from error


def _get_file_identity(path: Path) -> tuple[int, int] | str:
    """Return (device, inode), which all links to a file share, or the resolved path if there is no file."""
    real_path = os.path.realpath(path)
    try:
        status = Path(real_path).stat()
    except OSError:
        return real_path
    return status.st_dev, status.st_ino


def _check_file_type(path: Path) -> bool:
    """Return whether the output `path` exists, and reject anything but a regular file."""
    status = get_file_status(Path(os.path.realpath(path)))
    if status and not stat.S_ISREG(status.st_mode):
        kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise InputError(f"Can't write {path}: it is {kind}.")
    return status is not None


def _prepare_output(path: Path) -> Path:
    """Create the directory of `path`, check that it is writable, and return `path` with links resolved."""
    target = Path(os.path.realpath(path))
    with _translate_write_errors(path):
        _check_file_type(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()
    return target


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise InputError(f"Can't write {path}: {error.filename} is not a directory.") from error
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}.") from error
