"""DeepLabCut's labels and their videos: a project, one video's directory in it, or one label file."""

import glob
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipeline.sources.options import DatasetOptions
from jaxtrack.config import require
from jaxtrack.io.queries import check_queries, read_queries
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledTracks

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".m4v", ".tif", ".tiff")


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    if path.suffix.lower() == ".csv" and path.is_file():
        return [path]
    patterns = ("CollectedData_*.csv", "*/CollectedData_*.csv", "labeled-data/*/CollectedData_*.csv")
    return [file for pattern in patterns for file in sorted(path.glob(pattern))]


def find_video(path: Path) -> Path:
    """Return the video that the label file at `path` belongs to."""
    directory = path.absolute().parent
    searches = (
        (directory.parent.parent / "videos").glob(f"{glob.escape(directory.name)}.*"),
        directory.glob("[!.]*"),
    )
    for files in searches:
        if videos := [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]:
            break
    require(
        len(videos) == 1,
        f"{path} needs one video: videos/{directory.name}.mp4 in its project, or one beside it; "
        f"found {len(videos)}.",
    )
    return videos[0]


def list_inputs(path: Path) -> list[Path]:
    return [path, find_video(path)]


def read_part(path: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    """Read one label file. A body part missing from a labeled frame is occluded, as in DeepLabCut."""
    queries, video_path = read_queries(path), find_video(path)
    video, (names, point_indices) = open_video(video_path, **options.video_options), queries.points
    check_queries(queries, range(len(video)), (video.height, video.width))
    frame_indices = queries.txy[:, 0].astype(int)
    xy = np.full((len(video), len(names), 2), np.nan, np.float32)
    labeled = np.zeros(xy.shape[:2], bool)
    xy[frame_indices, point_indices], labeled[frame_indices] = queries.txy[:, 1:], True
    yield LabeledTracks(video_path.stem, video, xy, np.isfinite(xy[..., 0]), labeled)
