"""From a `TrackRequest` to `Tracks`: schedule the passes, run them into a `TrackSink`, and merge."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

from jaxtrack.config import require
from jaxtrack.errors import DamagedError
from jaxtrack.inference.adapters import create_adapter
from jaxtrack.inference.checkpoint import JobCheckpoint
from jaxtrack.inference.hardware import check_memory
from jaxtrack.inference.job import run_job
from jaxtrack.inference.merge import (
    copy_segments,
    fill_leading_segments,
    find_reusable_columns,
    merge_backward,
)
from jaxtrack.inference.previous import select_reusable
from jaxtrack.inference.refill import RefillGrid
from jaxtrack.inference.request import TrackRequest
from jaxtrack.inference.runner import RunnerConfig
from jaxtrack.inference.schedule import NONE, PassPlan, TrackSegments, plan_passes, split_segments
from jaxtrack.inference.tracker_config import TrackerConfig
from jaxtrack.inference.tracking_pass import PassInputs, PassOutput
from jaxtrack.io.disk import Allocator, compute_checksum, iterate_block_slices
from jaxtrack.io.fingerprint import FingerprintRecorder, VideoFingerprint, compute_source_digest
from jaxtrack.io.queries import Queries
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import Video
from jaxtrack.types import EXTRA_PREFIX, Predictions, get_fill_value


class TrackSink:
    """Collects predictions in arrays of `shape` (frames, columns), in memory or on disk.

    Cells that are never written have NaN positions, are hidden, and have a confidence of 0.
    """

    def __init__(
        self, shape: tuple[int, int], allocate: Allocator, state: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """With `state`, from a checkpoint, `allocate` must return the arrays as they were then."""
        self._shape, self._allocate = shape, allocate
        xy = allocate((*shape, 2), np.float32)
        self.predictions = Predictions(xy, allocate(shape, np.bool_), allocate(shape, np.float32))
        if not state:
            _fill_array(xy, math.nan)
        for key, array in (state or {}).items():
            if key.startswith(EXTRA_PREFIX):
                self._allocate_extra(key.removeprefix(EXTRA_PREFIX), array)

    def add_extras(self, extras_like: Mapping[str, Any]) -> None:
        """Allocate the extra outputs that are new. They are not known until the model has run."""
        for name, array in extras_like.items():
            if name not in self.predictions.extras:
                _fill_array(self._allocate_extra(name, array), get_fill_value(array.dtype))

    def write(self, output: PassOutput) -> None:
        chunk = output.chunk
        self.add_extras(chunk.predictions.extras)
        first_frame = int(chunk.frames.min())
        rows = slice(first_frame, first_frame + len(chunk.frames))
        (row, query), block = output.is_kept.nonzero(), self.predictions.select(rows)
        cells = chunk.frames[row] - first_frame, output.columns[query]
        block.assign(cells, chunk.predictions.select(output.is_kept))
        self.predictions.assign(rows, block)

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return an empty array like each extra output, in the order of allocation."""
        return {EXTRA_PREFIX + name: array[:0] for name, array in self.predictions.extras.items()}

    def _allocate_extra(self, name: str, array_like: Any) -> Any:
        self.predictions.extras[name] = self._allocate(
            (*self._shape, *array_like.shape[2:]), array_like.dtype
        )
        return self.predictions.extras[name]


@dataclass(frozen=True, eq=False)
class TrackSchedule:
    """Which segments are reused and which are tracked, by which passes, and into which columns of the sink.

    Column p belongs to point p. A point with several keyframes has a second column for the backward tracks
    between them.
    """

    frames: range
    segments: TrackSegments
    previous_columns: Int[np.ndarray, " S"]
    """For each of `segments`, its column in the previous result, or `NONE` if it must be tracked."""
    pending: TrackSegments
    """The segments that must be tracked."""
    backward_columns: Int[np.ndarray, " P"]
    """For each of `pending`."""
    column_count: int
    plans: list[PassPlan]


