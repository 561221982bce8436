"""From a `FlowRequest` to flow fields, which are interpolated from the tracks of a regular grid."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float32

from jaxtrack.inference.adapters import create_adapter
from jaxtrack.inference.checkpoint import JobCheckpoint
from jaxtrack.inference.hardware import check_memory
from jaxtrack.inference.job import run_job
from jaxtrack.inference.request import FlowRequest, VideoRegion
from jaxtrack.inference.schedule import PassPlan, plan_passes, split_segments
from jaxtrack.inference.tracker_config import TrackerConfig
from jaxtrack.inference.tracking_pass import PassInputs, PassOutput, TrackingPass
from jaxtrack.io.fingerprint import compute_source_digest
from jaxtrack.io.flow import FlowFrame
from jaxtrack.io.flow_writer import FlowMetadata, FlowWriter
from jaxtrack.ops.coordinates import Size, compute_cell_centers
from jaxtrack.types import Predictions


@dataclass(frozen=True)
class FlowGrid:
    """Points at the centers of `shape` (rows, columns) equal cells that tile the region's crop."""

    region: VideoRegion
    shape: Size

    @cached_property
    def xy(self) -> Float32[np.ndarray, "N 2"]:
        return (compute_cell_centers(self.shape, self.region.size) + self.region.origin).astype(np.float32)

    def iterate_fields(self, output: PassOutput) -> Iterator[FlowFrame]:
        """Yield a field for each frame of `output` that is kept. All points share the same frames."""
        for row in np.flatnonzero(output.is_kept[:, 0]):
            yield self.create_field(int(output.chunk.frames[row]), output.chunk.predictions.select(row))

    def create_field(self, frame: int, points: Predictions) -> FlowFrame:
        """Interpolate one frame's predictions at every pixel. Outside the crop, flow is NaN and hidden."""
        flow = self._interpolate(points.xy - self.xy, math.nan)
        visible = self._interpolate(points.visible, 0.0) > 0.5
        return FlowFrame(frame, flow, visible, self._interpolate(points.confidence, 0.0))

    def _interpolate(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        (left, top, width, height), video = self.region.crop, self.region.video
        cells = values.reshape(*self.shape, *values.shape[1:]).astype(np.float32)
        crop_values = cv2.resize(cells, (width, height), interpolation=cv2.INTER_LINEAR)
        if (height, width) == (video.height, video.width):
            return crop_values
        frame_values = np.full((video.height, video.width, *values.shape[1:]), fill_value, np.float32)
        frame_values[top : top + height, left : left + width] = crop_values
        return frame_values


@dataclass(frozen=True)
class FlowSink:
    """Interpolates the predictions for `grid`, and passes the fields to `writer`."""

    grid: FlowGrid
    writer: FlowWriter

    def write(self, output: PassOutput) -> None:
        for field in self.grid.iterate_fields(output):
            self.writer.write(field)

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.writer.state_dict()


def plan_flow(config: TrackerConfig, request: FlowRequest) -> tuple[FlowGrid, PassInputs, list[PassPlan]]:
    """Choose the grid, and plan its forward and backward passes from the reference frame."""
    region, model = request.region, config.model
    transform = config.create_transform(region.size, region.origin)
    spacing = request.spacing or create_adapter(model).flow_spacing
    row_count, column_count = (
        min(math.ceil(model_side / spacing), crop_side)
        for model_side, crop_side in zip(transform.model_size, region.size, strict=True)
    )
    grid, point_count = FlowGrid(region, (row_count, column_count)), row_count * column_count
    runner_config = config.create_runner_config(region.video, transform)
    check_memory(model, runner_config.support, len(region.frames), point_count)
    segments = split_segments(np.arange(point_count), np.full(point_count, request.reference), region.frames)
    has_support = runner_config.support.count_slots(1) > 1
    plans = plan_passes(
        model, segments, grid.xy, region.frames, backward_columns=segments.point, has_support=has_support
    )
    return grid, PassInputs(runner_config, region.video, transform), plans


def iterate_flow(grid: FlowGrid, inputs: PassInputs, plans: list[PassPlan]) -> Iterator[FlowFrame]:
    """Yield the fields of `plan_flow`'s passes, tracking only as far as the caller reads."""
    for plan in plans:
        with closing(TrackingPass(inputs, plan)) as tracking_pass:
            while not tracking_pass.is_finished:
                for output in tracking_pass.advance():
                    yield from grid.iterate_fields(output)
        if tracking_pass.decode_error:
            raise tracking_pass.decode_error


def run_flow_request(
    config: TrackerConfig,
    request: FlowRequest,
    model_settings: dict[str, Any],
    writer: FlowWriter,
    checkpoint_directory: Path,
    progress: bool,
) -> None:
    """Write every field of `request`, resuming from a checkpoint whose written frames are intact."""
    grid, inputs, plans = plan_flow(config, request)
    video, model_name = request.region.video, config.model.name
    settings = model_settings | {"spacing": request.spacing} | request.region.settings
    identity = [compute_source_digest(video), model_name, settings, "flow", request.reference]
    checkpoint = JobCheckpoint(checkpoint_directory, identity)
    size = video.height, video.width
    metadata = FlowMetadata(video.times, size, request.reference, model_name, settings, checkpoint.digest)
    if not writer.start(metadata, checkpoint.directory, checkpoint.allocate, checkpoint.state):
        checkpoint.state.clear()
    result = run_job(inputs, plans, FlowSink(grid, writer), checkpoint, progress)
    if result.decode_error:
        raise result.decode_error
    writer.finish()
