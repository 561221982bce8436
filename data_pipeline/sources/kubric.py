"""Kubric MOVi-E and MOVi-F in TFDS format. They store no tracks, so tracks are derived from the geometry."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from data_pipeline.sources.kubric_geometry import Scene, compute_tracks, sample_pixels
from data_pipeline.sources.options import DatasetOptions
from jaxtrack.buckets import Location
from jaxtrack.config import make_unknown_name_error
from jaxtrack.io.video import EncodedImageVideo
from jaxtrack.labels import LabeledTracks

DECODED_FEATURES: dict[str, Any] = dict.fromkeys(
    ["video", "segmentations", "depth", "normal", "object_coordinates"], True
)
DECODED_FEATURES |= {
    "metadata": {"depth_range", "video_name"},
    "camera": {"focal_length", "sensor_width", "positions", "quaternions"},
    "instances": {"bboxes_3d", "quaternions"},
}


def find_parts(path: Location, options: DatasetOptions) -> list[Location]:
    """Accept the directory of a TFDS version, or of its config."""
    for directory in (path, path / "1.0.0"):
        features_path = directory / "features.json"
        if features_path.exists() and "object_coordinates" in features_path.read_text():
            return [directory]
    return []


def read_part(directory: Location, options: DatasetOptions) -> Iterator[LabeledTracks]:
    indexed_scenes = enumerate(read_scenes(directory, options.get_split("validation")))
    for index, scene in itertools.islice(indexed_scenes, options.first_video, None):
        pixels = sample_pixels(scene, options.point_count, np.random.default_rng([options.seed, index]))
        xy, visible = compute_tracks(scene, pixels)
        name = scene["metadata"]["video_name"].decode()
        yield LabeledTracks(
            name, EncodedImageVideo(name, list(scene["video"])), xy, visible, np.ones_like(visible)
        )


def read_scenes(directory: Location, split: str) -> Iterator[Scene]:
    """Yield the scenes of `split` in order, with their frames still encoded."""
    from data_pipeline.tensorflow_setup import tfds

    builder = tfds.builder_from_directory(directory)
    if split.partition("[")[0] not in builder.info.splits:
        raise make_unknown_name_error("split", split, builder.info.splits)
    decoders = tfds.decode.PartialDecoding(DECODED_FEATURES, decoders={"video": tfds.decode.SkipDecoding()})
    read_config = tfds.ReadConfig(
        try_autocache=False, interleave_cycle_length=1, num_parallel_calls_for_decode=4
    )
    return builder.as_dataset(split, decoders=decoders, read_config=read_config).as_numpy_iterator()
