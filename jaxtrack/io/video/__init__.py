"""Read videos: files that FFmpeg decodes, image sequences, TIFF stacks and arrays."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.io.video.array import ArrayVideo
from jaxtrack.io.video.base import DEFAULT_FPS, Frame, IndexedVideo, Transform, Transformed, Video
from jaxtrack.io.video.image_sequence import EncodedImageVideo, ImageSequenceVideo
from jaxtrack.io.video.read_options import ReadOptions, parse_read_options
from jaxtrack.io.video.resampled import ResampledVideo
from jaxtrack.io.video.sequence_files import TIFF_SUFFIXES, describe_enclosing_sequence, is_pattern

__all__ = [
    "DEFAULT_FPS",
    "TIFF_SUFFIXES",
    "ArrayVideo",
    "EncodedImageVideo",
    "Frame",
    "IndexedVideo",
    "ResampledVideo",
    "Transform",
    "Transformed",
    "Video",
    "open_video",
]


def open_video(
    source: Any,
    *,
    partial: bool = False,
    fps: SupportsFloat | None = None,
    channel: SupportsIndex | None = None,
    intensity_range: Iterable[SupportsFloat] | None = None,
) -> Video:
    """Open a video file, a TIFF stack or an image sequence, or wrap an array of frames.

    Args:
        source: A file, a directory, a printf pattern such as `frame%03d.png`, an array, or an open `Video`.
        partial: Return the frames before a truncation, with `decode_error` set, instead of raising it.
        fps: A constant frame rate that replaces the source's timestamps.
        channel: The index, from 0, of the only channel to read. It is shown as gray.
        intensity_range: The stored values (low, high) that map to 0 and 255.

    Raises:
        DamagedError: The source is truncated and `partial` is false, or it has no decodable frame.
        InputError: `source` is not a readable video, or an option is invalid.
    """
    options = parse_read_options(fps, channel, intensity_range)
    if isinstance(source, Video):
        require(
            options.to_dict().items() <= source.read_options.items(),
            f"The video is already open with the options {source.read_options}, got {options.to_dict()}: "
            "pass them with its path or array.",
        )
        video = source
    elif isinstance(source, str | Path):
        video = _open_path(Path(source), options)
    elif hasattr(source, "__array__"):
        video = ArrayVideo(np.asarray(source), options)
    elif isinstance(source, list | tuple):
        shapes = sorted({np.shape(frame) for frame in source})
        require(len(shapes) <= 1, f"The frames must all have the same shape, got {shapes}.")
        video = ArrayVideo(np.asarray(source), options)
    else:
        raise InputError(f"A video must be a path or an array [T, H, W, 3], got {type(source).__name__}.")
    if video.decode_error and not partial:
        raise video.decode_error
    return video


def _open_path(path: Path, options: ReadOptions) -> Video:
    video: Video
    if is_pattern(path) or path.is_dir() or path.suffix.lower() in TIFF_SUFFIXES:
        video = ImageSequenceVideo(path, options)
    else:
        from jaxtrack.io.video.file import VideoFile  # Only video files need PyAV.

        video = VideoFile(path, options)
    if len(video) == 1 and path.is_file():
        video.notes += describe_enclosing_sequence(path)
    return video
