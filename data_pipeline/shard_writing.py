"""Writing a directory of shards, with the files that TFDS needs to load it."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from data_pipeline.shards.index import INDEX_NAME, format_shard_name, serialize_index
from data_pipeline.shards.records import FEATURES, serialize_segment
from data_pipeline.shards.resumption import (
    ProgressFile,
    RecordEntry,
    ShardEntries,
    check_output_directory,
    remove_stale_files,
)
from data_pipeline.shards.segmentation import Segment, Segmenter
from data_pipeline.sources import Dataset
from data_pipeline.tensorflow_setup import tf, tfds
from jaxtrack.buckets import Location, parse_location, translate_gcs_errors, write_text_atomically
from jaxtrack.errors import InputError
from jaxtrack.labels import LabeledVideo
from jaxtrack.locking import lock_directory
from jaxtrack.progress import Progress
from jaxtrack.threads import get_cpu_count, map_in_threads

SHARD_BYTES = 256 << 20
FRAMING_BYTES = 16
"""TFRecord puts a length and two checksums around each record."""
FILENAME_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"

type Record = tuple[bytes, RecordEntry]


class ShardTotals(NamedTuple):
    record_count: int
    pair_count: int
    """See `count_supervised_pairs`."""


def write_shards(
    videos: Dataset | Iterable[LabeledVideo],
    output_directory: str | os.PathLike,
    segmenter: Segmenter,
    shard_bytes: int = SHARD_BYTES,
    progress: bool = False,
    force: bool = False,
    on_resume: Callable[[int], None] | None = None,
) -> ShardTotals:
    """Convert `videos` to shards. An interrupted conversion of the same `Dataset` is resumed.

    Args:
        videos: The input. Only a `Dataset` can be resumed.
        output_directory: A local path or a gs:// address.
        segmenter: Splits each video into records.
        shard_bytes: A shard is closed once it has this size.
        progress: Whether to show a progress bar.
        force: Whether to replace finished shards, and to write next to unrelated files.
        on_resume: Called with the number of records that an interrupted conversion has already written.
    """
    directory = parse_location(output_directory)
    with lock_directory(directory):
        with translate_gcs_errors(directory):
            check_output_directory(directory, force)
            job = None
            if isinstance(videos, Dataset):
                description = [videos.describe_inputs(directory), segmenter, shard_bytes]
                job = hashlib.sha256(ascii(description).encode()).hexdigest()
            progress_file = ProgressFile(directory, job)
            shards, recovered_records = _recover_shards(directory, progress_file.load(), shard_bytes)
        finished = [*itertools.chain(*shards), *(entry for _, entry in recovered_records)]
        if finished and on_resume:
            on_resume(len(finished))
        segments = _split_remaining_segments(videos, segmenter, finished)
        with Progress("Writing records", None, completed=len(finished), enabled=progress) as progress_bar:
            new_records = progress_bar.iterate(
                map_in_threads(_build_record, segments, min(get_cpu_count(), 16))
            )
            # Delete nothing until the input has produced a record.
            first_records = list(itertools.islice(new_records, 1))
            with translate_gcs_errors(directory):
                if not finished:
                    progress_file.path.unlink(missing_ok=True)
                remove_stale_files(directory, len(shards) + (1 if recovered_records else 0))
            records = itertools.chain(recovered_records, first_records, new_records)
            try:
                for record in records:
                    _write_shard(
                        directory, shards, itertools.chain([record], records), shard_bytes, progress_file
                    )
            except BaseException as error:
                if job and any(shards):
                    with suppress(OSError, InputError):  # On failure, the last periodic save remains.
                        progress_file.save(shards)
                    error.add_note("The work so far is saved: run the same command to carry on.")
                raise
        with translate_gcs_errors(directory):
            _write_metadata(directory, shards)
            progress_file.path.unlink(missing_ok=True)
    return ShardTotals(sum(map(len, shards)), sum(entry.pair_count for shard in shards for entry in shard))


def _recover_shards(
    directory: Location, saved_shards: list[ShardEntries], shard_bytes: int
) -> tuple[list[ShardEntries], list[Record]]:
    """Return the leading complete shards, and the intact records of the next, which must be rewritten."""
    for shard_index, entries in enumerate(saved_shards):
        path, expected_bytes = directory / format_shard_name(shard_index), _count_bytes(entries)
        if (
            expected_bytes >= shard_bytes
            and path.exists()
            and tf.io.gfile.stat(path).length == expected_bytes
        ):
            continue
        records: list[Record] = []
        with suppress(tf.errors.DataLossError, tf.errors.NotFoundError):
            stored = tf.data.TFRecordDataset(os.fspath(path)).as_numpy_iterator()
            for entry, data in zip(entries, stored, strict=False):
                records.append((data, entry))
        return saved_shards[:shard_index], records
    return saved_shards, []


def _split_remaining_segments(
    videos: Dataset | Iterable[LabeledVideo], segmenter: Segmenter, finished: list[RecordEntry]
) -> Iterator[Segment]:
    """Yield the segments after `finished`. Only the video of its last record is read again."""
    first_video = finished[-1].video_index if finished else 0
    segments = segmenter.split_videos(
        videos.videos(first_video) if isinstance(videos, Dataset) else videos, first_video
    )
    return itertools.islice(segments, sum(entry.video_index == first_video for entry in finished), None)


def _build_record(segment: Segment) -> Record:
    data = serialize_segment(segment)
    return data, RecordEntry(len(data) + FRAMING_BYTES, segment.video_index, segment.pair_count)


def _write_shard(
    directory: Location,
    shards: list[ShardEntries],
    records: Iterator[Record],
    shard_bytes: int,
    progress_file: ProgressFile,
) -> None:
    """Append a shard to `shards`, and fill it until it has `shard_bytes` or `records` ends."""
    path, byte_count = directory / format_shard_name(len(shards)), 0
    shards.append([])
    try:
        with tf.io.TFRecordWriter(os.fspath(path)) as writer:
            for data, entry in records:
                writer.write(data)
                shards[-1].append(entry)
                if progress_file.is_due():
                    progress_file.save(shards, writer.flush)
                if (byte_count := byte_count + entry.byte_count) >= shard_bytes:
                    break
    except tf.errors.OpError as error:
        raise InputError(f"Can't write {path}: {error.message}") from error


def _write_metadata(directory: Location, shards: list[ShardEntries]) -> None:
    """Write TFDS's files, and then the index, which marks the directory as finished."""
    template = tfds.core.ShardedFileTemplate(directory, FILENAME_TEMPLATE, "jaxtrack", "train", "tfrecord")
    split = tfds.core.SplitInfo("train", list(map(len, shards)), sum(map(_count_bytes, shards)), template)
    tfds.folder_dataset.write_metadata(
        data_dir=directory,
        features=FEATURES,
        split_infos=[split],
        filename_template=template,
        check_data=False,
    )
    offsets = [[0, *itertools.accumulate(entry.byte_count for entry in shard[:-1])] for shard in shards]
    write_text_atomically(directory / INDEX_NAME, serialize_index(offsets))


def _count_bytes(entries: ShardEntries) -> int:
    return sum(entry.byte_count for entry in entries)
