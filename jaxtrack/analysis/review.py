"""Find the points and frames whose confidence is low, which are the likeliest to need a correction."""

from typing import NamedTuple

import numpy as np

from jaxtrack.io.disk import iterate_blocks
from jaxtrack.io.tracks import Tracks
from jaxtrack.ops.coordinates import is_in_bounds
from jaxtrack.tables import replace_unprintable

CONFIDENCE_THRESHOLD = 0.5
MAX_LISTED_POINTS = 5


class LowConfidenceRange(NamedTuple):
    """Consecutive frames, `first_frame` to `last_frame` inclusive, of the point called `name`."""

    name: str
    first_frame: int
    last_frame: int


def find_low_confidence_ranges(tracks: Tracks) -> list[LowConfidenceRange]:
    """Return each point's longest range of frames with confidence below the threshold, longest first.

    Frames in which the point is out of bounds, or was not tracked (confidence 0), don't count.
    """
    open_starts, max_lengths, last_frames = np.zeros((3, len(tracks.names)), int)
    for rows, (xy, confidence) in iterate_blocks((tracks.xy, tracks.confidence)):
        stops = np.arange(rows.start, rows.stop)[:, None] + 1
        is_low = (confidence < CONFIDENCE_THRESHOLD) & (confidence > 0) & is_in_bounds(xy, tracks.size)
        # A range starts after the latest frame that is not low, which may be in an earlier block.
        starts = np.maximum.accumulate(np.where(is_low, open_starts, stops))
        lengths = stops - starts
        last_frames = np.where(lengths.max(0) > max_lengths, rows.start + lengths.argmax(0), last_frames)
        open_starts, max_lengths = starts[-1], np.maximum(max_lengths, lengths.max(0))
    first_frames = last_frames - max_lengths + 1
    return [
        LowConfidenceRange(tracks.names[point], int(first_frames[point]), int(last_frames[point]))
        for point in np.argsort(-max_lengths, kind="stable").tolist()
        if max_lengths[point]
    ]


def format_review(tracks: Tracks) -> str:
    """Return the summary that `jaxtrack track` prints, with up to `MAX_LISTED_POINTS` ranges."""
    ranges = find_low_confidence_ranges(tracks)
    points = "1 point" if len(tracks.names) == 1 else f"{len(tracks.names)} points"
    if not ranges:
        return f"Tracked {points}; no confidence inside the frame is below {CONFIDENCE_THRESHOLD}."
    lines = [f"Low confidence (below {CONFIDENCE_THRESHOLD}) in {len(ranges)} of {points}. Longest ranges:"]
    for name, first_frame, last_frame in ranges[:MAX_LISTED_POINTS]:
        frames = f"frames {first_frame}-{last_frame}" if last_frame > first_frame else f"frame {first_frame}"
        lines.append(f'  point "{replace_unprintable(name)}", {frames}')
    lines.append("To correct a point, add a query row with its name and rerun with --previous.")
    return "\n".join(lines)
