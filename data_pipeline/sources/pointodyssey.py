"""PointOdyssey: one directory per sequence, with its frames and an archive of annotations."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipeline.sources.options import DatasetOptions
from jaxtrack.io.video import EncodedImageVideo
from jaxtrack.io.video.sequence_order import sort_by_frame_number
from jaxtrack.labels import LabeledTracks

ANNOTATION_NAMES = ("anno.npz", "annot.npz", "annotations.npz")


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    """Accept a sequence, a split's directory or the dataset's root. Return one archive per sequence."""
    for directory, pattern in ((path, "."), (path, "*"), (path / options.get_split("test"), "*")):
        archives: dict[Path, Path] = {}
        for file in sorted(directory.glob(f"{pattern}/anno*.npz")):
            if file.name in ANNOTATION_NAMES:
                archives.setdefault(file.parent, file)
        if archives:
            return list(archives.values())
    return []


def read_part(annotations: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    with np.load(annotations) as archive:
        xy = archive["trajs_2d"].astype(np.float32)
        if "visibs" in archive:
            visible, labeled = archive["visibs"] > 0, archive["valids"] > 0
        else:  # 0 is occluded, 1 is visible, and 2 is invalid.
            flags = archive["visibilities"]
            visible, labeled = flags == 1, flags < 2
    name = annotations.resolve().parent.name
    frames = sort_by_frame_number(annotations.parent.glob("rgbs/rgb_*"))
    yield LabeledTracks(name, EncodedImageVideo(name, frames), xy, visible, labeled & np.isfinite(xy).all(-1))
