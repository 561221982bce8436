"""Render an overlay: a video with its tracks drawn on it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from jaxtrack.config import check_range
from jaxtrack.files import check_outputs
from jaxtrack.io.disk import iterate_rows
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import Frame, Video, open_video
from jaxtrack.io.video.writer import OVERLAY_PRESET, write_video
from jaxtrack.threads import prefetch
from jaxtrack.visualization.drawing import assign_point_colors, compute_dot_radius, draw_dots, draw_trails

DEFAULT_TRAIL = 12
PREFETCH_FRAME_COUNT = 2


def render(
    video: Any,
    tracks: Tracks,
    path: str | Path,
    *,
    trail: int = DEFAULT_TRAIL,
    on_frame: Callable[[], object] | None = None,
    force: bool = False,
) -> None:
    """Write the overlay as an MP4 file with the video's timestamps.

    Args:
        video: Anything that `Tracker.track` takes: a path, an array of frames or an open `Video`.
        tracks: The tracks of `video`.
        path: The output file.
        trail: The length of each point's trail, in frames.
        on_frame: Called after each frame is encoded.
        force: Whether to replace an existing file that jaxtrack did not write.

    Raises:
        InputError: `tracks` belong to another video, `trail` is negative, or `path` can't be written.
    """
    video = open_tracked_video(video, tracks)
    images = prefetch(draw_frames(video, tracks, trail), PREFETCH_FRAME_COUNT)
    check_outputs([Path(path)], video.files, force=force)

    def report_progress() -> Iterator[Frame]:
        for image in images:
            yield image
            if on_frame:
                on_frame()

    with closing(images):
        write_video(path, report_progress(), video.times, preset=OVERLAY_PRESET)


def draw_frames(video: Any, tracks: Tracks, trail: int = DEFAULT_TRAIL) -> Iterator[Frame]:
    """Iterate over the overlay's frames. The arguments are those of `render`.

    Each point is a disc, or a ring if it is occluded, with its path over the last `trail` frames.
    """
    video = open_tracked_video(video, tracks)
    tracks.check_video(video)
    check_range("trail", trail, 0)
    return _generate_frames(video, tracks, min(trail, len(video)))


def open_tracked_video(source: Any, tracks: Tracks, **read_options: Any) -> Video:
    """Open `source` with `tracks.read_options`, overridden by `read_options`. An open `Video` is reused."""
    options = {} if isinstance(source, Video) else tracks.read_options | read_options
    return tracks.match_crop(open_video(source, partial=True, **options))


def _generate_frames(video: Video, tracks: Tracks, trail: int) -> Iterator[Frame]:
    point_count = len(tracks.names)
    # A point's color depends on its first query row, so adding a keyframe doesn't change it.
    # The rows are assigned in reverse, since the last assignment to an index wins.
    first_query_xy = np.zeros((point_count, 2), np.float32)
    first_query_xy[tracks.query_point[::-1]] = tracks.queries[::-1, 1:]
    colors = assign_point_colors(first_query_xy)
    radius = compute_dot_radius(video.height, video.width, point_count)
    size = np.array([video.width, video.height])

    history: deque[np.ndarray] = deque(maxlen=trail + 1)
    visible_run_lengths = np.zeros(point_count, np.int64)
    for xy, visible, image in zip(
        iterate_rows(tracks.xy), iterate_rows(tracks.visible), video.frames(), strict=False
    ):
        is_drawn = (np.abs(xy - size / 2) < size + radius).all(axis=1)  # False if far outside, or NaN.
        history.append(np.where(is_drawn[:, None], xy, 0).astype(np.float32))
        visible_run_lengths = np.where(visible & is_drawn, visible_run_lengths + 1, 0)
        draw_trails(image, np.stack(history), visible_run_lengths.clip(max=len(history)), colors, radius)
        draw_dots(image, history[-1][is_drawn], visible[is_drawn], colors[is_drawn], radius)
        yield image
