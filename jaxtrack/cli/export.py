"""`jaxtrack export` and `jaxtrack render`: convert saved tracks and flow."""

import zipfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtrack.cli.options import (
    Channel,
    Force,
    Fps,
    IntensityRange,
    VideoPath,
    check_suffix,
    collect_read_options,
)
from jaxtrack.config import require
from jaxtrack.files import check_outputs
from jaxtrack.io import exports
from jaxtrack.io.flow import export_flow, list_frame_archives
from jaxtrack.io.render import DEFAULT_TRAIL, open_tracked_video
from jaxtrack.io.render import render as render_overlay
from jaxtrack.io.tracks import Tracks, open_tracks
from jaxtrack.io.video import Video
from jaxtrack.progress import Progress

Trail = Annotated[int, Option(min=0, help="The length of the overlay's trails, in frames.")]
FormatName = Annotated[
    str | None,
    Option("--format", help=f"One of {', '.join(exports.FORMATS)}.", show_default="from the output's suffix"),
]


def export(
    source: Annotated[Path, Argument(help="A tracks file, or a flow file or directory.", metavar="TRACKS")],
    out: Annotated[Path, Option("--out", "-o", help="The file to write. For flow, NAME.flo.")],
    kind: FormatName = None,
    first_frame: Annotated[
        int | None,
        Option(help="The number to give frame 0, such as 1001.", show_default="1 for nuke and 3de, else 0"),
    ] = None,
    force: Force = False,
) -> None:
    """Convert saved tracks or flow to another program's format.

    Example: jaxtrack export tracks.npz -o shot.nk --first-frame 1001
    """
    if _contains_flow(source):
        flow_format = (kind or out.suffix[1:]).lower()
        require(flow_format == "flo", f"{source} holds flow, so the format must be flo, got {flow_format!r}.")
        frame_count = export_flow(source, out, force=force)
        print(f"wrote {frame_count} .flo files, each with a visibility mask")
        return
    kind = exports.resolve_format(out, kind)
    with open_tracks(source) as tracks:
        check_outputs(exports.list_output_paths(out, kind, tracks.names), [source], force=True, prepare=False)
        written = exports.export(tracks, out, kind, first_frame, force=force)
        print(format_written_message(written, partial=tracks.partial))


def render(
    video: VideoPath,
    tracks: Annotated[Path, Argument(help="The video's tracks file.", metavar="TRACKS")],
    out: Annotated[Path, Option("--out", "-o", help="The overlay to write (.mp4).")],
    trail: Trail = DEFAULT_TRAIL,
    fps: Fps = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    force: Force = False,
) -> None:
    """Draw saved tracks on their video.

    --fps, --channel and --intensity-range default to the values that the tracks file records.

    Example: jaxtrack render video.mp4 tracks.npz -o overlay.mp4 --trail 30
    """
    with open_tracks(tracks) as saved_tracks:
        source = open_tracked_video(
            video, saved_tracks, **collect_read_options(fps, channel, intensity_range)
        )
        check_outputs([out], [*source.files, tracks], force=force, prepare=False)
        check_suffix(out, ".mp4")
        render_with_progress(source, saved_tracks, out, trail, force)


def render_with_progress(source: Video, tracks: Tracks, out: Path, trail: int, force: bool) -> None:
    with Progress("Rendering", len(tracks.times)) as bar:
        render_overlay(source, tracks, out, trail=trail, on_frame=bar.advance, force=force)


def format_written_message(paths: list[Path], *, partial: bool = False) -> str:
    """Return the line that reports the files of an export."""
    if not paths:
        return "There is no point to write."
    subject = "partial tracks" if partial else "tracks"
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"wrote {subject} to {paths[0]}{others}"


def _contains_flow(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return bool(list_frame_archives(path))
    with zipfile.ZipFile(path) as archive:
        return "flow.npy" in archive.namelist()
