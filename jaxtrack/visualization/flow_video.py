"""Rendering written flow as a video."""

from pathlib import Path

import numpy as np
from jaxtyping import Float64

from jaxtrack.io.flow_writer import FlowWriter
from jaxtrack.io.video.writer import OVERLAY_PRESET, write_video
from jaxtrack.ops.coordinates import Crop
from jaxtrack.progress import Progress
from jaxtrack.visualization.flow_colors import colorize_flow, estimate_max_magnitude


def render_flow(
    writer: FlowWriter, frames: range, crop: Crop, times: Float64[np.ndarray, " T"], path: Path
) -> None:
    """Draw the `frames` that `writer` has written, with one color scale, which is estimated within `crop`.

    `times` has an entry for every frame of the source video.
    """
    left, top, width, height = crop
    crop_flows = (writer.read(frame).flow[top : top + height, left : left + width] for frame in frames)
    max_magnitude = max(1.0, *map(estimate_max_magnitude, crop_flows))
    with Progress("Rendering", len(frames)) as bar:
        images = (colorize_flow(writer.read(frame), max_magnitude) for frame in bar.iterate(frames))
        write_video(
            path, images, times[frames.start : frames.stop] - times[frames.start], preset=OVERLAY_PRESET
        )
