"""TAP-Vid's pickles: DAVIS, Kinetics, RGB-Stacking and RoboTAP."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.sources.options import DatasetOptions
from data_pipeline.sources.pickles import dump_items, load_pickle
from jaxtrack.config import require
from jaxtrack.files import write_atomically
from jaxtrack.io.video import EncodedImageVideo, Video, open_video
from jaxtrack.labels import LabeledTracks
from jaxtrack.ops.coordinates import rescale


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    return [path] if path.suffix == ".pkl" else sorted(path.glob("[!.]*.pkl"))


def read_part(path: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    with path.open("rb") as file:
        videos = load_pickle(file)
    if not isinstance(videos, dict):
        videos = {f"{path.stem}_{index}": example for index, example in enumerate(videos)}
    for name, example in videos.items():
        frames = example["video"]
        is_encoded = isinstance(frames[0], bytes)
        video = (
            EncodedImageVideo(str(name), list(map(bytes, frames)))
            if is_encoded
            else open_video(np.asarray(frames))
        )
        yield convert_normalized_labels(str(name), video, options, example["points"], example["occluded"])


def write_pickle(path: Path, videos: Iterable[LabeledTracks]) -> None:
    """Write `videos` in DAVIS's layout, holding one in memory at a time. Any NumPy version can read it."""

    def to_example(video_labels: LabeledTracks) -> tuple[str, dict[str, np.ndarray]]:
        points = (video_labels.xy.swapaxes(0, 1) + 0.5) / (
            video_labels.video.width,
            video_labels.video.height,
        )
        frames = np.stack(list(video_labels.video.frames()))
        return video_labels.name, {
            "video": frames,
            "points": points.astype(np.float32),
            "occluded": ~video_labels.visible.T,
        }

    with write_atomically(path) as temporary, temporary.open("wb") as file:
        dump_items(file, map(to_example, videos))


def convert_normalized_labels(
    name: str, video: Video, options: DatasetOptions, points: Any, occluded: Any, labeled: Any = None
) -> LabeledTracks:
    """Convert TAP-Vid's labels: arrays of shape [N, T], with `points` in [0, 1] from the frame's corner."""
    points, occluded = np.asarray(points, float), np.asarray(occluded, bool)
    labeled = np.ones_like(occluded) if labeled is None else np.asarray(labeled, bool)
    require(
        occluded.ndim == 2 and points.shape == (*occluded.shape, 2) and labeled.shape == occluded.shape,
        f"In {name}, points must be [N, T, 2] and its flags [N, T], not {list(points.shape)} "
        f"and {list(occluded.shape if labeled.shape == points.shape[:2] else labeled.shape)}.",
    )
    xy = rescale(points - 0.5, (1, 1), (video.height, video.width))
    if options.training:
        xy[occluded] = np.nan  # Occluded positions are arbitrary, often zero.
    return LabeledTracks(name, video, xy.swapaxes(0, 1), ~occluded.T, labeled.T)
