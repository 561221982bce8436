"""A video whose frames are in a NumPy array."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Shaped

from jaxtrack.errors import InputError
from jaxtrack.io.video.base import Frame, IndexedVideo, check_frame_size
from jaxtrack.io.video.intensity import select_sample_indices
from jaxtrack.io.video.read_options import DEFAULT_OPTIONS, ReadOptions
from jaxtrack.io.video.rgb_converter import create_converter


class ArrayVideo(IndexedVideo):
    """A numeric array [T, H, W] or [T, H, W, C], converted to 8-bit RGB one frame at a time."""

    def __init__(self, array: np.ndarray, options: ReadOptions = DEFAULT_OPTIONS) -> None:
        is_gray = array.ndim == 3 and array.shape[2] > 4
        has_channels = array.ndim == 4 and (array.shape[3] in (1, 3, 4) or options.channel is not None)
        if array.dtype.kind not in "buif" or not (is_gray or has_channels):
            raise InputError(
                "A video array must hold numbers, as [T, H, W, 3] RGB, [T, H, W] gray, [T, H, W, 4] RGBA or "
                f"[T, H, W, C] with channel set, got {array.dtype} {list(array.shape)}."
            )
        if array.size == 0:
            raise InputError(f"The video has no frames, or no pixels: its shape is {list(array.shape)}.")
        check_frame_size("The video", *array.shape[1:3])
        self._array, self._options = array, options
        self.height, self.width = array.shape[1:3]
        self._set_times(len(array), None)
        self._converter = create_converter("The video", self._read_samples(), options)
        self.notes += self._converter.notes

    def _read_samples(self) -> Iterator[Shaped[np.ndarray, "H W *channels"]]:
        yield self._array[0]  # `Stream` opens each uint8 frame as a video, which needs no other sample.
        for index in select_sample_indices(range(len(self)), len(self))[1:]:
            yield self._array[index]

    def _read_frame(self, index: int) -> Frame:
        return self._converter.convert(self._array[index])
