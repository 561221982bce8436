"""Tracking frames as they arrive."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32, Int64

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.inference.adapters import create_adapter
from jaxtrack.inference.chunk_programs import compute_extras
from jaxtrack.inference.merge import copy_segments
from jaxtrack.inference.runner import Chunk, ChunkRunner, find_indices
from jaxtrack.inference.schedule import NONE, split_segments
from jaxtrack.inference.staggered import StaggeredRunner
from jaxtrack.inference.tracker_config import TrackerConfig
from jaxtrack.inference.transform import FrameTransform
from jaxtrack.io.queries import MAX_POINTS, as_positions
from jaxtrack.io.video import Video, open_video
from jaxtrack.ops.coordinates import Size, is_in_bounds
from jaxtrack.types import Predictions, concatenate_predictions, create_empty_predictions

STREAM_QUERY = np.dtype(
    [
        ("id", np.int64),  # The keyframe's id in the runner.
        ("point", np.int64),  # The id that the user knows.
        ("xy", np.float32, 2),
        ("frame", np.int64),
        ("is_added", bool),  # It is added to the runner with the next frame, whose size it needs.
    ]
)
"""A keyframe. A corrected point has two, until the correction's frame is final."""


@dataclass(frozen=True, eq=False)
class StreamTracks(Predictions[np.ndarray]):
    """The predictions for F frames that became final, and the N points now in the stream."""

    frames: Int64[np.ndarray, " F"]
    """The frames' indices, counted from the first frame pushed."""
    ids: Int64[np.ndarray, " N"]
    """The points' ids, oldest first."""


