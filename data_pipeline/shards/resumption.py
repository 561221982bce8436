"""A conversion's output directory: the files that it may replace, and the progress that it resumes from."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from data_pipeline.shards.index import INDEX_NAME, SHARD_PREFIX
from jaxtrack.buckets import Location, translate_gcs_errors, write_text_atomically
from jaxtrack.config import require

PROGRESS_NAME = ".jaxtrack_progress.json"
METADATA_NAMES = {"dataset_info.json", "features.json"}
"""The files that TFDS writes."""
MIN_SAVE_INTERVAL_SECONDS = 2.0
SAVE_INTERVAL_FACTOR = 30
"""The interval is also at least this multiple of the last save's duration, which is long in a bucket."""


class RecordEntry(NamedTuple):
    byte_count: int
    """The size in the shard, including TFRecord's framing."""
    video_index: int
    pair_count: int


type ShardEntries = list[RecordEntry]


def check_output_directory(directory: Location, force: bool) -> None:
    """Unless `force` is set, reject a directory with finished shards or with unrelated files."""
    if force:
        return
    names = {file.name for file in directory.iterdir()}
    require(
        INDEX_NAME not in names,
        f"{directory} already holds shards: choose another directory, or replace them with --force.",
    )
    shard_names = set(filter(_is_shard_name, names))
    own_names = shard_names | (METADATA_NAMES if shard_names else set())
    other_names = sorted(name for name in names - own_names if not name.startswith("."))
    require(
        PROGRESS_NAME in names or not other_names,
        f"{directory} holds other files ({', '.join(other_names[:3])}): choose a new or empty directory, "
        "or write beside them with --force.",
    )


def remove_stale_files(directory: Location, kept_shard_count: int) -> None:
    """Delete the index first, so that the directory never looks finished while shards are missing."""
    (directory / INDEX_NAME).unlink(missing_ok=True)
    for file in list(directory.iterdir()):
        is_stale_shard = _is_shard_name(file.name) and int(file.name[len(SHARD_PREFIX) :]) >= kept_shard_count
        if is_stale_shard or file.name in METADATA_NAMES:
            file.unlink()


class ProgressFile:
    """The records written so far for `job`, a digest of the input and options. None never resumes."""

    def __init__(self, directory: Location, job: str | None) -> None:
        self.path, self._job = directory / PROGRESS_NAME, job
        self._next_save_time = 0.0

    def load(self) -> list[ShardEntries]:
        """Return no shards if the file is absent, unreadable, or from another job."""
        with suppress(KeyError, TypeError, ValueError):
            if self._job and self.path.exists():
                saved = json.loads(self.path.read_text())
                if saved["job"] == self._job:
                    return [[RecordEntry(*entry) for entry in shard] for shard in saved["shards"]]
        return []

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save(self, shards: list[ShardEntries], flush: Callable[[], None] = lambda: None) -> None:
        """Save `shards` after calling `flush`, which writes out their records and counts as save time."""
        start_time = time.monotonic()
        flush()
        with translate_gcs_errors(self.path):
            write_text_atomically(self.path, json.dumps({"job": self._job, "shards": shards}))
        duration = time.monotonic() - start_time
        self._next_save_time = start_time + max(MIN_SAVE_INTERVAL_SECONDS, SAVE_INTERVAL_FACTOR * duration)


def _is_shard_name(name: str) -> bool:
    return bool(re.fullmatch(re.escape(SHARD_PREFIX) + r"\d{5,}", name))
