"""Kubric clips with precomputed tracks, in the export formats of CoTracker and AllTracker."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipeline.sources.options import DatasetOptions
from data_pipeline.sources.pickles import load_object_array
from jaxtrack.io.video import EncodedImageVideo
from jaxtrack.io.video.sequence_order import sort_by_frame_number
from jaxtrack.labels import LabeledTracks


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    """Accept a clip's directory, or a directory up to two levels above clips."""
    for pattern in ("frames", "*/frames", "*/*/frames"):
        directories = [frames.parent for frames in sorted(path.glob(pattern))]
        files = [
            directory / f"{name}.npy"
            for directory in directories
            for name in (directory.resolve().name, "annot")
        ]
        if label_files := [file for file in files if file.is_file()]:
            return label_files
    return []


def read_part(path: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    labels, directory = load_object_array(path), path.resolve().parent
    if "coords" in labels:  # Despite its name, `visibility` is true where a point is occluded.
        xy, visible = np.swapaxes(labels["coords"], 0, 1), np.transpose(labels["visibility"]) == 0
        name, labeled = directory.name, np.ones_like(visible)
    else:
        xy, visible, labeled = labels["point_xys"], labels["point_visibs"] > 0, labels["point_xys_valid"] > 0
        name = f"{directory.parent.name}/{directory.name}"
    frames = sort_by_frame_number(directory.glob("frames/[!.]*.[pjPJ]*[gG]"))
    yield LabeledTracks(
        name, EncodedImageVideo(name, frames), (xy - 0.5).astype(np.float32), visible, labeled
    )
