"""Export tracks in other programs' formats."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from jaxtrack.config import make_unknown_name_error
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs, write_recorded
from jaxtrack.io.exports import compositors, tables
from jaxtrack.io.exports.common import Lines, make_identifiers
from jaxtrack.io.tracks import Tracks
from jaxtrack.provenance import record_if_identical

__all__ = ["FORMATS", "export", "list_output_paths", "resolve_format"]


class ExportFormat(NamedTuple):
    suffix: str
    format_lines: Callable[[Tracks, int], Lines] | None
    """Takes the tracks and `first_frame`. None if the format is not a single text file."""
    first_frame: int = 0
    """The number that the target program gives frame 0 by default."""


FORMATS = {
    "dlc": ExportFormat(".dlc.csv", tables.format_deeplabcut),
    "napari": ExportFormat(".napari.csv", tables.format_napari_tracks),
    "napari-points": ExportFormat(".points.csv", tables.format_napari_points),
    "csv": ExportFormat(".csv", tables.format_tidy),
    "nuke": ExportFormat(".nk", compositors.format_nuke, 1),
    "3de": ExportFormat(".3de", compositors.format_3dequalizer, 1),
    "ae": ExportFormat(".ae.txt", None),
    "npz": ExportFormat(".npz", None),
}
FORMAT_ALIASES = {
    "deeplabcut": "dlc",
    "3dequalizer": "3de",
    "aftereffects": "ae",
    "after-effects": "ae",
    "tidy": "csv",
}


def resolve_format(path: Path, name: str | None = None) -> str:
    """Return the key in `FORMATS` for `name` or, if it is None, for the suffix of `path`."""
    if name is not None:
        if (name := FORMAT_ALIASES.get(name.lower(), name.lower())) not in FORMATS:
            raise make_unknown_name_error("format", name, FORMATS)
        return name
    for name, export_format in FORMATS.items():
        if path.name.lower().endswith(export_format.suffix):
            return name
    suffixes = ", ".join(export_format.suffix for export_format in reversed(FORMATS.values()))
    raise InputError(f"The name {path} must end in {suffixes}, unless --format is given.")


def list_output_paths(path: Path, kind: str, names: tuple[str, ...]) -> list[Path]:
    """Return the files that `export` writes. After Effects imports one point per file."""
    if kind != "ae" or len(names) == 1:
        return [path]
    return [insert_tag(path, name) for name in make_identifiers(names, "")]


def insert_tag(path: Path, tag: str) -> Path:
    """Return `path` with `tag` before its format's suffix, as in tracks.partial.dlc.csv."""
    suffixes = [
        export_format.suffix
        for export_format in FORMATS.values()
        if path.name.lower().endswith(export_format.suffix)
    ]
    stem_length = len(path.name) - len(suffixes[0] if suffixes else path.suffix)
    return path.with_name(f"{path.name[:stem_length]}.{tag}{path.name[stem_length:]}")


def export(
    tracks: Tracks,
    path: str | Path,
    kind: str | None = None,
    first_frame: int | None = None,
    *,
    force: bool = False,
) -> list[Path]:
    """Write `tracks` in another program's format, and return the paths of the files written.

    Args:
        tracks: The tracks to write.
        path: The output file. For After Effects with several points, each point's name is inserted.
        kind: dlc, napari, napari-points, csv, nuke, 3de, ae or npz. By default, the suffix of `path` decides.
        first_frame: The number to give frame 0, instead of the target program's default.
        force: Whether to replace existing files that jaxtrack did not write.

    Raises:
        InputError: The format is unknown or doesn't allow `first_frame`, or a file can't be written.
    """
    kind = resolve_format(Path(path), kind)
    paths = list_output_paths(Path(path), kind, tracks.names)
    first_frame = _resolve_first_frame(kind, first_frame)
    if kind == "npz":
        tracks.save(path, force=force)
        return paths
    for target, lines in zip(paths, _format_files(tracks, kind, first_frame), strict=True):
        record_if_identical(target, map(str.encode, lines))
    check_outputs(paths, [], force=force)
    for target, lines in zip(paths, _format_files(tracks, kind, first_frame), strict=True):
        with write_recorded(target) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            file.writelines(lines)
    return paths


def _resolve_first_frame(kind: str, first_frame: int | None) -> int:
    if kind in ("npz", "dlc") and first_frame:
        raise InputError(f"first_frame (--first-frame) must be 0 for the format {kind}, got {first_frame}.")
    if kind == "3de" and first_frame not in (None, 1):
        warnings.warn(
            f"3DEqualizer counts frames from 1 whatever the sequence's numbers, "
            f"so first_frame (--first-frame) {first_frame} is ignored.",
            stacklevel=3,
        )
    return FORMATS[kind].first_frame if first_frame is None or kind == "3de" else first_frame


def _format_files(tracks: Tracks, kind: str, first_frame: int) -> Iterable[Lines]:
    """Return the lines of each output file, formatted lazily."""
    format_lines = FORMATS[kind].format_lines
    if format_lines is None:
        return compositors.format_after_effects(tracks, first_frame)
    return [format_lines(tracks, first_frame)]
