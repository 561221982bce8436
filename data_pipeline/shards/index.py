"""The index of a shard directory: the byte offset of every record, for random access."""

import json
import os
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxtrack.buckets import Location, location_exists, parse_location, translate_gcs_errors
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.formats import check_format_version

FORMAT_VERSION = 1
INDEX_NAME = "jaxtrack_index.json"
"""Written last, so its presence marks the directory as complete."""
SHARD_PREFIX = "jaxtrack-train.tfrecord-"


def format_shard_name(shard_index: int) -> str:
    return f"{SHARD_PREFIX}{shard_index:05}"


@dataclass(frozen=True, eq=False)
class ShardIndex:
    directory: Location
    shard_indices: Int[np.ndarray, " R"]
    byte_offsets: Int[np.ndarray, " R"]

    def __len__(self) -> int:
        return len(self.shard_indices)

    def locate_record(self, record_index: int) -> tuple[str, int]:
        """Return the path of the record's shard, and the record's byte offset in it."""
        path = self.directory / format_shard_name(int(self.shard_indices[record_index]))
        return os.fspath(path), int(self.byte_offsets[record_index])


def serialize_index(offsets: list[list[int]]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "offsets": offsets}) + "\n"


def read_index(path: str | os.PathLike) -> ShardIndex:
    """Read the index of the shard directory `path`, and check that all of its shards exist."""
    directory = parse_location(path)
    index_path = directory / INDEX_NAME
    with translate_gcs_errors(directory):
        require(
            location_exists(index_path),
            f"{directory} holds no finished shards: create them with `jaxtrack shards SOURCE {directory}`.",
        )
        text, file_names = index_path.read_bytes(), {file.name for file in directory.iterdir()}
    try:
        stored = json.loads(text)
        check_format_version(stored["format_version"], FORMAT_VERSION, directory)
        record_counts = [len(offsets) for offsets in stored["offsets"]]
        byte_offsets = np.concatenate(stored["offsets"], dtype=int)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{index_path} is damaged.") from error
    for shard_name in map(format_shard_name, range(len(record_counts))):
        require(shard_name in file_names, f"The shard {directory / shard_name} is missing.")
    return ShardIndex(directory, np.repeat(np.arange(len(record_counts)), record_counts), byte_offsets)
