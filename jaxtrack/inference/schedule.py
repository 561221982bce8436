"""Pure functions that split queries into segments, and group the segments into passes.

A keyframe is a query: a point's known position on one frame. Its id is its row in the request's queries.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int, Shaped

from jaxtrack.inference.adapters import ModelAdapter, create_adapter
from jaxtrack.models import Model

NONE = -1
"""In an array of ids or indices, the absence of one."""

PASS_QUERY = np.dtype(
    [
        ("id", np.int64),
        ("xy", np.float32, 2),  # In the video's pixels.
        ("frame", np.int64),
        ("add_frame", np.int64),  # The query gets a slot no later than this frame.
        ("start", np.int64),  # Its predictions for range(start, stop) are kept.
        ("stop", np.int64),
        ("column", np.int64),  # The column of the output that receives them.
        ("last_useful_frame", np.int64),  # For refilling: when it was last the oldest point in its cell.
    ]
)
"""A query of one pass. Frame indices count along the pass, from 0 at its first frame."""


class TrackSegments(NamedTuple):
    """Frame ranges between a point's consecutive keyframes, or between a keyframe and an end of the clip."""

    point: Int[np.ndarray, " S"]
    left: Int[np.ndarray, " S"]
    """The id of the keyframe at `start`, or `NONE`."""
    right: Int[np.ndarray, " S"]
    """The id of the keyframe at `stop`, or `NONE`. That frame belongs to the next segment."""
    start: Int[np.ndarray, " S"]
    stop: Int[np.ndarray, " S"]

    @property
    def is_between_keyframes(self) -> Bool[np.ndarray, " S"]:
        return (self.left != NONE) & (self.right != NONE)

    def select(self, index: np.ndarray) -> "TrackSegments":
        return TrackSegments(*(array[index] for array in self))

    def list_cells(self, rows: slice) -> tuple[Int[np.ndarray, " K"], Int[np.ndarray, " K"]]:
        """Return (frame - `rows.start`, segment index) for each frame in `rows` of each segment."""
        first = self.start.clip(rows.start)
        counts = (self.stop.clip(max=rows.stop) - first).clip(0)
        segment = np.repeat(np.arange(len(counts)), counts)
        offset_in_segment = np.arange(len(segment)) - (counts.cumsum() - counts)[segment]
        return first[segment] + offset_in_segment - rows.start, segment


class PassPlan(NamedTuple):
    """One pass of the model over consecutive frames."""

    frames: range
    """The video's frame indices, with a step of 1 or -1."""
    queries: Shaped[np.ndarray, " N"]
    """Of the dtype `PASS_QUERY`."""
    support_frame: int = 0
    """Where support points start, counted along the pass."""

    @property
    def is_backward(self) -> bool:
        return self.frames.step < 0


def split_segments(
    query_point: Int[np.ndarray, " Q"], query_frame: Int[np.ndarray, " Q"], frames: range
) -> TrackSegments:
    """Split each point's `frames` at its keyframes. The result is ordered by point, and then by time.

    Keyframes after `frames`, as in a truncated video, are ignored.
    """
    ids = np.lexsort((query_frame, query_point))
    ids = ids[query_frame[ids] < frames.stop]
    has_predecessor = np.diff(query_point[ids], prepend=NONE) == 0
    last_ids = ids[np.diff(query_point[ids], append=NONE) != 0]
    # One segment ends at each keyframe, and one more follows each point's last keyframe.
    left = np.concatenate([np.where(has_predecessor, np.roll(ids, 1), NONE), last_ids])
    right = np.concatenate([ids, np.full(len(last_ids), NONE)])
    start = np.where(left == NONE, frames.start, query_frame[left])
    stop = np.where(right == NONE, frames.stop, query_frame[right])
    point = query_point[np.maximum(left, right)]
    return TrackSegments(point, left, right, start, stop).select(np.argsort(point, kind="stable"))


