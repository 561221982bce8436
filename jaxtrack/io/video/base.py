"""The `Video` interface: indexed RGB frames with timestamps, read forward or backward from any frame."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float64, Shaped, UInt8

from jaxtrack.errors import DamagedError, InputError
from jaxtrack.io.video.read_options import DEFAULT_OPTIONS

DEFAULT_FPS = 30
"""The frame rate of a source that states none."""
MAX_FRAME_SIDE, MAX_FRAME_PIXELS = 16_384, 80_000_000

type Frame = UInt8[np.ndarray, "H W 3"]
type Transformed = Shaped[np.ndarray, "..."]
type Transform = Callable[[Frame], Transformed]


def identity(frame: Frame) -> Frame:
    return frame


class Video(ABC):
    """A sequence of 8-bit RGB frames, as a player displays them. Several iterators may be open at once."""

    height: int
    width: int
    times: Float64[np.ndarray, " T"]
    """Each frame's timestamp, in seconds from the first frame."""
    path: Path | None = None
    """The file, directory or printf pattern that the frames come from, if any."""
    decode_error: DamagedError | None = None
    """Set if the source is truncated. The video then holds the frames before `decode_error.frame`."""
    notes: tuple[str, ...] = ()
    """Messages for the user about what was assumed in reading the source."""
    pixel_aspect: float = 1.0
    """The width of a stored pixel divided by its height, in the displayed orientation."""
    _options = DEFAULT_OPTIONS

    def __len__(self) -> int:
        return len(self.times)

    @property
    def stored_size(self) -> tuple[int, int]:
        """(height, width) in the displayed orientation, before the stretch to square pixels."""
        return self.height, self.width

    @property
    def read_options(self) -> dict[str, Any]:
        """The non-default arguments of `open_video`, JSON-serializable, to reopen the source the same way."""
        return self._options.to_dict()

    @property
    def files(self) -> list[Path]:
        """The files that the frames are read from."""
        return [self.path] if self.path else []

    @property
    def seek_points(self) -> Sequence[int]:
        """The increasing indices, from 0, of the frames that can be read without decoding earlier ones."""
        return [0]

    def frames(self, start: int = 0, transform: Transform = identity) -> Iterator[Transformed]:
        """Iterate from frame `start` to the last frame, applying `transform` to each.

        Raises:
            InputError: `start` is out of range.
            DamagedError: During iteration, a frame can't be decoded.
        """
        self.check_frame(start)
        return self._read_forward(start, transform)

    def reversed_frames(self, start: int, transform: Transform = identity) -> Iterator[Transformed]:
        """Iterate from frame `start` down to frame 0, applying `transform` to each.

        A video file buffers the results of `transform` on disk, so downscaling there saves space.
        It raises the same errors as `frames`.
        """
        self.check_frame(start)
        return self._read_backward(start, transform)

    def check_frame(self, index: int) -> None:
        """Raise `InputError` unless `index` is a valid frame index."""
        if not 0 <= index < len(self):
            raise InputError(f"There is no frame {index}: the video has frames 0 to {len(self) - 1}.")

    def open_uncropped(self) -> "Video":
        """Return the video without its container's crop, which format 1 tracks may refer to."""
        return self

    def describe_source(self) -> list[Any]:
        """Return a JSON-serializable value that changes if the source or `read_options` changes."""
        description: list[Any] = []
        for file in self.files:
            status = file.stat()
            description.append([file.name, status.st_size, status.st_mtime_ns])
        if not description:
            checksum = 0
            for frame in self.frames():
                checksum = zlib.crc32(frame.data, checksum)
            description.append(checksum)
        return [*description, self.read_options] if self.read_options else description

    def _set_times(
        self,
        frame_count: int,
        stated_times: Float64[np.ndarray, " T"] | None,
        assumed_fps: float = DEFAULT_FPS,
        reason: str = "The video states no frame rate",
    ) -> None:
        """Set `times` from the `fps` option, else `stated_times`, else `assumed_fps` with a note."""
        if stated_times is not None and not self._options.fps:
            self.times = stated_times
            return
        self.times = np.arange(frame_count) / (self._options.fps or assumed_fps)
        if frame_count > 1 and not self._options.fps:
            self.notes += (
                f"{reason}, so {assumed_fps:g} frames per second was assumed; --fps sets the rate.",
            )

    @abstractmethod
    def _read_forward(self, start: int, transform: Transform) -> Iterator[Transformed]: ...

    @abstractmethod
    def _read_backward(self, start: int, transform: Transform) -> Iterator[Transformed]: ...


class IndexedVideo(Video):
    """A video with random access to every frame."""

    @property
    def seek_points(self) -> Sequence[int]:
        return range(len(self))

    @abstractmethod
    def _read_frame(self, index: int) -> Frame: ...

    def _read_forward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        return map(transform, map(self._read_frame, range(start, len(self))))

    def _read_backward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        return map(transform, map(self._read_frame, range(start, -1, -1)))


def check_frame_size(source_name: str | Path, height: int, width: int) -> None:
    """Raise `InputError` if a frame exceeds `MAX_FRAME_SIDE` or `MAX_FRAME_PIXELS`."""
    if max(height, width) > MAX_FRAME_SIDE or height * width > MAX_FRAME_PIXELS:
        raise InputError(
            f"{source_name} is {width} × {height}: the limits are {MAX_FRAME_SIDE:,} pixels per side "
            f"and {MAX_FRAME_PIXELS:,} pixels per frame."
        )