def run_track_request(
    config: TrackerConfig,
    request: TrackRequest,
    model_settings: dict[str, Any],
    allocate: Allocator,
    checkpoint_directory: Path | None,
    progress: bool,
) -> Tracks:
    """Track the points of `request`.

    Args:
        config: The model, its weights and the options.
        request: What to track.
        model_settings: What the result records about `config`.
        allocate: Creates the result's per-frame arrays.
        checkpoint_directory: Where to save the job and resume it from, if anywhere.
        progress: Whether to show a progress bar.

    Raises:
        DamagedError: If the video can't be decoded to the end. Its `tracks` hold what was finished.
    """
    region, queries, video, model = request.region, request.queries, request.region.video, config.model
    settings = model_settings | region.settings
    if request.refill:
        require(
            create_adapter(model).can_refill, f"refill requires an online, sparse model, got {model.name}."
        )
        settings["refill"] = request.refill
    previous = request.previous and select_reusable(request.previous, video, model.name, settings)

    transform = config.create_transform(region.size, region.origin)
    runner_config = config.create_runner_config(video, transform)
    schedule = _create_schedule(runner_config, queries, region.frames, previous, config.options.backward)
    column_count = schedule.column_count + request.refill**2
    refill_grid = (
        RefillGrid(request.refill, region.crop, len(video), column_count) if request.refill else None
    )
    recorder = FingerprintRecorder(video, region.frames)
    inputs = PassInputs(runner_config, recorder, transform, refill_grid)

    digest = compute_source_digest(video) if video.files or checkpoint_directory else ""
    checkpoint = None
    if checkpoint_directory:
        identity = [digest, model.name, settings, _identify_keyframes(queries, previous)]
        checkpoint = JobCheckpoint(checkpoint_directory, identity)
    state = checkpoint.state if checkpoint else None
    sink = TrackSink((len(video), column_count), checkpoint.allocate if checkpoint else allocate, state)
    if not state:
        _prefill_sink(sink, schedule, queries, previous, config.options.backward)

    result = run_job(inputs, schedule.plans, sink, checkpoint, progress)
    pass_queries, decode_error, frame_count = result.queries, region.decode_error, len(video)
    while result.decode_error and result.failed_plan:
        # The passes that the error leaves possible are still run, without checkpoints.
        decode_error, failed_plan = result.decode_error, result.failed_plan
        if not failed_plan.is_backward:  # The result ends at the unreadable frame.
            frame_count, frames = decode_error.frame, range(region.frames.start, decode_error.frame)
            schedule = _create_schedule(runner_config, queries, frames, previous, config.options.backward)
        plans = [plan for plan in schedule.plans if _get_pass_order(plan) > _get_pass_order(failed_plan)]
        result = run_job(inputs, plans, sink, None, progress and bool(plans))

    if request.refill and pass_queries is not None:
        queries, predictions = _assemble_refilled(sink, pass_queries, request, frame_count, allocate)
    else:
        predictions = _assemble_tracks(sink, schedule, request, frame_count, allocate)
    if previous and previous.fingerprint and previous.tracked_frames == schedule.frames:
        fingerprint = previous.fingerprint._replace(digest=digest)
    else:
        fingerprint = recorder.finish(digest, frame_count)
    tracks = _create_tracks(predictions, queries, video, model.name, settings, fingerprint)
    if decode_error:
        error = DamagedError(decode_error.path, decode_error.frame)
        error.tracks = replace(tracks, partial=True)
        raise error
    return tracks


def _create_schedule(
    config: RunnerConfig, queries: Queries, frames: range, previous: Tracks | None, backward: bool
) -> TrackSchedule:
    """Schedule the tracking of `queries` over `frames`, and refuse it if it would not fit in memory."""
    names, query_point = queries.points
    segments = split_segments(query_point, queries.txy[:, 0].astype(int), frames)
    previous_columns = find_reusable_columns(segments, queries, previous)
    pending = segments.select(previous_columns == NONE)
    check_memory(config.model, config.support, len(frames), len(np.unique(pending.point)))

    has_several_keyframes = np.bincount(query_point, minlength=len(names)) > 1
    second_columns = len(names) + has_several_keyframes.cumsum() - 1
    backward_columns = np.where(pending.is_between_keyframes, second_columns[pending.point], pending.point)
    plans = plan_passes(
        config.model,
        pending,
        queries.txy[:, 1:],
        frames,
        backward_columns=backward_columns if backward else None,
        # When only some segments are tracked, support points start where their pass does.
        has_support=previous is None and config.support.count_slots(1) > 1,
    )
    column_count = len(names) + int(has_several_keyframes.sum())
    return TrackSchedule(frames, segments, previous_columns, pending, backward_columns, column_count, plans)


