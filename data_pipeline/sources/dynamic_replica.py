"""Dynamic Replica: a list of frames, each with an image and a PyTorch file of its points."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipeline.sources.options import DatasetOptions
from jaxtrack.io.video import EncodedImageVideo
from jaxtrack.labels import LabeledTracks
from jaxtrack.weights.pth import TorchCheckpoint

MAX_FRAMES = 300
"""Per video, as in CoTracker's evaluation."""


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    """Accept a split's directory or the dataset's root."""
    pattern = "frame_annotations_*.jgz"
    return sorted(path.glob(pattern)) or sorted((path / options.get_split("valid")).glob(pattern))


def read_part(index_path: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    sequences = defaultdict(list)
    for entry in sorted(
        json.loads(gzip.decompress(index_path.read_bytes())), key=lambda entry: entry["frame_number"]
    ):
        if entry["camera_name"] == "left":  # The right camera has no tracks.
            sequences[entry["sequence_name"]].append(entry)
    for name, entries in sorted(sequences.items()):
        image_paths, track_paths = (
            [index_path.parent / entry[key]["path"] for entry in entries[:MAX_FRAMES]]
            for key in ("image", "trajectories")
        )
        frame_labels = (
            list(TorchCheckpoint(path).read_tensors(["traj_2d", "verts_inds_vis"])) for path in track_paths
        )
        xy, visible = map(np.stack, zip(*frame_labels, strict=True))
        yield LabeledTracks(
            name, EncodedImageVideo(name, image_paths), xy[..., :2], visible > 0, np.ones(visible.shape, bool)
        )
