"""Identification of a video by its content, tolerant of the rounding differences between decoders."""

import bisect
import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Int64, Num, UInt8

from jaxtrack.errors import DamagedError
from jaxtrack.io.video import Frame, Transform, Transformed, Video

MIN_SAMPLES, MAX_SAMPLES, SAMPLED_PIXELS = 32, 256, 1 << 27
"""The number of sampled frames is `SAMPLED_PIXELS` divided by the frame area, within these limits."""
MIN_SEEK_POINT_SAMPLES = 8
MAX_THUMBNAIL_SIDE = 256
GRID_SIDE = 16
MEAN_TOLERANCE, CHANGE_TOLERANCE = 5, 10
"""In gray levels, for the two parts of a signature."""
RELATIVE_CHANGE_TOLERANCE = 0.25
"""Added to `CHANGE_TOLERANCE`, so that a high-quality transcode, which softens edges, still matches."""
DIGEST_BLOCK_COUNT, DIGEST_BLOCK_BYTES = 64, 1 << 16

Thumbnail = UInt8[np.ndarray, "h w"]


class VideoFingerprint(NamedTuple):
    """Signatures of frames sampled across the tracked range. They are too coarse to show the video."""

    digest: str
    """From `compute_source_digest`, or empty. If it matches, no frame needs to be decoded."""
    frames: Int64[np.ndarray, " K"]
    """The indices of the sampled frames, in increasing order."""
    signatures: UInt8[np.ndarray, "K D"]

    def find_mismatch(self, video: Video, *, fit_intensity: bool = False) -> int | None:
        """Return the index of the first sampled frame that differs in `video`, or None.

        With `fit_intensity`, one gain and offset for the whole video are disregarded.
        """
        frames = self.frames[self.frames < len(video)].tolist()
        signatures = _compute_signatures(_read_thumbnails(video, frames))
        if fit_intensity and frames:
            signatures = _fit_intensity(np.stack(list(signatures)), self.signatures)
        for index, expected, actual in zip(frames, self.signatures, signatures, strict=False):
            if actual.shape != expected.shape or not _is_within_tolerance(actual, expected):
                return index
        return None


class FingerprintRecorder(Video):
    """Wraps a video and samples the frames that are read forward, so that they are not decoded twice."""

    def __init__(self, video: Video, frames: range) -> None:
        self._video = video
        self.height, self.width, self.times = video.height, video.width, video.times
        self._thumbnails: dict[int, np.ndarray | None] = dict.fromkeys(_choose_samples(video, frames))

    def finish(self, digest: str, frame_count: int) -> VideoFingerprint:
        """Read the samples that are still missing among the first `frame_count` frames."""
        missing = [
            index for index, value in self._thumbnails.items() if value is None and index < frame_count
        ]
        with suppress(DamagedError):  # Frames that can't be decoded identify nothing.
            self._thumbnails.update(zip(missing, _read_thumbnails(self._video, missing), strict=True))
        samples = {index: value for index, value in self._thumbnails.items() if value is not None}
        signatures = np.array(list(_compute_signatures(iter(samples.values()))), np.uint8, ndmin=2)
        return VideoFingerprint(digest, np.array(list(samples), np.int64), signatures[: len(samples)])

    def _read_forward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        for index, frame in enumerate(self._video.frames(start), start):
            if index in self._thumbnails:
                self._thumbnails[index] = _make_thumbnail(frame)
            yield transform(frame)

    def _read_backward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        return self._video.reversed_frames(start, transform)