def plan_passes(
    model: Model,
    segments: TrackSegments,
    query_xy: Float32[np.ndarray, "Q 2"],
    frames: range,
    *,
    backward_columns: Int[np.ndarray, " S"] | None,
    has_support: bool,
) -> list[PassPlan]:
    """Plan forward passes from each segment's left keyframe, then backward passes from its right one.

    Args:
        model: The model, whose windows decide where a pass can start.
        segments: The segments to track. Forward predictions go to the column `segments.point`.
        query_xy: The keyframes' positions, by id.
        frames: The range of the video that is tracked.
        backward_columns: The column for each segment's backward predictions, or None for no backward passes.
        has_support: Whether support points start on the first of `frames`, so that no window may be skipped.
    """
    adapter, plans = create_adapter(model), []

    forward = segments.select(segments.left != NONE)
    queries = _create_queries(forward.left, query_xy, forward.point)
    queries["frame"] = queries["start"] = forward.start - frames.start
    queries["stop"] = forward.stop - frames.start
    for rows in _group_queries(adapter, queries, has_support):
        first = 0 if has_support else adapter.get_pass_start(int(queries["frame"][rows].min()))
        plan = _create_plan(queries[rows], forward.point[rows], frames, first)
        if backward_columns is None:  # Before its first keyframe, a point keeps what this pass predicts.
            plan.queries["start"][np.isin(plan.queries["id"], segments.right[segments.left == NONE])] = 0
        plans.append(plan)
    if backward_columns is None:
        return plans

    has_right = segments.right != NONE
    backward, last_frame = segments.select(has_right), frames.stop - 1
    queries = _create_queries(backward.right, query_xy, backward_columns[has_right])
    queries["frame"] = last_frame - backward.stop
    # The frames of both keyframes are left to the forward passes.
    queries["start"] = queries["frame"] + 1
    queries["stop"] = last_frame - np.where(backward.left == NONE, backward.start - 1, backward.start)
    for rows in _group_queries(adapter, queries, has_support):
        first = adapter.get_pass_start(int(queries["frame"][rows].min()))
        plan = _create_plan(queries[rows], backward.point[rows], frames[::-1], first)
        plans.append(plan._replace(support_frame=plan.frames.start - frames.start))
    return plans


def _create_queries(
    ids: Int[np.ndarray, " N"], query_xy: Float32[np.ndarray, "Q 2"], columns: Int[np.ndarray, " N"]
) -> Shaped[np.ndarray, " N"]:
    queries = np.zeros(len(ids), PASS_QUERY)
    queries["id"], queries["xy"], queries["column"] = ids, query_xy[ids], columns
    return queries


def _group_queries(
    adapter: ModelAdapter, queries: Shaped[np.ndarray, " N"], keep_together: bool
) -> Iterator[Int[np.ndarray, " _"]]:
    """Yield the rows of `queries` for each pass, except passes that would produce no frame."""
    order = np.argsort(queries["frame"], kind="stable")
    is_boundary = adapter.find_pass_boundaries(queries["frame"][order], queries["stop"][order], keep_together)
    for rows in np.split(order, np.flatnonzero(is_boundary) + 1):
        if (queries["stop"][rows] > queries["start"][rows]).any():
            yield np.sort(rows)


def _create_plan(
    queries: Shaped[np.ndarray, " N"], points: Int[np.ndarray, " N"], frames: range, first: int
) -> PassPlan:
    """Return a pass that starts at `frames[first]`. The frame indices in `queries` are indices into `frames`.

    Each point's earliest query has a slot from the start, so that a joint model sees all points together.
    Later keyframes get a slot only when they are due, so that many keyframes need few slots.
    """
    queries = queries.copy()
    earliest_frames = np.full(points.max() + 1, len(frames))
    np.minimum.at(earliest_frames, points, queries["frame"])
    queries["add_frame"] = np.where(queries["frame"] == earliest_frames[points], first, queries["frame"])
    pass_frames = frames[first : int(queries["stop"].max())]
    for name in ("frame", "add_frame", "start", "stop"):
        queries[name] -= first
    return PassPlan(pass_frames, queries)
