"""Labels on a subset of frames. Supervision needs a query on one frame and a label on a later one."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool


def count_supervised_pairs(visible: Bool[np.ndarray, "T N"], labeled: Bool[np.ndarray, "T N"]) -> int:
    """Count the frames that label a track which is visible on an earlier frame."""
    was_visible = np.logical_or.accumulate(visible & labeled)[:-1]
    return int((was_visible & labeled[1:]).any(1).sum())


def choose_window_starts(is_labeled: Bool[np.ndarray, " T"], length: int) -> Iterator[int]:
    """Cover the labeled frames with windows of `length` frames. The last may overlap the one before it.

    Where labels are sparse, a window also overlaps the one before it to keep a pair that would be split.
    """
    labeled_frames, last_start = np.flatnonzero(is_labeled), len(is_labeled) - length
    index = 0
    while index < len(labeled_frames):
        start = min(int(labeled_frames[index]), last_start)
        yield start
        index = int(np.searchsorted(labeled_frames, start + length))
        if index < len(labeled_frames) and not is_labeled[start : start + length].all():
            gap = labeled_frames[index] - labeled_frames[index - 1]
            if gap < length:
                index -= 1
