"""Exports for Nuke, 3DEqualizer and After Effects, which use stored pixels with the origin at a corner."""

import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxtrack.io.exports.common import Lines, iterate_visible_positions, make_identifiers
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import DEFAULT_FPS
from jaxtrack.tables import replace_unprintable


def format_nuke(tracks: Tracks, first_frame: int) -> Lines:
    """Yield a Tracker3 node for each point. Nuke evaluates TCL in labels, so its syntax is removed."""
    nodes = zip(
        make_identifiers(tracks.names, "point_"),
        tracks.names,
        _convert_to_y_up(tracks, first_frame),
        strict=True,
    )
    for index, (node, name, rows) in enumerate(nodes):
        x, y = ("".join(f" x{row[0]:.0f} {row[axis]:.4f}" for row in rows.tolist()) for axis in (1, 2))
        label = re.sub(r"[^\w .,:()+=@-]", "_", name)
        yield f"Tracker3 {{\n inputs 0\n track1 {{{{curve{x}}} {{curve{y}}}}}\n"
        yield f' name {node}\n label "{label}"\n xpos {110 * (index % 10)}\n ypos {60 * (index // 10)}\n}}\n'


def format_3dequalizer(tracks: Tracks, first_frame: int) -> Lines:
    """Yield the point count, then each point's name, color index, row count and rows of (frame, x, y)."""
    yield f"{len(tracks.names)}\n"
    for name, rows in zip(tracks.names, _convert_to_y_up(tracks, first_frame), strict=True):
        yield f"{replace_unprintable(name).strip() or '?'}\n0\n{len(rows)}\n"
        yield from (f"{t:.0f} {x:.4f} {y:.4f}\n" for t, x, y in rows.tolist())


def format_after_effects(tracks: Tracks, first_frame: int) -> Iterator[Lines]:
    """Yield the lines of one keyframe file for each point."""
    duration = np.ptp(tracks.times) if len(tracks.times) else 0
    height, width = _get_stored_size(tracks)
    properties = {
        "Units Per Second": f"{(len(tracks.times) - 1) / duration if duration else DEFAULT_FPS:.5g}",
        "Source Width": width,
        "Source Height": height,
        "Source Pixel Aspect Ratio": f"{tracks.pixel_aspect:.6g}",
        "Comp Pixel Aspect Ratio": f"{tracks.pixel_aspect:.6g}",
    }
    header = [
        "Adobe After Effects 8.0 Keyframe Data",
        "",
        *(f"\t{key}\t{value}" for key, value in properties.items()),
    ]
    header += ["", "Transform\tPosition", "\tFrame\tX pixels\tY pixels\tZ pixels"]
    for rows in _convert_to_stored_pixels(tracks, first_frame):
        keyframes = [f"\t{t:.0f}\t{x:.4f}\t{y:.4f}\t0" for t, x, y in rows.tolist()]
        yield (f"{line}\r\n" for line in [*header, *keyframes, "", "End of Keyframe Data"])


def _convert_to_y_up(tracks: Tracks, first_frame: int) -> Iterator[Float[np.ndarray, "_ 3"]]:
    """Yield each point's rows with the origin at the bottom left corner and y up."""
    height = _get_stored_size(tracks)[0]
    return (rows * (1, 1, -1) + (0, 0, height) for rows in _convert_to_stored_pixels(tracks, first_frame))


def _get_stored_size(tracks: Tracks) -> tuple[int, int]:
    return tracks.stored_size or tracks.size


def _convert_to_stored_pixels(tracks: Tracks, first_frame: int) -> Iterator[Float[np.ndarray, "_ 3"]]:
    """Yield each point's (frame number, x, y) from the top left corner, in stored pixels."""
    scale_y, scale_x = np.divide(_get_stored_size(tracks), tracks.size)
    return (
        (rows + (first_frame, 0.5, 0.5)) * (1, scale_x, scale_y) for rows in iterate_visible_positions(tracks)
    )
