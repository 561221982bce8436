"""A view of a video at another frame size and frame rate."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxtrack.io.video.base import Frame, Transform, Transformed, Video
from jaxtrack.ops.coordinates import Size


class ResampledVideo(Video):
    """Every `stride`-th frame of `video`, resized to `size` with the Lanczos filter of TAP-Vid's reader."""

    def __init__(self, video: Video, size: Size | None, stride: int) -> None:
        self._video, self._stride = video, stride
        self.height, self.width = size or (video.height, video.width)
        self.times = video.times[::stride]

    def _read_forward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        return self._resample(self._video.frames, start, transform)

    def _read_backward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        return self._resample(self._video.reversed_frames, start, transform)

    def _resample(
        self, read_frames: Callable[[int, Transform], Iterator[Transformed]], start: int, transform: Transform
    ) -> Iterator[Transformed]:
        frames = read_frames(start * self._stride, lambda frame: transform(self._resize(frame)))
        return itertools.islice(frames, None, None, self._stride)

    def _resize(self, frame: Frame) -> UInt8[np.ndarray, "h w 3"]:
        if frame.shape[:2] == (self.height, self.width):
            return frame
        return np.array(Image.fromarray(frame).resize((self.width, self.height), Image.Resampling.LANCZOS))