def _identify_keyframes(queries: Queries, previous: Tracks | None) -> list[Any]:
    identity: list[Any] = [queries.txy.tobytes().hex(), queries.names]
    if previous:
        arrays = [previous.queries, previous.query_point, previous.xy, previous.visible]
        identity += [previous.names, compute_checksum(arrays)]
    return identity


def _prefill_sink(
    sink: TrackSink, schedule: TrackSchedule, queries: Queries, previous: Tracks | None, backward: bool
) -> None:
    """Write the segments that no pass covers."""
    if not backward:
        fill_leading_segments(sink.predictions, schedule.pending, queries.txy[:, 1:])
    if previous:
        sink.add_extras(previous.extras)
        is_reused = schedule.previous_columns != NONE
        segments, columns = schedule.segments.select(is_reused), schedule.previous_columns[is_reused]
        copy_segments(previous, sink.predictions, segments, columns)


def _get_pass_order(plan: PassPlan) -> tuple[bool, int]:
    """Return a sort key for the order of `plan_passes`: forward passes first, each kind in its direction."""
    return plan.is_backward, plan.frames.start * plan.frames.step


def _assemble_tracks(
    sink: TrackSink, schedule: TrackSchedule, request: TrackRequest, frame_count: int, allocate: Allocator
) -> Predictions:
    """Return one column per point, with the forward and backward tracks between keyframes merged."""
    names, _ = request.queries.points
    shape = frame_count, len(names)
    if sink.predictions.visible.shape == shape:
        return sink.predictions
    tracks = _copy_columns(sink.predictions, shape, schedule.segments, schedule.segments.point, allocate)
    is_two_way = schedule.pending.is_between_keyframes
    segments, columns = schedule.pending.select(is_two_way), schedule.backward_columns[is_two_way]
    merge_backward(sink.predictions, tracks, segments, columns, math.hypot(*request.region.size))
    return tracks


def _assemble_refilled(
    sink: TrackSink,
    pass_queries: Shaped[np.ndarray, " N"],
    request: TrackRequest,
    frame_count: int,
    allocate: Allocator,
) -> tuple[Queries, Predictions]:
    """Return all queries, refilled ones included, and a column for each. The sink reused its columns."""
    first_frame, ids = request.region.frames.start, pass_queries["id"]
    txy = np.column_stack([first_frame + pass_queries["frame"], pass_queries["xy"]])
    start, stop = first_frame + pass_queries["start"], first_frame + pass_queries["stop"]
    segments = TrackSegments(point=ids, left=ids, right=np.full_like(ids, NONE), start=start, stop=stop)
    tracks = _copy_columns(
        sink.predictions, (frame_count, len(ids)), segments, pass_queries["column"], allocate
    )
    return Queries.from_array(txy, request.queries.names), tracks


def _create_tracks(
    predictions: Predictions,
    queries: Queries,
    video: Video,
    model_name: str,
    settings: dict[str, Any],
    fingerprint: VideoFingerprint,
) -> Tracks:
    names, query_point = queries.points
    return Tracks(
        **vars(predictions),
        queries=queries.txy,
        query_point=query_point,
        times=video.times[: len(predictions.xy)],
        names=names,
        size=(video.height, video.width),
        model=model_name,
        settings=settings,
        pixel_aspect=video.pixel_aspect,
        stored_size=video.stored_size,
        read_options=video.read_options,
        fingerprint=fingerprint,
    )


def _copy_columns(
    source: Predictions,
    shape: tuple[int, int],
    segments: TrackSegments,
    source_columns: Int[np.ndarray, " S"],
    allocate: Allocator,
) -> Predictions:
    target = TrackSink(shape, allocate)
    target.add_extras(source.extras)
    copy_segments(source, target.predictions, segments, source_columns)
    return target.predictions


def _fill_array(array: Any, value: int | float) -> None:
    for rows in iterate_block_slices(array):
        array[rows] = value
