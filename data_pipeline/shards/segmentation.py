"""Splitting a dataset's videos into segments of bounded size, each of which becomes one record."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from data_pipeline.sparse_labels import choose_window_starts, count_supervised_pairs
from jaxtrack.config import require
from jaxtrack.io.video import EncodedImageVideo, Frame, ResampledVideo, Video
from jaxtrack.labels import LabeledFlow, LabeledTracks, LabeledVideo
from jaxtrack.ops.coordinates import is_in_bounds, make_pixel_grid, rescale

JPEG_OPTIONS = (
    cv2.IMWRITE_JPEG_QUALITY,
    95,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)
IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8")


@dataclass(frozen=True, kw_only=True)
class Segmenter:
    """The limits of a record, which `jaxtrack shards` sets with `--frames`, `--points` and `--side`."""

    max_frames: int = 120
    """A longer video is split into several segments."""
    max_points: int = 2048
    """The tracks are sampled from those visible in the segment. Dense flow keeps every pixel."""
    max_side: int = 720
    """Frames are downscaled if their shorter side exceeds this."""
    seed: int = 0

    def split_videos(self, videos: Iterable[LabeledVideo], first_video: int = 0) -> Iterator["Segment"]:
        """Yield the segments that contain a supervised pair, and raise `InputError` if there is none.

        `first_video` is the index of the first of `videos` in its dataset.
        """
        segment_count, labeled_frame_count, gaps = 0, 0, set()
        for video_index, video in enumerate(videos, first_video):
            max_points = None if isinstance(video, LabeledFlow) else self.max_points
            clip = self._downscale(_flow_to_tracks(video) if isinstance(video, LabeledFlow) else video)
            is_lossy = clip.video is not video.video or video.video.path is not None
            labeled_frames = np.flatnonzero(clip.labelled.any(1))
            labeled_frame_count += len(labeled_frames)
            gaps.update(np.diff(labeled_frames).tolist())
            for segment in self._split_video(clip, video_index, is_lossy, max_points):
                segment_count += 1
                yield segment
        hint = (
            f"The closest are {min(gaps)} frames apart: label frames that are closer together, "
            f"or pass --frames {min(gaps) + 1}."
            if gaps and min(gaps) >= self.max_frames
            else "A pair is a point that is visible on one frame and labeled on a later one."
        )
        require(
            segment_count > 0,
            f"The dataset has 0 usable pairs among its {labeled_frame_count} labeled frames, "
            f"within --frames {self.max_frames}. {hint}",
        )

    def _split_video(
        self, clip: LabeledTracks, video_index: int, is_lossy: bool, max_points: int | None
    ) -> Iterator["Segment"]:
        length, rng = min(self.max_frames, len(clip.xy)), np.random.default_rng([self.seed, video_index])
        for start in choose_window_starts(clip.labelled.any(1), length):
            xy, visible, labeled = (
                array[start : start + length] for array in (clip.xy, clip.visible, clip.labelled)
            )
            visible = visible & labeled & is_in_bounds(xy, (clip.video.height, clip.video.width))
            track_indices = np.flatnonzero(visible.any(0))
            if max_points:
                track_indices = np.sort(rng.permutation(track_indices)[:max_points])
            name = f"{clip.name}@{start}" if length < len(clip.xy) else clip.name
            labels = xy[:, track_indices], visible[:, track_indices], labeled[:, track_indices]
            if (segment := Segment(name, clip.video, video_index, start, is_lossy, *labels)).pair_count:
                yield segment

    def _downscale(self, clip: LabeledTracks) -> LabeledTracks:
        height, width = clip.video.height, clip.video.width
        if (scale := self.max_side / min(height, width)) >= 1:
            return clip
        size = round(scale * height), round(scale * width)
        return dataclasses.replace(
            clip, video=ResampledVideo(clip.video, size, 1), xy=rescale(clip.xy, (height, width), size)
        )


@dataclass(frozen=True, eq=False)
class Segment:
    """A range of a video's frames, not yet decoded, and their labels."""

    name: str
    video: Video
    video_index: int
    start: int
    is_lossy: bool
    """Whether the frames were decoded from video or resized, so that JPEG adds little loss."""
    xy: Float[np.ndarray, "T N 2"]
    visible: Bool[np.ndarray, "T N"]
    labelled: Bool[np.ndarray, "T N"]

    @property
    def pair_count(self) -> int:
        return count_supervised_pairs(self.visible, self.labelled)

    def encode_frames(self) -> list[bytes]:
        """Encode the frames. PNG and JPEG files are copied, after decoding them to detect corruption."""
        frames = itertools.islice(self.video.frames(self.start), len(self.xy))
        return [self._encode_frame(index, frame) for index, frame in enumerate(frames, self.start)]

    def _encode_frame(self, index: int, frame: Frame) -> bytes:
        if isinstance(self.video, EncodedImageVideo) and (data := self.video.read_encoded(index)).startswith(
            IMAGE_SIGNATURES
        ):
            return data
        suffix, options = (".jpg", JPEG_OPTIONS) if self.is_lossy else (".png", ())
        return cv2.imencode(suffix, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def _flow_to_tracks(clip: LabeledFlow) -> LabeledTracks:
    """Convert flow to one track per pixel, labeled on the first and last frames only."""
    frame_count = len(clip.video)
    start_xy = make_pixel_grid((clip.video.height, clip.video.width)).reshape(-1, 2)
    xy = np.full((frame_count, *start_xy.shape), np.nan, np.float32)
    xy[0], xy[-1] = start_xy, start_xy + clip.flow.reshape(-1, 2)
    visible = np.ones(xy.shape[:2], bool)
    visible[-1] = clip.visible.ravel()
    return LabeledTracks(clip.name, clip.video, xy, visible, np.all(np.isfinite(xy), -1))
