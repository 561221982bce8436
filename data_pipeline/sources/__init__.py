"""Readers of labeled datasets. Each reads one video at a time, and converts to jaxtrack's coordinates."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from data_pipeline.sources import (
    clip_directories,
    cvo,
    deeplabcut,
    dynamic_replica,
    generated,
    kubric,
    kubric_tracks,
    pointodyssey,
    shard_directories,
    tapvid,
)
from data_pipeline.sources.options import DatasetOptions
from jaxtrack.buckets import Location, is_in_bucket, location_exists, parse_location, translate_gcs_errors
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.labels import LabeledVideo
from jaxtrack.plugins import import_plugins

__all__ = ["GIFT", "KINDS", "Dataset", "DatasetOptions", "Kind", "open_dataset"]


class Kind(NamedTuple):
    """A dataset format. A plug-in adds one by appending it to `KINDS`."""

    name: str
    protocol: str
    """The name of the default evaluation protocol."""
    find: Callable[[Location, DatasetOptions], list[Location]]
    """Returns the dataset's parts (files or directories) at a path, or [] if it holds another format."""
    read: Callable[[Location, DatasetOptions], Iterator[LabeledVideo]]
    """Yields the videos of one part."""
    remote: bool = False
    """Whether the format can be read from a bucket."""
    seekable: bool = False
    """Whether the format has a single part, whose `read` starts at `DatasetOptions.first_video`."""
    list_inputs: Callable[[Location], list[Location]] = lambda part: [part]
    """Returns the files and directories that `read` accesses for a part."""

    @property
    def is_generated(self) -> bool:
        return self.read is generated.read_part


def _list_parent(part: Location) -> list[Location]:
    return [part.parent]


GIFT = Kind("generated GIFT", "first", clip_directories.find_gift_parts, clip_directories.read_part)
KINDS = [
    Kind(
        "generated clips", "first", generated.create_finder("procedural"), generated.read_part, seekable=True
    ),
    Kind("shards", "first", shard_directories.find_parts, shard_directories.read_part, remote=True),
    Kind("Kubric MOVi", "tapvid-first", kubric.find_parts, kubric.read_part, remote=True, seekable=True),
    Kind("CVO", "cvo", cvo.find_parts, cvo.read_part),
    Kind(
        "Dynamic Replica",
        "dynamic-replica",
        dynamic_replica.find_parts,
        dynamic_replica.read_part,
        list_inputs=_list_parent,
    ),
    Kind(
        "PointOdyssey",
        "pointodyssey",
        pointodyssey.find_parts,
        pointodyssey.read_part,
        list_inputs=_list_parent,
    ),
    GIFT,
    Kind("clip folders", "first", clip_directories.find_parts, clip_directories.read_part),
    Kind("TAP-Vid", "tapvid-first", tapvid.find_parts, tapvid.read_part),
    Kind(
        "Kubric tracks",
        "tapvid-first",
        kubric_tracks.find_parts,
        kubric_tracks.read_part,
        list_inputs=_list_parent,
    ),
    Kind(
        "DeepLabCut labels",
        "first",
        deeplabcut.find_parts,
        deeplabcut.read_part,
        list_inputs=deeplabcut.list_inputs,
    ),
    Kind("generated rooms", "first", generated.create_finder("rooms"), generated.read_part, seekable=True),
]
"""`open_dataset` tries these in order."""


@dataclass(frozen=True)
class Dataset:
    """An opened dataset: its format, the parts that `kind.find` returned, and the reading options."""

    kind: Kind
    parts: list[Location]
    options: DatasetOptions

    def videos(self, first_video: int = 0) -> Iterator[LabeledVideo]:
        """Yield the videos from the index `first_video` on."""
        blurred, video_options = self.options.blurred, self.options.video_options
        require(
            not blurred or self.kind.read is cvo.read_part,
            f"Only CVO has blurred frames, got {self.kind.name}.",
        )
        require(
            not video_options or self.kind.read in (clip_directories.read_part, deeplabcut.read_part),
            f"{next(iter(video_options), '')} is only for clip directories and DeepLabCut, "
            f"got {self.kind.name}.",
        )
        offset = first_video if self.kind.seekable else 0
        options = replace(self.options, first_video=offset)
        videos = itertools.chain.from_iterable(self._read_part(part, options) for part in self.parts)
        end = None if options.videos is None else options.videos - offset
        return itertools.islice(videos, first_video - offset, end)

    def describe_inputs(self, output_directory: Location) -> list[Any]:
        """Return a value that changes with the options and local input files outside `output_directory`."""
        description: list[Any] = [self.kind.name, self.options]
        if self.kind.is_generated:
            return description
        excluded = os.path.realpath(output_directory)
        paths = [path for part in self.parts for path in self.kind.list_inputs(part)]
        require(
            excluded not in map(os.path.realpath, paths),
            f"{output_directory} is an input: choose another output directory.",
        )
        if is_in_bucket(paths[0]):
            return [*description, *map(str, paths)]
        for path in map(Path.resolve, paths):
            files = [path] if path.is_file() else path.rglob("[!.]*")
            description += sorted(
                (str(file), (status := file.stat()).st_size, status.st_mtime_ns)
                for file in files
                if file.is_file() and not file.is_relative_to(excluded)
            )
        return description

    def _read_part(self, part: Location, options: DatasetOptions) -> Iterator[LabeledVideo]:
        try:
            yield from self.kind.read(part, options)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"Can't read {part} as {self.kind.name}: it lacks {error}.") from error
        except Exception as error:  # Invalid data can raise any exception in a reader.
            raise InputError(f"Can't read {part} as {self.kind.name}: {error}.") from error


def open_dataset(name: str | os.PathLike, options: DatasetOptions) -> Dataset:
    """Detect the format of the dataset at the path `name`, or open the generator "procedural" or "rooms".

    Raises:
        InputError: If the path is missing or inaccessible, or no format in `KINDS` matches it.
    """
    path = parse_location(name)
    import_plugins()
    kinds = [kind for kind in KINDS if kind.remote or not is_in_bucket(path)]
    with translate_gcs_errors(path):
        for kind in kinds:
            if parts := kind.find(path, options):
                return Dataset(kind, parts, options)
        require(location_exists(path), f"There is no {path}.")
    split = options.get_split("")
    split_note = f" (in its split {split!r})" if split else ""
    names = ", ".join(kind.name for kind in kinds if not kind.is_generated)
    raise InputError(f"{path} holds none of the known data sets{split_note}: {names}.")
