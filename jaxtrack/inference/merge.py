"""Stateless functions that combine predictions by segment, one block of frames at a time."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float32, Int

from jaxtrack.inference.schedule import NONE, TrackSegments, split_segments
from jaxtrack.io.disk import get_row_bytes, iterate_block_slices
from jaxtrack.io.queries import Queries
from jaxtrack.io.tracks import Tracks
from jaxtrack.types import Predictions

AGREEMENT_FRACTION = 0.01
"""Two tracks within this fraction of the frame's diagonal are averaged. Otherwise one is chosen."""


def copy_segments(
    source: Predictions, target: Predictions, segments: TrackSegments, source_columns: Int[np.ndarray, " S"]
) -> None:
    """Copy each segment's frames from its column of `source` to the column `segments.point` of `target`."""
    for rows in _iterate_rows(target):
        row, segment = segments.list_cells(rows)
        if len(segment):
            block, values = target.select(rows), source.select(rows).select((row, source_columns[segment]))
            block.assign((row, segments.point[segment]), values)
            target.assign(rows, block)


def merge_backward(
    source: Predictions,
    target: Predictions,
    segments: TrackSegments,
    source_columns: Int[np.ndarray, " S"],
    diagonal: float,
) -> None:
    """Blend each segment's backward track, in its column of `source`, into its forward track in `target`."""
    for rows in _iterate_rows(target):
        row, segment = segments.list_cells(rows)
        block, cells = target.select(rows), (row, segments.point[segment])
        backward = source.select(rows).select((row, source_columns[segment]))
        progress = (rows.start + row - segments.start[segment]) / (segments.stop - segments.start)[segment]
        block.assign(cells, _blend_tracks(block.select(cells), backward, progress, diagonal))
        target.assign(rows, block)


def fill_leading_segments(
    target: Predictions, segments: TrackSegments, query_xy: Float32[np.ndarray, "Q 2"]
) -> None:
    """Set each point's position before its first keyframe to that keyframe's."""
    leading = segments.select(segments.left == NONE)
    for rows in iterate_block_slices(target.xy):
        row, segment = leading.list_cells(rows)
        if len(segment):
            xy = target.xy[rows]
            xy[row, leading.point[segment]] = query_xy[leading.right[segment]]
            target.xy[rows] = xy


def find_reusable_columns(
    segments: TrackSegments, queries: Queries, previous: Tracks | None
) -> Int[np.ndarray, " S"]:
    """Return the column of `previous` that already holds each segment's track, or `NONE`."""
    if previous is None:
        return np.full(len(segments.point), NONE)
    old = split_segments(previous.query_point, previous.queries[:, 0].astype(int), previous.tracked_frames)
    columns = dict(zip(_list_keys(old, previous.names, previous.queries), old.point.tolist(), strict=True))
    names, _ = queries.points
    return np.array([columns.get(key, NONE) for key in _list_keys(segments, names, queries.txy)], int)


def _list_keys(
    segments: TrackSegments, names: tuple[str, ...], txy: Float32[np.ndarray, "Q 3"]
) -> list[tuple]:
    """Return a key for each segment. With the same video and settings, equal keys imply equal tracks."""
    keyframes = dict(enumerate(map(tuple, txy.tolist())))
    return [
        (names[point], keyframes.get(left), keyframes.get(right), start, stop)
        for point, left, right, start, stop in zip(*(array.tolist() for array in segments), strict=True)
    ]


def _blend_tracks(
    forward: Predictions, backward: Predictions, progress: np.ndarray, diagonal: float
) -> Predictions:
    """Weight two predictions for K cells by confidence, and by `progress` from 0 to 1 along the segment.

    Visibility and extra outputs are not interpolated: they come from the prediction of greater weight.
    """
    forward_weight = (1 - progress) * (forward.confidence + 1e-6)
    backward_weight = progress * (backward.confidence + 1e-6)
    has_backward = np.isfinite(backward.xy).all(-1)  # A decode error can end a backward pass early.
    fraction = np.where(has_backward, backward_weight / (forward_weight + backward_weight), 0)
    prefers_backward = fraction > 0.5
    agrees = np.linalg.norm(backward.xy - forward.xy, axis=-1) < AGREEMENT_FRACTION * diagonal
    blend = np.where(agrees, fraction, prefers_backward.astype(float))
    disagreement_penalty = np.where(agrees, 1, np.maximum(fraction, 1 - fraction))

    chosen = forward.map_arrays(np.copy)
    chosen.assign(prefers_backward, backward.select(prefers_backward))
    return Predictions(
        xy=forward.xy + blend[:, None] * (np.nan_to_num(backward.xy) - forward.xy),
        visible=chosen.visible,
        confidence=disagreement_penalty
        * (forward.confidence + blend * (backward.confidence - forward.confidence)),
        extras=chosen.extras,
    )


def _iterate_rows(predictions: Predictions) -> Iterator[slice]:
    """Yield slices of frames that are small even in the widest array."""
    return iterate_block_slices(max(predictions.get_arrays().values(), key=get_row_bytes))
