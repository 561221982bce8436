"""A run's directory, on disk or in a bucket, and the check that its contents match the configuration."""

import dataclasses
import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from jaxtrack.buckets import Location, is_in_bucket, location_exists, parse_location, translate_gcs_errors
from jaxtrack.config import require
from jaxtrack.files import check_outputs, write_atomically
from jaxtrack.formats import check_format_version, migrate_model_fields
from jaxtrack.locking import lock_directory
from jaxtrack.training import cluster
from jaxtrack.training.config import TrainConfig
from jaxtrack.weights.catalog import WEIGHTS_FILE_NAME, find_local_weights

FORMAT_VERSION = 1
CONFIG_NAME, LOG_NAME, SCORES_NAME = "config.json", "log.jsonl", "validation.jsonl"
CHECKPOINTS_NAME = "checkpoints"
RECORD_NAMES = CONFIG_NAME, LOG_NAME, SCORES_NAME
OUTPUT_NAMES = WEIGHTS_FILE_NAME, *RECORD_NAMES
MUTABLE_KEYS = ("run.checkpoint_every", "run.micro_batch", "run.rematerialise", "validation.")
"""Prefixes of the keys that may change when a run resumes."""


class RunDirectory:
    """The output directory of a run, which process 0 locks until `close`.

    Files are written under `local_path`. If `location` is in a bucket, `local_path` is a temporary mirror,
    which `upload` copies there. With `force`, files that no run wrote are replaced.
    """

    def __init__(self, directory: str | os.PathLike, config: TrainConfig, force: bool = False) -> None:
        self.location = parse_location(directory)
        self._mirror = tempfile.TemporaryDirectory() if is_in_bucket(directory) else None
        self.local_path: Path = Path(self._mirror.name) if self._mirror else self.location.resolve()
        self.checkpoint_directory = (self.location if self._mirror else self.local_path) / CHECKPOINTS_NAME
        self._uploaded_mtimes: dict[Path, int] = {}
        with ExitStack() as stack:

            def acquire_directory() -> None:
                stack.enter_context(lock_directory(self.location))
                with translate_gcs_errors(self.location):
                    if self._mirror:
                        self._download_records()
                    self._write_or_check_config(config, force)

            cluster.run_on_primary_process(acquire_directory)
            self._lock = stack.pop_all()

    def close(self) -> None:
        self._lock.close()

    def upload(self) -> None:
        """Copy the mirror's modified files to the bucket. Do nothing for a local directory."""
        if not self._mirror or not cluster.is_primary_process():
            return
        for path in filter(Path.is_file, sorted(self.local_path.rglob("*"))):
            if self._uploaded_mtimes.get(path) != (mtime := path.stat().st_mtime_ns):
                with translate_gcs_errors(self.location):
                    (self.location / path.relative_to(self.local_path)).write_bytes(path.read_bytes())
                self._uploaded_mtimes[path] = mtime

    def _download_records(self) -> None:
        for name in RECORD_NAMES:
            if location_exists(self.location / name):
                (self.local_path / name).write_bytes((self.location / name).read_bytes())

    def _write_or_check_config(self, config: TrainConfig, force: bool) -> None:
        """Check `config` against the stored one if there is a run to resume, and otherwise write it."""
        check_outputs([self.local_path / name for name in OUTPUT_NAMES], [], force=True)
        stored = _read_stored_config(self.local_path)
        if not stored:
            self._remove_foreign_files(config, force)
        if _has_saved_state(self.location):
            check_format_version(stored.get("format_version", 0), FORMAT_VERSION, self.location)
            differences = _describe_differences(stored, config)
            require(
                not differences,
                f"{self.location} holds a run with another config ({differences}): choose another directory.",
            )
            return
        with write_atomically(self.local_path / CONFIG_NAME) as temporary_path:
            record = {"format_version": FORMAT_VERSION, **config.to_dict()}
            temporary_path.write_text(json.dumps(record, indent=2) + "\n")
        self.upload()

    def _remove_foreign_files(self, config: TrainConfig, force: bool) -> None:
        """Remove the files with a run's output names from a directory that holds no run, given `force`."""
        require(
            not _has_checkpoints(self.location),
            f"Training would overwrite {self.checkpoint_directory}, which has no run's {CONFIG_NAME} "
            "beside it: choose another directory.",
        )
        existing_names = [name for name in OUTPUT_NAMES if location_exists(self.location / name)]
        require(
            force or not existing_names,
            f"Training would overwrite {', '.join(existing_names)} in {self.location}, which no run wrote. "
            "Choose another directory, or replace them with --force (force=True in Python).",
        )
        if existing_names and config.run.initial_weights:
            initial_weights = find_local_weights(config.run.initial_weights)
            check_outputs([self.local_path / WEIGHTS_FILE_NAME], [initial_weights], force=True)
        for name in existing_names:
            (self.location / name).unlink()
            (self.local_path / name).unlink(missing_ok=True)


def read_resumed_model(directory: str | os.PathLike) -> dict[str, Any]:
    """Return the stored `model` table of the run in `directory`, or {} if there is no run to resume."""
    location = parse_location(directory)
    with translate_gcs_errors(location):
        return _read_stored_config(location).get("model", {}) if _has_saved_state(location) else {}


def _has_checkpoints(location: Location) -> bool:
    directory = location / CHECKPOINTS_NAME
    return location_exists(directory) and any(path.name.isdigit() for path in directory.iterdir())


def _has_saved_state(location: Location) -> bool:
    return _has_checkpoints(location) or location_exists(location / WEIGHTS_FILE_NAME)


def _read_stored_config(location: Location) -> dict[str, Any]:
    """Return the content of config.json, or {} if the file is missing or is not a run's config."""
    path = location / CONFIG_NAME
    if not location_exists(path):
        return {}
    try:
        stored = json.loads(path.read_bytes())
        return stored if "steps" in stored["run"] and isinstance(stored["model"], dict) else {}
    except (KeyError, TypeError, ValueError):
        return {}


def _describe_differences(stored: dict[str, Any], config: TrainConfig) -> str:
    """List the immutable keys that differ. A key that `stored` predates has its implicit or default value."""
    defaults = {
        table: {
            field.name: field.default
            for field in dataclasses.fields(getattr(config, table))
            if field.default is not dataclasses.MISSING
        }
        for table in ("run", "model", "optimiser")
    }
    migrated = stored | {"model": migrate_model_fields(type(config.model), stored["model"])}
    old, new = _flatten_config(defaults) | _flatten_config(migrated), _flatten_config(config.to_dict())
    changed_keys = [
        key
        for key in sorted(old.keys() & new.keys())
        if old[key] != new[key] and not key.startswith(MUTABLE_KEYS)
    ]
    for key in ("model.name", "data.source"):  # Report only this key, which explains other differences.
        if key in changed_keys:
            changed_keys = [key]
    return "; ".join(f"{key} was {old[key]}, now {new[key]}" for key in changed_keys)


def _flatten_config(tables: dict[str, Any]) -> dict[str, Any]:
    """Return the values as JSON stores them, by keys such as "run.steps"."""
    tables = json.loads(json.dumps(tables, default=dataclasses.asdict))
    return flatten_dict(tables, is_leaf=lambda path, _: len(path) == 2, sep=".")
