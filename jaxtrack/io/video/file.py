"""A video file that FFmpeg decodes, read in either direction from any frame."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from jaxtrack.errors import DamagedError
from jaxtrack.io.disk import DiskArray
from jaxtrack.io.video.base import Frame, Transform, Transformed, Video, check_frame_size
from jaxtrack.io.video.decoder import Decoder, open_decoder
from jaxtrack.io.video.display import DisplayTransform, get_bit_depth, select_full_depth_format
from jaxtrack.io.video.frame_index import index_frames
from jaxtrack.io.video.intensity import MAX_SAMPLE_COUNT, RawImage, select_sample_indices
from jaxtrack.io.video.read_options import ReadOptions
from jaxtrack.io.video.rgb_converter import RgbConverter, create_converter

MIN_REVERSE_FRAME_COUNT = 16
"""The minimum number of frames per seek when reading backward: in some files every frame is a keyframe."""
MAX_REVERSE_BUFFER_BYTES = 512 << 20
"""The temporary disk space of one backward reader. A longer group of pictures is decoded repeatedly."""
MIN_PLAYER_CONTRAST = 32
"""The 8-bit levels between the 10th and 90th percentiles from which a frame needs no stretching."""


class VideoFile(Video):
    """A local video file. With `apply_crop=False`, its container's crop is ignored."""

    path: Path

    def __init__(self, path: Path, options: ReadOptions, *, apply_crop: bool = True) -> None:
        self.path, self._options = path.absolute(), options
        self._index = index = index_frames(path)
        self._keyframes = index.find_keyframes()
        if index.assumed_fps:
            self._set_times(len(index.times), None, index.assumed_fps)
        else:
            self._set_times(len(index.times), index.times)
        self.decode_error = DamagedError(path, len(self)) if index.is_truncated else None
        with open_decoder(path) as decoder:
            first_frame = next(self._validate_frames(decoder.decode_from_start(index.first_packet), 0))
            self._display = DisplayTransform(path, decoder.stream, first_frame, apply_crop)
        self.height, self.width = self._display.height, self._display.width
        self.pixel_aspect = self._display.pixel_aspect
        check_frame_size(path, self.height, self.width)
        self._full_depth_format = select_full_depth_format(first_frame.format)
        self._converter = self._select_converter(first_frame)
        if self._converter:
            self.notes += self._converter.notes

    @property
    def stored_size(self) -> tuple[int, int]:
        return self._display.stored_size

    @property
    def seek_points(self) -> Sequence[int]:
        return self._keyframes

    def open_uncropped(self) -> Video:
        return VideoFile(self.path, self._options, apply_crop=False) if self._display.is_cropped else self

    def _select_converter(self, first_frame: av.VideoFrame) -> RgbConverter | None:
        """Return None if FFmpeg's conversion to 8 bits, which players use, keeps enough contrast."""
        # This conversion also rejects an unsupported color matrix.
        image = self._display.convert_frame(first_frame, VideoReformatter(), "rgb24")
        bit_depth = get_bit_depth(first_frame.format)
        has_options = self._options.channel is not None or self._options.intensity_range is not None
        if not has_options and (bit_depth <= 8 or _measure_contrast(image) >= MIN_PLAYER_CONTRAST):
            return None
        converter = create_converter(self.path, self._read_samples(first_frame), self._options)
        scale = converter.scales[0]
        is_in_player_range = (
            not self._full_depth_format.endswith("f32le")
            and scale.is_linear
            and scale.span >= 2**bit_depth / 4
        )
        return converter if has_options or not (is_in_player_range or converter.is_constant) else None

    def _read_samples(self, first_frame: av.VideoFrame) -> Iterator[RawImage]:
        """Skip corrupt frames, which raise only when they are read."""
        convert = functools.partial(
            self._display.convert_frame, reformatter=VideoReformatter(), pixel_format=self._full_depth_format
        )
        yield convert(first_frame)
        candidates = self._keyframes if len(self._keyframes) >= MAX_SAMPLE_COUNT else range(len(self))
        with open_decoder(self.path) as decoder:
            for _, group in itertools.groupby(
                select_sample_indices(candidates, len(self))[1:], self._find_keyframe
            ):
                indices = list(group)
                with suppress(DamagedError):
                    frames = enumerate(self._decode(decoder, indices[0], indices[-1] + 1), indices[0])
                    yield from (convert(frame) for index, frame in frames if index in indices)

    def _convert_to_rgb(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> Frame:
        if self._converter is None:
            return self._display.convert_frame(frame, reformatter, "rgb24")
        return self._converter.convert(
            self._display.convert_frame(frame, reformatter, self._full_depth_format)
        )

    def _read_forward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        reformatter = VideoReformatter()
        with open_decoder(self.path) as decoder:
            for frame in self._decode(decoder, start, len(self)):
                yield transform(self._convert_to_rgb(frame, reformatter))

    def _read_backward(self, start: int, transform: Transform) -> Iterator[Transformed]:
        reformatter = VideoReformatter()
        example = transform(np.zeros((self.height, self.width, 3), np.uint8))
        capacity = max(1, MAX_REVERSE_BUFFER_BYTES // max(1, example.nbytes))
        stop = start + 1
        with open_decoder(self.path) as decoder:
            while stop > 0:
                keyframe = self._find_keyframe(max(0, stop - MIN_REVERSE_FRAME_COUNT))
                buffer_start = max(keyframe, stop - capacity)
                with closing(DiskArray((stop - buffer_start, *example.shape), example.dtype)) as buffer:
                    for row, frame in enumerate(self._decode(decoder, buffer_start, stop)):
                        buffer[row : row + 1] = transform(self._convert_to_rgb(frame, reformatter))
                    for row in reversed(range(len(buffer))):
                        yield buffer[row : row + 1][0]
                stop = buffer_start

    def _find_keyframe(self, frame_index: int) -> int:
        """Return the index of the last keyframe at or before `frame_index`."""
        keyframes = self._keyframes
        return keyframes[bisect.bisect_right(keyframes, frame_index) - 1]

    def _decode(self, decoder: Decoder, start: int, stop: int) -> Iterator[av.VideoFrame]:
        """Yield frames `start` to `stop` - 1. If a seek fails, this and later calls decode from frame 0."""
        if keyframe := self._find_keyframe(start):
            if frames := self._seek(decoder, keyframe):
                yield from itertools.islice(
                    self._validate_frames(frames, keyframe), start - keyframe, stop - keyframe
                )
                return
            self._keyframes = [0]
        with open_decoder(self.path) as new_decoder:
            frames = new_decoder.decode_from_start(self._index.first_packet)
            yield from itertools.islice(self._validate_frames(frames, 0), start, stop)

    def _seek(self, decoder: Decoder, keyframe: int) -> Iterator[av.VideoFrame] | None:
        """Return frames from `keyframe` on, or None if the seek finds no I-frame (intra refresh)."""
        frames = decoder.decode_after_seek(*self._index.locate_packet(keyframe))
        earlier_packets = self._index.frame_packets[:keyframe]
        with suppress(av.FFmpegError):
            for frame in frames:
                if frame.pts == self._index.frame_packets[keyframe] and frame.pict_type == PictureType.I:
                    return itertools.chain([frame], frames)
                # An open group of pictures may first yield frames from before its keyframe.
                if frame.pts not in earlier_packets:
                    break
        return None

    def _validate_frames(self, frames: Iterator[av.VideoFrame], start: int) -> Iterator[av.VideoFrame]:
        """Yield `frames`, whose indices begin at `start`. Raise at one that is missing or error-concealed."""
        for index in range(start, len(self)):
            try:
                frame = next(frames, None)
            except av.FFmpegError as error:
                raise DamagedError(self.path, index) from error
            if frame is None or frame.is_corrupt or frame.pts != self._index.frame_packets[index]:
                raise DamagedError(self.path, index)
            yield frame


def _measure_contrast(image: Frame) -> float:
    """Return the distance between the 10th and 90th percentiles of the pixels that are not saturated."""
    gray = image[::4, ::4].mean(axis=2)
    unsaturated = gray[gray < 254]
    return float(np.ptp(np.percentile(unsaturated, (10, 90)))) if unsaturated.size else 0.0
