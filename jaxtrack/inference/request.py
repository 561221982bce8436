"""What to track, validated once and without a model, so that bad input is refused before one is loaded."""

import math
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtrack.config import check_range, require
from jaxtrack.errors import DamagedError, InputError
from jaxtrack.inference.previous import check_previous_video, merge_queries
from jaxtrack.io.queries import MAX_POINTS, Queries, as_queries, check_queries, grid_queries, read_mask
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import Video, open_video
from jaxtrack.ops.coordinates import Crop, Size

MAX_QUERY_FRAME = 2**24
"""Queries are float32, which represents integers exactly up to this."""


@dataclass(frozen=True, eq=False)
class VideoRegion:
    """The frames and the rectangle of a video that the model sees."""

    video: Video
    frames: range
    crop: Crop
    decode_error: DamagedError | None
    """The video's error, if it keeps `frames` from reaching the requested end."""

    @property
    def origin(self) -> tuple[int, int]:
        left, top, _, _ = self.crop
        return left, top

    @property
    def size(self) -> Size:
        _, _, width, height = self.crop
        return height, width

    @property
    def settings(self) -> dict[str, Any]:
        """`start`, `end` and `crop`, where they differ from the whole video's."""
        defaults = {"start": 0, "end": len(self.video), "crop": [0, 0, self.video.width, self.video.height]}
        values = {"start": self.frames.start, "end": self.frames.stop, "crop": list(self.crop)}
        return {key: value for key, value in values.items() if value != defaults[key]}

    def check_queries(self, queries: Queries) -> None:
        """Refuse queries outside the region. They may lie on frames after a decode error."""
        frames = range(self.frames.start, MAX_QUERY_FRAME) if self.decode_error else self.frames
        check_queries(queries, frames, (self.video.height, self.video.width), self.crop)


class QueryGrid(NamedTuple):
    """Stands for `side` × `side` queries that cover the crop on the first tracked frame."""

    side: int
    mask_path: Path | None = None
    """A PNG of the video's size. Only the points on the mask are kept."""


@dataclass(frozen=True, eq=False)
class TrackRequest:
    """The validated input of `Tracker.run_request`. Create it with `build_track_request`."""

    region: VideoRegion
    queries: Queries
    """Every keyframe, including those kept from `previous`. A keyframe's id is its row."""
    previous: Tracks | None
    refill: int


@dataclass(frozen=True, eq=False)
class FlowRequest:
    """The validated input of `Tracker.write_flow`. Create it with `build_flow_request`."""

    region: VideoRegion
    reference: int
    spacing: int | None


def build_track_request(
    video: Any,
    queries: Any = None,
    *,
    start: int = 0,
    end: int | None = None,
    crop: Any = None,
    previous: Any = None,
    drop_missing: bool = False,
    refill: int = 0,
) -> TrackRequest:
    """Validate the arguments of `Tracker.track`, which documents them. `queries` may also be a `QueryGrid`.

    Raises:
        InputError: If an argument is invalid, or `previous` belongs to another video.
    """
    require(
        previous is None or isinstance(previous, Tracks),
        f"previous must be Tracks, as Tracks.load returns, got {type(previous).__name__}.",
    )
    require(previous is not None or not drop_missing, "drop_missing (--drop-missing) requires previous.")
    keeps_previous = previous is not None and not drop_missing
    require(
        queries is not None or keeps_previous,
        "queries are required, unless previous is given without drop_missing (--drop-missing).",
    )
    video = open_video(video, partial=True)
    if previous:
        video = previous.match_crop(video)
        check_previous_video(previous, video)
        crop = previous.settings.get("crop") if crop is None else crop
    region = _select_region(video, start, end, crop)
    if isinstance(queries, QueryGrid):
        queries = _create_grid_queries(queries, region)
    queries = as_queries([] if queries is None else queries)
    region.check_queries(queries)
    if refill:
        _check_refill(refill, queries, region, previous)
    if keeps_previous:
        queries = merge_queries(previous, queries)
        _check_kept_keyframes(queries, region)
    return TrackRequest(region, queries, previous, refill)


def build_flow_request(
    video: Any,
    reference: Any = None,
    *,
    spacing: int | None = None,
    start: int = 0,
    end: int | None = None,
    crop: Any = None,
) -> FlowRequest:
    """Validate the arguments of `Tracker.flow`, which documents them.

    Raises:
        InputError: If an argument is invalid, or the video is truncated before `end`.
    """
    region = _select_region(open_video(video, partial=True), start, end, crop)
    if region.decode_error:
        raise region.decode_error
    reference = region.frames.start if reference is None else reference
    require(isinstance(reference, Integral), f"reference must be a frame index, got {reference!r}.")
    region.video.check_frame(int(reference))
    require(
        reference in region.frames,
        f"reference must be among the frames from start to end, {region.frames[0]} to {region.frames[-1]}, "
        f"got {reference}.",
    )
    if spacing is not None:
        check_range("spacing", spacing, above=0)
    return FlowRequest(region, int(reference), spacing)


def _select_region(video: Video, start: Any, end: Any, crop: Any) -> VideoRegion:
    require(
        isinstance(start, Integral) and (end is None or isinstance(end, Integral)),
        f"start and end must be frame indices, got start={start!r} and end={end!r}.",
    )
    values = (0, 0, video.width, video.height) if crop is None else np.ravel(crop)
    require(
        len(values) == 4 and all(isinstance(value, Integral) for value in values),
        f"crop must be four integers, (x, y, width, height), got {crop!r}.",
    )
    if video.decode_error and start >= len(video):
        raise video.decode_error
    video.check_frame(int(start))
    require(end is None or bool(end > start), f"end must be greater than start, {start}, got {end}.")
    left, top, width, height = map(int, values)
    require(
        0 <= left < left + width <= video.width and 0 <= top < top + height <= video.height,
        f"crop (x, y, width, height) must lie within the frame, which is {video.width} wide and "
        f"{video.height} high, got {left},{top},{width},{height}.",
    )
    if end is None or end > len(video):
        return VideoRegion(video, range(start, len(video)), (left, top, width, height), video.decode_error)
    return VideoRegion(video, range(start, end), (left, top, width, height), None)


def _create_grid_queries(grid: QueryGrid, region: VideoRegion) -> Queries:
    (left, top, width, height), video, mask = region.crop, region.video, None
    if grid.mask_path:
        mask = read_mask(grid.mask_path, video.height, video.width)[top : top + height, left : left + width]
    queries = grid_queries(grid.side, height, width, mask)
    return Queries.from_array(queries.txy + np.array([region.frames.start, left, top]))


def _check_refill(side: int, queries: Queries, region: VideoRegion, previous: Tracks | None) -> None:
    check_range("refill", side, 1, math.isqrt(MAX_POINTS // 2))
    is_unnamed = queries.names == Queries.from_array(queries.txy).names
    is_on_first_frame = bool((queries.txy[:, 0] == region.frames.start).all())
    require(
        len(queries) > 0 and is_unnamed and is_on_first_frame and previous is None,
        f"refill requires unnamed queries on the start frame, {region.frames.start}, and no previous.",
    )


def _check_kept_keyframes(merged: Queries, region: VideoRegion) -> None:
    """Refuse keyframes of the previous result that lie outside `region`."""
    try:
        region.check_queries(merged)
    except InputError as error:
        raise InputError(
            f"A keyframe of the previous tracks can't be kept. {error} Widen the range or the crop, "
            "or drop the keyframes that are not in the queries with --drop-missing (drop_missing=True)."
        ) from error
