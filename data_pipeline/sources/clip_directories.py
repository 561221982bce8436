"""The user's own clips: one directory each, with `video.mp4` and `labels.npz`."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipeline.gift.subset_names import SUBSETS
from data_pipeline.sources.options import DatasetOptions
from data_pipeline.sources.tapvid import convert_normalized_labels
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledTracks


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    return [
        labels.parent for pattern in ("labels.npz", "*/labels.npz") for labels in sorted(path.glob(pattern))
    ]


def find_gift_parts(path: Path, options: DatasetOptions) -> list[Path]:
    """Interleave the six subsets, so that the first few videos cover all of them."""
    subsets = [sorted(path.glob(f"{subset}/{subset}-*/labels.npz")) for subset in SUBSETS]
    return [labels.parent for group in itertools.zip_longest(*subsets) for labels in group if labels]


def read_part(directory: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    with np.load(directory / "labels.npz") as archive:
        labels = {key: archive[key] for key in ("points", "occluded", "labelled") if key in archive}
    video, name = open_video(directory / "video.mp4", **options.video_options), directory.resolve().name
    yield convert_normalized_labels(
        name, video, options, labels["points"], labels["occluded"], labels.get("labelled")
    )