def compute_source_digest(video: Video) -> str:
    """Hash the names, sizes and modification times of the video's files, and blocks spread over their bytes.

    Copies of one video may have different digests. Different videos don't have the same one.
    """
    digest = hashlib.sha256(json.dumps(video.describe_source()).encode())
    files = video.files
    files = files[:: max(1, math.ceil(len(files) / DIGEST_BLOCK_COUNT))]
    for path in files:
        stride = max(DIGEST_BLOCK_BYTES, (size := path.stat().st_size) * len(files) // DIGEST_BLOCK_COUNT)
        with path.open("rb") as file:
            for offset in range(0, size, stride):
                file.seek(offset)
                digest.update(file.read(DIGEST_BLOCK_BYTES))
    return digest.hexdigest()


def _choose_samples(video: Video, frames: range) -> list[int]:
    """Spread samples evenly over `frames`: in a long range over its seek points, which are fast to read."""
    count = min(max(SAMPLED_PIXELS // (video.height * video.width), MIN_SAMPLES), MAX_SAMPLES)
    seek_points = video.seek_points
    first, stop = (bisect.bisect_left(seek_points, index) for index in (frames.start, frames.stop))
    is_long = len(frames) > 4 * count and stop - first >= MIN_SEEK_POINT_SAMPLES
    candidates = seek_points[first:stop] if is_long else frames
    return sorted({candidates[round(index)] for index in np.linspace(0, len(candidates) - 1, count)})


def _read_thumbnails(video: Video, frames: list[int]) -> Iterator[Thumbnail]:
    """Read the increasing `frames`, seeking only where that skips some decoding."""
    seek_points, position = video.seek_points, -1
    for index in frames:
        if seek_points[bisect.bisect_right(seek_points, index) - 1] > position:
            position, reader = index, video.frames(index)
        for _ in range(index - position):
            next(reader)
        position = index + 1
        yield _make_thumbnail(next(reader))


def _make_thumbnail(frame: Frame) -> Thumbnail:
    """Downsample the luma, which chroma upsampling affects least. OpenCV is fastest at integer factors."""
    height, width = frame.shape[:2]
    factor = max(2, math.ceil(max(height, width) / MAX_THUMBNAIL_SIDE))
    luma = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    luma = cv2.copyMakeBorder(luma, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    return cv2.resize(luma, (luma.shape[1] // factor, luma.shape[0] // factor), interpolation=cv2.INTER_AREA)


def _compute_signatures(thumbnails: Iterator[Thumbnail]) -> Iterator[Int64[np.ndarray, " D"]]:
    """Yield each thumbnail's grid of means, then its largest change in every row and column.

    The change is from the preceding thumbnail, or for the first from its own mean. It locates a small object
    in front of a fixed camera, which the means would average away. Unlike a hash, neither part amplifies
    rounding errors.
    """
    preceding = None
    for thumbnail in thumbnails:
        values = thumbnail.astype(np.float32)
        means = cv2.resize(values, (GRID_SIDE, GRID_SIDE), interpolation=cv2.INTER_AREA)
        change = np.abs(values - (values.mean() if preceding is None else preceding))
        yield np.rint(np.concatenate([means.ravel(), change.max(0), change.max(1)])).astype(np.int64)
        preceding = values


def _is_within_tolerance(actual: Num[np.ndarray, " D"], expected: UInt8[np.ndarray, " D"]) -> bool:
    tolerance = CHANGE_TOLERANCE + RELATIVE_CHANGE_TOLERANCE * np.minimum(actual, expected)
    tolerance[: GRID_SIDE**2] = MEAN_TOLERANCE
    return bool((np.abs(actual - expected) <= tolerance).all())


def _fit_intensity(
    actual: Int64[np.ndarray, "K D"], expected: UInt8[np.ndarray, "L E"]
) -> Iterator[np.ndarray]:
    """Scale `actual` so that its means have the average and standard deviation of those of `expected`."""
    actual_means, expected_means = (array[:, : GRID_SIDE**2] for array in (actual, expected))
    gain = expected_means.std() / actual_means.std() if actual_means.std() else 1
    fitted = actual * float(gain)
    fitted[:, : GRID_SIDE**2] += expected_means.mean() - gain * actual_means.mean()
    return iter(fitted)
