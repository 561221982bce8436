"""Helpers of the exporters: iteration by point, and sanitized point names."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jaxtrack.io.disk import iterate_block_slices
from jaxtrack.io.tracks import Tracks

MAX_BATCH_VALUES = 1 << 22

Lines = Iterator[str]


def iterate_visible_positions(tracks: Tracks) -> Iterator[Float[np.ndarray, "_ 3"]]:
    """Yield each point's rows of (t, x, y) for the frames in which it is visible, in bounded memory."""
    frame_count, point_count = tracks.visible.shape
    batch_size = max(1, MAX_BATCH_VALUES // max(frame_count, 1))
    for start in range(0, point_count, batch_size):
        stop = min(start + batch_size, point_count)
        xy = np.empty((frame_count, stop - start, 2), np.float32)
        visible = np.empty((frame_count, stop - start), bool)
        for rows in iterate_block_slices(tracks.xy):
            # A `DiskArray` can be sliced only by rows.
            xy_block, visible_block = tracks.xy[rows], tracks.visible[rows]
            xy[rows], visible[rows] = xy_block[:, start:stop], visible_block[:, start:stop]
        for point, is_visible in enumerate((visible & np.isfinite(xy).all(-1)).T):
            yield np.column_stack([np.flatnonzero(is_visible), xy[is_visible, point]])


def make_identifiers(names: Sequence[str], prefix: str) -> list[str]:
    """Convert `names` to ASCII letters, digits and underscores, unique even when case is ignored.

    `prefix` is prepended to an identifier that would not start with a letter.
    """
    identifiers: dict[str, str] = {}
    for index, name in enumerate(names):
        identifier = re.sub(r"[^A-Za-z0-9_]", "_", name)[:100]
        if not identifier[:1].isalpha():
            identifier = prefix + identifier
        while identifier.lower() in identifiers or not identifier:
            identifier += f"_{index}"
        identifiers[identifier.lower()] = identifier
    return list(identifiers.values())
