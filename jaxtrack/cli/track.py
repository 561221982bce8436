"""`jaxtrack track`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxtrack.cli.export import FormatName, Trail
from jaxtrack.cli.options import (
    VIDEO_HELP,
    Channel,
    Force,
    Fps,
    IntensityRange,
    ModelName,
    ModelSize,
    PrecisionName,
    Settings,
    check_suffix,
    collect_read_options,
    create_tracker_loader,
    get_video_name,
    print_error,
)
from jaxtrack.cli.region import CropOption, End, Start, parse_crop
from jaxtrack.cli.track_task import DEFAULT_GRID_SIDE, TrackOptions, TrackTask
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs
from jaxtrack.io import exports
from jaxtrack.io.render import DEFAULT_TRAIL
from jaxtrack.threads import map_over_workers
from jaxtrack.weights.catalog import DEFAULT_MODEL, find_local_weights

NAME_FIELD = "{name}"


def track(
    videos: Annotated[list[Path], Argument(help=VIDEO_HELP, metavar="VIDEO...")],
    out: Annotated[
        Path,
        Option(
            "--out",
            "-o",
            help=f"A .npz file, an export or a directory. {NAME_FIELD} in any path is replaced by the "
            "video's file name without its suffix.",
        ),
    ],
    queries: Annotated[
        Path | None,
        Option(help="A CSV file with the columns t, x, y and optionally name, or DeepLabCut's labels."),
    ] = None,
    grid: Annotated[
        int | None,
        Option(
            metavar="N", help="Track an N × N grid from the start frame.", show_default=str(DEFAULT_GRID_SIDE)
        ),
    ] = None,
    mask: Annotated[Path | None, Option(help="A PNG mask. Only the grid's points on it are tracked.")] = None,
    refill: Annotated[
        bool, Option("--refill", help="Add a point wherever a grid cell has lost its own.")
    ] = False,
    start: Start = 0,
    end: End = None,
    crop: CropOption = None,
    previous: Annotated[
        Path | None,
        Option(help="Earlier tracks (.npz) to keep. Only segments that --queries changes are tracked again."),
    ] = None,
    drop_missing: Annotated[
        bool,
        Option("--drop-missing", help="Drop the points and keyframes of --previous that --queries lacks."),
    ] = False,
    fps: Fps = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    model: ModelName = DEFAULT_MODEL,
    size: ModelSize = None,
    precision: PrecisionName = None,
    settings: Settings = None,
    kind: FormatName = None,
    overlay: Annotated[
        Path | None, Option("--render", help="Also draw the tracks on the video (.mp4).")
    ] = None,
    trail: Trail = DEFAULT_TRAIL,
    force: Force = False,
) -> None:
    """Track points through videos. An interrupted job resumes when the same command is run again.

    Example: jaxtrack track video.mp4 --grid 10 -o tracks.npz --render overlay.mp4
    """
    require(
        queries is None or (grid is None and mask is None and not refill),
        "--queries can't be combined with --grid, --mask or --refill.",
    )
    require(not (mask and refill), "--refill covers the whole frame, so it can't be combined with --mask.")
    require(
        not drop_missing or bool(previous and (queries or grid or mask)),
        "--drop-missing requires --previous, and the points to keep as --queries or --grid.",
    )
    load_tracker = functools.cache(create_tracker_loader(model, size, precision, settings))
    if out.is_dir() or (len(videos) > 1 and not out.suffix and NAME_FIELD not in str(out)):
        out = out / (NAME_FIELD + exports.FORMATS[exports.resolve_format(out, kind or "npz")].suffix)
    if len(videos) > 1:
        for path in filter(None, [out, overlay]):
            require(
                NAME_FIELD in str(path), f"Several videos can't share {path}: put {NAME_FIELD} in its name."
            )
    check_suffix(overlay, ".mp4")
    options = TrackOptions(
        grid=grid,
        refill=refill,
        start=start,
        end=end,
        crop=parse_crop(crop),
        drop_missing=drop_missing,
        read_options=collect_read_options(fps, channel, intensity_range),
        format_name=exports.resolve_format(out, kind),
        trail=trail,
        force=force,
    )
    tasks = [
        TrackTask(options, video, *_substitute_name(video, out, overlay, queries, mask, previous))
        for video in videos
    ]
    inputs = [find_local_weights(model), *(path for task in tasks for path in task.list_inputs())]
    # Per-point files are named after `out`, so it must be distinct even if it is not written itself.
    check_outputs([task.output_path for task in tasks], inputs, force=True, prepare=False)
    check_outputs(
        [path for task in tasks for path in task.list_outputs()], inputs, force=force, prepare=False
    )

    run_task = functools.partial(_run_task, names_video=len(tasks) > 1)
    workers = _create_workers(load_tracker, len(tasks))
    successes = list(map_over_workers(run_task, tasks, workers, len(tasks)))
    if not all(successes):
        raise typer.Exit(1)


def _run_task(task: TrackTask, load_tracker: Callable[[], Any], names_video: bool) -> bool:
    """Return whether `task` succeeded. Bad input is reported, not raised, so the other videos still run."""
    try:
        task.run(load_tracker)
    except InputError as error:
        needs_name = names_video and str(task.video_path) not in str(error)
        print_error(InputError(f"{task.video_path}: {error}") if needs_name else error)
        return False
    except KeyboardInterrupt as interrupt:
        print_error(interrupt)
        raise
    return True


def _create_workers(load_tracker: Callable[[], Any], video_count: int) -> list[Callable[[], Any]]:
    """Return a tracker loader for each video that can run at once. They share the devices evenly."""
    if video_count == 1:
        return [load_tracker]
    import jax

    devices = jax.local_devices()
    worker_count = min(video_count, len(devices))
    if worker_count == 1:
        return [load_tracker]
    device_groups = [devices[first::worker_count] for first in range(worker_count)]
    return [functools.cache(functools.partial(load_tracker().on, *group)) for group in device_groups]


def _substitute_name(video: Path, *paths: Path | None) -> list[Any]:
    name = get_video_name(video)
    return [path and Path(str(path).replace(NAME_FIELD, name)) for path in paths]
