"""Each benchmark's selection of tracks and query frames from a labeled video."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int

from jaxtrack.labels import LabeledTracks
from jaxtrack.ops.coordinates import is_in_bounds

QUERY_STRIDE = 5
MAX_TRACKS = 256

QueryArray = Float32[np.ndarray, "N 3"]
"""Rows of (t, x, y)."""


class QuerySet(NamedTuple):
    """N queries. `ground_truth` has one track per query, so a track with several queries is repeated."""

    ground_truth: LabeledTracks
    query_frame: Int[np.ndarray, " N"]


def select_first_queries(ground_truth: LabeledTracks) -> QuerySet:
    """Query each track on the first frame in which it is visible."""
    visible = ground_truth.visible & ground_truth.labelled
    is_selected, first_frame = visible.any(0), visible.argmax(0)
    return QuerySet(ground_truth.select_tracks(is_selected), first_frame[is_selected])


def select_strided_queries(ground_truth: LabeledTracks) -> QuerySet:
    """Query each track on every multiple of `QUERY_STRIDE` at which it is visible."""
    visible = ground_truth.visible & ground_truth.labelled
    stride_index, track_index = visible[::QUERY_STRIDE].nonzero()
    return QuerySet(ground_truth.select_tracks(track_index), QUERY_STRIDE * stride_index)


def select_pointodyssey_queries(ground_truth: LabeledTracks) -> QuerySet:
    """Query PIPs++'s selection of tracks on frame 0. Drop labels within 1 px of the border or outside it."""
    height, width = ground_truth.video.height, ground_truth.video.width
    is_finite = np.isfinite(ground_truth.xy)
    xy = np.where(is_finite, ground_truth.xy, np.float32(0))
    is_valid = is_finite.all(-1) & is_in_bounds(xy, (height, width), margin=-1.5)
    visible, has_label = ground_truth.visible & is_valid, ground_truth.labelled & is_valid
    is_observed = visible & has_label
    max_speed = np.linalg.norm(np.diff(xy, axis=0), axis=-1).max(0, initial=0)
    candidates = np.flatnonzero(is_observed[0] & (is_observed.sum(0) >= 8) & (max_speed < 512))
    selected = candidates[np.linspace(0, len(candidates) - 1, min(len(candidates), MAX_TRACKS)).astype(int)]
    tracks = replace(ground_truth, xy=xy, visible=visible, labelled=has_label).select_tracks(selected)
    tracks = replace(tracks, xy=tracks.xy.clip(-32, (width + 32, height + 32)))
    return QuerySet(tracks, np.zeros(len(selected), int))


def select_dynamic_replica_queries(ground_truth: LabeledTracks) -> QuerySet:
    """Query a random sample on frame 0, even where hidden, as CoTracker does. Here the seed is fixed."""
    permutation = np.random.default_rng(0).permutation(ground_truth.xy.shape[1])
    tracks = ground_truth.select_tracks(permutation[:MAX_TRACKS])
    visible = tracks.visible & is_in_bounds(tracks.xy, (tracks.video.height, tracks.video.width), margin=-0.5)
    is_selected = visible.sum(0) > 10
    tracks = replace(tracks, visible=visible).select_tracks(is_selected)
    return QuerySet(tracks, np.zeros(is_selected.sum(), int))


QUERY_SELECTORS = {
    "first": select_first_queries,
    "strided": select_strided_queries,
    "pointodyssey": select_pointodyssey_queries,
    "dynamic-replica": select_dynamic_replica_queries,
}


def build_query_array(ground_truth: LabeledTracks, query_frame: Int[np.ndarray, " N"]) -> QueryArray:
    """Return each track's (t, x, y) on its `query_frame`, with the position clipped to the frame."""
    max_xy = ground_truth.video.width - 0.5, ground_truth.video.height - 0.5
    xy = np.nan_to_num(ground_truth.xy[query_frame, np.arange(len(query_frame))]).clip(-0.5, max_xy)
    return np.column_stack([query_frame, xy]).astype(np.float32)
