"""`jaxtrack flow`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxtrack.cli.options import (
    Channel,
    Force,
    Fps,
    IntensityRange,
    ModelName,
    ModelSize,
    PrecisionName,
    Settings,
    VideoPath,
    check_suffix,
    create_tracker_loader,
)
from jaxtrack.cli.region import CropOption, End, Start, parse_crop
from jaxtrack.files import check_outputs
from jaxtrack.inference.checkpoint import lock_checkpoint_directory
from jaxtrack.inference.request import build_flow_request
from jaxtrack.io.flow_writer import create_flow_writer
from jaxtrack.io.video import open_video
from jaxtrack.visualization.flow_video import render_flow
from jaxtrack.weights.catalog import DEFAULT_MODEL, find_local_weights


def flow(
    video: VideoPath,
    out: Annotated[
        Path,
        Option("--out", "-o", help="One file (.npz); or a directory, or NAME.flo, for a file per frame."),
    ],
    reference: Annotated[
        int | None, Option(metavar="T", help="The frame whose pixels are tracked.", show_default="--start")
    ] = None,
    start: Start = 0,
    end: End = None,
    crop: CropOption = None,
    model: ModelName = DEFAULT_MODEL,
    size: ModelSize = None,
    precision: PrecisionName = None,
    settings: Settings = None,
    spacing: Annotated[
        int | None,
        Option(
            min=1, help="Track every Nth of the model's pixels.", metavar="N", show_default="8, or 1 if dense"
        ),
    ] = None,
    render_path: Annotated[
        Path | None, Option("--render", help="Also draw the flow in color (.mp4).")
    ] = None,
    fps: Fps = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    force: Force = False,
) -> None:
    """Track every pixel of one frame through a video. An interrupted job resumes when it is run again.

    Example: jaxtrack flow video.mp4 -o flow.npz --reference 10 --end 50 --render flow.mp4
    """
    load_tracker, weights_path = (
        create_tracker_loader(model, size, precision, settings),
        find_local_weights(model),
    )
    source = open_video(video, partial=True, fps=fps, channel=channel, intensity_range=intensity_range)
    request = build_flow_request(
        source, reference, spacing=spacing, start=start, end=end, crop=parse_crop(crop)
    )
    check_suffix(render_path, ".mp4")
    writer, frames = create_flow_writer(out, force=force), request.region.frames
    check_outputs([*writer.list_files(frames), render_path], [*source.files, weights_path], force=force)
    with lock_checkpoint_directory(writer.checkpoint_anchor) as directory:
        load_tracker().write_flow(request, writer, directory, progress=True)
        summary = f"wrote flow to {out}: {len(frames)} frames of {source.width} × {source.height} pixels"
        print(summary, *source.notes, sep="\n")
        if render_path:
            render_flow(writer, frames, request.region.crop, source.times, render_path)