class Stream:
    """Tracks points through frames as they are pushed. `Tracker.stream` creates one.

    A returned prediction is never revised. A call that raises `InputError` changes nothing, except that
    the first `push` drops the points outside its frame.
    """

    def __init__(self, config: TrackerConfig) -> None:
        self.delay = config.model.window - 1
        """The maximum number of frames that must follow a frame before it is final."""
        self._config = config
        self._transform: FrameTransform | None = None
        self._runner: ChunkRunner | StaggeredRunner | None = None
        self._extras_like: dict[str, Any] | None = None
        self._is_closed = False
        self._next_point_id = self._next_query_id = 0
        self._queries = np.zeros(0, STREAM_QUERY)
        self._rejected_ids = np.zeros(0, np.int64)
        """Points that the first `push` dropped. `correct` restores them, and `remove` accepts them."""

    def add(self, xy: Any, frames: Any = None) -> Int64[np.ndarray, " N"]:
        """Add points.

        Args:
            xy: `[N, 2]` positions.
            frames: The index of the frame on which they lie, for all points or for each. It must not have
                been pushed yet. By default, the next frame.

        Returns:
            The points' ids, which are never reused.
        """
        xy = self._parse_positions(xy)
        frames, ids = self._parse_frames(frames, len(xy)), self._next_point_id + np.arange(len(xy))
        self._check_positions(xy, "The point in row", np.arange(len(xy)) + 1)
        self._next_point_id += len(ids)
        self._append_queries(ids, xy, frames)
        return ids

    def correct(self, ids: Any, xy: Any) -> None:
        """Give these points a keyframe at the `[N, 2]` positions `xy` on the next frame pushed."""
        ids, xy = self._parse_ids(ids), self._parse_positions(xy)
        require(
            len(set(ids)) == len(ids) == len(xy),
            f"ids must be unique and match xy in length, got {len(ids)} ids ({len(set(ids))} unique) "
            f"and {len(xy)} positions.",
        )
        self._check_positions(xy, "The correction of id", ids)
        self._append_queries(ids, xy, np.full(len(ids), self._pushed_count))
        if self._transform:  # Until the frame size is known, the earlier position is kept as a fallback.
            self._drop_superseded_queries()

    def remove(self, ids: Any) -> None:
        """Remove these points. They appear in no later result."""
        ids = self._parse_ids(ids)
        self._drop_queries(np.isin(self._queries["point"], ids))
        self._rejected_ids = np.setdiff1d(self._rejected_ids, ids)

    def push(self, frames: Any) -> StreamTracks:
        """Track through more frames, and return the predictions that became final.

        Args:
            frames: uint8 RGB of the shape `[H, W, 3]` or `[T, H, W, 3]`, or one gray frame `[H, W]`.
        """
        video = self._parse_video(frames)
        if not (self._runner and self._transform):
            self._reject_out_of_bounds((video.height, video.width))
            self._drop_superseded_queries()
            transform = self._config.create_transform((video.height, video.width))
            runner_config = self._config.create_runner_config(video, transform)
            self._runner = create_adapter(self._config.model).create_stream_runner(runner_config)
            self._transform = transform
        if len(new := self._queries[~self._queries["is_added"]]):
            self._runner.add(new["id"], self._transform.to_model(new["xy"]), new["frame"])
            self._queries["is_added"] = True
        chunks = list(self._runner.push(video.frames(transform=self._transform.resize)))
        if self._extras_like is None:
            self._extras_like = self._runner.extras_like
        if self._extras_like is None:  # Results have the same `extras` even before the model has run.
            frame = next(video.frames(transform=self._transform.resize))
            self._extras_like = compute_extras.eval_shape(self._config.model, self._config.replicas[0], frame)
        return self._collect_tracks(chunks)

    def close(self) -> StreamTracks:
        """End the stream, and return the predictions that were not final yet."""
        self._check_open()
        self._drop_queries(~self._queries["is_added"])  # Their frame never came.
        self._is_closed = True
        return self._collect_tracks(list(self._runner.push([], close=True)) if self._runner else [])

    @property
    def _pushed_count(self) -> int:
        return self._runner.pushed_count if self._runner else 0

    def _collect_tracks(self, chunks: list[Chunk]) -> StreamTracks:
        """Convert the runner's chunks, which have a column per keyframe, to a column per point."""
        frames = np.concatenate([np.zeros(0, np.int64), *(chunk.frames for chunk in chunks)])
        no_frames = create_empty_predictions(0, len(self._queries), self._extras_like)
        by_query = concatenate_predictions([no_frames, *(chunk.predictions for chunk in chunks)])
        queries = self._queries
        if self._runner and self._transform:
            queries = queries[find_indices(queries["id"], self._runner.ids)]
            by_query = self._transform.to_video(by_query, frames[:, None] - queries["frame"], queries["xy"])
        ids, first_columns, query_point = np.unique(queries["point"], return_index=True, return_inverse=True)
        by_point = by_query.map_arrays(lambda array: array.take(first_columns, 1))
        if len(frames) and len(ids) < len(queries):
            # A correction is a keyframe: as in a video, its forward track replaces the earlier one's.
            query_rows = (queries["frame"] - frames[0]).clip(0, len(frames))
            segments = split_segments(query_point, query_rows, range(len(frames) + 1))
            segments = segments.select(segments.left != NONE)
            copy_segments(by_query, by_point, segments, segments.left)
            ended_ids = queries["id"][segments.left[segments.stop < len(frames)]]
            self._drop_queries(np.isin(self._queries["id"], ended_ids))
        return StreamTracks(**vars(by_point), frames=frames, ids=ids)

    def _append_queries(
        self, ids: Int64[np.ndarray, " N"], xy: Float32[np.ndarray, "N 2"], frames: Int64[np.ndarray, " N"]
    ) -> None:
        new = np.zeros(len(ids), STREAM_QUERY)
        new["id"] = self._next_query_id + np.arange(len(ids))
        new["point"], new["xy"], new["frame"] = ids, xy, frames
        self._next_query_id += len(ids)
        self._queries = np.append(self._queries, new)

    def _drop_queries(self, is_dropped: Bool[np.ndarray, " N"]) -> None:
        if self._runner and is_dropped.any():
            self._runner.remove(self._queries["id"][is_dropped])
        self._queries = self._queries[~is_dropped]

    def _drop_superseded_queries(self) -> None:
        """Drop the keyframes on frames not yet pushed whose point has a more recent correction."""
        newest_first = self._queries[::-1]
        latest_ids = newest_first["id"][np.unique(newest_first["point"], return_index=True)[1]]
        is_upcoming = self._queries["frame"] >= self._pushed_count
        self._drop_queries(is_upcoming & ~np.isin(self._queries["id"], latest_ids))

    def _reject_out_of_bounds(self, size: Size) -> None:
        """Drop the keyframes outside a frame of `size`, and raise one error that names their points."""
        is_outside = ~is_in_bounds(self._queries["xy"], size)
        if not is_outside.any():
            return
        ids, first_xy = self._queries["point"][is_outside], self._queries["xy"][is_outside][0]
        self._rejected_ids = np.union1d(self._rejected_ids, ids)
        self._drop_queries(is_outside)
        raise InputError(
            f"The position of id {ids[0]} {_describe_out_of_bounds(first_xy, size)} Every position outside "
            f"the frame was dropped (ids {', '.join(map(str, np.unique(ids)))}): push this frame again."
        )

    def _parse_video(self, frames: Any) -> Video:
        self._check_open()
        try:
            frames = np.asarray(frames)
        except ValueError as error:
            raise InputError("The frames of one push must all have the same shape.") from error
        require(frames.dtype == np.uint8, f"frames must be uint8, got {frames.dtype}.")
        video = open_video(frames[None] if frames.ndim < 4 else frames)
        if self._transform:
            height, width = self._transform.crop_size
            require(
                (video.height, video.width) == (height, width),
                f"frames must be {width} wide and {height} high, like the stream's first frame, "
                f"got {video.width} wide and {video.height} high.",
            )
        return video

    def _parse_positions(self, xy: Any) -> Float32[np.ndarray, "N 2"]:
        self._check_open()
        try:
            positions = as_positions(xy)
            rows = np.atleast_2d(positions) if positions.size else np.zeros((0, 2))
            with np.errstate(over="ignore"):
                rows = rows.astype(np.float32, casting="same_kind")
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError("xy must be rows of two numbers, (x, y).") from error
        require(rows.shape[1:] == (2,), f"xy must be rows of (x, y), got the shape {list(rows.shape)}.")
        count = len(self._queries) + len(rows)
        require(count <= MAX_POINTS, f"A stream holds at most {MAX_POINTS:,} points, got {count:,}.")
        return rows

    def _parse_frames(self, frames: Any, count: int) -> Int64[np.ndarray, " N"]:
        next_frame = self._pushed_count
        try:
            indices = np.broadcast_to(np.asarray(next_frame if frames is None else frames, float), count)
            is_valid = ((indices >= next_frame) & (indices < 2**31) & (indices == indices.round())).all()
        except (TypeError, ValueError):
            is_valid = np.False_
        if not is_valid:
            raise InputError(
                f"frames must be one frame index, or one for each point, from the next, {next_frame}, on; "
                f"got {reprlib.repr(frames)}."
            )
        return indices.astype(np.int64)

    def _parse_ids(self, ids: Any) -> Int64[np.ndarray, " N"]:
        self._check_open()
        ids = np.ravel(list(ids) if isinstance(ids, Iterable) and not isinstance(ids, np.ndarray) else ids)
        require(
            not len(ids) or ids.dtype.kind in "iu",
            f"ids must be the integers that add returned, got {ids.dtype}.",
        )
        if len(unknown_ids := np.setdiff1d(ids, np.append(self._queries["point"], self._rejected_ids))):
            raise InputError(f"The stream has no point with id {unknown_ids[0]}.")
        return ids.astype(np.int64)

    def _check_positions(
        self, xy: Float32[np.ndarray, "N 2"], subject: str, labels: Int64[np.ndarray, " N"]
    ) -> None:
        """Refuse positions that are not finite or, once the frame size is known, are outside the frame."""
        if not (is_finite := np.isfinite(xy).all(axis=1)).all():
            row = is_finite.argmin()
            raise InputError(f"{subject} {labels[row]} must be finite, got {tuple(xy[row].tolist())}.")
        if self._transform and not (is_valid := is_in_bounds(xy, self._transform.crop_size)).all():
            row = is_valid.argmin()
            description = _describe_out_of_bounds(xy[row], self._transform.crop_size)
            raise InputError(f"{subject} {labels[row]} {description}")

    def _check_open(self) -> None:
        require(not self._is_closed, "The stream is closed: start another with tracker.stream().")


def _describe_out_of_bounds(xy: Float32[np.ndarray, " 2"], size: Size) -> str:
    hint = "; x and y may be swapped" if is_in_bounds(xy[::-1], size) else ""
    position = f"(x={xy[0]:.7g}, y={xy[1]:.7g})"
    return f"{position} is outside the frame, which is {size[1]} wide and {size[0]} high{hint}."
