"""The work of `jaxtrack track` for one video: check its files, track it, and write the outputs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtrack.analysis.review import format_review
from jaxtrack.cli.export import format_written_message, render_with_progress
from jaxtrack.errors import DamagedError
from jaxtrack.files import check_outputs
from jaxtrack.inference.checkpoint import lock_checkpoint_directory
from jaxtrack.inference.request import QueryGrid, TrackRequest, build_track_request
from jaxtrack.io import exports
from jaxtrack.io.queries import Queries, read_queries
from jaxtrack.io.tracks import Tracks, open_tracks
from jaxtrack.io.video import Video, open_video
from jaxtrack.ops.coordinates import Crop

DEFAULT_GRID_SIDE = 16


@dataclass(frozen=True)
class TrackOptions:
    """The command's options that are the same for every video."""

    grid: int | None
    refill: bool
    start: int
    end: int | None
    crop: Crop | None
    drop_missing: bool
    read_options: dict[str, Any]
    format_name: str
    trail: int
    force: bool

    @property
    def grid_side(self) -> int:
        return DEFAULT_GRID_SIDE if self.grid is None else self.grid


@dataclass(frozen=True)
class TrackTask:
    """One video's paths, with `{name}` substituted."""

    options: TrackOptions
    video_path: Path
    output_path: Path
    overlay_path: Path | None
    queries_path: Path | None
    mask_path: Path | None
    previous_path: Path | None

    @property
    def partial_output_path(self) -> Path:
        """Written instead of `output_path` if the video is truncated."""
        return exports.insert_tag(self.output_path, "partial")

    def list_inputs(self) -> list[Path | None]:
        """Return the files that no output may replace. A tracks file may be updated in place."""
        previous_path = None if self.options.format_name == "npz" else self.previous_path
        return [self.video_path, self.queries_path, self.mask_path, previous_path]

    def list_outputs(self, point_names: tuple[str, ...] = ()) -> list[Path | None]:
        """Return every file that may be written. Per-point files are listed for `point_names`."""
        format_name, paths = self.options.format_name, (self.output_path, self.partial_output_path)
        return [
            *(file for path in paths for file in exports.list_output_paths(path, format_name, point_names)),
            self.overlay_path,
        ]

    def run(self, load_tracker: Callable[[], Any]) -> None:
        """Validate the inputs and outputs, and only then load the tracker, track, and write."""
        with contextlib.ExitStack() as stack:
            previous = stack.enter_context(open_tracks(self.previous_path)) if self.previous_path else None
            request = self._build_request(previous)
            video, (point_names, _) = request.region.video, request.queries.points
            inputs = [*video.files, *self.list_inputs()]
            check_outputs(self.list_outputs(point_names), inputs, force=self.options.force)
            tracker, directory = (
                load_tracker(),
                stack.enter_context(lock_checkpoint_directory(self.output_path)),
            )
            try:
                tracks = tracker.run_request(
                    request, on_disk=True, checkpoint_directory=directory, progress=True
                )
            except DamagedError as error:
                if error.tracks is None:
                    raise
                self._write_partial(video, error)
                decode_error = error
            else:
                self._write_outputs(video, tracks)
                return
        raise decode_error  # After the lock is released, so that the finished job's checkpoint is deleted.

    def _build_request(self, previous: Tracks | None) -> TrackRequest:
        options = self.options
        read_options = (previous.read_options if previous else {}) | options.read_options
        return build_track_request(
            open_video(self.video_path, partial=True, **read_options),
            self._read_queries(),
            start=options.start,
            end=options.end,
            crop=options.crop,
            previous=previous,
            drop_missing=options.drop_missing,
            refill=options.grid_side if options.refill else 0,
        )

    def _read_queries(self) -> Queries | QueryGrid | None:
        """Return None if the points are those of the previous tracks alone."""
        if self.queries_path:
            return read_queries(self.queries_path)
        if self.previous_path and not self.mask_path and self.options.grid is None:
            return None
        return QueryGrid(self.options.grid_side, self.mask_path)

    def _write_outputs(self, video: Video, tracks: Tracks) -> None:
        options = self.options
        written_paths = exports.export(tracks, self.output_path, options.format_name, force=options.force)
        _print_lines(format_written_message(written_paths), *_describe_video(video), format_review(tracks))
        if self.overlay_path:
            render_with_progress(video, tracks, self.overlay_path, options.trail, options.force)

    def _write_partial(self, video: Video, error: DamagedError) -> None:
        written_paths = exports.export(
            error.tracks, self.partial_output_path, self.options.format_name, force=self.options.force
        )
        _print_lines(*_describe_video(video))
        if written_paths:
            error.add_note(f"The tracks that were finished are in {written_paths[0]}.")


def _describe_video(video: Video) -> list[str]:
    frame_count = "1 frame" if len(video) == 1 else f"{len(video)} frames"
    return [f"The video has {frame_count} of {video.width} × {video.height} pixels.", *video.notes]


def _print_lines(*lines: str) -> None:
    """Print in one write, since other videos may finish at the same time."""
    print("".join(f"{line}\n" for line in lines), end="", flush=True)
