"""Sampling a training clip from a stored video: the choice of frames, tracks and queries."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from data_pipeline.augmentation import Augmentation
from jaxtrack.config import check_range, require
from jaxtrack.labels import LabeledTracks
from jaxtrack.ops.coordinates import is_in_bounds
from jaxtrack.training.batch import Clip

MAX_CLIP_BYTES = 1 << 31
"""The largest clips in the papers' configs take 50 MB."""
LABEL_BYTES = 11
"""Per point and frame: two float32 coordinates and three flags."""


@dataclass(frozen=True, kw_only=True)
class ClipSampler(Augmentation):
    """The sampling keys of `[data]`, in addition to the augmentation keys."""

    frames: int = 24
    """Frames per clip. A shorter video is padded with unlabeled copies of its last frame."""
    frame_stride: int = 1
    """The maximum stride between sampled frames. Each clip has its own random stride."""
    reverse: float = 0.0
    """The probability that a clip is reversed in time."""
    points: int = 128
    """Tracks per clip. A video with fewer tracks is padded with unlabeled ones."""
    seen_on: tuple[float, ...] = ()
    """A track must be visible at one of these relative times, from 0 to 1. If empty, on any frame."""
    late_queries: float = 0.25
    """The fraction of tracks queried on a random visible frame instead of their first visible frame."""
    reach: float = 256.0
    """The margin around the frame, in pixels, within which positions are supervised."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("frames", "frame_stride", "points"):
            check_range(f"data.{name}", getattr(self, name), above=0)
        for name in ("reverse", "late_queries", "seen_on"):
            check_range(f"data.{name}", getattr(self, name), 0, 1)
        check_range("data.reach", self.reach, 0)
        byte_count = self.frames * (3 * self.size[0] * self.size[1] + LABEL_BYTES * self.points)
        require(
            byte_count < MAX_CLIP_BYTES,
            f"data.frames ({self.frames}), size ({list(self.size)}) and points ({self.points}) "
            "must give a clip of less than 2 GB.",
        )

    def sample(self, stored: LabeledTracks, rng: np.random.Generator) -> Clip:
        """Sample an augmented clip from `stored`, padded to `frames` frames and `points` tracks."""
        frame_indices = self._sample_frame_indices(stored.visible & stored.labelled, stored.labelled, rng)
        frame_count = len(frame_indices)
        xy, labeled = stored.xy[frame_indices], stored.labelled[frame_indices]
        images = [next(stored.video.frames(index)) for index in frame_indices.tolist()]
        frames, xy, visible = self.apply(images, xy, stored.visible[frame_indices] & labeled, rng)

        required_frames = [min(int(time * frame_count), frame_count - 1) for time in self.seen_on]
        is_eligible = (visible[required_frames] if required_frames else visible).any(0)
        track_indices = rng.permutation(np.flatnonzero(is_eligible))[: self.points]
        xy, visible, labeled = (array.take(track_indices, 1) for array in (xy, visible, labeled))
        query_frame = visible.argmax(0).astype(np.int32)
        is_late = rng.random(len(track_indices)) < self.late_queries
        priorities = np.where(visible[:, is_late], 1 + rng.random((frame_count, is_late.sum())), 0)
        query_frame[is_late] = priorities.argmax(0)

        has_position = labeled & is_in_bounds(xy, self.size, self.reach)  # False where xy is NaN.
        if frame_count < self.frames:
            frames = frames[np.minimum(np.arange(self.frames), frame_count - 1)]
        track_padding = 0, self.points - len(track_indices)
        padding = (0, self.frames - frame_count), track_padding
        return Clip(
            frames,
            np.pad(np.where(has_position[..., None], xy, np.float32(0)), (*padding, (0, 0))),
            np.pad(visible, padding),
            np.pad(has_position, padding),
            np.pad(query_frame, track_padding),
            np.pad(labeled & ~has_position, padding),
        )

    def _sample_frame_indices(
        self, visible: Bool[np.ndarray, "T N"], labeled: Bool[np.ndarray, "T N"], rng: np.random.Generator
    ) -> Int[np.ndarray, " t"]:
        """Sample frames that start on one with a visible point, and include a second labeled one if any.

        If labels are sparse and no window contains two labeled frames, the frames are spaced evenly
        between two.
        """
        order = np.arange(len(visible))
        if rng.random() < self.reverse:
            order = order[::-1]
        max_stride = min(self.frame_stride, max(1, (len(order) - 1) // max(self.frames - 1, 1)))
        offsets = int(rng.integers(1, max_stride + 1)) * np.arange(self.frames)
        windows = np.arange(len(order))[:, None] + offsets
        has_visible, has_label = visible[order].any(1), labeled[order].any(1)
        window_visible, window_labeled = (
            np.pad(flags, (0, int(offsets[-1])))[windows] for flags in (has_visible, has_label)
        )

        labeled_frames = np.flatnonzero(has_label)
        pairs = np.column_stack([labeled_frames[:-1], labeled_frames[1:]])
        pairs = pairs[has_visible[pairs[:, 0]]]
        if len(pairs) and not (window_visible[:, :1] & window_labeled[:, 1:]).any():
            first, last = pairs[rng.integers(len(pairs))]
            return order[np.unique(np.linspace(first, last, self.frames).round().astype(int))]

        starts = np.flatnonzero(has_visible)
        if len(starts) == 0:
            start = rng.choice(len(order))
        else:
            has_second_visible = window_visible[starts, 1:].any(1)
            if has_second_visible.any():
                starts = starts[has_second_visible]
            complete_starts = starts[windows[starts, -1] < len(order)]
            # If every window runs past the end of the video, the first needs the least padding.
            start = rng.choice(complete_starts) if len(complete_starts) else starts[0]
        window = windows[start]
        return order[window[window < len(order)]]
